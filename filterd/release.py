"""Letting a message out of the central quarantine. It stays held for whoever it did not reach."""

from filterd.classifier import judge
from filterd.config import Address, Config
from filterd.errors import FilterdError
from filterd.mail.message import read_message
from filterd.mail.stamp import stamp
from filterd.maildir.delivery import deliver
from filterd.policy import Policy
from filterd.published import PublishedModel
from filterd.recorder import make_label
from filterd.smtp.client import send
from filterd.store import held, journal
from filterd.store.database import Database
from filterd.store.records import OPERATOR


def learn_as_ham(database: Database, config: Config, held_id: str) -> None:
    message = read_message(
        held.load(database, held_id)[1], config.trusted_hop, config.subject_prefix
    )
    journal.append(database, [make_label(message, False, OPERATOR, "correction")])


def send_on(database: Database, config: Config, held_id: str) -> dict[str, str | None]:
    """Each recipient, with the next hop's refusal if there was one."""
    summary, content = held.load(database, held_id)
    message = read_message(content, config.trusted_hop, config.subject_prefix)
    verdict = judge(message, PublishedModel(config.state_dir).current(), Policy(config)).verdict
    passed = stamp(content, verdict._replace(action="pass"))
    refusals: dict[str, str | None] = dict.fromkeys(summary.recipients)
    if config.smtp and config.smtp.relay:
        relay, timeout = Address.parse(config.smtp.relay), config.limits.relay_seconds
        answers = send(relay, summary.sender, summary.recipients, passed, timeout)
        refusals = {to: None if reply.is_positive else str(reply) for to, reply in answers.items()}
    elif config.smtp and config.smtp.deliver:
        deliver(config.smtp.deliver, [passed])
    else:
        raise FilterdError("releasing needs smtp.relay or smtp.deliver, to say where mail goes")
    unreached = [recipient for recipient, refusal in refusals.items() if refusal]
    held.keep_for(database, held_id, summary._replace(recipients=unreached))
    return refusals
