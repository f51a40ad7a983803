"""Writing the journal of labels, which is the truth that every model is derived from.

A message has at most one standing label: the last that a human gave, or failing that an implied
one. Giving a label that is already in force changes nothing.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal

import msgspec
from sqlalchemy import ColumnElement, Connection, bindparam, delete, insert, select, update

from filterd.store.database import Database
from filterd.store.records import OPERATOR, Label
from filterd.store.schema import journal, read_counters, samples, set_counter, texts, verdicts

# An overruled label was followed by another mailbox's, and still holds for its own mailbox.
State = Literal["standing", "overruled", "retired", "rolled_back"]
IN_FORCE = ("standing", "overruled")
CORRECTION_KINDS = ("false_positive", "false_negative", "other")

_IDS_A_QUERY = 500


class Entry(msgspec.Struct):
    position: int
    time: float
    message_id: str
    mailbox: str
    kind: str
    is_spam: bool | None
    state: State
    replaces: int | None


def _in_force(history: Iterable[Entry]) -> list[Entry]:
    """Each mailbox's present label on one message, with the standing one last."""
    labels: dict[str, Entry] = {}
    for entry in sorted(history, key=lambda entry: (entry.time, entry.position)):
        if entry.is_spam is None and entry.mailbox == OPERATOR:
            labels.clear()
        elif entry.kind != "implied" or entry.mailbox not in labels:
            labels.pop(entry.mailbox, None)
            if entry.is_spam is not None:
                labels[entry.mailbox] = entry
    return sorted(labels.values(), key=lambda entry: entry.kind != "implied")


def _is_news(label: Label, in_force: Sequence[Entry]) -> bool:
    if label.kind == "implied":
        return not in_force
    if label.mailbox != OPERATOR:
        in_force = [entry for entry in in_force if entry.mailbox == label.mailbox]
    if not in_force:
        return label.is_spam is not None
    last = in_force[-1]
    # The operator's own correction must outlast a rollback of the user who gave it first.
    is_confirmation = label.kind == "correction" and last.mailbox != label.mailbox
    return last.is_spam != label.is_spam or last.kind == "implied" or is_confirmation


def _correction_kind(label: Label, actions: set[str]) -> str | None:
    if label.is_spam and "pass" in actions:
        return "false_negative"
    if not label.is_spam and actions - {"pass"}:
        return "false_positive"
    return "other" if label.kind == "correction" else None


def _histories(connection: Connection, ids: Sequence[str]) -> dict[str, list[Entry]]:
    histories = defaultdict(list)
    query = select(journal).where(journal.c.kind != "unreported", journal.c.state != "rolled_back")
    for row in connection.execute(query.where(journal.c.message_id.in_(ids))):
        histories[row.message_id].append(Entry(*row))
    return histories


def _restate(history: Sequence[Entry]) -> list[Entry]:
    """Give each entry of one message its state, and return those that it changed."""
    in_force = [entry.position for entry in _in_force(history)]
    changed = []
    for entry in history:
        state: State = "retired"
        if entry.position in in_force:
            state = "standing" if entry.position == in_force[-1] else "overruled"
        if state != entry.state:
            entry.state = state
            changed.append(entry)
    return changed


def _save_states(connection: Connection, entries: Sequence[Entry]) -> None:
    if entries:
        query = update(journal).where(journal.c.position == bindparam("at"))
        connection.execute(query, [{"at": e.position, "state": e.state} for e in entries])


def append(database: Database, labels: Sequence[Label]) -> int:
    """Record up to some thousand labels in one transaction. Returns how many were news."""
    ids = [label.message_id for label in labels]
    with database.writing_journal() as connection:
        counts = read_counters(connection)
        histories = _histories(connection, ids)
        actions = defaultdict(set)
        query = select(verdicts.c.message_id, verdicts.c.action).distinct()
        for row in connection.execute(query.where(verdicts.c.message_id.in_(ids))):
            actions[row.message_id].add(row.action)

        added: list[Entry] = []
        restated: list[Entry] = []
        kinds: Counter[str | None] = Counter()
        is_stale = False
        for label in labels:
            history = histories[label.message_id]
            in_force = _in_force(history)
            if not _is_news(label, in_force):
                continue
            old = in_force[-1] if in_force else None
            if label.is_spam is None and old and label.mailbox not in (OPERATOR, old.mailbox):
                old = None  # a user takes back no label but their own
            entry = Entry(
                counts["head"] + len(added) + 1,
                label.time,
                label.message_id,
                label.mailbox,
                label.kind,
                label.is_spam,
                "standing",
                old.position if old else None,
            )
            history.append(entry)
            added.append(entry)
            restated += (changed := _restate(history))
            is_reversal = old is not None and old.is_spam != label.is_spam
            if label.is_spam is not None and (old is None or is_reversal):
                kinds[_correction_kind(label, actions[label.message_id])] += 1
            is_stale |= is_reversal or label.kind == "bulk" or entry.state != "standing"
            # The trainer takes back only the entry that is replaced.
            is_stale |= any(each.state == "retired" and each is not old for each in changed)

        if added:
            connection.execute(insert(journal), [msgspec.structs.asdict(e) for e in added])
            _save_states(connection, restated)
            _advance(connection, added[-1].position, is_stale)
        for kind in kinds.keys() & CORRECTION_KINDS:
            set_counter(connection, str(kind), counts[str(kind)] + kinds[kind])
        _keep_texts(database, connection, labels)
    return len(added)


def _advance(connection: Connection, head: int, is_stale: bool) -> None:
    set_counter(connection, "head", head)
    if is_stale:
        set_counter(connection, "stale", head)


def _keep_texts(database: Database, connection: Connection, labels: Sequence[Label]) -> None:
    kept = [
        {"message_id": label.message_id, "time": label.time, "content": label.text}
        for label in labels
        if label.is_spam is not None
    ]
    if kept:
        connection.execute(database.insert(texts).on_conflict_do_nothing(), kept)
    if forgotten := [
        each.message_id for each in labels if each.is_spam is None and each.mailbox == OPERATOR
    ]:
        # Expired, not deleted: the trainer needs the text once more to take the label back.
        connection.execute(update(texts).where(texts.c.message_id.in_(forgotten)).values(time=0))
        sampled = connection.execute(delete(samples).where(samples.c.message_id.in_(forgotten)))
        if sampled.rowcount:
            _advance(connection, read_counters(connection)["head"] + 1, is_stale=True)


def settle_samples(database: Database, before: float) -> None:
    """Journal the sampled messages that users have had time to object to."""
    is_due = ~samples.c.is_settled & (samples.c.time < before)
    query = select(samples.c.message_id, samples.c.is_flagged).where(is_due)
    with database.writing_journal() as connection:
        due = connection.execute(query.order_by(samples.c.time).limit(_IDS_A_QUERY)).all()
        if not due:
            return
        first = read_counters(connection)["head"] + 1
        entries = [
            Entry(
                position, before, message_id, OPERATOR, "unreported", is_flagged, "standing", None
            )
            for position, (message_id, is_flagged) in enumerate(due, first)
        ]
        connection.execute(insert(journal), [msgspec.structs.asdict(e) for e in entries])
        is_settled = samples.c.message_id.in_([entry.message_id for entry in entries])
        connection.execute(update(samples).where(is_settled).values(is_settled=True))
        _advance(connection, entries[-1].position, is_stale=False)


def _chosen(since: float, until: float, mailbox: str | None) -> ColumnElement[bool]:
    # What the operator had forgotten has no text left to learn from, so that is never voided.
    is_forgetting = journal.c.is_spam.is_(None) & (journal.c.mailbox == OPERATOR)
    chosen = journal.c.time.between(since, until) & (journal.c.state != "rolled_back")
    chosen &= ~is_forgetting
    return chosen if mailbox is None else chosen & (journal.c.mailbox == mailbox)


def count_labels(database: Database, since: float, until: float, mailbox: str | None) -> int:
    query = select(journal.c.position).where(journal.c.kind != "unreported")
    with database.reading() as connection:
        return len(connection.execute(query.where(_chosen(since, until, mailbox))).all())


def roll_back(database: Database, since: float, until: float, mailbox: str | None) -> None:
    """Void the entries of a time span, or one mailbox's in it. What they replaced holds again."""
    query = update(journal).where(_chosen(since, until, mailbox))
    with database.writing_journal() as connection:
        voided = connection.scalars(
            query.values(state="rolled_back").returning(journal.c.message_id)
        )
        ids = sorted(set(voided))
        for start in range(0, len(ids), _IDS_A_QUERY):
            histories = _histories(connection, ids[start : start + _IDS_A_QUERY]).values()
            _save_states(connection, [entry for each in histories for entry in _restate(each)])
        _advance(connection, read_counters(connection)["head"] + 1, is_stale=True)
