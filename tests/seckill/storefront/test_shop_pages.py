import math

import pytest
from django.db import OperationalError, connection
from django.test import Client
from pytest_django.asserts import assertContains, assertNotContains

from orders.shop import cache
from orders.shop.models import update_shop_settings
from seckill.server.gateway import build_busy_response

MARKUP = '<script>alert("{{ 7 }}")</script>'
ESCAPED_MARKUP = "&lt;script&gt;alert(&quot;{{ 7 }}&quot;)&lt;/script&gt;"
PATHS_BY_FIELD = {"terms": "/terms/", "privacy_policy": "/privacy/", "contact_details": "/contact/"}


def raise_outage(*query):
    raise OperationalError("the database is unavailable")


@pytest.mark.parametrize(("field", "path"), PATHS_BY_FIELD.items())
def test_page_exists_only_with_text_and_escapes_it(client, buyer, configure_shop, field, path):
    assert client.get(path).status_code == 404
    assertNotContains(client.get("/"), path)
    configure_shop(name=MARKUP, **{field: f"First line\n{MARKUP}"})
    assertContains(client.get("/"), f'href="{path}"')
    response = client.get(path)
    assertContains(response, f"First line<br>{ESCAPED_MARKUP}")
    assertNotContains(response, "<script>alert")
    assert response.content == Client().get(path).content
    assert (response["Cache-Control"], response["Vary"]) == ("public, max-age=2", "Accept-Language")


def test_contact_page_links_address_and_phone(client, configure_shop):
    configure_shop(contact_email="a+b@example.com", contact_phone="+44 (0)20 7946 0000")
    assertContains(response := client.get("/contact/"), 'href="mailto:a+b@example.com"')
    assertContains(response, 'href="tel:+442079460000"')


def test_settings_are_queried_once_until_cache_expires(client, configure_shop, django_assert_num_queries):
    configure_shop(name="Fox", terms="No returns.")
    with django_assert_num_queries(1):
        for path in ("/terms/", "/terms/?lang=en", "/missing/"):
            assert "· Fox</title>" in client.get(path).text
    update_shop_settings(name="Wolf")  # As another process would, without invalidating this cache.
    assertNotContains(client.get("/terms/"), "Wolf")
    cache.get_settings_cache().expires_at = 0
    assertContains(client.get("/terms/"), "Wolf")


def test_error_pages_use_last_loaded_settings_during_outage(client, configure_shop, monkeypatch):
    monkeypatch.setattr(cache, "TTL_SECONDS", 0)
    configure_shop(name="Fox", accent_color="#00AA55", contact_phone="555 0100")
    client.get("/")
    with connection.execute_wrapper(raise_outage):
        for path, status in [("/", 503), ("/contact/", 503), ("/missing/", 404)]:
            assertContains(response := client.get(path), "· Fox</title>", status_code=status)
            assertContains(response, "/theme/00aa55.css", status_code=status)
        assertContains(client.get("/theme/00aa55.css"), "--accent: #00aa55;")


def test_error_page_has_no_name_if_settings_were_never_loaded(client, db):
    vars(cache.get_settings_cache()).update(last_loaded=None, expires_at=-math.inf)
    with connection.execute_wrapper(raise_outage):
        assertContains(response := client.get("/"), "The shop is busy</title>", status_code=503)
    assert "Seckill" not in response.text


def test_gateway_busy_page_follows_rename_without_query(configure_shop, django_assert_num_queries):
    scope = {"method": "GET", "path": "/", "query_string": b"", "headers": [(b"accept", b"text/html")]}
    for name in ("Fox", "Wolf"):
        configure_shop(name=name)
        cache.get_shop_settings()
        cache.get_settings_cache().invalidate()
        with django_assert_num_queries(0):
            assert f"· {name}</title>" in build_busy_response(scope)[2].decode()


@pytest.mark.parametrize("has_provider", [True, False])
def test_unpaid_order_shows_instructions_with_reference(
    client, buyer, configure_shop, make_sale, make_order, settings, has_provider
):
    settings.SECKILL_DEMO = has_provider
    configure_shop(payment_instructions=MARKUP)
    order = make_order(make_sale(), buyer)
    assertContains(response := client.get(order.get_absolute_url()), ESCAPED_MARKUP)
    assertContains(response, f'"transfer-reference">{order.reference}<')
    assert ("Pay now" in response.text) == has_provider
    for other_sale in (make_sale(rehearsal=True), make_sale(price=0)):
        assertNotContains(client.get(make_order(other_sale, buyer).get_absolute_url()), "alert(")


def test_rejected_address_links_to_contact(client, buyer, configure_shop, make_sale, make_order):
    configure_shop(contact_phone="555 0100")
    response = client.post(make_order(make_sale(), buyer).get_absolute_url(), {"name": "Ada"})
    assert 'href="/contact/"' in response.text.split('id="order-summary"')[0]


def test_order_without_payment_method_links_to_contact(
    client, buyer, configure_shop, make_sale, make_order, settings
):
    settings.SECKILL_DEMO = False
    configure_shop(contact_phone="555 0100")
    order = make_order(make_sale(), buyer)
    content = client.get(order.get_absolute_url()).text.split('id="order-timeline"')[0]
    assert f"give the reference {order.reference}" in content
    assert 'href="/contact/"' in content
