"""A private Prometheus on loopback, with the shipped config, scraping the given daemons."""

import json
import shutil
import subprocess
import urllib.parse
import urllib.request
from pathlib import Path

from tests.needs import ROOT, need_program
from tests.waiting import free_port, is_listening, wait_until

SHIPPED = ROOT / "conf/prometheus"


class Prometheus:
    def __init__(self, folder, daemons):
        self._program = need_program("prometheus")
        self._folder = Path(shutil.copytree(SHIPPED, folder))
        self.targets = [f"127.0.0.1:{daemon.metrics_port}" for daemon in daemons]
        self.port = free_port()

    def __enter__(self):
        config = self._folder / "prometheus.yml"
        text = config.read_text().replace('["127.0.0.1:9725"]', json.dumps(self.targets))
        assert self.targets[0] in text
        config.write_text(text + "global: {scrape_interval: 1s, evaluation_interval: 1s}\n")
        log = self._folder / "log"
        command = [
            self._program,
            f"--config.file={config}",
            f"--storage.tsdb.path={self._folder}/data",
            f"--web.listen-address=127.0.0.1:{self.port}",
        ]
        with log.open("wb") as file:
            self._process = subprocess.Popen(command, stderr=file)
        wait_until(lambda: self._process.poll() is not None or "is ready" in log.read_text())
        assert is_listening(self.port), log.read_text()
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()

    def get(self, path, **parameters):
        url = f"http://127.0.0.1:{self.port}/api/v1/{path}?{urllib.parse.urlencode(parameters)}"
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as response:
            return json.load(response)["data"]

    def query(self, expression, **parameters):
        """Each series' value, by the values of its labels but for its name and job."""
        return {
            ",".join(
                value for name, value in each["metric"].items() if name not in ("__name__", "job")
            ): float(each["value"][1])
            for each in self.get("query", query=expression, **parameters)["result"]
        }
