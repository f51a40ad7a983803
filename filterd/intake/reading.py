"""Judging a spooled message without holding up the others.

A large message is read on a side thread, one at a time, so that only one is ever whole in memory.
If that fails or takes too long, the message is judged on its beginning.
"""

import asyncio
import functools
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import structlog

from filterd.classifier import Judgement
from filterd.errors import describe
from filterd.intake.spool import Spool
from filterd.mail.message import Message
from filterd.service import Service

INLINE_BYTES = 512 * 1024  # takes a few milliseconds to read

_reader = ThreadPoolExecutor(1)
log = structlog.get_logger()


async def judge_spooled(
    service: Service, spool: Spool, recipients: Sequence[str], can_reject: bool = False
) -> Judgement:
    if spool.size > INLINE_BYTES:
        try:
            message = await read_spooled(service, spool)
        except Exception as error:
            log.error("a large message is judged on its beginning", error=describe(error))
        else:
            return service.judge(message, recipients, can_reject)
    return service.judge(spool.read(INLINE_BYTES), recipients, can_reject)


async def read_spooled(service: Service, spool: Spool) -> Message:
    """Raises TimeoutError past limits.scoring_seconds, not counting the wait for a turn."""
    loop = asyncio.get_running_loop()
    async with _turn(loop), asyncio.timeout(service.config.limits.scoring_seconds):
        return await loop.run_in_executor(_reader, lambda: service.read(spool.read(spool.size)))


@functools.cache
def _turn(loop: asyncio.AbstractEventLoop) -> asyncio.Lock:
    return asyncio.Lock()
