from contextlib import closing

import pytest

from filterd.config import Config, Store
from filterd.store.database import open_database


@pytest.fixture(params=["sqlite", "postgresql"])
def config(request, tmp_path):
    is_shared = request.param == "postgresql"
    url = request.getfixturevalue("postgresql").new_database() if is_shared else None
    return Config(state_dir=tmp_path / "state", store=Store(url=url))


@pytest.fixture
def database(config):
    with closing(open_database(config)) as opened:
        yield opened
