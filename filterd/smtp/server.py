"""The SMTP proxy of one worker.

It says 250 only once the next hop has, or the message is on disk. The next hop's refusal is
passed on as it is, and any other failure is a 4xx, so the client still holds the message.
"""

import asyncio
import socket

from filterd.intake.admission import Admission
from filterd.service import Service
from filterd.smtp.relay import Pool
from filterd.smtp.session import Session


async def serve_smtp(listener: socket.socket, service: Service, stopping: asyncio.Event) -> None:
    """Serve until stopping is set, and return once the messages in hand are finished."""
    settings = service.config.smtp
    assert settings is not None
    admission, pool = Admission(), Pool()
    try:
        await admission.serve(
            listener, lambda: Session(service, settings, admission, pool), stopping
        )
    finally:
        pool.close()
