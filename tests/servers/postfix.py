"""A private Postfix on loopback, running one of the snippets in conf/postfix/.

    with Postfix("after-queue", f"smtp:[127.0.0.1]:{hop.port}") as postfix:
        ...  # filterd listens on postfix.filter_port, and relays to postfix.return_port
        send(postfix.port, raw)

All mail, bounces included, leaves by the given transport.
"""

import grp
import os
import pwd
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from tests.needs import ROOT, need_program, need_root
from tests.waiting import free_port, is_listening, wait_until

MAIN = """
compatibility_level = 3.6
queue_directory = {folder}/queue
data_directory = {folder}/data
maillog_file = {folder}/log
maillog_file_prefixes = {folder}
myhostname = mx.example.org
inet_interfaces = 127.0.0.1
inet_protocols = ipv4
mydestination =
alias_maps =
local_recipient_maps =
default_transport = {transport}
smtp_dns_support_level = disabled
smtpd_peername_lookup = no
smtp_line_length_limit = 0
in_flow_delay = 0
"""

SERVICES = """
pickup    unix  n - n 60 1 pickup
cleanup   unix  n - n - 0 cleanup
qmgr      unix  n - n 300 1 qmgr
rewrite   unix  - - n - - trivial-rewrite
bounce    unix  - - n - 0 bounce
defer     unix  - - n - 0 bounce
trace     unix  - - n - 0 bounce
flush     unix  n - n - 0 flush
proxymap  unix  - - n - - proxymap
smtp      unix  - - n - - smtp
lmtp      unix  - - n - - lmtp
error     unix  - - n - - error
retry     unix  - - n - - error
anvil     unix  - - n - 1 anvil
scache    unix  - - n - 1 scache
postlog   unix-dgram n - n - 1 postlogd
"""

QUEUES = "active bounce corrupt defer deferred flush hold incoming maildrop private saved trace"


class Postfix:
    def __init__(self, snippet, transport, main_config=""):
        self._postconf = need_program("postconf")
        need_root("Postfix's master runs as root")
        self._snippet = (ROOT / "conf/postfix" / f"{snippet}.cf").read_text()
        self._transport, self._main_config = transport, main_config
        self.port, self.filter_port, self.return_port = free_port(), free_port(), free_port()

    @property
    def filterd_config(self):
        listen, relay = f"127.0.0.1:{self.filter_port}", f"127.0.0.1:{self.return_port}"
        return f'[smtp]\nlisten = "{listen}"\nrelay = "{relay}"\n'

    def __enter__(self):
        # Not pytest's folder: Postfix's user cannot enter it, and socket paths must be short.
        self.folder = Path(tempfile.mkdtemp(prefix="postfix-"))
        self.folder.chmod(0o755)
        self._make_queue()
        main = MAIN.format(folder=self.folder, transport=self._transport) + self._main_config
        self._write("main.cf", main)
        self._write("master.cf", self._services())
        daemons = self._run(self._postconf, "-h", "daemon_directory").strip()
        self._process = subprocess.Popen([f"{daemons}/master", "-c", self.folder, "-s"])
        wait_until(lambda: self._process.poll() is not None or is_listening(self.return_port))
        assert self._process.poll() is None, self.log
        return self

    def __exit__(self, failure, *_):
        self._process.terminate()
        self._process.wait()
        if failure:
            print(self.log[-6000:])
        shutil.rmtree(self.folder, ignore_errors=True)

    @property
    def log(self):
        log = self.folder / "log"
        return log.read_text(errors="replace") if log.exists() else ""

    def flush(self):
        """Try the deferred mail again now."""
        self._run(need_program("postqueue"), "-f")

    def _run(self, program, *args):
        return subprocess.check_output([program, "-c", self.folder, *args], text=True)

    def _write(self, name, text):
        (self.folder / name).write_text(text)
        os.utime(self.folder / name, (0, 0))  # Postfix waits for a fresh file to settle

    def _services(self):
        # The test's client is on loopback, but stands for a sender on the Internet.
        public = rf"127.0.0.1:{self.port}\1\n  -o local_header_rewrite_clients="
        ports = {"10025": self.filter_port, "10026": self.return_port}
        text = re.sub("|".join(ports), lambda port: str(ports[port[0]]), self._snippet)
        return re.sub(r"(?m)^smtp( +inet .*)", public, text) + SERVICES

    def _make_queue(self):
        queue, user = self.folder / "queue", pwd.getpwnam("postfix")
        (queue / "pid").mkdir(parents=True)
        for folder in (self.folder / "data", *(queue / name for name in QUEUES.split())):
            folder.mkdir(0o700)
            os.chown(folder, user.pw_uid, user.pw_gid)
        (queue / "public").mkdir(0o710)
        os.chown(queue / "public", user.pw_uid, grp.getgrnam("postdrop").gr_gid)
