"""One owner's possession of one lock, from the grant to the release or the loss."""

import logging
import math
import os
import threading
from time import monotonic
from weakref import ref

from locks.errors import LockLost
from locks.protocol import REQUEST_TIMEOUT_SECONDS, Backend, LeaseBackend, LockRequest
from locks.runtime import Runtime

log = logging.getLogger("locks")
REMOVED = "the server no longer stores it"


class Lease:
    def __init__(
        self, backend: LeaseBackend, request: LockRequest, block: ref[object], thread: threading.Thread | None
    ) -> None:
        """Renewal stops when `thread`, if given, has ended."""
        self.backend = backend
        self.request = request
        self.should_renew = request.options.renew
        self.thread = thread
        self.pid = os.getpid()
        self.hold_deadline = self.renew_at = math.inf
        # The open blocks. KeyboardInterrupt can be raised just before __exit__ runs; the block is then
        # garbage-collected, and its dead weak reference stops the renewal.
        self.blocks = [block]
        self._loss_reason = ""

    def start_timers(self) -> None:
        self.hold_deadline = monotonic() + self.request.options.longest_hold
        self.renew_at = self.request.valid_until - self.request.lease_seconds * 2 / 3

    @property
    def expires_at(self) -> float:
        return min(self.request.valid_until, self.hold_deadline)

    def is_in_use(self) -> bool:
        return not self.request.is_released and any(block() is not None for block in self.blocks[:])

    def is_lost(self) -> bool:
        """Use local state only. Once True, the result stays True."""
        if self.request.valid_until and not (self._loss_reason or self.request.is_released):
            if (now := monotonic()) >= self.hold_deadline:
                self.mark_lost(f"it reached longest_hold={self.request.options.longest_hold:g} s")
            elif now >= self.request.valid_until:
                self.mark_lost(f"its lease of {self.request.lease_seconds:g} s expired")
        return bool(self._loss_reason)

    def mark_lost(self, reason: str) -> None:
        self._loss_reason = self._loss_reason or reason

    def build_lost_error(self) -> LockLost:
        return LockLost(f"Lock {self.request.name!r} was lost: {self._loss_reason or 'it was released'}")

    async def is_held(self, backend: Backend, runtime: Runtime) -> bool:
        if self.request.is_released or self.pid != os.getpid() or self.is_lost():
            return False
        if not await backend.is_held(runtime, self.request, monotonic() + REQUEST_TIMEOUT_SECONDS):
            self.mark_lost(REMOVED)
        return not self.is_lost()

    async def renew(self, runtime: Runtime) -> None:
        request = self.request
        if request.is_released or self.pid != os.getpid() or self.is_lost():
            raise self.build_lost_error()
        sent_at = monotonic()
        # Use at most half of the remaining lease, so that one lost reply leaves time for a retry.
        timeout = min(REQUEST_TIMEOUT_SECONDS, max(0.05, (request.valid_until - sent_at) / 2))
        if not await self.backend.renew(runtime, request, sent_at + timeout) and not request.is_released:
            self.mark_lost(REMOVED)
        if self.is_lost():
            raise self.build_lost_error()
        request.set_lease_start(sent_at)
        self.renew_at = sent_at + request.lease_seconds / 3

    def mark_released(self) -> None:
        self.is_lost()  # Record an expiry now, because `is_lost` ignores the clock after the release.
        self.request.is_released = True

    async def release(self, runtime: Runtime) -> None:
        """Afterwards, `is_lost` reports whether the lock was lost before the release."""
        self.mark_released()
        if not await self.backend.release(runtime, self.request, monotonic() + REQUEST_TIMEOUT_SECONDS):
            self.mark_lost(REMOVED)

    def notify_lost(self) -> None:
        log.warning("%s", self.build_lost_error())
        if on_lost := self.request.options.on_lost:
            try:
                on_lost(self.request.name)
            except Exception:
                log.exception("on_lost failed for lock %r", self.request.name)
