"""Idempotent start-up: apply migrations, create the first superuser and, in demo mode, the demo sales."""

import secrets
from datetime import timedelta
from decimal import Decimal
from pathlib import Path

from django.contrib.auth.models import User
from django.core.files.base import ContentFile
from django.core.management import call_command
from django.db import transaction
from django.utils import timezone

from inventory.models import Product, Sale
from inventory.sales import VariantValues, create_sales
from locks.django.manager import shared_manager
from orders.checkout.purchase import place_orders
from orders.outcomes import PurchaseAttempt
from orders.payments.transitions import record_received_payment
from seckill.ops.backups import finish_pending_restore

PICTURE_DIRECTORY = Path(__file__).parent / "demo_pictures"
DESCRIPTIONS = {
    "kettle": "A slow, exact pour for filter coffee. Matte steel with a walnut handle; holds 0.9 litres.",
    "headphones": "Closed-back and wireless, with soft cushions and 40 hours between charges.",
    "sneakers": "Cotton canvas on a natural rubber sole. European sizes; they run true to size.",
    "lamp": "An enamel shade on a jointed brass arm, for warm light just where you want it.",
}
DEMO_UNITS_BY_SIZE = {37: 3, 38: 6, 39: 8, 40: 10, 41: 10, 42: 8, 43: 1, 44: 0}


def prepare_shop(*, demo: bool) -> None:
    call_command("migrate", verbosity=0)
    finish_pending_restore()
    with shared_manager().hold("first-start"):  # Also verifies that the lock server is reachable.
        if not User.objects.filter(is_superuser=True).exists():
            password = secrets.token_urlsafe(12)
            User.objects.create_superuser("admin", password=password)
            print(f"Made the user admin, with the password {password}")
            print("It is shown only once; `seckill changepassword admin` sets another.", flush=True)
        if demo:
            create_demo_sales()


def create_demo_sales() -> None:
    """Create an open sale, one that opens in two minutes, one that is sold out, and one with sizes."""
    if Product.objects.exists():
        return
    with transaction.atomic():
        create_demo_sale("kettle", "Gooseneck kettle", 29, 79, units=100, opens_in_minutes=-5)
        create_demo_sale("headphones", "Studio headphones", 59, 199, units=20, opens_in_minutes=2)
        lamp = create_demo_sale("lamp", "Desk lamp", 19, 65, units=3, opens_in_minutes=-60)
        sizes = [
            VariantValues(str(size), f"demo-sneakers-{size}", units)
            for size, units in DEMO_UNITS_BY_SIZE.items()
        ]
        create_demo_sale("sneakers", "Canvas sneakers", 39, 95, units=sizes, opens_in_minutes=-4)
    # Use the real checkout and payment code, so that the audit passes.
    buyers = [User.objects.create_user(f"demo:{number}") for number in range(1, lamp.stock.units + 1)]
    place_orders(lamp, [PurchaseAttempt.from_key(lamp.pk, buyer.pk, b"demo", 1) for buyer in buyers])
    for order in lamp.orders.all():
        payment = order.payments.create(provider="demo", amount=order.total, currency=order.currency)
        record_received_payment(payment, payment.amount, payment.currency, f"demo-{payment.pk}")


def create_demo_sale(
    slug: str,
    name: str,
    price: int,
    usual_price: int,
    *,
    units: int | list[VariantValues],
    opens_in_minutes: int,
) -> Sale:
    product = Product.objects.create(
        sku=f"demo-{slug}",
        name=name,
        description=DESCRIPTIONS[slug],
        usual_price=Decimal(usual_price),
        picture=ContentFile((PICTURE_DIRECTORY / f"{slug}.svg").read_bytes(), f"{slug}.svg"),
    )
    opens_at = timezone.now() + timedelta(minutes=opens_in_minutes)
    closes_at = opens_at + timedelta(days=30)
    sale = Sale(slug=slug, product=product, price=Decimal(price), opens_at=opens_at, closes_at=closes_at)
    create_sales([(sale, units)], by="demo")
    return sale
