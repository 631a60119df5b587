"""Redlock: an exclusive lock that a majority of independent Redis nodes must grant.

Requests run on the nodes' own threads, with the blocking runtime. Only the wait for them uses `runtime`.
"""

from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from time import monotonic
from typing import Any, NamedTuple

from locks.backends.backoff import poll_for_lock
from locks.backends.quorum import Node, Quorum
from locks.backends.redis.backend import get_lock_key
from locks.backends.redis.client import Script
from locks.errors import LockUnavailable
from locks.protocol import (
    LIST_TIMEOUT_SECONDS,
    MIN_REQUEST_TIMEOUT_SECONDS,
    Backend,
    Holder,
    LockRequest,
    get_request_deadline,
)
from locks.runtime import BLOCKING, Runtime
from locks.url_parser import Url

VOTE = Script("common", "vote")


class Vote(NamedTuple):
    fence: int  # 0 if the node denied the lock.
    uptime_seconds: int
    holder_lease_ms: int


class RedlockBackend(Backend):
    def __init__(self, url: Url) -> None:
        if len(url.addresses) < 3 or len(set(url.addresses)) < len(url.addresses):
            raise ValueError("Redlock needs three or more nodes, each named once")
        self._quorum = Quorum(url)
        self._quarantine_seconds = url.get_number("quarantine", 10)

    async def acquire(self, runtime: Runtime, request: LockRequest, deadline: float) -> bool:
        async def try_acquire() -> bool:
            try:
                if await self._collect_votes(runtime, request):
                    return True
            except LockUnavailable:
                await self._roll_back_votes(runtime, request)
                raise
            await self._roll_back_votes(runtime, request)
            return False

        return await poll_for_lock(runtime, self._quorum.key, request, deadline, try_acquire)

    async def renew(self, runtime: Runtime, request: LockRequest, deadline: float) -> bool:
        return await self._confirm_on_majority(runtime, Node.renew, request, deadline)

    async def is_held(self, runtime: Runtime, request: LockRequest, deadline: float) -> bool:
        return await self._confirm_on_majority(runtime, Node.is_held, request, deadline)

    async def release(self, runtime: Runtime, request: LockRequest, deadline: float) -> bool:
        if not request.backend_handle:  # It was cancelled while parked, before any vote.
            return False
        return await self._confirm_on_majority(runtime, Node.release, request, deadline)

    async def list_holders(self, runtime: Runtime, only_name: str | None) -> list[Holder]:
        """List the holders that a majority stores, and the stale ones on any node."""
        deadline = monotonic() + (1 if only_name else 10) * LIST_TIMEOUT_SECONDS
        replies = await self._quorum.broadcast_request(
            runtime, lambda node: node.list_holders(BLOCKING, only_name), deadline, lambda _: False
        )
        rows = sorted((row for reply in replies for row in reply), key=lambda row: row.stale)
        counts = Counter((row.name, row.token) for row in rows)
        distinct = {(row.name, row.token): row for row in rows}
        return [row for key, row in distinct.items() if row.stale or counts[key] >= self._quorum.majority]

    async def evict_holder(self, runtime: Runtime, name: str, token: str, only_if_stale: bool) -> bool:
        deadline = monotonic() + LIST_TIMEOUT_SECONDS
        return any(
            await self._quorum.broadcast_request(
                runtime, lambda node: node.evict_holder(BLOCKING, name, token, only_if_stale), deadline, all
            )
        )

    async def _confirm_on_majority(
        self,
        runtime: Runtime,
        method: Callable[[Node, Runtime, LockRequest, float], Coroutine[Any, Any, bool]],
        request: LockRequest,
        deadline: float,
    ) -> bool:
        def send_request() -> Awaitable[bool]:
            until = deadline if runtime is BLOCKING else get_request_deadline(deadline)
            return self._quorum.has_majority(
                runtime, lambda node: method(node, BLOCKING, request, until), until
            )

        return await runtime.run_limited((self._quorum.key, "control"), deadline, send_request)

    async def _roll_back_votes(self, runtime: Runtime, request: LockRequest) -> None:
        """Include the nodes that did not respond, because they may have granted the lock."""
        with suppress(LockUnavailable):  # A slow node still receives the request after this wait has ended.
            await self._quorum.broadcast_request(
                runtime,
                lambda node: node.evict_holder(BLOCKING, request.name, request.token, only_if_stale=False),
                monotonic() + 1,
                is_decided=bool,
                max_wait_seconds=0.1,
            )

    async def _collect_votes(self, runtime: Runtime, request: LockRequest) -> bool:
        sent_at, key = monotonic(), get_lock_key(request.name)
        deadline = sent_at + MIN_REQUEST_TIMEOUT_SECONDS

        async def request_vote(node: Node) -> Vote:
            return Vote(*await node.client.run_script(BLOCKING, deadline, VOTE, key, (request.token,)))

        request.backend_handle = request.token
        votes = await self._quorum.broadcast_request(runtime, request_vote, deadline, self._is_elected)
        if not self._is_elected(votes):
            if all(vote.fence for vote in votes):
                raise LockUnavailable(
                    f"Fewer than {self._quorum.majority} Redlock nodes report an uptime past the quarantine"
                )
            return False
        # Store the highest fencing token on a majority. Every later majority overlaps that one.
        request.fence = max(vote.fence for vote in votes)
        is_stored = await self.renew(runtime, request, monotonic() + MIN_REQUEST_TIMEOUT_SECONDS)
        request.set_lease_start(sent_at)
        if not is_stored or monotonic() >= request.valid_until:
            request.valid_until = 0
            raise LockUnavailable(f"The lease of lock {request.name!r} expired while the Redlock nodes voted")
        return True

    def _is_elected(self, votes: list[Vote]) -> bool:
        grants = [vote for vote in votes if vote.fence]
        if len(grants) == self._quorum.node_count:  # No node stores a holder, so new nodes can serve at once.
            return True
        # A node that has just restarted may have lost a lease that is still valid.
        quarantine = max(self._quarantine_seconds, *(vote.holder_lease_ms / 1000 for vote in votes))
        return sum(vote.uptime_seconds - 1 >= quarantine for vote in grants) >= self._quorum.majority
