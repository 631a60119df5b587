"""An exclusive lock on Consul: a key that a session acquires, and that is deleted when the session ends."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from time import monotonic
from typing import Any, TypeVar
from urllib.parse import quote, unquote

import consul
from consul.exceptions import ACLPermissionDenied, ConsulException, NotFound

from locks.backends.backoff import poll_for_lock
from locks.errors import LockRejected, LockUnavailable
from locks.protocol import REQUEST_TIMEOUT_SECONDS, Backend, Holder, LockRequest, get_request_deadline
from locks.runtime import BLOCKING, MAX_CONCURRENT_REQUESTS, Runtime
from locks.threads import ProcessLocal, ThreadPool
from locks.url_parser import Url

T = TypeVar("T")
MIN_SESSION_TTL_SECONDS = 10  # Consul's own limit.
WATCH_TIMEOUT_SECONDS = 1.0


class ConsulBackend(Backend):
    def __init__(self, url: Url) -> None:
        url.validate_options({"tls", "ssl_ca_certs"})
        self._address = url.addresses[0]
        self._options = {
            "token": url.password,
            "scheme": "https" if url.get_flag("tls") else "http",
            "verify": url.options.get("ssl_ca_certs", True),
            "consistency": "consistent",
        }
        self._prefix = f"{url.path.strip('/') or 'locks'}/lock-"
        self._thread_state = ProcessLocal(lambda: threading.local())
        # Half of the threads serve acquisition attempts, and half serve the holders.
        self._thread_pool = ProcessLocal(partial(ThreadPool, "locks-consul", 2 * MAX_CONCURRENT_REQUESTS))

    async def acquire(self, runtime: Runtime, request: LockRequest, deadline: float) -> bool:
        async def wait_for_release() -> None:
            if session_entry := self._get_entry(request.name, get_request_deadline(deadline)):
                timeout_ms = max(1, round(min(WATCH_TIMEOUT_SECONDS, deadline - monotonic()) * 1000))
                with self._use_client(get_request_deadline(deadline - WATCH_TIMEOUT_SECONDS)) as client:
                    key = self._get_key(request.name)
                    client.kv.get(key, index=session_entry["ModifyIndex"], wait=f"{timeout_ms}ms")

        try_acquire = partial(self._call_blocking, runtime, partial(self._try_acquire, request, deadline))
        watch = wait_for_release if runtime is BLOCKING else None  # A watch would occupy a pool thread.
        if await poll_for_lock(runtime, self._address, request, deadline, try_acquire, watch):
            return True
        await self.release(runtime, request, get_request_deadline(deadline))
        return False

    async def renew(self, runtime: Runtime, request: LockRequest, deadline: float) -> bool:
        is_renewed = await self._call_as_holder(runtime, self._renew_session, request, deadline)
        return is_renewed and await self.is_held(runtime, request, deadline)

    async def is_held(self, runtime: Runtime, request: LockRequest, deadline: float) -> bool:
        return await self._call_as_holder(runtime, self._owns_key, request, deadline)

    async def release(self, runtime: Runtime, request: LockRequest, deadline: float) -> bool:
        if not request.backend_handle:
            return False
        return await self._call_as_holder(runtime, self._release_session, request, deadline)

    async def list_holders(self, runtime: Runtime, only_name: str | None) -> list[Holder]:
        with self._use_client(monotonic() + REQUEST_TIMEOUT_SECONDS) as client:
            _, entries = client.kv.get(self._prefix, recurse=True)
        holders = [
            Holder(
                name=unquote(entry["Key"].removeprefix(self._prefix)),
                token=(entry["Value"] or b"").decode(),
                age=max(0, time.time() - entry["Flags"]),
                lease_left=None,
                waiters=None,
            )
            for entry in entries or ()
            if entry.get("Session")
        ]
        return [holder for holder in holders if only_name in (None, holder.name)]

    async def evict_holder(self, runtime: Runtime, name: str, token: str, only_if_stale: bool) -> bool:
        entry = self._get_entry(name, monotonic() + REQUEST_TIMEOUT_SECONDS)
        if not entry or entry["Value"] != token.encode():
            return False
        with self._use_client(monotonic() + REQUEST_TIMEOUT_SECONDS) as client:
            client.session.destroy(entry["Session"])
        return True

    async def _call_blocking(self, runtime: Runtime, function: Callable[[], T]) -> T:
        if runtime is BLOCKING:
            return function()
        future = self._thread_pool.get().submit(function)
        while not future.done():  # Each HTTP request has its own timeout.
            await runtime.wait_for_any([future], monotonic() + REQUEST_TIMEOUT_SECONDS)
        return future.result()

    async def _call_as_holder(
        self,
        runtime: Runtime,
        method: Callable[[LockRequest, float], bool],
        request: LockRequest,
        deadline: float,
    ) -> bool:
        def call_method() -> bool:
            return method(request, deadline if runtime is BLOCKING else get_request_deadline(deadline))

        send_request = partial(self._call_blocking, runtime, call_method)
        return await runtime.run_limited((self._address, "control"), deadline, send_request)

    def _try_acquire(self, request: LockRequest, deadline: float) -> bool:
        sent_at = monotonic()
        if not (request.backend_handle and self._renew_session(request, get_request_deadline(deadline))):
            # The fencing token replaces lock_delay, which blocks the key for 15 s after a session ends.
            ttl = max(MIN_SESSION_TTL_SECONDS, math.ceil(request.lease_seconds))
            with self._use_client(get_request_deadline(deadline)) as client:
                request.backend_handle = client.session.create(
                    checks=[], lock_delay=0, behavior="delete", ttl=ttl
                )
        if request.is_released:  # The task was cancelled before the session existed, so nothing destroyed it.
            self._release_session(request, get_request_deadline(0))
            return False
        with self._use_client(get_request_deadline(deadline)) as client:
            key = self._get_key(request.name)
            if not client.kv.put(key, request.token, acquire=request.backend_handle, flags=int(time.time())):
                return False
        entry = self._get_entry(request.name, get_request_deadline(deadline))
        if entry.get("Session") != request.backend_handle:
            return False
        request.fence = entry["ModifyIndex"]
        request.set_lease_start(sent_at)
        return True

    def _owns_key(self, request: LockRequest, deadline: float) -> bool:
        return self._get_entry(request.name, deadline).get("Session") == request.backend_handle

    def _renew_session(self, request: LockRequest, deadline: float) -> bool:
        with self._use_client(deadline) as client:
            try:
                return bool(client.session.renew(request.backend_handle))
            except NotFound:
                return False

    def _release_session(self, request: LockRequest, deadline: float) -> bool:
        was_held = bool(request.fence) and self._owns_key(request, deadline)
        with self._use_client(deadline) as client:
            client.session.destroy(request.backend_handle)
        return was_held

    def _get_entry(self, name: str, deadline: float) -> dict[str, Any]:
        """Return the key's entry if a session holds it, or an empty dictionary."""
        with self._use_client(deadline) as client:
            entry = client.kv.get(self._get_key(name))[1]
        return entry if entry and entry.get("Session") else {}

    def _get_key(self, name: str) -> str:
        return self._prefix + quote(name, safe="")

    @contextmanager
    def _use_client(self, deadline: float) -> Iterator[Any]:
        """Each thread has its own client, because the timeout is an attribute of the client."""
        state, server = self._thread_state.get(), "Consul at {}:{}".format(*self._address)
        if not hasattr(state, "client"):
            state.client = consul.Consul(*self._address, **self._options)
        state.client.http.connections_timeout = max(
            0.001, min(REQUEST_TIMEOUT_SECONDS, deadline - monotonic())
        )
        try:
            yield state.client
        except ACLPermissionDenied as error:
            raise LockRejected(f"{server} rejected the ACL token: {error}") from error
        except (ConsulException, OSError) as error:
            raise LockUnavailable(f"{server}: {error}") from error
