"""SETNX, then EXPIRE. A crash between the two leaves a lock that never expires."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from redis import Redis

LEASE_SECONDS = 2


@contextmanager
def acquire_lock(redis_url: str, name: str) -> Iterator[None]:
    redis = Redis.from_url(redis_url)
    while not redis.setnx(name, 1):
        time.sleep(0.05)
    redis.expire(name, LEASE_SECONDS)
    try:
        yield
    finally:
        redis.delete(name)
