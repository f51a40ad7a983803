"""Choosing which file to remove when filing has left two of one delivery.

That takes a crash between refile's two steps, or a client that moves the original just then.
Rules only: the caller makes sure that both files are there and hold the same message.
"""

from collections.abc import Callable, Sequence

from filterd.maildir.folders import Marks
from filterd.maildir.names import INBOX, Role
from filterd.maildir.notes import REPLACED, Copy
from filterd.maildir.refile import is_replacement, stem_of

# An original that turns up later than this was restored from a backup, on purpose.
_LONGEST_RACE_NS = 60 * 10**9


def spare_of(
    new: Copy, other: Copy, related: Sequence[Copy], role: Callable[[str], Role]
) -> Copy | None:
    """The one of the two that the user has done less with, or None to keep both.

    `related` are all the noted files of that delivery, present or gone.
    """

    def is_kept(copy: Copy) -> bool:
        """The user may have seen both, and thrown one away or only lent it to a learn folder."""
        if copy.marks & Marks.DELETED:
            return False
        if role(copy.folder) in ("learn-spam", "learn-ham"):
            has_twin = any(each.base == copy.base and each.digest == REPLACED for each in related)
            return is_replacement(copy.base) and not has_twin
        return role(copy.folder) in ("kept", "junk")

    def was_moved(copy: Copy) -> bool:
        is_as_filed = is_replacement(copy.base) and role(copy.folder) == "junk"
        return not (copy.folder == INBOX or is_as_filed)

    def worth(copy: Copy) -> tuple[bool, int, bool]:
        return was_moved(copy), copy.marks.bit_count(), is_replacement(copy.base)

    if (
        other.gone_ns
        or other.came_ns < new.came_ns - _LONGEST_RACE_NS
        or other.base == new.base
        or stem_of(other.base) != stem_of(new.base)
        or not (is_replacement(new.base) or is_replacement(other.base))
        or not (is_kept(new) and is_kept(other))
    ):
        return None
    spare = min(new, other, key=worth)
    return spare if new.folder == other.folder or not was_moved(spare) else None
