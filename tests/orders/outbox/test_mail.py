from smtplib import SMTPRecipientsRefused, SMTPServerDisconnected
from unittest.mock import Mock

import pytest
from django.contrib.auth.models import User
from django.core.mail.backends import locmem
from django.utils import timezone

from inventory.formatting import format_time
from inventory.models import Product
from orders.lifecycle import cancel_pending_order, expire_overdue_orders, refund_paid_order
from orders.models import Order, OutboxEmail
from orders.outbox.mail import MAX_PERMANENT_ERROR_RETRIES
from orders.payments.staff import record_payment
from orders.payments.transitions import mark_refunded
from orders.tasks import send_mail
from seckill.ops.processes import find_free_port
from tests.purchase_helpers import run_concurrently


def test_duplicate_tasks_send_each_mail_once(make_sale, make_order, mailoutbox):
    product = Product.objects.create(sku="tea", name="Tea & <cake>\r\nBcc: x@example.com")
    order = make_order(make_sale(product=product))
    run_concurrently(send_mail, send_mail, send_mail)
    payment = record_payment(order, "cash")
    run_concurrently(send_mail, send_mail, send_mail)
    refund_paid_order(order, restock=True)
    mark_refunded(payment)
    second_order = make_order(order.sale, order.buyer)
    run_concurrently(send_mail, send_mail, send_mail)
    Order.objects.filter(pk=second_order.pk).update(pay_by=timezone.now())
    expire_overdue_orders()
    run_concurrently(send_mail, send_mail, send_mail)
    topics = "It is yours", "Paid", "Refunded", "It is yours", "Your order has expired"
    assert [mail.subject for mail in mailoutbox] == [f"{t}: Tea & <cake> Bcc: x@example.com" for t in topics]
    assert all(mail.recipients() == [order.buyer.email] for mail in mailoutbox)
    assert all("$9.90" in mail.body and order.get_absolute_url() in mail.body for mail in mailoutbox[:3])
    assert format_time(order.pay_by) in mailoutbox[0].body


def test_mail_is_sent_after_server_outage(make_sale, make_order, settings, mailoutbox, caplog):
    make_order(make_sale())
    working, settings.EMAIL_BACKEND = settings.EMAIL_BACKEND, "django.core.mail.backends.smtp.EmailBackend"
    settings.EMAIL_HOST, settings.EMAIL_PORT = "127.0.0.1", find_free_port()
    send_mail()
    assert "ConnectionRefusedError" in caplog.text
    settings.EMAIL_BACKEND = working
    send_mail()
    assert len(mailoutbox) == 1


def test_rejected_address_does_not_block_other_mail(make_sale, make_order, mailoutbox, monkeypatch):
    sale, send_messages = make_sale(), locmem.EmailBackend.send_messages
    first, rejected, last = (make_order(sale) for _ in range(3))

    def reject_one_address(server, messages):
        if messages[0].to == [rejected.buyer.email]:
            raise OSError("550 no such mailbox")
        return send_messages(server, messages)

    monkeypatch.setattr(locmem.EmailBackend, "send_messages", reject_one_address)
    send_mail()
    assert [mail.to for mail in mailoutbox] == [[first.buyer.email], [last.buyer.email]]
    assert OutboxEmail.objects.get(order=rejected).send_at > timezone.now()


@pytest.mark.parametrize(
    ("error", "kept"),
    [
        (SMTPRecipientsRefused({"a@example.com": (550, b"No such mailbox")}), False),
        (ValueError("Invalid address"), False),
        (SMTPRecipientsRefused({"a@example.com": (452, b"Mailbox full")}), True),
        (SMTPServerDisconnected(), True),
    ],
)
def test_only_permanent_errors_drop_mail(make_sale, make_order, monkeypatch, error, kept):
    make_order(make_sale())
    monkeypatch.setattr(locmem.EmailBackend, "send_messages", Mock(side_effect=error))
    for _ in range(MAX_PERMANENT_ERROR_RETRIES + 1):
        assert OutboxEmail.objects.update(send_at=timezone.now()) == 1
        send_mail()
    assert OutboxEmail.objects.exists() == kept


@pytest.mark.parametrize(("rehearsal", "email"), [(True, "a@example.com"), (False, "")])
def test_no_mail_for_rehearsal_or_empty_address(
    make_sale, make_order, make_buyer, mailoutbox, rehearsal, email
):
    record_payment(make_order(make_sale(rehearsal=rehearsal), make_buyer(email=email)), "cash")
    send_mail()
    assert (mailoutbox, OutboxEmail.objects.count()) == ([], 0)


def test_mail_uses_last_language_of_buyer(client, make_sale, make_order, mailoutbox):
    form = {"email": "mei@example.com", "password1": "a long way from home"}
    client.post("/accounts/signup/", form, headers={"Accept-Language": "zh-CN"})
    buyer = User.objects.get(email="mei@example.com")
    order = make_order(make_sale(), buyer)
    send_mail()
    client.get("/language/en/")
    record_payment(order, "cash")
    send_mail()
    assert [mail.subject.isascii() for mail in mailoutbox] == [False, True]


@pytest.mark.parametrize(
    ("change_order", "expected"),
    [
        (lambda order: record_payment(order, "cash"), ["Paid"]),
        (lambda order: Order.objects.update(pay_by=timezone.now()), []),
        (
            lambda order: Order.objects.update(pay_by=timezone.now()) and expire_overdue_orders(),
            ["Your order has expired"],
        ),
        (lambda order: cancel_pending_order(order, by="mei"), ["Your order was cancelled"]),
        (cancel_pending_order, []),
    ],
)
def test_payment_request_is_dropped_once_order_is_not_payable(
    make_sale, make_order, mailoutbox, change_order, expected
):
    change_order(make_order(make_sale()))
    send_mail()
    assert [mail.subject.partition(":")[0] for mail in mailoutbox] == expected
    assert not OutboxEmail.objects.exists()
