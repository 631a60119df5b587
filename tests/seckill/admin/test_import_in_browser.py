import os

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from inventory.models import Sale
from loadtest.harness.servers import run_web_server

pytestmark = pytest.mark.full


@pytest.fixture
def context(browser, manager):
    """Uses its own server, because a server caches content type ids and each test's flush changes them."""
    with run_web_server(os.environ, workers=1) as server, browser.new_context(base_url=server.url) as context:
        cookies = manager.cookies.values()
        context.add_cookies([{"name": item.key, "value": item.value, "url": server.url} for item in cookies])
        yield context


def open_preview(context, price):
    content = f"slug,sku,name,price,units,opens_at,closes_at\ndrop,k,Kettle,{price},5,2020-01-01,2090-01-01"
    page = context.new_page()
    page.goto("/admin/inventory/sale/import/")
    file = {"name": "drop.csv", "mimeType": "text/csv", "buffer": content.encode()}
    page.get_by_label("CSV or xlsx file").set_input_files(file)
    page.get_by_role("button", name="Preview the import").click()
    expect(page.locator("#preview")).to_contain_text("1 new")
    return page


def test_second_tab_and_back_button_import_only_what_was_previewed(context):
    first_tab, second_tab = open_preview(context, 20), open_preview(context, 10)
    first_tab.get_by_role("button", name="Confirm the import").click()
    expect(first_tab.locator(".messagelist")).to_contain_text("1 new")

    second_tab.get_by_role("button", name="Confirm the import").click()
    expect(second_tab.get_by_role("alert")).to_contain_text("the sales changed after your preview")
    expect(second_tab.locator("#preview")).to_contain_text("price 20.00 USD → 10.00 USD")
    assert Axe().run(second_tab, context="#preview").violations_count == 0
    assert Sale.objects.get().price == 20
    second_tab.get_by_role("button", name="Confirm the import").click()
    expect(second_tab.locator(".messagelist")).to_contain_text("1 changed")

    first_tab.go_back()
    expect(first_tab.locator(".messagelist")).to_contain_text("already imported")
    assert Sale.objects.get().price == 10
