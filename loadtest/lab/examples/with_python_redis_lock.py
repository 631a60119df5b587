"""python-redis-lock, with automatic renewal. Needs `pip install python-redis-lock`."""

from collections.abc import Iterator
from contextlib import contextmanager

from redis import Redis
from redis_lock import Lock

LEASE_SECONDS = 2


@contextmanager
def acquire_lock(redis_url: str, name: str) -> Iterator[None]:
    with Lock(Redis.from_url(redis_url), name, expire=LEASE_SECONDS, auto_renewal=True):
        yield
