"""Starts the daemon's processes, replaces one that dies or hangs, and answers signals.

SIGTERM lets mail in hand finish. SIGHUP replaces every process with one on the new config, or
changes nothing if that config is wrong. The supervisor has no threads, so it can fork at any time.
"""

import ctypes
import gc
import math
import multiprocessing
import os
import signal
import socket
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from pathlib import Path

import structlog

from filterd import metrics
from filterd.config import Config, load_config
from filterd.daemon import roles
from filterd.daemon.listeners import Listeners
from filterd.errors import FilterdError, describe
from filterd.health import advice, model_problem
from filterd.maildir.delivery import create_maildir
from filterd.store.files import DAEMON_LOCK, locked
from filterd.text import printable

log = structlog.get_logger()

Role = Callable[[roles.Setting], None]

DRAIN_SECONDS = 60
_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_SOCKETS: dict[Role, tuple[str, ...]] = {
    roles.worker: ("smtp", "spamd"),
    roles.monitor: ("metrics",),
}
# How long past the scoring limit a process may show no sign of life, or stay on one message.
_SILENCE_SECONDS: dict[Role, float] = {roles.worker: 15, roles.watcher: 300}
_OVERRUN_SECONDS = 2
_PR_SET_PDEATHSIG = 1


@dataclass
class Child:
    role: Role
    process: BaseProcess
    row: int
    started: float
    stop_by: float = math.inf
    last_seen_at: tuple[float, float] = (0, 0)  # the message in hand, and the time spent on others
    stuck_since: float = math.inf

    def hangs(self, now: float, scoring_seconds: float) -> bool:
        """A process cannot interrupt its own C code, so the scoring limit needs this backstop."""
        place = metrics.by_row("scoring")[self.row], metrics.by_row("latency sum")[self.row]
        if place != self.last_seen_at:
            self.last_seen_at, self.stuck_since = place, now if place[0] else math.inf
        silence = now - max(self.started, metrics.by_row("heartbeat")[self.row])
        return (
            now > self.stop_by
            or now - self.stuck_since > scoring_seconds + _OVERRUN_SECONDS
            or silence > scoring_seconds + _SILENCE_SECONDS.get(self.role, math.inf)
        )


def _tell_systemd(state: str) -> None:
    """sd_notify(3): one datagram, to an abstract socket if the name starts with @."""
    if name := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel, suppress(OSError):
            address = "\0" + name[1:] if name.startswith("@") else name
            channel.sendto(state.encode(), socket.MSG_DONTWAIT, address)


def _wanted_roles(config: Config) -> Counter[Role]:
    wanted = Counter[Role]([roles.training, roles.housekeeping, roles.monitor])
    if config.smtp or config.spamd:
        wanted[roles.worker] = config.workers
    if config.maildir.paths or (config.smtp and config.smtp.deliver):
        wanted[roles.watcher] = 1
    return wanted


def serve(config: Config, config_path: Path | None) -> None:
    for _ in range(30):  # a killed daemon's processes take a moment to follow it
        with locked(config.state_dir / DAEMON_LOCK, wait=False) as is_held:
            if is_held:
                return Supervisor(config, config_path).run()
        time.sleep(0.1)
    raise FilterdError(f"another filterd is already serving from {config.state_dir}")


class Supervisor:
    def __init__(self, config: Config, config_path: Path | None) -> None:
        self._config_path = config_path
        self._listeners = Listeners()
        self._children: list[Child] = []
        self._crashes: Counter[float] = Counter()
        self._not_before: dict[Role, float] = {}
        self._adopt(config)

    def run(self) -> None:
        wake, alarm = socket.socketpair()
        alarm.setblocking(False)
        signal.set_wakeup_fd(alarm.fileno())
        for number in _SIGNALS:
            signal.signal(number, lambda *_: None)  # it arrives through the wake-up socket
        gc.freeze()  # so that the children's collectors leave the shared pages alone
        self._start_missing()
        self._announce("ready")
        while True:
            ready = wait([wake, *(child.process.sentinel for child in self._children)], timeout=1)
            signals = set(wake.recv(64)) if wake in ready else set()
            if signals - {signal.SIGHUP}:
                return self._shut_down()
            if signals:
                self._reload()
            self._tend()
            self._start_missing()

    def _adopt(self, config: Config) -> None:
        if config.smtp and config.smtp.deliver:
            create_maildir(config.smtp.deliver, config.maildir)
        self._listeners.adopt(config)
        self._config, self._adopted_ns = config, time.time_ns()

    def _announce(self, event: str) -> None:
        config, places = self._config, self._listeners.bound()
        places["metrics"] = f"http://{places['metrics']}/metrics"
        if config.smtp:
            places["next_hop"] = config.smtp.relay or str(config.smtp.deliver)
        log.info(event, **places, watching=list(config.maildir.paths), state=str(config.state_dir))
        for warning in filter(None, [model_problem(config), *advice(config)]):
            log.warning(warning)
        _tell_systemd("READY=1\nSTATUS=Serving")

    def _reload(self) -> None:
        _tell_systemd(f"RELOADING=1\nMONOTONIC_USEC={time.monotonic_ns() // 1000}")
        try:
            config = load_config(self._config_path)
            if config.state_dir != self._config.state_dir:
                raise FilterdError("a new state_dir needs a restart")
            self._adopt(config)
        except (FilterdError, OSError) as error:
            log.error("the old config stays", error=describe(error))
            _tell_systemd(f"READY=1\nSTATUS=The old config stays: {printable(describe(error))}")
            return
        self._stop_children()
        self._announce("reloaded")

    def _shut_down(self) -> None:
        _tell_systemd("STOPPING=1")
        self._listeners.keep_only()
        self._stop_children()
        while self._children:
            wait([child.process.sentinel for child in self._children], timeout=1)
            self._tend()
        log.info("stopped")

    def _stop_children(self) -> None:
        for child in self._children:
            child.stop_by = min(child.stop_by, time.monotonic() + DRAIN_SECONDS)
            child.process.terminate()

    def _tend(self) -> None:
        _tell_systemd("WATCHDOG=1")
        now = time.monotonic()
        for child in list(self._children):
            if not child.process.is_alive():
                self._bury(child)
            elif child.hangs(now, self._config.limits.scoring_seconds):
                log.error("ending a process that hangs", role=child.role.__name__)
                child.process.kill()
                child.process.join(1)

    def _bury(self, child: Child) -> None:
        self._children.remove(child)
        scoring = metrics.by_row("scoring")
        if scoring[child.row]:
            self._crashes[scoring[child.row]] += 1
        scoring[child.row] = metrics.by_row("serving")[child.row] = 0
        if child.stop_by == math.inf:
            metrics.count_problem("process_died")
            log.error("a process died", role=child.role.__name__, status=child.process.exitcode)
            self._not_before[child.role] = child.started + 1  # lest one that cannot start spin
        child.process.close()

    def _start_missing(self) -> None:
        # New workers start while old ones drain; of any other role, only one may run.
        running = Counter(
            child.role
            for child in self._children
            if child.stop_by == math.inf or child.role is not roles.worker
        )
        for role in (_wanted_roles(self._config) - running).elements():
            free_rows = set(range(1, metrics.ROWS)) - {child.row for child in self._children}
            if free_rows and time.monotonic() > self._not_before.get(role, 0):
                self._start(role, min(free_rows))

    def _start(self, role: Role, row: int) -> None:
        process = multiprocessing.get_context("fork").Process(target=self._be, args=(role, row))
        signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)  # until the child has its own handlers
        try:
            process.start()
        except OSError as error:  # short of memory or processes; those that run must go on
            log.error("cannot start a process", role=role.__name__, error=describe(error))
            self._not_before[role] = time.monotonic() + 1
            return
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, _SIGNALS)
        self._children.append(Child(role, process, row, time.monotonic()))
        metrics.by_row("serving")[row] = role in _SILENCE_SECONDS
        log.info("started a process", role=role.__name__, pid=process.pid)

    def _be(self, role: Role, row: int) -> None:
        signal.set_wakeup_fd(-1)
        for number in _SIGNALS:
            signal.signal(number, signal.SIG_DFL if number == signal.SIGTERM else signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _SIGNALS)
        _die_with_supervisor()
        metrics.use_row(row)
        self._listeners.keep_only(*_SOCKETS.get(role, ()))
        crashers = {checksum for checksum, count in self._crashes.items() if count > 1}
        try:
            role(roles.Setting(self._config, self._listeners.sockets, crashers, self._adopted_ns))
        except Exception:
            log.exception("a process failed", role=role.__name__)
            os._exit(1)


def _die_with_supervisor() -> None:
    """By the kernel's hand, since a process that hangs would keep the sockets and the lock."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    supervisor = multiprocessing.parent_process()
    if supervisor and supervisor.pid != os.getppid():  # it died before that call
        os._exit(1)
