"""Talking to the next hop from the command line. Both calls block, and raise HopError."""

import asyncio
import contextlib
from collections.abc import Sequence

from filterd.config import Address
from filterd.smtp.hop import Hop
from filterd.smtp.wire import DATA, Reply, command, is_one_line


def probe(relay: Address, timeout: float) -> dict[str, str]:
    """The next hop's extensions. One that is a relaying filterd counts as a failure."""

    async def greet() -> dict[str, str]:
        with contextlib.closing(await Hop.connect(relay, timeout)) as hop:
            return hop.extensions

    return asyncio.run(greet())


def send(
    relay: Address, sender: str, recipients: Sequence[str], raw: bytes, timeout: float
) -> dict[str, Reply]:
    """Each recipient's final answer: it is positive if the next hop took the message for them."""

    async def transact() -> dict[str, Reply]:
        with contextlib.closing(await Hop.connect(relay, timeout)) as hop:
            return await _transact(hop, sender, recipients, raw)

    return asyncio.run(transact())


async def _transact(
    hop: Hop, sender: str, recipients: Sequence[str], raw: bytes
) -> dict[str, Reply]:
    addresses = "".join([sender, *recipients])
    if not is_one_line(addresses):
        raise hop.fail("an address holds a control character")
    argument = f"FROM:<{sender}>"
    if not raw.isascii() and "8BITMIME" in hop.extensions:
        argument += " BODY=8BITMIME"
    if not addresses.isascii() and "SMTPUTF8" in hop.extensions:
        argument += " SMTPUTF8"
    reply = await hop.ask(command("MAIL", argument))
    if not reply.is_positive:
        return dict.fromkeys(recipients, reply)
    answers = {to: await hop.ask(command("RCPT", f"TO:<{to}>")) for to in dict.fromkeys(recipients)}
    if accepted := [to for to, answer in answers.items() if answer.is_positive]:
        reply = await hop.ask(DATA)
        if reply.code == 354:
            reply = await hop.send_message([raw])
        answers.update(dict.fromkeys(accepted, reply))
    return answers
