from concurrent.futures import ThreadPoolExecutor
from threading import Barrier
from uuid import uuid4

import pytest
from django.contrib.admin.models import LogEntry
from django.db import connection

from inventory import stock as stock_module
from inventory.models import Sale, Stock
from locks.django.manager import shared_manager
from orders.checkout.purchase import place_orders
from orders.models import Order, Payment
from orders.outcomes import PurchaseAttempt, Rejection
from orders.reports.audit import audit_sales
from seckill.admin import actions

SALE, ORDER = "inventory/sale", "orders/order"


@pytest.fixture(autouse=True)
def assert_audit_passes(db):
    yield
    assert audit_sales(Sale.objects.all()) == []


def get_purchase_outcome(sale, buyer):
    return place_orders(sale, [PurchaseAttempt.from_key(sale.pk, buyer.pk, uuid4().bytes, 1)]).outcomes[0]


def get_available_units():
    return Stock.objects.get().available


def test_pause_resume_and_close_change_purchase_outcome(manager, make_sale, make_buyer):
    sale = make_sale()
    manager.submit_action(SALE, "pause", sale)
    assert get_purchase_outcome(sale, make_buyer()) == Rejection.PAUSED
    manager.submit_action(SALE, "resume", sale)
    assert get_purchase_outcome(sale, make_buyer()).is_new
    manager.submit_action(SALE, "close", sale)
    assert sale.ledger.values_list("reason", "by").latest("id") == ("closed", manager.user.username)
    assert get_purchase_outcome(sale, make_buyer()) == Rejection.CLOSED


def test_action_requires_reason_and_records_user(manager, make_sale):
    sale, reason = make_sale(), "Wrong <b>price</b>"
    assert "This field is required" in manager.submit_action(SALE, "pause", sale, reason=" ")
    assert not Stock.objects.get().paused
    manager.submit_action(SALE, "pause", sale, reason=reason)
    entry = sale.ledger.latest("pk")
    assert (entry.by, entry.note) == (manager.user.username, reason)
    assert f"{manager.user.username} {sale.slug} Paused. Reason: {reason}" in manager.get_text(
        "/admin/admin/logentry/"
    )


def test_resubmitted_restock_form_applies_once(manager, make_sale):
    sale, key = make_sale(units=10), uuid4()
    assert "Units added: 5." in manager.submit_action(SALE, "restock", sale, change=5, key=key)
    assert "has already been done" in manager.submit_action(SALE, "restock", sale, change=5, key=key)
    assert (get_available_units(), LogEntry.objects.count()) == (15, 1)
    manager.submit_action(SALE, "restock", sale, change=5)  # A form with a new key is applied.
    assert get_available_units() == 20


def test_concurrent_duplicate_restock_applies_and_logs_once(make_staff, make_sale):
    sale, key, barrier = make_sale(units=10), uuid4(), Barrier(2)

    def submit_restock(staff):
        barrier.wait()
        staff.post(f"/admin/{SALE}/restock/?ids={sale.pk}", {"change": 5, "reason": "More", "key": key})
        connection.close()

    with ThreadPoolExecutor() as threads:
        list(threads.map(submit_restock, [make_staff("manager"), make_staff("manager")]))
    assert (get_available_units(), LogEntry.objects.count()) == (15, 1)


def test_only_available_units_can_be_withdrawn(manager, make_sale, make_order):
    sale = make_order(make_sale(units=3)).sale
    assert "there are 2" in manager.submit_action(SALE, "restock", sale, change=-3)
    assert "Units withdrawn: 2." in manager.submit_action(SALE, "restock", sale, change=-2)
    assert (get_available_units(), LogEntry.objects.count()) == (0, 1)


def test_product_lock_timeout_shows_error_and_retry_succeeds(manager, make_sale, monkeypatch):
    sale, key = make_sale(units=10), uuid4()
    monkeypatch.setattr(stock_module, "LOCK_TIMEOUT_SECONDS", 0)
    with ThreadPoolExecutor(1) as executor:
        hold = shared_manager().hold(f"product:{sale.product_id}")
        executor.submit(hold.__enter__).result()
        assert "It is safe to send the form again" in manager.submit_action(
            SALE, "restock", sale, change=5, key=key
        )
        executor.submit(hold.__exit__, None, None, None).result()
    manager.submit_action(SALE, "restock", sale, change=5, key=key)
    assert get_available_units() == 15


def test_repeated_refund_and_cancel_return_unit_once(manager, make_sale, make_paid_order):
    order = make_paid_order(make_sale(units=10))
    for _ in range(2):
        manager.submit_action(ORDER, "refund", order, units="restock")
        assert "does not apply" in manager.submit_action(ORDER, "cancel", order)
    assert (get_available_units(), Payment.objects.get().state, LogEntry.objects.count()) == (
        10,
        "refund_due",
        1,
    )


def test_cancel_action_returns_units(manager, make_sale, make_order):
    order = make_order(make_sale(units=10, limit_per_buyer=3), quantity=3)
    manager.submit_action(ORDER, "cancel", order)
    assert (get_available_units(), Order.objects.get().status) == (10, "cancelled")


def test_resubmitted_payment_form_pays_order_once(manager, make_sale, make_order):
    order = make_order(make_sale())
    for _ in range(2):
        manager.submit_action(ORDER, "pay", order, reference="Transfer 7")
    assert list(Payment.objects.values_list("reference", "order__status")) == [("Transfer 7", "paid")]


def test_payment_for_ended_order_shows_warning_until_refunded(manager, make_sale, make_order):
    order, alert = make_order(make_sale()), "Some refunds have not gone back yet."
    manager.submit_action(ORDER, "cancel", order)
    assert "it must be given back" in manager.submit_action(
        ORDER, "pay", order, reference="Late", allow_refund="on"
    )
    Payment.objects.update(last_error="The bank is away")
    assert alert in manager.get_text("/admin/")
    assert "The bank is away" in manager.get_text("/admin/orders/payment/", state__exact="refund_due")
    manager.submit_action("orders/payment", "confirm", Payment.objects.get())
    assert alert not in manager.get_text("/admin/")


def test_bulk_refund_processes_matching_paid_orders_in_batches(
    manager, make_sale, make_order, make_paid_order, monkeypatch
):
    monkeypatch.setattr(actions, "MAX_ACTION_ROWS", 2)
    sale = make_sale(units=10)
    paid = [make_paid_order(sale) for _ in range(3)]
    others = [make_order(sale), make_paid_order(make_sale())]
    select_all_form = {"action": "refund", "index": 0, "select_across": 1, "_selected_action": [paid[0].pk]}
    for is_first_batch in (True, False):
        confirmation = manager.post(f"/admin/{ORDER}/?sale={sale.slug}", select_all_form, follow=True)
        assert ("Repeat this for the rest." in confirmation.text) == is_first_batch
        manager.post(
            confirmation.redirect_chain[-1][0], {"units": "keep", "reason": "Recall", "key": uuid4()}
        )
    assert set(Order.objects.exclude(status="refunded")) == set(others)
    assert Stock.objects.values_list("available", "revenue_cents").get(sale=sale) == (6, 0)


def test_only_rehearsals_and_drafts_without_orders_can_be_deleted(manager, make_sale, make_order):
    rehearsal, withdrawn = make_order(make_sale(rehearsal=True)).sale, make_order(make_sale()).sale
    Sale.objects.filter(pk=withdrawn.pk).update(published=False)
    published, draft = make_sale(), make_sale(published=False)
    assert "Deleted." in manager.submit_action(SALE, "remove", draft)
    manager.submit_action(SALE, "remove", rehearsal, withdrawn, published)
    assert (set(Sale.objects.all()), Order.objects.get().sale) == ({withdrawn, published}, withdrawn)


@pytest.mark.parametrize("ids", ["x", "9" * 30, "-".join("1" * 501)])
def test_malformed_ids_return_400(manager, ids):
    assert manager.get(f"/admin/{SALE}/pause/", {"ids": ids}).status_code == 400


def test_index_page_warns_about_provider_error(manager, make_sale, make_paid_order):
    make_paid_order(make_sale())
    assert "The payment provider has reported" not in manager.get_text("/admin/")
    Payment.objects.update(last_error="Disputed")
    assert "The payment provider has reported" in manager.get_text("/admin/")
