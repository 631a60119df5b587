"""Marking orders as shipped. The admin and the import both call `save_shipments`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from django.db import transaction
from django.utils.translation import gettext as _

from inventory.bulk import insert_rows, update_rows
from orders.models import EmailTopic, Order, OrderStatus, OutboxEmail, Shipment

QUERY_BATCH_SIZE = 900  # Below the number of parameters that every SQLite build accepts.


class Parcel(NamedTuple):
    carrier: str
    tracking: str

    def __str__(self) -> str:
        return f"{self.carrier} {self.tracking}".strip()


@dataclass
class ShipmentResult:
    """Each mapping is keyed by order id. If `errors` is not empty, nothing was written."""

    errors: dict[int, str] = field(default_factory=dict)
    created: dict[int, str] = field(default_factory=dict)  # The values are messages for the order's history.
    corrected: dict[int, str] = field(default_factory=dict)


@transaction.atomic
def save_shipments(parcels: Mapping[int, Parcel], *, allow_untracked: bool) -> ShipmentResult:
    """Store `parcels`, keyed by order id: all of them or none. Only a new shipment mails the buyer."""
    result, order_ids, mailed_ids = ShipmentResult(), sorted(parcels), []
    for start in range(0, len(order_ids), QUERY_BATCH_SIZE):
        orders = Order.objects.filter(pk__in=order_ids[start : start + QUERY_BATCH_SIZE]).order_by("pk")
        # Lock in a statement of its own. One that waits for a row lock reads its joins from before the wait.
        list(orders.select_for_update().values_list("pk"))
        for (
            order_id,
            status,
            requires_delivery,
            is_rehearsal,
            recipient,
            carrier,
            tracking,
        ) in orders.values_list(
            *("pk", "status", "sale__requires_delivery", "sale__rehearsal", "delivery__name"),
            *("shipment__carrier", "shipment__tracking"),
        ):
            parcel, stored = parcels[order_id], Parcel(carrier, tracking) if carrier else None
            if parcel == stored:
                continue
            if not parcel.tracking and not allow_untracked:
                result.errors[order_id] = _("The tracking number is empty.")
            elif not stored and status != OrderStatus.PAID:
                message = _("Only a paid order can be shipped. This one is: %s.")
                result.errors[order_id] = message % OrderStatus(status).label
            elif not stored and not requires_delivery:
                result.errors[order_id] = _("This order's sale has no delivery.")
            elif recipient is None:  # Also after an erasure, which a repeated import must not undo.
                result.errors[order_id] = _("This order has no address.")
            elif stored:
                result.corrected[order_id] = _("Shipment changed from %(old)s to %(new)s.") % {
                    "old": stored,
                    "new": parcel,
                }
            else:
                result.created[order_id] = _("Shipped: %s.") % str(parcel)
                mailed_ids += [] if is_rehearsal else [order_id]
    if result.errors:
        return ShipmentResult(result.errors)
    rows = {order_id: {"order_id": order_id, **parcel._asdict()} for order_id, parcel in parcels.items()}
    insert_rows(Shipment, [rows[order_id] for order_id in result.created])
    update_rows(Shipment, [rows[order_id] for order_id in result.corrected], Parcel._fields)
    insert_rows(OutboxEmail, [{"order_id": order_id} for order_id in mailed_ids], topic=EmailTopic.SHIPPED)
    return result


@transaction.atomic
def delete_shipment(order: Order) -> bool:
    """Undo a shipment that was recorded by mistake. Return False if `order` was not shipped."""
    Order.objects.select_for_update().get(pk=order.pk)
    OutboxEmail.objects.filter(order=order, topic=EmailTopic.SHIPPED).delete()
    return bool(Shipment.objects.filter(order=order).delete()[0])
