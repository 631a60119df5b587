from asgiref.sync import sync_to_async
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db import connections

from locks.errors import LockUnsupported
from locks.manager import LockManager, create_backend
from locks.runtime import BLOCKING, Runtime

_managers: dict[str, LockManager] = {}


def shared_manager() -> LockManager:
    """Return the process's manager for SECKILL_LOCK_URL. It rejects an acquisition inside a transaction."""
    url = get_lock_url()
    return _managers.get(url) or _managers.setdefault(
        url, LockManager(create_backend(url), _reject_open_transaction)
    )


def get_lock_url() -> str:
    url = getattr(settings, "SECKILL_LOCK_URL", None)
    if url and isinstance(url, str):
        return url
    raise ImproperlyConfigured(
        'locks.django needs the setting SECKILL_LOCK_URL, such as "redis://127.0.0.1:6379/0"'
    )


async def _reject_open_transaction(runtime: Runtime, name: str) -> None:
    # A task's queries run on asgiref's synchronous thread, so its transaction would be open there.
    alias = _find_open_transaction() if runtime is BLOCKING else await sync_to_async(_find_open_transaction)()
    if alias:
        raise LockUnsupported(
            f"Lock {name!r} would be released before the open transaction on database {alias!r} commits. "
            "Acquire it before atomic(); with ATOMIC_REQUESTS, mark the view non_atomic_requests"
        )


def _find_open_transaction() -> str | None:
    for connection in connections.all(initialized_only=True):
        if connection.in_atomic_block:
            # Like atomic(durable=True), ignore the blocks in which django.test.TestCase wraps a test.
            if not all(getattr(block, "_from_testcase", False) for block in connection.atomic_blocks):
                return connection.alias
        elif connection.connection is not None and not connection.autocommit:
            return connection.alias
    return None
