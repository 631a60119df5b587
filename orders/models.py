"""Orders and their related rows: delivery details, shipments, payments and queued mail."""

import uuid
from decimal import Decimal

from django.contrib.auth.models import User
from django.core.validators import MinValueValidator
from django.db import models
from django.db.models import Q
from django.urls import reverse
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from inventory.models import MAX_VARIANT_NAME_LENGTH, Sale
from inventory.money import get_default_currency


class OrderStatus(models.TextChoices):
    PENDING = "pending", _("waiting for payment")
    PAID = "paid", _("paid")
    EXPIRED = "expired", _("expired")
    CANCELLED = "cancelled", _("cancelled")
    REFUNDED = "refunded", _("refunded")


ACTIVE_STATUSES = (OrderStatus.PENDING, OrderStatus.PAID)  # These count toward the buyer's limit.
UNPAID = Q(ended_at=None, paid_at=None)  # Pending, as the condition of the index `orders_to_expire`.


def format_reference(number: str) -> str:
    """Return the short form of `number` for transfers and calls: its first 12 digits, as 1A2B-3C4D-5E6F."""
    return f"{number[:4]}-{number[4:8]}-{number[8:12]}".upper()


class Order(models.Model):
    number = models.CharField(_("number"), max_length=32)
    sale = models.ForeignKey(
        Sale, models.PROTECT, related_name="orders", db_index=False, verbose_name=_("sale")
    )
    buyer = models.ForeignKey(
        User, models.PROTECT, related_name="orders", db_index=False, verbose_name=_("buyer")
    )
    sku = models.CharField(_("SKU"), max_length=64, db_default="")  # Copied from the product at purchase.
    variant = models.CharField(_("variant"), max_length=MAX_VARIANT_NAME_LENGTH, blank=True, db_default="")
    quantity = models.IntegerField(_("quantity"))
    unit_price = models.DecimalField(_("unit price"), max_digits=12, decimal_places=2)
    # Set with the address's country while the order is pending, and constant afterwards.
    shipping_fee = models.DecimalField(
        _("shipping fee"), max_digits=12, decimal_places=2, default=0, db_default=0
    )
    currency = models.CharField(_("currency"), max_length=3)
    status = models.CharField(_("status"), max_length=10, choices=OrderStatus, default=OrderStatus.PENDING)
    placed_at = models.DateTimeField(_("placed at"), default=timezone.now)
    pay_by = models.DateTimeField(_("pay by"))
    paid_at = models.DateTimeField(_("paid at"), null=True, blank=True)
    ended_at = models.DateTimeField(_("ended at"), null=True, blank=True)
    units_returned = models.BooleanField(_("units returned"), default=False)

    class Meta:
        verbose_name = _("order")
        verbose_name_plural = _("orders")
        permissions = [
            ("cancel_order", "Can cancel order"),
            ("pay_order", "Can record a payment for order"),
            ("refund_order", "Can refund order"),
            ("export_order", "Can export order"),
            ("ship_order", "Can mark order as shipped"),
        ]
        indexes = [
            models.Index(name="orders_of_a_buyer", fields=["buyer", "sale"]),
            models.Index(name="orders_of_a_sale", fields=["sale", "id"]),
            # For the admin's filter. A new order is pending, so a purchase never writes to it.
            models.Index(
                name="orders_by_status", fields=["status", "id", "sale"], condition=~Q(status="pending")
            ),
            models.Index(name="orders_to_expire", fields=["pay_by"], condition=UNPAID),
        ]
        constraints = [
            models.UniqueConstraint(name="order_number_is_unique", fields=["number"]),
            models.CheckConstraint(
                name="order_has_units_and_price", condition=Q(quantity__gt=0, unit_price__gte=0)
            ),
            models.CheckConstraint(
                name="order_status_fits_its_history",
                condition=Q(status="pending", paid_at=None, ended_at=None, units_returned=False)
                | Q(status="paid", paid_at__isnull=False, ended_at=None, units_returned=False)
                | Q(
                    status__in=["expired", "cancelled"],
                    paid_at=None,
                    ended_at__isnull=False,
                    units_returned=True,
                )
                | Q(status="refunded", paid_at__isnull=False, ended_at__isnull=False),
            ),
        ]

    def __str__(self) -> str:
        return self.number

    def get_absolute_url(self) -> str:
        return reverse("order", args=[self.number])

    @property
    def reference(self) -> str:
        return format_reference(self.number)

    @property
    def item_name(self) -> str:
        """The product's name on one line, with the variant if there is one."""
        name = " ".join(self.sale.product.name.split())
        return f"{name} ({self.variant})" if self.variant else name

    @property
    def subtotal(self) -> Decimal:
        return self.unit_price * self.quantity

    @property
    def total(self) -> Decimal:
        return self.subtotal + self.shipping_fee

    @property
    def total_cents(self) -> int:
        return int(self.total * 100)


class Delivery(models.Model):
    order = models.OneToOneField(Order, models.CASCADE, primary_key=True, verbose_name=_("order"))
    name = models.CharField(_("recipient"), max_length=200)
    # The street lines. In a row with an empty `country`, which predates that field, the whole address.
    address = models.TextField(_("address"), max_length=1000)
    city = models.CharField(_("city"), max_length=100, blank=True, db_default="")
    region = models.CharField(_("region"), max_length=100, blank=True, db_default="")
    postal_code = models.CharField(_("postcode"), max_length=20, blank=True, db_default="")
    country = models.CharField(_("country"), max_length=2, blank=True, db_default="")  # ISO 3166-1 alpha-2.
    phone = models.CharField(_("phone"), max_length=40, blank=True)

    class Meta:
        verbose_name = verbose_name_plural = _("delivery details")

    def __str__(self) -> str:
        return self.name


class AddressChange(models.Model):
    """One replacement of an order's delivery details."""

    order = models.ForeignKey(Order, models.CASCADE, related_name="address_changes", verbose_name=_("order"))
    changed_at = models.DateTimeField(_("changed at"), default=timezone.now)
    by = models.CharField(
        _("changed by"), max_length=150, blank=True
    )  # A staff user name; empty for the buyer.
    previous = models.TextField(_("previous details"))

    class Meta:
        verbose_name = _("address change")
        verbose_name_plural = _("address changes")
        default_permissions = ()
        ordering = ["pk"]

    def __str__(self) -> str:
        return f"{self.changed_at:%Y-%m-%d}"


class Shipment(models.Model):
    """An order is shipped if it has this row. Its `status` stays `paid`."""

    order = models.OneToOneField(Order, models.CASCADE, primary_key=True, verbose_name=_("order"))
    carrier = models.CharField(_("carrier"), max_length=100)
    tracking = models.CharField(_("tracking number"), max_length=100, blank=True)
    shipped_at = models.DateTimeField(_("shipped at"), default=timezone.now)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return f"{self.carrier} {self.tracking}".strip()


class ShippingRate(models.Model):
    """A destination and its flat fee for each order. With no rows, the shop ships anywhere at no fee."""

    OTHER_COUNTRIES = "*"  # As `country`: every country that has no row of its own.

    country = models.CharField(_("country"), max_length=2)
    fee = models.DecimalField(_("fee"), max_digits=12, decimal_places=2, validators=[MinValueValidator(0)])
    currency = models.CharField(_("currency"), max_length=3, default=get_default_currency)

    class Meta:
        verbose_name = _("shipping rate")
        verbose_name_plural = _("shipping rates")
        constraints = [
            models.UniqueConstraint(name="one_rate_per_country_and_currency", fields=["country", "currency"]),
            models.CheckConstraint(name="shipping_fee_is_not_negative", condition=Q(fee__gte=0)),
        ]

    def __str__(self) -> str:
        return f"{self.country}: {self.fee} {self.currency}"


class PaymentState(models.TextChoices):
    STARTED = "started", _("started")
    ABANDONED = "abandoned", _("abandoned")
    COUNTED = "counted", _("received")
    REFUND_DUE = "refund_due", _("refund due")
    REFUNDED = "refunded", _("refunded")


class RefundCause(models.TextChoices):
    LATE = "late", _("It arrived after the order had ended.")
    DOUBLE = "double", _("The order was already paid.")
    WRONG_AMOUNT = "wrong_amount", _("It was not the order's amount or currency.")
    STAFF = "staff", _("The shop refunded the order.")
    DISPUTE = "dispute", _("The bank reversed the payment after a dispute.")


class Payment(models.Model):
    """One attempt to pay an order, and its refund if there is one."""

    # Sent to the provider as the client reference and the idempotency key.
    key = models.UUIDField(default=uuid.uuid4, unique=True, editable=False)
    order = models.ForeignKey(Order, models.PROTECT, related_name="payments", verbose_name=_("order"))
    provider = models.CharField(_("provider"), max_length=16)
    reference = models.CharField(_("reference"), max_length=255, blank=True, db_index=True)
    amount = models.DecimalField(_("amount"), max_digits=17, decimal_places=2)
    currency = models.CharField(_("currency"), max_length=3)
    state = models.CharField(_("state"), max_length=10, choices=PaymentState, default=PaymentState.STARTED)
    started_at = models.DateTimeField(_("started at"), default=timezone.now)
    received_at = models.DateTimeField(_("received at"), null=True, blank=True)
    refund_cause = models.CharField(_("cause of refund"), max_length=12, choices=RefundCause, blank=True)
    refunded_at = models.DateTimeField(_("refunded at"), null=True, blank=True)
    refunded_amount = models.DecimalField(
        _("amount refunded"), max_digits=17, decimal_places=2, default=0, db_default=0
    )
    refunded_manually = models.BooleanField(_("refunded by hand"), default=False, db_default=False)
    # Until then a started payment keeps its overdue order from expiring. Set by the expiry task.
    grace_ends_at = models.DateTimeField(null=True, editable=False)
    # When reconciliation next queries the provider. NULL: no query is scheduled.
    follow_up_at = models.DateTimeField(_("next follow-up"), null=True, blank=True)
    follow_ups = models.IntegerField(_("follow-ups"), default=0)
    last_error = models.TextField(_("last error"), blank=True)

    class Meta:
        verbose_name = _("payment")
        verbose_name_plural = _("payments")
        indexes = [
            models.Index(
                name="payments_to_follow_up", fields=["follow_up_at"], condition=Q(follow_up_at__isnull=False)
            ),
            models.Index(name="payments_with_errors", fields=["id"], condition=~Q(last_error="")),
            models.Index(name="refunds_due", fields=["id"], condition=Q(state="refund_due")),
        ]
        constraints = [
            models.UniqueConstraint(
                name="one_payment_counts_for_an_order", fields=["order"], condition=Q(state="counted")
            ),
            models.UniqueConstraint(
                name="payment_is_recorded_once",
                fields=["order", "provider", "reference"],
                condition=~Q(reference=""),
            ),
            models.CheckConstraint(name="payment_state_is_known", condition=Q(state__in=PaymentState.values)),
        ]

    def __str__(self) -> str:
        return f"{self.provider} {self.reference or self.key}"


class EmailTopic(models.TextChoices):
    PLACED = "placed"
    PAID = "paid"
    EXPIRED = "expired"
    CANCELLED = "cancelled"
    REFUNDED = "refunded"
    REFUND_FAILED = "refund_failed"
    SHIPPED = "shipped"


class OutboxEmail(models.Model):
    """A queued mail, inserted in the transaction of the change that it reports and deleted once sent."""

    # No constraint: PostgreSQL plans its check once, as a scan of all orders if there are few, and a
    # shop's first sale would then slow down with every order.
    order = models.ForeignKey(Order, models.CASCADE, related_name="notices", db_constraint=False)
    payment = models.ForeignKey(Payment, models.CASCADE, null=True, db_index=False)
    topic = models.CharField(max_length=16, choices=EmailTopic)
    send_at = models.DateTimeField(default=timezone.now, db_index=True)
    tries = models.IntegerField(default=0)

    def __str__(self) -> str:
        return f"{self.topic} {self.order_id}"


class PassRevocation(models.Model):
    """The random part of an account's pass nonce, replaced at each revocation. See `orders.nonces`."""

    buyer = models.OneToOneField(User, models.CASCADE, primary_key=True, related_name="+")
    salt = models.CharField(max_length=32)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return str(self.buyer_id)


class MailLanguage(models.Model):
    """The language in which a buyer last signed in, or which they last chose."""

    buyer = models.OneToOneField(User, models.CASCADE, primary_key=True, related_name="+")
    code = models.CharField(max_length=16)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.code
