import functools

import pytest
from hypothesis import settings

from tests.needs import unpack_corpus
from tests.servers.postgresql import PostgreSQL

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    """corpus(name) is the folder of that shared corpus, unpacked once a run."""
    folder = tmp_path_factory.mktemp("corpora")
    return functools.cache(lambda name: unpack_corpus(name, folder))


@pytest.fixture(scope="session")
def postgresql():
    with PostgreSQL() as server:
        yield server
