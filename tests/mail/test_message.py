import base64
import quopri
from email.header import Header

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from filterd.mail.features import describe_features, extract_features
from filterd.mail.message import TEXT_HEAD, TEXT_TAIL, Message, read_message
from filterd.mail.stamp import stamp
from filterd.verdict import Verdict

PITCH = "Buy cheap watches today, only at our online shop for lucky winners"
HEADER = b"From: Ann <ann@example.org>\nSubject: Offer\nMessage-ID: <1@example.org>\n"
MAIL = HEADER + b"\n" + PITCH.encode() + b"\nhttp://shop.example/buy\n"
ENCODED = b"Content-Transfer-Encoding: base64\n\n" + base64.encodebytes(PITCH.encode())
TEXT_PART = b"--b\nContent-Type: text/plain\n" + ENCODED
VERDICT = Verdict("0" * 32, "tag", 1.0, {"tag": 0.0})


def multipart(*parts, kind=b"mixed"):
    opening = b'Content-Type: multipart/%b; boundary="b"\n\n' % kind
    return HEADER + opening + b"".join(parts) + b"\n--b--\n"


def html(source):
    return HEADER + b"Content-Type: text/html\n\n" + source.encode()


def nested(depth):
    level = b"Content-Type: multipart/mixed; boundary=n%d\n\n--n%d\n"
    levels = b"".join(level % (n, n) for n in range(depth))
    return HEADER + levels + b"Content-Type: text/plain\n" + ENCODED


@pytest.mark.parametrize(
    "copy",
    [
        MAIL.replace(b"\n", b"\r\n"),
        MAIL.rstrip(),
        MAIL + b"\n\n",
        b"\xef\xbb\xbf" + MAIL,
        b"From ann@example.org Mon Jan  4 10:00:00 2027\n" + MAIL,
        b"Return-Path: <a@b>\nDelivered-To: c@d\nX-Original-To: c\nReceived: by\n\tmx\n" + MAIL,
        MAIL.replace(b"\n\n", b"\nStatus: RO\nX-UID: 7\nX-Keywords: $Junk\nLines: 2\n\n"),
        MAIL.replace(b"Subject:", b"SUBJECT :"),
        stamp(MAIL, VERDICT, "[SPAM]"),
        stamp(b"\xef\xbb\xbf" + MAIL, VERDICT),
    ],
)
def test_every_copy_reads_the_same(copy):
    assert read_message(copy, subject_prefix="[SPAM]") == read_message(MAIL)


@pytest.mark.parametrize("raw", [b"just words\n\nand more", b" indented\n" + MAIL, b"", b"\nbody"])
def test_a_stamp_does_not_change_mail_without_a_proper_header(raw):
    assert read_message(stamp(raw, VERDICT)) == read_message(raw)


def test_a_reused_message_id_gives_another_identity():
    assert read_message(MAIL.replace(b"cheap", b"dear")).id != read_message(MAIL).id


@pytest.mark.parametrize(
    ("text", "charset"),
    [
        ("会議は明日の午後三時からです", "iso-2022-jp"),
        ("会議は明日の午後三時からです", "shift_jis"),
        ("会議は明日の午後三時からです", "cp932"),
        ("会議は明日の午後三時からです", "iso-2022-jp-2"),
        ("내일 오후 회의", "cp949"),
        ("Toplantı yarın öğleden sonra İzmir'de", "windows-1254"),
        ("Встреча завтра", "koi8-r"),
        ("明天下午开会", "gb2312"),
        ("Grüße aus Köln", "utf-16"),
    ],
)
@pytest.mark.parametrize(
    ("encoding", "encode"),
    [("base64", base64.encodebytes), ("quoted-printable", quopri.encodestring)],
)
def test_charset_and_transfer_encoding_change_no_feature(text, charset, encoding, encode):
    header = (
        f"Subject: {Header(text, 'utf-8').encode()}\nMIME-Version: 1.0\n"
        f'Content-Type: text/plain; charset="{charset}"\nContent-Transfer-Encoding: {encoding}\n\n'
    )
    message = read_message(header.encode() + encode(text.encode(charset)))
    plain = read_message(f"Subject: {text}\n\n{text}".encode())
    assert message.text == message.header("Subject") == text
    assert np.array_equal(extract_features(message), extract_features(plain))


@pytest.mark.parametrize(
    ("parameter", "meta"),
    [
        ("; charset='shift_jis'", ""),
        ("", "<meta charset=Shift_JIS>"),
        ("", '<META http-equiv="Content-Type" content="text/html; charset=cp932">'),
        ("; charset=shift_jis", "<meta charset=koi8-r>"),
    ],
)
def test_the_other_ways_to_declare_a_charset(parameter, meta):
    subject = base64.b64encode("無料".encode("cp932")).decode()
    raw = f"Subject: =?CP932?B?{subject}?=\nContent-Type: text/html{parameter}\n\n{meta}無料"
    message = read_message(raw.encode("cp932"))
    assert message.text == message.header("Subject") == "無料"


def test_an_empty_part_reads_the_same_with_either_line_end():
    raw = multipart(TEXT_PART, b"--b\nContent-Type: image/png\n\n")
    assert read_message(raw.replace(b"\n", b"\r\n")) == read_message(raw)


IMAGE = b"--b\nContent-Type: image/png; name=a.png\n\n"
PADDED = {
    "huge attachment": lambda: multipart(IMAGE + b"AAAA\n" * 10**6, TEXT_PART),
    "huge text attachment": lambda: multipart(
        b"--b\nContent-Disposition: attachment\n\n" + b"log line\n" * 10**6, TEXT_PART
    ),
    "empty parts": lambda: multipart(b"--b\n\n\n" * 50_000, TEXT_PART),
    "tiny parts": lambda: multipart(b"--b\n\nx\n" * 50_000, TEXT_PART),
    "many attachments": lambda: multipart((IMAGE + b"A" * 60 + b"\n") * 5000, TEXT_PART),
    "many fields": lambda: b"To: a@b\nX-Pad: x\n" * 100_000 + HEADER + ENCODED,
    "huge field": lambda: b"To: " + b"a@b,\n " * 10**6 + b"\n" + HEADER + ENCODED,
    "blanks": lambda: HEADER + b"\n" + b" \n" * 2 * 10**6 + PITCH.encode(),
    "zero-width": lambda: HEADER + b"\n" + ("\u200b " * 10**5 + PITCH + " \u200b" * 10**5).encode(),
    "comment": lambda: html(f"<!--{'pad ' * 10**6}-->{PITCH}"),
    "open tags": lambda: html("<div><b>" * 20_000 + PITCH),
    "angle brackets": lambda: html("< " * 50_000 + PITCH),
    "long reference": lambda: html(f"&#{'1' * 10_000}; {PITCH}"),
    "comment in an attribute": lambda: html(f'<a title="<!--">{PITCH}<a title="-->">'),
    "nesting": lambda: nested(300),
    "deeper nesting": lambda: nested(5000),
    "enclosed": lambda: HEADER + b"Content-Type: message/rfc822\n\n" * 500 + MAIL,
    "broken part": lambda: multipart(b"--b\nContent-Transfer-Encoding: base64\n\n*A\n", TEXT_PART),
    "broken base64": lambda: HEADER + ENCODED.replace(b"IG", b"I*!G"),
    "broken header": lambda: b"no colon here\n\xff\0\n" + HEADER + ENCODED,
    "no blank line": lambda: HEADER + PITCH.encode(),
    "unknown charset": lambda: HEADER + b"Content-Type: text/plain; charset=x-none\n" + ENCODED,
    "closed boundary": lambda: multipart(
        b"--b\nContent-Type: multipart/mixed; boundary=c\n\n--c\n\n--c--\n--b\n\n",
        b"--c\nContent-Type: image/png\n\n" + PITCH.encode(),
    ),
    "missing boundary": lambda: multipart(PITCH.encode()).removesuffix(b"--b--\n"),
    "only a closing boundary": lambda: multipart(PITCH.encode()),
    "false delimiter": lambda: multipart(
        b"--b\n\n--c\nContent-Type: image/png\n\n", PITCH.encode()
    ),
}


@pytest.mark.parametrize("name", PADDED)
def test_padding_and_damage_hide_nothing(name):
    message = read_message(PADDED[name]())
    assert message.header("subject") == "Offer"
    assert PITCH in message.text
    assert len(msgspec.msgpack.encode(message)) < 30_000


@pytest.mark.parametrize(
    "hidden",
    [
        '<div style="DISPLAY: none"><div>pad</div>pad</div>',
        "<span style='font-size:0px'>pad</span>",
        '<p style="opacity:0">pad<p>',
        "<b hidden>pad</b>",
        '<font color="#FFFFFF">pad</font>',
        '<style>.x { display: none }</style><i class="a x">pad</i>',
        "<title>pad</title><script>pad</script><!-- <b>pad</b> -->",
        '<img alt="> pad" style="display:none">',
    ],
)
def test_hidden_html_is_not_read(hidden):
    assert read_message(html(f"{hidden}W<b>at</b>ch&#101;s<br>here")).text == "Watches here"


@pytest.mark.parametrize(
    "source",
    [
        'a <td style="font-size:0"><div style="font-size:14px">b</div></td>',
        'a <td bgcolor="#000"><font color="white">b</font></td>',
        'a <p title="display:none" class="x hidden y">b</p>',
        'a <p style="display:none;display:block;/*opacity:0*/max-height:0">b</p>',
        'a <p style="opacity:0.9;font-size:12px;margin:0">b</p>',
        "<style>@media (max-width:9px) { .x { display:none } }</style>a <i class=x>b</i>",
    ],
)
def test_text_that_may_show_is_read(source):
    assert read_message(html(source)).text == "a b"


def test_html_outranks_its_plain_alternative():
    rich = b'--b\nContent-Type: text/html\n\n<a href="https://Shop.example/x">Buy</a>\n'
    message = read_message(multipart(b"--b\n\nHello\n", rich, IMAGE + b"A", kind=b"alternative"))
    assert (message.text, message.links) == ("Buy", ["shop.example/x"])
    assert message.attachments == ["image/png a.png"]


@pytest.mark.parametrize(
    ("results", "is_vouched"),
    [
        ("mx.test; dmarc=pass (p=none) header.from=example.org", True),
        ("MX.test 1; spf=fail;\n dkim=pass header.i=@example.org", True),
        ("mx.test; dkim=pass header.d=example.org.evil.test", False),
        ("mx.test; dkim=fail header.d=example.org; dkim=pass header.d=evil.test", False),
        ("mx.test; spf=pass (; dkim=pass header.d=example.org )", False),
        ('mx.test; spf=pass smtp.mailfrom="; dkim=pass header.d=example.org "@evil.test', False),
        ("other.test; dmarc=pass header.from=example.org", False),
        ("mx.test; none\nAuthentication-Results: mx.test; dkim=pass header.d=example.org", False),
        ("mx.test; dmarc=pass header.from=example.org\nFrom: boss@example.org", False),
    ],
)
def test_only_an_aligned_pass_from_the_trusted_hop_vouches(results, is_vouched):
    raw = f"Authentication-Results: {results}\n".encode() + MAIL
    assert read_message(raw, "mx.test").authenticated_sender == "ann@example.org" * is_vouched
    assert not read_message(raw).authentication


@pytest.mark.parametrize("name", ["spamassassin", "modern-spam"])
def test_real_mail_is_read(corpus, name):
    paths = sorted((corpus(name) / "data").iterdir())
    messages = [read_message(path.read_bytes()) for path in paths]
    assert all(len(extract_features(message).indices) for message in messages)
    assert sum(bool(message.text) for message in messages) > 0.98 * len(messages)


def test_odd_real_mail_reads_the_same_with_either_line_end(corpus):
    paths = list(corpus("mime-samples").rglob("*.eml"))
    assert len(paths) > 70
    for path in paths:
        raw = path.read_bytes().replace(b"\r\n", b"\n")
        assert read_message(raw) == read_message(raw.replace(b"\n", b"\r\n")), path.name


FRAGMENTS = (
    b'\n|\r\n|\n\n| |\0|\xff|\xe3\x81\x82|--b|\n--b\n|\n--b--\n|\n--\n|Subject: |From: |To:|"|=|;|'
    b"=?utf-8?b?4w==?=|=?x?q?=00=0A?=|=?utf-7?q?+2AA-?=|Content-Type: |multipart/mixed; boundary=b|"
    b"multipart/x|message/rfc822|text/html|; charset=utf-16|; name=|"
    b"\nContent-Transfer-Encoding: base64|\nContent-Transfer-Encoding: quoted-printable|"
    b"<p hidden>|</p>|<b style=font-size:0>|<!--|-->|<style>|.a{display:none}|</style>|<i class=a>|"
    b"<|>|&#xD800;|&#0;|<a href=|http://x|Authentication-Results: mx; dkim=pass|("
).split(b"|")
OPENINGS = [b"", html(""), multipart().removesuffix(b"--b--\n")]


@settings(max_examples=400)
@given(
    st.sampled_from(OPENINGS),
    st.lists(st.sampled_from(FRAGMENTS) | st.binary(max_size=6), max_size=40),
)
def test_any_bytes_give_a_storable_message_and_explainable_features(opening, fragments):
    message = read_message(opening + b"".join(fragments), "mx", "[SPAM]")
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(message), type=Message) == message
    assert len(message.text) <= TEXT_HEAD + TEXT_TAIL
    indices, values = extract_features(message)
    assert (np.diff(indices) > 0).all()
    assert not len(values) or np.linalg.norm(values) == pytest.approx(1, abs=1e-4)
    described = [index for source in describe_features(message) for index in source.indices]
    assert sorted(described) == indices.tolist()
