"""Step 3 of a purchase: write the stock update, its ledger entry and the orders in one transaction."""

from collections import defaultdict

from django.db import transaction

from inventory.bulk import insert_rows
from inventory.models import LedgerReason
from inventory.stock import update_stock
from orders.checkout.decision import Decision
from orders.checkout.snapshot import Snapshot
from orders.models import EmailTopic, Order, OutboxEmail


@transaction.atomic(durable=True)
def commit_decision(snapshot: Snapshot, decision: Decision) -> None:
    """Raise StockVersionConflict, and write nothing, if the stock's version is no longer the snapshot's."""
    sale, version, orders = snapshot.stock.sale, snapshot.stock.version, decision.new_orders
    if decision.seals_sale:
        update_stock(sale, LedgerReason.CLOSED, if_version=version, sealed=True)
        return
    changes: dict[str, int] = defaultdict(int)
    for order in orders:
        changes[order.variant] -= order.quantity
    is_free = not sale.price  # A free order is paid at once.
    update_stock(sale, LedgerReason.ORDERED, changes, if_version=version, is_sold=is_free)
    order_ids = insert_rows(
        Order,
        [
            {
                "number": order.number,
                "buyer_id": order.buyer_id,
                "variant": order.variant,
                "quantity": order.quantity,
            }
            for order in orders
        ],
        sale_id=sale.pk,
        sku=snapshot.sku,
        unit_price=sale.price,
        currency=sale.currency,
        status=orders[0].status,
        placed_at=snapshot.now,
        paid_at=snapshot.now if is_free else None,
        pay_by=orders[0].pay_by,
    )
    if not sale.rehearsal:
        topic = EmailTopic.PAID if is_free else EmailTopic.PLACED
        insert_rows(OutboxEmail, [{"order_id": pk} for pk in order_ids], topic=topic)
