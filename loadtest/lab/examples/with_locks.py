"""This project's `locks` package, with its watchdog and its fencing token."""

from collections.abc import Iterator
from contextlib import contextmanager

import locks

LEASE_SECONDS = 2


@contextmanager
def acquire_lock(redis_url: str, name: str) -> Iterator[int]:
    with locks.connect(redis_url).hold(name, lease=LEASE_SECONDS) as held:
        yield held.fence
