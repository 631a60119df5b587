"""redis-py's built-in lock."""

from collections.abc import Iterator
from contextlib import contextmanager

from redis import Redis

LEASE_SECONDS = 2


@contextmanager
def acquire_lock(redis_url: str, name: str) -> Iterator[None]:
    with Redis.from_url(redis_url).lock(name, timeout=LEASE_SECONDS):
        yield
