"""filterd backup, restore and migrate"""

import shutil
import tempfile
import time
from argparse import Namespace
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from filterd.cli.arguments import Commands, add_command
from filterd.cli.output import complain, progress
from filterd.errors import FilterdError, StoreError

if TYPE_CHECKING:
    from filterd.config import Config
    from filterd.store.database import Database


def add_parser(commands: Commands) -> None:
    more = (
        "The daemon may be running. The file holds mail text, and is readable by its owner alone."
    )
    backup = add_command(commands, "backup", "copy the whole store into one file", more)
    backup.add_argument("file", type=Path, metavar="FILE", help="the SQLite file to write")
    backup.set_defaults(run=run_backup)

    more = "The daemon may be running. Held mail stays, and what is replaced is saved first."
    restore = add_command(commands, "restore", "replace the store's content with a backup's", more)
    restore.add_argument("file", type=Path, metavar="FILE", help="a file that `backup` wrote")
    restore.set_defaults(run=run_restore)

    more = "Set store.url first. The SQLite file stays as it is."
    migrate = add_command(commands, "migrate", "move the SQLite state into PostgreSQL", more)
    migrate.set_defaults(run=run_migrate)


def _copy(source: "Database", target: "Database") -> str:
    from filterd.store import transfer

    rows = transfer.copy(source, target, progress)
    return f"{rows['journal']} journal entries, {rows['verdicts']} verdicts, {rows['held']} held"


def _back_up(database: "Database", path: Path) -> str:
    from filterd.store.database import SQLite

    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".filterd-") as folder:
        draft = Path(folder) / "backup"
        with closing(SQLite(draft)) as backup:
            copied = _copy(database, backup)
        draft.replace(path)
    return copied


def _check_is_apart(path: Path, config: "Config") -> None:
    from filterd.store.files import DATABASE_FILE

    if not config.store.url and path.resolve() == (config.state_dir / DATABASE_FILE).resolve():
        raise FilterdError(f"{path} is the store itself")


def run_backup(args: Namespace, config: "Config") -> None:
    from filterd.cli.learning import opened_database
    from filterd.store import transfer
    from filterd.store.database import holds_a_store

    _check_is_apart(args.file, config)
    if not args.file.parent.is_dir():
        raise FilterdError(f"{args.file.parent} is not a folder")
    if args.file.exists() and args.file.stat().st_size and not holds_a_store(args.file):
        raise FilterdError(f"{args.file} exists, and is not an earlier backup")
    with opened_database(config) as database:
        if transfer.is_empty(database):  # a wrong config must not cost the last good backup
            raise FilterdError(f"{database.name} is empty, so there is nothing to back up")
        print(f"Backed up {database.name} to {args.file}: {_back_up(database, args.file)}.")


def run_restore(args: Namespace, config: "Config") -> None:
    from filterd.cli.learning import opened_database, publish, rebuild
    from filterd.store import builds
    from filterd.store.database import SQLite, holds_a_store
    from filterd.store.files import create_folder

    _check_is_apart(args.file, config)
    args.file.open("rb").close()  # names the cause where it is missing or unreadable
    if not holds_a_store(args.file):
        raise FilterdError(f"{args.file} is not a filterd backup, or is damaged")
    create_folder(config.state_dir)
    with (
        tempfile.TemporaryDirectory(dir=config.state_dir) as folder,
        closing(SQLite(_working_copy(args.file, Path(folder)))) as backup,
        opened_database(config) as database,
        database.rebuild_lock(wait=True),
    ):
        _save_before_restore(database, config)
        print(f"Restored {_copy(backup, database)}.")
        if not builds.progress(database).token:  # only a new build makes a daemon start over
            rebuild(database, only_if_needed=False)
    with opened_database(config) as database:
        publish(config, database)


def _working_copy(path: Path, folder: Path) -> Path:
    """One that may be migrated. A store's own file can have its last commits in a WAL beside it."""
    with suppress(FileNotFoundError):
        shutil.copyfile(f"{path}-wal", folder / "backup-wal")
    return shutil.copyfile(path, folder / "backup")


def _save_before_restore(database: "Database", config: "Config") -> None:
    from filterd.store import transfer
    from filterd.store.database import SQLite
    from filterd.store.files import give_to_folder_owner

    saved = config.state_dir / time.strftime("before-restore-%Y%m%d-%H%M%S.db")
    if isinstance(database, SQLite) and database.is_damaged():
        database.move_aside(saved)
        try:
            with closing(SQLite(saved)) as damaged:
                transfer.copy_held(damaged, database)
        except StoreError as error:
            complain(f"any mail that was held since the backup may be left in {error}")
    elif transfer.is_empty(database):
        return
    else:
        _back_up(database, saved)
        give_to_folder_owner(saved)
    print(f"What is replaced is saved in {saved}; delete that once all is well.")


def run_migrate(args: Namespace, config: "Config") -> None:
    from filterd.cli.learning import opened_database, publish
    from filterd.store import transfer
    from filterd.store.database import SQLite
    from filterd.store.files import DATABASE_FILE, is_daemon_running

    path = config.state_dir / DATABASE_FILE
    if not config.store.url:
        raise FilterdError("set store.url to the PostgreSQL database first")
    if not path.exists():
        raise FilterdError(f"there is no SQLite state at {path}")
    if is_daemon_running(config.state_dir):
        raise FilterdError(
            "stop the daemon first, or what it records meanwhile would be left behind"
        )
    with closing(SQLite(path)) as source, opened_database(config) as target:
        if not transfer.is_empty(target):
            raise FilterdError(
                f"{target.name} is in use; `filterd restore {path}` replaces its data"
            )
        print(f"Moved to {target.name}: {_copy(source, target)}.")
        publish(config, target)
