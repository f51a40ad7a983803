from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from filterd import config
from filterd.mailboxes import mailbox_name
from filterd.maildir import names
from filterd.maildir.delivery import create_maildir, deliver
from tests.maildir.rig import mail


@settings(max_examples=40)
@given(st.lists(st.text("a\r\n", max_size=4).map(str.encode)))
def test_pieces_are_stored_with_lf_and_true_sizes(tmp_path_factory, pieces):
    root = tmp_path_factory.getbasetemp() / "pieces"
    root.mkdir(exist_ok=True)
    file = deliver(root, pieces)
    stored = b"".join(pieces).replace(b"\r\n", b"\n")
    with_crlf = stored.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n")
    assert file.read_bytes() == stored
    assert file.name.endswith(f",S={len(stored)},W={len(with_crlf)}")


def test_a_failed_delivery_leaves_nothing(root):
    def pieces():
        yield mail("half")
        raise ValueError

    with pytest.raises(ValueError):
        deliver(root, pieces())
    assert [*root.glob("tmp/*"), *root.glob("new/*")] == []


def test_dovecot_serves_the_folders_and_mail_that_filterd_makes(user):
    user.imap.subscribe("Archive")
    create_maildir(user.maildir, config.Maildir(learn_spam="Öğren.Spam"))
    deliver(user.maildir, mail("hello"), "Öğren.Spam")
    subscribed = {line.split()[-1].decode() for line in user.imap.lsub()[1]}
    assert subscribed == {"Archive", "Junk", "Learn.Ham", "&ANYBHw-ren.Spam"}
    assert user.subjects("&ANYBHw-ren.Spam") == ["hello"]


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("/var/vmail/Example.org/Ann/Maildir", "ann@example.org"),
        ("/var/vmail/example.org/ann", "ann@example.org"),
        ("/var/vmail/example.org/ann@example.org/Maildir", "ann@example.org"),
        ("/home/ann.lee/Maildir", "ann.lee"),
    ],
)
def test_mailbox_names(path, name):
    assert mailbox_name(Path(path)) == name


@pytest.mark.parametrize(
    ("name", "role"),
    [
        ("迷惑メール", "junk"),
        ("İstenmeyen", "junk"),
        ("INBOX.Spam", "junk"),
        ("Junk.2025", "junk"),
        ("Rubbish", "junk"),
        ("Çöp Kutusu", "trash"),
        ("Trash.Junk", "trash"),
        ("Gone", "trash"),
        ("Sent Items", "own"),
        ("Learn.Ham", "learn-ham"),
        ("Learn", "kept"),
        ("Research.Spam", "kept"),
        ("&broken", "kept"),
    ],
)
def test_folder_roles(name, role):
    settings = config.Maildir(other_junk=(".Rubbish",), other_trash=("Gone",))
    assert names.role_of(names.directory_of(name), settings) == role


@given(st.text())
def test_modified_utf_7_goes_both_ways(text):
    assert names.shown_name(names.directory_of(f"é{text}")) == f"é{text}"
