from decimal import Decimal

import pytest

from tests.orders.payments.conftest import reconcile_now, stripe  # noqa: F401
from tests.seckill.admin.conftest import make_staff, manager  # noqa: F401
from tests.seckill.storefront.conftest import open_page, sign_in  # noqa: F401


@pytest.fixture
def rates(db):
    from orders.models import ShippingRate

    for country, fee in {"US": "5", "CA": "5", "DE": "12.50", "CN": "0"}.items():
        ShippingRate.objects.create(country=country, fee=Decimal(fee))


@pytest.fixture
def order(client, make_sale, make_order):
    """A pending order of 2 units at 9.90, whose buyer is signed in on `client`."""
    order = make_order(make_sale({"S": 5, "M": 5}, limit_per_buyer=4), quantity=2, variant="M")
    client.force_login(order.buyer)
    return order


@pytest.fixture
def post_address(client):
    """Submit the order page's form, as rendered for the stored details."""
    from orders.fulfillment.delivery import hash_details, read_delivery

    def post_form(order, country="US", **fields):
        address = {
            "name": "Ada",
            "address": "1 Main St",
            "city": "Salem",
            "region": "MA",
            "postal_code": "01970",
        }
        form = {**address, "country": country, "version": hash_details(read_delivery(order)), **fields}
        response = client.post(order.get_absolute_url(), form)
        order.refresh_from_db()
        return response

    return post_form


@pytest.fixture
def paid_order(order, post_address):
    from orders.payments.staff import record_payment

    post_address(order)
    record_payment(order, "transfer")
    order.refresh_from_db()
    return order
