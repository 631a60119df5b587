"""The live page's data. Its cost does not grow with the number of orders."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from inventory.models import LedgerEntry, Sale, SaleState, Stock
from inventory.stock import LOCK_LEASE_SECONDS, get_product_lock_name
from locks.clients import REDIS_ERRORS
from locks.django.manager import shared_manager
from locks.errors import LockUnavailable
from locks.protocol import Holder
from orders import counters
from orders.admission.waiting_room import get_room_counts
from orders.outcomes import Rejection
from orders.reports.stored_units import get_unit_counts
from seckill.admin.columns import format_timestamp, render_state_badge
from seckill.health import heartbeat

IDLE_SECONDS = 20  # The charts stop this long after the last request, so the peak stays visible.
RATE_WINDOW_SECONDS = 10

PROCESS_LABELS = {"worker": _("Worker"), "beat": _("Beat")}
REJECTION_LABELS = {
    Rejection.SOLD_OUT: _("Too few units left"),
    Rejection.LIMIT_REACHED: _("Over the limit per buyer"),
    Rejection.PRICE_CHANGED: _("The price has changed"),
    Rejection.NOT_OPEN: _("Not open yet"),
    Rejection.PAUSED: _("Paused"),
    Rejection.CLOSED: _("Closed"),
    Rejection.TOO_FAST: _("Clicking too fast"),
    Rejection.BUSY: _("Busy: told to retry"),
    Rejection.BAD_PASS: _("Missing or expired pass"),
    Rejection.KEY_REUSED: _("Retried with another quantity or variant"),
    Rejection.INVALID: _("Malformed request"),
    Rejection.TOO_LARGE: _("Request too large"),
    Rejection.NOT_FOUND: _("Not published"),
}


@dataclass(frozen=True)
class Chart:
    """A bar chart as an SVG path with a height of 100 and a width of 1 per value."""

    name: str
    title: str
    values: Sequence[float]

    @property
    def peak(self) -> float:
        return max(self.values)

    @property
    def path(self) -> str:
        heights = [(x, max(100 * value / self.peak, 1)) for x, value in enumerate(self.values) if value]
        return "".join(f"M{x} 100v-{height:.1f}h1V100z" for x, height in heights)


def build_live_context(sale: Sale) -> dict[str, Any]:
    stock, now = sale.stock, timezone.now()
    try:
        traffic = get_traffic(sale)
    except REDIS_ERRORS:
        traffic = {}
    return {
        "sale": sale,
        "stock": stock,
        "variants": sale.variants.exclude(name=""),
        "count": get_unit_counts([sale.pk]).get(sale.pk),
        "state": render_state_badge(stock),
        "revenue": Decimal(stock.revenue_cents) / 100,
        "sell_out": get_sell_out_time(stock, now, traffic.get("recent_order_count", 0)),
        "traffic": traffic,
        "stuck_holder": find_stuck_holder(sale) if traffic else None,
        "liveness": {PROCESS_LABELS[name]: alive for name, alive in heartbeat.get_liveness().items()},
    }


def find_stuck_holder(sale: Sale) -> Holder | None:
    """A batch holds the product lock for milliseconds, so a holder older than one lease is stuck."""
    try:
        holders = shared_manager().holders(get_product_lock_name(sale.product_id))
    except LockUnavailable:
        return None
    return next((each for each in holders if each.stale or (each.age or 0) > LOCK_LEASE_SECONDS), None)


def get_traffic(sale: Sale) -> dict[str, Any]:
    [totals] = counters.get_totals([sale.pk])
    now = int(time.time())
    end = min(now, (totals[counters.LAST_SECOND] or now) + IDLE_SECONDS)
    start = end - counters.LATEST_SECONDS
    seconds = counters.get_counts_by_second(sale.pk, range(start, end))
    order_counts = [second[counters.ORDERS] for second in seconds]
    rejection_counts = [sum(second[code] for code in Rejection) for second in seconds]
    mean_waits_ms = [
        round(second[counters.WAITED_US] / (second[counters.WAITS] or 1) / 1000, 1) for second in seconds
    ]
    rejections = Counter({label: totals[code] for code, label in REJECTION_LABELS.items() if totals[code]})
    return {
        "charts": [
            Chart("orders", str(_("Orders a second")), order_counts),
            Chart("rejections", str(_("Rejections a second")), rejection_counts),
            Chart("waits", str(_("Mean lock wait, ms")), mean_waits_ms),
        ],
        "interval": [format_timestamp(datetime.fromtimestamp(second, UTC)) for second in (start, end)],
        "is_idle": end < now,
        "rejection_count": rejections.total(),
        "rejections": rejections.most_common(),
        "recent_order_count": sum(order_counts[-RATE_WINDOW_SECONDS:]),
        "room": get_room_counts(sale) if sale.waiting_room else None,
    }


def get_sell_out_time(
    stock: Stock, now: datetime, recent_order_count: int
) -> tuple[object, timedelta | None]:
    """Return a caption and a duration: until opening, until the projected sell-out, or to sell out."""
    state, opens_at, duration = stock.get_state(now), stock.sale.opens_at, None
    if state == SaleState.UPCOMING:
        caption, duration = _("Opens in"), opens_at - now
    elif stock.available:
        caption = _("At this pace, sold out in")
        if state == SaleState.OPEN and recent_order_count:
            duration = timedelta(seconds=stock.available * RATE_WINDOW_SECONDS // recent_order_count)
    else:
        caption = _("Last unit went after")
        last_entry = LedgerEntry.objects.filter(sale=stock.pk, change__lt=0).order_by("pk").last()
        if last_entry and last_entry.at > opens_at:
            duration = last_entry.at - opens_at
    return caption, duration and timedelta(seconds=round(duration.total_seconds()))
