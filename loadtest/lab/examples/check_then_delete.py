"""Checks an owner token before the DEL. The lease can expire between the two commands."""

import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager

from redis import Redis

LEASE_SECONDS = 2


@contextmanager
def acquire_lock(redis_url: str, name: str) -> Iterator[None]:
    redis, owner = Redis.from_url(redis_url, decode_responses=True), secrets.token_hex(16)
    while not redis.set(name, owner, nx=True, ex=LEASE_SECONDS):
        time.sleep(0.05)
    try:
        yield
    finally:
        if redis.get(name) == owner:
            redis.delete(name)
