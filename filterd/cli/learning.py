"""How commands get at the model: the same published one that a running daemon scores with."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

from filterd.cli.cores import map_batches
from filterd.cli.output import complain, progress
from filterd.config import Config
from filterd.errors import StoreError
from filterd.model import Model
from filterd.published import PublishedModel
from filterd.store import files, snapshot

if TYPE_CHECKING:
    from filterd.store.database import Database


@contextmanager
def opened_database(config: Config) -> Iterator["Database"]:
    from filterd.logs import configure_logging
    from filterd.store.database import open_database

    configure_logging(for_people=True)
    with closing(open_database(config)) as database:
        yield database


def rebuild(database: "Database", only_if_needed: bool) -> None:
    """The caller holds the rebuild lock."""
    from filterd import trainer
    from filterd.store import builds

    if not only_if_needed or trainer.needs_rebuild(builds.progress(database)):
        trainer.rebuild(database, lambda each, count: progress(each, "fitting", count), map_batches)


def publish(config: Config, database: "Database") -> Model:
    """Bring the published model up to the journal, with a rebuild if one is due."""
    from filterd import trainer
    from filterd.store import builds
    from filterd.store.outbox import Outbox

    Outbox(config.state_dir).drain(database)
    learner = trainer.Trainer(database, config.state_dir)
    while True:
        if trainer.needs_rebuild(builds.progress(database)):
            with database.rebuild_lock(wait=True):
                rebuild(database, only_if_needed=True)
        if learner.catch_up():
            return PublishedModel(config.state_dir).current()


def current_model(config: Config) -> Model:
    """The snapshot alone, where that is enough: opening the database takes longer than scoring."""
    has_snapshot = snapshot.fingerprint(config.state_dir) is not None
    has_journal = bool(config.store.url) or (config.state_dir / files.DATABASE_FILE).exists()
    try:
        model = PublishedModel(config.state_dir).current()
    except snapshot.SnapshotError:
        if not has_journal:
            raise
        has_snapshot = False
    else:
        # Other hosts teach a shared database while no daemon here follows them.
        may_be_behind = config.store.url and not files.is_daemon_running(config.state_dir)
        if not has_journal or (has_snapshot and not may_be_behind):
            return model
    try:
        with opened_database(config) as database:
            return publish(config, database)
    except StoreError as error:
        if not has_snapshot:
            raise
        complain(f"{error}; using this host's last model")
        return model
