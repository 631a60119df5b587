import csv
import io

import pytest
from django.contrib.admin.models import LogEntry
from django.core.management import CommandError, call_command
from openpyxl import load_workbook
from openpyxl.utils.escape import unescape

from inventory.models import Variant
from orders.fulfillment.delivery import hash_details, read_delivery
from orders.fulfillment.importing import import_shipments
from orders.lifecycle import refund_paid_order
from orders.models import Order, OutboxEmail, Shipment, ShippingRate
from orders.outbox.mail import send_due_mail
from orders.payments.staff import record_payment
from orders.reports import export
from orders.reports.export import export_orders, export_orders_as_xlsx
from orders.shop.cache import get_shop_settings
from orders.shop.terms import accept_terms
from tests.purchase_helpers import run_concurrently

HEADER = "number,carrier,tracking\n"
ORDER = "orders/order"


def import_text(text, **options):
    return import_shipments(io.BytesIO(text.encode()), **options)


def test_repeated_import_sends_one_mail(paid_order, mailoutbox, tmp_path):
    (path := tmp_path / "parcels.csv").write_text(f"{HEADER}{paid_order.reference},UPS,00123\n")
    assert "1 shipped" in call_command("import_shipments", path, "--dry-run")
    assert not Shipment.objects.exists()
    assert "1 shipped" in call_command("import_shipments", path)
    send_due_mail()
    assert "1 unchanged" in call_command("import_shipments", path)
    report = import_text(f"{HEADER}{paid_order.number},UPS,00124\n")
    assert report.warnings == ["row 2: Shipment changed from UPS 00123 to UPS 00124."]
    send_due_mail()
    [mail] = [mail for mail in mailoutbox if mail.subject.startswith("Shipped")]
    assert "Tracking number: 00123" in mail.body
    assert (Shipment.objects.get().tracking, LogEntry.objects.count()) == ("00124", 2)
    with pytest.raises(CommandError, match="Cannot read"):
        call_command("import_shipments", tmp_path / "missing.csv")


def test_concurrent_imports_enqueue_one_mail(paid_order):
    text = f"{HEADER}{paid_order},UPS,1\n"
    reports = run_concurrently(lambda: import_text(text), lambda: import_text(text))
    assert sorted(report.shipped_count for report in reports) == [0, 1]
    assert OutboxEmail.objects.filter(topic="shipped").count() == 1


def test_invalid_row_rejects_whole_file(paid_order, make_sale, make_order):
    pending, unaddressed, first, second = (make_order(paid_order.sale, variant="S") for _ in range(4))
    ticket = make_order(make_sale(price=0, requires_delivery=False))
    record_payment(unaddressed, "cash")
    for order in (first, second):
        Order.objects.filter(pk=order.pk).update(number=f"abcdefabcdef{order.pk:020}")
    rows = {
        f"{paid_order},UPS,2": "Row 2 has another shipment",
        f"{pending},UPS,1": "Only a paid order",
        f"{unaddressed},UPS,1": "no address",
        f"{ticket},UPS,1": "no delivery",
        "ABCD-EFAB-CDEF,UPS,1": "Several orders",
        "ABCD,UPS,1": "No order has",
        f"{pending},,1": "carrier: This cell is empty",
        f"{pending},UPS,9.4E+21": "Scientific notation",
        f"{pending},UPS,1,2": "under no heading",
        f"{pending},UPS,{'1' * 101}": "longer than 100",
        f"abcdefabcdef{first.pk:020},UPS,": "tracking number is empty",
    }
    errors = import_text(f"{HEADER}{paid_order},UPS,1\n" + "\n".join(rows)).errors
    for error, expected in zip(errors, rows.values(), strict=True):
        assert expected in str(error)
    assert not Shipment.objects.exists()
    assert not OutboxEmail.objects.filter(topic="shipped").exists()


def test_export_has_label_columns_and_imports_unchanged(rates, paid_order, make_order):
    Variant.objects.filter(name="M").update(sku="K-M")
    make_order(paid_order.sale, variant="S")
    import_text(f"Reference;Carrier;Tracking number\n{paid_order.reference.lower()};USPS;940010000000000001")
    text = b"".join(export_orders(Order.objects.all())).decode("utf-8-sig")
    expected = {"status": "paid", "total": "24.80", "shipping_fee": "5.00", "reference": paid_order.reference}
    expected |= {"variant": "M", "variant_sku": "K-M", "country": "US", "postal_code": "'01970"}
    expected |= {
        "address": "1 Main St\nSalem MA 01970\nUnited States",
        "street": "1 Main St",
        "carrier": "USPS",
    }
    assert next(csv.DictReader(io.StringIO(text))).items() >= expected.items()
    for content in (text.encode(), export_orders_as_xlsx(Order.objects.all())):
        report = import_shipments(io.BytesIO(content))
        assert (report.errors, report.unchanged_count, report.skipped_count) == ([], 1, 1)


def test_export_has_time_of_terms_acceptance(configure_shop, make_buyer, make_sale, make_order):
    sale, buyer = make_sale(), make_buyer()
    make_order(sale)
    configure_shop(terms="No returns.")
    accept_terms(buyer.pk, get_shop_settings().terms_version_id)
    make_order(sale, buyer)
    rows = csv.DictReader(io.StringIO(b"".join(export_orders(Order.objects.all())).decode()))
    accepted_at = buyer.terms_acceptances.get().accepted_at.isoformat(" ", "seconds")
    assert [row["terms_accepted_at"] for row in rows] == ["", accepted_at]


@pytest.mark.parametrize("text", ["+86 10 1234", "0301234", "=1+1", "#N/A", "a\x0bb", "_x0041_"])
def test_xlsx_stores_buyer_text_as_text(order, post_address, text):
    post_address(order, phone=text)
    header, row = load_workbook(io.BytesIO(export_orders_as_xlsx(Order.objects.all())), read_only=True).active
    cells = {heading.value: cell for heading, cell in zip(header, row, strict=False)}
    assert (cells["phone"].data_type, cells["phone"].number_format) == ("s", "@")
    assert unescape(cells["phone"].value) == text
    assert (cells["postal_code"].value, cells["total"].value) == ("01970", 19.8)


def test_admin_exports_xlsx_up_to_row_limit(order, manager, make_staff, monkeypatch):
    url = f"/admin/{ORDER}/export/{order.sale_id}/xlsx/"
    assert make_staff("support").get(url).status_code == 403
    assert load_workbook(io.BytesIO(manager.get(url).getvalue())).active["B2"].value == order.number
    monkeypatch.setattr(export, "MAX_XLSX_ROWS", 0)
    assert "use CSV" in manager.get_text(url)


def test_admin_ships_corrects_and_undoes_shipment(paid_order, make_staff):
    assert make_staff("viewer").get(f"/admin/{ORDER}/ship/?ids={paid_order.pk}").status_code == 403
    staff = make_staff("support")
    assert "Shipped: UPS 1." in staff.submit_action(ORDER, "ship", paid_order, carrier="UPS", tracking="1")
    assert "does not apply" in staff.submit_action(ORDER, "ship", paid_order, carrier="DHL")
    assert "does not apply" in staff.get_text(f"/admin/{ORDER}/address/?ids={paid_order.pk}")
    staff.submit_action(ORDER, "correct_shipment", paid_order, carrier="UPS", tracking="2")
    assert (Shipment.objects.get().tracking, OutboxEmail.objects.filter(topic="shipped").count()) == ("2", 1)
    assert "Correct the address" in staff.submit_action(ORDER, "unship", paid_order)
    assert not OutboxEmail.objects.filter(topic="shipped").exists()


def test_single_row_action_rejects_several_orders(paid_order, make_order, manager):
    other = make_order(paid_order.sale, variant="S")
    assert manager.get(f"/admin/{ORDER}/address/?ids={paid_order.pk}-{other.pk}").status_code == 400


def test_staff_correct_address_without_changing_paid_total(rates, paid_order, make_staff):
    staff, stored = make_staff("support"), read_delivery(paid_order)
    form = {**stored, "country": "DE", "version": hash_details(stored)}
    page = staff.submit_action(ORDER, "address", paid_order, **form)
    assert "Total: $24.80" in page
    assert f"{staff.user.username} Ada 1 Main St Salem MA 01970 United States" in page
    assert "changed after you opened" in staff.submit_action(
        ORDER, "address", paid_order, **form | {"name": "Bo"}
    )
    assert read_delivery(paid_order) == stored | {"country": "DE"}


def test_shipping_filter_separates_paid_orders(paid_order, make_sale, make_order, manager):
    unaddressed, refunded = make_order(free_sale := make_sale(price=0)), make_order(free_sale)
    refund_paid_order(refunded, restock=True)
    make_order(make_sale(price=0, requires_delivery=False))
    make_order(make_sale())

    def list_orders():
        pages = [
            manager.get(f"/admin/{ORDER}/", {"shipping": name}) for name in ("no_address", "ready", "shipped")
        ]
        return [page.context["cl"].result_list for page in pages]

    assert list_orders() == [[unaddressed], [paid_order], []]
    file = io.BytesIO(f"{HEADER}{paid_order},UPS,1".encode())
    file.name = "parcels.csv"
    manager.post(f"/admin/{ORDER}/import-shipments/", {"file": file})
    assert list_orders() == [[unaddressed], [], [paid_order]]


@pytest.mark.parametrize(
    ("country", "fee", "currency"),
    [("US", "1", "usd"), ("FR", "-1", "USD"), ("FR", "1.5", "JPY"), ("FR", "1", "EU")],
)
def test_rate_form_rejects_duplicate_and_invalid_rate(rates, manager, country, fee, currency):
    response = manager.post(
        "/admin/orders/shippingrate/add/", {"country": country, "fee": fee, "currency": currency}
    )
    assert response.context["errors"]
    assert ShippingRate.objects.count() == 4
