"""Writing a verdict into a message's header, and reading it back.

The stamp goes on top, where DKIM does not look (RFC 6376 section 5.4.2). Incoming fields that
imitate it are removed, and no other byte changes. Any bytes can be stamped, in linear time.
"""

import math
import re
from collections.abc import Iterable, Iterator
from itertools import chain

from filterd.config import Costs
from filterd.verdict import ACTIONS, Action, Verdict

QUARANTINE_SCORE = 5.0  # SpamAssassin's required_score
_SCORE_LIMIT = 99.9

# As in Postfix and Dovecot, a bare LF ends a line.
_BLANK_LINE = re.compile(rb"\n\r?\n")
_MBOX_LINE = re.compile(rb">?From (?![ \t]*:)[^\r\n]*\r?\n")
_FIELD = re.compile(rb"^(?:\xef\xbb\xbf)?[!-9;-~]++[ \t]*+:", re.MULTILINE)
_SUBJECT = re.compile(rb"^subject[ \t]*:[ \t]?", re.MULTILINE | re.IGNORECASE)
_ACTION = re.compile(rb"^x-filterd-action:[ \t]*(\w+)", re.MULTILINE | re.IGNORECASE)

_STAMP_NAME = rb"x-(?:filterd-|spam-(?:status|flag)(?=[\s:]))"
_IMITATION = re.compile(
    # A whole field, with its continuation lines.
    rb"(?<=\n)((?:\r|\xef\xbb\xbf)?%b)[^\n]*+(?:\n[ \t][^\n]*+)*+\n?"
    # Some readers also start a field after a bare CR.
    rb"|(\r%b)[^\r\n]*+" % (_STAMP_NAME, _STAMP_NAME),
    re.IGNORECASE,
)
_UNDECIDED_BYTES = 32  # longer than the start of any imitation


def stamp(raw: bytes, verdict: Verdict, subject_prefix: str = "") -> bytes:
    return b"".join(stamp_pieces([raw], verdict, subject_prefix))


def stamp_pieces(
    pieces: Iterable[bytes], verdict: Verdict, subject_prefix: str = "", line_end: bytes = b""
) -> Iterator[bytes]:
    """Stamp a message that comes in pieces, holding one at a time.

    The first piece decides whether there is a header, and must hold the subject for that to
    get its prefix. The stamp's lines end as the message's first does, unless line_end is given.
    """
    rest = iter(pieces)
    first = next(rest, b"")
    mbox_line = found[0] if (found := _MBOX_LINE.match(first)) else b""
    first = first[len(mbox_line) :]
    line_end = line_end or (b"\r\n" if first.endswith(b"\r", 0, first.find(b"\n")) else b"\n")
    top = mbox_line + line_end.join(_fields(verdict)) + line_end
    header_size = header_length(first)
    if first[:1] in (b" ", b"\t") or not _FIELD.search(first, 0, header_size):
        # All of it is body. Without a blank line it would run on from the stamp.
        return chain([top + line_end if header_size else top, first], rest)
    if verdict.is_flagged and (prefix := subject_prefix.strip().encode()):
        subject = _SUBJECT.search(first, 0, header_size)
        if subject and not first.startswith(prefix, subject.end()):
            first = first[: subject.end()] + prefix + b" " + first[subject.end() :]
    return chain([top], _without_imitations(chain([first], rest)))


def stamped_action(raw: bytes) -> Action | None:
    """The action in the topmost stamp. A sender can forge it on mail that filterd never saw."""
    found = _ACTION.search(raw, 0, header_length(raw))
    return next((action for action in ACTIONS if found and found[1] == action.encode()), None)


def header_length(raw: bytes) -> int:
    """How many bytes come before the first blank line."""
    if raw.startswith((b"\n", b"\r\n")):
        return 0
    blank = _BLANK_LINE.search(raw)
    return blank.start() + 1 if blank else len(raw)


def score_of(verdict: Verdict) -> float:
    """The verdict on SpamAssassin's scale: 5.0 or more just when it is quarantine or reject."""
    if verdict.exemption:
        return 0.0
    threshold = verdict.thresholds.get("quarantine", math.inf)
    if threshold == math.inf:  # nothing may be quarantined, but scores should still rank mail
        threshold = math.log(Costs().quarantine)
    score = round(QUARANTINE_SCORE + verdict.log_odds - threshold, 1) + 0.0  # never "-0.0"
    if verdict.action in ("quarantine", "reject"):
        return min(max(score, QUARANTINE_SCORE), _SCORE_LIMIT)
    return max(min(score, QUARANTINE_SCORE - 0.1), -_SCORE_LIMIT)


def _fields(verdict: Verdict) -> list[bytes]:
    detail = verdict.exemption or (
        f"score={score_of(verdict):.1f} probability={verdict.probability:.4f}"
    )
    fields = [f"X-Spam-Status: {'Yes' if verdict.is_flagged else 'No'}, {detail}"]
    if verdict.action in ("quarantine", "reject"):
        fields.append("X-Spam-Flag: YES")
    fields += [f"X-Filterd-Action: {verdict.action}", f"X-Filterd-Id: {verdict.id}"]
    return [field.encode() for field in fields]


def _without_imitations(pieces: Iterator[bytes]) -> Iterator[bytes]:
    text = b"\n"  # its first byte is only context: it has been passed on already
    for piece in pieces:
        text += piece
        if blank := _BLANK_LINE.search(text):
            header = text[: blank.start() + 1]
            lowered = header.lower()  # far quicker than the pattern, and most mail has no match
            if b"x-spam-" in lowered or b"x-filterd-" in lowered:
                text = _IMITATION.sub(b"", header) + text[len(header) :]
            yield text[1:]
            yield from pieces
            return
        text = _IMITATION.sub(_shorten_if_unfinished, text)
        yield text[1:-_UNDECIDED_BYTES]
        text = text[-_UNDECIDED_BYTES - 1 :]
    yield _IMITATION.sub(b"", text)[1:]


def _shorten_if_unfinished(imitation: re.Match[bytes]) -> bytes:
    """Keep just enough of an imitation that may go on in the next piece to match it again."""
    if imitation.end() < len(imitation.string):
        return b""
    return (imitation[1] or imitation[2]) + (b":\n" if imitation[0].endswith(b"\n") else b":")
