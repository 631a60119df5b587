"""Reading an ASGI request: its bearer token, and its body within a size limit and a timeout."""

import asyncio
from typing import Any

from orders.outcomes import Rejection
from seckill.http.responses import Receive


def get_bearer_token(headers: dict[bytes, bytes]) -> bytes:
    scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
    return token if scheme.lower() == b"bearer" else b""


def get_content_length(headers: dict[bytes, bytes]) -> int:
    """Return -1 if the header is absent. Granian checks for a 64-bit value, but allows any leading zeros."""
    return int(headers.get(b"content-length", b"-1")[-20:])


class BodyReader:
    """Enforce all body timeouts with one coarse timer, which costs less than `asyncio.timeout` for each."""

    def __init__(self) -> None:
        self.remaining_seconds: dict[asyncio.Task[Any], int] = {}
        self.timer: asyncio.TimerHandle | None = None

    async def read_body(
        self, receive: Receive, content_length: int, max_bytes: int, timeout_seconds: int = 10
    ) -> bytes | Rejection:
        task, body = asyncio.current_task(), bytearray()
        assert task
        self.remaining_seconds[task] = timeout_seconds
        self.timer = self.timer or task.get_loop().call_later(1, self.cancel_timed_out_readers)
        try:
            while (message := await receive())["type"] == "http.request":
                body += message["body"]
                if len(body) > max_bytes:
                    return Rejection.TOO_LARGE
                # Granian sends more_body=False in a separate message, so stop at `content_length` instead.
                if len(body) == content_length or not message.get("more_body"):
                    return bytes(body)
        except asyncio.CancelledError:
            if self.remaining_seconds[task] >= 0:  # The cancellation did not come from the timer.
                raise
            task.uncancel()
        finally:
            del self.remaining_seconds[task]
        return Rejection.INVALID

    def cancel_timed_out_readers(self) -> None:
        self.timer = None
        for task in self.remaining_seconds:
            self.remaining_seconds[task] -= 1
            if self.remaining_seconds[task] == -1:
                task.cancel()
            self.timer = self.timer or task.get_loop().call_later(1, self.cancel_timed_out_readers)
