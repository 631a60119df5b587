"""Load-tests a temporary copy of a sale on the running shop, then checks the responses and the database."""

from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from urllib.parse import urlsplit

from django.utils import timezone

from inventory.models import Sale, Stock
from loadtest.crowd import Crowd
from loadtest.harness.responses import ResponseLog
from loadtest.harness.violations import find_violations
from orders.models import OrderStatus
from orders.payments.staff import record_payment
from orders.rehearsal import create_test_passes
from seckill.ops.processes import LaunchError, wait_until

PAID_FRACTION = 0.7
MAX_PAYMENTS = 500  # Each payment is a separate commit.
LOAD_TIMEOUT_SECONDS = 600  # Less than the lifetime of a pass.
EXPIRY_TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class RehearsalResult:
    log: ResponseLog
    paid_count: int
    expired_count: int
    problems: list[str]


def run_rehearsal(copy: Sale, url: str, *, buyer_count: int, connection_count: int) -> RehearsalResult:
    require_same_database(copy, url)
    passes = {copy.slug: create_test_passes(copy, buyer_count)}
    crowd = Crowd([url], passes, connection_count, retry_for=120, double_click=0.2, drop_reply=0.1)
    log = crowd.run(LOAD_TIMEOUT_SECONDS)
    problems = [*find_load_problems(copy, log, buyer_count), *find_violations([copy], log)]

    # Record the payments as staff would, so that no payment provider is called.
    unpaid = copy.orders.filter(status=OrderStatus.PENDING)  # Empty in a free sale.
    payment_count = min(round(copy.orders.count() * PAID_FRACTION), MAX_PAYMENTS)
    for order in list(unpaid.order_by("number")[:payment_count]):
        record_payment(order, "rehearsal")

    # Make the other orders overdue. The shop's own worker must then return their units.
    timeout_seconds = EXPIRY_TIMEOUT_SECONDS + unpaid.update(pay_by=timezone.now()) / 1000
    with suppress(LaunchError):
        wait_until(lambda: not unpaid.exists(), "expiry", timeout_seconds=timeout_seconds)
    if unpaid_count := unpaid.count():
        problems.append(f"{unpaid_count} unpaid orders did not expire. Are the worker and beat running?")

    problems += find_violations([copy], log)
    paid, expired = (copy.orders.filter(status=each) for each in (OrderStatus.PAID, OrderStatus.EXPIRED))
    return RehearsalResult(log, paid.count(), expired.count(), list(dict.fromkeys(problems)))


def require_same_database(copy: Sale, url: str) -> None:
    """Only a shop on this database has the random slug of `copy`, so a mistyped `url` receives no load."""
    address = urlsplit(url)
    connection_class = HTTPSConnection if address.scheme == "https" else HTTPConnection
    try:
        with closing(connection_class(address.netloc, timeout=10)) as connection:
            connection.request("GET", f"/api/sales/{copy.slug}")
            response = connection.getresponse()
            has_copy = response.status == 200 and b'"units_left"' in response.read(1000)
    except (OSError, HTTPException) as error:
        raise LaunchError(f"Cannot reach {url}: {error}") from None
    if not has_copy:
        raise LaunchError(
            f"{url} does not offer the copy (HTTP {response.status}). Is it on the same database?"
        )


def find_load_problems(copy: Sale, log: ResponseLog, buyer_count: int) -> Iterator[str]:
    if undecided_count := buyer_count - len(log.responses_by_buyer) + len(log.undecided_buyers):
        yield f"{undecided_count} buyers received neither a confirmation nor a rejection"
    expected_count = min(buyer_count, Stock.objects.get(sale=copy).units)
    if (order_count := copy.orders.count()) != expected_count:
        yield f"{order_count} orders were stored; expected {expected_count}"
    if log.codes["bad_pass"]:
        yield "The shop rejected the passes. Run this command with the shop's SECKILL_SECRET_KEY"
    if error_count := sum(response.status == 500 for response in log.responses):
        yield f"{error_count} requests returned HTTP 500. See the shop's log"
