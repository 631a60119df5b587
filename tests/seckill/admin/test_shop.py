from io import BytesIO

import pytest
from django.contrib.admin.models import LogEntry
from django.core.files.uploadedfile import SimpleUploadedFile
from django.test import Client
from PIL import Image

from orders.shop.models import TermsVersion, load_shop_settings

URL = "/admin/shop/shopsettings/1/change/"


def read_form(staff):
    """Return the values that a browser would submit from the unedited form."""
    form = staff.get(URL).context["adminform"].form
    values = {field.name: field.value() or "" for field in form if field.name != "logo"}
    return values | {f"initial-{name}": value for name, value in values.items()}


def test_saved_name_appears_in_admin_and_shop_and_is_logged(manager):
    assert manager.get("/admin/shop/shopsettings/").url == URL
    response = manager.post(URL, read_form(manager) | {"name": "Fox\n& Co", "terms": "A"}, follow=True)
    assert "Fox &amp; Co admin" in response.text
    assert "Seckill" not in Client().get("/").text + response.text
    assert LogEntry.objects.get().get_change_message() == "Changed Name and Terms."


def test_stale_form_saves_only_its_own_changes(manager):
    stale_form = read_form(manager)
    manager.post(URL, read_form(manager) | {"terms": "No returns."})
    manager.post(URL, stale_form | {"name": "Fox"})
    shop = load_shop_settings()
    assert (shop.name, shop.terms, shop.terms_version) == ("Fox", "No returns.", TermsVersion.objects.get())


def test_logo_is_converted_served_kept_and_cleared(manager):
    Image.new("RGBA", (2000, 1000)).save(content := BytesIO(), "PNG")
    manager.post(URL, read_form(manager) | {"logo": SimpleUploadedFile("标志.png", content.getvalue())})
    manager.post(URL, read_form(manager) | {"name": "Fox"})
    url = load_shop_settings().logo.url
    assert f'<img src="{url}"' in Client().get("/").text
    logo = Image.open(BytesIO(Client().get(url).getvalue()))
    assert (logo.format, logo.size, logo.mode) == ("WEBP", (480, 240), "RGBA")
    manager.post(URL, read_form(manager) | {"logo-clear": "on"})
    assert not load_shop_settings().logo


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("accent_color", "red;}*{"),
        ("name", " "),
        ("contact_email", "nobody"),
        ("terms", "x" * 50_001),
        ("logo", SimpleUploadedFile("logo.svg", b"<svg/>")),
    ],
    ids=lambda value: str(value)[:20],
)
def test_invalid_value_is_rejected_at_its_field(manager, field, value):
    response = manager.post(URL, read_form(manager) | {field: value})
    assert list(response.context["adminform"].form.errors) == [field]
    assert load_shop_settings().updated_at is None


def test_support_cannot_open_or_save_settings(make_staff, manager):
    support = make_staff("support")
    assert support.get(URL).status_code == support.post(URL, read_form(manager)).status_code == 403


@pytest.mark.parametrize(
    ("has_provider", "instructions", "expected"),
    [
        (False, "", (True, True, 259_200)),
        (False, "IBAN", (False, True, 259_200)),
        (True, "IBAN", (False, True, 600)),
        (True, "", (False, False, 600)),
    ],
)
def test_sale_form_warns_and_suggests_by_payment_method(
    manager, configure_shop, settings, has_provider, instructions, expected
):
    settings.SECKILL_DEMO = has_provider
    configure_shop(payment_instructions=instructions)
    response = manager.get("/admin/inventory/sale/add/")
    seconds = response.context["adminform"].form["pay_within_seconds"].value()
    assert ("Buyers cannot pay" in response.text, "three days" in response.text, seconds) == expected


def test_existing_sale_keeps_time_to_pay_and_warns_unless_free(manager, make_sale, settings):
    settings.SECKILL_DEMO = False
    for price in (5, 0):
        response = manager.get(f"/admin/inventory/sale/{make_sale(price=price).pk}/change/")
        assert ("Buyers cannot pay" in response.text) == bool(price)
        assert response.context["adminform"].form["pay_within_seconds"].value() == 600
