"""Polling for the backends that have no queue: Redlock and Consul."""

import random
from collections.abc import Awaitable, Callable, Hashable
from time import monotonic

from locks.protocol import LockRequest
from locks.runtime import Runtime

BACKOFF_FACTOR = 40
MAX_BACKOFF_SECONDS = 1.0


async def poll_for_lock(
    runtime: Runtime,
    server: Hashable,
    request: LockRequest,
    deadline: float,
    try_acquire: Callable[[], Awaitable[bool]],
    wait_for_release: Callable[[], Awaitable[None]] | None = None,
) -> bool:
    """Call `try_acquire` until it succeeds or `deadline` passes. One task of each event loop polls."""
    queue_key, is_first_attempt = (server, request.name), True
    try:
        await runtime.park(queue_key, request.token, monotonic(), 1, deadline)
        while True:
            started_at = monotonic()
            if await runtime.run_limited(server, deadline, try_acquire):
                return True
            if monotonic() >= deadline:
                return False
            if not (wait_for_release and is_first_attempt):
                await runtime.sleep(compute_backoff(monotonic() - started_at, deadline - monotonic()))
            if wait_for_release:
                await wait_for_release()
            is_first_attempt = False
    finally:
        runtime.remove_waiter(queue_key, request.token)


def compute_backoff(attempt_seconds: float, remaining_seconds: float) -> float:
    """Return a random delay, so that clients do not collide again, proportional to `attempt_seconds`.

    Contention slows every attempt. With a fixed delay, attempts would saturate the server and delay releases.
    """
    max_seconds = min(attempt_seconds * BACKOFF_FACTOR, MAX_BACKOFF_SECONDS)
    return max(0, min(random.uniform(0, max_seconds), remaining_seconds))
