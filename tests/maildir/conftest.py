import pytest

from filterd import config
from filterd.maildir.delivery import create_maildir
from tests.maildir.rig import User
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
