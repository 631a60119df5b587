import pytest
from django.core.exceptions import ValidationError

from locks import LockTimeout
from orders import order_locks
from orders.lifecycle import expire_overdue_orders, refund_paid_order
from orders.payments.reconciliation import reconcile_due_payments, reconcile_payment
from orders.payments.staff import record_payment
from orders.payments.transitions import mark_refunded
from seckill.storefront import payments


def test_declined_demo_payment_can_be_retried(client, order, click_pay, get_states):
    page = click_pay(order)
    assert "$19.80" in client.get(page).text
    assert "did not go through" not in client.get(order.get_absolute_url()).text
    assert client.post(page, {"outcome": "fail"}).url == order.get_absolute_url()
    assert "did not go through" in client.get(order.get_absolute_url()).text
    client.post(click_pay(order), {"outcome": "succeed"})
    assert get_states(order) == ["paid", "abandoned", "counted"]
    assert click_pay(order) == order.get_absolute_url()


def test_late_demo_payment_is_refunded_and_mailed(client, order, click_pay, get_states):
    client.post(click_pay(order), {"outcome": "late"})
    expire_overdue_orders()
    while reconcile_due_payments():
        pass
    assert get_states(order) == ["expired", "refunded late"]
    assert [notice.topic for notice in order.notices.order_by("pk")] == ["placed", "expired", "refunded"]


def test_reconciliation_is_retried_after_lock_timeout(client, order, click_pay, get_states, monkeypatch):
    client.post(click_pay(order), {"outcome": "late"})
    expire_overdue_orders()
    monkeypatch.setattr(order_locks, "LOCK_TIMEOUT_SECONDS", 0.1)
    with order_locks.acquire_order_lock(order.number), pytest.raises(LockTimeout):
        reconcile_due_payments()
    reconcile_due_payments()
    assert get_states(order) == ["expired", "refund_due late"]


def test_demo_page_is_404_outside_demo_mode(client, settings, order, click_pay, get_states):
    page = click_pay(order)
    settings.SECKILL_DEMO = False
    assert client.post(page, {"outcome": "succeed"}).status_code == 404
    assert click_pay(order) == order.get_absolute_url()
    assert get_states(order) == ["pending", "started"]


def test_only_buyer_can_start_payment(client, order, make_buyer, get_states):
    url = f"/orders/{order.number}/pay/"
    assert client.post(url).url.startswith("/accounts/login/")
    client.force_login(make_buyer())
    assert client.post(url).status_code == 404
    assert get_states(order) == ["pending"]


def test_started_payments_per_order_are_limited(order, click_pay, monkeypatch):
    monkeypatch.setattr(payments, "MAX_STARTED_PAYMENTS_PER_ORDER", 2)
    assert [click_pay(order).endswith("/demo/") for _ in range(3)] == [True, True, False]


def test_staff_payment_is_idempotent_and_second_one_is_refund_due(order, get_states, reconcile_now):
    assert record_payment(order, "receipt 1") == record_payment(order, " receipt 1 ")
    second = record_payment(order, "receipt 2")
    reconcile_now()
    assert get_states(order) == ["paid", "counted", "refund_due double"]
    assert [mark_refunded(second), mark_refunded(second)] == [True, False]
    assert get_states(order) == ["paid", "counted", "refunded double"]


@pytest.mark.parametrize("reference", [" ", "x" * 256])
def test_staff_payment_rejects_invalid_reference(order, reference):
    with pytest.raises(ValidationError, match="reference"):
        record_payment(order, reference)


def test_repeated_reconciliation_keeps_demo_refund_completed(client, order, click_pay, get_states):
    client.post(click_pay(order), {"outcome": "succeed"})
    refund_paid_order(order, restock=True)
    for stale_payment in order.payments.get(), order.payments.get():
        reconcile_payment(stale_payment)
    assert get_states(order) == ["refunded", "refunded staff"]
