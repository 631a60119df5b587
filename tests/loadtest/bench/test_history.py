from collections import Counter

from inventory.models import Sale
from loadtest.bench.history import store_history
from orders.reports.audit import audit_sales


def test_store_history_inserts_all_orders_and_passes_audit(make_sale, make_buyer):
    sale, buyers = make_sale(units=200, limit_per_buyer=50), [make_buyer().pk for _ in range(3)]

    store_history(sale, 101, range(buyers[0], buyers[-1] + 1))

    assert Counter(sale.orders.values_list("status", flat=True)) == {"paid": 51, "expired": 50}
    assert set(sale.orders.values_list("buyer", flat=True)) == set(buyers)
    assert audit_sales(Sale.objects.all()) == []
