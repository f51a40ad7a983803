"""A private PostgreSQL on loopback, which asks for a password."""

import glob
import itertools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import psycopg

from tests.needs import need_program
from tests.waiting import free_port

PASSWORD = "hush-7c1e9f"


class PostgreSQL:
    def __init__(self, durable=False):
        debian = sorted(glob.glob("/usr/lib/postgresql/*/bin"), reverse=True)
        self._programs = Path(need_program("initdb", *debian)).parent
        self._durable = durable
        self._numbers = itertools.count()
        self._user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
        self.port = free_port()

    def __enter__(self):
        self._home = Path(tempfile.mkdtemp(prefix="filterd-postgresql-"))
        self.data = self._home / "data"
        (self._home / "password").write_text(PASSWORD)
        if self._user:
            shutil.chown(self._home, self._user)
        options = ("-U", "filterd", "-A", "scram-sha-256", "--pwfile=password", "-E", "UTF8")
        self._run("initdb", "--no-sync", "--no-locale", *options)
        self.start()
        return self

    def __exit__(self, *_):
        if (self.data / "postmaster.pid").exists():
            self.stop()
        shutil.rmtree(self._home)

    def _run(self, program, *args):
        command = [self._programs / program, "-D", self.data, *args]
        subprocess.run(command, cwd=self._home, user=self._user, check=True, capture_output=True)

    def start(self):
        settings = f"-p {self.port} -h 127.0.0.1 -k '' -c fsync={'on' if self._durable else 'off'}"
        self._run("pg_ctl", "start", "-w", "-l", "log", "-o", settings)

    def stop(self):
        self._run("pg_ctl", "stop", "-m", "immediate")

    def url(self, name):
        return f"postgresql://filterd:{PASSWORD}@127.0.0.1:{self.port}/{name}"

    def connect(self):
        return psycopg.connect(self.url("postgres"), autocommit=True)

    def new_database(self):
        name = f"site{next(self._numbers)}"
        with self.connect() as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)
