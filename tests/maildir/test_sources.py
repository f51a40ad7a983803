import bz2
import contextlib
import gzip
import io
import lzma
import os
import sys

import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from filterd import config
from filterd.errors import FilterdError
from filterd.maildir.delivery import deliver
from filterd.maildir.harvest import harvest
from filterd.sources import read_path
from tests.maildir.rig import drop, mail, subject_of

FROM_LINE = b"From a@example.net Mon Jan  5 10:00:00 2026\n"
LIMIT = 2**20


def read(path, limit=LIMIT, on_skip=None):
    return [raw for _, raw in read_path(str(path), limit, on_skip)]


@pytest.mark.parametrize(
    "start", [b"", b"\xef\xbb\xbf", b"\n", FROM_LINE, b"\xef\xbb\xbf" + FROM_LINE]
)
@pytest.mark.parametrize(
    "pack", [bytes, gzip.compress, bz2.compress, lzma.compress, zstandard.compress]
)
def test_one_message_in_any_form(tmp_path, start, pack):
    raw = mail("one", "From here on,\n\nFrom there.\n>From afar.\n" + "long " * 20_000)
    (tmp_path / "a file").write_bytes(pack(start + raw))
    assert list(read_path(str(tmp_path / "a file"), LIMIT)) == [(str(tmp_path / "a file"), raw)]


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
def test_an_mbox_on_standard_input(monkeypatch, line_end):
    stored = [mail("one", ">From me\n>>From you"), b"", mail("three")]
    mbox = b"".join(FROM_LINE + raw + b"\n" for raw in stored).replace(b"\n", line_end)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(mbox)))
    skipped = []
    assert list(read_path("-", LIMIT, skipped.append)) == [
        ("-:1", mail("one", "From me\n>From you").replace(b"\n", line_end)),
        ("-:3", mail("three").replace(b"\n", line_end)),
    ]
    assert skipped == ["-:2 is empty"]


@pytest.mark.parametrize("start", [b"", FROM_LINE])
def test_decompression_is_bounded(tmp_path, start):
    (tmp_path / "bomb").write_bytes(gzip.compress(start + mail("big") + bytes(5 * LIMIT)))
    assert [len(raw) for raw in read(tmp_path / "bomb")] == [LIMIT]


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (None, "No such file"),
        (b"\n", "is empty"),
        (b"%PDF-1.7\n%\xe2\xe3\n1 0 obj\n\0", "not a mail message"),
        (b"Dear Ann,\n\nNote: this is a letter.\n", "not a mail message"),
        (mail("wide").decode().encode("utf-16"), "UTF-16"),
        (mail("old").replace(b"\n", b"\r"), "CR alone"),
        (b"\x1f\x8b\x08broken", "damaged gzip"),
    ],
)
def test_what_is_no_mail_is_named(tmp_path, content, reason):
    if content:
        (tmp_path / "file").write_bytes(content)
    with pytest.raises(FilterdError, match=f"/file.*{reason}"):
        read(tmp_path / "file")


def test_a_folder_is_read_in_order_past_its_bad_files(tmp_path):
    (tmp_path / "b").mkdir()
    for name in ("c", "b/2", "b/1", "a", ".hidden"):
        (tmp_path / name).write_bytes(mail(name))
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n\0")
    (tmp_path / "b" / "loop").symlink_to(tmp_path)
    os.mkfifo(tmp_path / "b" / "fifo")
    subjects = []
    with pytest.raises(FilterdError, match=r"a\.png is not a mail .* 2 more"):
        subjects.extend(subject_of(raw) for _, raw in read_path(str(tmp_path), LIMIT))
    assert subjects == ["a", "b/1", "b/2", "c"]


def test_a_maildir_is_its_cur_and_new_alone(tmp_path, root):
    drop(root, mail("read"), part="cur", flags="S")
    drop(root, mail("unread"))
    drop(root, mail("junk"), ".Junk")
    (root / "tmp" / "half").write_bytes(mail("half"))
    (root / "dovecot-uidlist").write_bytes(b"3 V1 N1\n1 :name\n")
    assert read(root) == read(tmp_path) == [mail("read"), mail("unread")]


def test_an_account_of_maildirs_leaves_its_junk(tmp_path):
    for folder in ("INBOX", "Spam", "Trash", "Work"):
        (tmp_path / folder).mkdir()
        deliver(tmp_path / folder, mail(folder))
    assert read(tmp_path) == [mail("INBOX"), mail("Work")]


@given(
    st.sampled_from(
        [b"", FROM_LINE, b"\x1f\x8b", b"Dovecot-LZ4\x0d\x2a\x9b\xc5", b"\x28\xb5\x2f\xfd"]
    ),
    st.binary(),
)
def test_any_bytes_give_mail_or_a_clear_error(tmp_path_factory, start, rest):
    file = tmp_path_factory.getbasetemp() / "any bytes"
    file.write_bytes(start + rest)
    with contextlib.suppress(FilterdError):
        assert all(0 < len(raw) <= 50 for raw in read(file, limit=50))


def test_harvest_takes_junk_as_spam_and_kept_mail_as_ham(root):
    for folder in ("", "Junk", "Learn.Spam", "Work.Old", "Entwürfe", "Sent", "Trash.Work"):
        deliver(root, mail(folder or "inbox"), folder)
    deliver(root, mail("Learn.Spam"), "Work.Old")
    (root / "dovecot-keywords").write_text("0 $Label1\n1 $Junk\n")
    for flags in ("ST", "D", "b"):
        drop(root, mail("unfit"), part="cur", flags=flags)
    drop(root, b"\0")
    skipped = []
    found = {
        each.folder: (each.label, each.total, [subject_of(raw) for _, raw in each.messages])
        for each in harvest(root, config.Maildir(), LIMIT, skipped.append)
    }
    assert found == {
        "INBOX": ("ham", 5, ["inbox"]),
        "Entwürfe": (None, 1, []),
        "Junk": ("spam", 1, ["Junk"]),
        "Learn.Ham": ("ham", 0, []),
        "Learn.Spam": ("spam", 1, ["Learn.Spam"]),
        "Sent": (None, 1, []),
        "Trash.Work": (None, 1, []),
        "Work.Old": ("ham", 2, ["Work.Old"]),
    }
    assert len(skipped) == 1
    with pytest.raises(FilterdError, match="not a maildir"):
        harvest(root.parent, config.Maildir(), LIMIT, skipped.append)
