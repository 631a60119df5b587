"""The operations in which the blocking and asyncio forms differ.

The lock logic is written once, as coroutines that wait only through a `Runtime`. The blocking runtime
never suspends, so `run_blocking` completes such a coroutine without an event loop.
"""

import asyncio
import concurrent.futures
import time
from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Coroutine, Hashable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from time import monotonic
from typing import Any, TypeVar
from weakref import WeakSet

import redis

from locks.errors import LockUnavailable

T = TypeVar("T")
MAX_CONCURRENT_REQUESTS = 8  # For each event loop and limiter key.


def run_blocking(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return stop.value  # type: ignore[no-any-return]
    raise RuntimeError(f"{coroutine!r} suspended outside an event loop")


class Runtime:
    """The blocking form. Each waiter has its own thread, so none is limited or parked."""

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def wait_for_any(self, futures: Collection[Future[Any]], deadline: float) -> None:
        """Return when one of `futures` is done, or at `deadline`."""
        timeout = max(0, deadline - monotonic())
        concurrent.futures.wait(futures, timeout, concurrent.futures.FIRST_COMPLETED)

    async def run_limited(self, key: Hashable, deadline: float, send: Callable[[], Awaitable[T]]) -> T:
        """Call `send` once fewer than MAX_CONCURRENT_REQUESTS calls with this `key` are in progress."""
        return await send()

    async def park(self, key: Hashable, token: str, position: float, window: int, deadline: float) -> bool:
        """Wait until `position` is among the `window` lowest for `key`. Return whether that took a wait.

        Only those waiters poll the server, so its load does not grow with the number of waiting tasks.
        """
        return False

    def remove_waiter(self, key: Hashable, token: str) -> None:
        """Undo `park`, and resume the waiter that enters the window."""

    def get_tokens_due_heartbeat(self, key: Hashable, interval_seconds: float) -> list[str]:
        """Return the tokens of the parked waiters, at most once in `interval_seconds`."""
        return []

    def reserve_connection(self, max_count: int) -> AbstractContextManager[bool]:
        """Yield whether fewer than `max_count` other connections are reserved for blocking commands."""
        return nullcontext(True)


BLOCKING = Runtime()


class _Limiter:
    def __init__(self) -> None:
        self.semaphore = asyncio.Semaphore(MAX_CONCURRENT_REQUESTS)
        self.failed_at = 0.0
        self.error_message = ""


class _LocalQueue:
    """The tasks of one event loop that wait for one lock, sorted by position."""

    def __init__(self, window: int) -> None:
        self.window = window
        self.entries: list[tuple[float, str]] = []
        self.positions: dict[str, float] = {}
        self.parked: dict[str, asyncio.Future[None]] = {}
        self.heartbeat_at = monotonic()

    def set_position(self, token: str, position: float | None) -> None:
        if token in self.positions:
            del self.entries[bisect_left(self.entries, (self.positions.pop(token), token))]
        if position is not None:
            self.positions[token] = position
            insort(self.entries, (position, token))
        for _, active_token in self.entries[: self.window]:
            if active_token in self.parked:
                _set_done(self.parked[active_token])


class AsyncioRuntime(Runtime):
    """The asyncio form, with the state that belongs to one event loop."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.idle_connections: dict[Hashable, list[Any]] = defaultdict(list)
        self._reserved_count = 0
        self.leases: WeakSet[Any] = WeakSet()  # Held or requested on this loop, in either form.
        self._loop = loop
        self._limiters: dict[Hashable, _Limiter] = defaultdict(_Limiter)
        self._queues: dict[Hashable, _LocalQueue] = {}
        # asyncio has no shutdown hook, but it closes every suspended asynchronous generator.
        self._finalizer = self._close_connections_at_shutdown()
        run_blocking(anext(self._finalizer))  # type: ignore[arg-type]

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def wait_for_any(self, futures: Collection[Future[Any]], deadline: float) -> None:
        wakeup = self._loop.create_future()

        def wake_task(_: object) -> None:
            with suppress(RuntimeError):  # The loop has closed.
                self._loop.call_soon_threadsafe(_set_done, wakeup)

        for future in futures:
            future.add_done_callback(wake_task)
        await self._wait_for_wakeup(wakeup, deadline)

    async def run_limited(self, key: Hashable, deadline: float, send: Callable[[], Awaitable[T]]) -> T:
        limiter, queued_at = self._limiters[key], monotonic()
        async with limiter.semaphore:
            # Share a failure with the overdue callers, or each would wait for its own timeout in sequence.
            if limiter.failed_at > queued_at and monotonic() >= deadline:
                raise LockUnavailable(limiter.error_message)
            try:
                return await send()
            except LockUnavailable as error:
                limiter.failed_at, limiter.error_message = monotonic(), str(error)
                raise

    async def park(self, key: Hashable, token: str, position: float, window: int, deadline: float) -> bool:
        queue = self._queues.get(key) or self._queues.setdefault(key, _LocalQueue(window))
        queue.set_position(token, position)
        if (position, token) in queue.entries[:window]:
            return False
        queue.parked[token] = self._loop.create_future()
        try:
            await self._wait_for_wakeup(queue.parked[token], deadline)
        finally:
            del queue.parked[token]
        return True

    def remove_waiter(self, key: Hashable, token: str) -> None:
        if queue := self._queues.get(key):
            queue.set_position(token, None)
            if not queue.entries:
                del self._queues[key]

    def get_tokens_due_heartbeat(self, key: Hashable, interval_seconds: float) -> list[str]:
        queue = self._queues[key]
        if monotonic() < queue.heartbeat_at + interval_seconds:
            return []
        queue.heartbeat_at = monotonic()
        return list(queue.parked)

    @contextmanager
    def reserve_connection(self, max_count: int) -> Iterator[bool]:
        is_reserved = self._reserved_count < max_count
        self._reserved_count += is_reserved
        try:
            yield is_reserved
        finally:
            self._reserved_count -= is_reserved

    async def _wait_for_wakeup(self, wakeup: asyncio.Future[None], deadline: float) -> None:
        timer = self._loop.call_later(max(0, deadline - monotonic()), _set_done, wakeup)
        try:
            await wakeup
        finally:
            timer.cancel()

    async def _close_connections_at_shutdown(self) -> AsyncIterator[None]:
        try:
            yield
        finally:
            if _runtimes.pop(self._loop, None):
                for connection in [each for idle in self.idle_connections.values() for each in idle]:
                    with suppress(redis.RedisError):
                        await connection.disconnect()


# Shared by every manager, because a blocked event loop stops the tasks of all of them.
_runtimes: dict[asyncio.AbstractEventLoop, AsyncioRuntime] = {}


def get_asyncio_runtime(loop: asyncio.AbstractEventLoop) -> AsyncioRuntime:
    if loop not in _runtimes:
        for other_loop in list(_runtimes):
            if other_loop.is_closed():  # It was closed without shutdown_asyncgens().
                _runtimes.pop(other_loop, None)
        _runtimes[loop] = AsyncioRuntime(loop)
    return _runtimes[loop]


def _set_done(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)
