from datetime import timedelta
from decimal import Decimal
from functools import partial
from itertools import count
from threading import Barrier
from urllib.parse import urlsplit

import pytest
from django.core.exceptions import ValidationError
from django.db.models import F
from django.test import Client
from django.utils import timezone

from inventory.models import Stock
from orders.lifecycle import (
    PAYMENT_GRACE_PERIOD,
    cancel_pending_order,
    expire_overdue_orders,
    extend_hold,
    refund_paid_order,
)
from orders.models import Order, Payment
from orders.payments.reconciliation import BATCH_SIZE, reconcile_due_payments
from tests.orders.payments.fake_stripe import complete_session, post_webhook
from tests.purchase_helpers import run_concurrently

pytestmark = pytest.mark.usefixtures("stripe")


def follow_return_url(session):
    return Client().get(urlsplit(session["success_url"]).path).status_code


def test_concurrent_webhooks_and_return_count_payment_once(order, open_session, get_states):
    complete_session(session := open_session(order))
    assert run_concurrently(*[partial(post_webhook, session)] * 5, partial(follow_return_url, session)) == [
        204
    ] * 5 + [302]
    assert get_states(order) == ["paid", "counted"]
    assert (Stock.objects.get().sold, order.notices.filter(topic="paid").count()) == (2, 1)
    assert order.payments.get().reference == session["payment_intent"]


def test_return_url_pays_only_after_stripe_confirms(order, open_session, get_states):
    follow_return_url(session := open_session(order))
    assert get_states(order) == ["pending", "started"]
    complete_session(session)
    follow_return_url(session)
    assert get_states(order) == ["paid", "counted"]


@pytest.mark.parametrize("signature_options", [{"secret": "whsec_other"}, {"age": 400}])
def test_webhook_with_wrong_or_old_signature_is_rejected(order, open_session, get_states, signature_options):
    complete_session(session := open_session(order))
    assert (post_webhook(session, **signature_options), get_states(order)) == (400, ["pending", "started"])
    assert (post_webhook(session), get_states(order)) == (204, ["paid", "counted"])


def test_unsigned_webhook_is_rejected(client, db):
    assert client.post("/payments/stripe/webhook", b"\xff", "application/json").status_code == 400


def test_unrelated_sessions_are_ignored(order, open_session, get_states):
    complete_session(session := open_session(order))
    for reference in None, "cart-7", "0" * 32:
        assert post_webhook({**session, "client_reference_id": reference}) == 204
    assert get_states(order) == ["pending", "started"]


def test_out_of_order_events_keep_order_paid(order, open_session, get_states):
    session = open_session(order)
    complete_session(earlier := dict(session), payment_status="unpaid")
    assert (post_webhook(earlier), get_states(order)) == (204, ["pending", "started"])
    complete_session(session)
    post_webhook(session, "checkout.session.async_payment_succeeded")
    post_webhook(earlier)
    post_webhook(earlier, "checkout.session.async_payment_failed")
    assert get_states(order) == ["paid", "counted"]


def test_delayed_method_is_polled_until_it_fails(stripe, order, open_session, get_states, reconcile_now):
    complete_session(open_session(order), payment_status="unpaid")
    reconcile_now()
    assert get_states(order) == ["pending", "started"]
    stripe.intent_status = "requires_payment_method"
    reconcile_now()
    assert get_states(order) == ["pending", "abandoned"]


@pytest.mark.parametrize("wrong", [{"amount_total": 1979}, {"currency": "eur"}])
def test_wrong_amount_or_currency_is_refunded(order, open_session, get_states, wrong):
    complete_session(session := open_session(order), **wrong)
    post_webhook(session)
    reconcile_due_payments()
    assert get_states(order) == ["pending", "refunded wrong_amount"]


@pytest.mark.parametrize(("currency", "charged"), [("USD", 50000), ("JPY", 500), ("ISK", 50000)])
def test_amounts_use_stripe_minor_units(
    settings, make_sale, make_order, open_session, get_states, currency, charged
):
    settings.SECKILL_CURRENCY = currency
    order = make_order(make_sale(price=Decimal(500)))
    complete_session(session := open_session(order))
    post_webhook(session)
    assert (session["amount_total"], get_states(order)) == (charged, ["paid", "counted"])


def test_second_payment_is_refunded(stripe, order, open_session, get_states):
    for session in open_session(order), open_session(order):
        complete_session(session)
        post_webhook(session)
    reconcile_due_payments()
    assert get_states(order) == ["paid", "counted", "refunded double"]
    assert [each["payment_intent"] for each in stripe.refunds] == [session["payment_intent"]]


def test_lost_webhook_is_recovered_by_polling(order, open_session, get_states, reconcile_now):
    complete_session(open_session(order))
    assert order.payments.get().follow_up_at < order.pay_by
    reconcile_now()
    assert get_states(order) == ["paid", "counted"]


@pytest.mark.parametrize("downtime", [timedelta(0), 6 * PAYMENT_GRACE_PERIOD])
def test_payment_before_deadline_counts_without_webhook(order, open_session, get_states, downtime):
    complete_session(open_session(order))
    Order.objects.update(pay_by=timezone.now() - downtime)
    assert (expire_overdue_orders(), Stock.objects.get().available) == (0, 0)
    reconcile_due_payments()
    assert (expire_overdue_orders(), get_states(order)) == (0, ["paid", "counted"])


def test_unpaid_session_is_expired_before_units_are_released(order, open_session, click_pay, get_states):
    session = open_session(order)
    Order.objects.update(pay_by=timezone.now())
    assert (expire_overdue_orders(), click_pay(order)) == (0, order.get_absolute_url())
    reconcile_due_payments()
    assert (session["status"], expire_overdue_orders()) == ("expired", 1)
    assert get_states(order) == ["expired", "abandoned"]


def test_order_expires_after_grace_period_if_stripe_is_down(
    stripe, order, open_session, get_states, reconcile_now
):
    complete_session(open_session(order))
    Order.objects.update(pay_by=timezone.now())
    stripe.down = True
    expire_overdue_orders()
    reconcile_due_payments()
    assert expire_overdue_orders() == 0
    Payment.objects.update(grace_ends_at=F("grace_ends_at") - PAYMENT_GRACE_PERIOD)
    assert expire_overdue_orders() == 1
    stripe.down = False
    reconcile_now()
    reconcile_now()
    assert get_states(order) == ["expired", "refunded late"]


def test_extension_resets_grace_period(order, open_session):
    open_session(order)
    Payment.objects.update(grace_ends_at=timezone.now())
    assert extend_hold(order, order.pay_by + timedelta(hours=1))
    Order.objects.update(pay_by=timezone.now())
    assert expire_overdue_orders() == 0


def test_cancellation_keeps_order_that_stripe_reports_paid(order, open_session, get_states):
    complete_session(open_session(order))
    assert (cancel_pending_order(order), get_states(order)) == (False, ["paid", "counted"])


def test_cancellation_is_rejected_while_stripe_is_down(stripe, order, open_session, get_states):
    open_session(order)
    stripe.down = True
    with pytest.raises(ValidationError, match="not cancelled"):
        cancel_pending_order(order)
    assert get_states(order) == ["pending", "started"]


def test_session_created_during_cancellation_is_not_shown(stripe, order, click_pay, get_states, monkeypatch):
    create_session = stripe.create_session

    def cancel_then_create_session(form):
        run_concurrently(partial(cancel_pending_order, order))
        return create_session(form)

    monkeypatch.setattr(stripe, "create_session", cancel_then_create_session)
    assert (click_pay(order), get_states(order)) == (order.get_absolute_url(), ["cancelled", "abandoned"])


def test_cancellation_expires_open_session(order, open_session, get_states):
    session = open_session(order)
    cancel_pending_order(order)
    reconcile_due_payments()
    assert (session["status"], get_states(order)) == ("expired", ["cancelled", "abandoned"])


def test_batch_runs_concurrently_with_refunds_first(
    stripe, paid_order, make_sale, make_order, open_session, get_states, monkeypatch
):
    sale = make_sale(BATCH_SIZE)
    for _ in range(BATCH_SIZE):
        open_session(make_order(sale))
    sale.orders.update(pay_by=timezone.now())
    expire_overdue_orders()
    refund_paid_order(paid_order, restock=True)
    handle_request, barrier = stripe.handle_request, Barrier(BATCH_SIZE, timeout=30)

    request_indexes = count()

    def wait_for_batch(*request):
        if next(request_indexes) < BATCH_SIZE:
            barrier.wait()
        return handle_request(*request)

    monkeypatch.setattr(stripe, "handle_request", wait_for_batch)
    reconcile_due_payments()
    assert get_states(paid_order) == ["refunded", "refunded staff"]
    assert [each["status"] for each in stripe.sessions.values()].count("expired") == BATCH_SIZE - 1


def test_session_error_redirects_to_order(stripe, order, click_pay, get_states):
    stripe.down = True
    assert (click_pay(order), get_states(order)) == (order.get_absolute_url(), ["pending", "abandoned"])
    assert "Service unavailable" in order.payments.get().last_error


def test_rehearsal_does_not_call_stripe(stripe, make_sale, make_order, click_pay):
    assert click_pay(make_order(make_sale(rehearsal=True))).endswith("/demo/")
    assert not stripe.sessions


def test_refund_stays_due_until_it_succeeds(stripe, paid_order, get_states, reconcile_now):
    refund_paid_order(paid_order, restock=True)
    stripe.down = True
    reconcile_due_payments()
    assert get_states(paid_order) == ["refunded", "refund_due staff"]
    assert "Service unavailable" in paid_order.payments.get().last_error
    stripe.down, stripe.refund_status = False, "pending"
    reconcile_now()
    assert get_states(paid_order) == ["refunded", "refund_due staff"]
    stripe.refunds[0]["status"] = "succeeded"
    reconcile_now()
    assert get_states(paid_order) == ["refunded", "refunded staff"]


def test_refund_with_lost_response_is_created_once(stripe, paid_order, get_states, reconcile_now):
    refund_paid_order(paid_order, restock=True)
    stripe.drops_refund_responses = True
    run_concurrently(reconcile_due_payments, reconcile_due_payments, reconcile_due_payments)
    assert get_states(paid_order) == ["refunded", "refund_due staff"]
    reconcile_now()
    assert (get_states(paid_order), len(stripe.refunds)) == (["refunded", "refunded staff"], 1)
    assert paid_order.notices.filter(topic="refunded").count() == 1


@pytest.fixture
def order_in_grace_period(stripe, order, open_session):
    """An overdue order that is paid at Stripe, after one failed query."""
    complete_session(open_session(order))
    Order.objects.update(pay_by=timezone.now())
    stripe.down = True
    expire_overdue_orders()
    reconcile_due_payments()
    return order


def advance_payment_time(elapsed):
    Payment.objects.update(
        follow_up_at=F("follow_up_at") - elapsed, grace_ends_at=F("grace_ends_at") - elapsed
    )


@pytest.mark.parametrize(
    ("outage_seconds", "expected"), [(540, ["paid", "counted"]), (630, ["expired", "started"])]
)
def test_stripe_is_queried_until_end_of_grace_period(
    stripe, order_in_grace_period, get_states, outage_seconds, expected
):
    for seconds in range(15, 631, 15):
        advance_payment_time(timedelta(seconds=15))
        stripe.down = seconds <= outage_seconds
        expire_overdue_orders()
        reconcile_due_payments()
    assert get_states(order_in_grace_period) == expected


@pytest.mark.parametrize(
    ("is_stripe_down", "expected"), [(False, ["paid", "counted"]), (True, ["expired", "started"])]
)
def test_stripe_is_queried_before_expiry_if_shop_was_down_during_grace_period(
    stripe, order_in_grace_period, get_states, is_stripe_down, expected
):
    stripe.down = is_stripe_down
    advance_payment_time(2 * PAYMENT_GRACE_PERIOD)
    assert expire_overdue_orders() == 0
    reconcile_due_payments()
    assert expire_overdue_orders() == 0
    advance_payment_time(timedelta(minutes=1))
    expire_overdue_orders()
    assert get_states(order_in_grace_period) == expected
