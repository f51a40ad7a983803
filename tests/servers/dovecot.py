"""A private Dovecot on loopback, with IMAP and LMTP, running the snippets in conf/dovecot/.

    with Dovecot(extra_config) as dovecot:
        dovecot.deliver("ann@example.org", raw)     # or any LMTP client, on dovecot.lmtp_port
        dovecot.imap("ann@example.org").select("Junk")

Any user@domain exists. Under root, the mail belongs to another user, as on a real server.
"""

import grp
import imaplib
import os
import pwd
import re
import shutil
import smtplib
import subprocess
import tempfile
from pathlib import Path

from tests.needs import ROOT, need_program
from tests.waiting import free_port, is_listening, wait_until

PASSWORD = "secret"

CONFIG = """
base_dir = {folder}/run
state_dir = {folder}/state
log_path = {folder}/log
protocols = imap lmtp
listen = 127.0.0.1
ssl = no
disable_plaintext_auth = no
postmaster_address = postmaster@example.org
first_valid_uid = 1
mail_location = maildir:~/Maildir
mail_fsync = never
passdb {{
  driver = static
  args = password={password}
}}
userdb {{
  driver = static
  args = uid={uid} gid={gid} home={folder}/mail/%d/%n allow_all_users=yes
}}
service imap-login {{
  chroot =
  inet_listener imap {{
    port = {imap_port}
  }}
}}
service lmtp {{
  inet_listener lmtp {{
    port = {lmtp_port}
  }}
}}
service anvil {{
  chroot =
}}
"""

WITHOUT_ROOT = """
default_login_user = {user}
default_internal_user = {user}
default_internal_group = {group}
"""


class Dovecot:
    def __init__(self, extra_config=""):
        self._program = need_program("dovecot")
        self._sievec = need_program("sievec")
        self._extra_config = extra_config
        self.owner = pwd.getpwnam("nobody") if os.geteuid() == 0 else pwd.getpwuid(os.geteuid())
        self.imap_port, self.lmtp_port = free_port(), free_port()

    def __enter__(self):
        # Not pytest's folder: the mail's owner cannot enter it, and socket paths must be short.
        self.folder = Path(tempfile.mkdtemp(prefix="dovecot-"))
        self.folder.chmod(0o755)
        self.config = self.folder / "dovecot.conf"
        self.maildir_pattern = f"{self.folder}/mail/*/*/Maildir"
        (self.folder / "mail").mkdir()
        os.chown(self.folder / "mail", self.owner.pw_uid, self.owner.pw_gid)
        self.config.write_text(self._config_text())
        script = shutil.copy(ROOT / "conf/dovecot/junk.sieve", self.folder)
        subprocess.run([self._sievec, "-c", self.config, script], check=True)
        self._process = subprocess.Popen([self._program, "-F", "-c", self.config])
        wait_until(lambda: self._process.poll() is not None or is_listening(self.lmtp_port))
        assert self._process.poll() is None, self.log
        return self

    def __exit__(self, *_):
        self._process.terminate()
        self._process.wait()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _config_text(self):
        owner = self.owner
        text = CONFIG.format(password=PASSWORD, uid=owner.pw_uid, gid=owner.pw_gid, **vars(self))
        if os.geteuid() != 0:
            text += WITHOUT_ROOT.format(user=owner.pw_name, group=grp.getgrgid(owner.pw_gid)[0])
        shipped = (ROOT / "conf/dovecot/90-filterd.conf").read_text()
        return text + shipped.replace("/etc/dovecot/filterd", str(self.folder)) + self._extra_config

    @property
    def log(self):
        log = self.folder / "log"
        return log.read_text(errors="replace") if log.exists() else ""

    def maildir(self, address):
        user, domain = address.split("@")
        return self.folder / "mail" / domain / user / "Maildir"

    def imap(self, address):
        client = imaplib.IMAP4("127.0.0.1", self.imap_port, timeout=30)
        client.login(address, PASSWORD)
        return client

    def deliver(self, address, raw):
        with smtplib.LMTP("127.0.0.1", self.lmtp_port, "localhost", timeout=30) as client:
            client.sendmail("sender@example.net", address, re.sub(rb"\r?\n", b"\r\n", raw))
