import re
from html import unescape

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from seckill.admin.lists import KeysetPaginatedAdmin

ORDERS = "/admin/orders/order/"


def get_listed_rows(staff, url=ORDERS, **query):
    return list(staff.get(url, query or None).context["cl"].result_list)


def test_search_finds_order_by_number_buyer_or_payment_reference(manager, make_sale, make_paid_order):
    sale = make_sale()
    order, _other = make_paid_order(sale), make_paid_order(sale)
    payment, buyer = order.payments.get(), order.buyer
    for term in (
        order.number,
        f"#{order.number[:8].upper()}",
        buyer.email.upper(),
        buyer.username,
        f" {payment.reference} ",
    ):
        assert get_listed_rows(manager, q=term) == [order], term
        assert get_listed_rows(manager, "/admin/orders/payment/", q=term) == [payment], term
    for term in "%", "nobody@example.com", "'; --", "订单":
        assert get_listed_rows(manager, q=term) == []
    assert get_listed_rows(manager, "/admin/auth/user/", q=buyer.email) == [buyer]


@pytest.mark.parametrize("max_matches", [1, 1000])
def test_orders_are_filtered_by_status_and_sale(
    manager, make_sale, make_order, make_paid_order, monkeypatch, max_matches
):
    monkeypatch.setattr("seckill.admin.orders.MAX_SEARCH_RESULTS", max_matches)
    sale = make_sale()
    pending, paid, other_sale_order = make_order(sale), make_paid_order(sale), make_order(make_sale())
    assert get_listed_rows(manager, status="pending") == [other_sale_order, pending]
    assert get_listed_rows(manager, status="paid") == [paid]
    assert get_listed_rows(manager, status="pending", sale=sale.slug) == [pending]
    assert get_listed_rows(manager, sale="no-such-sale") == []


def test_ledger_is_filtered_by_reason(manager, make_sale, make_order):
    make_order(make_sale(units=10))
    for reason, change in ("offered", 10), ("ordered", -1):
        assert [
            entry.change for entry in get_listed_rows(manager, "/admin/inventory/ledgerentry/", reason=reason)
        ] == [change]


def test_new_orders_do_not_shift_page_boundaries(manager, make_sale, make_order, monkeypatch):
    monkeypatch.setattr(KeysetPaginatedAdmin, "list_per_page", 2)
    sale = make_sale()
    orders = [make_order(sale) for _ in range(4)]
    older_url = re.search(r'href="([^"]*)" rel="next"', manager.get(ORDERS).text)[1]
    make_order(sale)
    page = manager.get(ORDERS + unescape(older_url))
    assert page.context["cl"].result_list == [orders[1], orders[0]]
    # There is no older page, and the filter and search links omit the cursor.
    assert not re.search(r'href="\?[^"]*id__lt|name="id__lt', page.text)


@pytest.mark.parametrize(
    "page",
    [
        "",
        "orders/order/",
        "orders/payment/",
        "inventory/ledgerentry/",
        "auth/user/",
        "inventory/sale/{}/live/",
    ],
)
def test_query_count_is_constant_and_no_query_aggregates_unbounded_rows(
    page, manager, make_sale, make_paid_order
):
    sale = make_paid_order(make_sale()).sale

    def capture_queries():
        manager.get(f"/admin/{page.format(sale.pk)}", {"q": ""})
        with CaptureQueriesContext(connection) as captured:
            manager.get_text(f"/admin/{page.format(sale.pk)}")
        return [query["sql"] for query in captured]

    initial_queries = capture_queries()
    for other in (sale, sale, make_sale(), make_sale()):
        make_paid_order(other)
    assert len(capture_queries()) == len(initial_queries)
    unbounded = [
        sql for sql in initial_queries if "LIMIT 501" not in sql
    ]  # Excludes the sum of the first 500 orders.
    assert not [sql for sql in unbounded if re.search(r"COUNT\(|SUM\(|LIKE|BEGIN", sql)]


def test_order_list_shows_total_of_all_matching_pages(manager, make_sale, make_order, monkeypatch):
    monkeypatch.setattr(KeysetPaginatedAdmin, "list_per_page", 2)
    monkeypatch.setattr("seckill.admin.lists.MAX_COUNTED_ROWS", 3)
    sale = make_sale()
    orders = [make_order(sale) for _ in range(3)]
    other_sale = make_order(make_sale()).sale
    assert "Total: 1 " in manager.get_text(ORDERS, sale=other_sale.slug)
    assert "Total: 3 " in manager.get_text(ORDERS, sale=sale.slug)
    assert "Total: 3 " in manager.get_text(ORDERS, sale=sale.slug, id__lt=orders[1].pk)
    assert "Total: more than 3." in manager.get_text(ORDERS)
    assert "Total: 4 " in manager.get_text(ORDERS + manager.get(ORDERS).context["cl"].count_all_url)
