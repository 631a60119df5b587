"""The process's watchdog thread: it renews leases, reports losses and retries failed releases.

It does no I/O itself. It starts at most one short-lived thread for each shard, so an unresponsive server
delays neither the renewals on other servers nor a loss notification.
"""

import math
import threading
from collections import defaultdict, deque
from collections.abc import Hashable
from contextlib import suppress
from functools import partial
from time import monotonic

from locks.errors import LockError
from locks.lease import Lease
from locks.protocol import MIN_REQUEST_TIMEOUT_SECONDS, LeaseBackend
from locks.runtime import BLOCKING, run_blocking
from locks.threads import ProcessLocal, start_thread

MAX_PENDING_RELEASES = 10_000  # For each shard. A lock whose release is dropped expires with its lease.
MAX_RELEASE_BATCH_SECONDS = 0.02  # Limits the delay to the shard's next renewal.
Shard = tuple[LeaseBackend, Hashable]


class Watchdog:
    def __init__(self) -> None:
        self._leases: set[Lease] = set()
        self._pending_releases: dict[Shard, deque[Lease]] = {}
        self._busy_shards: set[Shard] = set()
        self._mutex = threading.RLock()  # Garbage collection can close a block on any thread.
        self._wakeup = threading.Condition(self._mutex)
        self._wake_at = math.inf
        self._thread: threading.Thread | None = None

    def add_lease(self, lease: Lease) -> None:
        self._leases.add(lease)
        self._schedule_wakeup(lease.renew_at)

    def remove_lease(self, lease: Lease) -> None:
        self._leases.discard(lease)

    def release_in_background(self, lease: Lease) -> None:
        """Send one more release for a request that may still hold the lock or a queue position."""
        lease.mark_released()
        with self._mutex:
            pending = self._pending_releases.setdefault(_get_shard(lease), deque(maxlen=MAX_PENDING_RELEASES))
            pending.append(lease)
        self.remove_lease(lease)
        self._schedule_wakeup(0)

    def _schedule_wakeup(self, wake_at: float) -> None:
        # Most leases are due after the wakeup that is already scheduled, and need no mutex.
        if wake_at < self._wake_at:
            with self._mutex:
                self._thread = self._thread or start_thread("locks-watchdog", self._run_forever)
                self._wakeup.notify()
                self._wake_at = min(self._wake_at, wake_at)

    def _run_forever(self) -> None:
        while True:
            with self._mutex:
                while (timeout := self._wake_at - monotonic()) > 0:
                    self._wakeup.wait(None if timeout == math.inf else timeout)
                self._wake_at = math.inf
            try:
                self._schedule_wakeup(self._process_due_leases())
            except RuntimeError:  # The process has reached its thread limit.
                self._schedule_wakeup(monotonic() + 0.1)

    def _process_due_leases(self) -> float:
        """Start the renewals and releases that are due. Return the time of the next one."""
        now, next_due_at = monotonic(), math.inf
        due_leases: dict[Shard, list[Lease]] = defaultdict(list)
        for lease in self._leases.copy():
            if lease.is_lost() or now >= lease.expires_at:
                if not lease.request.is_released:
                    start_thread("locks-lost", lease.notify_lost)
                self.release_in_background(lease)
                continue
            next_due_at = min(next_due_at, lease.expires_at)
            if lease.should_renew and lease.renew_at > now:
                next_due_at = min(next_due_at, lease.renew_at)
            elif lease.should_renew and lease.is_in_use() and (not lease.thread or lease.thread.is_alive()):
                due_leases[_get_shard(lease)].append(lease)
        for shard in (due_leases.keys() | self._pending_releases.copy().keys()) - self._busy_shards:
            with self._mutex:
                start_thread("locks-renewal", partial(self._process_shard, shard, due_leases[shard]))
                self._busy_shards.add(shard)
        return next_due_at

    def _process_shard(self, shard: Shard, due_leases: list[Lease]) -> None:
        try:
            for lease in sorted(due_leases, key=lambda lease: lease.expires_at):
                lease.renew_at = monotonic() + lease.request.lease_seconds / 20  # The retry, if this fails.
                with suppress(LockError):
                    run_blocking(lease.renew(BLOCKING))
            pending, stop_at = self._pending_releases.get(shard), monotonic() + MAX_RELEASE_BATCH_SECONDS
            while pending and monotonic() < stop_at:
                lease, deadline = pending.popleft(), monotonic() + MIN_REQUEST_TIMEOUT_SECONDS
                with suppress(LockError):
                    run_blocking(lease.backend.release(BLOCKING, lease.request, deadline))
        finally:
            with self._mutex:
                if not self._pending_releases.get(shard):
                    self._pending_releases.pop(shard, None)
                self._busy_shards.discard(shard)
            self._schedule_wakeup(0)


def _get_shard(lease: Lease) -> Shard:
    return lease.backend, lease.backend.get_shard(lease.request.name)


get_watchdog = ProcessLocal(Watchdog).get
