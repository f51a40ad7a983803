"""A real daemon with all its front ends under load, and the final audit of what it did.

Leaving the `with` block stops the load, lets the daemon catch up, stops it, and raises
AssertionError for any message or label that is not accounted for.
"""

import contextlib
import os
import random
import re
import shutil
import sqlite3
import sys
import time
from collections import Counter
from itertools import chain
from pathlib import Path

import psutil

from filterd.config import Maildir
from filterd.maildir.delivery import create_maildir
from filterd.store import builds
from filterd.store.database import SQLite
from filterd.trainer import Trainer, needs_rebuild
from tests.faults.ledger import Ledger, actions_of, mark_of
from tests.faults.traffic import PATIENCE_SECONDS, SENDERS, Traffic, until
from tests.servers.daemon import Daemon
from tests.servers.next_hop import NextHop
from tests.servers.postfix import Postfix
from tests.waiting import free_port, is_alive

LAUNCHER = (sys.executable, "-P", str(Path(__file__).with_name("launcher.py")))

_QUICK_RETRIES = "minimal_backoff_time = 1s\nmaximal_backoff_time = 1s\nqueue_run_delay = 1s\n"
_LOST_REPLY = re.compile(r": (\w+): to=.*message may be sent more than once")


class Site:
    """route is where SMTP mail goes: "relay", "deliver", or "postfix" for a relay that sits after
    Postfix's queue. trained is a state folder to start from."""

    def __init__(self, folder, trained, seed, route="relay"):
        self.rng = random.Random(seed)
        self.ledger = Ledger()
        self.faults = self._kills = 0
        self.route, self.seed = route, seed
        self.daemon = Daemon(folder, command=LAUNCHER)
        # All that the daemon writes to is under state_dir, so one small disk can hold it.
        self.watched = self.daemon.state_dir / "user" / "Maildir"
        self.delivered = self.daemon.state_dir / "local" / "Maildir"
        self.database = self.daemon.state_dir / "filterd.db"
        shutil.copytree(trained, self.daemon.state_dir, dirs_exist_ok=True)
        create_maildir(self.watched, Maildir())

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            self.hop = stack.enter_context(NextHop())
            self.smtp_port = front_port = free_port()
            self._spamd_port, self._relay, self._postfix = free_port(), self.hop.address, None
            if self.route == "postfix":
                transport = f"smtp:[127.0.0.1]:{self.hop.port}"
                postfix = stack.enter_context(Postfix("after-queue", transport, _QUICK_RETRIES))
                self.smtp_port, front_port = postfix.filter_port, postfix.port
                self._relay, self._postfix = f"127.0.0.1:{postfix.return_port}", postfix
            self.configure()
            stack.enter_context(self.daemon)
            until(lambda: self.daemon.events("watching"))
            # Postfix takes mail while filterd is down, and must be able to catch up afterwards.
            pause = 0.2 if self._postfix else 0.02
            self.traffic = Traffic(
                self.ledger, self.seed, front_port, self._spamd_port, self.watched, pause
            )
            self.traffic.start()
            stack.callback(self.traffic.abandon)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, failure, *details):
        if failure:
            return self._stack.__exit__(failure, *details)
        with self._stack:
            self.flow()
            self.traffic.stop()
            self.settle()
            assert self.daemon.stop() == 0
            assert not (breaches := self.audit()), breaches
        return None

    def configure(self, top="", limits="", workers=2):
        outlet = f'relay = "{self._relay}"'
        if self.route == "deliver":
            outlet = f'deliver = "{self.delivered}"'
        self.daemon.configure(
            f'{top}\n[smtp]\nlisten = "127.0.0.1:{self.smtp_port}"\n{outlet}\n'
            f'workers = {workers}\n[spamd]\nlisten = "127.0.0.1:{self._spamd_port}"\n'
            f'[maildir]\npaths = ["{self.watched}"]\nfilter = true\n[limits]\n{limits}'
        )

    def reconfigure(self, **settings):
        """Return once every process is on the new config."""
        old = self.processes()
        self.configure(**settings)
        self.daemon.reload()
        self.wait_for_end(old)

    def flow(self, labels=1):
        """Return once mail and labels have been taken in by each way."""
        relayed = len(self.hop.messages)
        self.traffic.wait_for(sent=SENDERS, delivered=labels, moved=labels, told=labels)
        if self._postfix:  # it takes mail whether or not filterd does
            until(lambda: len(self.hop.messages) > relayed + SENDERS)

    def pause(self, longest=0.3):
        time.sleep(self.rng.uniform(0, longest))

    def processes(self, role=None):
        """The living children of the supervisor."""
        started = {each["pid"]: each["role"] for each in self.daemon.events("started a process")}
        children = psutil.Process(self.daemon.process.pid).children()
        return [c for c in children if role in (None, started.get(c.pid)) and is_alive(c)]

    def kill(self, victims, followers=()):
        """kill -9. The followers must end by themselves."""
        with self.ledger.processes_dying():
            for process in victims:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
            self.wait_for_end([*victims, *followers])
        self._kills += 1
        self.faults += 1

    def kill_daemon(self, with_children):
        supervisor, children = psutil.Process(self.daemon.process.pid), self.processes()
        self.kill([supervisor, *children] if with_children else [supervisor], children)
        self.daemon.process.wait()

    def wait_for_end(self, processes):
        until(lambda: not any(map(is_alive, processes)))

    def copies(self):
        found = [message.raw for message in list(self.hop.messages)]
        found += [raw.replace(b"\n", b"\r\n") for raw in _read_maildir(self.delivered)]
        return [*found, *_read_maildir(self.watched)]

    def copy_of(self, serial):
        """Wait for a stamped copy of that message."""

        def find():
            copies = chain(
                _read_maildir(self.watched, f"*.M{serial}.harness*"),
                (message.wire for message in reversed(self.hop.messages)),
                _read_maildir(self.delivered),
            )
            found = (raw for raw in copies if mark_of(raw)[0] == serial)
            return next(filter(actions_of, found), None)

        return until(find)

    def wait_for_scoring(self):
        """Wait for a new message to be flagged, which takes a working model. Returns its action."""
        return until(
            lambda: set(actions_of(self.copy_of(self.traffic.send(self.rng)))) - {"pass"}
        ).pop()

    def settle(self):
        """With the load stopped, wait until every message is stamped and every label learned."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while (breaches := self.audit() or self._unlearned()) and time.monotonic() < deadline:
            time.sleep(0.2)
        assert not breaches, breaches

    def query(self, statement):
        with contextlib.closing(sqlite3.connect(self.database, timeout=60)) as database, database:
            return database.execute(statement).fetchall()

    def counts(self):
        outcomes = self.ledger.outcomes()
        copies = Counter(mark_of(raw)[0] for raw in self.copies())
        return {
            "faults": self.faults,
            "messages": len({serial for serial, _ in self.ledger.attempts}),
            "deferred": outcomes["deferred"],
            "refused": outcomes["refused"],
            "lost replies": outcomes["unanswered"] + self.ledger.lost_replies.total(),
            "duplicates": copies.total() - len(copies),
            "labels": len(self.ledger.labels),
        }

    def audit(self):
        if self._postfix:
            queue = self._postfix.folder / "queue"
            for name in ("incoming", "active", "deferred"):
                if left := [file for _, _, files in os.walk(queue / name) for file in files]:
                    # A retry that finds its file still locked is put off for minutes.
                    self._postfix.flush()
                    history = re.findall(f".*{left[0]}.*", self._postfix.log)
                    return [f"{left} still in Postfix's {name} queue: {history}"]
            self._note_what_postfix_lost()
        failures = self.daemon.events("scoring failed")
        suspects = [each["id"] for each in failures if "twice ended" in each["error"]]
        self.ledger.suspects = list(dict.fromkeys(suspects))[: self._kills // 2]
        labels = self.query("SELECT message_id, is_spam, state FROM journal WHERE kind != 'bulk'")
        return self.ledger.audit_mail(self.copies()) + self.ledger.audit_labels(labels)

    def _note_what_postfix_lost(self):
        by_queue_id = Counter(_LOST_REPLY.findall(self._postfix.log))
        for mark, attempt in self.ledger.attempts.items():
            if count := by_queue_id[attempt.reply.rpartition(b" ")[2].decode()]:
                self.ledger.lost_replies[mark] = count

    def _unlearned(self):
        """The published model must be the one that an undisturbed trainer gets from the store."""
        reference = self.daemon.folder / "reference"
        with contextlib.closing(SQLite(self.database)) as database:
            is_built = not needs_rebuild(builds.progress(database))
            is_built = is_built and Trainer(database, reference).catch_up()
        models = (folder / "model.npy" for folder in (reference, self.daemon.state_dir))
        if is_built and len({path.read_bytes() for path in models}) == 1:
            return []
        return ["the published model is not the journal's"]


def _read_maildir(root, name="*"):
    """Newest first."""
    paths = [
        path
        for part in ("new", "cur")
        for top in ("", ".*/")
        for path in root.glob(f"{top}{part}/{name}")
    ]
    for path in sorted(paths, key=lambda path: path.name, reverse=True):
        with contextlib.suppress(FileNotFoundError):
            yield path.read_bytes()
