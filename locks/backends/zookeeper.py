"""An exclusive lock on ZooKeeper: the ephemeral child with the lowest sequence number holds it.

kazoo's own Lock recipe has no timeout while the server is unreachable, and has no asyncio form.
"""

import logging
import math
import os
import time
import weakref
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any
from urllib.parse import quote, unquote

from kazoo.client import KazooClient
from kazoo.exceptions import ConnectionLoss, KazooException, NoNodeError

from locks.errors import LockUnavailable, LockUnsupported
from locks.protocol import LIST_TIMEOUT_SECONDS, Backend, Holder, LockRequest, get_request_deadline
from locks.runtime import Runtime
from locks.threads import ProcessLocal, start_thread
from locks.url_parser import Url

POLL_INTERVAL_SECONDS = 0.5
ADMIN_SESSION_SECONDS = 10
ACTIVE_WAITERS_PER_LOOP = 2  # For each lock. The other tasks are parked, and keep their nodes.
SEQUENCE_DIGITS = 10


class _TimeoutRecorder(logging.LoggerAdapter[logging.Logger]):
    """kazoo reports the session timeout that the server granted only in a log record."""

    granted_seconds: float | None = None

    def log(self, level: int, msg: object, *args: Any, **kwargs: Any) -> None:
        if isinstance(msg, str) and "negotiated session timeout" in msg:
            self.granted_seconds = args[2] / 1000
        super().log(level, msg, *args, **kwargs)


class ZooKeeperBackend(Backend):
    def __init__(self, url: Url) -> None:
        url.validate_options(())
        if url.username or url.password:
            raise ValueError("ZooKeeper locks take no user or password")
        self._hosts = ",".join(
            f"[{host}]:{port}" if ":" in host else f"{host}:{port}" for host, port in url.addresses
        )
        self._root = url.path.rstrip("/") or "/locks"
        self._clients = ProcessLocal[dict[int, KazooClient]](dict)

    async def acquire(self, runtime: Runtime, request: LockRequest, deadline: float) -> bool:
        client = await self._connect_client(runtime, request.options.lease, get_request_deadline(deadline))
        lock_path, queue_key = self._get_lock_path(request.name), (self, request.name)
        try:
            while True:
                with suppress(NoNodeError):  # A node was deleted between two requests, so list them again.
                    node = await runtime.run_limited(
                        self._hosts, deadline, lambda: self._join_queue(runtime, client, request, deadline)
                    )
                    position = int(node[-SEQUENCE_DIGITS:])
                    await runtime.park(queue_key, request.token, position, ACTIVE_WAITERS_PER_LOOP, deadline)
                    children = await runtime.run_limited(
                        self._hosts,
                        deadline,
                        lambda: self._list_children(runtime, client, lock_path, deadline),
                    )
                    if node not in children:  # Its session expired.
                        request.backend_handle = f"{lock_path}/{_get_node_prefix(request.token)}"
                    elif node == children[0]:
                        await self._start_lease(runtime, client, request, get_request_deadline(deadline))
                        return True
                    elif monotonic() >= deadline:
                        await self.release(runtime, request, get_request_deadline(deadline))
                        return False
                    else:
                        predecessor = f"{lock_path}/{children[children.index(node) - 1]}"
                        await self._wait_for_deletion(runtime, client, predecessor, deadline)
        finally:
            runtime.remove_waiter(queue_key, request.token)

    async def renew(self, runtime: Runtime, request: LockRequest, deadline: float) -> bool:
        """Any request renews the session, and therefore the node."""
        return await self.is_held(runtime, request, deadline)

    async def is_held(self, runtime: Runtime, request: LockRequest, deadline: float) -> bool:
        client, path = (
            await self._connect_client(runtime, request.options.lease, deadline),
            request.backend_handle,
        )
        await self._get_result(runtime, client.sync_async(path), deadline)  # A follower may lag the leader.
        _limit_lease(request, client)  # After a reconnection, another server may have granted less.
        return await self._get_result(runtime, client.exists_async(path), deadline) is not None

    async def release(self, runtime: Runtime, request: LockRequest, deadline: float) -> bool:
        if not request.backend_handle:
            return False
        client, lock_path = self._get_client(request.options.lease), self._get_lock_path(request.name)
        try:
            await self._get_result(runtime, client.delete_async(request.backend_handle), deadline)
        except (NoNodeError, LockUnavailable) as error:
            _delete_when_connected(client, lock_path, _get_node_prefix(request.token))
            if isinstance(error, LockUnavailable):
                raise
            return False
        client.delete_async(lock_path)  # This fails harmlessly if the lock has waiters.
        return True

    async def list_holders(self, runtime: Runtime, only_name: str | None) -> list[Holder]:
        deadline, holders = monotonic() + LIST_TIMEOUT_SECONDS, []
        client = await self._connect_client(runtime, ADMIN_SESSION_SECONDS, deadline)
        if only_name:
            lock_nodes = [self._get_lock_path(only_name).rpartition("/")[2]]
        else:
            lock_nodes = await self._list_children(runtime, client, self._root, deadline)
        for lock_node in lock_nodes:
            deadline, lock_path = monotonic() + LIST_TIMEOUT_SECONDS, f"{self._root}/{lock_node}"
            if not (children := await self._list_children(runtime, client, lock_path, deadline)):
                continue
            if stat := await self._get_result(
                runtime, client.exists_async(f"{lock_path}/{children[0]}"), deadline
            ):
                name, token = (
                    unquote(lock_node.removeprefix("lock-")),
                    unquote(children[0][: -SEQUENCE_DIGITS - 1]),
                )
                holders.append(
                    Holder(name, token, max(0, time.time() - stat.last_modified), None, len(children) - 1)
                )
        return holders

    async def evict_holder(self, runtime: Runtime, name: str, token: str, only_if_stale: bool) -> bool:
        deadline, lock_path = monotonic() + LIST_TIMEOUT_SECONDS, self._get_lock_path(name)
        client = await self._connect_client(runtime, ADMIN_SESSION_SECONDS, deadline)
        children = await self._list_children(runtime, client, lock_path, deadline)
        if children and children[0].startswith(_get_node_prefix(token)):
            with suppress(NoNodeError):
                deletion = client.delete_async(f"{lock_path}/{children[0]}")
                return bool(await self._get_result(runtime, deletion, deadline))
        return False

    async def _join_queue(
        self, runtime: Runtime, client: KazooClient, request: LockRequest, deadline: float
    ) -> str:
        """Return the name of the request's node, creating it if necessary."""
        lock_path, prefix = self._get_lock_path(request.name), _get_node_prefix(request.token)
        unnumbered_path, deadline = f"{lock_path}/{prefix}", get_request_deadline(deadline)
        if request.backend_handle == unnumbered_path:  # The reply to an earlier creation may have been lost.
            for child in await self._list_children(runtime, client, lock_path, deadline):
                if child.startswith(prefix):
                    request.backend_handle = f"{lock_path}/{child}"
        if request.backend_handle in ("", unnumbered_path):
            # `makepath=True` takes several requests, and could create the node after a cancellation.
            await self._get_result(runtime, client.ensure_path_async(lock_path), deadline)
            request.backend_handle = unnumbered_path
            creation = client.create_async(unnumbered_path, ephemeral=True, sequence=True)
            request.backend_handle = await self._get_result(runtime, creation, deadline)
        return request.backend_handle.rpartition("/")[2]

    async def _start_lease(
        self, runtime: Runtime, client: KazooClient, request: LockRequest, deadline: float
    ) -> None:
        sent_at = monotonic()
        # A write goes through the leader, and its transaction id is the fencing token.
        stat = await self._get_result(runtime, client.set_async(request.backend_handle, b""), deadline)
        request.fence = stat.mzxid
        _limit_lease(request, client)
        request.set_lease_start(sent_at)

    async def _wait_for_deletion(
        self, runtime: Runtime, client: KazooClient, path: str, deadline: float
    ) -> None:
        changed: Future[None] = Future()
        await self._get_result(
            runtime, client.get_async(path, watch=partial(_set_done, changed)), get_request_deadline(deadline)
        )
        await runtime.wait_for_any([changed], min(deadline, monotonic() + POLL_INTERVAL_SECONDS))

    async def _list_children(
        self, runtime: Runtime, client: KazooClient, path: str, deadline: float
    ) -> list[str]:
        try:
            children = await self._get_result(
                runtime, client.get_children_async(path), get_request_deadline(deadline)
            )
        except NoNodeError:
            return []
        return sorted(children, key=lambda child: child[-SEQUENCE_DIGITS:])

    def _get_lock_path(self, name: str) -> str:
        return f"{self._root}/lock-{quote(name, safe='')}"

    async def _get_result(self, runtime: Runtime, async_result: Any, deadline: float) -> Any:
        completed: Future[None] = Future()
        async_result.rawlink(partial(_set_done, completed))
        await runtime.wait_for_any([completed], deadline)
        if not async_result.ready():
            raise LockUnavailable(f"ZooKeeper at {self._hosts}: the request timed out")
        try:
            return async_result.get()
        except NoNodeError:
            raise
        except KazooException as error:
            raise LockUnavailable(f"ZooKeeper at {self._hosts}: {type(error).__name__}") from error

    async def _connect_client(self, runtime: Runtime, lease_seconds: float, deadline: float) -> KazooClient:
        client = self._get_client(lease_seconds)
        while not client.connected:
            if monotonic() >= deadline:
                raise LockUnavailable(f"ZooKeeper at {self._hosts}: the connection timed out")
            await runtime.sleep(0.01)
        return client

    def _get_client(self, lease_seconds: float) -> KazooClient:
        """A node expires with its session, so each lease duration has its own session."""
        clients, timeout = self._clients.get(), math.ceil(lease_seconds)
        if timeout not in clients:
            client = KazooClient(
                self._hosts,
                timeout=timeout,
                connection_retry={"max_tries": -1, "max_delay": 0.5},
                logger=_TimeoutRecorder(logging.getLogger("kazoo.client")),
            )
            if clients.setdefault(timeout, client) is client:
                client.start_async()
                weakref.finalize(self, _close_client, client, os.getpid()).atexit = False
        return clients[timeout]


def _set_done(future: Future[None], event: object) -> None:
    with suppress(InvalidStateError):  # kazoo can call a callback twice.
        future.set_result(None)


def _get_node_prefix(token: str) -> str:
    return quote(token, safe=":") + "-"


def _limit_lease(request: LockRequest, client: KazooClient) -> None:
    if client.logger.granted_seconds is None:
        raise LockUnsupported("This version of kazoo does not report the negotiated session timeout")
    request.lease_seconds = min(request.lease_seconds, client.logger.granted_seconds)


def _delete_when_connected(client: KazooClient, lock_path: str, prefix: str) -> None:
    """Delete the nodes that start with `prefix`, which would otherwise last as long as the session."""

    def create_callback(on_success: Callable[[Any], None]) -> Callable[[Any], None]:
        def handle_result(async_result: Any) -> None:
            if isinstance(async_result.exception, ConnectionLoss):
                _delete_when_connected(client, lock_path, prefix)
            elif async_result.successful():
                on_success(async_result.value)

        return handle_result

    def delete_nodes(children: list[str]) -> None:
        for child in children:
            if child.startswith(prefix):
                client.delete_async(f"{lock_path}/{child}").rawlink(create_callback(lambda _: None))

    client.get_children_async(lock_path).rawlink(create_callback(delete_nodes))


def _close_client(client: KazooClient, pid: int) -> None:
    def stop_client() -> None:
        client.stop()
        client.close()

    if pid == os.getpid():  # A forked child must not close its parent's session.
        start_thread("locks-zookeeper", stop_client)
