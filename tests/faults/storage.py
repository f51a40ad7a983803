"""Faults of the disk, the database and the model's files, in the manner of scenarios.py."""

import contextlib
import errno
import json
import os
import sqlite3
import subprocess

from tests.faults.held_up import held_up
from tests.faults.ledger import is_unscored
from tests.faults.traffic import until
from tests.needs import missing, need_root

_STORE_FAILURES = 'filterd_problems_total{kind="store"}'


@contextlib.contextmanager
def small_disk(folder):
    need_root("to mount a small tmpfs")
    folder.mkdir(parents=True)
    mount = ["mount", "-t", "tmpfs", "-o", "size=200m", "tmpfs", folder]
    if subprocess.run(mount).returncode:
        missing("cannot mount a tmpfs here")
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def fill_disk(site, times):
    """Needs the state folder on a small_disk. The mailboxes are on it too."""
    for _ in range(times):
        site.flow()
        arrivals = [site.traffic.prepare_delivery(site.rng) for _ in range(3)]
        failures = site.daemon.metrics()[_STORE_FAILURES]
        filler = site.daemon.state_dir / "filler"
        with filler.open("wb", buffering=0) as file:
            _fill(file)
            for arrive in arrivals:
                arrive()
            deferred = site.ledger.outcomes()["deferred"]

            def has_hurt(file=file, failures=failures, deferred=deferred):
                _fill(file)  # again, as a failed write gives its room back
                is_counted = site.daemon.metrics()[_STORE_FAILURES] > failures
                return is_counted and site.ledger.outcomes()["deferred"] > deferred

            until(has_hurt)
            if site.route == "relay":
                site.copy_of(site.traffic.send(site.rng, "small enough to need no disk"))
            site.pause(0.5)
        filler.unlink()
        site.faults += 1


def _fill(file):
    try:
        while True:
            file.write(bytes(2**20))
    except OSError as error:
        assert error.errno == errno.ENOSPC


def lock_database(site, times):
    for _ in range(times):
        site.flow()
        failures = site.daemon.metrics()[_STORE_FAILURES]
        with contextlib.closing(sqlite3.connect(site.database, timeout=60)) as database:
            database.execute("BEGIN EXCLUSIVE")
            site.wait_for_scoring()
            until(lambda before=failures: site.daemon.metrics()[_STORE_FAILURES] > before)
            site.traffic.wait_for(sent=6, told=1)
            assert json.loads(site.daemon.get("/health"))["status"] == "degraded"
        site.faults += 1


def damage_database(site, times):
    """Mail flows and labels wait, also across a restart, until the backup is restored."""
    daemon, traffic, backup = site.daemon, site.traffic, site.daemon.folder / "backup.db"
    for _ in range(times):
        site.flow()
        traffic.stop()  # a label between the backup and the damage would go with the database
        site.settle()
        daemon.run("backup", backup)
        traffic.start(corrections=False)
        for path in daemon.state_dir.glob("filterd.db*"):
            if not path.name.endswith("-shm"):
                _overwrite(site, path, 0, path.stat().st_size)
        traffic.wait_for(sent=6)
        traffic.stop()
        daemon.stop()
        _overwrite(site, site.database, 0, 4096)  # a last checkpoint may have mended it
        daemon.start()
        traffic.start()
        site.flow()
        site.wait_for_scoring()
        assert daemon.metrics()["filterd_store_up"] == 0
        daemon.run("restore", backup)
        site.faults += 1


def _overwrite(site, path, start, size):
    with path.open("r+b") as file:
        file.seek(start)
        file.write(site.rng.randbytes(size))


def damage_snapshot(site, times):
    """Cut short, corrupted or removed under the running daemon, with no new label to help."""
    daemon, path = site.daemon, site.daemon.state_dir / "model.npy"
    site.flow()
    site.traffic.stop()
    site.settle()
    site.ledger.is_scoring_broken = True
    whole = path.read_bytes()
    site.traffic.start(corrections=False)
    for _ in range(times):
        for damage in (
            lambda: os.truncate(path, site.rng.randrange(len(whole))),
            lambda: _overwrite(site, path, 4096, len(whole) - 4096),
            path.unlink,
        ):
            with site.ledger.processes_dying():  # SIGBUS, if the file shrinks under a message
                damage()
                until(lambda: path.exists() and path.read_bytes() == whole)
            site.faults += 1
            site.wait_for_scoring()

    # With the trainer held up, what the workers do about it by themselves can be seen.
    with held_up(site.processes("training")[0].pid):
        _overwrite(site, path, 4096, len(whole) - 4096)
        assert is_unscored(site.copy_of(site.traffic.send(site.rng)))
        assert daemon.metrics()["filterd_model_ready"] == 0
    site.faults += 1
    site.wait_for_scoring()
    site.traffic.stop()
    site.traffic.start()


def damage_build(site, times):
    """With the snapshot gone too, the journal is all that is left."""
    site.ledger.is_scoring_broken = True
    for _ in range(times):
        site.flow()
        site.daemon.stop()
        rebuilds = len(site.daemon.events("rebuilt the model"))
        site.query("UPDATE builds SET content = substr(content, 1, 999) WHERE content NOT NULL")
        os.truncate(site.daemon.state_dir / "model.npy", 100)
        site.daemon.start()
        until(lambda before=rebuilds: len(site.daemon.events("rebuilt the model")) > before)
        site.wait_for_scoring()
        site.faults += 1
