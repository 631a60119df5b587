"""The entry point: `connect(url)` and the manager that it returns."""

from collections.abc import Callable, Iterable
from typing import Unpack

from locks.backends.redis.backend import RedisBackend
from locks.backends.redlock import RedlockBackend
from locks.errors import LockUnsupported
from locks.hold import AcquireGuard, Hold
from locks.lease import log
from locks.options import LockOptions, OptionArguments, validate_name
from locks.protocol import Backend, Holder
from locks.runtime import BLOCKING, run_blocking
from locks.url_parser import parse_url

# In a decorator, a name may be a function, which receives the arguments of each call.
Name = str | Callable[..., str]
Names = Iterable[str] | Callable[..., Iterable[str]]


class LockManager:
    """The locks of one server or server group. Threads, tasks and forked processes can share it."""

    def __init__(self, backend: Backend, guard: AcquireGuard | None = None) -> None:
        self._backend = backend
        self._guard = guard

    def hold(self, name: Name, **options: Unpack[OptionArguments]) -> Hold:
        """Return an exclusive lock for `with`, `async with` or use as a decorator. Times are in seconds.

        lease: how long the lock outlives a crashed holder (10).
        wait: the acquisition timeout (10); 0 tries once.
        retries, retry_delay: poll this many times, at this interval (0.1), instead of queueing.
        renew: whether the watchdog extends the lease while the block runs (True).
        longest_hold: the time after which the lock is lost despite renewal (300).
        on_lost: called with the name, on another thread, when the watchdog detects a loss.
        """
        return Hold(self._backend, self._guard, _resolve_name(name), False, LockOptions(**options))

    write = hold

    def hold_all(self, names: Names, **options: Unpack[OptionArguments]) -> Hold:
        """Acquire all of `names` within one `wait`, or none. The sorted order prevents deadlock."""
        lock_options = LockOptions(**options)
        if callable(names):
            return Hold(
                self._backend, self._guard, lambda *a, **k: _sort_names(names(*a, **k)), False, lock_options
            )
        return Hold(self._backend, self._guard, _sort_names(names), False, lock_options)

    def read(self, name: Name, **options: Unpack[OptionArguments]) -> Hold:
        """Return a lock that is shared with other readers, and excludes `write` and `hold`."""
        if not self._backend.supports_readers:
            raise LockUnsupported("Read locks need one Redis, Sentinel or Cluster")
        return Hold(self._backend, self._guard, _resolve_name(name), True, LockOptions(**options))

    def holders(self, name: str | None = None) -> list[Holder]:
        """List the current holders, sorted by lock name. With `name`, read only that lock."""
        holders = run_blocking(self._backend.list_holders(BLOCKING, name))
        return sorted(holders, key=lambda holder: (holder.name, holder.token))

    def force_release(self, name: str, token: str, *, by: str) -> bool:
        """Remove the holder that `holders` listed with `token`. Return False if it has since released."""
        is_removed = run_blocking(self._backend.evict_holder(BLOCKING, name, token, only_if_stale=False))
        if is_removed:
            log.warning("Lock %r with token %r was force-released by %s", name, token, by)
        return is_removed

    def sweep(self) -> list[Holder]:
        """Remove the stale holders and return them. The server rechecks each one as it removes it."""
        removed = []
        for holder in self.holders():
            if holder.stale and run_blocking(
                self._backend.evict_holder(BLOCKING, holder.name, holder.token, only_if_stale=True)
            ):
                log.error("Removed stale lock %r of %s: %s", holder.name, holder.process, holder.stale)
                removed.append(holder)
        return removed


def connect(url: str) -> LockManager:
    """Validate `url` and return its manager. No connection is opened until the first lock."""
    return LockManager(create_backend(url))


def create_backend(url: str) -> Backend:
    parsed_url = parse_url(url)
    try:
        if parsed_url.scheme == "zookeeper":
            from locks.backends.zookeeper import ZooKeeperBackend

            return ZooKeeperBackend(parsed_url)
        if parsed_url.scheme == "consul":
            from locks.backends.consul import ConsulBackend

            return ConsulBackend(parsed_url)
    except ModuleNotFoundError as error:
        extra = parsed_url.scheme
        raise LockUnsupported(f"{error}: install the [{extra}] extra of seckill-locks or seckill") from error
    return RedlockBackend(parsed_url) if parsed_url.scheme == "redlock" else RedisBackend(parsed_url)


def _resolve_name(name: Name) -> list[str] | Callable[..., list[str]]:
    if callable(name):
        return lambda *args, **kwargs: [validate_name(name(*args, **kwargs))]
    return [validate_name(name)]


def _sort_names(names: Iterable[str]) -> list[str]:
    if isinstance(names, str) or not (sorted_names := sorted({validate_name(name) for name in names})):
        raise ValueError("hold_all takes a collection of one or more names")
    return sorted_names
