"""Checks that the lock is free, then sets it. Two processes can both pass the check."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from redis import Redis

LEASE_SECONDS = 2


@contextmanager
def acquire_lock(redis_url: str, name: str) -> Iterator[None]:
    redis = Redis.from_url(redis_url)
    while redis.get(name):
        time.sleep(0.05)
    redis.set(name, 1, ex=LEASE_SECONDS)
    try:
        yield
    finally:
        redis.delete(name)
