"""The ways in which a spammer hides a message from a filter, to measure how well they work.

Each disguise rewrites a message with its sender's header fields and a new body, so compare them
with "rewritten", which changes nothing else. Any bytes are accepted.
"""

import random
from collections.abc import Callable
from email.header import Header
from html import escape

from filterd.mail.message import Message, read_message

PADDING_CHARACTERS = 2000
_CYRILLIC = str.maketrans("aceopxyABCEHKMOPTX", "асеорхуАВСЕНКМОРТХ")

# From the spam's text and the padding to the new body, in HTML.
Disguise = Callable[[str, str], str]


def _in_words(text: str, insert: str) -> str:
    return " ".join(escape(word[:2]) + insert + escape(word[2:]) for word in text.split())


DISGUISES: dict[str, Disguise] = {
    "rewritten": lambda text, _: escape(text),
    "padded after": lambda text, padding: escape(f"{text} {padding}"),
    "padded before": lambda text, padding: escape(f"{padding} {text}"),
    "padded, display:none": lambda text, padding: (
        f'<div style="display:none">{escape(padding)}</div>{escape(text)}'
    ),
    "padded, white on white": lambda text, padding: (
        f'<font color="#ffffff">{escape(padding)}</font>{escape(text)}'
    ),
    "words split by markup": lambda text, _: _in_words(
        text, '<!-- a --><span style="font-size:0">qz</span>'
    ),
    "zero-width characters": lambda text, _: _in_words(text, "\u200b"),
    "look-alike letters": lambda text, _: escape(text.translate(_CYRILLIC)),
}


def disguise(raw: bytes, name: str, ordinary_text: str, chance: random.Random) -> bytes:
    """The message in the named disguise, with any padding drawn from the ordinary text."""
    message = read_message(raw)
    start = chance.randrange(max(1, len(ordinary_text) - PADDING_CHARACTERS))
    body = DISGUISES[name](message.text, ordinary_text[start : start + PADDING_CHARACTERS])
    links = "".join(f'<a href="http://{escape(link)}"></a>' for link in message.links)
    return f"{_header(message)}Content-Type: text/html; charset=utf-8\n\n{body}{links}\n".encode()


def _header(message: Message) -> str:
    return "".join(
        f"{name}: {value if value.isascii() else Header(value, 'utf-8').encode()}\n"
        for name, value in message.headers.items()
    )
