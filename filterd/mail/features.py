"""A message's hashed, binary features.

They come in five groups, each with its own range of indices: the 4-grams of the text, its words,
and the 4-grams of its opening, of the header fields and of the links. Each group is scaled by its
own size, so that a long text cannot drown the others. The work is a fixed number of array
operations on bounded input, and nothing here fails.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from filterd.learners.vector import DIMENSIONS, INDEX_BITS, Vector
from filterd.mail.folding import fold
from filterd.mail.message import Message

FEATURE_VERSION = 5  # raise it whenever a message would get another vector

# In characters. Only words are taken from the middle of a text, as they are fewer than 4-grams.
OPENING, HEAD, MIDDLE, TAIL = 150, 1000, 3000, 500
END = 400  # what is read alone of each end of a text that may be padded
FIELD_LENGTH, LINK_LENGTH, LINKS_LENGTH = 100, 80, 400

_GROUP_BITS = INDEX_BITS - 2
_GROUP_STARTS = np.array([0, 2, 4, 6, 7, 8], np.int32) * (DIMENSIONS // 8)
# Constants are arrays, since NumPy would otherwise convert them at each use.
_WORDS, _HEADER, _OPENING, _LINKS = map(np.array, _GROUP_STARTS[1:-1])
_ONE = np.array(1, np.int32)
_GROUP_WEIGHTS = (1.0, 1.0, 1.0, 0.7, 0.5)

# Multiply-shift hashing, by the golden ratio.
_GRAM_MULTIPLIER, _GRAM_SHIFT = (np.array(n, np.uint32) for n in (0x9E3779B1, 32 - _GROUP_BITS))
_WORD_MULTIPLIER = np.array(0x9E3779B97F4A7C15, np.uint64)
_WORD_SHIFT = np.array(64 - _GROUP_BITS, np.uint64)
_FOUR_BYTES, _EIGHT_BYTES = np.dtype("<u4"), np.dtype("<u8")
_WORD_MASKS = np.array([(1 << 8 * length) - 1 for length in range(9)], np.uint64)
_IS_LETTER = bytes(byte >= 0x80 or chr(byte).isalnum() or byte in b"$!%" for byte in range(256))

Piece = tuple[str, str]  # where in the message it stands, and its text


class Source(NamedTuple):
    """A readable piece of a message, and the features that came from it."""

    field: str  # "text", "link", "attachment", "authentication" or a header's name
    text: str
    indices: NDArray[np.int32]  # no index is in two sources


class _Sections(NamedTuple):
    """What is read of a message, in the order in which it is laid out for hashing."""

    text: list[Piece]
    middle: list[Piece]
    header: list[Piece]
    links: list[Piece]


def _sections(message: Message) -> _Sections:
    text, rest = message.text[:HEAD], message.text[HEAD:]
    # The date says when a mail came and not what it is; a model would learn the calendar.
    header = [
        (name, f"{name[:3]}:{value[:FIELD_LENGTH]}")
        for name, value in message.headers.items()
        if name != "date" and name != "subject"
    ]
    if message.media_type != "text/plain":
        header.append(("content-type", message.media_type))
    for attachment in message.attachments[:3]:
        header.append(("attachment", attachment[-FIELD_LENGTH:]))
    for result in message.authentication[:6]:
        header.append(("authentication", result[:FIELD_LENGTH]))
    links = " ".join(dict.fromkeys([link[:LINK_LENGTH] for link in message.links]))
    return _Sections(
        [("subject", message.header("subject")[: 2 * FIELD_LENGTH]), ("text", text + rest[-TAIL:])],
        [("text", rest[:-TAIL][:MIDDLE])],
        header,
        [("link", links[:LINKS_LENGTH])],
    )


def _lay_out(sections: _Sections) -> list[bytes]:
    return [fold(f" {' '.join([text for _, text in pieces])} ") for pieces in sections]


def _hash(laid_out: list[bytes]) -> tuple[list[NDArray[np.int32]], NDArray[np.intp]]:
    """Each group's indices in reading order, and where each word starts in the text."""
    text, middle, header, links = laid_out
    data = b"".join([text, header, links, b"    "])
    grams = np.ndarray(len(data) - 3, _FOUR_BYTES, data, 0, (1,)) * _GRAM_MULTIPLIER
    grams >>= _GRAM_SHIFT
    hashes = grams.view(np.int32)
    of_text = hashes[: len(text) - 3]
    of_header = hashes[len(text) : len(text) + len(header) - 3]
    of_links = hashes[len(text) + len(header) : len(data) - 7]

    data = b"".join([text, middle, b"        "])
    is_letter = np.frombuffer(data.translate(_IS_LETTER), np.bool_)
    edges = (is_letter[1:] != is_letter[:-1]).nonzero()[0]
    starts = edges[::2]
    # A word is its first eight bytes, which also strips most endings.
    words = np.ndarray(len(data) - 8, _EIGHT_BYTES, data, 1, (1,))[starts]
    words &= _WORD_MASKS.take(edges[1::2] - starts, mode="clip")
    words *= _WORD_MULTIPLIER
    words >>= _WORD_SHIFT
    return [
        of_text,
        words.astype(np.int32) + _WORDS,
        of_header + _HEADER,
        (of_text[:OPENING] >> _ONE) + _OPENING,
        (of_links >> _ONE) + _LINKS,
    ], starts


def extract_features(message: Message) -> Vector:
    hashes = np.concatenate(_hash(_lay_out(_sections(message)))[0])
    hashes.sort()
    is_first = np.empty(len(hashes), np.bool_)
    is_first[:1] = True
    np.not_equal(hashes[1:], hashes[:-1], out=is_first[1:])
    indices = hashes.compress(is_first)
    bounds = indices.searchsorted(_GROUP_STARTS)
    sizes = bounds[1:] - bounds[:-1]
    groups = list(zip(_GROUP_WEIGHTS, sizes.tolist(), strict=True))
    squared_length = sum([weight * weight for weight, size in groups if size])
    values = [size and weight / (size * squared_length) ** 0.5 for weight, size in groups]
    return Vector(indices, np.array(values, np.float32).repeat(sizes))


def ends_of(message: Message) -> Iterator[Message]:
    """A long message with only the start of its text, and with only the end."""
    if len(message.text) >= 3 * END:
        yield replace(message, text=message.text[:END])
        yield replace(message, text=message.text[-END:])


def describe_features(message: Message) -> list[Source]:
    """The vector's indices, shared out among the words, links and header fields that made them."""
    sections = _sections(message)
    laid_out = _lay_out(sections)
    groups, word_starts = _hash(laid_out)
    names: dict[Piece, int] = {}
    text, middle, header, links = (_owners(pieces, names) for pieces in sections)
    # A 4-gram belongs to the piece that its second byte is in.
    by_group = (text[1:], np.append(text, middle)[word_starts + 1], header[1:], text[1:], links[1:])
    owners = np.concatenate([each[: len(g)] for each, g in zip(by_group, groups, strict=True)])
    indices, first = np.unique(np.concatenate(groups), return_index=True)
    owners = owners[first]
    return [
        Source(field, shown, indices[owners == number])
        for (field, shown), number in names.items()
        if number in owners
    ]


def _owners(pieces: list[Piece], names: dict[Piece, int]) -> NDArray[np.intp]:
    """For each byte of a laid-out section, the number in `names` of what it came from."""
    numbers, lengths = [], []
    for field, text in pieces:
        for part in text.split(" ") if field in ("subject", "text", "link") else [text]:
            shown = part.removeprefix(f"{field[:3]}:") if part is text else part
            numbers.append(names.setdefault((field, shown), len(names)))
            lengths.append(len(fold(part)) + 1)
    return np.repeat(np.array(numbers[:1] + numbers, np.intp), [1, *lengths] if lengths else [])
