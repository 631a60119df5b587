"""The purchase: the holder of a product's lock commits its process's whole batch in one transaction."""

import time
from collections.abc import Sequence

from django.db import IntegrityError

from inventory.models import Sale
from inventory.stock import StockVersionConflict, acquire_product_lock
from orders.checkout.commit import commit_decision
from orders.checkout.decision import Decision, decide_outcomes
from orders.checkout.snapshot import read_snapshot
from orders.order_locks import try_order_locks
from orders.outcomes import PurchaseAttempt

MAX_CONFLICT_RETRIES = 2


def place_orders(
    sale: Sale, attempts: Sequence[PurchaseAttempt], retries: int = MAX_CONFLICT_RETRIES
) -> Decision:
    """Resolve `attempts` in arrival order, and commit the accepted ones in one transaction."""
    numbers, requested_at = [attempt.number for attempt in attempts], time.monotonic()
    try:
        with try_order_locks(numbers) as contended_numbers, acquire_product_lock(sale.product_id):
            lock_wait_seconds = time.monotonic() - requested_at
            snapshot = read_snapshot(sale, attempts)
            decision = decide_outcomes(snapshot, attempts, contended_numbers)
            if decision.changes_stock:
                commit_decision(snapshot, decision)
    except (StockVersionConflict, IntegrityError):
        # The lease expired and another holder committed, or a buyer was deleted. Nothing was written.
        if not retries:
            raise
        return place_orders(sale, attempts, retries - 1)
    decision.lock_wait_seconds = lock_wait_seconds
    return decision


def decide_without_locks(sale: Sale, attempts: Sequence[PurchaseAttempt]) -> Decision | None:
    """Resolve a batch that writes nothing, as at a sold-out sale. Return None if it would write."""
    decision = decide_outcomes(read_snapshot(sale, attempts), attempts)
    return None if decision.changes_stock else decision
