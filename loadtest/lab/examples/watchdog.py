"""A thread renews the lease, as Redisson's watchdog does. A paused process cannot renew."""

import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from redis import Redis

LEASE_SECONDS = 2
RELEASE_SCRIPT = "if redis.call('GET', KEYS[1]) == ARGV[1] then return redis.call('DEL', KEYS[1]) end"
RENEW_SCRIPT = "if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('EXPIRE', KEYS[1], ARGV[2]) end"


@contextmanager
def acquire_lock(redis_url: str, name: str) -> Iterator[None]:
    redis, owner = Redis.from_url(redis_url, decode_responses=True), secrets.token_hex(16)
    while not redis.set(name, owner, nx=True, ex=LEASE_SECONDS):
        time.sleep(0.05)
    released = threading.Event()

    def renew_lease() -> None:
        while not released.wait(LEASE_SECONDS / 3):
            redis.eval(RENEW_SCRIPT, 1, name, owner, LEASE_SECONDS)

    threading.Thread(target=renew_lease, daemon=True).start()
    try:
        yield
    finally:
        released.set()
        redis.eval(RELEASE_SCRIPT, 1, name, owner)
