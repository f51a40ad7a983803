"""`filterd`, with a scorer that fails on a message whose subject asks for it."""

import ctypes
import os
import resource
import sys

from filterd import classifier
from filterd.cli.main import main

_extract_features = classifier.extract_features


def _failing(message):
    match message.header("subject"):
        case "fault: raise":
            raise ValueError(message.text)
        case "fault: hang in Python":
            while True:
                pass
        case "fault: hang in C":
            os.write(2, b"hanging in C\n")
            # PyDLL keeps the GIL, and no signal ends a wait for a mutex that the caller holds.
            libc, mutex = ctypes.PyDLL(None), ctypes.create_string_buffer(64)
            libc.pthread_mutex_lock(mutex)
            libc.pthread_mutex_lock(mutex)
        case "fault: crash":
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            ctypes.string_at(0)
    return _extract_features(message)


if __name__ == "__main__":
    classifier.extract_features = _failing
    sys.exit(main())
