"""The ASGI router for /api/sales/, with the two busiest routes: a sale's status and the purchase."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from decimal import Decimal
from typing import Annotated, cast

import msgspec
from django.http import HttpRequest

from inventory.models import MAX_UNITS, Sale, Stock
from orders.admission.passes import verify_pass
from orders.admission.rate_limit import MAX_PURCHASES_PER_SECOND, RateLimiter
from orders.admission.waiting_room import release_slots
from orders.checkout.batcher import Checkout
from orders.outcomes import Outcome, PurchaseAttempt, Rejection
from seckill.api.buyer_routes import BuyerRoutes
from seckill.api.sale_cache import SaleCache
from seckill.http.requests import BodyReader, get_bearer_token, get_content_length
from seckill.http.responses import (
    JSON_HEADERS,
    Application,
    Receive,
    Response,
    Scope,
    Send,
    build_outcome_response,
    build_problem_response,
    send_response,
)

MAX_BODY_BYTES = 1024
KEY_PATTERN = re.compile(rb"[!-~]{1,128}")
PATH_PATTERN = re.compile(r"/api/sales/([^/]+)(.*)")
INVALID_KEY = "Send an Idempotency-Key of 1 to 128 visible ASCII characters."
INVALID_BODY = (
    'The body must be empty or like {"quantity": 1, "price": "9.90"}, with an integer quantity from 1.'
)
INVALID_VARIANT = "Send `variant` as one of the names in the `variants` of the sale's status."

Handler = Callable[[Stock, Scope, Receive], Awaitable[Response]]


class OrderBody(msgspec.Struct, forbid_unknown_fields=True):
    quantity: Annotated[int, msgspec.Meta(ge=1, le=MAX_UNITS)] = 1
    price: Decimal | None = None
    variant: str = ""

    def __post_init__(self) -> None:
        if self.price is not None and not self.price.is_finite():
            raise ValueError("price must be a finite number")


class ApiRouter:
    """One for each web process. It owns the process's checkout, caches and rate limiters."""

    def __init__(self, fallback_app: Application) -> None:
        self.fallback_app = fallback_app
        self.checkout = Checkout(on_orders_placed=release_slots)
        self.purchase_limiter = RateLimiter(MAX_PURCHASES_PER_SECOND)
        self.sale_cache = SaleCache()
        self.body_reader = BodyReader()
        self.body_decoder = msgspec.json.Decoder(OrderBody)
        self.buyer_routes = BuyerRoutes()
        self.routes: dict[str, dict[str, Handler]] = {  # By the path after /api/sales/{slug}, then by method.
            "": {"GET": get_status, "HEAD": get_status},
            "/orders": {"POST": self.post_order},
            "/me": {"GET": self.buyer_routes.get_buyer_state},
            "/pass": {"POST": self.buyer_routes.post_pass},
            "/room": {"GET": self.buyer_routes.get_room_position},
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self.handle_lifespan(receive, send)
        path = PATH_PATTERN.fullmatch(scope["path"])
        if not path or not (handlers := self.routes.get(path[2])):
            scope |= {"router": self, "loop": asyncio.get_running_loop()}
            return await self.fallback_app(scope, receive, send)
        if not (handler := handlers.get(scope["method"])):
            return await send_response(send, (405, [(b"allow", ", ".join(handlers).encode())], b""))
        stock = self.sale_cache.get_cached(path[1]) or await self.sale_cache.wait_for_refresh(path[1])
        if isinstance(stock, Rejection):
            return await send_response(send, build_problem_response(stock))
        await send_response(send, await handler(stock, scope, receive))

    async def post_order(self, stock: Stock, scope: Scope, receive: Receive) -> Response:
        sale, headers = stock.sale, dict(scope["headers"])
        if not (claims := verify_pass(sale.id, get_bearer_token(headers))):
            return self.reject_request(sale, Rejection.BAD_PASS)
        if not KEY_PATTERN.fullmatch(key := headers.get(b"idempotency-key", b"")):
            return self.reject_request(sale, Rejection.INVALID, INVALID_KEY)
        content = await self.body_reader.read_body(receive, get_content_length(headers), MAX_BODY_BYTES)
        if isinstance(content, Rejection):
            return self.reject_request(sale, content)
        try:
            body = self.body_decoder.decode(content or b"{}")
        except (msgspec.DecodeError, UnicodeError):
            return self.reject_request(sale, Rejection.INVALID, INVALID_BODY)
        buyer_id, nonce = claims
        attempt = PurchaseAttempt.from_key(
            sale.id, buyer_id, key, body.quantity, body.price, nonce, body.variant
        )
        if (outcome := await self.place_order(sale, attempt)) is Rejection.INVALID:
            return build_problem_response(outcome, INVALID_VARIANT)
        return build_outcome_response(outcome)

    async def place_order(self, sale: Sale, attempt: PurchaseAttempt) -> Outcome:
        outcome: Outcome = Rejection.TOO_FAST
        if self.purchase_limiter.allow_request(attempt.buyer_id):
            outcome = await self.checkout.submit_attempt(sale, attempt)
        if outcome is Rejection.TOO_FAST or outcome is Rejection.BUSY:  # The batch counts all other outcomes.
            self.checkout.counters.count_rejection(sale.id, outcome)
        return outcome

    def reject_request(self, sale: Sale, rejection: Rejection, detail: str | None = None) -> Response:
        self.checkout.counters.count_rejection(sale.id, rejection)
        return build_problem_response(rejection, detail)

    async def handle_lifespan(self, receive: Receive, send: Send) -> None:
        await receive()
        with self.checkout.counters.run_flush_thread():
            await send({"type": "lifespan.startup.complete"})
            await receive()
            await self.checkout.drain()
        await send({"type": "lifespan.shutdown.complete"})


async def get_status(stock: Stock, scope: Scope, receive: Receive) -> Response:
    sale, now, headers = stock.sale, datetime.now(UTC), JSON_HEADERS
    status = {
        "state": stock.get_state(now).value,
        "units_left": stock.available,
        "variants": [{"name": each.name, "units_left": each.available} for each in sale.variant_list],
        "price": sale.price,
        "currency": sale.currency,
        "limit_per_buyer": sale.limit_per_buyer,
        "pay_within_seconds": sale.pay_within_seconds,
        "opens_at": sale.opens_at,
        "closes_at": sale.closes_at,
        "server_time": now,
    }
    if scope["query_string"] == b"for-nginx":
        # Nginx caches the response until the end of this second. With "1s" it would keep it for up to two.
        headers = [*headers, (b"x-accel-expires", b"@%d" % now.timestamp())]
    return 200, headers, msgspec.json.encode(status)


def get_router(request: HttpRequest) -> ApiRouter:
    """Return the router of the web process in which a Django view runs."""
    return cast(ApiRouter, request.META["asgi.scope"]["router"])


def place_order_from_view(request: HttpRequest, sale: Sale, attempt: PurchaseAttempt) -> Outcome:
    """Submit `attempt` to the same batcher as the API, and block the view's thread until its outcome."""
    coroutine = get_router(request).place_order(sale, attempt)
    return asyncio.run_coroutine_threadsafe(coroutine, request.META["asgi.scope"]["loop"]).result()
