"""Distributed locks for threads and asyncio tasks: fair, fenced, re-entrant and renewed while held."""

from locks.errors import LockError, LockLost, LockTimeout, LockUnavailable, LockUnsupported
from locks.hold import AsyncHeld, Held, Hold
from locks.manager import LockManager, connect
from locks.protocol import Holder

__all__ = [
    "AsyncHeld",
    "Held",
    "Hold",
    "Holder",
    "LockError",
    "LockLost",
    "LockManager",
    "LockTimeout",
    "LockUnavailable",
    "LockUnsupported",
    "connect",
]
