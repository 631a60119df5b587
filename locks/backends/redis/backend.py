"""The fair read-write lock on one Redis, Sentinel or Cluster. Its state transitions are in `lua/`."""

import re
from collections.abc import Awaitable, Hashable
from time import monotonic
from typing import Any
from urllib.parse import unquote

from locks.backends.redis.client import RedisClient, Script
from locks.backends.redis.connections import Execute, RequestKind
from locks.errors import LockTimeout
from locks.protocol import LIST_TIMEOUT_SECONDS, Backend, Holder, LockRequest, get_request_deadline
from locks.runtime import Runtime
from locks.url_parser import Address, Url

ACQUIRE = Script("acquire_fast", "common", "acquire")
HEARTBEAT = Script("common", "heartbeat")
RENEW = Script("common", "renew")
IS_HELD = Script("common", "is_held")
RELEASE = Script("release_fast", "common", "handoff", "release")
INSPECT = Script("common", "describe", "inspect")
EVICT = Script("common", "describe", "handoff", "evict")
COMPANION_SUFFIXES = (b":fence", b":readers", b":fences", b":queue", b":alive")

MAX_QUEUE_LENGTH = 1000
HEARTBEAT_SECONDS = 0.2  # A waiter's polling interval, which also bounds the detection of an expired lease.
WAITER_TTL_MS = 1000
ACTIVE_WAITERS_PER_LOOP = 4  # For each lock. The other tasks are parked, and keep their queue positions.
MAX_BLOCKING_POPS_PER_LOOP = 128  # Each occupies a connection. Further waiters only poll.


def get_lock_key(name: str) -> bytes:
    """Escape the braces in `name`, because the outer pair selects the Cluster slot."""
    return b"lock:{%b}" % name.replace("%", "%25").replace("{", "%7B").replace("}", "%7D").encode()


class RedisBackend(Backend):
    supports_readers = True

    def __init__(self, url: Url) -> None:
        self.client = RedisClient(url)
        # A handoff is not replicated, and a slot migration can deliver its notification late.
        self._trusts_handoff = self.client.required_replicas == 0 and url.scheme != "redis+cluster"

    async def acquire(self, runtime: Runtime, request: LockRequest, deadline: float) -> bool:
        key, queue_key, kind = get_lock_key(request.name), (self, request.name), RequestKind.JOIN
        try:
            while True:
                sent_at = monotonic()
                ttl_ms = WAITER_TTL_MS if sent_at < deadline else 0
                result = await self.client.run_script(
                    runtime,
                    get_request_deadline(deadline),
                    ACQUIRE,
                    key,
                    (request.token, ttl_ms, MAX_QUEUE_LENGTH),
                    kind,
                    replicate=True,
                    companion_suffixes=COMPANION_SUFFIXES,
                )
                if result == 0 and ttl_ms:
                    raise LockTimeout(
                        f"The queue of lock {request.name!r} is full: {MAX_QUEUE_LENGTH} waiters"
                    )
                if result == 0:
                    return False
                # Repeat a grant that spent half of its lease behind other tasks' requests.
                is_delayed = kind is RequestKind.JOIN and monotonic() - sent_at > request.lease_seconds / 2
                kind = RequestKind.CONTROL
                if result < 0:
                    result = await self._wait_in_queue(runtime, request, -result, sent_at, deadline)
                if result and not is_delayed:
                    request.fence = result
                    request.set_lease_start(sent_at)
                    return True
        finally:
            runtime.remove_waiter(queue_key, request.token)

    async def renew(self, runtime: Runtime, request: LockRequest, deadline: float) -> bool:
        return bool(await self._run_as_holder(runtime, deadline, RENEW, request, request.fence))

    async def is_held(self, runtime: Runtime, request: LockRequest, deadline: float) -> bool:
        return bool(await self._run_as_holder(runtime, deadline, IS_HELD, request))

    async def release(self, runtime: Runtime, request: LockRequest, deadline: float) -> bool:
        return bool(await self._run_as_holder(runtime, deadline, RELEASE, request))

    async def list_holders(self, runtime: Runtime, only_name: str | None) -> list[Holder]:
        router, deadline = self.client.router, monotonic() + LIST_TIMEOUT_SECONDS
        await router.refresh_routes(runtime, deadline)  # SCAN gets no redirection to a new master.
        await router.get_address(runtime, b"", deadline)
        holders, names = [], {only_name} if only_name else set()
        for master in () if only_name else router.get_masters():
            names.update(await self._scan_names(runtime, master))
        for name in names:
            deadline = monotonic() + LIST_TIMEOUT_SECONDS
            waiters, *rows = await self.client.run_script(
                runtime, deadline, INSPECT, get_lock_key(name), ("",)
            )
            for token, age_ms, ttl_ms, stale in rows:
                age, ttl = (None if ms < 0 else ms / 1000 for ms in (age_ms, ttl_ms))
                holders.append(
                    Holder(name, token.decode(errors="replace"), age, ttl, waiters, stale.decode())
                )
        return holders

    async def evict_holder(self, runtime: Runtime, name: str, token: str, only_if_stale: bool) -> bool:
        deadline, arguments = monotonic() + LIST_TIMEOUT_SECONDS, (token, int(only_if_stale))
        return bool(
            await self.client.run_script(
                runtime, deadline, EVICT, get_lock_key(name), arguments, companion_suffixes=COMPANION_SUFFIXES
            )
        )

    def get_shard(self, name: str) -> Hashable:
        return self.client.router.get_cached_address(get_lock_key(name))

    def _run_as_holder(
        self, runtime: Runtime, deadline: float, script: Script, request: LockRequest, *arguments: int
    ) -> Awaitable[Any]:
        return self.client.run_script(
            runtime,
            deadline,
            script,
            get_lock_key(request.name),
            (request.token, *arguments),
            replicate=script is RENEW,
            companion_suffixes=COMPANION_SUFFIXES if request.shared else (),  # A writer needs only its key.
        )

    async def _wait_in_queue(
        self, runtime: Runtime, request: LockRequest, position: int, sent_at: float, deadline: float
    ) -> int:
        """Return the fencing token of a handoff, or 0 when ACQUIRE must run again."""
        key, queue_key = get_lock_key(request.name), (self, request.name)
        was_parked = await runtime.park(queue_key, request.token, position, ACTIVE_WAITERS_PER_LOOP, deadline)
        if tokens := runtime.get_tokens_due_heartbeat(queue_key, HEARTBEAT_SECONDS):
            arguments = ("\n".join(tokens), WAITER_TTL_MS)
            await self.client.run_script(runtime, get_request_deadline(deadline), HEARTBEAT, key, arguments)
        if was_parked:
            return 0
        seconds = max(0.002, min(HEARTBEAT_SECONDS, deadline - monotonic()))  # BLPOP treats 0 as no timeout.
        command = (b"BLPOP", b"%b:bell:%b" % (key, request.token.encode()), b"%.3f" % seconds)
        with runtime.reserve_connection(MAX_BLOCKING_POPS_PER_LOOP) as is_reserved:
            if not is_reserved:
                await runtime.sleep(seconds)
                return 0
            reply = await self.client.run_operation(
                runtime,
                get_request_deadline(deadline),
                key,
                lambda execute: execute(command),
                RequestKind.BLOCKING_POP,
                seconds,
            )
        # The lease is counted from `sent_at`. If 5% of it has passed, ACQUIRE restarts it.
        if reply and self._trusts_handoff and monotonic() - sent_at < request.lease_seconds / 20:
            return int(reply[1])
        return 0

    async def _scan_names(self, runtime: Runtime, master: Address) -> set[str]:
        names: set[str] = set()
        cursor = b"0"

        def scan_page(execute: Execute) -> Awaitable[Any]:
            return execute((b"SCAN", cursor, b"MATCH", b"lock:{*", b"COUNT", 1000))

        while True:
            deadline = monotonic() + LIST_TIMEOUT_SECONDS
            cursor, keys = await self.client.pools.run_operation(runtime, master, scan_page, deadline)
            matches = (re.fullmatch(rb"lock:\{([^{}]+)\}(:readers)?", key) for key in keys)
            names.update(unquote(match[1]) for match in matches if match)
            if cursor == b"0":
                return names
