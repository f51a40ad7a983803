"""The installed `filterd` command, and its daemon on loopback with private state."""

import json
import os
import signal
import smtplib
import subprocess
import sys
import urllib.request
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from tests.needs import ROOT
from tests.waiting import free_port, wait_until

FILTERD = str(Path(sys.executable).with_name("filterd"))
SAMPLES = ROOT / "samples"


def sample(name):
    return (SAMPLES / name).read_bytes()


class Daemon:
    """config_text is all but state_dir and [metrics]. `with` starts and stops the daemon."""

    def __init__(self, folder, config_text="", command=(FILTERD,), env=None):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.state_dir = self.folder / "state"
        self.config = self.folder / "filterd.toml"
        self.metrics_port = free_port()
        self.process = None
        self._command = command
        self._env = {**os.environ, **(env or {})}
        self._log_path = self.folder / "filterd.log"
        self._log_path.touch()
        self.configure(config_text)

    def configure(self, config_text):
        self.config.write_text(
            f'state_dir = "{self.state_dir}"\n{config_text}\n'
            f'[metrics]\nlisten = "127.0.0.1:{self.metrics_port}"\n'
        )

    def run(self, *args, check=True, stdin=None):
        """Run a filterd command on this daemon's config."""
        done = subprocess.run(
            [*self._command, *map(str, args), "--config", str(self.config)],
            input=stdin,
            capture_output=True,
            env=self._env,
        )
        done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
        assert not (check and done.returncode), done.stderr
        return done

    def train(self, spam=SAMPLES / "spam.mbox", ham=SAMPLES / "ham.mbox"):
        self.run("train", "--spam", spam, "--ham", ham)
        return self

    def score(self, raw, *options):
        return json.loads(self.run("score", "--json", "-", *options, stdin=raw).stdout)

    def start(self):
        starts = len(self.events("ready"))
        with self._log_path.open("ab") as log:
            command = [*self._command, "serve", "--config", str(self.config)]
            self.process = subprocess.Popen(command, stdout=log, stderr=log, env=self._env)
        wait_until(lambda: self.process.poll() is not None or len(self.events("ready")) > starts)
        assert self.process.poll() is None, self.log
        return self

    def stop(self, signal_number=signal.SIGTERM):
        self.process.send_signal(signal_number)
        return self.process.wait(90)

    def reload(self):
        self.process.send_signal(signal.SIGHUP)

    def __enter__(self):
        return self.start()

    def __exit__(self, failure, *_):
        self.stop()
        if failure:
            print(self.log[-6000:])

    @property
    def log(self):
        return self._log_path.read_text()

    def events(self, name):
        lines = self.log.split("\n")[:-1]
        return [
            json.loads(line)
            for line in lines
            if line.startswith("{") and f'"event": "{name}"' in line
        ]

    def pids(self, role):
        """The processes started for a role, oldest first: worker, watcher, training, housekeeping
        or monitor."""
        return [event["pid"] for event in self.events("started a process") if event["role"] == role]

    def get(self, path):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://127.0.0.1:{self.metrics_port}{path}", timeout=60) as response:
            return response.read().decode()

    def metrics(self):
        """Each sample by name, as in 'filterd_messages_total{action="tag"}'."""
        found = {}
        for family in text_string_to_metric_families(self.get("/metrics")):
            for each in family.samples:
                labels = ",".join(f'{name}="{value}"' for name, value in each.labels.items())
                found[f"{each.name}{{{labels}}}" if labels else each.name] = each.value
        return found


def send(port, raw, recipients=("user@example.org",), sender="sender@example.net"):
    with smtplib.SMTP("127.0.0.1", port, local_hostname="client.example", timeout=60) as client:
        return client.sendmail(
            sender, recipients, raw.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n")
        )
