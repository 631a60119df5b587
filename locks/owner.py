"""The logical caller, which is the unit of re-entry."""

import asyncio
from contextvars import ContextVar, Token

from locks.lease import Lease
from locks.protocol import Backend

_current_owner: ContextVar["Owner"] = ContextVar("locks.owner")


class Owner:
    """One `contextvars.Context`, in one asyncio task or in none.

    Every thread, greenlet and task has its own context, and so has each call that `asyncio.to_thread`,
    AnyIO or asgiref runs on a pool thread. A copy of a context is a different owner.
    """

    def __init__(self, task: asyncio.Task[object] | None) -> None:
        self.leases: dict[tuple[Backend, str], Lease] = {}
        self._task_id = id(task)  # A reference would keep an abandoned task alive.
        self._token: Token[Owner] | None = None  # KeyboardInterrupt can prevent the next assignment.
        self._token = _current_owner.set(self)

    def is_current(self, task: asyncio.Task[object] | None) -> bool:
        if self._token is None or self._task_id != id(task):
            return False
        try:
            _current_owner.reset(self._token)  # The only public test of a context's identity.
        except (ValueError, RuntimeError):
            return False
        self._token = _current_owner.set(self)
        return True

    def close_if_idle(self) -> None:
        """Drop the token, which forms a reference cycle with its context."""
        if self._token and not self.leases:
            token, self._token = self._token, None
            try:  # noqa: SIM105  suppress() costs three calls for each lock.
                _current_owner.reset(token)
            except (ValueError, RuntimeError):  # The block is exited in another context.
                pass


def get_or_create_owner(task: asyncio.Task[object] | None) -> Owner:
    owner = _current_owner.get(None)
    return owner if owner and owner.is_current(task) else Owner(task)
