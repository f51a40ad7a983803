"""What each spamd method does with its message, and the reply that it gets.

Replies have spamd's own layout, to the byte: Exim reads them with a fixed sscanf format.
"""

import asyncio
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Literal

import structlog

from filterd.errors import StoreError
from filterd.intake.reading import judge_spooled, read_spooled
from filterd.intake.spool import Spool
from filterd.mail.stamp import QUARANTINE_SCORE, score_of, stamp_pieces
from filterd.mailboxes import mailbox_names
from filterd.service import Service
from filterd.spamd.request import Request, RequestError, Status
from filterd.verdict import Verdict

PONG = b"SPAMD/1.5 0 PONG\r\n"
_OK = "SPAMD/1.1 0 EX_OK\r\n"
_SPAMC_HEADER_END = re.compile(rb"\r\n\r\n|\n\n")

log = structlog.get_logger()


async def scan(service: Service, request: Request, spool: Spool) -> Iterable[bytes]:
    config, method = service.config, request.method
    users = [user] if (user := request.headers.get("user")) else []
    judgement = await judge_spooled(service, spool, users)
    service.record(judgement, "spamd", users)
    verdict = judgement.verdict
    score = 0.0 if config.shadow else score_of(verdict)
    is_spam = score >= QUARANTINE_SCORE

    def body() -> Iterable[bytes]:
        if method in ("PROCESS", "HEADERS"):
            pieces = spool.pieces() if method == "PROCESS" else _header_of(spool.pieces())
            return pieces if config.shadow else stamp_pieces(pieces, verdict, config.subject_prefix)
        if method == "SYMBOLS" and not config.shadow:
            return [_symbol(verdict) + (b"\r\n" if request.version < (1, 3) else b"")]
        if method == "REPORT" or (method == "REPORT_IFSPAM" and is_spam):
            return [_report(verdict, config.shadow)]
        return []

    length = 0
    for piece in body():  # stamping twice is the price of never holding a large message whole
        length += len(piece)
        if spool.is_large:
            await asyncio.sleep(0)
    return chain([_reply_head(request, length, is_spam, score)], body())


async def tell(service: Service, request: Request, spool: Spool) -> Iterable[bytes]:
    """Only "local" means anything here: filterd reports to no remote database."""
    headers = request.headers
    sets, removes = ("local" in headers.get(name, "").lower() for name in ("set", "remove"))
    label: Literal["spam", "ham"] | None = None
    if sets and removes:
        raise RequestError("Cannot both set and remove")
    if sets:
        message_class = headers.get("message-class", "").lower()
        if message_class not in ("spam", "ham"):
            raise RequestError("Message-class must be spam or ham")
        label = "spam" if message_class == "spam" else "ham"
    elif not removes:
        return [f"{_OK}\r\n".encode()]
    if not spool.size:
        raise RequestError("The message is empty", Status.EX_DATAERR)
    mailbox = mailbox_names(headers.get("user", ""))[0]
    message = await read_spooled(service, spool)
    try:
        await asyncio.to_thread(service.correct, message, label, mailbox)
    except StoreError as error:
        log.error("a correction was refused", error=str(error))
        raise RequestError("Cannot keep the label", Status.EX_TEMPFAIL) from error
    return [f"{_OK}{'DidSet' if sets else 'DidRemove'}: local\r\n\r\n".encode()]


def _reply_head(request: Request, length: int, is_spam: bool, score: float) -> bytes:
    no, yes = ("No", "Yes") if request.method == "REPORT_IFSPAM" else ("False", "True")
    spam = f"Spam: {yes if is_spam else no} ; {score:.1f} / {QUARANTINE_SCORE:.1f}\r\n"
    content_length = f"Content-length: {length}\r\n"
    if request.method == "CHECK":
        headers = spam
    elif request.version >= (1, 3):
        headers = content_length + spam
    elif request.method not in ("PROCESS", "HEADERS"):
        headers = spam
    elif request.version == (1, 2):
        headers = content_length
    else:
        return b"SPAMD/1.0 0 EX_OK\r\n"
    return f"{_OK}{headers}\r\n".encode()


def _header_of(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """The message up to where spamc will join its own copy of the body on."""
    before = b""
    for piece in pieces:
        if end := _SPAMC_HEADER_END.search(before + piece):
            yield piece[: end.end() - len(before)]
            return
        yield piece
        before = piece[-3:]


def _symbol(verdict: Verdict) -> bytes:
    return f"FILTERD_{verdict.exemption or verdict.action}".upper().replace("-", "_").encode()


def _report(verdict: Verdict, is_shadow: bool) -> bytes:
    """One line, so that Exim can put it in a header."""
    if is_shadow:
        return f"action=pass note=shadow id={verdict.id}\n".encode()
    detail = f"probability={verdict.probability:.4f}"
    if verdict.exemption:
        detail = f"note={verdict.exemption}"
    return f"action={verdict.action} {detail} id={verdict.id}\n".encode()
