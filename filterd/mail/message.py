"""The bounded, decoded reading of a mail, and its identity.

Any bytes give a Message: what is broken or past a limit is left out, and the rest is read. Only
fields that the sender writes are read, so every copy of a mail gives the same Message, whatever
servers and mail clients have added to it.
"""

import hashlib
import re

import msgspec

from filterd.mail.authentication import read_authentication
from filterd.mail.folding import on_one_line
from filterd.mail.headers import decode_values, split_header
from filterd.mail.html import read_html
from filterd.mail.mime import CONTENT_FIELDS, Part, leaf_parts, media_type_of

MAX_DECODED_BYTES = 2 << 20  # shared among a message's large text parts
SMALL_PART_BYTES = 2000  # read whole, however many there are
TEXT_HEAD, TEXT_TAIL = 6000, 2000  # the characters kept of a longer text
MAX_LINKS = 40
MAX_ATTACHMENTS = 20

_SENDER_FIELDS = sorted(
    b"from to cc reply-to sender subject date message-id in-reply-to organization x-mailer "
    b"user-agent x-priority precedence list-id list-unsubscribe".split()
)
_WANTED_FIELDS = CONTENT_FIELDS.union(_SENDER_FIELDS)
_IDENTIFYING_FIELDS = ("from", "subject", "date", "message-id")
_HASH_BLOCK_BYTES = 1 << 15  # other threads get their turn after each
_URL = re.compile(r"://([^\s<>\"']{1,200})")


class Message(msgspec.Struct, omit_defaults=True):
    id: str  # 32 hex digits, from the identifying fields and the whole body
    headers: dict[str, str] = {}  # by lower-case name
    media_type: str = "text/plain"
    text: str = ""  # as a reader sees it, be it plain text or HTML
    links: list[str] = []  # in lower case, less "http://"
    attachments: list[str] = []  # each a media type and a file name
    authentication: list[str] = []  # the trusted hop's results, such as "dkim=pass"
    authenticated_sender: str = ""  # the From address, if those results vouch for it

    def header(self, name: str) -> str:
        return self.headers.get(name.lower(), "")


def read_message(raw: bytes, trusted_hop: str = "", subject_prefix: str = "") -> Message:
    header, fields, body = split_header(raw, _WANTED_FIELDS)
    names = [name for name in _SENDER_FIELDS if name in fields]
    values = decode_values([fields[name] for name in names])
    headers = dict(zip(map(bytes.decode, names), values, strict=True))
    subject = headers.get("subject", "")
    if prefix := " ".join(subject_prefix.split()):
        subject = re.sub(rf"\A(?:{re.escape(prefix)} ?)+", "", subject)
    headers["subject"] = subject
    message = Message(_identity(headers, raw, body), headers, media_type_of(fields))
    _read_parts(message, raw, leaf_parts(raw, Part(message.media_type, fields, body, len(raw))))
    if trusted_hop:
        results, sender = read_authentication(header, trusted_hop)
        message.authentication, message.authenticated_sender = results, sender
    return message


def _identity(headers: dict[str, str], raw: bytes, body: int) -> str:
    named = "\n".join([headers.get(name, "") for name in _IDENTIFYING_FIELDS])
    digest = hashlib.sha256(f"{named}\n".encode())
    for start in range(body, len(raw), _HASH_BLOCK_BYTES):
        # Servers change line ends, and break long lines with a line end and a space.
        digest.update(raw[start : start + _HASH_BLOCK_BYTES].translate(None, b"\r\n "))
    return digest.hexdigest()[:32]


def _read_parts(message: Message, raw: bytes, parts: list[Part]) -> None:
    rich, plain = [], []
    for part in parts:
        if part.media_type == "text/html":
            rich.append(part)
        elif part.media_type.startswith("text/"):
            plain.append(part)
        elif len(message.attachments) < MAX_ATTACHMENTS:
            message.attachments.append(f"{part.media_type} {part.file_name}")
    large = [part for part in rich + plain if part.end - part.start > SMALL_PART_BYTES]
    limit = max(SMALL_PART_BYTES, MAX_DECODED_BYTES // max(1, len(large)))
    texts, shown_as_html = {}, set()
    for part in rich:
        text, links = read_html(part.text(raw, limit))
        text = texts[part.is_attached, part.start] = _shorten(text)
        if text and part.alternative:
            shown_as_html.add(part.alternative)
        message.links += links[:MAX_LINKS]
    # RFC 2046 5.1.4: the reader sees the HTML, so a plain alternative could say anything.
    for part in plain:
        if part.alternative not in shown_as_html:
            text = texts[part.is_attached, part.start] = _shorten(part.text(raw, limit))
            message.links += [link.lower() for link in _URL.findall(text)[:MAX_LINKS]]
    message.text = _ends(" ".join([text for _, text in sorted(texts.items()) if text]))
    del message.links[MAX_LINKS:]


def _shorten(text: str) -> str:
    """Blanks go first, so that no amount of them can push the words past the limit."""
    return _ends(on_one_line(text))


def _ends(text: str) -> str:
    return text[:TEXT_HEAD] + text[-TEXT_TAIL:] if len(text) > TEXT_HEAD + TEXT_TAIL else text
