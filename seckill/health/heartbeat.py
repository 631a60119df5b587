"""Heartbeats in Redis. Beat records one when it sends the heartbeat task, the worker when it runs it."""

import time
from contextlib import suppress
from typing import NamedTuple

from django.conf import settings
from django.core.cache import cache
from django.utils.crypto import salted_hmac
from django_redis import get_redis_connection
from redis import RedisError

HEARTBEAT_TTL_SECONDS = 15  # Redis expires the key, so liveness does not depend on any host's clock.


class Heartbeat(NamedTuple):
    clock_offset_seconds: float  # The process's clock minus Redis's.
    key_fingerprint: str
    demo: bool  # `up` sets SECKILL_DEMO for its child processes, but not in the operator's shell.


def get_liveness() -> dict[str, bool | None]:
    """Return whether "beat" and "worker" are alive. The worker is None (unknown) if beat sends no task."""
    beat, worker = (get_last_heartbeat(role) is not None for role in ("beat", "worker"))
    return {"beat": beat, "worker": worker if worker or beat else None}


def get_last_heartbeat(role: str) -> Heartbeat | None:
    fields = cache.get(f"liveness:{role}")
    return Heartbeat(*fields) if fields else None


def record_heartbeat(role: str) -> None:
    with suppress(RedisError):
        heartbeat = Heartbeat(measure_redis_clock_offset(), get_key_fingerprint(), settings.SECKILL_DEMO)
        # A pickled tuple names no class, so another release can read it during a rolling upgrade.
        cache.set(f"liveness:{role}", tuple(heartbeat), HEARTBEAT_TTL_SECONDS)


def measure_redis_clock_offset() -> float:
    requested_at = time.time()
    seconds, microseconds = get_redis_connection().time()
    return compute_clock_offset(requested_at, seconds + microseconds / 1e6)


def compute_clock_offset(requested_at: float, server_time: float) -> float:
    """Return the smallest offset consistent with `server_time`, so that latency is not reported as skew."""
    return min(max(server_time, requested_at), time.time()) - server_time


def get_key_fingerprint() -> str:
    """Return a truncated HMAC with which two processes compare SECRET_KEY without revealing it."""
    return salted_hmac("seckill.heartbeat", "", algorithm="sha256").hexdigest()[:8]
