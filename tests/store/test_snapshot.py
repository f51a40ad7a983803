import threading

import numpy as np

from filterd.store import snapshot
from filterd.store.snapshot import Snapshot, Version


def test_a_reader_never_sees_parts_of_two_snapshots(tmp_path):
    def publish(position):
        arrays = {"first": np.full(position % 7, position), "second": np.full(3, position)}
        snapshot.publish(tmp_path, Snapshot(Version(1, 1, position), arrays))

    publish(0)
    publisher = threading.Thread(target=lambda: [publish(position) for position in range(200)])
    publisher.start()
    while publisher.is_alive():
        version, arrays = snapshot.load(tmp_path, 1)
        assert arrays["second"].tolist() == [version.position] * 3
