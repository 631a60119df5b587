import json
from datetime import timedelta
from pathlib import Path
from uuid import uuid4

import pytest
from allauth.account.models import EmailAddress
from django.contrib.admin.models import LogEntry
from django.contrib.auth.models import Group, User
from django.contrib.sessions.backends.cached_db import SessionStore
from django.contrib.sessions.models import Session
from django.core.exceptions import ValidationError
from django.core.management import CommandError, call_command
from django.db import connection
from django.utils import timezone

from inventory.models import Sale
from inventory.stock import StockVersionConflict, restock
from orders.checkout.commit import commit_decision
from orders.checkout.decision import decide_outcomes
from orders.checkout.purchase import place_orders
from orders.checkout.snapshot import read_snapshot
from orders.lifecycle import cancel_pending_order, refund_paid_order
from orders.models import AddressChange, Delivery, MailLanguage, Order, OutboxEmail, Payment, Shipment
from orders.nonces import get_nonces
from orders.outcomes import PurchaseAttempt, Rejection
from orders.payments.reconciliation import confirm_manual_refund
from orders.payments.staff import record_payment
from orders.reports.audit import audit_sales
from orders.shop.models import TermsVersion
from orders.shop.terms import accept_terms, find_order_acceptance
from orders.support.erasure import erase_buyer
from orders.support.limits import delete_expired_digests
from orders.support.models import ErasedAddress, Erasure
from orders.support.search import search_order_ids
from seckill.accounts.roles import create_roles

EMAIL, PASSWORD = "zelda.quixote@mailbox.test", "correct horse battery"
PERSONAL_STRINGS = [
    *("zelda", "quixote", "mailbox.test", "zq@work.test", "王小明", "juniper", "larkspur"),
    *("20 7946 0958", "7946-0958", "1z999aa10123456784", "de89 3704", "divorce", "hospital"),
]


@pytest.fixture(autouse=True)
def _use_fast_password_hasher(settings):
    settings.PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]


@pytest.fixture
def buyer(make_buyer):
    return make_buyer(username="zelda.quixote", email=EMAIL, password=PASSWORD, last_name="Quixote")


@pytest.fixture
def make_staff_client(make_client, make_buyer):
    create_roles()

    def create_staff_client(role):
        client, user = make_client(), make_buyer(is_staff=True)
        user.groups.set(Group.objects.filter(name=role))
        client.force_login(user)
        return client

    return create_staff_client


@pytest.fixture
def make_shipped_order(make_order):
    def create_shipped_order(sale, buyer=None, name="Zelda Quixote", reference="receipt 7", **delivery):
        order = make_order(sale, buyer)
        Delivery.objects.create(order=order, name=name, **{"address": "12 Juniper Row", **delivery})
        record_payment(order, reference)
        Shipment.objects.create(order=order, carrier="UPS", tracking="1Z999AA10123456784" if buyer else "")
        return order

    return create_shipped_order


def submit_action(client, path, row, reason, **fields):
    values = {"reason": reason, "key": uuid4(), **fields}
    return client.post(f"/admin/{path}/?ids={row.pk}", values, follow=True)


def sign_in(client, email=EMAIL, reauthenticate=True):
    assert client.post("/accounts/login/", {"login": email, "password": PASSWORD}).status_code == 302
    if reauthenticate:
        assert client.post("/accounts/reauthenticate/", {"password": PASSWORD}).status_code == 302


def find_stored_strings(strings):
    """Search every cell of every table, including SQLite's index segments and the decoded sessions."""
    cells = [session.get_decoded() for session in Session.objects.all()]
    with connection.cursor() as cursor:
        for table in connection.introspection.table_names():
            cells += [cell for row in cursor.execute(f'SELECT * FROM "{table}"').fetchall() for cell in row]
    dump = "\n".join(
        cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell) for cell in cells
    )
    return [text for text in strings if text in dump.lower()]


def test_erasure_removes_personal_strings_from_every_table(
    buyer, client, make_client, make_buyer, make_sale, make_order, make_shipped_order, make_staff_client
):
    manager, sale = make_staff_client("manager"), make_sale(limit_per_buyer=5)
    EmailAddress.objects.create(user=buyer, email="zq@work.test", verified=True)
    EmailAddress.objects.create(user=make_buyer(), email=EMAIL)
    sign_in(client)
    anonymous_session = SessionStore()
    anonymous_session["account_verified_email"] = EMAIL
    anonymous_session.save()
    reference = "QUIXOTE Z DE89 3704 0044 0532 0130 00 receipt 7"
    shipped = make_shipped_order(sale, buyer, reference=reference, phone="+44 20 7946 0958")
    AddressChange.objects.create(order=shipped, previous="王小明\n3 Larkspur Lane\nLondon")
    cancelled, other = make_order(sale, buyer), make_order(sale)
    submit_action(manager, "orders/order/extend", cancelled, "She is in hospital", minutes=60)
    submit_action(manager, "orders/order/cancel", cancelled, "Because of her divorce")
    submit_action(manager, "orders/order/cancel", other, "Zelda  Quixote called from (020) 7946-0958 for him")
    restock(sale, 1, note=f"一双给王小明 at 3 Larkspur Lane, {EMAIL.upper()}", by=buyer.username)
    selection = {"action": "export", "index": 0, "_selected_action": [shipped.pk]}
    assert manager.post("/admin/orders/order/?q=Quixote", selection).streaming
    amounts = list(Payment.objects.values_list("amount", "state"))
    assert set(find_stored_strings(PERSONAL_STRINGS)) == set(PERSONAL_STRINGS)

    response = submit_action(manager, "auth/user/erase", buyer, f"Zelda wrote from {EMAIL}, ticket 41")

    assert "Erased personal data." in response.text
    assert find_stored_strings(PERSONAL_STRINGS) == []
    assert Erasure.objects.get().reason == "[erased] wrote from [erased], ticket 41"
    assert "receipt 7" in shipped.payments.get().reference
    assert not OutboxEmail.objects.filter(order__buyer=buyer).exists()
    assert not MailLanguage.objects.filter(buyer=buyer).exists()
    assert SessionStore(client.session.session_key).load() == {}
    assert client.get("/orders/").status_code == 302
    assert get_nonces([buyer.pk]) == {}
    assert search_order_ids("Quixote") == set()
    assert (Order.objects.count(), list(Payment.objects.values_list("amount", "state"))) == (3, amounts)
    assert audit_sales(Sale.objects.all()) == []
    assert manager.get(f"/admin/orders/order/{shipped.pk}/change/").status_code == 200


def test_erasure_keeps_data_of_other_buyers(
    buyer, make_sale, make_order, make_shipped_order, make_staff_client
):
    manager, sale = make_staff_client("manager"), make_sale(limit_per_buyer=5)
    make_shipped_order(sale, buyer, name="Refund ordered", address="London")
    cancel_pending_order(make_order(sale, buyer))
    kept = make_shipped_order(sale, name="Bob Quixote", reference="Quixote, London")
    submit_action(manager, "orders/order/cancel", make_order(sale), f"jo.{EMAIL} moved to London")
    submit_action(manager, "orders/order/refund", kept, "Damaged", units="keep")
    rows = [LogEntry.objects.order_by("pk"), sale.ledger.order_by("pk"), kept.payments.all()]
    expected = [list(queryset.values()) for queryset in rows]
    assert erase_buyer(buyer)
    assert [list(queryset.values()) for queryset in rows] == expected
    assert Delivery.objects.get().name == "Bob Quixote"
    assert manager.get("/admin/").status_code == 200


def test_erasure_is_rejected_until_order_and_refund_are_complete(buyer, make_sale, make_order):
    order = make_order(make_sale(), buyer)

    def assert_rejected(reason):
        with pytest.raises(ValidationError, match=f"{order.reference}: .*{reason}"):
            erase_buyer(buyer)
        assert User.objects.get(pk=buyer.pk).email == EMAIL

    assert_rejected("waiting for payment")
    payment = record_payment(order, "receipt 7")
    assert_rejected("not been shipped")
    refund_paid_order(order, restock=True)
    assert_rejected("refund")
    confirm_manual_refund(payment)
    started = Payment.objects.create(order=order, provider="demo", amount=1, currency="USD")
    assert_rejected("being checked")
    started.delete()
    assert (erase_buyer(buyer), erase_buyer(buyer)) == (True, False)


def test_paid_order_without_delivery_does_not_block_erasure(buyer, make_sale, make_order):
    make_order(make_sale(price=0, requires_delivery=False), buyer)
    assert erase_buyer(buyer)


def test_purchase_decided_before_erasure_cannot_commit(buyer, make_sale):
    sale = make_sale()
    attempts = [PurchaseAttempt.from_key(sale.pk, buyer.pk, b"key", 1)]
    snapshot = read_snapshot(sale, attempts)
    erase_buyer(buyer)
    with pytest.raises(StockVersionConflict):
        commit_decision(snapshot, decide_outcomes(snapshot, attempts))
    assert place_orders(sale, attempts).outcomes == [Rejection.BAD_PASS]


def test_purchase_committed_during_the_scans_prevents_erasure(buyer, make_sale, make_order, monkeypatch):
    sale = make_sale()
    monkeypatch.setattr("orders.support.erasure.plan_redactions", lambda *_: make_order(sale, buyer) and [])
    with pytest.raises(ValidationError, match="waiting for payment"):
        erase_buyer(buyer)
    assert not Erasure.objects.exists()


@pytest.mark.parametrize(("email", "is_limited"), [(EMAIL.upper(), True), ("other@mailbox.test", False)])
def test_limit_applies_to_new_account_with_erased_address(
    buyer, client, make_sale, make_shipped_order, email, is_limited
):
    sale, closed_sale = make_sale(), make_sale()
    make_shipped_order(sale, buyer)
    old_order = make_shipped_order(closed_sale, buyer)
    Sale.objects.filter(pk=closed_sale.pk).update(closes_at=timezone.now())
    erase_buyer(buyer)
    delete_expired_digests()
    client.post("/accounts/signup/", {"email": email, "password1": PASSWORD})
    attempt = PurchaseAttempt.from_key(sale.pk, User.objects.get(email=email.lower()).pk, b"key", 1)
    assert (place_orders(sale, [attempt]).outcomes == [Rejection.LIMIT_REACHED]) == is_limited
    assert Order.objects.get(pk=old_order.pk).buyer_id == buyer.pk
    assert audit_sales(Sale.objects.all()) == []


def test_transferred_order_keeps_terms_acceptance(buyer, client, make_sale, make_shipped_order):
    accept_terms(buyer.pk, TermsVersion.objects.create(text="No returns").pk)
    order = make_shipped_order(make_sale(), buyer)
    accepted_at = find_order_acceptance(order).accepted_at
    erase_buyer(buyer)
    client.post("/accounts/signup/", {"email": EMAIL, "password1": PASSWORD})
    assert find_order_acceptance(Order.objects.get(buyer__email=EMAIL)).accepted_at == accepted_at


@pytest.mark.sqlite_only
def test_erasure_removes_address_from_sqlite_write_ahead_log(buyer):
    log_file = Path(f"{connection.settings_dict['NAME']}-wal")
    assert EMAIL.encode() in log_file.read_bytes()
    erase_buyer(buyer)
    assert EMAIL.encode() not in log_file.read_bytes()


def test_address_digest_is_deleted_after_sale_closes(buyer, make_sale, make_shipped_order):
    make_shipped_order(make_sale(), buyer)
    erase_buyer(buyer)
    assert ErasedAddress.objects.count() == 1
    Sale.objects.update(closes_at=timezone.now() - timedelta(seconds=1))
    delete_expired_digests()
    assert not ErasedAddress.objects.exists()


def test_commands_export_and_erase_by_address(buyer, make_sale, make_shipped_order, capsysbinary):
    order = make_shipped_order(make_sale(), buyer, name="王小明")
    make_shipped_order(make_sale(), name="Bob Other")
    call_command("export_buyer", EMAIL.upper())
    output = capsysbinary.readouterr().out.decode()
    (exported,) = json.loads(output)["orders"]
    assert (exported["reference"], exported["total"]) == (order.reference, "9.90")
    assert (exported["shipment"]["carrier"], exported["payments"][0]["reference"]) == ("UPS", "receipt 7")
    assert ("王小明" in output, "Bob" in output, buyer.password in output) == (True, False, False)
    with pytest.raises(CommandError, match="--reason"):
        call_command("erase_buyer", EMAIL, reason=" ")
    call_command("erase_buyer", EMAIL, reason="ticket 41")
    assert Erasure.objects.values_list("by", "reason").get() == ("command line", "ticket 41")
    for email in EMAIL, "":
        with pytest.raises(ValidationError, match="No account"):
            call_command("export_buyer", email)


def test_command_rejects_staff_and_ambiguous_address(make_buyer):
    make_buyer(email=EMAIL, is_staff=True)
    with pytest.raises(ValidationError, match="staff account"):
        call_command("erase_buyer", EMAIL, reason="ticket 41")
    make_buyer(email=EMAIL)
    with pytest.raises(ValidationError, match="Several accounts"):
        call_command("erase_buyer", EMAIL, reason="ticket 41")


def test_every_relation_to_a_buyer_or_order_is_classified():
    """A new model that references either must be added to the export and the erasure, and then here."""
    models = {
        relation.related_model.__name__
        for model in (User, Order)
        for relation in model._meta.get_fields(include_hidden=True)
        if relation.auto_created and not relation.concrete
    }
    erased = {"EmailAddress", "MailLanguage", "User_groups", "User_user_permissions"}
    erased |= {"Delivery", "AddressChange", "OutboxEmail"}
    redacted = {"LogEntry", "Payment", "Shipment"}
    anonymous = {"Order", "PassRevocation", "TermsAcceptance", "Erasure", "ErasedAddress"}
    assert models == erased | redacted | anonymous


@pytest.mark.parametrize(("role", "statuses"), [("viewer", (403, 403)), ("support", (200, 403))])
def test_admin_export_and_erasure_need_permissions(buyer, make_staff_client, role, statuses):
    staff = make_staff_client(role)
    export = staff.get(f"/admin/auth/user/{buyer.pk}/export/")
    assert (export.status_code, submit_action(staff, "auth/user/erase", buyer, "why").status_code) == statuses
    assert LogEntry.objects.count() == (role == "support")


def test_superuser_cannot_reactivate_erased_account(buyer, client, make_buyer):
    client.force_login(make_buyer(is_staff=True, is_superuser=True))
    url = f"/admin/auth/user/{buyer.pk}/change/"
    assert "Erase personal data" in client.get(url).text
    erase_buyer(buyer, by="command line", reason="ticket 41")
    assert "ticket 41" in client.get(url).text
    assert client.post(url, {"username": "again", "is_active": "on"}).status_code == 403


def test_account_page_requires_reauthentication(buyer, client):
    assert "/login/" in client.get("/accounts/data/").url
    sign_in(client, reauthenticate=False)
    assert "/reauthenticate/" in client.get("/accounts/data/download/").url
    assert "/reauthenticate/" in client.post("/accounts/data/", {"account": buyer.pk, "confirm": "on"}).url
    assert not Erasure.objects.exists()


def test_account_page_erases_only_on_confirmation_without_open_orders(buyer, client, make_sale, make_order):
    sign_in(client)
    form = {"account": buyer.pk, "confirm": "on"}
    assert client.get("/accounts/data/download/").json()["account"]["email"] == EMAIL
    assert "required" in client.post("/accounts/data/", {"account": buyer.pk}).text
    assert "another account" in client.post("/accounts/data/", {**form, "account": buyer.pk + 1}).text
    order = make_order(make_sale(), buyer)
    response = client.post("/accounts/data/", form)
    assert (response.status_code, order.reference in response.text) == (409, True)
    assert not Erasure.objects.exists()
    cancel_pending_order(order)
    assert "Your account is erased" in client.post("/accounts/data/", form).text
    assert find_stored_strings(["zelda", "quixote"]) == []
    assert "/login/" in client.post("/accounts/data/", form).url
