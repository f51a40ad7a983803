import random
import threading
import time

from filterd.store import builds, journal, reading, records
from tests.store.examples import label, labels_on, message


def test_the_same_label_twice_counts_once(database):
    assert [label(database, "offer", True) for _ in range(2)] == [1, 0]
    assert builds.progress(database).head == 1


def test_the_last_label_wins_and_asks_for_a_rebuild(database):
    label(database, "offer", True)
    assert builds.progress(database).stale == 0
    label(database, "offer", False)
    assert labels_on(database, "offer") == {"ann": (False, "standing")}
    assert builds.progress(database).stale == 2


def test_a_label_that_arrives_late_does_not_beat_a_later_one(database):
    label(database, "offer", True)
    label(database, "offer", False, at=time.time() - 60)
    assert labels_on(database, "offer") == {"ann": (True, "standing")}


def test_an_overruled_label_holds_for_its_mailbox_and_can_stand_again(database):
    label(database, "news", True, "ann")
    label(database, "news", False, "bob")
    assert labels_on(database, "news") == {"ann": (True, "overruled"), "bob": (False, "standing")}
    label(database, "news", None, "bob")
    assert labels_on(database, "news") == {"ann": (True, "standing")}


def test_an_implied_label_ranks_below_any_explicit_one(database):
    label(database, "first", True, "ann")
    assert label(database, "first", False, "bob", "implied") == 0
    label(database, "second", False, "bob", "implied")
    label(database, "second", True, "ann", at=time.time() - 60)
    assert labels_on(database, "second")["ann"] == (True, "standing")


def test_the_operator_forgets_every_label_and_a_user_only_their_own(database):
    label(database, "news", True, "ann")
    assert label(database, "news", None, "bob") == 0
    label(database, "news", True, "bob")
    label(database, "news", None, records.OPERATOR)
    assert labels_on(database, "news") == {}


def test_rolling_back_a_user_revives_what_they_replaced(database):
    label(database, "news", False, "ann")
    label(database, "news", True, "bob")
    label(database, "other", True, "bob")
    journal.roll_back(database, 0, time.time(), "bob")
    assert labels_on(database, "news") == {"ann": (False, "standing")}
    assert labels_on(database, "other") == {}


def test_the_operators_correction_outlasts_the_user_who_gave_it_first(database):
    label(database, "offer", True, "ann")
    assert label(database, "offer", True, records.OPERATOR, "bulk") == 0
    label(database, "offer", True, records.OPERATOR)
    journal.roll_back(database, 0, time.time(), "ann")
    assert labels_on(database, "offer") == {records.OPERATOR: (True, "standing")}


def test_reversing_an_overruled_label_asks_for_a_rebuild(database):
    for is_spam, user in ((True, "ann"), (False, "bob"), (False, "ann")):
        label(database, "news", is_spam, user)
    assert builds.progress(database).stale == 3


def test_rolling_back_a_span_leaves_the_rest(database):
    for name, at in (("early", 100), ("within", 200), ("late", 300)):
        label(database, name, True, at=at)
    assert journal.count_labels(database, 150, 250, None) == 1
    journal.roll_back(database, 150, 250, None)
    assert [bool(labels_on(database, name)) for name in ("early", "within", "late")] == [1, 0, 1]


def test_the_text_of_a_label_reads_back_whole(database):
    label(database, "日本語 '); DROP TABLE journal;--", True, "o'hara\x00\udcff")
    stored = message("日本語 '); DROP TABLE journal;--")
    assert records.unpack_message(reading.text_of(database, stored.id)) == stored


def test_random_labels_leave_each_user_their_last_word(database):
    chance, last = random.Random(1), {}
    for _ in range(120):
        name, user = chance.choice("abcd"), chance.choice(["ann", "bob", "cy"])
        last[name, user] = chance.choice([True, False, None])
        label(database, name, last[name, user], user)
        found = labels_on(database, name)
        expected = {
            who: said for (on, who), said in last.items() if on == name and said is not None
        }
        assert {who: said for who, (said, _) in found.items()} == expected
        assert [state for _, state in found.values()].count("standing") == bool(expected)


def test_a_reader_never_skips_what_racing_writers_commit(database):
    def write(user):
        for number in range(15):
            label(database, f"{user} {number}", True, user)

    writers = [threading.Thread(target=write, args=(user,)) for user in ("ann", "bob", "cy")]
    for writer in writers:
        writer.start()
    seen, position, is_writing = [], 0, True
    while is_writing:
        is_writing = any(writer.is_alive() for writer in writers)
        head = builds.progress(database).head
        seen += [entry.position for entry, _ in reading.changes(database, position, head)]
        position = head
    assert seen == list(range(1, 46))
