"""What each of the daemon's processes does, until SIGTERM."""

import asyncio
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import closing
from typing import NamedTuple, NoReturn

import structlog
import uvloop

from filterd import metrics, trainer
from filterd.config import Config
from filterd.daemon.monitor import serve_monitoring
from filterd.errors import FilterdError, describe
from filterd.housekeeping import Housekeeper
from filterd.maildir.watcher import watch
from filterd.service import Service
from filterd.smtp.server import serve_smtp
from filterd.spamd.server import serve_spamd
from filterd.store.database import open_database
from filterd.store.outbox import Outbox

log = structlog.get_logger()


class Setting(NamedTuple):
    config: Config
    listeners: Mapping[str, socket.socket]
    crashers: Collection[float]
    adopted_ns: int  # when the config came into force


def worker(setting: Setting) -> None:
    async def serve(service: Service) -> None:
        stopping = asyncio.Event()
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopping.set)
        servers = {"smtp": serve_smtp, "spamd": serve_spamd}
        serving = asyncio.gather(
            *(servers[name](sock, service, stopping) for name, sock in setting.listeners.items())
        )
        while not serving.done():
            metrics.beat()
            await asyncio.wait([serving], timeout=1)
        serving.result()

    sys.setswitchinterval(0.0005)  # or the recorder's thread holds up mail for 5 ms at a time
    with closing(Service(setting.config, setting.crashers)) as service:
        uvloop.run(serve(service))


def watcher(setting: Setting) -> None:
    stopping = threading.Event()
    # From a thread, as the handler may interrupt code that holds the event's own lock.
    signal.signal(signal.SIGTERM, lambda *_: threading.Thread(target=stopping.set).start())
    with closing(Service(setting.config, setting.crashers)) as service:
        watch(service, stopping, metrics.beat, setting.adopted_ns)


def training(setting: Setting) -> None:
    database = open_database(setting.config)
    outbox = Outbox(setting.config.state_dir)
    learner = trainer.Trainer(database, setting.config.state_dir)

    def step() -> None:
        try:
            outbox.drain(database)
        finally:  # a record that the database refuses must not stop all learning
            learner.catch_up()
        database.wait_for_change()

    _repeat("learning", step)


def housekeeping(setting: Setting) -> None:
    os.nice(15)
    housekeeper = Housekeeper(setting.config, open_database(setting.config))

    def step() -> None:
        housekeeper.do_what_is_due()
        time.sleep(1)

    _repeat("housekeeping", step)


def monitor(setting: Setting) -> None:
    serve_monitoring(setting.listeners["metrics"], setting.config)


def _repeat(job: str, step: Callable[[], None]) -> NoReturn:
    """Each failure is logged once, however long it lasts."""
    failure = None
    while True:
        try:
            step()
        except (FilterdError, OSError) as error:
            cause = error.strerror if isinstance(error, OSError) else str(error)
            if cause != failure:
                log.error(f"{job} has stopped, and will be tried again", error=describe(error))
            failure = cause
            time.sleep(0.5)
        else:
            if failure:
                log.info(f"{job} has resumed")
            failure = None
