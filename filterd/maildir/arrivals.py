"""Telling newly delivered mail from mail that a user put in the inbox, and filtering it.

Raises NotYet while it is too early to tell, and OSError if the mailbox cannot be changed.
"""

import email.utils
import os
import re
from typing import NamedTuple

from filterd.classifier import Judgement
from filterd.mail.stamp import header_length, stamp, stamped_action
from filterd.maildir import refile
from filterd.maildir.changes import Change
from filterd.maildir.directory import Directory
from filterd.maildir.folders import Marks
from filterd.maildir.names import INBOX, directory_of, keyword_letters
from filterd.service import Service
from filterd.verdict import Action

# The proxy records a verdict only after the next hop has taken the message.
_RECORD_PATIENCE_SECONDS = 1.5
_LONGEST_DELIVERY_SECONDS = 3600

_SAVED_BY_DOVECOT = re.compile(r"(\d{1,12})\.M\d+P\d+\.[^,]+,S=\d+")
_TOP_RECEIVED = re.compile(rb"^received:.*+(?:\n[ \t].*+)*+", re.MULTILINE | re.IGNORECASE)
_JUNK_STAMP = re.compile(rb"^x-spam(?:-flag)?:[ \t]*yes", re.MULTILINE | re.IGNORECASE)


class Stored(NamedTuple):
    raw: bytes
    status: os.stat_result


class Filed(NamedTuple):
    folder: str
    file: str
    raw: bytes
    judgement: Judgement | None  # still to be recorded


def is_saved_by_dovecot(base: str) -> bool:
    return bool(_SAVED_BY_DOVECOT.match(base))


def has_junk_stamp(raw: bytes) -> bool:
    """Whether filterd or another filter has asked for the message to be filed in Junk."""
    return bool(_JUNK_STAMP.search(raw, 0, header_length(raw)))


def is_delivery(change: Change, marks: Marks, stored: Stored) -> bool:
    """For a file that is no copy of any other in its mailbox."""
    if change.folder != INBOX or refile.is_replacement(change.base) or marks & Marks.DELETED:
        return False
    # Where the watcher did not see it come, mail that its user has dealt with stays where it is.
    is_untouched = not marks & (Marks.SEEN | Marks.ANSWERED | Marks.DRAFT)
    if not (change.came_to_new or (change.is_listed and is_untouched)):
        return False
    if not (saved := _SAVED_BY_DOVECOT.match(change.base)):
        return True
    # IMAP's APPEND writes to new as well, but adds no Received field and may set an older date.
    times = (stored.status.st_mtime, _received_time(stored.raw))
    came = int(saved[1]) if change.is_listed else change.time_ns / 10**9
    return all(came - time < _LONGEST_DELIVERY_SECONDS for time in times)


def belongs_in_junk(action: Action | None, file: str) -> bool:
    # A keyword is a letter that would mean something else in another folder.
    return action == "quarantine" and not keyword_letters(file)


def filter_delivery(
    service: Service, mailbox: Directory, user: str, change: Change, stored: Stored
) -> Filed:
    """Judge, stamp and file a message in the inbox, doing nothing that the proxy has done."""
    config, raw, file = service.config, stored.raw, change.file
    judgement = None if _is_judged_already(service, change, raw) else service.judge(raw, [user])
    if config.shadow:
        return Filed(INBOX, file, raw, judgement)
    action = judgement.verdict.action if judgement else stamped_action(raw)
    is_junk = belongs_in_junk(action, file)
    folder = directory_of(config.maildir.junk) if is_junk else INBOX
    if judgement and len(raw) < config.limits.message_bytes:
        raw = stamp(raw, judgement.verdict, config.subject_prefix)
        file = refile.replace(mailbox, file, stored.status, raw, folder)
    elif is_junk:  # stamped already, or read only in part
        refile.move(mailbox, file, folder)
    return Filed(folder, file, raw, judgement)


def _is_judged_already(service: Service, change: Change, raw: bytes) -> bool:
    """Anybody can write a stamp, so only one that agrees with the verdict record counts."""
    config, stamped = service.config, stamped_action(raw)
    if not (stamped or (config.shadow and (config.smtp or config.spamd))):
        return False
    recorded = service.recorded_action(service.read(raw).id)
    if recorded and (recorded == stamped or config.shadow):
        return True
    change.wait(_RECORD_PATIENCE_SECONDS)
    return False


def _received_time(raw: bytes) -> float:
    """The time in the topmost Received field (RFC 5322 section 3.6.7), or 0."""
    field = _TOP_RECEIVED.search(raw, 0, header_length(raw))
    date = field[0].rpartition(b";")[2][:100].decode("latin-1") if field else ""
    try:
        return email.utils.parsedate_to_datetime(date).timestamp()
    except (ValueError, OverflowError):
        return 0
