"""Finding the server that stores a key. redis-py performs the Sentinel and Cluster discovery."""

import math
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from time import monotonic
from typing import Any

from redis import AuthenticationError, Sentinel
from redis.backoff import NoBackoff
from redis.cluster import ClusterNode, NodesManager
from redis.crc import key_slot
from redis.retry import Retry
from redis.sentinel import MasterNotFoundError

from locks.backends.redis.connections import convert_error
from locks.clients import (
    REDIS_ERRORS,
    build_connection_options,
    build_sentinel_options,
    get_service_name,
    uses_tls,
)
from locks.errors import LockRejected, LockUnavailable
from locks.runtime import Runtime
from locks.threads import ProcessLocal, resolve_future, start_thread
from locks.url_parser import Address, Url

MAX_REFRESH_WAIT_SECONDS = 1.0


class Router:
    """A single server."""

    def __init__(self, address: Address | None) -> None:
        self._address = address

    def get_cached_address(self, key: bytes) -> Address | None:
        return self._address

    def get_masters(self) -> list[Address]:
        return [self._address] if self._address else []

    def has_replica(self, key: bytes) -> bool:
        """Whether the last discovery found a live replica of the master that stores `key`."""
        return False

    async def get_address(self, runtime: Runtime, key: bytes, deadline: float) -> Address:
        assert self._address
        return self._address

    async def refresh_routes(self, runtime: Runtime, deadline: float) -> None:
        """Rediscover the servers. The cached routes stay in use if that fails or outlasts `deadline`."""


@dataclass
class _Discovery:
    client: Any = None
    future: Future[None] | None = None


class DiscoveryRouter(Router):
    """Discovery runs on its own thread, so it blocks no event loop and no caller past its deadline."""

    max_route_age_seconds: float

    def __init__(self, url: Url, options: dict[str, Any]) -> None:
        super().__init__(None)
        self._url = url
        timeout = options["socket_timeout"] / 3  # An unresponsive node must leave time to query the next.
        self._options: dict[str, Any] = options | {
            "socket_timeout": timeout,
            "socket_connect_timeout": timeout,
            "ssl": uses_tls(url),
            "retry": Retry(NoBackoff(), 0),
        }
        self._discovery = ProcessLocal(_Discovery)
        self._refresh_at = -math.inf

    async def get_address(self, runtime: Runtime, key: bytes, deadline: float) -> Address:
        if (now := monotonic()) >= self._refresh_at and self.get_cached_address(key):
            # A demoted master can keep granting locks, without an error, to clients that are connected to it.
            self._refresh_at = now + 2 * self.max_route_age_seconds  # Only one caller waits.
            await self.refresh_routes(runtime, (now + deadline) / 2)
        if address := self.get_cached_address(key):
            return address
        future = self._start_discovery()
        await runtime.wait_for_any([future], deadline)
        if future.done():
            future.result()
        if address := self.get_cached_address(key):
            return address
        raise LockUnavailable(f"No {self._url.scheme} node reported a master for key {key!r} in time")

    async def refresh_routes(self, runtime: Runtime, deadline: float) -> None:
        deadline = min(deadline, monotonic() + MAX_REFRESH_WAIT_SECONDS)
        await runtime.wait_for_any([self._start_discovery()], deadline)

    def _start_discovery(self) -> Future[None]:
        discovery = self._discovery.get()

        def discover_servers() -> None:
            try:
                self._update_routes(discovery)
            except (*REDIS_ERRORS, OSError) as error:
                cause = error.__cause__ if isinstance(error.__cause__, AuthenticationError) else error
                raise convert_error(f"{self._url.scheme} discovery", cause) from error
            self._refresh_at = monotonic() + self.max_route_age_seconds

        if (future := discovery.future) is None or future.done():
            future = Future()
            start_thread("locks-discovery", partial(resolve_future, future, discover_servers))
            discovery.future = future
        return future

    def _update_routes(self, discovery: _Discovery) -> None:
        raise NotImplementedError


class SentinelRouter(DiscoveryRouter):
    max_route_age_seconds = 1

    def __init__(self, url: Url) -> None:
        super().__init__(url, build_sentinel_options(url, build_connection_options(url)))
        self._service_name = get_service_name(url)
        self._has_replica = False

    def has_replica(self, key: bytes) -> bool:
        return self._has_replica

    def _update_routes(self, discovery: _Discovery) -> None:
        discovery.client = discovery.client or Sentinel(self._url.addresses, sentinel_kwargs=self._options)
        try:
            address = discovery.client.discover_master(self._service_name)
        except MasterNotFoundError as error:  # Its message lists every connection option, so omit it.
            if "AuthenticationError" in str(error):
                raise LockRejected("Sentinel rejected the URL's sentinel_password") from None
            raise LockUnavailable(f"No Sentinel reports a live master {self._service_name!r}") from None
        replicas = discovery.client.sentinels[0].sentinel_slaves(self._service_name)  # It responded last.
        self._has_replica = any(
            not replica["is_sdown"] and replica["master-link-status"] == "ok" for replica in replicas
        )
        self._address = address


class ClusterRouter(DiscoveryRouter):
    max_route_age_seconds = 30  # Redirections report a moved slot sooner, but not a new replica.

    def __init__(self, url: Url) -> None:
        super().__init__(url, build_connection_options(url))
        self._nodes_by_slot: dict[int, list[ClusterNode]] = {}  # The master, then its replicas.

    def get_cached_address(self, key: bytes) -> Address | None:
        nodes = self._nodes_by_slot.get(key_slot(key))
        return (nodes[0].host, nodes[0].port) if nodes else None

    def get_masters(self) -> list[Address]:
        return list({(nodes[0].host, nodes[0].port) for nodes in self._nodes_by_slot.values()})

    def has_replica(self, key: bytes) -> bool:
        return len(self._nodes_by_slot.get(key_slot(key), ())) > 1

    def _update_routes(self, discovery: _Discovery) -> None:
        if discovery.client:
            discovery.client.initialize()
        else:
            # RedisCluster's constructor also queries one fixed master, and fails while that one is down.
            seed_nodes = [ClusterNode(*address) for address in self._url.addresses]  # type: ignore[no-untyped-call]
            discovery.client = NodesManager(seed_nodes, dynamic_startup_nodes=False, **self._options)
        self._nodes_by_slot = discovery.client.slots_cache


def create_router(url: Url) -> Router:
    if url.scheme == "redis+sentinel":
        return SentinelRouter(url)
    if url.scheme == "redis+cluster":
        return ClusterRouter(url)
    return Router((url.path, 0) if url.scheme == "unix" else url.addresses[0])
