"""A strategy's interface: one buyer's request, the shop's models and the scenario's lock servers."""

import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cache
from typing import Self

import msgspec
from django.conf import settings
from django.db.models import QuerySet
from django.utils import timezone
from redis import Redis

import locks
from inventory.models import LedgerEntry, LedgerReason, Sale, Stock, Variant
from loadtest.lab.trace import Barrier, Event, Trace, get_redis
from orders.models import Order, OrderStatus
from orders.outcomes import Outcome, PurchaseAttempt, Receipt

LEASE_SECONDS = 2  # Short, because several scenarios wait for it to expire.
LOCK_TIMEOUT_SECONDS = 30  # Long, for the scenarios that are not about timeouts.

get_lock_manager = cache(locks.connect)


class Plan(msgspec.Struct, frozen=True):
    """How the lab's web servers process one sale. A sale without a plan uses the shop's own checkout."""

    strategy: str  # A function's dotted name. Empty to trace the shop's own checkout.
    trace: str  # The trace's name. The benchmarks leave it empty to disable event recording.
    lock_urls: list[str]
    delay: float
    barriers: list[Barrier] = []

    def publish(self, sale: Sale) -> None:
        get_redis(settings.REDIS_URL).set(f"lab:plan:{sale.pk}", msgspec.json.encode(self))

    @classmethod
    def load(cls, sale: Sale) -> Self | None:
        stored = get_redis(settings.REDIS_URL).get(f"lab:plan:{sale.pk}")
        return msgspec.json.decode(stored, type=cls) if stored else None


@dataclass
class Purchase:
    """One request for one unit."""

    sale: Sale
    attempt: PurchaseAttempt
    plan: Plan
    server: int | None = None
    token: str = field(default_factory=lambda: secrets.token_hex(16))

    @property
    def lock_name(self) -> str:
        return f"product:{self.sale.product_id}"

    @property
    def nodes(self) -> list[Redis]:
        return [get_redis(url) for url in self.plan.lock_urls]

    @property
    def redis(self) -> Redis:
        return self.nodes[0]

    @property
    def locks(self) -> locks.LockManager:
        return get_lock_manager(self.plan.lock_urls[0])

    @property
    def stock(self) -> QuerySet[Stock]:
        return Stock.objects.filter(sale=self.sale)

    def record_event(self, kind: str, value: int | None = None) -> None:
        """Append an event to the trace. Blocks if the plan has a barrier at this event."""
        if self.plan.trace:
            event = Event(self.token, kind, value, self.attempt.buyer_id, self.sale.slug, self.server)
            Trace(self.plan.trace, self.plan.barriers).add_event(event)

    def simulate_work(self) -> None:
        """Sleep for `plan.delay` seconds, in place of pricing, coupon and fraud checks."""
        if self.plan.delay:
            time.sleep(self.plan.delay)

    def store_order(self) -> Receipt:
        """Insert the order and its ledger entry. The strategy must decrement the stock."""
        receipt = self.build_receipt()
        Order.objects.create(
            number=receipt.number,
            sale=self.sale,
            buyer_id=receipt.buyer_id,
            quantity=1,
            unit_price=self.sale.price,
            currency=settings.SECKILL_CURRENCY,
            pay_by=receipt.pay_by,
        )
        LedgerEntry.objects.create(sale=self.sale, reason=LedgerReason.ORDERED, change=-1)
        return receipt

    def find_order(self) -> Receipt | None:
        stored = Order.objects.filter(number=self.attempt.number).exists()
        return msgspec.structs.replace(self.build_receipt(), is_new=False) if stored else None

    def build_receipt(self) -> Receipt:
        """Build a confirmation without checking that the order is stored."""
        pay_by = timezone.now() + timedelta(seconds=self.sale.pay_within_seconds)
        return Receipt(self.attempt.number, self.attempt.buyer_id, 1, OrderStatus.PENDING.value, pay_by, True)


Strategy = Callable[[Purchase], Outcome]


def copy_stock_to_variant(sale: Sale) -> None:
    """Call before an audit: a strategy writes only the stock row, and not the sale's single variant."""
    Variant.objects.filter(sale=sale).update(available=Stock.objects.get(sale=sale).available)


def retry_acquire(
    try_acquire: Callable[[], object],
    max_attempts: int = LOCK_TIMEOUT_SECONDS * 20,
    delay_seconds: float = 0.05,
) -> None:
    """Return once `try_acquire()` is true. Raise LockTimeout after `max_attempts` calls."""
    for attempt in range(max_attempts):
        if attempt:
            time.sleep(delay_seconds)
        if try_acquire():
            return
    raise locks.LockTimeout(f"Failed to acquire the lock in {max_attempts} attempts")
