"""Minimal locks in bulk: SET NX PX with a token, and no queue or fencing token."""

import secrets
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from time import monotonic
from typing import Any
from weakref import ref

from locks.backends.redis.client import RedisClient, Script
from locks.errors import LockUnavailable
from locks.lease import Lease
from locks.options import LockOptions
from locks.protocol import LeaseBackend, LockRequest
from locks.runtime import BLOCKING, Runtime, run_blocking
from locks.url_parser import parse_url
from locks.watchdog import get_watchdog

MAX_NAMES = 5000  # Lua can pass about 8,000 values to one command.
REQUEST_TIMEOUT_SECONDS = 1.5
TRY_EACH, RENEW_EACH, RELEASE_EACH = Script("try_each"), Script("renew_each"), Script("release_each")


class BareLocks(LeaseBackend):
    """Blocking locks whose Redis keys are `bare-lock:<name>`."""

    def __init__(self, url: str) -> None:
        parsed_url = parse_url(url)
        if parsed_url.scheme not in ("redis", "rediss", "unix", "redis+sentinel"):
            raise ValueError(f"Bare locks need one Redis or Sentinel, not {parsed_url.scheme}")
        self._client = RedisClient(parsed_url)

    @contextmanager
    def try_each(
        self, names: Collection[str], lease: float = 10, longest_hold: float | None = None
    ) -> Iterator[set[str]]:
        """Try each name once, in one round trip. Yield the contended names, and hold the others.

        With `longest_hold`, the watchdog renews the lease until that many seconds have passed.
        """
        options = LockOptions(lease, longest_hold=longest_hold)
        if not names:
            yield set()
            return
        request = LockRequest(f"bare locks ({len(names)})", False, options)
        request.backend_handle = _join_names(names)
        request.token = secrets.token_hex(16)  # The full token would be stored once for each name.
        sent_at = monotonic()
        reply = run_blocking(self._run_script(BLOCKING, TRY_EACH, request, sent_at + REQUEST_TIMEOUT_SECONDS))
        request.set_lease_start(sent_at)
        batch_lease = Lease(self, request, ref(self), None)
        try:
            contended = set(reply.decode().split("\n")) if reply else set()
            if longest_hold and len(contended) < len(names):
                batch_lease.start_timers()
                get_watchdog().add_lease(batch_lease)
            yield contended
        finally:
            batch_lease.mark_released()
            get_watchdog().remove_lease(batch_lease)
            with suppress(LockUnavailable):  # The keys expire with the lease.
                run_blocking(self.release(BLOCKING, request, monotonic() + REQUEST_TIMEOUT_SECONDS))

    async def renew(self, runtime: Runtime, request: LockRequest, deadline: float) -> bool:
        return bool(await self._run_script(runtime, RENEW_EACH, request, deadline))

    async def release(self, runtime: Runtime, request: LockRequest, deadline: float) -> bool:
        return bool(await self._run_script(runtime, RELEASE_EACH, request, deadline))

    async def _run_script(
        self, runtime: Runtime, script: Script, request: LockRequest, deadline: float
    ) -> Any:
        arguments = (request.backend_handle, request.token, round(request.lease_seconds * 1000))
        return await self._client.run_script(runtime, deadline, script, b"", arguments)


def _join_names(names: Collection[str]) -> str:
    if isinstance(names, str) or len(names) > MAX_NAMES:
        raise ValueError(f"names must be a collection of at most {MAX_NAMES} strings")
    joined_names = "\n".join(names)
    if joined_names.count("\n") != len(names) - 1 or "" in names:
        raise ValueError("A bare lock name cannot be empty or contain a newline")
    return joined_names
