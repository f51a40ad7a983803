"""The shipped alerts and dashboard, against a real Prometheus and two daemons on one store."""

import json
import math
import re
import subprocess
import time

import pytest

from tests.monitoring import history
from tests.needs import ROOT, need_program
from tests.servers.daemon import Daemon
from tests.servers.next_hop import NextHop
from tests.servers.prometheus import SHIPPED, Prometheus
from tests.waiting import wait_until

RULES = (SHIPPED / "alerts.yml").read_text()
PANELS = json.loads((ROOT / "conf/grafana/filterd.json").read_text())["panels"]


def test_the_rules_pass_their_unit_tests():
    promtool = need_program("promtool")
    subprocess.run([promtool, "check", "config", "prometheus.yml"], cwd=SHIPPED, check=True)
    subprocess.run([promtool, "test", "rules", "alerts_test.yml"], cwd=SHIPPED, check=True)
    tested = re.findall(r"alertname: (\w+)", (SHIPPED / "alerts_test.yml").read_text())
    assert set(tested) == set(re.findall(r"- alert: (\w+)", RULES))


def test_two_hosts_on_the_dashboard_and_in_the_alerts(tmp_path, postgresql):
    common = f'false_positive_budget = 0.01\n[store]\nurl = "{postgresql.new_database()}"\n'
    with NextHop() as hop:
        ports, configs = zip(history.proxy(hop), history.proxy(hop), strict=True)
        one = Daemon(tmp_path / "one", common + configs[0])
        two = Daemon(tmp_path / "two", common + configs[1])
        with Prometheus(tmp_path / "prometheus", [one, two]) as prometheus, one.train(), two:
            wait_until(lambda: prometheus.query("sum(filterd_model_ready)") == {"": 2})
            history.send_mail(one, ports)
            history.correct(two)
            wait_until(lambda: prometheus.query("min(filterd_false_positives)") == {"": 3})
            check_dashboard(prometheus)
            check_alerts(prometheus)


def check_dashboard(prometheus):
    now, shown = time.time(), {}

    def run(expression):
        expression = expression.replace("$instance", ".*").replace("$__rate_interval", "5m")
        return prometheus.query(expression, time=now)

    for panel in PANELS:
        for target in panel["targets"]:
            values = shown[panel["title"], target["legendFormat"]] = run(target["expr"])
            assert values and all(map(math.isfinite, values.values())), target
            if "$instance" in target["expr"]:
                continue
            # A site-wide figure must be what one host alone would show.
            alone = [
                run(target["expr"].replace('"filterd"', f'"filterd", instance="{host}"'))
                for host in prometheus.targets
            ]
            for key, value in values.items():
                assert value in [each[key] for each in alone], target

    assert shown["False-positive ratio", "ratio"] == {"": history.FALSE_POSITIVE_RATIO}
    assert shown["False-negative ratio", "ratio"] == {"": history.FALSE_NEGATIVE_RATIO}
    assert shown["Messages in the window", "messages"] == {"": 11}
    assert shown["False-positive ratio and its bound", "budget"] == {"": 0.01}
    assert shown["Corrections in the last hour", "{{kind}}"]["false_positive"] > 0
    assert shown["Messages a second", "{{action}}"]["pass"] > 0
    assert run("sum(filterd_messages_total)") == {"": 11}


def check_alerts(prometheus):
    # promtool's series are made up, so a misspelt name would pass there.
    for selector in set(re.findall(r"\b(?:filterd_\w+(?:\{.*?\})?|up\{.*?\})", RULES)):
        assert len(prometheus.query(selector)) == 2, selector

    def pending():
        alerts = prometheus.get("alerts")["alerts"]
        return {each["labels"]["alertname"] for each in alerts} == {
            "FilterdFalsePositivesOverBudget"
        } and alerts

    [alert] = wait_until(pending)
    assert float(alert["value"]) == pytest.approx(history.FALSE_POSITIVE_RATIO)
