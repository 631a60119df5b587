from email import message_from_bytes, policy

import pytest

from orders.outbox.mail import send_due_mail
from orders.payments.staff import record_payment

INSTRUCTIONS = "Pay <Fox & Co>\nIBAN DE02 {{ 1 }} 100%"
CONTACT_LINE = "Contact us: http://127.0.0.1:8000/contact/"


def parse_message(message):
    return message_from_bytes(message.message().as_bytes(), policy=policy.default)


@pytest.mark.parametrize("name", ["Fox & Co", 'Fox, "Shoes" <a@b.c>', "狐狸鞋店" * 15])
def test_order_mail_has_shop_name_and_contact(configure_shop, make_sale, make_order, mailoutbox, name):
    configure_shop(name=name, contact_email="help@example.com")
    make_order(make_sale())
    send_due_mail()
    message = parse_message(mailoutbox[0])
    [sender] = message["From"].addresses
    assert (sender.display_name, sender.addr_spec) == (name, "shop@127.0.0.1")
    assert message["Reply-To"] == "help@example.com"
    assert mailoutbox[0].body.endswith(f"\n\n{name}\n{CONTACT_LINE}\n")


def test_configured_display_name_is_kept(make_sale, make_order, mailoutbox, settings):
    settings.DEFAULT_FROM_EMAIL = "Orders <orders@example.com>"
    make_order(make_sale())
    send_due_mail()
    assert (mailoutbox[0].from_email, mailoutbox[0].reply_to) == (settings.DEFAULT_FROM_EMAIL, [])
    assert "/contact/" not in mailoutbox[0].body


def test_only_unpaid_order_mail_has_instructions(configure_shop, make_sale, make_order, mailoutbox):
    configure_shop(payment_instructions=INSTRUCTIONS)
    order = make_order(make_sale())
    send_due_mail()
    record_payment(order, "transfer")
    send_due_mail()
    placed, paid = mailoutbox
    assert f"{INSTRUCTIONS}\n\nGive this reference with your payment: {order.reference}\n" in placed.body
    assert "IBAN" not in paid.body


@pytest.mark.parametrize("has_account", [True, False])
def test_account_mail_has_shop_name_and_contact(configure_shop, client, make_buyer, mailoutbox, has_account):
    configure_shop(name="Fox & Co", contact_phone="555 0100")
    email = make_buyer().email if has_account else "unknown@example.com"
    response = client.post("/accounts/password/reset/", {"email": email}, follow=True)
    [message] = mailoutbox
    assert message.subject.startswith("[Fox & Co] ")
    assert message.body.startswith("Hello from Fox & Co!")
    assert message.body.endswith(f"\n\nFox & Co\n{CONTACT_LINE}\n")
    assert 'href="/contact/"' in response.text.split("<footer")[0]
