"""What a test needs from the machine. Without it the test skips, or fails under .ci/run."""

import os
import shutil
import tarfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared"


def missing(reason):
    if os.environ.get("FILTERD_NO_SKIPS"):
        pytest.fail(reason)
    pytest.skip(reason)


def need_program(name, *folders):
    """The program's path, looked for in the given folders, on PATH and in /usr/sbin."""
    search = os.pathsep.join([*map(str, folders), os.environ["PATH"], "/usr/sbin"])
    return shutil.which(name, path=search) or missing(f"{name} is not installed")


def need_root(why):
    if os.geteuid() != 0:
        missing(f"needs root: {why}")


def unpack_corpus(name, folder):
    archive = SHARED / "corpora" / f"{name}.tar.xz"
    if not archive.exists():
        missing(f"the {name} corpus is not in ../shared/corpora")
    with tarfile.open(archive) as tar:
        tar.extractall(folder)
    return folder / name
