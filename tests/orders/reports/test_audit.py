from contextlib import nullcontext
from decimal import Decimal
from functools import partial
from types import SimpleNamespace

import pytest
from django.core.management import CommandError, call_command
from django.db import connection
from django.db.models import F
from django.utils import timezone

from inventory.models import Sale, Stock
from inventory.stock import restock
from orders.lifecycle import cancel_pending_order, expire_overdue_orders, refund_paid_order
from orders.models import Order, Payment
from orders.payments.staff import record_payment
from orders.reports import audit as auditing
from orders.reports.audit import audit_sales
from tests.purchase_helpers import run_concurrently


@pytest.fixture
def shop(make_sale, make_order):
    """A sale with an order in every state."""
    sale = make_sale(30, limit_per_buyer=3, price=Decimal("0.10"))
    names = ("pending", "paid", "expired", "cancelled", "restocked", "refunded")
    shop = SimpleNamespace(sale=sale, **{name: make_order(sale, quantity=3) for name in names})
    for order in (shop.paid, shop.restocked, shop.refunded):
        record_payment(order, "first")
    shop.payment, shop.second_payment = shop.paid.payments.get(), record_payment(shop.paid, "twice")
    refund_paid_order(shop.restocked, restock=True)
    refund_paid_order(shop.refunded, restock=False)
    cancel_pending_order(shop.cancelled)
    update_row(shop.expired, pay_by=timezone.now())
    expire_overdue_orders()
    restock(sale, -2, note="inconsistent")
    return shop


def update_row(row, **values):
    type(row).objects.filter(pk=row.pk).update(**values)


def get_ledger_entries(shop, reason):
    return shop.sale.ledger.filter(reason=reason)


# Name -> (corrupting function, the row that the finding names, expected message fragment).
CORRUPTIONS = {
    "available": (lambda s: Stock.objects.update(available=F("available") - 1), "sale", "orders leave 19"),
    "units": (lambda s: Stock.objects.update(units=40), "sale", "offers 28 units, but the stock has 40"),
    "sold": (
        lambda s: Stock.objects.update(sold=7),
        "sale",
        "7 units count as sold, but the orders make it 6",
    ),
    "revenue": (
        lambda s: Stock.objects.update(revenue_cents=31),
        "sale",
        "0.31, but the paid orders come to 0.30",
    ),
    "no stock": (lambda s: Stock.objects.all().delete(), "sale", "no stock row"),
    "lost entry": (lambda s: get_ledger_entries(s, "restocked").delete(), "sale", "adds up to 21, but 19"),
    "expiry entry": (
        lambda s: get_ledger_entries(s, "expired").update(change=6),
        "sale",
        "6 units back from expiry",
    ),
    "cancel entry": (
        lambda s: get_ledger_entries(s, "cancelled").delete(),
        "sale",
        "0 units back from cancelling",
    ),
    "refund entry": (
        lambda s: update_row(s.refunded, units_returned=True),
        "sale",
        "3 units back from refunds",
    ),
    "lost order": (lambda s: s.cancelled.delete(), "sale", "18 units ordered, but the orders make it 15"),
    "quantity": (lambda s: update_row(s.pending, quantity=2), "sale", "orders leave 20"),
    "limit": (lambda s: update_row(s.pending, buyer=s.paid.buyer), "pending", "6 units, over the limit of 3"),
    "lost payment": (lambda s: Payment.objects.filter(state="counted").delete(), "paid", "no payment counts"),
    "lost refund": (lambda s: s.refunded.payments.all().delete(), "refunded", "not going back"),
    "kept refund": (
        lambda s: s.refunded.payments.update(state="counted"),
        "refunded",
        "is refunded for 0.30",
    ),
    "kept double": (
        lambda s: update_row(s.second_payment, state="abandoned"),
        "paid",
        "0.30 USD is abandoned",
    ),
    "amount": (lambda s: update_row(s.payment, amount=Decimal("0.29")), "paid", "0.29 USD is counted"),
    "currency": (lambda s: update_row(s.payment, currency="EUR"), "paid", "0.30 EUR is counted"),
}


@pytest.mark.parametrize("name", CORRUPTIONS)
def test_audit_reports_each_corruption_with_its_row(shop, name):
    corrupt, row, message = CORRUPTIONS[name]
    assert audit_sales(Sale.objects.all()) == []
    corrupt(shop)
    findings = list(map(str, audit_sales(Sale.objects.all())))
    assert [line for line in findings if str(getattr(shop, row)) in line and message in line], findings


@pytest.mark.parametrize("snapshot", [True, False])
def test_concurrent_purchases_cause_findings_only_without_snapshot(
    make_sale, make_order, monkeypatch, snapshot
):
    sale = make_sale(50)

    def place_order_before_query(execute, *query):
        run_concurrently(
            partial(make_order, sale)
        )  # On another connection; it would fail if the audit blocked it.
        return execute(*query)

    if not snapshot:
        monkeypatch.setattr(auditing, "open_read_snapshot", nullcontext)
    with connection.execute_wrapper(place_order_before_query):
        findings = audit_sales(Sale.objects.all())
    assert Order.objects.count() > 5
    assert (findings == []) == snapshot


def test_command_fails_only_for_inconsistent_sale(make_sale, capsys):
    consistent, inconsistent = make_sale(), make_sale()
    update_row(inconsistent.stock, available=9)
    assert "adds up" in call_command("audit", consistent.slug)
    for arguments in ([], [inconsistent.slug]):
        with pytest.raises(CommandError, match="found inconsistencies"):
            call_command("audit", *arguments)
        assert (
            f"{inconsistent}: stock: 9 units are available, but the orders leave 10."
            in capsys.readouterr().out
        )


def get_findings():
    return [(finding.kind, finding.row, finding.message) for finding in audit_sales(Sale.objects.all())]


def test_audit_reports_order_moved_between_variants_although_totals_match(make_sale, make_order):
    order = make_order(make_sale({"S": 2, "M": 2}), variant="S")
    assert get_findings() == []
    update_row(order, variant="M")
    assert ("stock", "S", "1 units are available, but the orders leave 2.") in get_findings()
    assert ("ledger", "M", "It has 0 units ordered, but the orders make it 1.") in get_findings()
    update_row(order, variant="XL")
    assert ("variants", "'XL'") in [finding[:2] for finding in get_findings()]


@pytest.mark.parametrize("values", [{"units": 12}, {"available": 8}, {"sold": 1}])
def test_audit_reports_unnamed_variant_that_differs_from_stock(make_sale, make_order, values):
    make_order(sale := make_sale(10))
    sale.variants.update(**values)
    assert [finding[:2] for finding in get_findings()] == [("variants", sale.slug)]


def test_only_free_orders_need_no_payment(make_sale, make_order):
    sale = make_sale(price=0)
    paid, refunded = make_order(sale), make_order(sale)
    assert refund_paid_order(refunded, restock=True)
    assert get_findings() == []
    update_row(paid, unit_price=1)
    assert ("order", paid.number, "It is paid, but no payment counts for it.") in get_findings()
