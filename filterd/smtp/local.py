"""The outlet that delivers to one maildir, once however many recipients there are.

A message is accepted only when it is on disk. A failure raises OSError.
"""

import asyncio
import pathlib
from collections.abc import Iterable

from filterd.maildir.delivery import deliver
from filterd.smtp.wire import Path, Reply
from filterd.verdict import Action

_EXTENSIONS = {"8BITMIME": "", "ENHANCEDSTATUSCODES": "", "SMTPUTF8": ""}
_SENDER_PARAMETERS = {"AUTH", "BODY", "SIZE", "SMTPUTF8"}
_UNKNOWN_PARAMETER = Reply.of("555 5.5.4 Unsupported parameter")  # RFC 5321 section 4.1.1.11


class LocalDelivery:
    def __init__(self, root: pathlib.Path, junk: str) -> None:
        self._root = root
        self._junk = junk

    async def extensions(self) -> dict[str, str]:
        return _EXTENSIONS

    async def set_sender(self, sender: Path, forwarded: list[str], ahead: list[bytes]) -> Reply:
        is_known = sender.parameters.keys() <= _SENDER_PARAMETERS
        return Reply.of("250 2.1.0 Ok") if is_known else _UNKNOWN_PARAMETER

    async def add_recipient(self, recipient: Path) -> Reply:
        return _UNKNOWN_PARAMETER if recipient.parameters else Reply.of("250 2.1.5 Ok")

    async def send(self, pieces: Iterable[bytes], action: Action) -> Reply:
        folder = self._junk if action == "quarantine" else ""
        await asyncio.to_thread(deliver, self._root, pieces, folder)
        return Reply.of("250 2.0.0 Delivered")

    def reset(self) -> None:
        pass
