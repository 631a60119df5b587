"""pottery's Redlock, on one node. Needs `pip install pottery`."""

from collections.abc import Iterator
from contextlib import contextmanager

from pottery import Redlock
from redis import Redis

LEASE_SECONDS = 2


@contextmanager
def acquire_lock(redis_url: str, name: str) -> Iterator[None]:
    with Redlock(key=name, masters={Redis.from_url(redis_url)}, auto_release_time=LEASE_SECONDS):
        yield
