"""What a user means by moving or marking a message. docs/corrections.md has it as tables.

Rules only: nothing here reads or writes, and nothing fails.
"""

from collections.abc import Callable, Collection, Sequence
from typing import Literal, NamedTuple

from filterd.maildir.folders import Label, Marks
from filterd.maildir.names import Role
from filterd.maildir.notes import Copy, Opinion

_KEYWORDS = Marks.JUNK | Marks.NOT_JUNK
_COPY_TO_DELETE_NS = 60 * 10**9  # the longest that a mail program takes over its own move


class Act(NamedTuple):
    how: Literal["move", "learn folder", "keyword", "keyword removed", "answer"]
    label: Label
    side: Label | None  # of the place where the message was before, if that is known


def side_of(role: Role) -> Label | None:
    """What lying in such a folder says of a message. Trash holds both kinds."""
    if role == "trash":
        return None
    return "spam" if role in ("junk", "learn-spam") else "ham"


def _stays(copy: Copy) -> bool:
    return not (copy.gone_ns or copy.marks & Marks.DELETED)


def source_side(copies: Sequence[Copy], came_ns: int, role: Callable[[str], Role]) -> Label | None:
    """The side that a new copy came from, judged by the message's earlier copies.

    One that went as it came was moved. Failing that, one that stays was copied. Failing that,
    the message came by way of Trash, or was uploaded again.
    """
    copies = [copy for copy in copies if side_of(role(copy.folder))]
    moved = [copy for copy in copies if (copy.gone_ns or 0) >= came_ns]
    staying = [copy for copy in copies if _stays(copy)]
    last = sorted(copies, key=lambda copy: copy.gone_ns or copy.came_ns)[-1:]
    sides = {side_of(role(copy.folder)) for copy in moved or staying or last}
    # In doubt it came from kept mail, so that filing one's own copy never says "not spam".
    return "ham" if "ham" in sides else "spam" if sides else None


def rescued_copy(
    deleted: Copy, copies: Collection[Copy], now_ns: int, role: Callable[[str], Role]
) -> Copy | None:
    """The kept copy that was just made of one on the spam side, which is now being deleted.

    Only where an older kept copy left its source in doubt. Otherwise its arrival has said it all.
    """
    kept = [copy for copy in copies if side_of(role(copy.folder)) == "ham" and _stays(copy)]
    if len(kept) < 2:
        return None
    newest = max(kept, key=lambda copy: copy.came_ns)
    is_recent = newest.came_ns > max(deleted.came_ns, now_ns - _COPY_TO_DELETE_NS)
    was_moved = any((copy.gone_ns or 0) >= newest.came_ns for copy in copies)
    return newest if is_recent and not was_moved and role(newest.folder) != "learn-ham" else None


def act_of_arrival(role: Role, marks: Marks, source: Label | None) -> Act | None:
    if role in ("learn-spam", "learn-ham"):
        return Act("learn folder", "spam" if role == "learn-spam" else "ham", source)
    if marks & Marks.DELETED:
        return None
    if role == "junk" and source != "spam":
        return Act("move", "spam", "ham")
    if side_of(role) == "ham" and source == "spam":
        return Act("move", "ham", "spam")
    return None


def acts_of_marks(role: Role, before: Marks, after: Marks) -> list[Act]:
    side, added, removed = side_of(role), after & ~before, before & ~after
    acts = []
    if added & _KEYWORDS in (Marks.JUNK, Marks.NOT_JUNK):
        acts.append(Act("keyword", "spam" if added & Marks.JUNK else "ham", side))
    elif removed & _KEYWORDS and not after & _KEYWORDS:
        acts.append(Act("keyword removed", "spam" if removed & Marks.JUNK else "ham", side))
    if added & Marks.ANSWERED and side != "spam":
        acts.append(Act("answer", "ham", side))
    return acts


def is_automatic(
    act: Act, before: Marks, after: Marks, opinion: Opinion | None, was_flagged: bool
) -> bool:
    """Whether a keyword is likelier from the mail program's own filter than from its user.

    Thunderbird gives each new message outside Junk its first keyword before anybody reads it.
    """
    if act.how != "keyword" or act.side == "spam" or before & Marks.JUNK:
        return False
    is_unread = not after & Marks.SEEN
    if act.label == "spam":
        return is_unread and opinion is not None and not before & Marks.NOT_JUNK
    is_called_spam = opinion.label == "spam" if opinion else was_flagged
    return is_unread or not is_called_spam


def after_act(opinion: Opinion | None, act: Act) -> Opinion | None:
    """The user's opinion once they have done that. None is no opinion, or one taken back."""
    if act.how == "keyword removed":
        is_taken_back = opinion and opinion.is_by_keyword and opinion.label == act.label
        return None if is_taken_back else opinion
    home = opinion.home if opinion else act.side
    if act.label == home:
        if act.how == "move":
            return None
        home = None  # said in so many words, so a later move back says it again
    only_repeats = opinion and opinion.label == act.label and not opinion.is_by_keyword
    return Opinion(act.label, home, act.how == "keyword" and not only_repeats)
