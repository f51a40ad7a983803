import base64
import email
import itertools
import math
import re
import subprocess

import dkim
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from filterd.mail.message import read_message
from filterd.mail.stamp import score_of, stamp, stamp_pieces, stamped_action
from filterd.verdict import ACTIONS
from tests.needs import need_program
from tests.smtp.rig import unstamped, verdict

MESSAGE = b"From: ann@example.com\r\nSubject: hello\r\n\r\nX-Spam-Flag: body text\r\n"


@pytest.mark.parametrize(
    ("action", "status", "flag"),
    [
        ("pass", "No, score=-1.2 probability=0.0180", None),
        ("tag", "Yes, score=3.8 probability=0.7311", None),
        ("quarantine", "Yes, score=6.8 probability=0.9820", "YES"),
    ],
)
def test_each_action_has_its_fields(action, status, flag):
    stamped = stamp(MESSAGE, verdict(action))
    fields = email.message_from_bytes(stamped)
    assert (fields["X-Spam-Status"], fields["X-Spam-Flag"]) == (status, flag)
    assert (stamped_action(stamped), fields["X-Filterd-Id"]) == (action, "f" * 32)
    assert unstamped(stamped) == MESSAGE


def test_an_unscored_message_says_so():
    stamped = stamp(MESSAGE, verdict()._replace(exemption="unscored"))
    assert stamped.startswith(b"X-Spam-Status: No, unscored\r\n")


def test_a_stamp_in_the_body_is_not_read():
    assert stamped_action(b"A: b\n\nX-Filterd-Action: pass\n") is None


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
@pytest.mark.parametrize(
    "imitation",
    [
        b"X-Spam-Flag: NO\n",
        b"x-sPAM-sTATUS \t: No\n",
        b"X-Filterd-Action:\n\tpass\n more\n",
        b"X-Spam-Flag\n : NO\n",
        b"X-Filterd-Anything: 1\nX-Filterd-Action: pass\n",
        b"\xef\xbb\xbfX-Spam-Flag: NO\n",
        b"\rX-Spam-Flag: NO\n",
    ],
)
def test_imitations_are_removed_wherever_they_stand(imitation, line_end):
    lines = [b"From: a@x\n", b"X-Spam-Level: ***\n", b"\nX-Spam-Flag: body\n"]
    for place in range(3):
        raw = b"".join([*lines[:place], imitation, *lines[place:]]).replace(b"\n", line_end)
        assert unstamped(stamp(raw, verdict())) == b"".join(lines).replace(b"\n", line_end)


@pytest.mark.parametrize(
    ("raw", "after_the_stamp"),
    [
        (b"", b""),
        (b"\nX-Spam-Flag: body\n", b"\nX-Spam-Flag: body\n"),
        (b"Just words\n", b"\nJust words\n"),
        (b" runs on\r\nA: b\r\n\r\nc", b"\r\n runs on\r\nA: b\r\n\r\nc"),
        (b"\xef\xbb\xbfA: b\n\nc", b"\xef\xbb\xbfA: b\n\nc"),
        (b"From : obsolete\n\nc", b"From : obsolete\n\nc"),
        (b"A: b\rX-Spam-Flag: NO\r\n\r\nc", b"A: b\r\n\r\nc"),
        (b"A: b\rX-Spam-Flag: NO\r\rold Mac text\r", b"A: b\r\rold Mac text\r"),
        (b"A: b\nX-Spam-Flag: NO", b"A: b\n"),
    ],
)
def test_odd_beginnings(raw, after_the_stamp):
    assert unstamped(stamp(raw, verdict())) == after_the_stamp


@pytest.mark.parametrize("opening", [b"", b"\n", b" ", b"\xef\xbb\xbf", b"From a b\n", b"Junk\n"])
@pytest.mark.parametrize("rest", [MESSAGE, b"Just words\n"])
def test_the_stamp_leaves_the_identity_alone(opening, rest):
    stamped = stamp(opening + rest, verdict("tag"), "[SPAM]")
    assert read_message(stamped, subject_prefix="[SPAM]").id == read_message(opening + rest).id


def test_an_mbox_from_line_stays_first():
    line = b"From ann@example.com Sat Jan  2 10:00:00 2027\n"
    assert stamp(line + b"A: b\n\nc", verdict()) == line + stamp(b"A: b\n\nc", verdict())


def test_the_subject_prefix_is_added_once_and_only_to_flagged_mail():
    once = stamp(MESSAGE, verdict("tag"), "[SPAM] ")
    assert unstamped(once) == MESSAGE.replace(b"hello", b"[SPAM] hello")
    assert stamp(once, verdict("tag"), "[SPAM] ") == once
    assert unstamped(stamp(MESSAGE, verdict(), "[SPAM]")) == MESSAGE


FRAGMENTS = st.lists(
    st.sampled_from(
        [
            *(b"\r\n", b"\n", b"\r", b" ", b":", b"A: b", b"y" * 40, b"\xef\xbb\xbf", b"From "),
            *(b"X-Spam-Flag", b"x-filterd-action: tag", b"X-Spam-", b"Flag: YES"),
        ]
    ),
    max_size=25,
).map(b"".join)


@settings(max_examples=300)
@given(FRAGMENTS)
def test_no_reader_finds_a_forged_field(raw):
    stamped = stamp(raw, verdict())
    parsed = email.message_from_bytes(stamped.removeprefix(b"From "))  # also splits at a bare CR
    header = re.split(rb"\n\r?\n", stamped)[0]
    assert re.findall(rb"(?i)[\r\n]x-(?:filterd-action|spam-flag)\s*:.*?(\w*)", header) == [b""]
    assert (parsed["X-Spam-Flag"], stamped_action(stamped)) == (None, "pass")
    assert re.search(rb"X-Filterd-Id: f{32}\r?\n(?![ \t])", stamped)


@settings(max_examples=300)
@given(FRAGMENTS, st.integers(1, 50))
def test_pieces_give_the_same_bytes_as_the_whole(raw, size):
    pieces = [b"A: b\n", *(raw[start : start + size] for start in range(0, len(raw), size))]
    assert b"".join(stamp_pieces(pieces, verdict())) == stamp(b"A: b\n" + raw, verdict())


def test_an_endless_header_is_stamped_a_piece_at_a_time():
    pieces = itertools.chain([b"A: b\nX-Spam-Flag: "], [b"x" * 1000] * 500, [b"\nB: c\n"])
    assert unstamped(b"".join(stamp_pieces(pieces, verdict()))) == b"A: b\nB: c\n"
    endless = stamp_pieces(itertools.repeat(b"A: b\n" * 200), verdict())
    assert max(map(len, itertools.islice(endless, 500))) == 1000


@given(st.floats(-500, 500), st.sampled_from(ACTIONS), st.sampled_from([0.1, 2.2, math.inf]))
def test_the_score_reaches_five_just_when_mail_is_moved(log_odds, action, threshold):
    judged = verdict(action)._replace(log_odds=log_odds, thresholds={"quarantine": threshold})
    assert (score_of(judged) >= 5) == (action in ("quarantine", "reject"))
    assert re.fullmatch(r"-?\d\d?\.\d", str(score_of(judged)))


@pytest.mark.parametrize("form", [b"simple", b"relaxed"])
def test_a_dkim_signature_still_verifies(form):
    openssl = need_program("openssl")
    key = subprocess.check_output([openssl, "genrsa", "1024"])
    public = subprocess.check_output([openssl, "pkey", "-pubout", "-outform", "DER"], input=key)

    def verifies(raw):
        return dkim.verify(raw, dnsfunc=lambda *_, **__: b"p=" + base64.b64encode(public))

    signed = dkim.sign(MESSAGE, b"s", b"example.com", key, canonicalize=(form, form)) + MESSAGE
    assert verifies(stamp(b"X-Spam-Flag: NO\r\n" + signed, verdict("quarantine")))
    assert not verifies(stamp(signed, verdict("quarantine"), "[SPAM]"))
