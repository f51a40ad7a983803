"""The fate of a message that has been received whole: passed on, held or rejected.

The reply is positive only once the outlet or the central quarantine has the message. An outlet's
failure is raised as it is, and leaves no verdict on record, since the client will try again.
"""

import asyncio
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol

import structlog

from filterd.classifier import Judgement
from filterd.errors import StoreError
from filterd.intake.reading import judge_spooled
from filterd.intake.spool import Spool
from filterd.mail.stamp import stamp_pieces
from filterd.service import Service
from filterd.smtp.wire import Path, Reply
from filterd.verdict import Action

# The store takes a message whole and copies it, so larger ones go on, stamped, to the outlet.
HOLD_LIMIT_BYTES = 16 * 2**20

_holder = ThreadPoolExecutor(1)  # so that one held message is in memory at a time
log = structlog.get_logger()


class Outlet(Protocol):
    """Where one session's mail goes next. reset() ends every transaction, finished or not."""

    async def extensions(self) -> dict[str, str]: ...
    async def set_sender(self, sender: Path, forwarded: list[str], ahead: list[bytes]) -> Reply: ...
    async def add_recipient(self, recipient: Path) -> Reply: ...
    async def send(self, pieces: Iterable[bytes], action: Action) -> Reply: ...
    def reset(self) -> None: ...


async def filter_message(
    service: Service,
    spool: Spool,
    sender: str,
    recipients: list[str],
    outlet: Outlet,
) -> Reply:
    config = service.config
    judgement = await judge_spooled(service, spool, recipients, config.can_reject)
    verdict = judgement.verdict

    def stamped() -> Iterable[bytes]:
        return stamp_pieces(spool.pieces(), verdict, config.subject_prefix, b"\r\n")

    if config.shadow:
        reply = await outlet.send(spool.pieces(), "pass")
    elif verdict.action == "reject":
        service.record(judgement, "smtp", recipients)
        return Reply.of(f"550 5.7.1 Rejected as spam, id {verdict.id}")
    elif (
        verdict.action == "quarantine"
        and config.central_quarantine
        and spool.size <= HOLD_LIMIT_BYTES
        and await _hold(service, judgement, stamped(), sender, recipients)
    ):
        reply = Reply.of(f"250 2.0.0 Ok, id {verdict.id}")
    else:
        reply = await outlet.send(stamped(), verdict.action)
    if reply.is_positive:
        service.record(judgement, "smtp", recipients)
    return reply


async def _hold(
    service: Service,
    judgement: Judgement,
    stamped: Iterable[bytes],
    sender: str,
    recipients: list[str],
) -> bool:
    try:
        await asyncio.get_running_loop().run_in_executor(
            _holder, lambda: service.hold(judgement, b"".join(stamped), sender, recipients)
        )
    except StoreError as error:
        log.error("cannot hold, so delivering", id=judgement.verdict.id, error=str(error))
        return False
    return True
