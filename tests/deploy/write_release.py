"""Store a database of each kind as this release writes it: `python -m tests.deploy.write_release`.

Run it once for each release. Never rewrite a published release's backups: they test later migrations.
"""

import shutil
import tomllib
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

from loadtest.harness.environment import create_temporary_environment
from tests.deploy.commands import run_seckill

RELEASES = Path(__file__).with_name("releases")
PASSWORD = "a stored password"
BUYERS = ["paid", "pending", "expired", "cancelled", "refunded"]  # Each is named for their order's status.


def create_sample_data():
    """Create one order in each status. Runs under `seckill shell`."""
    from django.contrib.auth.models import User

    from inventory.models import Product, Sale
    from inventory.sales import create_sales
    from inventory.stock import restock
    from orders import lifecycle
    from orders.checkout.purchase import place_orders
    from orders.models import Delivery, Order
    from orders.outcomes import PurchaseAttempt
    from orders.payments.transitions import record_received_payment

    window = {"opens_at": datetime(2020, 1, 1, tzinfo=UTC), "closes_at": datetime(2100, 1, 1, tzinfo=UTC)}
    sale = Sale(
        slug="kettle", product=Product.objects.create(sku="k-1", name="水壶"), price="29.90", **window
    )
    create_sales([(sale, 4)])
    restock(sale, 1, note="Found one more")
    for name in BUYERS:
        buyer = User.objects.create_user(name, f"{name}@example.com", PASSWORD)
        place_orders(sale, [PurchaseAttempt.from_key(sale.pk, buyer.pk, b"stored-key", 1)])
    orders = {order.buyer.username: order for order in Order.objects.all()}
    Delivery.objects.create(order=orders["paid"], name="王小明", address="1 Main Street")
    lifecycle.expire_sale_orders(sale, {orders["expired"].number: orders["expired"].pk})
    lifecycle.cancel_pending_order(orders["cancelled"])
    for name in ("paid", "refunded", "expired"):
        payment = orders[name].payments.create(provider="demo", amount=Decimal("29.90"), currency="USD")
        record_received_payment(payment, payment.amount, payment.currency, f"demo-{name}")
    lifecycle.refund_paid_order(orders["refunded"], restock=True)


if __name__ == "__main__":
    root = Path(__file__).parents[2]
    directory = RELEASES / tomllib.loads((root / "pyproject.toml").read_text())["project"]["version"]
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir(parents=True)
    for kind in ("sqlite", "postgresql"):
        with create_temporary_environment(postgresql=kind == "postgresql") as shop:
            shop |= {"SECKILL_SECRET_KEY": "not stored", "PYTHONPATH": str(root)}
            run_seckill(shop, "migrate")
            script = "from tests.deploy import write_release; write_release.create_sample_data()"
            run_seckill(shop, "shell", "-c", script)
            run_seckill(shop, "backup", directory / kind)
