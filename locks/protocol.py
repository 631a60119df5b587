"""The interface between the manager and a lock server. Deadlines are values of `time.monotonic()`."""

import os
import socket
from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass
from time import monotonic

from locks.options import LockOptions
from locks.runtime import Runtime

HOSTNAME = socket.gethostname()
MIN_REQUEST_TIMEOUT_SECONDS = 0.5  # Applies however short `wait` is.
REQUEST_TIMEOUT_SECONDS = 2.0
LIST_TIMEOUT_SECONDS = 3


class LockRequest:
    """One attempt to acquire one lock. The backend sets `fence` and `valid_until` on success."""

    def __init__(self, name: str, shared: bool, options: LockOptions) -> None:
        self.name = name
        self.shared = shared
        self.options = options
        self.lease_seconds = options.lease  # A backend lowers it if the server grants less.
        # The token carries the limits that the server enforces, and the process that an operator sees.
        limits = f"{round(options.lease * 1000)}:{round(options.longest_hold * 1000)}"
        self.token = f"{'r' if shared else 'w'}:{limits}:{os.urandom(16).hex()}:{os.getpid()}:{HOSTNAME}"
        # The ZooKeeper node, Consul session or bare lock names. On Redlock, it is set once a vote is sent.
        self.backend_handle = ""
        self.is_released = False
        self.fence = 0
        self.valid_until = 0.0

    def set_lease_start(self, sent_at: float) -> None:
        """Count the lease from before the request was sent, less 1% for the server's clock drift."""
        self.valid_until = sent_at + self.lease_seconds * 0.99


@dataclass(frozen=True)
class Holder:
    """One holder of one lock. Times are in seconds, and None where the server does not report them."""

    name: str
    token: str
    age: float | None
    lease_left: float | None
    waiters: int | None
    stale: str = ""  # Why `sweep` would remove it: "no_expiry", "silent" or "too_long". Empty if healthy.

    @property
    def shared(self) -> bool:
        return self.token.startswith("r:")

    @property
    def process(self) -> str:
        return get_token_process(self.token)


class LeaseBackend(ABC):
    """The operations that the watchdog needs.

    Every method is idempotent, and raises LockUnavailable if the server does not respond.
    """

    @abstractmethod
    async def renew(self, runtime: Runtime, request: LockRequest, deadline: float) -> bool: ...

    @abstractmethod
    async def release(self, runtime: Runtime, request: LockRequest, deadline: float) -> bool:
        """Release the lock or leave its queue. Return whether `request` held it until now."""

    def get_shard(self, name: str) -> Hashable:
        """Identify the server that stores lock `name`, without I/O. Shards are renewed independently."""
        return None


class Backend(LeaseBackend):
    supports_readers = False

    @abstractmethod
    async def acquire(self, runtime: Runtime, request: LockRequest, deadline: float) -> bool:
        """Try at least once, and until `deadline`. After False, `request` is neither holding nor queued."""

    @abstractmethod
    async def is_held(self, runtime: Runtime, request: LockRequest, deadline: float) -> bool: ...

    @abstractmethod
    async def list_holders(self, runtime: Runtime, only_name: str | None) -> list[Holder]:
        """List the holders of lock `only_name`, or of every lock if it is None."""

    @abstractmethod
    async def evict_holder(self, runtime: Runtime, name: str, token: str, only_if_stale: bool) -> bool: ...


def get_token_process(token: str) -> str:
    """Return the process that created `token`, as host:pid."""
    parts = token.split(":", 5)
    return f"{parts[5]}:{parts[4]}" if len(parts) == 6 else "?"


def get_request_deadline(deadline: float) -> float:
    return max(deadline, monotonic() + MIN_REQUEST_TIMEOUT_SECONDS)
