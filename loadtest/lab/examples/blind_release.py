"""An atomic SET NX EX. The DEL can remove the next holder's lock."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from redis import Redis

LEASE_SECONDS = 2


@contextmanager
def acquire_lock(redis_url: str, name: str) -> Iterator[None]:
    redis = Redis.from_url(redis_url)
    while not redis.set(name, 1, nx=True, ex=LEASE_SECONDS):
        time.sleep(0.05)
    try:
        yield
    finally:
        redis.delete(name)
