"""Trials of everything that the daemon will need. A failed one is a finding, never an exception."""

import glob
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Literal

from filterd.config import Address, Config
from filterd.daemon import listeners
from filterd.errors import FilterdError, describe
from filterd.health import advice, model_problem
from filterd.smtp.client import probe
from filterd.store.database import open_database
from filterd.store.files import is_daemon_running, replacing

Finding = tuple[Literal["ok", "note", "FAIL"], str]

_PROBE_SECONDS = 10


def findings(config: Config) -> Iterator[Finding]:
    trials: list[tuple[str, Callable[[], str]]] = [
        ("state_dir", partial(_try_state_dir, config.state_dir)),
        ("store", partial(_try_store, config)),
    ]
    for section, address in listeners.addresses(config).items():
        trials.append((f"{section}.listen", partial(_try_listening, config, section, address)))
    if config.smtp and config.smtp.relay:
        trials.append(("smtp.relay", partial(_try_relay, config.smtp.relay)))
    if config.smtp and config.smtp.deliver:
        trials.append(("smtp.deliver", partial(_try_delivery, config.smtp.deliver)))
    trials += [("maildir.paths", partial(_try_mailboxes, each)) for each in config.maildir.paths]
    for name, trial in trials:
        try:
            yield "ok", f"{name}: {trial()}"
        except (FilterdError, OSError) as error:
            yield "FAIL", f"{name}: {describe(error).removeprefix(f'{name}: ')}"
    yield from (("note", note) for note in [model_problem(config), *advice(config)] if note)


def _try_state_dir(folder: Path) -> str:
    trial = folder / "check"
    with replacing(trial) as file:
        file.write(b"written by `filterd check`\n")
    trial.unlink()
    for path in folder.iterdir():
        if not os.access(path, os.R_OK | os.W_OK):
            raise FilterdError(f"{path} is not readable and writable by this user")
        if path.stat().st_mode & stat.S_IROTH and folder.stat().st_mode & stat.S_IXOTH:
            raise FilterdError(f"{path} is readable by every user; run chmod 700 {folder}")
    return f"{folder} is writable"


def _try_store(config: Config) -> str:
    with closing(open_database(config)) as database, database.writing_journal():
        return f"{database.name} is writable"


def _try_listening(config: Config, section: str, address: str) -> str:
    if is_daemon_running(config.state_dir):
        return f"{address} was not tried, since the daemon is running"
    listeners.listen(section, address).close()
    return f"{address} is free"


def _try_relay(relay: str) -> str:
    extensions = probe(Address.parse(relay), _PROBE_SECONDS)
    return f"{relay} answers, and offers {' '.join(extensions) or 'no extensions'}"


def _is_usable(folder: Path) -> bool:
    return os.access(folder, os.R_OK | os.W_OK | os.X_OK)


def _try_delivery(root: Path) -> str:
    nearest = next(path for path in (root / "new", root, *root.parents) if os.path.exists(path))
    if not (nearest.is_dir() and _is_usable(nearest)):
        raise FilterdError(f"{nearest} is not a folder that this user can write to")
    return f"{root} is writable"


def _try_mailboxes(pattern: str) -> str:
    roots = [Path(path) for path in glob.glob(pattern) if os.path.isdir(path)]
    if not roots:
        raise FilterdError(f"{pattern} matches no folder that this user can reach")
    if bad := [
        root for root in roots if not all(_is_usable(root / part) for part in ("cur", "new"))
    ]:
        count = f"{len(bad)} of {len(roots)}"
        is_maildir = os.path.exists(bad[0] / "cur") or not _is_usable(bad[0])
        fault = "cannot be written by this user" if is_maildir else "is no maildir: it has no cur"
        raise FilterdError(f"{bad[0]} {fault} ({count})")
    return f"{pattern} matches {len(roots)} maildirs"
