from django.utils import timezone

from inventory.models import Stock
from orders.models import Order
from seckill.ops.bootstrap import create_demo_sales


def test_demo_creates_open_upcoming_and_sold_out_sales_with_pictures(client, db):
    create_demo_sales()
    create_demo_sales()
    stocks = Stock.objects.order_by("pk")
    assert [stock.get_state(timezone.now()) for stock in stocks] == ["open", "upcoming", "sold_out", "open"]
    assert [stock.sale.variants.count() for stock in stocks] == [1, 1, 1, 8]
    assert list(Order.objects.values_list("status", "payments__state")) == [("paid", "counted")] * 3
    for stock in stocks:
        assert client.get(stock.sale.product.picture.url).getvalue().startswith(b"<svg")
