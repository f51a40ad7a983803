"""The listening sockets. The supervisor holds them, so clients wait while a process restarts."""

import os
import socket
from contextlib import ExitStack
from pathlib import Path

from filterd.config import Address, Config
from filterd.errors import FilterdError

_BACKLOG = 1024


def addresses(config: Config) -> dict[str, str]:
    """The listen setting of each section that has one."""
    sections = {"smtp": config.smtp, "spamd": config.spamd, "metrics": config.metrics}
    return {name: section.listen for name, section in sections.items() if section}


def _listen_on_path(path: str) -> socket.socket:
    with socket.socket(socket.AF_UNIX) as probe:
        if Path(path).is_socket() and probe.connect_ex(path) != 0:
            os.unlink(path)  # left by a daemon that was killed
    listener = socket.socket(socket.AF_UNIX)
    umask = os.umask(0o117)  # whoever may connect may also teach, so the group alone is let in
    try:
        listener.bind(path)
    finally:
        os.umask(umask)
    listener.listen(_BACKLOG)
    return listener


def listen(section: str, address: str) -> socket.socket:
    try:
        if address.startswith("/"):
            return _listen_on_path(address)
        host, port = Address.parse(address)
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except OSError as error:
        cause = str(error.strerror or error).partition(" (while")[0]
        raise FilterdError(f"{section}.listen: cannot listen on {address}: {cause}") from error


class Listeners:
    def __init__(self) -> None:
        self.sockets: dict[str, socket.socket] = {}
        self._addresses: dict[str, str] = {}

    def adopt(self, config: Config) -> None:
        """Listen where the config says, keeping sockets that stay. A failure changes nothing."""
        wanted = addresses(config)
        with ExitStack() as opened:
            sockets = {
                name: self.sockets[name]
                if self._addresses.get(name) == address
                else opened.enter_context(listen(name, address))
                for name, address in wanted.items()
            }
            opened.pop_all()
        self.keep_only(*(name for name in sockets if sockets[name] is self.sockets.get(name)))
        self.sockets, self._addresses = sockets, wanted

    def keep_only(self, *names: str) -> None:
        for name in self.sockets.keys() - set(names):
            self.sockets.pop(name).close()

    def bound(self) -> dict[str, str]:
        places = {name: listener.getsockname() for name, listener in self.sockets.items()}
        return {
            name: place if isinstance(place, str) else str(Address(*place[:2]))
            for name, place in places.items()
        }
