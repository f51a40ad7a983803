import pytest

from tests.servers.daemon import Daemon


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A state folder that has learned the sample mail."""
    return Daemon(tmp_path_factory.mktemp("trained")).train().state_dir
