"""Several daemons on one PostgreSQL."""

import signal
from contextlib import ExitStack

import pytest

from filterd.store import snapshot
from tests.servers.daemon import SAMPLES, Daemon, sample, send
from tests.servers.postgresql import PASSWORD, PostgreSQL
from tests.waiting import free_port, wait_until

NEWSLETTER = sample("newsletter.eml")


class Host(Daemon):
    def __init__(self, folder, url):
        self.port = free_port()
        smtp = f'[smtp]\nlisten = "127.0.0.1:{self.port}"\ndeliver = "Maildir"\n'
        super().__init__(folder, smtp + (f'[store]\nurl = "{url}"' if url else ""))

    def flags(self, raw):
        send(self.port, raw)
        return self.events("message")[-1]["action"] != "pass"

    def correct_to_ham(self, raw):
        folder = self.folder / "Maildir" / ".Learn.Ham"
        (folder / "tmp" / "wanted").write_bytes(raw)
        (folder / "tmp" / "wanted").rename(folder / "new" / "wanted")

    def has_learned(self, ham):
        return self.metrics().get('filterd_model_examples{class="ham"}') == ham

    def model(self):
        return (self.state_dir / snapshot.FILE_NAME).read_bytes()


def test_hosts_share_one_filter_and_outlast_the_database(tmp_path):
    with PostgreSQL() as server, ExitStack() as running:
        url = server.new_database()
        mx, imap, newcomer = (Host(tmp_path / name, url) for name in ("mx", "imap", "newcomer"))
        for host in (mx, imap):
            running.enter_context(host)
        imap.train()
        wait_until(lambda: mx.has_learned(15))
        assert mx.flags(NEWSLETTER)
        assert not mx.flags(sample("meeting.eml"))
        wait_until(lambda: imap.metrics()['filterd_window_messages{class="ham"}'] == 1)

        server.stop()
        mx.stop(signal.SIGKILL)
        mx.start()
        assert mx.flags(sample("offer.eml"))
        assert mx.metrics()["filterd_store_up"] == 0
        imap.correct_to_ham(NEWSLETTER)
        wait_until(lambda: imap.events("label"))
        shown = [mx.run(command, check=False) for command in ("status", "check")]
        assert all("refused" in done.stdout for done in shown)

        server.start()
        running.enter_context(newcomer)
        for host in (mx, imap, newcomer):
            wait_until(lambda host=host: host.has_learned(16))
            wait_until(
                lambda host=host: host.metrics().get('filterd_window_messages{class="spam"}') == 1
            )
            assert host.metrics()["filterd_false_positive_ratio"] == 0.5
        assert mx.model() == imap.model() == newcomer.model()
        assert not newcomer.flags(NEWSLETTER)
        texts = [
            mx.log,
            imap.log,
            mx.get("/health"),
            *(done.stdout + done.stderr for done in shown),
        ]
        assert PASSWORD not in "".join(texts)


def test_one_command_moves_sqlite_into_postgresql(tmp_path, postgresql):
    with Host(tmp_path / "old", None).train() as old:
        assert old.flags(NEWSLETTER)
    old.run("train", "--ham", SAMPLES / "newsletter.eml")
    before = old.score(sample("offer.eml"))
    url = postgresql.new_database()
    moved = Host(tmp_path / "old", url)
    assert "31 journal entries, 1 verdicts" in moved.run("migrate").stdout
    assert "is in use" in moved.run("migrate", check=False).stderr
    newcomer = Host(tmp_path / "new", url)
    assert newcomer.score(sample("offer.eml")) == before
    assert "1 of 1 ham" in newcomer.run("status").stdout


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://filterd:wrong-SECRET@127.0.0.1:{port}/postgres",
        "postgresql://filterd:a@SECRET@127.0.0.1:{port}/postgres",
        "postgresql://filterd@127.0.0.1:{port}/postgres?password=SECRET",
        "postgresql://filterd:SECRET/postgres",
    ],
)
def test_no_error_shows_the_password(tmp_path, postgresql, url):
    done = Host(tmp_path, url.format(port=postgresql.port)).run("model", "list", check=False)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "SECRET" not in done.stderr
