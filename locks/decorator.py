"""Running each call of a function inside a lock."""

import asyncio
import concurrent.futures
import functools
import inspect
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Generator
from contextlib import AsyncContextDecorator, ContextDecorator
from typing import Any

# Results whose code runs after the call has returned. The last two are what @contextmanager returns.
DEFERRED_TYPES = (
    Awaitable,
    Generator,
    AsyncGenerator,
    concurrent.futures.Future,
    ContextDecorator,
    AsyncContextDecorator,
)


def wrap_in_lock(function: Callable[..., Any], create_hold: Callable[..., Any]) -> Callable[..., Any]:
    """`create_hold` receives each call's arguments, and returns the context manager for that call."""
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError(f"Generator {function!r} would run after its lock is released; use `with` inside it")

    def call_locked(*args: Any, **kwargs: Any) -> Any:
        with create_hold(*args, **kwargs):
            return _reject_deferred(function, function(*args, **kwargs))

    async def await_locked(*args: Any, **kwargs: Any) -> Any:
        async with create_hold(*args, **kwargs):
            return _reject_deferred(function, await function(*args, **kwargs))

    is_async = inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)
    return functools.wraps(function)(await_locked if is_async else call_locked)


def _reject_deferred(function: Callable[..., Any], result: object) -> object:
    if not issubclass(type(result), DEFERRED_TYPES):  # isinstance() would evaluate a lazy proxy.
        return result
    if isinstance(result, (Coroutine, Generator)):
        result.close()
    elif isinstance(result, (asyncio.Future, concurrent.futures.Future)):
        result.cancel()
    raise TypeError(
        f"{function!r} returned a {type(result).__name__}, which would run after its lock is released; "
        "apply the lock directly to the `async def`, or acquire it inside the body"
    )
