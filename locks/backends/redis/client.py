"""Running a script or command on the server that stores its key, through redirections and failovers."""

import hashlib
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from importlib.resources import files
from time import monotonic
from typing import Any

from redis.exceptions import AskError, MovedError, NoPermissionError, NoScriptError

from locks.backends.redis.connections import Command, ConnectionPools, Execute, Operation, RequestKind
from locks.backends.redis.routing import create_router
from locks.errors import LockRejected, LockUnavailable
from locks.runtime import BLOCKING, Runtime
from locks.url_parser import Address, Url

MAX_ATTEMPTS = 4
REPLICA_TIMEOUT_MS = 300
MAX_REPLICA_LAG_SECONDS = 10


class Script:
    """Files of `lua/`, concatenated into one script."""

    def __init__(self, *names: str) -> None:
        directory = files("locks.backends.redis") / "lua"
        self.source = b"\n".join((directory / f"{name}.lua").read_bytes() for name in ("version", *names))
        self.sha = hashlib.sha1(self.source, usedforsecurity=False).hexdigest().encode()


class RedisClient:
    def __init__(self, url: Url) -> None:
        self.router = create_router(url)
        self.pools = ConnectionPools(url)
        replicas = url.options.get("replicas")
        if replicas is not None and not replicas.isdecimal():
            raise ValueError("The URL option replicas must be a non-negative integer")
        default = None if url.scheme in ("redis+sentinel", "redis+cluster") else 0
        # How many replicas must acknowledge a lease. None means one if one is connected.
        self.required_replicas = default if replicas is None else int(replicas)
        self._can_run_info = True
        # With one server and no replica to await, a script is a single command and needs no routing.
        is_direct = default == 0 and self.required_replicas == 0
        self._direct_address = self.router.get_cached_address(b"") if is_direct else None

    async def run_script(
        self,
        runtime: Runtime,
        deadline: float,
        script: Script,
        key: bytes,
        arguments: Command,
        kind: RequestKind = RequestKind.CONTROL,
        replicate: bool = False,
        companion_suffixes: Sequence[bytes] = (),
    ) -> Any:
        """Run `script` on `key`, which may be empty. With `replicate`, a positive result awaits replicas."""
        arguments = (1, key, *arguments) if key else (0, *arguments)
        if runtime is BLOCKING and self._direct_address:
            command = (b"EVALSHA", script.sha, *arguments)
            reply = self.pools.try_on_idle_connection(self._direct_address, command, deadline)
            if reply is not None:
                return reply

        async def evaluate_script(execute: Execute) -> Any:
            try:
                result = await execute((b"EVALSHA", script.sha, *arguments))
            except NoScriptError:
                result = await execute((b"EVAL", script.source, *arguments))
            if replicate and self.required_replicas != 0 and result > 0:
                await self._wait_for_replicas(execute, key)
            return result

        return await self.run_operation(runtime, deadline, key, evaluate_script, kind, 0, companion_suffixes)

    async def run_operation(
        self,
        runtime: Runtime,
        deadline: float,
        key: bytes,
        operation: Operation,
        kind: RequestKind,
        block_seconds: float,
        companion_suffixes: Sequence[bytes] = (),
    ) -> Any:
        """Follow ASK only if no key named `key` plus one of `companion_suffixes` is left on the source."""
        address, attempt = await self.router.get_address(runtime, key, deadline), operation
        for _ in range(MAX_ATTEMPTS):
            try:
                return await self.pools.run_operation(
                    runtime, address, attempt, deadline, kind, block_seconds
                )
            except MovedError as redirection:
                await self.router.refresh_routes(runtime, deadline=0)
                address, attempt = (redirection.host or address[0], redirection.port), operation
            except AskError as redirection:
                companions = [key + suffix for suffix in companion_suffixes]
                await self._ensure_keys_migrated(runtime, address, companions, deadline)
                address = (redirection.host or address[0], redirection.port)
                attempt = partial(_run_with_asking, operation)
            except LockUnavailable as error:
                await self.router.refresh_routes(runtime, 0 if isinstance(error, LockRejected) else deadline)
                new_address = self.router.get_cached_address(key)
                if new_address is None or new_address == address or monotonic() >= deadline:
                    raise
                address, attempt = new_address, operation
        raise LockUnavailable(f"Redis redirected the request for key {key!r} {MAX_ATTEMPTS} times")

    async def _ensure_keys_migrated(
        self, runtime: Runtime, source: Address, keys: list[bytes], deadline: float
    ) -> None:
        """Prevent the target from granting a write lock while the source still stores the readers."""

        async def check_keys(execute: Execute) -> None:
            for key in keys:
                with suppress(AskError):  # A migrating source redirects exactly the keys that it lacks.
                    await execute((b"EXISTS", key))
                    raise LockUnavailable(f"Redis Cluster has not finished migrating key {key!r}")

        await self.pools.run_operation(runtime, source, check_keys, deadline)

    async def _wait_for_replicas(self, execute: Execute, key: bytes) -> None:
        """WAIT covers only the writes of its own connection, so it shares `execute` with the script."""
        if required_count := self.required_replicas or int(await self._has_replica(execute, key)):
            count = await execute((b"WAIT", required_count, REPLICA_TIMEOUT_MS))
            if count < required_count:
                raise LockUnavailable(
                    f"Only {count} of {required_count} Redis replicas acknowledged the lock"
                )

    async def _has_replica(self, execute: Execute, key: bytes) -> bool:
        """INFO reports a disconnected replica sooner than discovery does, but `-@dangerous` denies it."""
        if self._can_run_info:
            try:
                lags = re.findall(rb"state=online,.*lag=(\d+)", await execute((b"INFO", b"replication")))
                return any(int(lag) <= MAX_REPLICA_LAG_SECONDS for lag in lags)
            except NoPermissionError:
                self._can_run_info = False
        return self.router.has_replica(key)


async def _run_with_asking(operation: Operation, execute: Execute) -> Any:
    async def execute_with_asking(command: Command) -> Any:
        await execute((b"ASKING",))
        return await execute(command)

    return await operation(execute_with_asking)
