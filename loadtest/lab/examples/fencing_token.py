"""Yields a fencing token from a counter. A failover can reset the counter and issue a token twice."""

import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager

from redis import Redis

LEASE_SECONDS = 2
RELEASE_SCRIPT = "if redis.call('GET', KEYS[1]) == ARGV[1] then return redis.call('DEL', KEYS[1]) end"


@contextmanager
def acquire_lock(redis_url: str, name: str) -> Iterator[int]:
    redis, owner = Redis.from_url(redis_url, decode_responses=True), secrets.token_hex(16)
    while not redis.set(name, owner, nx=True, ex=LEASE_SECONDS):
        time.sleep(0.05)
    try:
        yield redis.incr(f"{name}:fencing-token")
    finally:
        redis.eval(RELEASE_SCRIPT, 1, name, owner)
