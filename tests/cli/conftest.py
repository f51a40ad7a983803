import logging
import sys
from typing import NamedTuple

import pytest
import structlog

from filterd.cli.main import main
from tests.servers.daemon import SAMPLES, Daemon


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def site(tmp_path):
    return Daemon(tmp_path)


@pytest.fixture
def filterd(site, monkeypatch, capfd):
    """Runs a command on the site's config, in this process to save its start-up time."""

    def run(*args):
        monkeypatch.setattr(sys, "argv", ["filterd", *map(str, args)])
        try:
            status = main()
        except SystemExit as stop:
            status = stop.code or 0
        return Outcome(status, *capfd.readouterr())

    monkeypatch.setenv("FILTERD_CONFIG", str(site.config))
    monkeypatch.setattr(logging.root, "handlers", [])
    yield run
    structlog.reset_defaults()


@pytest.fixture
def trained(filterd):
    assert not filterd(
        "train", "--spam", SAMPLES / "spam.mbox", "--ham", SAMPLES / "ham.mbox"
    ).status
    return filterd
