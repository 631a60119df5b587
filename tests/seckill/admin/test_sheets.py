import csv
from io import BytesIO

import pytest
from django.contrib.admin.models import LogEntry
from django.core.files.uploadedfile import SimpleUploadedFile

from inventory.importing.run import import_sales
from inventory.models import Sale, Stock
from inventory.sales import edit_sale

IMPORT_URL = "/admin/inventory/sale/import/"


def build_csv(*rows):
    """Each row is `slug,price,published`."""
    lines = [f"{row},{row.split(',')[0]},Kettle,10,2020-01-01,2090-01-01" for row in rows]
    return "\n".join(["slug,price,published,sku,name,units,opens_at,closes_at", *lines]).encode()


def upload_file(staff, content):
    """Return the URL of the file's preview."""
    form = {"file": SimpleUploadedFile("drop.csv", content), "reason": "Next week", "import": "1"}
    return staff.post(IMPORT_URL, form).url


def confirm_preview(staff, url):
    return staff.post(url, follow=True).text


def parse_csv(response):
    return list(csv.DictReader(response.getvalue().decode("utf-8-sig").splitlines()))


def test_upload_writes_nothing_until_preview_is_confirmed(manager):
    template = manager.get(f"{IMPORT_URL}template/").content
    url = upload_file(manager, template)
    assert "1 new, 0 changed" in manager.get(url).text
    assert not Sale.objects.exists()
    assert "1 new, 0 changed" in confirm_preview(manager, url)
    assert "already imported" in confirm_preview(manager, url)
    assert "0 new, 0 changed, 1 unchanged" in confirm_preview(manager, upload_file(manager, template))
    sale = Sale.objects.get()
    assert sale.ledger.get().by == manager.user.username
    history = manager.get_text("/admin/admin/logentry/")
    assert "Import of drop.csv. Next week Sales: 1 new, 0 changed, 0 unchanged." in history
    assert "Import of drop.csv. Next week" in manager.get_text(f"/admin/inventory/sale/{sale.pk}/history/")


def test_preview_of_outdated_file_shows_old_values_and_warning(manager):
    import_sales(BytesIO(build_csv("drop,20,false")))
    page = manager.get_text(upload_file(manager, build_csv("drop,10,true")))
    assert "This publishes a sale that is now hidden." in page
    assert "price 20.00 USD → 10.00 USD published false → true" in page


def test_stale_preview_is_replaced_instead_of_imported(manager):
    import_sales(BytesIO(build_csv("drop,20,true")))
    url = upload_file(manager, build_csv("drop,10,true"))
    edit_sale(Sale.objects.get(), {"published": False})
    new_url = manager.post(url).url
    assert Sale.objects.values_list("price", "published").get() == (20, False)
    assert "the sales changed after your preview" in manager.get_text(new_url)
    assert "0 new, 1 changed" in confirm_preview(manager, new_url)
    assert Sale.objects.values_list("price", "published").get() == (10, True)


def test_preview_cannot_be_confirmed_by_another_account(manager, make_staff):
    url = upload_file(manager, build_csv("drop,10,true"))
    assert "has expired" in confirm_preview(make_staff("manager"), url)
    assert not Sale.objects.exists()


@pytest.mark.parametrize(("price", "expected"), [("5", "251 s249 new"), ("x", "251 price")])
def test_preview_pages_reach_last_row(manager, price, expected):
    url = upload_file(manager, build_csv(*[f"s{index},{price},true" for index in range(250)]))
    assert "page=3" in manager.get(url).text
    assert expected in manager.get_text(f"{url}&page=3")


def test_invalid_cell_is_reported_and_cannot_be_confirmed(manager):
    page = confirm_preview(manager, upload_file(manager, build_csv("good,5,true", "bad,<b>,true")))
    assert "<td>3</td><td>price</td>" in page
    assert "<b>" not in page
    assert not Sale.objects.exists()
    assert not LogEntry.objects.exists()


def test_sale_export_contains_only_its_orders_and_is_logged(manager, make_sale, make_order):
    order = make_order(make_sale())
    make_order(make_sale())
    response = manager.get(f"/admin/inventory/sale/{order.sale_id}/export/")
    assert response.streaming
    assert f'attachment; filename="orders-{order.sale.slug}-' in response["Content-Disposition"]
    assert [row["number"] for row in parse_csv(response)] == [order.number]
    assert LogEntry.objects.get().user == manager.user


def test_list_export_contains_all_filtered_orders(manager, make_sale, make_order, make_paid_order):
    sale = make_sale()
    paid = [make_paid_order(sale), make_paid_order(sale)]
    make_order(sale)
    form = {"action": "export", "index": 0, "select_across": 1, "_selected_action": [paid[0].pk]}
    response = manager.post(f"/admin/orders/order/?status=paid&id__lt={paid[1].pk}", form)
    assert [row["number"] for row in parse_csv(response)] == [order.number for order in paid]


def test_audit_reports_sale_with_inconsistent_stock(manager, make_sale, make_order):
    consistent, inconsistent = make_order(make_sale()).sale, make_order(make_sale(units=10)).sale
    Stock.objects.filter(sale=inconsistent).update(available=10)

    def run_audit(sale):
        form = {"action": "audit_selected", "index": 0, "_selected_action": [sale.pk]}
        return manager.post("/admin/inventory/sale/", form, follow=True).text

    assert "Everything adds up" in run_audit(consistent)
    assert "10 units are available, but the orders leave 9." in run_audit(inconsistent)
    assert f"{inconsistent.slug} stock" in manager.get_text("/admin/inventory/sale/audit/")
