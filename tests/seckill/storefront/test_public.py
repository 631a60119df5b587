from datetime import timedelta
from decimal import Decimal

import pytest
from django.core.files.base import ContentFile
from django.test import Client
from django.utils import timezone
from pytest_django.asserts import assertContains, assertNotContains

from inventory.models import Product
from inventory.stock import set_paused
from seckill.storefront import public

HOUR = timedelta(hours=1)
CHINESE = {"Accept-Language": "zh-CN,zh;q=0.9"}


def test_list_orders_sales_by_state_and_omits_unlisted_ones(client, make_sale, make_order):
    now = timezone.now()
    make_order(all_held := make_sale(1))
    upcoming = make_sale(opens_at=now + HOUR, closes_at=now + 2 * HOUR)
    on_sale = make_sale()
    make_sale(published=False), make_sale(rehearsal=True), make_sale(opens_at=now - HOUR, closes_at=now)
    assert [offer["sale"] for offer in client.get("/").context["offers"]] == [on_sale, upcoming, all_held]


def test_list_is_paginated_with_two_queries_per_page(
    client, make_sale, monkeypatch, django_assert_num_queries
):
    monkeypatch.setattr(public, "SALES_PER_PAGE", 2)
    *_, last = [make_sale() for _ in range(3)]
    with django_assert_num_queries(2):
        assertContains(client.get("/"), 'href="/page/2/"')
    assertContains(client.get("/page/2/"), last.get_absolute_url())
    assert client.get("/page/3/").status_code == 404


def test_empty_list_shows_empty_state(client, db):
    assertContains(client.get("/"), "No sale is on right now")


def test_sale_page_shows_offer_and_escapes_html(client, make_sale):
    product = Product.objects.create(sku="a", name="<i>Pot", description="<i>Tin", usual_price=Decimal(30))
    page = client.get(make_sale(7, product=product, limit_per_buyer=3).get_absolute_url())
    for text in (
        "$9.90",
        "$30.00",
        "Save 67%",
        'value="7" max="7"',
        '<dd id="limit">3</dd>',
        "10 minutes",
        "UTC</time>",
    ):
        assertContains(page, text)
    assertContains(page, "&lt;i&gt;Tin")
    assertNotContains(page, "<i>")


@pytest.mark.parametrize("path", ["/", "/sales/pot/"])
def test_public_page_is_identical_for_every_user(client, buyer, make_sale, path):
    make_sale(slug="pot")
    response = client.get(path)
    assert response.content == Client().get(path).content
    assert response["Cache-Control"] == "public, max-age=2"
    assert response["Vary"] == "Accept-Language"
    assert not response.cookies


def test_sale_page_html_names_current_state(client, make_sale):
    set_paused(sale := make_sale(), True)
    visible = client.get(sale.get_absolute_url()).text.split("<template")[0]
    assert "The sale is paused" in visible
    assert "All units are held" not in visible


def test_draft_is_visible_only_to_staff_and_not_cacheable(client, buyer, make_sale, admin_client):
    url = make_sale(published=False).get_absolute_url()
    preview = admin_client.get(url)
    assertContains(preview, "This is a draft")
    assert "no-store" in preview["Cache-Control"]
    assert client.get(url).status_code == Client().get(url).status_code == 404


def test_language_comes_from_query_or_accept_language(client, db):
    assertContains(client.get("/", headers=CHINESE), '<html lang="zh-hans">')
    assertContains(client.get("/"), '<html lang="en">')
    assertContains(client.get("/?lang=en", headers=CHINESE), '<html lang="en">')
    assertContains(client.get("/?lang=nonsense"), '<html lang="en">')


def test_language_cookie_redirects_public_page(client, buyer):
    assert client.get("/language/zh-hans/?next=/orders/%3Fpage%3D2").url == "/orders/?page=2&lang=zh-hans"
    assertContains(client.get("/orders/"), '<html lang="zh-hans">')
    home = client.get("/")
    assert home.url == "/?lang=zh-hans"
    assert "no-store" in home["Cache-Control"]


@pytest.mark.parametrize(
    "external_url", ["https://example.com/", "//example.com", "/\\example.com", "http://["]
)
def test_set_language_ignores_external_next_url(client, external_url):
    assert client.get("/language/en/", {"next": external_url}).url == "/?lang=en"


def test_picture_route_serves_only_product_pictures(client, make_sale, settings):
    picture = make_sale().product.picture
    picture.save("壶.png", ContentFile(b"picture"))
    response = client.get(picture.url)
    assert (response.getvalue(), response["Content-Type"]) == (b"picture", "image/png")
    assert "public" in response["Cache-Control"]
    assert (settings.DATA_DIR / "secret-key").exists()
    for path in ("../../secret-key", "..%2F..%2Fsecret-key", "missing.png"):
        assert client.get(f"/media/products/{path}").status_code == 404


def test_query_language_sets_cookie_only_on_private_response(client, db):
    assert not client.get("/?lang=zh-hans").cookies
    assertContains(client.get("/orders/?lang=zh-hans", follow=True), '<html lang="zh-hans">')


def test_pages_use_sale_currency_after_setting_changes(client, buyer, make_sale, settings):
    product = Product.objects.create(sku="a", name="Pot", usual_price=Decimal(300))
    url = make_sale(product=product, price=Decimal(100), currency="JPY").get_absolute_url()
    settings.SECKILL_CURRENCY = "USD"
    for path in ("/", url, f"{url}buy/"):
        assertContains(response := client.get(path), "¥100")
        assertNotContains(response, "$")
