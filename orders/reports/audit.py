"""The audit: checks that stock, ledger, orders, limits and payments are consistent."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from decimal import Decimal

from django.db import connection
from django.db.models import Count, Exists, F, OuterRef, Q, QuerySet, Sum
from django.db.models.functions import Abs
from django.utils.translation import gettext as _
from django.utils.translation import gettext_noop

from inventory.models import LedgerEntry, LedgerReason, Sale, Stock, Variant
from orders.models import ACTIVE_STATUSES, Order, OrderStatus, Payment, PaymentState, RefundCause

MAX_FINDINGS_PER_CHECK = 100
REFUND_STATES = (PaymentState.REFUND_DUE, PaymentState.REFUNDED)

# Not atomic(), which on SQLite takes the write lock and would block purchases.
BEGIN_SNAPSHOT = {"postgresql": "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY", "sqlite": "BEGIN DEFERRED"}

Comparisons = dict[str, tuple[object, object]]  # Mismatch message -> two values that must be equal.
Sums = dict[int, dict[str, Counter[str]]]  # By sale id, then by variant name.


@dataclass(frozen=True)
class Finding:
    sale: str  # The sale's slug.
    kind: str  # stock, ledger, variants, limit, order or payment
    row: str  # A sale's slug, a variant's name, a username, an order's number or a payment's key.
    message: str

    def __str__(self) -> str:
        return f"{self.sale}: {self.kind}{'' if self.row == self.sale else f' {self.row}'}: {self.message}"


def audit_sales(sales: QuerySet[Sale]) -> list[Finding]:
    """Return the inconsistencies in `sales`, read from one snapshot without blocking purchases."""
    orders = Order.objects.filter(sale__in=sales.values("pk"))
    payments = Payment.objects.filter(order__sale__in=sales.values("pk"))
    with open_read_snapshot():
        return [
            *find_count_mismatches(sales, orders),
            *find_limit_violations(orders),
            *find_orders_without_payment(orders),
            *find_unmatched_payments(payments),
        ]


@contextmanager
def open_read_snapshot() -> Iterator[None]:
    if connection.in_atomic_block:
        raise RuntimeError("audit_sales must be called outside a transaction")
    with connection.cursor() as cursor:
        cursor.execute(BEGIN_SNAPSHOT[connection.vendor])
        try:
            yield
        finally:
            cursor.execute("ROLLBACK")


def find_count_mismatches(sales: QuerySet[Sale], orders: QuerySet[Order]) -> Iterator[Finding]:
    entries = LedgerEntry.objects.filter(sale__in=sales.values("pk")).values_list("sale", "variant", "reason")
    ledgers, counts = create_sums(), sum_order_units(orders)
    for sale_id, name, reason, change in entries.annotate(Sum("change")):
        ledgers[sale_id][name][reason] += change
    variants: dict[int, list[Variant]] = defaultdict(list)
    for variant in Variant.objects.filter(sale__in=sales.values("pk")):
        variants[variant.sale_id].append(variant)
    slugs = dict(sales.values_list("pk", "slug"))
    for stock in Stock.objects.filter(sale__in=sales.values("pk")):
        slug, ledger, ordered = slugs.pop(stock.pk), ledgers[stock.pk], counts[stock.pk]
        totals = sum_variants(ordered)
        revenue = Decimal(stock.revenue_cents).scaleb(-2), Decimal(totals["cents"]).scaleb(-2)
        checks: list[tuple[str, str, Comparisons]] = [  # The kind and row of a finding, and its causes.
            ("stock", slug, build_stock_comparisons(stock, totals)),
            ("stock", slug, {gettext_noop("The revenue is {0}, but the paid orders come to {1}."): revenue}),
            ("ledger", slug, build_ledger_comparisons(sum_variants(ledger), stock, totals)),
            ("variants", slug, build_total_comparisons(variants[stock.pk], stock)),
        ]
        for variant in variants[stock.pk]:
            variant_ledger, variant_orders = (
                ledger.pop(variant.name, Counter()),
                ordered.pop(variant.name, Counter()),
            )
            if name := variant.name:  # The checks of the totals already cover an unnamed variant.
                checks.append(("stock", name, build_stock_comparisons(variant, variant_orders)))
                checks.append(
                    ("ledger", name, build_ledger_comparisons(variant_ledger, variant, variant_orders))
                )
        for kind, row, comparisons in checks:
            for message, (actual, expected) in comparisons.items():
                if actual != expected:
                    yield Finding(slug, kind, row, _(message).format(actual, expected))
        # The ledger of a variant that was removed before the opening adds up to 0.
        for name in sorted(ordered.keys() | {name for name in ledger if ledger[name].total()}):
            message = _("The sale has no such variant, but orders or the ledger count it.")
            yield Finding(slug, "variants", repr(name), message)
    for slug in slugs.values():
        yield Finding(slug, "stock", slug, _("The sale has no stock row."))


def create_sums() -> Sums:
    return defaultdict(lambda: defaultdict(Counter))


def sum_variants(sums_by_variant: dict[str, Counter[str]]) -> Counter[str]:
    totals: Counter[str] = Counter()
    for sums in sums_by_variant.values():
        totals.update(sums)  # Unlike +, this keeps negative values.
    return totals


def sum_order_units(orders: QuerySet[Order]) -> Sums:
    """Return the units `ordered`, `held`, `sold` and returned by status, and the net `cents`."""
    sums = create_sums()
    groups = orders.values_list("sale", "variant", "status", "units_returned", "unit_price", "shipping_fee")
    for sale, variant, status, returned, price, fee, units, order_count in groups.annotate(
        Sum("quantity"), Count("pk")
    ):
        counts = sums[sale][variant]
        counts["ordered"] += units
        counts[status if returned else "held" if status == OrderStatus.PENDING else "sold"] += units
        if status == OrderStatus.PAID:
            counts["cents"] += int(price * 100) * units + int(fee * 100) * order_count
    refunds = Payment.objects.filter(order__in=orders, state=PaymentState.COUNTED, refunded_amount__gt=0)
    for sale, variant, amount in refunds.values_list("order__sale", "order__variant", "refunded_amount"):
        sums[sale][variant]["cents"] -= int(amount * 100)
    return sums


def build_stock_comparisons(stock: Stock | Variant, orders: Counter[str]) -> Comparisons:
    available = stock.available, stock.units - orders["held"] - orders["sold"]
    return {
        gettext_noop("{0} units are available, but the orders leave {1}."): available,
        gettext_noop("{0} units count as sold, but the orders make it {1}."): (stock.sold, orders["sold"]),
    }


def build_total_comparisons(variants: list[Variant], stock: Stock) -> Comparisons:
    units, available, sold = (
        (sum(getattr(variant, name) for variant in variants), getattr(stock, name))
        for name in ("units", "available", "sold")
    )
    return {
        gettext_noop("The variants have {0} units, but the stock has {1}."): units,
        gettext_noop("The variants have {0} units available, but the stock has {1}."): available,
        gettext_noop("The variants have {0} units sold, but the stock has {1}."): sold,
    }


def build_ledger_comparisons(
    ledger: Counter[str], stock: Stock | Variant, orders: Counter[str]
) -> Comparisons:
    offered = ledger[LedgerReason.OFFERED] + ledger[LedgerReason.RESTOCKED] + ledger[LedgerReason.EDITED]
    ordered = -ledger[LedgerReason.ORDERED]
    expired, cancelled, refunded = (
        (ledger[end], orders[end]) for end in ("expired", "cancelled", "refunded")
    )
    return {
        gettext_noop("It adds up to {0}, but {1} units are available."): (ledger.total(), stock.available),
        gettext_noop("It offers {0} units, but the stock has {1}."): (offered, stock.units),
        gettext_noop("It has {0} units ordered, but the orders make it {1}."): (ordered, orders["ordered"]),
        gettext_noop("It has {0} units back from expiry, but the orders make it {1}."): expired,
        gettext_noop("It has {0} units back from cancelling, but the orders make it {1}."): cancelled,
        gettext_noop("It has {0} units back from refunds, but the orders make it {1}."): refunded,
    }


def find_limit_violations(orders: QuerySet[Order]) -> Iterator[Finding]:
    buyers = orders.filter(status__in=ACTIVE_STATUSES).values("sale", "buyer").annotate(units=Sum("quantity"))
    for violation in buyers.filter(units__gt=F("sale__limit_per_buyer"))[:MAX_FINDINGS_PER_CHECK]:
        buyer_orders = orders.filter(
            sale=violation["sale"], buyer=violation["buyer"], status__in=ACTIVE_STATUSES
        )
        listed_orders = list(buyer_orders.select_related("sale", "buyer").order_by("id")[:10])
        sale, numbers = listed_orders[0].sale, ", ".join(order.number for order in listed_orders)
        message = _("Has %(units)d units, over the limit of %(limit)d: %(numbers)s.")
        values = {"units": violation["units"], "limit": sale.limit_per_buyer, "numbers": numbers}
        yield Finding(sale.slug, "limit", listed_orders[0].buyer.username, message % values)


def find_orders_without_payment(orders: QuerySet[Order]) -> Iterator[Finding]:
    orders = orders.exclude(unit_price=0, shipping_fee=0)  # A free order is paid without a payment.
    payments = Payment.objects.filter(order=OuterRef("pk"))
    has_counted = Exists(payments.filter(state=PaymentState.COUNTED))
    causes = [RefundCause.STAFF, RefundCause.DISPUTE]
    has_refund = Exists(payments.filter(state__in=REFUND_STATES, refund_cause__in=causes))
    for status, has_payment, message in (
        (OrderStatus.PAID, has_counted, _("It is paid, but no payment counts for it.")),
        (OrderStatus.REFUNDED, has_refund, _("It is refunded, but its payment is not going back.")),
    ):
        rows = orders.filter(~has_payment, status=status).values_list("sale__slug", "number")
        for slug, number in rows[:MAX_FINDINGS_PER_CHECK]:
            yield Finding(slug, "order", number, message)


def find_unmatched_payments(payments: QuerySet[Payment]) -> Iterator[Finding]:
    """A received payment that is not in REFUND_STATES must equal the total of a paid order."""
    received = payments.filter(Q(state=PaymentState.COUNTED) | Q(received_at__isnull=False))
    # SQLite multiplies in floating point, so a difference is anything over half a cent.
    total = F("order__unit_price") * F("order__quantity") + F("order__shipping_fee")
    received = received.alias(difference=Abs(F("amount") - total))
    matches_order = Q(
        state=PaymentState.COUNTED,
        order__status=OrderStatus.PAID,
        currency=F("order__currency"),
        difference__lt=0.005,
    )
    message = _(
        "{0.amount} {0.currency} is {0.state}, but order {1} is {1.status} for {1.total} {1.currency}."
    )
    for payment in received.exclude(state__in=REFUND_STATES).exclude(matches_order)[:MAX_FINDINGS_PER_CHECK]:
        order = payment.order
        yield Finding(order.sale.slug, "payment", str(payment.key), message.format(payment, order))
