"""Payment by transfer: the owner's instructions, which staff complete by recording the payment."""

from django.conf import settings

from orders.models import Order
from orders.shop.cache import get_shop_settings
from orders.shop.terms import must_accept_before_paying

SUGGESTED_PAY_WITHIN_SECONDS = 3 * 24 * 3600  # A transfer sent on a Friday arrives on Monday.


def get_payment_instructions(order: Order) -> str:
    """Return "" if the shop has none, or if the buyer must not transfer money for `order`."""
    instructions = get_shop_settings().payment_instructions
    return (
        "" if not instructions or order.sale.rehearsal or must_accept_before_paying(order) else instructions
    )


def has_online_provider() -> bool:
    return bool(settings.STRIPE_SECRET_KEY or settings.SECKILL_DEMO)
