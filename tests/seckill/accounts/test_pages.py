import re

import pytest
from django.contrib.auth.models import User
from django.test import Client
from pytest_django.asserts import assertContains

from orders.admission.passes import issue_pass
from orders.models import Order
from orders.nonces import get_nonces
from seckill.ops.processes import find_free_port

PASSWORD = "a long enough phrase"


def extract_link(mail):
    return re.search(r"http://testserver(/\S+)", mail.body)[1]


@pytest.mark.parametrize("same_browser", [True, False])
def test_email_confirmation_redirects_to_sale(client, make_sale, settings, mailoutbox, same_browser):
    settings.ACCOUNT_EMAIL_VERIFICATION = "mandatory"
    sale = make_sale().get_absolute_url()
    client.post("/accounts/signup/", {"email": "ada@example.com", "password1": PASSWORD, "next": sale})
    assert client.get("/orders/").status_code == 302
    mail_client = client if same_browser else Client()
    assert mail_client.post(extract_link(mailoutbox[0])).url == sale
    assert User.objects.get().emailaddress_set.get().verified
    assert (mail_client.get("/orders/").status_code == 200) == same_browser


def test_password_reset_redirects_to_sale(client, make_sale, make_buyer, mailoutbox):
    sale, buyer = make_sale().get_absolute_url(), make_buyer(password="forgotten")
    reset_url = re.search(r'href="(\S+/reset/\S+)"', client.get(f"/accounts/login/?next={sale}").text)[1]
    assert client.post(reset_url, {"email": buyer.email}).url == "/accounts/password/reset/done/"
    form = client.get(extract_link(mailoutbox[0])).url
    assert client.post(form, {"password1": PASSWORD, "password2": PASSWORD}).url == sale
    assert client.get("/orders/").status_code == 200


def test_mail_error_is_reported_and_sign_in_resends_confirmation(db, client, settings, mailoutbox):
    settings.ACCOUNT_EMAIL_VERIFICATION = "mandatory"
    working_backend, settings.EMAIL_BACKEND = (
        settings.EMAIL_BACKEND,
        "django.core.mail.backends.smtp.EmailBackend",
    )
    settings.EMAIL_HOST, settings.EMAIL_PORT = "127.0.0.1", find_free_port()
    form = {"email": "ada@example.com", "password1": PASSWORD, "next": "/sales/pot/"}
    sign_up, reset = (client.post(f"/accounts/{step}/", form) for step in ("signup", "password/reset"))
    assertContains(sign_up, 'href="/accounts/login/?next=/sales/pot/"', status_code=503)
    assertContains(reset, "Nothing went to ada@example.com", status_code=503)
    settings.EMAIL_BACKEND = working_backend
    client.post("/accounts/login/", {"login": "ada@example.com", "password": PASSWORD})
    assert "/confirm-email/" in extract_link(mailoutbox[0])


def test_mailed_link_omits_redirect_to_non_sale_url(client, make_buyer, mailoutbox):
    client.post("/accounts/password/reset/?back=https://example.org/", {"email": make_buyer().email})
    assert "?" not in extract_link(mailoutbox[0])


def test_staff_without_email_can_sign_in_by_username_and_order(client, make_sale):
    admin = User.objects.create_superuser("admin", password=PASSWORD)
    client.post("/admin/login/", {"username": "admin", "password": PASSWORD})
    assert client.get("/admin/").status_code == client.get("/accounts/email/").status_code == 200
    client.post(f"/sales/{make_sale().slug}/buy/", {"key": "k", "quantity": 1})
    assert Order.objects.get().buyer == admin


def test_signed_in_cookie_follows_sign_in_and_sign_out(client, make_buyer):
    client.post("/accounts/login/", {"login": make_buyer(password=PASSWORD).email, "password": PASSWORD})
    assert client.cookies["signed_in"].value == "1"
    client.post("/accounts/logout/")
    assert client.cookies["signed_in"].value == ""


def sign_in(email, password=PASSWORD):
    client = Client()
    client.post("/accounts/login/", {"login": email, "password": password})
    return client


def is_signed_in(client):
    return client.get("/orders/").status_code == 200


def submit_email_form(client, action, email):
    response = client.post("/accounts/email/", {action: "", "email": email})
    if "/reauthenticate/" in response.url:
        client.post(response.url, {"password": PASSWORD})


@pytest.fixture
def buyer(make_buyer):
    buyer = make_buyer(password=PASSWORD)
    buyer.emailaddress_set.create(email=buyer.email, primary=True, verified=True)
    return buyer


@pytest.mark.parametrize("verification", ["none", "mandatory"])
def test_unverified_secondary_address_identifies_no_account(
    buyer, client, settings, mailoutbox, verification
):
    settings.ACCOUNT_EMAIL_VERIFICATION = verification
    submit_email_form(sign_in(buyer.email), "action_add", "typo@example.com")
    assert buyer.emailaddress_set.count() == 2
    assert not is_signed_in(sign_in("typo@example.com"))
    client.post("/accounts/password/reset/", {"email": "typo@example.com"})
    assert not any("/reset/key/" in message.body for message in mailoutbox)

    client.post("/accounts/signup/", {"email": "Typo@example.com", "password1": "another long phrase"})
    if verification == "mandatory":
        client.post(extract_link(mailoutbox[-1]))
    assert client.get("/orders/").wsgi_request.user == User.objects.get(email="typo@example.com") != buyer
    assert is_signed_in(sign_in("typo@example.com", "another long phrase"))


def test_only_its_account_can_confirm_a_secondary_address(buyer, client, mailoutbox):
    owner_client = sign_in(buyer.email)
    submit_email_form(owner_client, "action_add", "second@example.com")
    link = extract_link(mailoutbox[0])
    assert client.post(link).url.startswith("/accounts/login/?next=")
    assert not is_signed_in(sign_in("second@example.com"))
    owner_client.post(link)
    assert is_signed_in(sign_in("second@example.com"))
    assert mailoutbox[-1].to == [buyer.email]
    assert "second@example.com was added" in mailoutbox[-1].body


def test_email_change_requires_password_and_notifies_old_address(buyer, client, settings, mailoutbox):
    settings.TIME_ZONE = "Asia/Shanghai"
    old_email = buyer.email
    buyer.emailaddress_set.create(email="second@example.com", verified=True)
    client.force_login(buyer)
    for action, email in ("action_add", "third@example.com"), ("action_primary", "second@example.com"):
        response = client.post("/accounts/email/", {action: "", "email": email})
        client.post(response.url, {"password": "wrong"})
    assert (User.objects.get().email, buyer.emailaddress_set.count()) == (old_email, 2)
    submit_email_form(client, "action_primary", "second@example.com")
    assert User.objects.get().email == "second@example.com"
    [notification] = mailoutbox
    assert notification.to == [old_email]
    assert "UTC+08:00" in notification.body


def test_password_change_succeeds_if_notification_mail_fails(buyer, settings):
    settings.EMAIL_BACKEND = "django.core.mail.backends.smtp.EmailBackend"
    settings.EMAIL_HOST, settings.EMAIL_PORT = "127.0.0.1", find_free_port()
    form = {"oldpassword": PASSWORD, "password1": "another long phrase", "password2": "another long phrase"}
    assert sign_in(buyer.email).post("/accounts/password/change/", form).status_code == 302
    assert is_signed_in(sign_in(buyer.email, "another long phrase"))


def edit_user_in_admin(user, **changes):
    client = Client()
    client.force_login(User.objects.get_or_create(username="root", is_staff=True, is_superuser=True)[0])
    form = {"username": user.username, "email": user.email, "is_active": True, **changes}
    return client.post(f"/admin/auth/user/{user.pk}/change/", form)


def test_email_change_in_admin_disables_old_address(buyer, make_buyer, client, mailoutbox):
    assert "Another account has this address" in edit_user_in_admin(buyer, email=make_buyer().email).text
    edit_user_in_admin(buyer, email="New@example.com")
    assert [message.to for message in mailoutbox] == [[buyer.email]]
    assert not is_signed_in(sign_in(buyer.email))
    assert is_signed_in(sign_in("new@example.com"))
    client.post("/accounts/password/reset/", {"email": buyer.email})
    assert "/reset/key/" not in mailoutbox[-1].body


@pytest.mark.full
@pytest.mark.parametrize(
    "event",
    [
        "none",
        "sign_out",
        "admin_sign_out",
        "account_switch",
        "password_reset",
        "email_change",
        "reactivation",
    ],
)
def test_account_event_revokes_passes(event, buyer, make_buyer, make_sale, http, mailoutbox):
    sale, client = make_sale(), sign_in(buyer.email)
    old_pass = issue_pass(sale.pk, buyer.pk)
    match event:
        case "none":
            client.get("/accounts/logout/")
            edit_user_in_admin(buyer, first_name="Ada")
        case "sign_out":
            client.post("/accounts/logout/")
        case "admin_sign_out":
            User.objects.update(is_staff=True)
            client.post("/admin/logout/")
        case "account_switch":
            staff = make_buyer(password=PASSWORD, is_staff=True)
            client.post("/admin/login/", {"username": staff.username, "password": PASSWORD})
        case "password_reset":
            client = Client()
            client.post("/accounts/password/reset/", {"email": buyer.email})
            form_url = client.get(extract_link(mailoutbox[0])).url
            client.post(form_url, {"password1": PASSWORD, "password2": PASSWORD})
        case "email_change":
            buyer.emailaddress_set.create(email="second@example.com", verified=True)
            submit_email_form(client, "action_primary", "second@example.com")
        case "reactivation":
            edit_user_in_admin(buyer, is_active=False)
            edit_user_in_admin(buyer, is_active=True)

    def order_with_pass(token):
        headers = {"Authorization": f"Bearer {token}", "Idempotency-Key": "key"}
        return http.post(f"/api/sales/{sale.slug}/orders", headers=headers).status_code

    assert (order_with_pass(old_pass), Order.objects.count()) == ((201, 1) if event == "none" else (401, 0))
    if event != "none":
        assert order_with_pass(issue_pass(sale.pk, buyer.pk)) == 201


@pytest.mark.parametrize("editor", ["buyer", "staff"])
def test_reverting_email_change_does_not_restore_pass_nonce(editor, buyer):
    old_email, client = buyer.email, sign_in(buyer.email)
    buyer.emailaddress_set.update(verified=True)
    old_nonces = get_nonces([buyer.pk])
    for email in "second@example.com", old_email:
        buyer.emailaddress_set.get_or_create(email=email, defaults={"verified": True})
        if editor == "buyer":
            submit_email_form(client, "action_primary", email)
        else:
            edit_user_in_admin(buyer, email=email)
        buyer.refresh_from_db()
        assert buyer.email == email
    assert get_nonces([buyer.pk]) != old_nonces
