"""Listing a mailbox and comparing it with the notes, to find what no event told of.

Only folders that have changed since their last listing are read. Failures raise OSError.
"""

import contextlib
import functools
import os
import time
from collections.abc import Callable

from filterd.maildir import folders
from filterd.maildir.changes import Change, file_at, place_of
from filterd.maildir.directory import Directory
from filterd.maildir.meaning import side_of
from filterd.maildir.names import Role
from filterd.maildir.notes import Copy, MailboxNotes

# A second change within one tick of the file system's clock would leave the same time.
_COARSEST_CLOCK_NS = 10**9


class Survey:
    def __init__(self, notes: MailboxNotes, role: Callable[[str], Role]) -> None:
        self.folders: dict[str, tuple[str, str]] = {}  # to be noted once the changes are
        self._notes = notes
        self._role = role
        self._time_ns = time.time_ns()
        self._noted_folders = notes.folders()
        self._by_inode = {inode: name for name, (inode, _) in self._noted_folders.items()}
        self._noted_places: dict[str, dict[str, str]] | None = None
        self._changes: list[tuple[tuple[int, ...], Change]] = []

    def look_at(self, folder: str, top: Directory) -> None:
        times = folders.change_times(top)
        inode = str(os.fstat(top.fd).st_ino)
        version = str(times) if max(times) < self._time_ns - _COARSEST_CLOCK_NS else ""
        if not version or self._noted_folders.get(folder) != (inode, version):
            self._compare(folder, top, self._carried_over(folder, inode))
        self.folders[folder] = (inode, version)

    def finish(self, present: list[str]) -> list[Change]:
        """The changes, in the order in which they happened as far as the files tell."""
        for folder in self._noted_folders.keys() - present:
            self._add_gone(folder, self._places(folder))
        return [change for _, change in sorted(self._changes, key=lambda each: each[0])]

    def _carried_over(self, folder: str, inode: str) -> set[str]:
        """The files that came with a renamed folder. That says nothing of them."""
        old_name = self._by_inode.get(inode, folder)
        return set() if old_name == folder else set(self._places(old_name))

    def _places(self, folder: str) -> dict[str, str]:
        if self._noted_places is None:
            self._noted_places = self._notes.places()
        return self._noted_places.get(folder, {})

    def _compare(self, folder: str, top: Directory, carried_over: set[str]) -> None:
        since_ns = self._notes.since_ns or 0
        noted, files = dict(self._places(folder)), folders.list_files(top)
        times = dict(zip(folders.PARTS, folders.change_times(top), strict=True))
        role, keywords = self._role(folder), folders.read_keywords(top)
        # The content of old Junk is read, so that it is known under any name when it is rescued.
        is_worth_reading = side_of(role) == "spam" or role == "learn-ham"
        marks_of = functools.cache(lambda place: folders.marks_of(place, keywords))
        old = []
        for base, file in files.items():
            place, part = place_of(file, base), file[:3]
            if (noted_place := noted.pop(base, None)) == place:
                continue
            came_ns = touched_ns = times[part]
            if came_ns >= since_ns or is_worth_reading:
                with contextlib.suppress(FileNotFoundError):  # then its events are on their way
                    status = folders.file_status(top, file)
                    touched_ns = status.st_ctime_ns
                    # A change of flags renews the ctime, but leaves no file in new.
                    came_ns = touched_ns if part == "new" else min(touched_ns, status.st_mtime_ns)
            is_old = base in carried_over or (noted_place is None and came_ns < since_ns)
            if is_old and not is_worth_reading:
                old.append(Copy(folder, base, place, marks_of(place)))
                continue
            change = Change(folder, base, file, self._time_ns, is_listed=True, is_old=is_old)
            change.came_to_new = part == "new"
            # Hard links share a ctime. The link that set it set its directory's as well, and none
            # is younger than its directory. Where that leaves a tie, ham is the safer last word.
            order = (min(touched_ns, times[part]), touched_ns == times[part], role == "learn-ham")
            self._changes.append((order, change))
        self._notes.save(old)
        self._add_gone(folder, noted)

    def _add_gone(self, folder: str, places: dict[str, str]) -> None:
        for base, place in places.items():
            file = file_at(place, base)
            change = Change(
                folder, base, file, self._time_ns, gone_ns=self._time_ns, is_listed=True
            )
            self._changes.append(((), change))
