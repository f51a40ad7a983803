"""Working out what each changed file in a mailbox stands for, and acting on it.

A visit lasts for one transaction on the notes. Corrections are noted in it, and sent afterwards.
NotYet, StoreError and OSError leave the change to be tried again; an unreadable file is counted,
explained once and left alone.
"""

import contextlib
import errno
import functools
import os
import time

import structlog

from filterd import config
from filterd.mail.stamp import stamped_action
from filterd.maildir import arrivals, doubles, folders, meaning, names, refile
from filterd.maildir.arrivals import Stored
from filterd.maildir.changes import Change, file_at, place_of
from filterd.maildir.content import NotMailError, complaint, digest_of, read_stored
from filterd.maildir.directory import Directory
from filterd.maildir.folders import Label, Marks
from filterd.maildir.meaning import Act
from filterd.maildir.notes import REPLACED, UNREADABLE, Copy, Correction, MailboxNotes
from filterd.metrics import count_problem
from filterd.service import Service
from filterd.text import printable

log = structlog.get_logger()

# Trying again will not help with these.
LASTING_ERRORS = {
    errno.EPERM,
    errno.EACCES,
    errno.EROFS,
    errno.ENOTDIR,
    errno.ELOOP,
    errno.ENAMETOOLONG,
    errno.EISDIR,
}

_role_of = functools.lru_cache(maxsize=4096)(names.role_of)


def role_finder(settings: config.Maildir) -> "functools.partial[names.Role]":
    return functools.partial(_role_of, settings=settings)


def report_unreadable(path: str, error: OSError | NotMailError) -> None:
    count_problem("unreadable_file")
    log.warning("left alone", reason=printable(complaint(path, error)))


class Visit:
    def __init__(
        self,
        service: Service,
        notes: MailboxNotes,
        root: Directory,
        path: str,
        user: str,
        is_filtered: bool,
    ) -> None:
        self.corrections: list[Correction] = []
        self._service = service
        self._notes = notes
        self._root = root
        self._path = path
        self._user = user
        self._is_filtered = is_filtered
        self._role = role_finder(service.config.maildir)
        self._keywords: dict[str, dict[str, str]] = {}

    def handle(self, change: Change) -> None:
        named = self._notes.named(change.base)
        known = next((c for c in named if c.folder == change.folder and not c.gone_ns), None)
        copy = Copy(change.folder, change.base, change.place, Marks(0), came_ns=change.time_ns)
        if change.gone_ns:
            if known and (known.place == change.place or change.was_named):
                self._deleted(change, known)
                self._notes.save([known._replace(gone_ns=change.gone_ns)])
            elif not named:  # it passed through too quickly to be read
                self._notes.save([copy._replace(gone_ns=change.gone_ns)])
            return
        was_unreadable = known is not None and known.digest == UNREADABLE
        try:
            copy = copy._replace(marks=self._marks(change))
            is_taught_anew = change.was_written and self._role(change.folder).startswith("learn")
            if known and not (was_unreadable or is_taught_anew):
                self._flags_changed(change, known, copy.marks)
            else:
                self._came(change, copy, [other for other in named if other != known])
        except (OSError, NotMailError) as error:
            if isinstance(error, OSError) and error.errno not in LASTING_ERRORS:
                raise
            if not was_unreadable:
                report_unreadable(os.path.join(self._path, change.folder, change.file), error)
            self._notes.save([copy._replace(digest=UNREADABLE)])

    def _marks(self, change: Change) -> Marks:
        letters = names.keyword_letters(change.file)
        if letters and change.folder not in self._keywords:
            with self._root.child(change.folder) as top:
                self._keywords[change.folder] = folders.read_keywords(top)
        keywords = self._keywords.get(change.folder, {})
        if letters - keywords.keys():
            change.wait(0.5)  # Dovecot may rename the file before it lists a new keyword
        return folders.marks_of(change.file, keywords)

    def _read(self, folder: str, file: str) -> Stored:
        with self._root.child(folder) as top, folders.open_file(top, file) as stream:
            status = os.fstat(stream.fileno())
            return Stored(read_stored(stream, self._service.config.limits.message_bytes), status)

    def _flags_changed(self, change: Change, known: Copy, marks: Marks) -> None:
        if acts := meaning.acts_of_marks(self._role(change.folder), known.marks, marks):
            self._learn(self._read(change.folder, change.file).raw, acts, known.marks, marks)
        if marks & Marks.DELETED:
            self._deleted(change, known)
        if (known.place, known.marks) != (change.place, marks):
            self._notes.save([known._replace(place=change.place, marks=marks)])

    def _deleted(self, change: Change, known: Copy) -> None:
        if known.marks & Marks.DELETED or meaning.side_of(self._role(known.folder)) != "spam":
            return
        copies = set(self._notes.named(known.base))
        copies.update(self._notes.with_digest(known.digest) if known.digest else ())
        if kept := meaning.rescued_copy(known, copies, change.time_ns, self._role):
            with contextlib.suppress(FileNotFoundError, PermissionError, NotMailError):
                raw = self._read(kept.folder, file_at(kept.place, kept.base)).raw
                self._learn(raw, [Act("move", "ham", "spam")], known.marks, kept.marks)

    def _came(self, change: Change, copy: Copy, named: list[Copy]) -> None:
        stored = self._read(change.folder, change.file)
        if not self._service.config.shadow and self._remove_double(copy, stored):
            return
        copy = copy._replace(digest=digest_of(stored.raw))
        # Files that are put there by hand may share a name and nothing else.
        others = [other for other in named if other.digest in (None, UNREADABLE, copy.digest)]
        others += self._same_content(change, copy)
        # What one listing found has no order sure enough to say which was copied from which.
        earlier = [other for other in others if other.came_ns != change.time_ns]
        role = self._role(change.folder)
        before = Marks(0)
        for other in earlier:
            before |= other.marks

        if earlier:
            source = meaning.source_side(earlier, change.time_ns, self._role)
        else:
            source = self._side_by_stamp(change, stored.raw)
        if act := meaning.act_of_arrival(role, copy.marks, source):
            # Keywords travel with a message, and the folder that it is put in has the last word.
            acts = [act] if not change.is_old or self._is_untaught(act, stored) else []
        elif change.is_old:
            acts = []
        else:
            acts = meaning.acts_of_marks(role, before, copy.marks | before)
            is_new = self._is_filtered and not others
            if is_new and arrivals.is_delivery(change, copy.marks, stored):
                copy = self._filter(change, copy, stored)
        if acts:
            self._learn(stored.raw, acts, before, copy.marks)
        self._notes.save([copy])

    def _is_untaught(self, act: Act, stored: Stored) -> bool:
        """What already lay in a learn folder counts, but not against what its user said since."""
        if act.how != "learn folder":
            return False
        return not self._notes.opinion(self._service.read(stored.raw).id)

    def _same_content(self, change: Change, copy: Copy) -> list[Copy]:
        """A copy may get a new name. But a second delivery of the same bytes is no copy."""
        same = self._notes.with_digest(copy.digest or UNREADABLE)
        if change.came_to_new and not arrivals.is_saved_by_dovecot(change.base):
            return [other for other in same if (other.gone_ns or 0) >= change.time_ns]
        return same

    def _side_by_stamp(self, change: Change, raw: bytes) -> Label | None:
        """Where a filter put a message that the watcher has not seen before."""
        if not arrivals.has_junk_stamp(raw):
            return None
        if self._role(change.folder) == "junk":
            return "spam"
        if refile.is_replacement(change.base) and arrivals.belongs_in_junk(
            stamped_action(raw), change.file
        ):
            return "spam"  # filed just before a crash
        junk = names.directory_of(self._service.config.maildir.junk)
        if change.is_listed and self._root.status(junk):
            with self._root.child(junk) as top:
                return "spam" if folders.was_indexed(top, change.base) else None
        return None

    def _filter(self, change: Change, copy: Copy, stored: Stored) -> Copy:
        if stored.status.st_nlink > 1:
            change.wait(0.25)  # the other link may be half of a user's MOVE
        filed = arrivals.filter_delivery(self._service, self._root, self._user, change, stored)
        if filed.judgement:
            self._service.record(filed.judgement, "maildir", [self._user])
        if (filed.folder, filed.file) == (change.folder, change.file):
            return copy
        self._notes.save([copy._replace(digest=REPLACED, gone_ns=change.time_ns)])
        base = names.split_file_name(filed.file[4:])[0]
        place = place_of(filed.file, base)
        return Copy(filed.folder, base, place, copy.marks, digest_of(filed.raw), change.time_ns)

    def _remove_double(self, copy: Copy, stored: Stored) -> bool:
        """Keep one of two files that filing has left. Returns whether this one went."""
        read = self._service.read
        related = self._notes.between(*refile.related_bases(copy.base))
        for other in related:
            if not (spare := doubles.spare_of(copy, other, related, self._role)):
                continue
            twin = self._read(other.folder, file_at(other.place, other.base))
            has_same_date = twin.status.st_mtime_ns == stored.status.st_mtime_ns
            if has_same_date and read(twin.raw).id == read(stored.raw).id:
                with self._root.child(spare.folder) as top:
                    refile.remove(top, file_at(spare.place, spare.base))
                self._notes.save([spare._replace(digest=REPLACED, gone_ns=time.time_ns())])
                if spare is copy:
                    return True
        return False

    def _learn(self, raw: bytes, acts: list[Act], before: Marks, after: Marks) -> None:
        message = self._service.read(raw)
        was_flagged = stamped_action(raw) not in (None, "pass")
        for act in acts:
            opinion = self._notes.opinion(message.id)
            if act.how == "answer":
                if not opinion:
                    self.corrections.append(Correction(message, "ham", is_implied=True))
                continue
            if meaning.is_automatic(act, before, after, opinion, was_flagged):
                continue
            revised = meaning.after_act(opinion, act)
            if act.how == "keyword removed" and revised == opinion:
                continue
            self._notes.set_opinion(message.id, revised)
            label = revised.label if revised else None
            self.corrections.append(Correction(message, label, is_implied=False))
            side = act.label if act.how == "move" else act.side
            if not revised and after & Marks.ANSWERED and side == "ham":
                self.corrections.append(Correction(message, "ham", is_implied=True))
