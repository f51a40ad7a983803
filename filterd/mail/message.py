"""The bounded, decoded reading of a mail, and its identity.

Any bytes give a Message: what is broken or past a limit is left out, and the rest is read. Only
fields that the sender writes are read, so every copy of a mail gives the same Message, whatever
servers and mail clients have added to it.
"""

import hashlib
import re

import msgspec

from filterd.mail.authentication import read_authentication
from filterd.mail.headers import decode_value, find_body, find_fields
from filterd.mail.html import read_html
from filterd.mail.mime import CONTENT_FIELDS, leaf_parts, media_type_of

MAX_TEXT_CHARACTERS = 16_000
MAX_LINKS = 40
MAX_ATTACHMENTS = 20

_SENDER_FIELDS = frozenset(
    b"from to cc reply-to sender subject date message-id in-reply-to organization x-mailer "
    b"user-agent x-priority precedence list-id list-unsubscribe".split()
)
_WANTED_FIELDS = _SENDER_FIELDS | CONTENT_FIELDS
_IDENTIFYING_FIELDS = ("from", "subject", "date", "message-id")
_HASH_BLOCK_BYTES = 1 << 20
_URL = re.compile(r"https?://[^\s<>\"']{1,200}")


class Message(msgspec.Struct, omit_defaults=True):
    id: str  # 32 hex digits, from the identifying fields and the whole body
    headers: dict[str, str] = {}  # by lower-case name
    media_type: str = "text/plain"
    text: str = ""  # as a reader sees it, be it plain text or HTML
    links: list[str] = []
    attachments: list[str] = []  # each a media type and a file name
    authentication: list[str] = []  # the trusted hop's results, such as "dkim=pass"
    authenticated_sender: str = ""  # the From address, if those results vouch for it

    def header(self, name: str) -> str:
        return self.headers.get(name.lower(), "")


def read_message(raw: bytes, trusted_hop: str = "", subject_prefix: str = "") -> Message:
    raw = b"\n" + raw.removeprefix(b"\xef\xbb\xbf")  # now every field follows a line feed
    body = find_body(raw, 0, len(raw))
    fields = find_fields(raw, 0, body, _WANTED_FIELDS)
    headers = {
        name.decode(): decode_value(value)
        for name, value in fields.items()
        if name in _SENDER_FIELDS
    }
    subject = headers.get("subject", "")
    if prefix := " ".join(subject_prefix.split()):
        subject = re.sub(rf"\A(?:{re.escape(prefix)} ?)+", "", subject)
    headers["subject"] = subject
    message = Message(_identity(headers, raw, body), headers, media_type_of(fields))
    _read_body(message, raw, body, fields)
    if trusted_hop:
        message.authentication, message.authenticated_sender = read_authentication(
            raw, body, trusted_hop
        )
    return message


def _identity(headers: dict[str, str], raw: bytes, body: int) -> str:
    named = "\n".join([headers.get(name, "") for name in _IDENTIFYING_FIELDS])
    digest = hashlib.sha256(f"{named}\n".encode())
    for start in range(body, len(raw), _HASH_BLOCK_BYTES):
        # Servers change line ends, and break long lines with a line end and a space.
        digest.update(raw[start : start + _HASH_BLOCK_BYTES].translate(None, b"\r\n "))
    return digest.hexdigest()[:32]


def _read_body(message: Message, raw: bytes, body: int, fields: dict[bytes, bytes]) -> None:
    texts = []
    for part in leaf_parts(raw, body, fields):
        if part.media_type == "text/html":
            text, links = read_html(part.text())
            texts.append(text)
            message.links += links
        elif part.media_type.startswith("text/"):
            texts.append(part.text()[:200_000])
            message.links += _URL.findall(texts[-1])
        elif len(message.attachments) < MAX_ATTACHMENTS:
            message.attachments.append(f"{part.media_type} {part.file_name}")
    message.text = " ".join(" ".join(texts).split())[:MAX_TEXT_CHARACTERS]
    del message.links[MAX_LINKS:]
