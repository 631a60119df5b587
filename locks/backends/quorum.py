"""Sending one request to several independent Redis nodes concurrently."""

import math
from collections.abc import Callable, Coroutine
from dataclasses import replace
from functools import partial
from time import monotonic
from typing import Any, TypeVar

from locks.backends.redis.backend import RedisBackend
from locks.errors import LockRejected, LockUnavailable
from locks.runtime import Runtime, run_blocking
from locks.threads import ProcessLocal, ThreadPool
from locks.url_parser import Address, Url

T = TypeVar("T")
GRACE_SECONDS = 0.05


class Node(RedisBackend):
    """Each node has one thread, so a rollback or release never overtakes the vote before it."""

    def __init__(self, url: Url, address: Address) -> None:
        super().__init__(replace(url, addresses=[address]))
        self.address = address
        self.is_failing = False
        self.thread_pool = ProcessLocal(partial(ThreadPool, "locks-redlock", 1))

    def run_request(self, request: Callable[["Node"], Coroutine[Any, Any, T]], deadline: float) -> T:
        if monotonic() >= deadline:  # Requests accumulate behind an unresponsive node.
            raise LockUnavailable("Redis at {}:{} has a backlog of requests".format(*self.address))
        try:
            reply = run_blocking(request(self))
        except LockUnavailable:
            self.is_failing = True
            raise
        self.is_failing = False
        return reply


class Quorum:
    def __init__(self, url: Url) -> None:
        self._nodes = [Node(url, address) for address in url.addresses]
        self.key = tuple(url.addresses)
        self.node_count = len(self._nodes)
        self.majority = self.node_count // 2 + 1

    async def broadcast_request(
        self,
        runtime: Runtime,
        request: Callable[[Node], Coroutine[Any, Any, T]],
        deadline: float,
        is_decided: Callable[[list[T]], object],
        max_wait_seconds: float = math.inf,
    ) -> list[T]:
        """Return the replies of at least a majority. Once `is_decided`, the others get GRACE_SECONDS."""
        pending = {
            node.thread_pool.get().submit(partial(node.run_request, request, deadline)): node
            for node in self._nodes
        }
        stop_at = min(deadline, monotonic() + max_wait_seconds)
        replies: list[T] = []
        failures: list[LockUnavailable] = []
        while pending and monotonic() < stop_at:
            await runtime.wait_for_any(pending, stop_at)
            for future in [future for future in pending if future.done()]:
                del pending[future]
                try:
                    replies.append(future.result())
                except LockUnavailable as error:
                    failures.append(error)
            if len(replies) >= self.majority:
                if all(node.is_failing for node in pending.values()):
                    break
                if is_decided(replies):
                    stop_at = min(stop_at, monotonic() + GRACE_SECONDS)
        if len(replies) >= self.majority:
            return replies
        rejections = [failure for failure in failures if isinstance(failure, LockRejected)]
        if len(rejections) >= self.majority:
            raise rejections[0]
        summary = f"Only {len(replies)} of {self.node_count} Redlock nodes responded"
        raise LockUnavailable("; ".join(map(str, [summary, *failures])))

    async def has_majority(
        self, runtime: Runtime, request: Callable[[Node], Coroutine[Any, Any, bool]], deadline: float
    ) -> bool:
        """Return True if a majority confirms `request`, and False if no majority can."""
        replies = await self.broadcast_request(
            runtime, request, deadline, lambda replies: sum(replies) >= self.majority
        )
        yes_count, failed_count = sum(replies), self.node_count - len(replies)
        if yes_count < self.majority <= yes_count + failed_count:
            raise LockUnavailable(
                f"No Redlock quorum: {yes_count} of {self.node_count} nodes confirmed "
                f"and {failed_count} did not respond; {self.majority} are required"
            )
        return yes_count >= self.majority
