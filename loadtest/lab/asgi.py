"""The lab's web process: the shop's application, in which a sale with a `Plan` uses that plan's strategy."""

import asyncio
import os
import secrets

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured

from seckill.asgi import application, router

__all__ = ["application"]

if not getattr(settings, "SECKILL_LAB", False):
    raise ImproperlyConfigured("The lab's strategies oversell. Only `seckill lab` may serve them.")

from celery.exceptions import OperationalError as BrokerError
from django.db import close_old_connections
from django.utils.module_loading import import_string
from redis import RedisError

import loadtest.lab.scenarios  # noqa: F401  Import at start-up instead of during the first request.
from inventory.models import Sale
from inventory.stock import StockVersionConflict
from loadtest.lab.purchase import Plan, Purchase, Strategy
from loadtest.lab.trace import Event, Trace
from locks import LockError, LockLost
from orders.checkout import purchase as checkout_module
from orders.checkout.batcher import Checkout
from orders.checkout.commit import commit_decision
from orders.checkout.decision import Decision
from orders.checkout.snapshot import Snapshot
from orders.outcomes import Outcome, PurchaseAttempt, Rejection


class LabCheckout(Checkout):
    """A sale with a plan is not batched: as in most web applications, each request gets its own thread."""

    def __init__(self, server_number: int) -> None:
        super().__init__(router.checkout.on_orders_placed)
        self.server_number = server_number
        self.plans: dict[int, tuple[Sale, Plan | None]] = {}

    def submit_attempt(self, sale: Sale, attempt: PurchaseAttempt) -> asyncio.Future[Outcome]:
        loaded_for, plan = self.plans.get(sale.pk, (None, None))
        if loaded_for is not sale:  # Reload the plan whenever the sale cache has reloaded the sale.
            self.plans[sale.pk] = sale, (plan := Plan.load(sale))
        if not plan or not plan.strategy:
            return super().submit_attempt(sale, attempt)
        purchase = Purchase(sale, attempt, plan, self.server_number)
        return asyncio.get_running_loop().run_in_executor(self.write_executor, run_strategy, purchase)

    def commit_with_trace(self, snapshot: Snapshot, decision: Decision) -> None:
        """Record events around the checkout's own commit, so that a barrier can block it after its read."""
        sale, available = snapshot.stock.sale, snapshot.stock.available
        _loaded_for, plan = self.plans.get(sale.pk, (None, None))
        if not plan or not decision.new_orders:
            return commit_decision(snapshot, decision)
        trace, lane = Trace(plan.trace, plan.barriers), secrets.token_hex(16)

        def record_event(kind: str, value: int | None = None) -> None:
            trace.add_event(
                Event(lane, kind, value, decision.new_orders[0].buyer_id, sale.slug, self.server_number)
            )

        record_event("reads", available)
        try:
            commit_decision(snapshot, decision)
        except StockVersionConflict:
            record_event("write is rejected")
            raise
        record_event("writes", available - len(decision.new_orders))


def run_strategy(purchase: Purchase) -> Outcome:
    strategy: Strategy = import_string(purchase.plan.strategy)
    try:
        return strategy(purchase)
    except LockLost:
        purchase.record_event("gets LockLost")
        return purchase.find_order() or Rejection.BUSY
    except (LockError, RedisError, BrokerError):
        return Rejection.BUSY
    finally:
        close_old_connections()


router.checkout = checkout = LabCheckout(int(os.environ["SECKILL_LAB_SERVER"]))
# Patched in this process only, so that the shop's checkout needs no test hook.
checkout_module.commit_decision = checkout.commit_with_trace  # type: ignore[attr-defined]
