"""The page cache: each process keeps `Cache-Control: public` responses for up to a second."""

import re
import time
from collections.abc import Hashable

from seckill.http.responses import Headers, Message, Response, Scope, Send

TTL_SECONDS = 1
MAX_ENTRIES = 200
MAX_RESPONSE_BYTES = 64 * 1024
VARY_HEADERS = (b"host", b"accept-language", b"accept-encoding", b"if-none-match", b"if-modified-since")
VARY_COOKIES = re.compile(rb"django_language=[^;]*")  # The only cookie that a public view reads.


class ResponseCache:
    def __init__(self) -> None:
        self.entries: dict[Hashable, Response] = {}
        self.expires_at = 0.0

    def get_response(self, scope: Scope) -> Response | None:
        if (now := time.monotonic()) >= self.expires_at:
            self.entries, self.expires_at = {}, now + TTL_SECONDS
        return self.entries.get(build_cache_key(scope))

    def wrap_send(self, scope: Scope, send: Send) -> Send:
        """Return a `send` that also stores the response, if it is cacheable."""
        if not (key := build_cache_key(scope)):
            return send
        start: Message = {}
        body = bytearray()

        async def send_and_store(message: Message) -> None:
            if message["type"] == "http.response.start":
                start.update(message)
            elif is_cacheable(start["status"], start["headers"]) and len(body) <= MAX_RESPONSE_BYTES:
                body.extend(message["body"])
                has_capacity = len(body) <= MAX_RESPONSE_BYTES and len(self.entries) < MAX_ENTRIES
                if has_capacity and not message.get("more_body"):
                    self.entries[key] = start["status"], start["headers"], bytes(body)
            await send(message)

        return send_and_store


def build_cache_key(scope: Scope) -> Hashable | None:
    if scope["method"] != "GET":
        return None
    headers = tuple(header for header in scope["headers"] if header[0] in VARY_HEADERS)
    cookies = VARY_COOKIES.findall(dict(scope["headers"]).get(b"cookie", b""))
    return scope["scheme"], scope["path"], scope["query_string"], headers, *cookies


def is_cacheable(status: int, headers: Headers) -> bool:
    values = dict(headers)
    return (
        status in (200, 304)
        and b"public" in values.get(b"cache-control", b"")
        and b"set-cookie" not in values
    )
