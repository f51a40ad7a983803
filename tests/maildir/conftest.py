import pytest

from filterd import config
from filterd.maildir import mailbox, watcher
from filterd.maildir.delivery import create_maildir
from tests.maildir.rig import User, Watcher
from tests.servers.dovecot import Dovecot


@pytest.fixture(scope="package")
def dovecot():
    with Dovecot() as server:
        yield server


@pytest.fixture
def user(dovecot):
    user = User(dovecot)
    yield user
    user.imap.logout()
    assert "Error" not in dovecot.log


@pytest.fixture
def root(tmp_path):
    create_maildir(tmp_path / "ann" / "Maildir", config.Maildir())
    return tmp_path / "ann" / "Maildir"


@pytest.fixture
def quick_retries(monkeypatch):
    monkeypatch.setattr(mailbox, "RETRY_SECONDS", 0.05)
    monkeypatch.setattr(watcher, "RETRY_SECONDS", 0.05)


@pytest.fixture
def running(tmp_path, root):
    with Watcher(tmp_path, tmp_path / "*" / "Maildir", filter=True) as running:
        yield running
