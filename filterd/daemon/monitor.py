"""/metrics for Prometheus and /health for probes. No label depends on users or messages."""

import json
import socket
from collections.abc import Iterator, Mapping
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import accumulate

import structlog
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from filterd import metrics
from filterd.config import Config
from filterd.health import Health, examine
from filterd.store.database import Database, open_database
from filterd.store.verdicts import DAY, ErrorRates
from filterd.verdict import ACTIONS, Exemption

log = structlog.get_logger()

RECENT_SECONDS = 300
_RECENT_PROBLEMS: dict[metrics.Problem | Exemption, str] = {
    "unscored": "mail has passed unscored",
    "relay": "the next hop has failed",
    "store": "the database has refused a write",
    "records_dropped": "verdict records were dropped",
    "process_died": "a process died and was replaced",
    "unreadable_file": "a file in a mailbox could not be read",
    "watch_limit": "the inotify watch limit is reached, so some mailboxes are polled",
}


def _gauge(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(f"filterd_{name}", meaning, value)


def _labelled(
    kind: type[CounterMetricFamily | GaugeMetricFamily],
    name: str,
    meaning: str,
    label: str,
    values: Mapping[str, float],
) -> Metric:
    family = kind(f"filterd_{name}", meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family


def _host_counts() -> Iterator[Metric]:
    for name, meaning, label, keys in (
        ("messages", "Messages judged on this host", "action", ACTIONS),
        ("exempt_messages", "Messages passed whatever their score", "reason", metrics.EXEMPTIONS),
        ("problems", "Failures and refusals on this host", "kind", metrics.PROBLEMS),
    ):
        totals = {str(key): metrics.total(key) for key in keys}
        yield _labelled(CounterMetricFamily, name, meaning, label, totals)
    bounds = [*map(str, metrics.LATENCY_BOUNDS), "+Inf"]
    counts = accumulate(metrics.total(f"latency {bucket}") for bucket in range(len(bounds)))
    yield HistogramMetricFamily(
        "filterd_scoring_seconds",
        "Time taken to read and score a message",
        list(zip(bounds, counts, strict=True)),
        metrics.total("latency sum"),
    )


def _model_state(health: Health) -> Iterator[Metric]:
    model = health.model
    yield _gauge("model_ready", "Whether the model can flag mail", bool(model and model.is_ready))
    if model:
        examples = {"spam": model.spam_count, "ham": model.ham_count}
        yield _labelled(GaugeMetricFamily, "model_examples", "Labels learned", "class", examples)
    yield _gauge("model_position", "The last journal entry in the model", health.position)
    yield _gauge("learning_lag_seconds", "Age of the oldest waiting label", health.learning_lag)
    yield _gauge("store_up", "Whether the database answers", health.rates is not None)


def _site_rates(rates: ErrorRates) -> Iterator[Metric]:
    for name, meaning in (
        ("false_positive_ratio", "Flagged messages corrected to ham, over all believed ham"),
        ("false_positive_upper_bound", "95% upper confidence bound of that ratio"),
        ("false_negative_ratio", "Passed messages corrected to spam, over all believed spam"),
        ("expected_false_positives", "Flagged messages that the model expects to be ham"),
        ("false_positives", "Flagged messages corrected to ham"),
    ):
        yield _gauge(name, f"{meaning}, site-wide in the window", getattr(rates, name))
    believed = {"ham": rates.ham, "spam": rates.spam}
    meaning = "Messages by believed class, site-wide in the window"
    yield _labelled(GaugeMetricFamily, "window_messages", meaning, "class", believed)


class Monitor(Collector):
    def __init__(self, config: Config, database: Database) -> None:
        self._config = config
        self._database = database

    def collect(self) -> Iterator[Metric]:
        config, health = self._config, examine(self._config, self._database)
        yield from _host_counts()
        yield from _model_state(health)
        yield _gauge("window_seconds", "Span of the error rates", config.metrics.window_days * DAY)
        if budget := config.false_positive_budget:
            yield _gauge("false_positive_budget", "The ratio that the config allows", budget)
        if health.rates:
            yield from _site_rates(health.rates)
        if health.corrections:
            meaning = "Corrections, site-wide"
            yield _labelled(CounterMetricFamily, "corrections", meaning, "kind", health.corrections)

    def report(self) -> tuple[int, dict[str, object]]:
        """503 only where mail does not flow: a balancer must not drop a host that still works."""
        problems = examine(self._config, self._database).problems + [
            f"in the last {RECENT_SECONDS // 60} minutes {text}"
            for kind, text in _RECENT_PROBLEMS.items()
            if metrics.seconds_since(kind) < RECENT_SECONDS
        ]
        if not metrics.total("serving"):
            return 503, {"status": "down", "problems": ["no process is taking mail", *problems]}
        return 200, {"status": "degraded" if problems else "ok", "problems": problems}


def serve_monitoring(listener: socket.socket, config: Config) -> None:
    monitor = Monitor(config, open_database(config))
    registry = CollectorRegistry()
    registry.register(monitor)

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            if path == "/metrics":
                self._answer(200, CONTENT_TYPE_PLAIN_0_0_4, generate_latest(registry))
            elif path == "/health":
                status, report = monitor.report()
                self._answer(status, "application/json", json.dumps(report).encode() + b"\n")
            else:
                self._answer(404, "text/plain", b"filterd serves /metrics and /health\n")

        def _answer(self, status: int, content_type: str, body: bytes) -> None:
            self.send_response(status)
            self.send_header("Content-Type", content_type)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: object, **__: object) -> None:
            """A scrape is not worth a log line."""

    class Server(ThreadingHTTPServer):
        def handle_error(self, request: object, client_address: object) -> None:
            log.warning("a monitoring request failed", exc_info=True)

    server = Server(listener.getsockname(), Handler, bind_and_activate=False)
    server.socket = listener
    server.serve_forever(poll_interval=60)
