"""Long work that is shared among processes gives what one process would."""

import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from filterd.cli import cores
from filterd.errors import FilterdError
from tests.servers.daemon import SAMPLES
from tests.waiting import is_alive, wait_until


@pytest.fixture
def shared(monkeypatch):
    """Shares all but the first batch, on any machine."""

    def share():
        monkeypatch.setattr(cores, "BATCHES_ALONE", 1)
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1})
        monkeypatch.setattr("filterd.cli.messages._BATCH_MESSAGES", 4)
        monkeypatch.setattr("filterd.store.reading._ENTRIES_A_QUERY", 4)

    return share


def test_scores_and_a_rebuild_are_the_same(trained, shared):
    command = ("score", "--json", SAMPLES / "spam.mbox", SAMPLES / "ham.mbox")
    alone = trained(*command)
    shared()
    assert trained("model", "rebuild").status == 0
    assert trained(*command) == alone
    assert alone.out.count("\n") == 30


def test_input_is_not_read_far_ahead(shared):
    shared()
    numbers = iter(range(1000))
    results = cores.map_batches(abs, numbers)
    assert [next(results) for _ in range(5)] == [0, 1, 2, 3, 4]
    results.close()
    assert next(numbers) < 12


def test_a_process_that_dies_is_a_clear_error(shared, monkeypatch):
    shared()
    monkeypatch.setattr(cores, "BATCHES_ALONE", 0)
    with pytest.raises(FilterdError, match="was killed"):
        list(cores.map_batches(os._exit, [1]))


def test_the_processes_end_with_a_command_that_is_killed():
    program = (
        "import itertools, time; from filterd.cli.cores import _in_processes\n"
        "for _ in _in_processes(time.sleep, itertools.repeat(0.1), 2): print(flush=True)"
    )
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", program], **options) as command:
        command.stdout.readline()
        helpers = psutil.Process(command.pid).children()
        command.kill()
    assert len(helpers) >= 2
    wait_until(lambda: not any(map(is_alive, helpers)))


@pytest.mark.parametrize("presses", [1, 2])
def test_ctrl_c_as_the_processes_start_ends_the_command_quietly(site, tmp_path, presses):
    (tmp_path / "many.mbox").write_bytes((SAMPLES / "spam.mbox").read_bytes() * 1000)
    program = (
        "import os; os.sched_getaffinity = lambda _: {0, 1}\n"
        "from filterd.cli import cores, main; cores.BATCHES_ALONE = 0; exit(main.main())"
    )
    line = [sys.executable, "-c", program, "score", tmp_path / "many.mbox", "--config", site.config]
    options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "start_new_session": True}
    with subprocess.Popen(line, **options) as command:
        wait_until(lambda: len(psutil.Process(command.pid).children()) > 2)
        for _ in range(presses):
            os.killpg(command.pid, signal.SIGINT)
            time.sleep(0.02)
        assert b"Traceback" not in command.communicate(timeout=30)[1]
    assert command.returncode in (130, -signal.SIGINT)
