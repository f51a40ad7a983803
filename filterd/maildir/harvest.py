"""Training examples from a whole existing mailbox: Junk as spam, and kept mail as ham.

A path that is no maildir raises FilterdError. A bad file or folder is reported and passed over.
"""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from filterd import config
from filterd.errors import FilterdError
from filterd.maildir import folders, names
from filterd.maildir.content import NotMailError, complaint, digest_of, read_stored
from filterd.maildir.directory import Directory
from filterd.maildir.folders import Label, Marks, marks_of

# Of the copies of one message, that in the earliest of these folders counts.
_LABELS: dict[names.Role, Label] = {
    "learn-ham": "ham",
    "learn-spam": "spam",
    "junk": "spam",
    "kept": "ham",
}


class Harvest(NamedTuple):
    folder: str  # as its user sees it
    label: Label | None  # None for Trash, Drafts and Sent
    total: int  # message files in the folder
    messages: Iterator[tuple[str, bytes]]  # those that are taken, as (path, raw); read lazily


def harvest(
    root: Path, settings: config.Maildir, limit: int, on_skip: Callable[[str], None]
) -> list[Harvest]:
    """Every folder. Deleted mail and drafts are left out, as is mail with a contrary keyword."""
    seen: set[bytes] = set()

    def read_messages(folder: str, files: list[str]) -> Iterator[tuple[str, bytes]]:
        for file in files:
            path = str(root / folder / file)
            try:
                with (
                    Directory.open_root(root) as mailbox,
                    mailbox.child(folder) as top,
                    folders.open_file(top, file) as stream,
                ):
                    raw = read_stored(stream, limit)
            except (OSError, NotMailError) as error:
                on_skip(complaint(path, error))
                continue
            if (digest := digest_of(raw)) not in seen:
                seen.add(digest)
                yield path, raw

    def rank(folder: str) -> int:
        role = names.role_of(folder, settings)
        return list(_LABELS).index(role) if role in _LABELS else len(_LABELS)

    def gather(mailbox: Directory, folder: str) -> Harvest:
        label = _LABELS.get(names.role_of(folder, settings))
        try:
            with mailbox.child(folder) as top:
                files, keywords = folders.list_files(top), folders.read_keywords(top)
        except OSError as error:
            on_skip(complaint(str(root / folder), error))
            files, keywords = {}, {}
        unfit = Marks.DELETED | Marks.DRAFT | (Marks.JUNK if label == "ham" else Marks.NOT_JUNK)
        oldest_first = (files[base] for base in sorted(files))  # a name starts with its time
        taken = [file for file in oldest_first if label and not marks_of(file, keywords) & unfit]
        return Harvest(names.shown_name(folder), label, len(files), read_messages(folder, taken))

    try:
        with Directory.open_root(root) as mailbox:
            if not any(map(mailbox.status, folders.PARTS)):
                raise FilterdError(f"{root} is not a maildir: it has no cur or new folder")
            return [
                gather(mailbox, folder)
                for folder in sorted(folders.list_folders(mailbox), key=rank)
            ]
    except OSError as error:
        raise FilterdError(complaint(str(root), error)) from error
