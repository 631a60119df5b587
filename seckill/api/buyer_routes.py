"""The batched routes around a purchase: `/pass`, `/me` and the waiting room's `/room`."""

import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from io import BytesIO
from typing import NamedTuple

from django.conf import settings
from django.core.exceptions import BadRequest, SuspiciousOperation
from django.core.handlers.asgi import ASGIRequest
from django.http import HttpRequest, HttpResponse, HttpResponseForbidden, parse_cookie
from django.http.multipartparser import MultiPartParserError
from django.middleware.csrf import CsrfViewMiddleware, get_token
from msgspec.json import encode

from inventory.models import Sale, Stock
from orders.admission.challenge import create_challenge
from orders.admission.passes import Pass, verify_pass
from orders.admission.policy import Admission, Prerequisite, admit_buyer, get_challenge_purpose
from orders.admission.rate_limit import MAX_PASSES_PER_SECOND, RateLimiter
from orders.admission.waiting_room import QueuePosition, RoomPoll, poll_rooms, read_ticket
from orders.checkout.batcher import REQUEST_TIMEOUT_SECONDS, Batcher, RequestT, run_in_thread
from orders.checkout.decision import count_units_by_buyer
from orders.checkout.snapshot import read_orders
from orders.nonces import get_nonces
from orders.outcomes import Receipt, Rejection
from seckill.api.sessions import get_session_user_ids
from seckill.http.requests import BodyReader, get_bearer_token, get_content_length
from seckill.http.responses import (
    JSON_HEADERS,
    OVERLOADED_RESPONSE,
    Receive,
    Response,
    Scope,
    build_problem_response,
    serialize_order,
)

MAX_BODY_BYTES = 2048
MALFORMED_REQUEST_ERRORS = (BadRequest, SuspiciousOperation, MultiPartParserError, ValueError, LookupError)


class PassRequest(NamedTuple):
    sale: Sale
    session_key: str
    solution: str


class StateRequest(NamedTuple):
    sale: Sale
    claims: tuple[int, bytes] | None  # The buyer id and nonce of a pass. If None, `session_key` is used.
    session_key: str = ""


class CsrfCheck(CsrfViewMiddleware):
    def _reject(self, request: HttpRequest, reason: str) -> HttpResponse:
        return HttpResponseForbidden()  # The inherited method renders a template on the event loop.


class BuyerRoutes:
    def __init__(self) -> None:
        self.body_reader = BodyReader()
        self.csrf = CsrfCheck(HttpResponse)
        self.pass_limiter = RateLimiter(MAX_PASSES_PER_SECOND)
        self.poll_limiter = RateLimiter(MAX_PASSES_PER_SECOND)
        self.pass_batcher = create_batcher("pass", self.process_pass_requests)
        self.state_batcher = create_batcher("me", process_state_requests)
        self.poll_batcher = create_batcher("room", process_room_polls)

    async def post_pass(self, stock: Stock, scope: Scope, receive: Receive) -> Response:
        content_length = get_content_length(dict(scope["headers"]))
        body = await self.body_reader.read_body(receive, content_length, MAX_BODY_BYTES)
        if isinstance(body, Rejection):
            return build_problem_response(body)
        try:
            request = ASGIRequest(scope, BytesIO(body))
            if (session_key := request.COOKIES.get(settings.SESSION_COOKIE_NAME)) is None:
                return build_problem_response(Prerequisite.SIGN_IN)
            if self.csrf.process_view(request, HttpResponse, (), {}):
                return self.build_csrf_response(request)
            solution = request.POST.get("altcha", "")
        except MALFORMED_REQUEST_ERRORS:
            return build_problem_response(Rejection.INVALID)
        return await self.pass_batcher.submit(PassRequest(stock.sale, session_key, solution))

    def build_csrf_response(self, request: HttpRequest) -> Response:
        """The response sets the CSRF cookie, which the publicly cached sale page cannot."""
        get_token(request)
        cookie = self.csrf.process_response(request, HttpResponse()).cookies[settings.CSRF_COOKIE_NAME]
        status, headers, body = build_problem_response("csrf")
        return status, [*headers, (b"set-cookie", cookie.OutputString().encode())], body

    def process_pass_requests(self, requests: list[PassRequest]) -> list[Response]:
        buyer_ids = get_session_user_ids(request.session_key for request in requests)
        nonces, deadline = get_nonces(buyer_ids.values()), time.monotonic() + REQUEST_TIMEOUT_SECONDS

        def build_response(sale: Sale, session_key: str, solution: str) -> Response:
            if (
                time.monotonic() > deadline
            ):  # Or an unresponsive Redis would cost one timeout for each request.
                return OVERLOADED_RESPONSE
            if (buyer_id := buyer_ids.get(session_key, 0)) not in nonces:
                return build_problem_response(Prerequisite.SIGN_IN)
            if not self.pass_limiter.allow_request(buyer_id):
                return build_problem_response(Rejection.TOO_FAST)
            if (
                admission := admit_buyer(sale, buyer_id, nonces[buyer_id], solution)
            ) is Prerequisite.CHALLENGE:
                challenge = create_challenge(get_challenge_purpose(sale, buyer_id))
                return build_problem_response(admission, challenge=challenge)
            return build_admission_response(admission)

        return [build_response(*request) for request in requests]

    async def get_buyer_state(self, stock: Stock, scope: Scope, receive: Receive) -> Response:
        """Accept the session cookie too, so that a page can render before the buyer has a pass."""
        headers = dict(scope["headers"])
        if b"authorization" in headers:
            if not (claims := verify_pass(stock.pk, get_bearer_token(headers))):
                return build_problem_response(Rejection.BAD_PASS)
            return await self.state_batcher.submit(StateRequest(stock.sale, claims))
        cookies = parse_cookie(headers.get(b"cookie", b"").decode("latin-1"))
        if not (session_key := cookies.get(settings.SESSION_COOKIE_NAME)):
            return build_problem_response(Rejection.BAD_PASS)
        return await self.state_batcher.submit(StateRequest(stock.sale, None, session_key))

    async def get_room_position(self, stock: Stock, scope: Scope, receive: Receive) -> Response:
        """The ticket identifies the buyer, so a poll needs no session and no database query."""
        if not (poll := read_ticket(stock, get_bearer_token(dict(scope["headers"])).decode("latin-1"))):
            return build_problem_response(Rejection.BAD_PASS, "Send the ticket from the last 202 response.")
        if not stock.sale.waiting_room:
            return build_problem_response("rejoin")
        if not self.poll_limiter.allow_request(poll.buyer_id):
            return build_problem_response(Rejection.TOO_FAST)
        return await self.poll_batcher.submit(poll)


def create_batcher(
    name: str, process: Callable[[list[RequestT]], list[Response]]
) -> Batcher[RequestT, Response]:
    return Batcher(name, partial(run_in_thread, ThreadPoolExecutor(1, name), process), OVERLOADED_RESPONSE)


def process_state_requests(requests: list[StateRequest]) -> list[Response]:
    session_ids = get_session_user_ids(request.session_key for request in requests)
    nonces = get_nonces(request.claims[0] for request in requests if request.claims)
    pass_ids = {claims: claims[0] for claims in nonces.items()}
    buyer_ids = [
        pass_ids.get(claims, 0) if claims else session_ids.get(key, 0) for _, claims, key in requests
    ]
    buyer_ids_by_sale: dict[int, set[int]] = defaultdict(set)
    for request, buyer_id in zip(requests, buyer_ids, strict=True):
        buyer_ids_by_sale[request.sale.pk].add(buyer_id)
    orders: dict[tuple[int, int], list[Receipt]] = defaultdict(list)
    for sale_id, sale_buyer_ids in buyer_ids_by_sale.items():
        for order in read_orders(sale_id, sale_buyer_ids):
            orders[sale_id, order.buyer_id].append(order)
    return [
        build_state_response(request.sale, buyer_id, orders[request.sale.pk, buyer_id])
        if buyer_id
        else build_problem_response(Rejection.BAD_PASS)
        for request, buyer_id in zip(requests, buyer_ids, strict=True)
    ]


def build_state_response(sale: Sale, buyer_id: int, orders: list[Receipt]) -> Response:
    state = {
        "account": str(buyer_id),
        "orders": [serialize_order(order) for order in orders],
        "entry": None,
        "remaining_limit": max(0, sale.limit_per_buyer - count_units_by_buyer(orders)[buyer_id]),
    }
    return 200, JSON_HEADERS, encode(state)


def process_room_polls(polls: list[RoomPoll]) -> list[Response]:
    return [
        build_admission_response(status) if status else build_problem_response("rejoin")
        for status in poll_rooms(polls)
    ]


def build_admission_response(admission: Admission) -> Response:
    if isinstance(admission, Pass):
        return 200, JSON_HEADERS, encode({"pass": admission.token, "expires_in": admission.expires_in})
    if isinstance(admission, QueuePosition):
        return 202, JSON_HEADERS, encode(admission)
    return OVERLOADED_RESPONSE if admission is Rejection.BUSY else build_problem_response(admission)
