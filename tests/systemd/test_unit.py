"""The unit by systemd's own checks, and the daemon against what the unit demands and forbids."""

import functools
import os
import re
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from filterd.config import Maildir
from filterd.maildir.delivery import create_maildir
from tests.needs import ROOT, need_program, need_root
from tests.servers.daemon import FILTERD, Daemon, sample, send
from tests.servers.next_hop import NextHop
from tests.waiting import free_port, wait_until

SHIPPED = ROOT / "systemd"


def settings(name, file="filterd.service"):
    return re.findall(rf"(?m)^{name}=(.*)", (SHIPPED / file).read_text())


def analyze(*args):
    command = [need_program("systemd-analyze"), *args]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@pytest.mark.parametrize("drop_in", [None, "vmail.conf", "homes.conf"])
def test_it_verifies_and_is_little_exposed(tmp_path, drop_in):
    unit = tmp_path / "filterd.service"
    text = (SHIPPED / unit.name).read_text()
    unit.write_text(text.replace("/opt/filterd/bin/filterd", f'"{FILTERD}"'))
    if drop_in:
        (tmp_path / "filterd.service.d").mkdir()
        shutil.copy(SHIPPED / drop_in, tmp_path / "filterd.service.d")
    assert "filterd" not in analyze("verify", unit).stderr  # an unknown setting only warns
    report = analyze("security", "--offline=true", unit).stdout
    assert float(re.search(r"exposure level for filterd.service: ([\d.]+)", report)[1]) < 2.5
    assert ("Service process receives ambient" in report) == (drop_in == "homes.conf")


def test_the_sysusers_file_makes_the_units_user(tmp_path):
    (tmp_path / "etc").mkdir()
    command = [need_program("systemd-sysusers"), "--dry-run", f"--root={tmp_path}"]
    done = subprocess.run([*command, SHIPPED / "filterd.sysusers"], capture_output=True, check=True)
    assert re.search(rf"Creating user '?{settings('User')[0]}\b", done.stderr.decode())


def test_notifications(tmp_path):
    name = f"filterd-test-{os.getpid()}"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(f"\0{name}")
        manager.settimeout(60)

        def next_state():
            while (state := manager.recv(4096).decode()) == "WATCHDOG=1":
                pass
            return state

        port = free_port()
        config = f'[smtp]\nlisten = "127.0.0.1:{port}"\ndeliver = "Maildir"'
        with Daemon(tmp_path, config, env={"NOTIFY_SOCKET": f"@{name}"}) as daemon:
            assert manager.recv(4096) == b"READY=1\nSTATUS=Serving"
            assert send(port, sample("meeting.eml")) == {}
            assert [manager.recv(4096) for _ in range(2)] == [b"WATCHDOG=1"] * 2
            for text, status in (("nonsense", "The old config stays: "), (config, "Serving")):
                daemon.configure(text)
                daemon.reload()
                assert re.fullmatch(r"RELOADING=1\nMONOTONIC_USEC=\d+", next_state())
                assert next_state().startswith(f"READY=1\nSTATUS={status}")
            assert daemon.stop() == 0
            assert next_state() == "STOPPING=1"


@functools.cache
def system_calls(name):
    if not name.startswith("@"):
        return {name}
    members = re.findall(r"(?m)^ +(@?[\w-]+)$", analyze("syscall-filter", name).stdout)
    return set().union(*map(system_calls, members))


def forbidden(trace):
    """What the unit would have refused of the calls in strace's output."""
    allowed = set()
    for line in settings("SystemCallFilter"):
        named = set().union(*map(system_calls, line.removeprefix("~").split()))
        allowed = allowed - named if line.startswith("~") else allowed | named
    found = set(re.findall(r"(?m)^\d+ +(\w+)\(", trace)) - allowed
    families = set(re.findall(r" socket(?:pair)?\((\w+)", trace))
    found |= families - set(settings("RestrictAddressFamilies")[0].split())
    # MemoryDenyWriteExecute, and RestrictNamespaces.
    patterns = r"mmap(?=\(.*PROT_WRITE\|PROT_EXEC)|mprotect(?=\(.*PROT_EXEC)|SHM_EXEC|CLONE_NEW\w+"
    return found | set(re.findall(patterns, trace))


def test_the_trace_check_can_fail():
    trace = (
        "1 mount(NULL) = 0\n1 socket(AF_PACKET, SOCK_RAW, 0) = 3\n1 setpriority(0, 0, 15) = 0\n"
        "1 mmap(NULL, 1, PROT_READ|PROT_WRITE|PROT_EXEC) = 0\n1 sched_setaffinity(0) = 0\n"
    )
    assert forbidden(trace) == {"mount", "AF_PACKET", "mmap", "sched_setaffinity"}


def use_a_mailbox(daemon, maildir, owner):
    """Have a delivered message stamped, and then learned from a move to Junk."""
    wait_until(lambda: daemon.events("watching"), 120)
    (draft := maildir / "tmp" / "1.M1.test").write_bytes(sample("meeting.eml"))
    draft.chmod(0o600)
    os.chown(draft, owner, -1)
    received = draft.stat().st_mtime_ns
    draft.rename(maildir / "new" / draft.name)
    wait_until(lambda: any(each["source"] == "maildir" for each in daemon.events("message")))
    [stamped] = maildir.glob("new/*")
    assert b"X-Filterd-Action" in stamped.read_bytes()
    assert (stamped.stat().st_uid, stamped.stat().st_mtime_ns) == (owner, received)
    stamped.rename(maildir / ".Junk" / "cur" / stamped.name)
    wait_until(lambda: daemon.events("label"))


def test_the_daemon_does_nothing_that_the_unit_forbids(tmp_path, postgresql):
    trace, maildir, port = tmp_path / "trace", tmp_path / "Maildir", free_port()
    strace = (need_program("strace"), "--daemonize", "-f", "-qq", "-s0", "-o", str(trace))
    create_maildir(maildir, Maildir())
    with NextHop() as hop:
        # Host names, since looking one up takes calls of its own.
        config = (
            f'[smtp]\nlisten = "localhost:{port}"\nrelay = "localhost:{hop.port}"\n'
            f'[spamd]\nlisten = "127.0.0.1:0"\n[maildir]\npaths = ["{maildir}"]\nfilter = true\n'
        )
        with Daemon(tmp_path, config, (*strace, FILTERD)) as daemon:
            send(port, sample("offer.eml") + b"large enough to be spooled\n" * 9000)
            use_a_mailbox(daemon, maildir, os.geteuid())
            wait_until(lambda: daemon.metrics()["filterd_model_position"])
            url = postgresql.new_database().replace("127.0.0.1", "localhost")
            daemon.configure(f'{config}[store]\nurl = "{url}"')
            daemon.reload()
            wait_until(lambda: len(daemon.pids("monitor")) == 2)
            assert daemon.metrics()["filterd_store_up"]
    text = trace.read_text()
    for sign in ("inotify_add_watch(", "setpriority(", f"htons({postgresql.port})"):
        assert sign in text
    assert not forbidden(text)


def test_the_capabilities_for_homes_are_enough():
    need_root("to run the daemon as one user, on the mailbox of another")
    service_user, owner = 64001, 64002
    [named] = settings("AmbientCapabilities", "homes.conf")
    capabilities = named.lower().replace("cap_", "+").replace(" ", ",")
    command = (
        need_program("setpriv"),
        *(f"--reuid={service_user}", f"--regid={service_user}", "--clear-groups", "--nnp"),
        *(f"--inh-caps={capabilities}", f"--ambient-caps={capabilities}", FILTERD),
    )
    with tempfile.TemporaryDirectory() as name:  # pytest's own is closed to other users
        folder = Path(name)
        os.chown(folder, service_user, service_user)
        maildir = folder / "home" / "Maildir"
        for part in ("", "..", "tmp", "new", "cur"):
            (maildir / part).mkdir(0o700, parents=True, exist_ok=True)
            os.chown(maildir / part, owner, owner)
        config = f'[maildir]\npaths = ["{maildir}"]\nfilter = true'
        with Daemon(folder, config, command, {"PYTHONDONTWRITEBYTECODE": "1"}) as daemon:
            use_a_mailbox(daemon, maildir, owner)
        assert {path.stat().st_uid for path in maildir.rglob("*")} == {owner}
