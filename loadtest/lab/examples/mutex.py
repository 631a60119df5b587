"""A mutex, like Java's `synchronized`. Each process has its own."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

mutex = threading.Lock()


@contextmanager
def acquire_lock(redis_url: str, name: str) -> Iterator[None]:
    with mutex:
        yield
