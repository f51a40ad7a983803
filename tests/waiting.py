"""Ports and patience for tests that run real servers."""

import contextlib
import itertools
import os
import socket
import time

import psutil

# Below the ports that the kernel gives to outgoing connections, one of which could take a port
# before its server does. Each test process keeps to a range of its own.
_FIRST_PORT = 12_000 + os.getpid() % 40 * 500
_ports = itertools.cycle(range(_FIRST_PORT, _FIRST_PORT + 500))


def free_port():
    for port in itertools.islice(_ports, 500):
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise AssertionError("no free port")


def wait_until(condition, seconds=30):
    """The first true value of condition(). The limit only ends a hang; it measures nothing."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        time.sleep(0.02)
    return value


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def is_alive(process):
    try:
        # Its main thread may be a zombie while the others still hold its sockets.
        return process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
    except psutil.NoSuchProcess:
        return False
