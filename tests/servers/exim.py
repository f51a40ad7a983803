"""Debian's exim4-daemon-heavy, running the snippet in conf/exim/ and delivering to a maildir.

Its package conflicts with Postfix's, so it is not installed. FILTERD_EXIM names the folder where
it was unpacked, with the libraries that it needs and libnss-wrapper; see .ci/run.
"""

import os
import pwd
import shutil
import subprocess
import tempfile
from pathlib import Path

from tests.needs import ROOT, missing, need_root
from tests.waiting import free_port, is_listening, wait_until

CONFIG = """
{main}
# Or Exim would run itself again to regain root, and lose its library path.
deliver_drop_privilege
primary_hostname = mx.example.org
spool_directory = {folder}/spool
log_file_path = {folder}/spool/%slog
local_interfaces = 127.0.0.1
tls_advertise_hosts =
keep_environment = ^LD_ : ^NSS_WRAPPER_
acl_smtp_rcpt = accept
acl_smtp_data = check_data

begin acl
check_data:
{acl}
  accept

begin routers
everyone:
  driver = accept
  transport = maildir

begin transports
maildir:
  driver = appendfile
  directory = {folder}/spool/Maildir
  maildir_format
  user = Debian-exim
"""


class Exim:
    """With reject_at, in tenths of a point, the snippet's commented-out "deny" is in force."""

    def __init__(self, spamd_port, reject_at=None):
        self._unpacked = Path(os.environ.get("FILTERD_EXIM") or missing("FILTERD_EXIM is not set"))
        need_root("Exim changes to its own user")
        snippet = (ROOT / "conf/exim/filterd.conf").read_text().replace("7830", str(spamd_port))
        if reject_at:
            snippet = snippet.replace("{97}", f"{{{reject_at}}}")
            snippet = snippet.replace("  # deny ", "  deny ").replace("  #       ", "  ")
        self._main, _, self._acl = snippet.partition("# At the start of the ACL")
        self.program = self._unpacked / "usr/sbin/exim4"
        self.port = free_port()

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="exim-"))
        self.folder.chmod(0o755)
        user = pwd.getpwnam("nobody")
        (self.folder / "spool").mkdir()
        os.chown(self.folder / "spool", user.pw_uid, user.pw_gid)
        config = self.folder / "exim.conf"
        config.write_text(CONFIG.format(main=self._main, acl="#" + self._acl, **vars(self)))
        command = [self.program, "-C", config, "-bdf", "-oX", str(self.port)]
        self._process = subprocess.Popen(command, env=self._environment(user))
        wait_until(lambda: self._process.poll() is not None or is_listening(self.port))
        assert self._process.poll() is None, self.log
        return self

    def __exit__(self, failure, *_):
        self._process.terminate()
        self._process.wait()
        if failure:
            print(self.log)
        shutil.rmtree(self.folder, ignore_errors=True)

    def _environment(self, user):
        """Exim insists on a user named Debian-exim, which only this process is shown."""
        passwd, group = self.folder / "passwd", self.folder / "group"
        passwd.write_text(
            f"root:x:0:0::/:/bin/sh\nDebian-exim:x:{user.pw_uid}:{user.pw_gid}::/:/\n"
        )
        group.write_text(f"root:x:0:\nDebian-exim:x:{user.pw_gid}:\n")
        libraries = self._unpacked / "usr/lib"
        [wrapper] = libraries.glob("*/libnss_wrapper.so")
        return {
            "LD_LIBRARY_PATH": f"{libraries}:{wrapper.parent}",
            "LD_PRELOAD": str(wrapper),
            "NSS_WRAPPER_PASSWD": str(passwd),
            "NSS_WRAPPER_GROUP": str(group),
        }

    @property
    def log(self):
        return "".join(
            path.read_text() for path in self.folder.glob("spool/*log") if path.is_file()
        )

    def deliveries(self):
        return list(self.folder.glob("spool/Maildir/new/*"))
