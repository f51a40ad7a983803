"""The real daemon, with the real programs that speak spamd and the snippets in conf/."""

import email
import re
import shutil
import smtplib
import subprocess
import tempfile
from pathlib import Path

import pytest

from filterd.mail.message import read_message
from filterd.mail.stamp import stamped_action
from filterd.maildir.names import _USUAL_ROLES, _folded
from tests.needs import ROOT, need_program
from tests.servers.daemon import Daemon, sample, send
from tests.servers.dovecot import Dovecot
from tests.servers.exim import Exim
from tests.smtp.rig import unstamped
from tests.waiting import free_port, wait_until

SPAM, HAM = sample("offer.eml"), sample("meeting.eml")


def start(folder):
    port = free_port()
    daemon = Daemon(folder, f'[spamd]\nlisten = "127.0.0.1:{port}"').train()
    daemon.port = port
    return daemon


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with start(tmp_path_factory.mktemp("daemon")) as daemon:
        yield daemon


def spamc(daemon, raw, *options):
    command = [need_program("spamc"), "-x", "-d", "127.0.0.1", "-p", str(daemon.port), *options]
    done = subprocess.run(command, input=raw, capture_output=True)
    return done.returncode, done.stdout


def test_spamc_pings_checks_and_reports(daemon):
    assert spamc(daemon, b"", "-K") == (0, b"SPAMD/1.5 0\n")
    status, score = spamc(daemon, SPAM, "-c")
    assert (status, float(score.removesuffix(b"/5.0\n")) >= 5) == (1, True)
    assert spamc(daemon, HAM, "-c")[0] == 0
    assert spamc(daemon, SPAM, "-y") == (0, b"FILTERD_QUARANTINE")
    assert spamc(daemon, SPAM, "-r")[1].startswith(b"action=quarantine ")
    assert spamc(daemon, HAM, "-r") == (0, b"")
    assert b"\naction=pass " in spamc(daemon, HAM, "-R")[1]


@pytest.mark.parametrize("options", [(), ("--headers",)])
@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
def test_spamc_gets_the_message_back_stamped(daemon, options, line_end):
    raw = (SPAM + b"\nMore of the offer.\n" * 100_000).replace(b"\n", line_end)
    status, stamped = spamc(daemon, b"X-Spam-Flag: NO" + line_end + raw, "-s", "9000000", *options)
    assert (status, unstamped(stamped) == raw) == (0, True)
    assert f"X-Filterd-Id: {read_message(raw).id}".encode() in stamped[:300]


def test_spamc_teaches_and_takes_it_back(tmp_path):
    false_positives = 'filterd_corrections_total{kind="false_positive"}'
    with start(tmp_path) as daemon:

        def is_spam():
            return spamc(daemon, SPAM, "-c", "-u", "ann")[0] == 1

        assert is_spam()
        assert spamc(daemon, SPAM, "-L", "ham", "-u", "ann")[1].startswith(b"Message successfully")
        wait_until(lambda: not is_spam())
        wait_until(lambda: daemon.metrics()[false_positives] == 1)
        wait_until(lambda: daemon.metrics()["filterd_false_positive_ratio"] > 0)
        assert spamc(daemon, SPAM, "-L", "forget", "-u", "ann")[0] == 0
        wait_until(is_spam)
        wait_until(lambda: daemon.metrics()["filterd_false_positive_ratio"] == 0)


def test_a_unix_socket_serves_across_a_reload(tmp_path):
    with (
        tempfile.TemporaryDirectory() as short,
        Daemon(tmp_path, f'[spamd]\nlisten = "{short}/socket"') as daemon,
    ):
        command = [need_program("spamc"), "-x", "-U", f"{short}/socket"]
        [worker] = daemon.pids("worker")
        assert b"No, not-ready" in subprocess.check_output(command, input=HAM)
        daemon.reload()
        wait_until(lambda: not Path(f"/proc/{worker}").exists())
        assert b"successfully" in subprocess.check_output([*command, "-L", "ham"], input=HAM)


def test_procmail_files_spam_in_junk(daemon, tmp_path):
    need_program("spamc")
    recipe = (ROOT / "conf/procmail/procmailrc").read_text().replace("7830", str(daemon.port))
    (tmp_path / "rc").write_text(f"MAILDIR={tmp_path}\nDEFAULT={tmp_path}/\n{recipe}")
    for raw, folder, action in ((SPAM, ".Junk", "quarantine"), (HAM, ".", "pass")):
        raw = b"From ann@example.com Sat Jan  2 10:00:00 2027\nX-Spam-Flag: YES\n" + raw
        subprocess.run([need_program("procmail"), "-m", tmp_path / "rc"], input=raw, check=True)
        [stored] = [path.read_bytes() for path in (tmp_path / folder).glob("new/*")]
        assert stamped_action(stored) == action
        assert f"X-Filterd-Id: {read_message(stored).id}".encode() in stored


def deliver_through(exim, raw):
    send(exim.port, b"x-spam-flag: YES\nX-Filterd-Action: forged\n" + raw)
    [path] = wait_until(exim.deliveries)
    stored = path.read_bytes()
    path.unlink()
    return stored, email.message_from_bytes(stored)


def test_exim_marks_mail(daemon):
    with Exim(daemon.port) as exim:
        for raw, action, flags in ((SPAM, "quarantine", ["YES"]), (HAM, "pass", None)):
            stored, fields = deliver_through(exim, raw)
            assert fields.get_all("X-Filterd-Action") == [action]
            assert fields.get_all("X-Spam-Flag") == flags
            assert re.fullmatch(r"(Yes|No), score=-?\d+\.\d", fields["X-Spam-Status"])
            assert fields["X-Filterd-Id"] == read_message(stored).id


def test_exim_rejects_past_the_chosen_score(daemon):
    score = float(spamc(daemon, SPAM, "-c")[1].partition(b"/")[0])
    with Exim(daemon.port, reject_at=round(score * 10) - 5) as exim:
        with pytest.raises(smtplib.SMTPDataError, match="Rejected as spam"):
            send(exim.port, SPAM)
        assert deliver_through(exim, HAM)[1]["X-Filterd-Action"] == "pass"


def test_exim_passes_mail_unmarked_while_filterd_is_down():
    with Exim(free_port(), reject_at=97) as exim:
        _, fields = deliver_through(exim, SPAM)
    assert (fields["X-Filterd-Action"], fields["X-Spam-Flag"]) == (None, None)


@pytest.fixture
def mdbox(daemon):
    need_program("spamc")
    with tempfile.TemporaryDirectory() as scripts:
        Path(scripts).chmod(0o755)
        for source in (ROOT / "conf/dovecot").glob("imapsieve-*"):
            copy = Path(shutil.copy(source, scripts))
            copy.write_text(copy.read_text().replace("7830", str(daemon.port)))
        snippet = (ROOT / "conf/dovecot/imapsieve.conf").read_text()
        store = "\nmail_location = mdbox:~/mdbox\n"
        with Dovecot(snippet.replace("/etc/dovecot/filterd", scripts) + store) as dovecot:
            for script in Path(scripts).glob("*.sieve"):
                subprocess.run([need_program("sievec"), "-c", dovecot.config, script], check=True)
            yield dovecot


def test_imapsieve_reports_moves_in_an_mdbox_store_but_not_deletions(daemon, mdbox):
    raw = sample("newsletter.eml")
    mdbox.deliver("ann@example.org", raw)
    imap = mdbox.imap("ann@example.org")
    for folder in ("Trash.old", "&MLQw33ux-", "Archive"):  # the second is Japanese for Trash
        imap.create(folder)

    def move(source, target, verb="MOVE"):
        imap.select(source)
        assert imap.uid(verb, "1:*", target)[0] == "OK"

    move("INBOX", "Junk")
    move("Junk", "Trash.old", "COPY")
    move("Junk", "&MLQw33ux-", "COPY")
    move("Junk", "Archive")
    move("Archive", "INBOX")
    imap.logout()
    wait_until(lambda: len(daemon.events("label")) >= 2)
    assert [
        (event["id"], event["label"], event["mailbox"]) for event in daemon.events("label")
    ] == [(read_message(raw).id, label, "ann@example.org") for label in ("spam", "ham")]
    assert "Error" not in mdbox.log


def test_imapsieve_knows_every_name_for_trash_that_the_watcher_does():
    script = (ROOT / "conf/dovecot/imapsieve-ham.sieve").read_text()
    known = {name for name, role in _USUAL_ROLES.items() if role == "trash"}
    assert known - set(map(_folded, re.findall(r'"([^"]*)"', script))) == set()
