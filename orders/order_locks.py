"""One lock for each order number, which serializes the requests about that order."""

import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache

from django.conf import settings

from inventory.stock import LOCK_LEASE_SECONDS, LOCK_TIMEOUT_SECONDS, MAX_LOCK_HOLD_SECONDS
from locks import LockTimeout
from locks.bare import BareLocks

RETRY_DELAY_SECONDS = 0.02


@cache
def get_bare_locks() -> BareLocks:
    return BareLocks(settings.REDIS_URL)


def try_order_locks(numbers: Iterable[str]) -> AbstractContextManager[set[str]]:
    """Try each lock once, all in one round trip. Yield the contended order numbers."""
    # Renewal covers the enclosed wait for the product lock and its hold, with a margin of one lease.
    max_hold_seconds = LOCK_TIMEOUT_SECONDS + MAX_LOCK_HOLD_SECONDS + LOCK_LEASE_SECONDS
    return get_bare_locks().try_each(set(numbers), lease=LOCK_LEASE_SECONDS, longest_hold=max_hold_seconds)


@contextmanager
def acquire_order_lock(number: str) -> Iterator[None]:
    deadline = time.monotonic() + LOCK_TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        with try_order_locks([number]) as contended:
            if not contended:
                yield
                return
        time.sleep(RETRY_DELAY_SECONDS)
    raise LockTimeout(f"Timed out acquiring the lock of order {number} after {LOCK_TIMEOUT_SECONDS} s")
