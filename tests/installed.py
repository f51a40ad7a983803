"""Tries a filterd that was installed with no extras: python -m tests.installed PATH/TO/filterd"""

import contextlib
import sys
import tempfile

from tests.servers.daemon import SAMPLES, Daemon, sample, send
from tests.waiting import free_port

with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
    port = free_port()
    settings = f'[smtp]\nlisten = "127.0.0.1:{port}"\ndeliver = "Maildir"'
    with Daemon(folder, settings, command=sys.argv[1:]).train() as daemon:
        send(port, sample("offer.eml"))
        assert daemon.events("message")[0]["action"] != "pass"
        assert daemon.metrics()["filterd_model_ready"] == 1
    mail = ("--spam", SAMPLES / "spam.mbox", "--ham", SAMPLES / "ham.mbox")
    daemon.run("eval", "stream", *mail, "--report", "report.html")
    assert "<svg" in (daemon.folder / "report.html").read_text()
print("The installed filterd works.")
