"""The `with` and `async with` block: acquiring locks in order, re-entering them and releasing them."""

import asyncio
import inspect
import os
import sys
import threading
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from time import monotonic
from typing import Any, ParamSpec, TypeVar
from weakref import ref

from locks.decorator import wrap_in_lock
from locks.errors import LockError, LockRejected, LockTimeout, LockUnavailable, LockUnsupported
from locks.lease import Lease
from locks.options import LockOptions
from locks.owner import Owner, get_or_create_owner
from locks.protocol import MIN_REQUEST_TIMEOUT_SECONDS, Backend, LockRequest
from locks.runtime import BLOCKING, Runtime, get_asyncio_runtime, run_blocking
from locks.watchdog import get_watchdog

P = ParamSpec("P")
T = TypeVar("T")
# Called with the lock name before each acquisition that is not a re-entry. It raises to prevent it.
AcquireGuard = Callable[[Runtime, str], Awaitable[None]]
RECONNECT_DELAY_SECONDS = 0.1


class _HeldLeases:
    def __init__(self, backend: Backend, leases: list[Lease], runtime: Runtime) -> None:
        self._backend = backend
        self._leases = leases
        self._runtime = runtime

    @property
    def fence(self) -> int:
        """The fencing token. It increases with every holder, so a store can reject a stale holder's write."""
        if len(self._leases) != 1:
            raise LockUnsupported("Each lock of hold_all has its own fencing token: use `fences[name]`")
        return self._leases[0].request.fence

    @property
    def fences(self) -> dict[str, int]:
        return {lease.request.name: lease.request.fence for lease in self._leases}

    @property
    def lost(self) -> bool:
        """Whether this process has detected a loss. It sends no request."""
        return any(lease.is_lost() for lease in self._leases)

    async def _are_all_held(self) -> bool:
        return all([await lease.is_held(self._backend, self._runtime) for lease in self._leases])

    async def _renew_all(self) -> None:
        for lease in self._leases:
            await lease.renew(self._runtime)


class Held(_HeldLeases):
    """The locks of a `with` block."""

    def is_held(self) -> bool:
        """Query the server."""
        return run_blocking(self._are_all_held())

    def renew(self) -> None:
        """Restart the lease, or raise LockLost."""
        run_blocking(self._renew_all())


class AsyncHeld(_HeldLeases):
    """The locks of an `async with` block."""

    async def is_held(self) -> bool:
        """Query the server."""
        return await self._are_all_held()

    async def renew(self) -> None:
        """Restart the lease, or raise LockLost."""
        await self._renew_all()


class Hold:
    """A context manager, in both forms, and a decorator. It is reusable, also across threads and tasks."""

    def __init__(
        self,
        backend: Backend,
        guard: AcquireGuard | None,
        names: list[str] | Callable[..., list[str]],
        shared: bool,
        options: LockOptions,
    ) -> None:
        self._backend = backend
        self._guard = guard
        self._names = names
        self._shared = shared
        self._options = options
        self._block: ref[object] = ref(self)
        self._entries: list[tuple[Owner, list[Lease], int]] = []

    def __call__(self, function: Callable[P, T]) -> Callable[P, T]:
        def create_hold(*args: Any, **kwargs: Any) -> Hold:
            names = self._names(*args, **kwargs) if callable(self._names) else self._names
            return Hold(self._backend, self._guard, names, self._shared, self._options)

        return wrap_in_lock(function, create_hold)

    def __enter__(self) -> Held:
        return Held(self._backend, run_blocking(self._enter_block(BLOCKING, _get_generator_id())), BLOCKING)

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        run_blocking(self._exit_block(BLOCKING, error_type, _get_generator_id() if self._entries[1:] else 0))

    async def __aenter__(self) -> AsyncHeld:
        runtime = get_asyncio_runtime(asyncio.get_running_loop())
        return AsyncHeld(self._backend, await self._enter_block(runtime, _get_generator_id()), runtime)

    async def __aexit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        # A coroutine that is being garbage-collected cannot await, so the watchdog releases for it.
        runtime = None if error_type is GeneratorExit else get_asyncio_runtime(asyncio.get_running_loop())
        await self._exit_block(runtime, error_type, 0)

    def _enter_block(self, runtime: Runtime, generator_id: int) -> Coroutine[Any, Any, list[Lease]]:
        acquire = self._acquire_all if self._options.retries is None else self._poll_for_all
        return acquire(runtime, generator_id, monotonic() + self._options.wait)

    async def _poll_for_all(self, runtime: Runtime, generator_id: int, deadline: float) -> list[Lease]:
        options = self._options
        for _ in range(options.retries or 0):
            try:
                return await self._acquire_all(runtime, generator_id, 0)
            except (LockTimeout, LockUnavailable):
                if monotonic() + options.retry_delay > deadline:
                    raise
            await runtime.sleep(options.retry_delay)
        return await self._acquire_all(runtime, generator_id, 0)

    async def _exit_block(
        self, runtime: Runtime | None, error_type: type[BaseException] | None, generator_id: int
    ) -> None:
        # Take the innermost entry of the calling generator or else of the calling owner, or the oldest.
        entry, *newer_entries = self._entries
        if newer_entries:
            entries = [entry, *newer_entries]
            matches = [each for each in entries if generator_id and each[2] == generator_id]
            matches = matches or [each for each in entries if each[0].is_current(_get_task())]
            entry = matches[-1] if matches else entry
        self._entries.remove(entry)
        owner, leases, _ = entry
        await self._release_all(runtime, owner, leases)
        for lease in leases:
            if error_type is None and lease.is_lost() and lease.pid == os.getpid():
                raise lease.build_lost_error()

    async def _acquire_all(self, runtime: Runtime, generator_id: int, deadline: float) -> list[Lease]:
        if callable(self._names):
            raise TypeError("A lock name that is a function of a call's arguments works only as a decorator")
        owner = get_or_create_owner(_get_task())
        thread = None if generator_id else threading.current_thread()
        leases: list[Lease] = []
        try:
            for name in self._names:
                lease = owner.leases.get((self._backend, name))
                if not (lease and await self._reenter_lease(runtime, owner, lease)):
                    request = LockRequest(name, self._shared, self._options)
                    lease = Lease(self._backend, request, self._block, thread)
                    lease.should_renew |= len(self._names) > 1  # It must outlast the wait for the others.
                    await self._acquire_lease(runtime, lease, deadline)
                    owner.leases[self._backend, name] = lease
                leases.append(lease)
            if len(leases) > 1 and not self._options.renew:
                for lease in leases:
                    if lease.request.options is self._options:
                        lease.should_renew = False
                        await lease.renew(runtime)
            self._entries.append((owner, leases, generator_id))
            return leases
        except BaseException as error:
            await self._release_all(None if isinstance(error, GeneratorExit) else runtime, owner, leases)
            raise

    async def _reenter_lease(self, runtime: Runtime, owner: Owner, lease: Lease) -> bool:
        """Return False if `lease` has ended, or belongs to the parent process."""
        name = lease.request.name
        if lease.pid != os.getpid():
            return False
        if lease.is_lost() and any(block() for block in lease.blocks):
            raise lease.build_lost_error()
        if not lease.is_in_use():  # An interrupt skipped the block's __exit__.
            del owner.leases[self._backend, name]
            await _release_lease(runtime, lease)
            return False
        if lease.request.shared and not self._shared:
            raise LockUnsupported(f"Cannot upgrade read lock {name!r}: two upgrading readers would deadlock")
        lease.blocks.append(self._block)
        return True

    async def _acquire_lease(self, runtime: Runtime, lease: Lease, deadline: float) -> None:
        name, options = lease.request.name, self._options
        if self._guard:
            await self._guard(runtime, name)
        would_deadlock = False
        if loop := asyncio._get_running_loop():
            # While this call blocks the loop, another task on it can neither release nor use a handoff.
            loop_leases = get_asyncio_runtime(loop).leases
            would_deadlock = runtime is BLOCKING and any(
                other.request.name == name and other.blocks and not other.is_lost() for other in loop_leases
            )
            loop_leases.add(lease)
        try:
            if await self._acquire_with_retry(runtime, lease.request, 0 if would_deadlock else deadline):
                lease.start_timers()
                get_watchdog().add_lease(lease)
                return
        except BaseException as error:  # The server may have granted a request whose reply was not read.
            await _abandon_lease(runtime, lease, error)
            raise
        lease.blocks.clear()
        if would_deadlock and options.wait and options.retries != 0:
            raise LockUnsupported(
                f"A blocking `with` on lock {name!r} would deadlock the event loop, "
                "because another task on it holds or awaits that lock: use `async with`"
            )
        raise LockTimeout(
            f"Timed out acquiring lock {name!r} (wait={options.wait:g} s, retries={options.retries})"
        )

    async def _acquire_with_retry(self, runtime: Runtime, request: LockRequest, deadline: float) -> bool:
        """Retry through a server restart or a failover until `deadline`."""
        while True:
            try:
                return await self._backend.acquire(runtime, request, deadline)
            except LockUnavailable as error:
                if isinstance(error, LockRejected) or monotonic() + 2 * RECONNECT_DELAY_SECONDS > deadline:
                    raise
            await runtime.sleep(RECONNECT_DELAY_SECONDS)

    async def _release_all(self, runtime: Runtime | None, owner: Owner, leases: list[Lease]) -> None:
        """Release every lease even if one release is cancelled; in the background if `runtime` is None."""
        interrupt: BaseException | None = None
        for lease in leases[::-1]:
            if lease.pid != os.getpid():  # A forked child exits the block, but the lock is its parent's.
                continue
            if len(lease.blocks) > 1:
                lease.blocks.remove(self._block)
                if any(block() for block in lease.blocks):
                    continue
            owner.leases.pop((self._backend, lease.request.name), None)
            try:
                await _release_lease(runtime, lease)
            except BaseException as error:
                interrupt, runtime = error, None
        owner.close_if_idle()
        if interrupt:
            raise interrupt


async def _release_lease(runtime: Runtime | None, lease: Lease) -> None:
    try:
        if runtime:
            await lease.release(runtime)
            get_watchdog().remove_lease(lease)
        else:
            get_watchdog().release_in_background(lease)
    except BaseException as error:
        await _abandon_lease(runtime or BLOCKING, lease, error)
        if not isinstance(error, LockUnavailable):
            raise
    lease.blocks.clear()


async def _abandon_lease(runtime: Runtime, lease: Lease, error: BaseException) -> None:
    """Release a request whose outcome is unknown. A cancelled task tries that before it ends."""
    lease.mark_released()
    is_released = False
    try:
        if isinstance(error, asyncio.CancelledError):
            with suppress(LockError):
                await lease.backend.release(runtime, lease.request, monotonic() + MIN_REQUEST_TIMEOUT_SECONDS)
                is_released = True
    finally:
        lease.blocks.clear()
        get_watchdog().remove_lease(lease)
        if not is_released:
            get_watchdog().release_in_background(lease)


def _get_task() -> asyncio.Task[object] | None:
    loop = asyncio._get_running_loop()
    return asyncio.current_task(loop) if loop else None


def _get_generator_id() -> int:
    """Identify the generator that contains the `with` statement, or return 0 if there is none.

    Any thread or context may resume a generator, such as a FastAPI dependency.
    """
    frame = sys._getframe(1).f_back
    return id(frame) if frame and frame.f_code.co_flags & inspect.CO_GENERATOR else 0
