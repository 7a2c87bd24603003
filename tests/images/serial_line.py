"""A pseudo-terminal with a device at its other end, and a line between them that drops and corrupts bytes."""

import os
import select
import threading
from contextlib import contextmanager

import numpy as np

from tests.tools import require_module


class LossyLine:
    """Drops and replaces each byte with `error_rate` each. Half of the replacements are keys of the console."""

    def __init__(self, error_rate=0.0, seed=0):
        self.error_rate, self._rng = error_rate, np.random.default_rng(seed)
        self.dropped_count = self.corrupted_count = self.sent_count = 0
        self.cut_after_bytes = None
        """Nothing more reaches the device once the host has sent this many."""

    def distort(self, content):
        content = np.frombuffer(content, np.uint8).copy()
        is_dropped, is_corrupted = self._rng.random((2, len(content))) < self.error_rate
        for index in np.flatnonzero(is_corrupted):
            content[index] = self._rng.choice(list(b"mrn")) if self._rng.random() < 0.5 else self._rng.integers(256)
        self.dropped_count += int(is_dropped.sum())
        self.corrupted_count += int(is_corrupted.sum())
        return content[~is_dropped].tobytes()

    def connect(self, exchange_bytes):
        """Return `exchange_bytes` behind this line."""

        def exchange_over_line(received):
            limit = None if self.cut_after_bytes is None else max(0, self.cut_after_bytes - self.sent_count)
            self.sent_count += len(received)
            return self.distort(exchange_bytes(self.distort(received[:limit])))

        return exchange_over_line


@contextmanager
def open_serial_port(exchange_bytes, device=None):
    """Yield the name of a pseudo-terminal that replies with `exchange_bytes(received)`.

    That is also called with no bytes whenever the file descriptor `device` is readable.
    """
    master, slave = require_module("pty").openpty()
    require_module("tty").setraw(slave)
    closing, descriptors = threading.Event(), [master] if device is None else [master, device]

    def serve_requests():
        while master in (ready := select.select(descriptors, [], [], 0.02)[0]) or not closing.is_set():
            if ready:
                os.write(master, exchange_bytes(os.read(master, 4096) if master in ready else b""))

    server = threading.Thread(target=serve_requests)
    server.start()
    try:
        yield os.ttyname(slave)
    finally:
        closing.set()
        server.join()
        os.close(master)
        os.close(slave)
