"""redis-py's blocking and asyncio connections behind one interface, with a deadline for each request.

Idle connections are kept in lists, because redis-py's pools make an uncontended lock slower than its own.
"""

import asyncio
import encodings.idna  # noqa: F401  Otherwise the first connection imports it, within a caller's deadline.
from collections import defaultdict
from collections.abc import Awaitable, Callable
from enum import Enum, auto
from functools import partial
from time import monotonic
from types import ModuleType
from typing import Any

import redis
import redis.asyncio

from locks.clients import build_connection_options, uses_tls
from locks.errors import LockError, LockRejected, LockUnavailable, LockUnsupported
from locks.protocol import get_request_deadline
from locks.runtime import AsyncioRuntime, Runtime
from locks.threads import ProcessLocal
from locks.url_parser import Address, Url

Command = tuple[bytes | str | int | float, ...]
Execute = Callable[[Command], Awaitable[Any]]
Operation = Callable[[Execute], Awaitable[Any]]  # Sends one or more commands on one connection.
# At the server's maxclients, a request succeeds only when another one has returned its connection.
RETRY_DELAYS_SECONDS = (0, 0.002, 0.01, 0.02)
MAX_IDLE_CONNECTIONS = 16
SERVER_CLOSED = "Connection closed by server."


class RequestKind(Enum):
    """Kinds are limited separately, so that a burst of new waiters cannot delay a release."""

    JOIN = auto()
    CONTROL = auto()
    BLOCKING_POP = auto()  # It has its own pool, so a waiter never occupies a holder's connection.


class ConnectionPools:
    """The pools of every server that one URL refers to."""

    def __init__(self, url: Url) -> None:
        self._url = url
        self._options = build_connection_options(url)
        self._timeout_seconds: float = self._options["socket_timeout"]
        self._idle_connections = ProcessLocal[dict[tuple[Address, bool], list[Any]]](
            lambda: defaultdict(list)
        )
        self._options_key = repr(self._options)  # Managers with equal options share an event loop's pools.

    def try_on_idle_connection(self, address: Address, command: Command, deadline: float) -> Any:
        """The blocking fast path. Return None if the caller must send `command` through `run_operation`."""
        if deadline - monotonic() < self._timeout_seconds:
            return None
        idle = self._idle_connections.get()[address, False]
        try:
            connection = idle.pop()
        except IndexError:
            return None
        try:
            connection.send_packed_command(_pack_command(command), False)
            reply = connection.read_response()
        except redis.ResponseError:
            reply = None
        except BaseException as error:
            connection.disconnect()
            if isinstance(error, redis.ConnectionError):
                return None
            if isinstance(error, (redis.RedisError, OSError)):
                raise convert_error(_describe_server(address), error) from error
            raise
        if len(idle) < MAX_IDLE_CONNECTIONS:
            idle.append(connection)
        return reply

    async def run_operation(
        self,
        runtime: Runtime,
        address: Address,
        operation: Operation,
        deadline: float,
        kind: RequestKind = RequestKind.CONTROL,
        block_seconds: float = 0,
    ) -> Any:
        """Run `operation`, whose replies the server may delay by `block_seconds`. Redirections propagate."""
        pool_key, timeout = (address, kind is RequestKind.BLOCKING_POP), self._timeout_seconds + block_seconds
        if not isinstance(runtime, AsyncioRuntime):
            return await self._run_with_retry(
                runtime, self._run_blocking, pool_key, operation, deadline, timeout
            )

        def send_request() -> Awaitable[Any]:
            run_once = partial(self._run_async, runtime)
            return self._run_with_retry(
                runtime, run_once, pool_key, operation, get_request_deadline(deadline), timeout
            )

        if kind is RequestKind.BLOCKING_POP:
            return await send_request()
        return await runtime.run_limited((address, kind), deadline, send_request)

    async def _run_with_retry(
        self,
        runtime: Runtime,
        run_once: Callable[..., Awaitable[Any]],
        pool_key: tuple[Address, bool],
        operation: Operation,
        deadline: float,
        timeout: float,
    ) -> Any:
        try:
            for delay_seconds in RETRY_DELAYS_SECONDS:
                try:
                    return await run_once(pool_key, operation, deadline, timeout)
                except redis.ConnectionError:  # Every operation is idempotent, so a lost reply is harmless.
                    await runtime.sleep(delay_seconds)
            return await run_once(pool_key, operation, deadline, timeout)
        except redis.exceptions.AskError:
            raise
        except (redis.RedisError, OSError) as error:
            raise convert_error(_describe_server(pool_key[0]), error) from error

    async def _run_blocking(
        self, pool_key: tuple[Address, bool], operation: Operation, deadline: float, timeout: float
    ) -> Any:
        idle = self._idle_connections.get()[pool_key]
        try:
            connection = idle.pop()
        except IndexError:
            connection = self._create_connection(redis, pool_key[0])

        async def execute_command(command: Command) -> Any:
            connection.send_packed_command(_pack_command(command), False)
            read_timeout = deadline - monotonic()
            if read_timeout >= timeout == self._timeout_seconds:  # An override costs two system calls.
                return connection.read_response()
            return connection.read_response(timeout=max(0.001, min(timeout, read_timeout)))

        try:
            result = await operation(execute_command)
        except (redis.ResponseError, LockError):
            idle.append(connection)
            raise
        except BaseException as error:
            connection.disconnect()  # An unread reply would be delivered to the next request.
            if isinstance(error, redis.ConnectionError) and error.args == (SERVER_CLOSED,):
                idle.clear()  # After a restart, the other connections are closed too.
            raise
        if len(idle) < MAX_IDLE_CONNECTIONS:
            idle.append(connection)
        return result

    async def _run_async(
        self,
        runtime: AsyncioRuntime,
        pool_key: tuple[Address, bool],
        operation: Operation,
        deadline: float,
        timeout: float,
    ) -> Any:
        idle = runtime.idle_connections[self._options_key, pool_key]
        # One timeout encloses the operation. With socket_timeout, redis-py starts a task for each write.
        connection = (
            idle.pop() if idle else self._create_connection(redis.asyncio, pool_key[0], socket_timeout=None)
        )

        async def execute_command(command: Command) -> Any:
            await connection.send_packed_command(_pack_command(command), False)
            return await connection.read_response()

        try:
            async with asyncio.timeout(min(timeout, deadline - monotonic())):
                result = await operation(execute_command)
        except (redis.ResponseError, LockError):
            idle.append(connection)
            raise
        except BaseException as error:
            await connection.disconnect(nowait=True)
            while idle and isinstance(error, redis.ConnectionError) and error.args == (SERVER_CLOSED,):
                await idle.pop().disconnect(nowait=True)
            raise
        idle.append(connection)  # The runtime limits how many are in use, and therefore how many are idle.
        return result

    def _create_connection(self, api: ModuleType, address: Address, **overrides: object) -> Any:
        """`api` is `redis` or `redis.asyncio`, which have the same class names."""
        options, (host, port) = self._options | overrides, address
        if self._url.scheme == "unix":
            return api.UnixDomainSocketConnection(path=host, **options)
        connection_class = api.SSLConnection if uses_tls(self._url) else api.Connection
        return connection_class(host=host, port=port, **options)


def _pack_command(command: Command) -> list[bytes]:
    """Encode `command` in RESP, without the type checks of redis-py's encoder."""
    parts = [b"*%d\r\n" % len(command)]
    for argument in command:
        data = argument if type(argument) is bytes else str(argument).encode()
        parts.append(b"$%d\r\n%b\r\n" % (len(data), data))
    return [b"".join(parts)]


def _describe_server(address: Address) -> str:
    host, port = address
    return f"Redis at {host}:{port}" if port else f"Redis at {host}"


def convert_error(server: str, error: BaseException) -> LockError:
    if isinstance(error, (redis.AuthenticationError, redis.exceptions.NoPermissionError)):
        return LockRejected(f"{server} rejected the user or password: {error}")
    if str(error).startswith("OLDVERSION"):
        return LockUnsupported(f"{server} is too old: locks need Redis 7 or later, or Valkey")
    return LockUnavailable(f"{server}: {str(error) or 'the request timed out'}")
