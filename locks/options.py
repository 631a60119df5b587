"""Lock names and options, validated before any request is sent."""

import inspect
from collections.abc import Callable
from typing import TypedDict

MAX_SECONDS = 86_400
MAX_NAME_LENGTH = 512
DEFAULT_MAX_HOLD_SECONDS = 300


class OptionArguments(TypedDict, total=False):
    lease: float
    wait: float
    retries: int
    retry_delay: float
    renew: bool
    longest_hold: float
    on_lost: Callable[[str], object]


class LockOptions:
    __slots__ = ("lease", "longest_hold", "on_lost", "renew", "retries", "retry_delay", "wait")

    def __init__(
        self,
        lease: float = 10,
        wait: float | None = None,
        retries: int | None = None,
        retry_delay: float = 0.1,
        renew: bool = True,
        longest_hold: float | None = None,
        on_lost: Callable[[str], object] | None = None,
    ) -> None:
        self.lease = validate_seconds("lease", lease, minimum=0.01)
        self.retry_delay = validate_seconds("retry_delay", retry_delay)
        if retries is not None and not (isinstance(retries, int) and retries >= 0):
            raise ValueError(f"retries must be a non-negative integer, not {retries!r}")
        if on_lost is not None and (not callable(on_lost) or inspect.iscoroutinefunction(on_lost)):
            raise ValueError(f"on_lost must be a synchronous function of the lock name, not {on_lost!r}")
        if wait is None:
            wait = 10 if retries is None else MAX_SECONDS
        if longest_hold is None:
            longest_hold = max(DEFAULT_MAX_HOLD_SECONDS, lease)
        self.wait = validate_seconds("wait", wait)
        self.longest_hold = validate_seconds("longest_hold", longest_hold, minimum=lease)
        self.retries = retries
        self.renew = renew
        self.on_lost = on_lost


def validate_seconds(option: str, value: float, minimum: float = 0) -> float:
    if isinstance(value, (int, float)) and minimum <= value <= MAX_SECONDS:  # NaN fails every comparison.
        return value
    raise ValueError(f"{option} must be from {minimum:g} to {MAX_SECONDS} seconds, not {value!r}")


def validate_name(name: str) -> str:
    if isinstance(name, str) and 0 < len(name) <= MAX_NAME_LENGTH and name.isprintable():
        return name
    raise ValueError(f"A lock name must be 1 to {MAX_NAME_LENGTH} printable characters, not {name!r:.60}")
