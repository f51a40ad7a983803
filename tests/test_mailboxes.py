"""What one user's labels do to their own mail and to the others', through the real journal."""

from contextlib import closing

import numpy as np
import pytest

from filterd import trainer
from filterd.classifier import judge
from filterd.config import Config
from filterd.evaluation.corpora import read_index
from filterd.mail.message import read_message
from filterd.model import sender_of
from filterd.policy import Policy
from filterd.published import PublishedModel
from filterd.recorder import make_label
from filterd.sources import read_path
from filterd.store import journal
from filterd.store.database import open_database
from filterd.store.records import OPERATOR
from tests.needs import ROOT


class Site:
    def __init__(self, config, database):
        self.config, self.database = config, database
        self.trainer = trainer.Trainer(database, config.state_dir)

    def label(self, messages, is_spam, mailbox, kind="correction"):
        journal.append(self.database, [make_label(m, is_spam, mailbox, kind) for m in messages])
        self.trainer.catch_up()

    def train(self, spam, ham):
        self.label(spam, True, OPERATOR, "bulk")
        self.label(ham, False, OPERATOR, "bulk")
        self.rebuild()

    def rebuild(self):
        trainer.rebuild(self.database)
        self.trainer.catch_up()

    def model(self):
        return PublishedModel(self.config.state_dir).current()

    def examples(self):
        return self.model().shared.spam_count, self.model().shared.ham_count

    def actions(self, messages, *recipients):
        model, policy = self.model(), Policy(self.config)
        return [judge(message, model, policy, recipients).verdict.action for message in messages]


@pytest.fixture
def site(tmp_path):
    config = Config(state_dir=tmp_path)
    with closing(open_database(config)) as database:
        yield Site(config, database)


def samples(name):
    return [read_message(raw) for _, raw in read_path(str(ROOT / "samples" / name), 2**20)]


def issues(*topics):
    head = "From: Garden News <news+{0}@garden.example.net>\nSubject: This week: {0}\n\n"
    return [
        read_message(f"{head.format(topic)}{f'All about {topic}. ' * 3}\n".encode())
        for topic in topics
    ]


@pytest.mark.parametrize("hater_is_last", [True, False])
def test_two_users_who_disagree_each_get_their_way(site, hater_is_last):
    site.train(samples("spam.mbox"), samples("ham.mbox"))
    for is_spam in (not hater_is_last, hater_is_last):
        site.label(issues("roses", "compost", "slugs"), is_spam, "ann" if is_spam else "bob")
    later = issues("tulips", "hedges", "roses")
    for _ in ("live", "rebuilt"):
        assert site.actions(later, "Ann+lists@example.com") == ["quarantine"] * 3
        assert site.actions(later, "bob@example.com") == ["pass"] * 3
        assert site.actions(later, "ann@example.com", "bob@example.com") == ["pass"] * 3
        assert site.actions(samples("meeting.eml"), "ann") == ["pass"]
        assert site.actions(samples("offer.eml"), "bob") != ["pass"]
        assert sum(site.examples()) == 33  # a message counts once, with its last label
        site.rebuild()


def test_moving_mail_back_undoes_the_adjustment(site):
    site.train(samples("spam.mbox"), samples("ham.mbox"))
    site.label(issues("roses", "compost"), True, "ann")
    assert len(site.model().preferences.rows_of(["ann"])) == 2
    site.label(issues("roses", "compost"), None, "ann")
    assert len(site.model().preferences.rows_of(["ann"])) == 0
    assert site.examples() == (15, 15)


def test_a_forged_from_header_is_not_the_authenticated_sender():
    forged = b"From: Shop <news@shop.example.net>\n\nHello\n"
    real = b"Authentication-Results: mx; dmarc=pass header.from=shop.example.net\n" + forged
    assert sender_of(read_message(real, "mx")) != sender_of(read_message(forged, "mx"))


@pytest.fixture(scope="module")
def enron(corpus):
    entries = read_index(corpus("enron2"), 2**20)[:4000]
    return [
        [read_message(e.read()) for e in entries if e.is_spam == kind] for kind in (True, False)
    ]


def test_filing_a_thousand_good_messages_as_spam_harms_no_other_user(site, enron):
    spam, ham = enron
    site.train(spam[:400], ham[:800])
    # The operator had labelled some of the filed messages, and had never seen the rest.
    filed, others = ham[500:800] + ham[800:2200:2], ham[801:2200:2] + ham[2200:]

    def false_positive_percent():
        return 100 * np.mean(np.array(site.actions(others, "bob")) != "pass")

    before, examples, untouched = false_positive_percent(), site.examples(), site.model().shared
    site.label(filed, True, "ann")
    for step in (site.trainer.catch_up, site.rebuild):
        step()
        assert false_positive_percent() < before + 0.1
        assert site.examples()[0] == examples[0]
        assert site.model().withheld == {"ann": len({message.id for message in filed})}
        assert site.actions(filed[-20:], "ann") == ["quarantine"] * 20
    np.testing.assert_equal(site.model().shared.to_arrays(), untouched.to_arrays())
    site.label(spam[-1:], True, "bob")
    assert site.examples()[0] == examples[0] + 1


def test_a_distrusted_user_does_not_erase_the_operators_corrections(site, enron):
    spam, ham = enron
    site.train(spam[:400], ham[:800])
    site.label(ham[800:860], False, OPERATOR)
    examples = site.examples()
    site.label(ham[800:860], True, "ann")
    site.rebuild()
    assert site.examples() == examples


def test_one_user_can_train_a_young_model_through_the_learn_folders(site, enron):
    site.train(samples("spam.mbox"), samples("ham.mbox"))
    spam, ham = (list({message.id: message for message in mail}.values())[:250] for mail in enron)
    site.label(spam, True, "ann")
    site.label(ham, False, "ann")
    assert site.examples() == (265, 265)
