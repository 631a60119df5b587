class LockError(Exception):
    """The base class of every lock error."""


class LockTimeout(LockError):
    """The lock was not acquired within `wait` or `retries`, or its queue is full."""


class LockLost(LockError):
    """The lease expired, or the lock was removed, before the block ended."""


class LockUnavailable(LockError):
    """The lock server is unreachable, timed out or returned an error."""


class LockRejected(LockUnavailable):
    """The server rejected the credentials, so the request is not retried."""


class LockUnsupported(LockError):
    """The backend lacks the operation, or the call would deadlock or be unsafe."""
