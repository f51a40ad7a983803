import contextlib
import os
import signal


@contextlib.contextmanager
def held_up(pid):
    """Stop one of the daemon's processes for a while, to see what the others do without it."""
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)
