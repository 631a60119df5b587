import html
import json
import re

import altcha
import pytest
from django.contrib.auth.models import User
from django.core import mail
from django.test import Client

from seckill.accounts import middleware

PASSWORD = "a kettle at noon"


def try_sign_in(buyer, password=PASSWORD, client=None, **request):
    form = {"login": buyer.email, "password": password}
    return (client or Client()).post("/accounts/login/", form, **request).status_code == 302


def sign_up(email, **form):
    return Client().post("/accounts/signup/", {"email": email, "password1": PASSWORD, **form})


def test_production_sign_up_requires_unused_challenge_solution(settings, client, monkeypatch):
    monkeypatch.setattr("orders.admission.challenge.COUNTER_RANGE", range(3, 6))
    settings.SECKILL_PRODUCTION = True
    page = client.get("/accounts/signup/").text
    attribute = re.search('data-challenge="(.*?)"', page)[1]
    challenge = altcha.Challenge.from_dict(json.loads(html.unescape(attribute)))
    solution = altcha.Payload(challenge, altcha.solve_challenge(challenge)).to_base64()
    assert "JavaScript" in sign_up("none@example.com").text
    sign_up("first@example.com", altcha=solution)
    sign_up("second@example.com", altcha=solution)
    assert [user.email for user in User.objects.all()] == ["first@example.com"]


@pytest.mark.full
def test_one_account_cannot_exhaust_sign_in_limit_of_shared_ip(make_buyer, settings):
    settings.ACCOUNT_RATE_LIMITS = {**settings.ACCOUNT_RATE_LIMITS, "sign_in": "10/h/key,60/h/ip"}
    flooding_buyer = make_buyer(password=PASSWORD)
    assert [try_sign_in(flooding_buyer) for _ in range(15)] == [True] * 10 + [False] * 5
    assert all(try_sign_in(make_buyer(password=PASSWORD)) for _ in range(50))
    last = make_buyer(password=PASSWORD)
    assert not try_sign_in(last, headers={"X-Forwarded-For": "192.0.2.1"})
    assert try_sign_in(last, REMOTE_ADDR="192.0.2.1")


def test_password_resets_are_limited_per_account(make_buyer, client):
    flooded, other = make_buyer(), make_buyer()
    resets = [
        client.post("/accounts/password/reset/", {"email": user.email}) for user in [flooded] * 4 + [other]
    ]
    assert [response.status_code for response in resets] == [302, 302, 302, 429, 302]
    assert len(mail.outbox) == 4


def test_sign_ups_are_limited_per_email_and_per_ip(settings):
    settings.ACCOUNT_EMAIL_VERIFICATION = "mandatory"
    settings.ACCOUNT_RATE_LIMITS = {**settings.ACCOUNT_RATE_LIMITS, "sign_up": "2/h/key,3/h/ip"}
    accepted = [sign_up(f"{name}@example.com").status_code == 302 for name in "aaabc"]
    assert accepted == [True, True, False, True, False]


def test_sign_up_and_sign_in_succeed_without_redis(disconnect_redis):
    disconnect_redis()
    assert sign_up("new@example.com").status_code == 302
    assert try_sign_in(User.objects.get())


def test_shop_and_admin_share_one_failed_sign_in_limit(make_buyer):
    staff = make_buyer(password=PASSWORD, is_staff=True)

    def try_admin_sign_in(name, password=PASSWORD):
        return Client().post("/admin/login/", {"username": name, "password": password}).status_code == 302

    assert try_admin_sign_in(staff.username)
    for _ in range(2):
        try_sign_in(staff, "wrong")
        try_admin_sign_in(staff.username, "wrong")
    try_admin_sign_in(staff.email, "wrong")
    assert [try_admin_sign_in(staff.username), try_admin_sign_in(staff.email), try_sign_in(staff)] == [
        False
    ] * 3


def test_five_wrong_passwords_block_only_their_ip_address(make_buyer):
    buyer = make_buyer(password=PASSWORD)
    for _ in range(5):
        try_sign_in(buyer, "wrong", REMOTE_ADDR="192.0.2.1")
    assert not try_sign_in(buyer, REMOTE_ADDR="192.0.2.1")
    assert try_sign_in(buyer, REMOTE_ADDR="192.0.2.2")


def make_known_device(user):
    client = Client()
    assert try_sign_in(user, client=client)
    client.post("/accounts/logout/")
    return client


def test_account_limit_blocks_every_ip_address_but_not_a_known_device(make_buyer, settings):
    settings.ACCOUNT_RATE_LIMITS = {**settings.ACCOUNT_RATE_LIMITS, "login_failed_on_account": "8/h/key"}
    buyer = make_buyer(password=PASSWORD)
    own_device, other_device = make_known_device(buyer), make_known_device(make_buyer(password=PASSWORD))
    for index in range(8):
        assert try_sign_in(buyer, REMOTE_ADDR=f"198.51.100.{index}")
        try_sign_in(buyer, "wrong", REMOTE_ADDR=f"192.0.2.{index}")
    assert not try_sign_in(buyer, REMOTE_ADDR="203.0.113.1")
    assert not try_sign_in(buyer, client=other_device)
    assert try_sign_in(buyer, client=own_device)


def test_known_device_has_its_own_failed_sign_in_limit(make_buyer):
    buyer = make_buyer(password=PASSWORD)
    first_device, second_device = make_known_device(buyer), make_known_device(buyer)
    for _ in range(5):
        try_sign_in(buyer, "wrong")
        try_sign_in(buyer, "wrong", client=first_device)
    assert not try_sign_in(buyer, client=first_device)
    assert try_sign_in(buyer, client=second_device)


@pytest.mark.parametrize(("action", "ip_addresses"), [("sign_in", "111"), ("login_failed_on_account", "123")])
def test_sign_in_is_limited_without_redis(make_buyer, disconnect_redis, monkeypatch, action, ip_addresses):
    monkeypatch.setitem(middleware.FALLBACK_LIMITS_PER_MINUTE, action, 2)
    buyer, other_buyer = make_buyer(password=PASSWORD), make_buyer(password=PASSWORD)
    client = Client()  # Each test client has its own middleware instance.
    disconnect_redis()
    results = []
    for password, host in zip((PASSWORD, "wrong", PASSWORD), ip_addresses, strict=True):
        results.append(try_sign_in(buyer, password, client, REMOTE_ADDR=f"192.0.2.{host}"))
        client.cookies.clear()
    assert results == [True, False, False]
    assert try_sign_in(other_buyer, client=client, REMOTE_ADDR="192.0.2.1")


def test_repeated_sign_up_reports_a_mail_only_if_it_was_sent(settings):
    settings.ACCOUNT_EMAIL_VERIFICATION = "mandatory"
    settings.ACCOUNT_RATE_LIMITS = {**settings.ACCOUNT_RATE_LIMITS, "sign_up": None}
    for expected_count in 1, 2, 3:
        assert sign_up("ada@example.com").url == "/accounts/confirm-email/"
        assert len(mail.outbox) == expected_count
    response = sign_up("ada@example.com")
    assert (response.status_code, len(mail.outbox)) == (429, 3)
    assert "No new mail was sent" in response.text
