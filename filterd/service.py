"""All that a front end needs of the filter. One a process, made on its main thread.

Judging never fails: a message that cannot be scored, or not in time, passes marked as unscored.
"""

import hashlib
import signal
import time
import zlib
from collections.abc import Collection, Sequence
from typing import Literal, NoReturn

import structlog

from filterd import metrics
from filterd.classifier import Judgement, judge
from filterd.config import Config
from filterd.errors import FilterdError, describe
from filterd.mail.message import Message, read_message
from filterd.mail.stamp import header_length
from filterd.policy import Policy
from filterd.published import PublishedModel
from filterd.recorder import Recorder, make_label
from filterd.store import held, verdicts
from filterd.store.database import open_database
from filterd.verdict import Action, Verdict

log = structlog.get_logger()

_LOGGED_RECIPIENTS = 10
_CHECKSUM_BYTES = 4096


class _TooSlow(BaseException):
    """Not an Exception, so that no handler on the way up takes it for its own."""


def _interrupt(*_: object) -> NoReturn:
    raise _TooSlow


def _checksum(mail: bytes | Message) -> int:
    """Above 0, and the same for a retry, which has new headers."""
    if isinstance(mail, Message):
        return zlib.crc32(mail.id.encode()) + 1
    body = header_length(mail)
    return zlib.crc32(mail[body : body + _CHECKSUM_BYTES], len(mail) - body) + 1


class Service:
    def __init__(self, config: Config, crashers: Collection[float] = ()) -> None:
        """crashers are the checksums of messages on which earlier processes died."""
        self.config = config
        self._crashers = crashers
        self._policy = Policy(config)
        self._published = PublishedModel(config.state_dir)
        self._database = open_database(config)
        self._recorder = Recorder(config, self._database)
        signal.signal(signal.SIGALRM, _interrupt)

    def read(self, raw: bytes) -> Message:
        return read_message(raw, self.config.trusted_hop, self.config.subject_prefix)

    def judge(
        self, mail: bytes | Message, recipients: Sequence[str] = (), can_reject: bool = False
    ) -> Judgement:
        started = time.perf_counter()
        checksum = _checksum(mail)
        try:
            metrics.put("scoring", checksum)
            signal.setitimer(signal.ITIMER_REAL, self.config.limits.scoring_seconds)
            try:
                if checksum in self._crashers:
                    raise FilterdError("this message has twice ended the process that read it")
                if isinstance(mail, bytes):
                    mail = self.read(mail)
                model = self._published.current()
                return judge(mail, model, self._policy, recipients, can_reject)
            finally:
                signal.setitimer(signal.ITIMER_REAL, 0)
        except (Exception, _TooSlow) as error:
            message_id = (
                hashlib.sha256(mail).hexdigest()[:32] if isinstance(mail, bytes) else mail.id
            )
            log.error("scoring failed", id=message_id, error=describe(error))
            return Judgement(Verdict(message_id, "pass", 0.0, {}, "unscored"), None)
        finally:
            metrics.put("scoring", 0)
            metrics.count_latency(time.perf_counter() - started)

    def record(
        self,
        judgement: Judgement,
        source: Literal["smtp", "maildir", "spamd"],
        recipients: Sequence[str],
    ) -> None:
        """Count, log and store a verdict, once the message's fate is settled."""
        verdict = judgement.verdict
        metrics.count_verdict(verdict)
        self._recorder.record_verdict(judgement)
        details: dict[str, object] = {"note": verdict.exemption} if verdict.exemption else {}
        if self.config.shadow:
            details["shadow"] = True
        log.info(
            "message",
            id=verdict.id,
            action=verdict.action,
            probability=round(verdict.probability, 6),
            source=source,
            to=list(recipients[:_LOGGED_RECIPIENTS]),
            **details,
        )

    def correct(
        self,
        message: Message,
        label: Literal["spam", "ham"] | None,
        mailbox: str,
        implied: bool = False,
    ) -> None:
        """Label a message, or with None take the label back. Blocks; any thread may call it."""
        is_spam = None if label is None else label == "spam"
        kind: Literal["implied", "correction"] = "implied" if implied else "correction"
        self._recorder.record_correction(make_label(message, is_spam, mailbox, kind))
        log.info("label", id=message.id, label=label or "forget", kind=kind, mailbox=mailbox)

    def recorded_action(self, message_id: str) -> Action | None:
        self._recorder.flush()
        record = verdicts.latest(self._database, message_id)
        return record.action if record else None

    def hold(
        self, judgement: Judgement, stamped: bytes, sender: str, recipients: Sequence[str]
    ) -> None:
        """Put a message in the central quarantine. Blocks; any thread may call it."""
        verdict, evidence = judgement
        author, subject = (
            evidence.message.header(name)[:200] if evidence else "" for name in ("From", "Subject")
        )
        summary = held.Summary(verdict.id, sender, recipients, author, subject)
        held.add(self._database, summary, verdict.log_odds, stamped)

    def close(self) -> None:
        self._recorder.flush()
