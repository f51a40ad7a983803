import contextlib

import pytest

from filterd.config import Config, Limits, Smtp
from filterd.smtp.server import serve_smtp
from tests.servers.next_hop import NextHop
from tests.smtp.rig import Client, FrontEnd, ScriptedService


@pytest.fixture
def hop():
    with NextHop() as hop:
        yield hop


@pytest.fixture
def pipelines():
    return False


@pytest.fixture
def proxy(hop, tmp_path, pipelines):
    """proxy(...) starts one with those settings, and its connect() gives a greeted client."""
    with contextlib.ExitStack() as stack:

        def start(smtp=None, limits=None, listener=None, **settings):
            smtp = smtp or {}
            smtp = Smtp(**smtp) if "deliver" in smtp else Smtp(relay=hop.address, **smtp)
            settings.setdefault("state_dir", tmp_path)
            config = Config(smtp=smtp, limits=Limits(**limits or {}), **settings)
            server = FrontEnd(serve_smtp, ScriptedService(config), listener)
            stack.callback(server.close)

            def connect():
                client = stack.enter_context(contextlib.closing(Client(server.port, pipelines)))
                if client.greeting.startswith(b"220"):
                    client.offers = client.ask(b"EHLO client.example")
                return client

            server.connect = connect
            return server

        yield start
