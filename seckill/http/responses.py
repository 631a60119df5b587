"""ASGI types, and the one mapping from outcomes and error codes to HTTP responses."""

from collections.abc import Awaitable, Callable
from typing import Any

from msgspec.json import encode

from orders.outcomes import Outcome, Receipt, Rejection

Scope = dict[str, Any]
Message = dict[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
Application = Callable[[Scope, Receive, Send], Awaitable[None]]
Headers = list[tuple[bytes, bytes]]
Response = tuple[int, Headers, bytes]

JSON_HEADERS = [(b"content-type", b"application/json"), (b"cache-control", b"no-store")]
PROBLEMS: dict[str, tuple[int, str]] = {  # Error code -> HTTP status and title.
    Rejection.INVALID: (400, "The request is malformed, or did not arrive in time."),
    Rejection.BAD_PASS: (401, "The pass is missing, expired, revoked or not for this sale."),
    Rejection.NOT_FOUND: (404, "There is no such sale."),
    Rejection.SOLD_OUT: (409, "Fewer units are available than the requested quantity."),
    Rejection.LIMIT_REACHED: (409, "The order would exceed the limit per buyer."),
    Rejection.PRICE_CHANGED: (409, "The sale's unit price differs from the price in the request."),
    Rejection.NOT_OPEN: (409, "The sale has not opened yet."),
    Rejection.CLOSED: (409, "The sale has closed."),
    Rejection.PAUSED: (409, "The sale is paused."),
    Rejection.TOO_LARGE: (413, "The request's body is too large."),
    Rejection.KEY_REUSED: (422, "This Idempotency-Key belongs to an order for another quantity or variant."),
    Rejection.TOO_FAST: (429, "The rate limit is exceeded. Retry after one second."),
    Rejection.BUSY: (503, "The outcome is unknown. Retry with the same Idempotency-Key."),
    "sign_in": (401, "Sign in first."),
    "csrf": (403, "Send the csrftoken cookie, and its value as X-CSRFToken."),
    "unconfirmed_email": (403, "Confirm your e-mail address first."),
    "terms": (403, "Accept the shop's terms at /terms/accept/ first."),
    "challenge": (403, "Solve this ALTCHA challenge and send the payload as the form field altcha."),
    "rejoin": (409, "This ticket has been used. Request a pass again."),
}
HEADERS_BY_STATUS = {
    401: [(b"www-authenticate", b"Bearer")],
    404: [(b"cache-control", b"no-store")],  # The only one of these statuses that is cacheable by default.
    429: [(b"retry-after", b"1")],
    503: [(b"retry-after", b"1")],
}


def build_problem_response(code: str, detail: str | None = None, **extensions: object) -> Response:
    status, title = PROBLEMS[code]
    headers = [(b"content-type", b"application/problem+json"), *HEADERS_BY_STATUS.get(status, [])]
    body = {"status": status, "code": str(code), "title": title, "detail": detail or title, **extensions}
    return status, headers, encode(body)


REJECTION_RESPONSES = {rejection: build_problem_response(rejection) for rejection in Rejection}
OVERLOADED_RESPONSE = build_problem_response(Rejection.BUSY, "The shop is overloaded. Try again in a moment.")


def build_outcome_response(outcome: Outcome) -> Response:
    if isinstance(outcome, Rejection):
        return REJECTION_RESPONSES[outcome]
    return 201 if outcome.is_new else 200, JSON_HEADERS, encode(serialize_order(outcome))


def serialize_order(order: Receipt) -> dict[str, object]:
    return {
        "number": order.number,
        "status": order.status,
        "quantity": order.quantity,
        "variant": order.variant,
        "pay_by": order.pay_by,
        "url": f"/orders/{order.number}/",
    }


async def send_response(send: Send, response: Response) -> None:
    status, headers, body = response
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})
