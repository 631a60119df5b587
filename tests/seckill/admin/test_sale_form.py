import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from html import unescape
from io import BytesIO

import pytest
from django.contrib.admin.models import LogEntry
from django.core.files.uploadedfile import SimpleUploadedFile
from django.utils import timezone
from PIL import Image

from inventory.models import Product, Sale, Stock
from inventory.stock import set_paused
from locks.django.models import Removal
from orders.reports.audit import audit_sales

ADD_URL = "/admin/inventory/sale/add/"


def get_form_values(staff, url):
    """Return the values that a browser submits for the unmodified form at `url`."""
    values = {}
    for tag in re.findall(r"<input[^>]*>", staff.get(url).text):
        attributes = dict(re.findall(r'([\w-]+)="([^"]*)"', tag))
        if attributes["type"] == "checkbox":
            values |= {attributes["name"]: "on"} if " checked" in tag else {}
        elif attributes["type"] != "submit":
            values[attributes["name"]] = unescape(attributes.get("value", ""))
    return values


def get_form_url(sale):
    return f"/admin/inventory/sale/{sale.pk}/change/"


@pytest.fixture
def new_sale(manager):
    product = Product.objects.create(sku="k", name="Copper kettle")
    fields = {"product": product.pk, "slug": "spring", "price": "29", "units": "100"}
    return (
        get_form_values(manager, ADD_URL)
        | fields
        | {"opens_at": "2090-07-01T10:00", "closes_at": "2090-07-01T18:00"}
    )


def test_new_sale_is_visible_only_to_staff_until_published(manager, client, new_sale):
    assert "Preview" in manager.post(ADD_URL, new_sale, follow=True).text
    sale = Sale.objects.get()
    assert (sale.stock.available, sale.ledger.get().by) == (100, manager.user.username)
    assert "Copper kettle" in manager.get_text("/sales/spring/")
    assert client.get("/sales/spring/").status_code == 404
    manager.submit_action("inventory/sale", "publish", sale)
    assert client.get("/sales/spring/").status_code == 200


def test_sale_form_links_to_public_page(manager, make_sale):
    sale = make_sale()
    [link] = re.findall(r'href="([^"]*)" class="viewsitelink"', manager.get(get_form_url(sale)).text)
    assert manager.get(link).url.endswith(sale.get_absolute_url())


def test_times_are_entered_and_shown_in_shop_time_zone(manager, make_staff, new_sale, settings):
    settings.TIME_ZONE = "Asia/Tokyo"
    assert manager.get_text(ADD_URL).count("at: Asia/Tokyo") == 2
    manager.post(ADD_URL, new_sale)
    sale = Sale.objects.get()
    assert sale.opens_at == datetime(2090, 7, 1, 1, tzinfo=UTC)
    assert "2090-07-01 10:00:00 UTC+09:00" in manager.get_text("/admin/inventory/sale/")
    assert "2090-07-01 10:00:00 UTC+09:00" in make_staff("viewer").get_text(get_form_url(sale))


@pytest.mark.parametrize(
    ("invalid_fields", "message"),
    [
        ({"closes_at": "2090-07-01T09:00"}, "A sale must close after it opens."),
        ({"price": "-1"}, "A price cannot be negative."),
        ({"units": "-1"}, "greater than or equal to 0"),
        ({"opens_at": "2030-03-31T02:30"}, "does not exist"),
        ({"opens_at": "0001-01-01T00:00"}, "The year must be from"),
    ],
)
def test_invalid_field_shows_error_and_saves_nothing(manager, new_sale, settings, invalid_fields, message):
    settings.TIME_ZONE = "Europe/Berlin"
    assert message in manager.post(ADD_URL, new_sale | invalid_fields).text
    assert not Sale.objects.exists()


def test_stale_form_preserves_stock_and_pause(manager, make_sale, make_order):
    sale = make_sale(units=10)
    product_url = f"/admin/inventory/product/{sale.product_id}/change/"
    sale_form, product_form = (
        get_form_values(manager, get_form_url(sale)),
        get_form_values(manager, product_url),
    )
    for _ in range(5):
        make_order(sale)
    set_paused(sale, True)
    manager.post(product_url, product_form | {"name": "A better title"})
    manager.post(get_form_url(sale), sale_form | {"price": "8.00", "reason": "Cheaper"})
    stock = Stock.objects.get()
    assert (stock.sale.product.name, stock.sale.price) == ("A better title", Decimal(8))
    assert (stock.units, stock.available, stock.paused) == (10, 5, True)
    assert audit_sales(Sale.objects.all()) == []


def test_stale_form_preserves_early_closing_time(manager, make_sale):
    sale = make_sale()
    form = get_form_values(manager, get_form_url(sale))
    manager.submit_action("inventory/sale", "close", sale)
    manager.post(get_form_url(sale), form | {"limit_per_buyer": "3", "reason": "More each"})
    sale.refresh_from_db()
    assert sale.limit_per_buyer == 3
    assert sale.closes_at <= timezone.now()
    assert LogEntry.objects.latest("pk").change_message == "Changed: Limit per buyer. Reason: More each"


def test_changing_published_sale_requires_reason(manager, make_sale):
    sale = make_sale()
    form = get_form_values(manager, get_form_url(sale)) | {"waiting_room": "on", "challenge": "on"}
    page = manager.post(get_form_url(sale), form)
    assert "Say why a published sale is changing." in page.text
    assert not Sale.objects.get().waiting_room
    manager.post(get_form_url(sale), form | {"reason": "Many bots"})
    assert Sale.objects.filter(waiting_room=True, challenge=True).exists()
    assert sale.ledger.latest("pk").note.startswith("Many bots")


def test_units_can_be_edited_only_until_the_sale_opens(manager, make_sale):
    sale = make_sale(units=10, opens_at=timezone.now() + timedelta(minutes=30))
    manager.post(
        get_form_url(sale),
        get_form_values(manager, get_form_url(sale)) | {"units": "12", "reason": "Recount"},
    )
    stale_form = get_form_values(manager, get_form_url(sale)) | {"units": "99", "reason": "Too late"}
    Sale.objects.update(opens_at=timezone.now())
    assert "Only a restock changes them." in manager.post(get_form_url(sale), stale_form).text
    assert "units" not in get_form_values(manager, get_form_url(sale))
    assert Stock.objects.values_list("units", "available").get() == (12, 12)


def add_product(staff, content):
    picture = SimpleUploadedFile("照片.jpg", content)
    return staff.post("/admin/inventory/product/add/", {"sku": "k", "name": "Kettle", "picture": picture})


def make_rotated_photo():
    content, metadata = BytesIO(), Image.Exif()
    metadata[0x0112] = 6  # EXIF orientation: rotate 90 degrees clockwise.
    Image.new("RGB", (2400, 1200), "red").save(content, "JPEG", exif=metadata)
    return content.getvalue()


def test_uploaded_photo_is_resized_rotated_and_stripped_of_metadata(manager, client):
    add_product(manager, make_rotated_photo())
    picture = Image.open(BytesIO(client.get(Product.objects.get().picture.url).getvalue()))
    assert (picture.size, dict(picture.getexif())) == ((600, 1200), {})


def test_invalid_or_truncated_picture_is_rejected(manager):
    assert "Upload a valid image" in add_product(manager, b"<svg/>").text
    assert "The picture is damaged" in add_product(manager, make_rotated_photo()[:2000]).text
    assert not Product.objects.exists()


@pytest.mark.parametrize(("utc_hour", "offset"), [(0, "+02:00"), (1, "+01:00")])
def test_sale_in_repeated_daylight_saving_hour_is_editable(manager, make_sale, settings, utc_hour, offset):
    settings.TIME_ZONE = "Europe/Berlin"
    opens_at = datetime(2030, 10, 27, utc_hour, 30, tzinfo=UTC)
    sale = make_sale(opens_at=opens_at, closes_at=opens_at + timedelta(days=1))
    form = get_form_values(manager, get_form_url(sale)) | {"reason": "Correction"}
    assert form["opens_at"] == f"2030-10-27 02:30:00{offset}"
    manager.post(get_form_url(sale), form | {"price": "8"})
    assert Sale.objects.values_list("price", "opens_at").get() == (8, opens_at)
    assert f"2030-10-27 02:30:00 UTC{offset}" in manager.get_text("/admin/inventory/sale/")

    response = manager.post(get_form_url(sale), form | {"closes_at": "2030-10-27T02:45"})
    assert '<input type="text" name="closes_at"' in response.text
    manager.post(get_form_url(sale), form | {"closes_at": "2030-10-27T02:45+01:00"})
    assert Sale.objects.get().closes_at == datetime(2030, 10, 27, 1, 45, tzinfo=UTC)


def test_history_user_and_lock_pages_show_utc_offset(make_staff, make_sale, settings):
    settings.TIME_ZONE = "Asia/Shanghai"
    superuser, sale = make_staff(is_superuser=True), make_sale()
    superuser.submit_action("inventory/sale", "pause", sale)
    removal = Removal.objects.create(name="product:1")
    for path in (
        f"inventory/sale/{sale.pk}/history/",
        f"auth/user/{superuser.user.pk}/change/",
        "locks/removal/",
        f"locks/removal/{removal.pk}/change/",
    ):
        offsets = re.findall(r"\d:\d\d:\d\d (\S+)", superuser.get_text(f"/admin/{path}"))
        assert set(offsets) == {"UTC+08:00"}, path


def test_amounts_use_sale_currency_after_setting_changes(manager, make_sale, settings):
    sale = make_sale(price=100, currency="JPY")
    settings.SECKILL_CURRENCY = "USD"
    for path in "", f"{sale.pk}/live/":
        text = manager.get_text(f"/admin/inventory/sale/{path}")
        assert "¥100" in text
        assert "$" not in text


def get_variants(sale):
    return list(sale.variants.values_list("name", "sku", "units"))


def get_variant_form_values(staff, sale):
    """Add the textarea, which `get_form_values` does not read."""
    [text] = re.findall(r"<textarea[^>]*>\n(.*?)</textarea>", staff.get(get_form_url(sale)).text, re.DOTALL)
    return get_form_values(staff, get_form_url(sale)) | {"variants": unescape(text).replace("\n", "\r\n")}


def test_variants_survive_form_round_trip(manager, new_sale):
    lines = '42,5|3\r\n\r\n Extra  wide \t4\tSHOE-W\r\n"Red | 12""" | 0 | '
    manager.post(ADD_URL, new_sale | {"units": "", "variants": lines})
    sale, expected = Sale.objects.get(), [("42,5", "", 3), ("Extra wide", "SHOE-W", 4), ('Red | 12"', "", 0)]
    assert (get_variants(sale), sale.stock.units) == (expected, 7)
    manager.post(get_form_url(sale), get_variant_form_values(manager, sale) | {"price": "30"})
    assert get_variants(sale) == expected
    assert sale.ledger.latest("pk").note == "price: 29.00 → 30"


@pytest.mark.parametrize(
    ("units", "variants", "message"),
    [
        ("", "", "Give the number of units"),
        ("9", "S | 1\nM | 2", "add up to 3 units"),
        ("", "S | 1\nM, 2", "Line 2 is not like"),
        ("", "S | -1", "Line 1 is not like"),
        ("", "S | 1 | A | M | 2", "Line 1 is not like"),
        ("", "S\0 | 1", "Line 1 is not like"),
        ("", "S | 1\ns | 2", "'s' appears more than once"),
        ("", "| 1", "needs a name"),
        ("", f"{'S' * 65} | 1", "at most 64 characters"),
    ],
)
def test_invalid_variants_are_rejected_with_cause(manager, new_sale, units, variants, message):
    assert message in unescape(manager.post(ADD_URL, new_sale | {"units": units, "variants": variants}).text)
    assert not Sale.objects.exists()


def test_form_adds_and_removes_variants_until_opening(manager, make_sale):
    sale = make_sale(5, published=False, opens_at=timezone.now() + timedelta(minutes=5))
    url = get_form_url(sale)
    manager.post(url, get_variant_form_values(manager, sale) | {"variants": "S | 1\nM | 2"})
    assert get_variants(sale) == [("S", "", 1), ("M", "", 2)]
    manager.post(url, get_variant_form_values(manager, sale) | {"variants": "", "units": "3"})
    assert get_variants(sale) == [("", "", 3)]
    stale_values = get_variant_form_values(manager, sale)
    Sale.objects.update(opens_at=timezone.now())
    assert "The sale has opened" in manager.post(url, stale_values | {"variants": "S | 1"}).text
    assert not audit_sales(Sale.objects.all())


def test_form_creates_free_sale_without_delivery(manager, new_sale, settings):
    settings.STRIPE_SECRET_KEY = "sk_test_key"
    del new_sale["requires_delivery"]
    manager.post(ADD_URL, new_sale | {"price": "0"})
    assert Sale.objects.values_list("price", "requires_delivery").get() == (0, False)


def test_restock_of_one_variant_appears_in_form_live_page_and_ledger(manager, make_sale, make_order):
    make_order(sale := make_sale({"S": 1, "M": 2}), variant="M")
    assert "required" in manager.submit_action("inventory/sale", "restock", sale, change=5)
    assert "there are 1" in manager.submit_action("inventory/sale", "restock", sale, change=-2, variant="M")
    live_page = manager.submit_action("inventory/sale", "restock", sale, change=5, variant="M")
    assert "M: Units added: 5." in live_page
    assert "Available S 1 0 0 1 M 7 1 0 6" in live_page
    assert "S: 1 of 1 left M: 6 of 7 left" in manager.get_text(get_form_url(sale))
    assert "restocked M +5" in manager.get_text("/admin/inventory/ledgerentry/")
    plain_sale = make_sale()
    assert "Variant" not in manager.get_text(f"/admin/inventory/sale/restock/?ids={plain_sale.pk}")
    assert "by variant" not in manager.get_text(f"/admin/inventory/sale/{plain_sale.pk}/live/")
