import codecs
import csv
import io
import subprocess
import sys
import tracemalloc
from decimal import Decimal
from importlib import import_module

import pytest
from django.contrib.auth.models import User
from django.core.management import call_command
from django.db import connection

from inventory.models import Product, Sale
from orders.checkout.purchase import place_orders
from orders.lifecycle import cancel_pending_order
from orders.models import Delivery, Order
from orders.outcomes import PurchaseAttempt
from orders.payments.staff import record_payment
from orders.reports import export
from orders.reports.export import export_orders


def read_order_rows(orders, **dialect):
    text = b"".join(export_orders(orders)).decode("utf-8-sig")
    return list(csv.DictReader(io.StringIO(text, newline=""), **dialect))


def test_each_order_is_exported_once_with_buyer(make_sale, make_order, monkeypatch, settings):
    monkeypatch.setattr(export, "CHUNK_SIZE", 2)
    settings.TIME_ZONE = "Asia/Shanghai"
    sale = make_sale(20, limit_per_buyer=3)
    first, *_ = orders = [make_order(sale, quantity=3) for _ in range(5)]
    make_order(make_sale())
    cancel_pending_order(orders[1])
    address = '杭州市, "西湖"区\n1号'
    Delivery.objects.create(order=first, name="王芳", address=address)
    rows = read_order_rows(sale.orders.order_by("-id"))
    assert [row["number"] for row in rows] == [order.number for order in orders]
    assert [row["status"] for row in rows[:2]] == ["pending", "cancelled"]
    expected = {"buyer": first.buyer.username, "email": first.buyer.email, "quantity": "3", "total": "29.70"}
    assert rows[0].items() >= (expected | {"recipient": "王芳", "address": address, "paid_at": ""}).items()
    assert rows[0]["placed_at"].endswith("+08:00")


@pytest.mark.parametrize(
    "text",
    ["=1+1", "==1", "+86 10", "-1", "@SUM(A1)", " =1", "\t=1", "\r=1", "＝1", "a;=1", 'a;"=1', "a\n=1"],
)
def test_buyer_text_is_escaped_against_formulas(make_sale, make_buyer, make_order, text):
    order = make_order(make_sale(), make_buyer(username=text, email=text))
    Delivery.objects.create(order=order, name=text, address=text, phone=text)
    content = b"".join(export_orders(Order.objects.all())).decode()
    for delimiter in ",;\t":
        rows = csv.reader(io.StringIO(content, newline=""), delimiter=delimiter)
        assert not [cell for row in rows for cell in row if cell.strip().startswith(tuple("=+-@＝"))]
    assert read_order_rows(Order.objects.all())[0]["recipient"].replace("'", "") == text


@pytest.mark.parametrize(("phone", "cell"), [("0301234", "'0301234"), ("13800138000", "13800138000")])
def test_phone_number_keeps_its_digits(make_sale, make_order, phone, cell):
    Delivery.objects.create(order=make_order(make_sale()), name="A", address="B", phone=phone)
    assert read_order_rows(Order.objects.all())[0]["phone"] == cell


@pytest.mark.full
def test_command_output_has_bom_and_parses_as_csv(make_sale, make_buyer, make_order):
    order = make_order(make_sale(), make_buyer(username="王芳"))
    output = subprocess.check_output([sys.executable, "manage.py", "export_orders", order.sale.slug])
    assert output.startswith(codecs.BOM_UTF8)
    [row] = csv.DictReader(output.decode().splitlines())
    assert (row["number"], row["buyer"], row["quantity"], row["status"]) == (
        str(order),
        "王芳",
        "1",
        "pending",
    )


@pytest.mark.full
def test_memory_does_not_grow_with_order_count(make_sale, monkeypatch):
    monkeypatch.setattr(export, "CHUNK_SIZE", 100)
    buyer, peaks = User.objects.create(username="all"), []
    for count in (500, 5000):
        sale = make_sale(count, limit_per_buyer=count)
        place_orders(sale, [PurchaseAttempt.from_key(sale.pk, buyer.pk, b"%d" % n, 1) for n in range(count)])
        tracemalloc.start()
        assert sum(chunk.count(b"\n") for chunk in export_orders(sale.orders.all())) == count + 1
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 2 * peaks[0]


def test_payment_export_lists_held_and_owed_money(make_sale, make_order, capfd):
    order = make_order(make_sale())
    record_payment(make_order(make_sale()), "other sale")
    record_payment(order, "=first")
    record_payment(order, "second", Decimal("99.95"))
    order.payments.filter(reference="second").update(last_error="@declined")
    capfd.readouterr()
    call_command("export_payments", order.sale.slug)
    rows = list(csv.DictReader(capfd.readouterr().out.splitlines()))
    columns = "order", "provider", "reference", "amount", "currency", "state", "refunded_amount", "last_error"
    assert [[row[name] for name in columns] for row in rows] == [
        [order.number, "staff", "'=first", "9.90", "USD", "counted", "0.00", ""],
        [order.number, "staff", "second", "99.95", "USD", "refund_due", "0.00", "'@declined"],
    ]
    assert (rows[0]["received_at"].endswith("+00:00"), rows[0]["refunded_at"]) == (True, "")


def test_rehearsal_orders_are_marked(make_sale, make_order):
    for rehearsal in False, True:
        make_order(make_sale(rehearsal=rehearsal))
    assert [row["rehearsal"] for row in read_order_rows(Order.objects.all())] == ["false", "true"]


def test_sku_change_does_not_alter_past_orders(make_sale, make_order):
    sale = make_sale(product=Product.objects.create(sku="old", name="Kettle"))
    make_order(sale)
    Product.objects.update(sku="new")
    make_order(sale)
    assert [row["sku"] for row in read_order_rows(Order.objects.all())] == ["old", "new"]


def test_currency_setting_does_not_alter_existing_sale(make_sale, make_order, settings):
    settings.SECKILL_CURRENCY = "JPY"
    sale = make_sale(price=Decimal(100))
    settings.SECKILL_CURRENCY = "USD"
    make_order(sale)
    [row] = read_order_rows(Order.objects.all())
    assert (row["total"], row["currency"], make_sale().currency) == ("100.00", "JPY", "USD")


def test_migration_backfills_sku_and_currency(make_sale, make_order):
    order, empty_sale = make_order(make_sale()), make_sale()
    Order.objects.update(sku="", currency="JPY")
    [operation] = import_module("orders.migrations.0003_backfill_sku_and_currency").Migration.operations
    with connection.cursor() as cursor:
        for statement in operation.sql:
            cursor.execute(statement)
    assert Order.objects.get().sku == order.sale.product.sku
    assert dict(Sale.objects.values_list("pk", "currency")) == {order.sale_id: "JPY", empty_sale.pk: "USD"}
