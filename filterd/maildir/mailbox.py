"""One watched mailbox: its watches, its waiting changes, and turns of work on them.

A turn is short, so that no mailbox holds up another. Trouble with the mailbox is logged once and
retried; trouble with the notes raises sqlite3.Error. Either way a later listing finds again
whatever was not noted.
"""

import contextlib
import errno
import os
import sqlite3
import time
from pathlib import Path
from typing import NamedTuple

import structlog

from filterd.errors import StoreError, describe
from filterd.mailboxes import mailbox_name
from filterd.maildir import folders, names
from filterd.maildir.changes import SETTLE_NS, Change, Changes, NotYet
from filterd.maildir.delivery import create_folder
from filterd.maildir.directory import Directory
from filterd.maildir.events import Event, Events
from filterd.maildir.notes import MailboxNotes, Notes
from filterd.maildir.survey import Survey
from filterd.maildir.visit import LASTING_ERRORS, Visit, report_unreadable, role_finder
from filterd.metrics import count_problem
from filterd.service import Service
from filterd.text import printable

log = structlog.get_logger()

TURN_SECONDS = 0.05
RETRY_SECONDS = 2

# A mailbox, a folder, and "new", "cur" or "" for the folder's own directory.
Place = tuple["Mailbox", str, str]


class Surroundings(NamedTuple):
    service: Service
    notes: Notes
    events: Events[Place] | None  # None if the system has no inotify instance to spare


class Mailbox:
    def __init__(self, around: Surroundings, path: str, is_filtered: bool, since_ns: int) -> None:
        self.path = path
        self.is_filtered = is_filtered
        self.needs_listing = True
        self.is_polled = False  # some directory of it could not be watched
        self._around = around
        self._since_ns = since_ns
        self._changes = Changes()
        self._listed: dict[str, tuple[str, str]] | None = None
        self._has_folders = False
        self._reported: frozenset[str] = frozenset()

    @property
    def is_catching_up(self) -> bool:
        return self._listed is not None

    def watch_inbox(self, root: Directory) -> int:
        """The one watch that mail needs to flow. Returns when mail last came or was fetched."""
        with root.child("new") as new:
            self._watch(new, names.INBOX, "new")
            return os.fstat(new.fd).st_mtime_ns

    def hear(self, folder: str, part: str, event: Event) -> bool:
        """Returns whether the event calls for a turn."""
        if event.kind == "layout":
            self.needs_listing = True
        elif part and not event.name.startswith("."):
            self._changes.hear(folder, part, event)
        else:
            return False
        return True

    def take_turn(self) -> int | None:
        """Returns when the next turn is due, if one is."""
        try:
            with Directory.open_root(Path(self.path)) as root, self._around.notes.db:
                notes = MailboxNotes(self._around.notes, self.path, self._since_ns)
                if self.needs_listing:
                    self._list(root, notes)
                self._work(root, notes)
                due_ns = self._changes.next_due_ns()
                if due_ns is None and self._listed is not None and not self.needs_listing:
                    notes.finish_look(self._listed)
                    self._listed = None
        except BaseException as error:
            self._changes.clear()
            self.needs_listing = True
            if not isinstance(error, OSError):
                raise
            if error.errno != errno.ENOENT:  # one that stays away is soon dropped
                self._report("", "cannot read a mailbox", error)
            return time.time_ns() + RETRY_SECONDS * 10**9
        return time.time_ns() + SETTLE_NS if self.needs_listing else due_ns

    def _list(self, root: Directory, notes: MailboxNotes) -> None:
        """Each directory is watched before it is listed, so nothing falls between the two."""
        self.needs_listing = self.is_polled = False
        self._watch(root, names.INBOX, "")
        present = folders.list_folders(root)
        if not (self._has_folders or self._around.service.config.shadow):
            present = self._create_folders(root, present)
        survey = Survey(notes, role_finder(self._around.service.config.maildir))
        for folder in present:
            try:
                with root.child(folder) as top:
                    if not self._watch_parts(top, folder):  # it is still being made
                        self._watch(top, folder, "")
                        self._watch_parts(top, folder)
                    survey.look_at(folder, top)
            except FileNotFoundError:
                continue  # its event is on the way
            except OSError as error:
                if error.errno not in LASTING_ERRORS:
                    raise
                if self._is_first_report(folder):
                    report_unreadable(os.path.join(self.path, folder), error)
        for change in survey.finish(present):
            self._changes.add_listed(change)
        self._listed = survey.folders

    def _create_folders(self, root: Directory, present: list[str]) -> list[str]:
        """The folders that a user needs for correcting, unless they have them under other names."""
        settings = self._around.service.config.maildir
        role = role_finder(settings)
        self._has_folders = True
        for setting in (settings.junk, settings.learn_spam, settings.learn_ham):
            folder = names.directory_of(setting)
            if folder in present or role(folder) not in map(role, present):
                try:
                    create_folder(root, folder)
                except OSError as error:
                    self._has_folders &= error.errno in LASTING_ERRORS
                    self._report("create", "cannot create a folder", error)
                else:
                    present = present if folder in present else [*present, folder]
        return present

    def _watch_parts(self, top: Directory, folder: str) -> bool:
        found = 0
        for part in folders.PARTS:
            with contextlib.suppress(FileNotFoundError), top.child(part) as directory:
                self._watch(directory, folder, part)
                found += 1
        return found == len(folders.PARTS)

    def _watch(self, directory: Directory, folder: str, part: str) -> None:
        events = self._around.events
        with contextlib.suppress(OSError):
            if events:
                events.watch(directory, (self, folder, part), holds_mail=bool(part))
                return
        self.is_polled = True
        if self._is_first_report("watch"):
            count_problem("watch_limit")

    def _work(self, root: Directory, notes: MailboxNotes) -> None:
        deadline = time.monotonic() + TURN_SECONDS
        user = mailbox_name(Path(self.path))
        visit = Visit(self._around.service, notes, root, self.path, user, self.is_filtered)
        for change in self._changes.due():
            try:
                self._handle(visit, change)
                self._changes.remove(change)
            except NotYet as delay:
                change.due_ns = time.time_ns() + int(delay.seconds * 10**9)
            if time.monotonic() > deadline:
                break
        for correction in visit.corrections:
            self._around.notes.add_unsent(user, correction)

    def _handle(self, visit: Visit, change: Change) -> None:
        try:
            visit.handle(change)
        except FileNotFoundError:
            change.wait(3)  # for the event that says where it went
            self.needs_listing = True
        except (OSError, StoreError) as error:
            self._report(describe(error).rpartition(":")[2], "a message has to wait", error)
            raise NotYet(RETRY_SECONDS) from error
        except (NotYet, sqlite3.Error):
            raise
        except Exception as error:  # else one odd file would stop the site at every start
            count_problem("unreadable_file")
            self._report("failure", "a message was passed over", error)

    def _report(self, topic: str, text: str, error: Exception) -> None:
        if self._is_first_report(topic):
            log.warning(text, mailbox=printable(self.path), error=printable(describe(error)))

    def _is_first_report(self, topic: str) -> bool:
        is_first = topic not in self._reported
        self._reported |= {topic}
        return is_first
