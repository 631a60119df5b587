"""The admin in Chromium, including one sale from import to export under load."""

import csv
import os
from datetime import timedelta

import pytest
from axe_playwright_python.sync_playwright import Axe
from django.utils import timezone
from playwright.sync_api import expect

from inventory.models import Product, Sale
from loadtest.crowd import Crowd
from loadtest.harness.servers import run_web_server
from orders.rehearsal import create_test_passes

pytestmark = [pytest.mark.full, pytest.mark.timeout(600)]
TIMEOUT_MS = 60_000


@pytest.fixture
def web(db):
    """Function-scoped, because a server caches content type ids, which each test's flush changes."""
    with run_web_server(os.environ, workers=2) as server:
        yield server


@pytest.fixture
def page(browser, web, manager):
    manager.user.set_password("a long password")
    manager.user.save()
    expect.set_options(timeout=TIMEOUT_MS)
    browser_errors = []
    with browser.new_context(base_url=web.url) as context:
        page = context.new_page()
        page.set_default_timeout(TIMEOUT_MS)
        page.on("pageerror", browser_errors.append)
        page.on(
            "console",
            lambda note: "Content Security Policy" in note.text and browser_errors.append(note.text),
        )
        page.goto("/admin/")
        page.get_by_label("Username").fill(manager.user.username)
        page.get_by_label("Password").fill("a long password")
        page.get_by_role("button", name="Log in").click()
        page.wait_for_url("**/admin/")
        yield page
    assert browser_errors == []


def click_link(page, name):
    page.get_by_role("link", name=name, exact=True).first.click()


def submit_action(page, action, **fields):
    click_link(page, action)
    for name, value in {"Reason": "As planned", **fields}.items():
        page.get_by_label(name, exact=True).fill(value)
    page.get_by_role("button", name=action).click()
    expect(page.locator(".messagelist .success")).to_be_visible()


def import_draft(page, file):
    now = timezone.now()
    file.write_text(
        "slug;sku;name;price;units;opens_at;closes_at;rehearsal;published\n"
        f"kettle;K-1;手冲壶;29,50;60;{now - timedelta(minutes=1)};{now + timedelta(hours=1)};yes;no\n",
        "utf-8-sig",
    )
    click_link(page, "Sales")
    click_link(page, "Import")
    page.get_by_label("CSV or xlsx file").set_input_files(file)
    page.get_by_role("button", name="Preview the import").click()
    expect(page.locator("#preview")).to_contain_text("1 new")
    assert not Sale.objects.exists()
    page.get_by_role("button", name="Confirm the import").click()
    click_link(page, "kettle")


def test_sale_runs_from_import_to_export(page, web, tmp_path):
    import_draft(page, tmp_path / "drop.csv")
    click_link(page, "Preview")
    expect(page.get_by_role("heading", name="手冲壶")).to_be_visible()
    page.go_back()
    submit_action(page, "Publish")

    sale = Sale.objects.get()
    with Crowd(
        [web.url], {"kettle": create_test_passes(sale, 20_000)}, at_once=10, rate=30
    ).run_in_background() as run:
        expect(page.locator("#available")).to_have_text("0")  # Updated without a reload.
        expect(page.locator("#rejections")).to_contain_text("Too few units left")
        submit_action(page, "Pause")
        submit_action(page, "Add or withdraw units", Units="40")
        restocked_at = timezone.now().timestamp()
        run.wait_until(lambda log: log.responses[-1].sent_at > restocked_at, "a buyer after the restock")
        expect(page.locator("#rejections")).to_contain_text("Paused")
        assert sale.orders.count() == 60
        submit_action(page, "Resume")
        expect(page.locator("#held")).to_have_text("100")
        run.wait_until(lambda log: len(log.confirmed_orders) == 100, "100 orders")
        confirmed_numbers = run.read_log().confirmed_orders
    live_url = page.url

    click_link(page, "Orders")
    page.locator("#searchbar").fill(min(confirmed_numbers)[:8])
    page.keyboard.press("Enter")
    click_link(page, min(confirmed_numbers))
    submit_action(page, "Record a payment", Reference="Transfer 1")
    page.goto(live_url)
    expect(page.locator(".sum dd")).to_have_text(["100", "99", "1", "0"])
    expect(page.locator("#revenue")).to_have_text("$29.50")
    submit_action(page, "Close early")

    with page.expect_download() as download:
        click_link(page, "Export orders")
    rows = csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines())
    assert sorted(row["number"] for row in rows) == sorted(confirmed_numbers)
    click_link(page, "Audit")
    expect(page.get_by_text("Everything adds up")).to_be_visible()


def test_live_page_shows_warning_while_offline(page, make_sale):
    page.goto(f"/admin/inventory/sale/{make_sale().pk}/live/")
    page.context.set_offline(True)
    expect(page.locator("#stale")).to_be_visible()
    page.context.set_offline(False)
    expect(page.locator("#stale")).to_be_hidden()


def test_add_form_creates_draft_sale(page, make_sale):
    product = make_sale().product
    page.goto("/admin/inventory/sale/add/")
    page.locator(".select2-selection").click()
    page.get_by_role("option", name=product.name).click()
    fields = {"Slug": "by-hand", "Price": "5", "Units": "7"}
    for label, text in (fields | {"Opens at": "2090-01-01T10:00", "Closes at": "2090-01-01T11:00"}).items():
        page.get_by_label(label).fill(text)
    page.get_by_role("button", name="Save", exact=True).click()
    expect(page.locator("#units")).to_have_text("7")
    expect(page.locator(".sale-summary")).to_contain_text("draft")


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_custom_pages_are_accessible_and_fit_phone_viewport(page, make_sale, scheme):
    sale = make_sale()
    page.emulate_media(color_scheme=scheme)
    page.set_viewport_size({"width": 390, "height": 800})
    for path in f"{sale.pk}/live/", f"restock/?ids={sale.pk}", "import/", "audit/":
        page.goto(f"/admin/inventory/sale/{path}")
        results = Axe().run(page, "#content")
        assert not results.violations_count, results.generate_report()
        assert page.evaluate("document.documentElement.scrollWidth") == 390, path


@pytest.mark.parametrize("language", ["en", "zh-hans"])
def test_sale_list_fits_laptop_viewport(page, web, make_sale, language):
    product = Product.objects.create(sku="K-1", name="Gooseneck kettle, 手冲咖啡壶")
    make_sale(100_000, slug="spring-kettle-rehearsal-0a1b2c3d", product=product, price=1299, rehearsal=True)
    page.context.add_cookies([{"name": "django_language", "value": language, "url": web.url}])
    page.set_viewport_size({"width": 1280, "height": 800})
    page.goto("/admin/inventory/sale/")
    for box in page.locator("html, .results").all():
        assert box.evaluate("box => box.scrollWidth - box.clientWidth") == 0
