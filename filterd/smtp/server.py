"""The SMTP proxy of one worker.

It says 250 only once the next hop has, or the message is on disk. The next hop's refusal is
passed on as it is, and any other failure is a 4xx, so the client still holds the message.
"""

import asyncio
import socket
from contextlib import closing

from filterd.config import Address
from filterd.intake.admission import Admission
from filterd.service import Service
from filterd.smtp.local import LocalDelivery
from filterd.smtp.relay import Pool, Relay
from filterd.smtp.session import Session


async def serve_smtp(listener: socket.socket, service: Service, stopping: asyncio.Event) -> None:
    """Serve until stopping is set, and return once the messages in hand are finished."""
    config, settings = service.config, service.config.smtp
    assert settings is not None
    admission = Admission(settings.allowed_clients, config.limits.connections)
    if settings.deliver:
        outlet = LocalDelivery(settings.deliver, config.maildir.junk)
        await admission.serve(listener, lambda: Session(service, admission, outlet), stopping)
    elif settings.relay:
        with closing(Pool(Address.parse(settings.relay), config.limits.relay_seconds)) as pool:
            await admission.serve(
                listener, lambda: Session(service, admission, Relay(pool)), stopping
            )
