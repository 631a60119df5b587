from decimal import Decimal
from importlib import import_module

import pytest
from django.contrib.admin.models import CHANGE, LogEntry
from django.core.exceptions import ValidationError
from django.db import connection

from inventory.models import Sale, Stock
from orders.lifecycle import refund_paid_order
from orders.models import EmailTopic, OutboxEmail, Payment
from orders.outbox.mail import send_due_mail
from orders.payments.providers import ProviderError
from orders.payments.reconciliation import confirm_manual_refund, reconcile_refunds
from orders.reports.audit import audit_sales
from tests.orders.payments.fake_stripe import complete_session, post_webhook


@pytest.fixture
def payment(paid_order):
    yield paid_order.payments.get()
    assert audit_sales(Sale.objects.all()) == []


@pytest.fixture
def send_refund(stripe, payment, reconcile_now):
    def send_with_status(status):
        stripe.refund_status = status
        refund_paid_order(payment.order, restock=True)
        reconcile_now()
        payment.refresh_from_db()
        return stripe.refunds[0]

    return send_with_status


@pytest.fixture
def dispute(stripe, payment):
    fields = {"payment_intent": payment.reference, "amount": 1980, "reason": "fraudulent"}
    stripe.disputes.append({"object": "dispute", "status": "needs_response", **fields})
    assert post_webhook(stripe.disputes[0], "charge.dispute.created") == 204
    return stripe.disputes[0]


def test_pending_refund_shows_reason_and_blocks_manual_refund(payment, send_refund, get_states):
    send_refund("pending")["pending_reason"] = "insufficient_funds"
    with pytest.raises(ValidationError, match=r"19.80 USD: pending \(insufficient_funds\)"):
        confirm_manual_refund(payment)
    assert get_states(payment.order) == ["refunded", "refund_due staff"]


def test_manual_refund_is_rejected_if_stripe_has_refunded_or_is_down(stripe, payment, send_refund):
    send_refund("pending")["status"] = "succeeded"
    stripe.down = True
    with pytest.raises(ProviderError):
        confirm_manual_refund(payment)
    stripe.down = False
    assert (confirm_manual_refund(payment), payment.state, payment.refunded_manually) == (
        False,
        "refunded",
        False,
    )


def test_failed_refund_is_repeated_only_on_request(stripe, payment, send_refund):
    send_refund("failed")
    assert (payment.last_error, payment.follow_up_at) == ("Refund of 19.80 USD: failed.", None)
    reconcile_refunds(payment, create=True)
    assert len(stripe.refunds) == 1
    stripe.refund_status = "succeeded"
    reconcile_refunds(payment, create=True, retry=True)
    assert (len(stripe.refunds), payment.state, payment.last_error) == (2, "refunded", "")


def test_rejected_refund_stops_polling_and_allows_manual_refund(stripe, payment, reconcile_now):
    stripe.rejects_refunds = True
    refund_paid_order(payment.order, restock=True)
    reconcile_now()
    payment.refresh_from_db()
    assert ("cannot be refunded" in payment.last_error, payment.follow_up_at) == (True, None)
    assert confirm_manual_refund(payment)


def test_refund_that_fails_after_success_is_due_again(payment, send_refund, mailoutbox):
    refund = send_refund("succeeded")
    stale_event = dict(refund)
    refund.update(status="failed", failure_reason="lost_or_stolen_card")
    for subject, kind in (refund, "refund.failed"), (stale_event, "refund.updated"):
        assert post_webhook(subject, kind) == 204
    payment.refresh_from_db()
    assert (payment.state, payment.refunded_at, payment.refunded_amount) == ("refund_due", None, 0)
    assert "lost_or_stolen_card" in payment.last_error
    send_due_mail()
    assert [mail.subject.partition(":")[0] for mail in mailoutbox] == ["Your refund did not arrive"]


def test_repeated_failure_event_does_not_undo_manual_refund(payment, send_refund, get_states):
    refund = send_refund("failed")
    assert confirm_manual_refund(payment)
    post_webhook(refund, "refund.failed")
    assert get_states(payment.order) == ["refunded", "refunded staff"]


@pytest.mark.parametrize(("status", "state"), [("succeeded", "refunded"), ("pending", "refund_due")])
def test_dashboard_refund_ends_order_without_restock(
    stripe, payment, get_states, reconcile_now, status, state
):
    stripe.refund_status = status
    refund = stripe.create_refund(payment.reference)
    assert [post_webhook(refund, "refund.created") for _ in range(2)] == [204, 204]
    reconcile_now()
    assert (get_states(payment.order), len(stripe.refunds)) == (["refunded", f"{state} staff"], 1)
    assert Stock.objects.values_list("available", "revenue_cents").get() == (0, 0)


def test_partial_dashboard_refund_keeps_order_paid(stripe, payment, reconcile_now):
    post_webhook(stripe.create_refund(payment.reference, 500), "refund.created")
    payment.refresh_from_db()
    assert (payment.state, payment.refunded_amount) == ("counted", Decimal(5))
    refund_paid_order(payment.order, restock=True)
    reconcile_now()
    payment.refresh_from_db()
    assert (payment.state, [refund["amount"] for refund in stripe.refunds]) == ("refunded", [500, 1480])


def test_refund_event_before_payment_event_is_applied(stripe, order, open_session, get_states):
    complete_session(session := open_session(order))
    post_webhook(stripe.create_refund(session["payment_intent"]), "refund.created")
    post_webhook(session)
    assert get_states(order) == ["refunded", "refunded staff"]


def test_refund_event_gets_503_if_stripe_is_down_and_204_if_unrelated(stripe, payment):
    refund = stripe.create_refund(payment.reference)
    assert post_webhook(refund | {"payment_intent": "pi_other"}, "refund.created") == 204
    stripe.down = True
    assert post_webhook(refund, "refund.created") == 503


@pytest.mark.parametrize(
    ("outcome", "expected"), [("won", ["paid", "counted"]), ("lost", ["refunded", "refunded dispute"])]
)
def test_dispute_is_shown_and_ends_order_only_if_lost(payment, dispute, get_states, outcome, expected):
    payment.refresh_from_db()
    assert payment.last_error == "Dispute of 19.80 USD: needs_response (fraudulent)."
    assert payment.follow_up_at
    dispute["status"] = outcome
    post_webhook(dispute, "charge.dispute.closed")
    assert get_states(payment.order) == expected


def test_open_dispute_delays_refund(stripe, payment, dispute, reconcile_now):
    refund_paid_order(payment.order, restock=False)
    reconcile_now()
    with pytest.raises(ValidationError, match="Dispute"):
        confirm_manual_refund(payment)
    assert stripe.refunds == []
    dispute["status"] = "won"
    reconcile_now()
    assert len(stripe.refunds) == 1


def test_dispute_that_is_won_after_loss_sends_no_refund_or_mail(stripe, payment, dispute, reconcile_now):
    for status in ("lost", "won", "won"):
        dispute["status"] = status
        post_webhook(dispute, "charge.dispute.closed")
        reconcile_now()
    payment.refresh_from_db()
    assert (stripe.refunds, payment.refunded_amount, payment.follow_up_at) == ([], 0, None)
    assert "won" in payment.last_error
    assert not OutboxEmail.objects.filter(topic=EmailTopic.REFUND_FAILED).exists()


def test_revenue_follows_partial_refunds(stripe, payment):
    def get_revenue_after_event(refund):
        post_webhook(refund, "refund.updated")
        assert audit_sales(Sale.objects.all()) == []
        return Stock.objects.get().revenue_cents

    first = stripe.create_refund(payment.reference, 500)
    assert [get_revenue_after_event(first) for _ in range(2)] == [1480, 1480]
    assert get_revenue_after_event(stripe.create_refund(payment.reference, 29)) == 1451
    first["status"] = "failed"
    assert get_revenue_after_event(first) == 1951
    assert get_revenue_after_event(stripe.create_refund(payment.reference)) == 0


@pytest.mark.parametrize(("is_manual", "expected"), [(True, "refunded"), (False, "refund_due")])
def test_failure_event_does_not_undo_manual_refund_of_first_release(
    payment, send_refund, admin_user, is_manual, expected
):
    refund = send_refund("failed")
    Payment.objects.update(state="refunded")
    if is_manual:
        LogEntry.objects.log_actions(admin_user.pk, [payment], CHANGE, "Given back by hand.")
    [backfill] = import_module("orders.migrations.0005_backfill_refunded_amount").Migration.operations
    with connection.cursor() as cursor:
        cursor.execute(backfill.sql)
    post_webhook(refund, "refund.failed")
    assert Payment.objects.get().state == expected
