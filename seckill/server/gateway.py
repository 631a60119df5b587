"""Pass requests from the event loop to Django's threads, with a bound on every queue and body."""

import asyncio
from datetime import datetime
from functools import lru_cache
from io import BytesIO
from typing import Any
from urllib.parse import quote_from_bytes

from a2wsgi import WSGIMiddleware
from django.core.handlers.asgi import ASGIRequest
from django.template.loader import render_to_string
from django.utils import translation

from orders.outcomes import Rejection
from orders.shop.cache import get_settings_cache
from seckill.http.requests import BodyReader, get_content_length
from seckill.http.responses import (
    OVERLOADED_RESPONSE,
    Message,
    Receive,
    Response,
    Scope,
    Send,
    build_problem_response,
    send_response,
)
from seckill.server.response_cache import ResponseCache

# Each kind of request has its own threads and queue, so that payments and staff never wait behind sale
# traffic. A row holds the path prefixes, the thread count, and the maximum of running plus queued
# requests. The first matching row applies.
BULKHEADS = [
    (("/orders/", "/payments/"), 6, 500),
    (("/admin/login/",), 1, 20),  # Unauthenticated, and slow because it hashes passwords.
    (("/admin/", "/healthz", "/readyz", "/metrics"), 4, 100),
    (("/static/", "/media/"), 2, 1000),
    (("/accounts/",), 3, 100),  # Also hashes passwords.
    (("",), 3, 300),  # The sale pages and the purchase form.
]
QUEUE_TIMEOUT_SECONDS = 5  # The queue size alone does not bound the wait if the threads are slow.
MAX_BODY_BYTES = 256 * 1024
MAX_UPLOAD_BYTES = 21 * 1024 * 1024  # Under /admin/ only: a 20 MB workbook and its form fields.
MAX_UPLOADS = 8
UPLOAD_TIMEOUT_SECONDS = 120


class Bulkhead:
    def __init__(self, wsgi_application: Any, thread_count: int, max_requests: int) -> None:
        self.application: Any = WSGIMiddleware(wsgi_application, workers=thread_count)
        self.free_threads = asyncio.Semaphore(thread_count)
        self.free_queue_slots = max_requests - thread_count
        self.cache = ResponseCache()

    async def handle_request(self, scope: Scope, body: bytes, send: Send) -> None:
        if response := self.cache.get_response(scope):
            return await send_response(send, response)
        if not await self.acquire_thread():
            return await send_response(send, build_busy_response(scope))

        async def receive_body() -> Message:
            return {"type": "http.request", "body": body}

        try:
            if response := self.cache.get_response(
                scope
            ):  # An earlier request in the queue filled the cache.
                return await send_response(send, response)
            await self.application(
                normalize_scope(scope, body), receive_body, self.cache.wrap_send(scope, send)
            )
        finally:
            self.free_threads.release()

    async def acquire_thread(self) -> bool:
        if not self.free_queue_slots:
            return False
        self.free_queue_slots -= 1
        try:
            async with asyncio.timeout(QUEUE_TIMEOUT_SECONDS):
                return await self.free_threads.acquire()
        except TimeoutError:
            return False
        finally:
            self.free_queue_slots += 1


class Gateway:
    def __init__(self, wsgi_application: Any) -> None:
        self.bulkheads = {prefixes: Bulkhead(wsgi_application, *limits) for prefixes, *limits in BULKHEADS}
        self.body_reader = BodyReader()
        self.upload_count = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Read the body here, so that a slow client never occupies one of Django's threads."""
        if scope["method"] in ("GET", "HEAD"):
            return await self.dispatch_request(scope, b"", send)
        length = get_content_length(dict(scope["headers"]))
        if length <= MAX_BODY_BYTES:
            body = await self.body_reader.read_body(receive, length, MAX_BODY_BYTES)
            return await self.dispatch_request(scope, body, send)
        if length > MAX_UPLOAD_BYTES or not scope["path"].startswith("/admin/"):
            return await send_response(send, build_problem_response(Rejection.TOO_LARGE))
        if self.upload_count >= MAX_UPLOADS:
            return await send_response(send, OVERLOADED_RESPONSE)
        self.upload_count += 1  # Until the response is sent, because a queued upload also occupies memory.
        try:
            body = await self.body_reader.read_body(receive, length, MAX_UPLOAD_BYTES, UPLOAD_TIMEOUT_SECONDS)
            await self.dispatch_request(scope, body, send)
        finally:
            self.upload_count -= 1

    async def dispatch_request(self, scope: Scope, body: bytes | Rejection, send: Send) -> None:
        if isinstance(body, Rejection):
            return await send_response(send, build_problem_response(body))
        bulkhead = next(
            each for prefixes, each in self.bulkheads.items() if scope["path"].startswith(prefixes)
        )
        await bulkhead.handle_request(scope, body, send)


def build_busy_response(scope: Scope) -> Response:
    if b"text/html" not in dict(scope["headers"]).get(b"accept", b""):
        return OVERLOADED_RESPONSE
    language = translation.get_language_from_request(ASGIRequest(normalize_scope(scope, b""), BytesIO()))
    headers = [(b"content-type", b"text/html; charset=utf-8"), (b"cache-control", b"no-store")]
    if scope["method"] == "GET":  # A browser without JavaScript must keep polling the waiting room.
        headers.append((b"refresh", b"5"))
    updated_at = shop.updated_at if (shop := get_settings_cache().last_loaded) else None
    return 503, [*headers, (b"retry-after", b"5")], render_busy_page(language, updated_at)


@lru_cache(maxsize=8)
def render_busy_page(language: str, shop_updated_at: datetime | None) -> bytes:
    """`shop_updated_at` is only a cache key: the page shows the shop's name and logo."""
    with translation.override(language):
        return render_to_string("503.html").encode()


def normalize_scope(scope: Scope, body: bytes) -> Scope:
    """Give WSGI a Content-Length and an ASCII query. Drop `X_Foo` headers, which it would read as `X-Foo`."""
    headers = [
        (name, value)
        for name, value in scope["headers"]
        if b"_" not in name and name not in (b"content-length", b"transfer-encoding")
    ]
    return {
        **scope,
        "headers": [*headers, (b"content-length", b"%d" % len(body))],
        "query_string": quote_from_bytes(scope["query_string"], safe="%&=+").encode(),
    }
