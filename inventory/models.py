"""Products, the sales that offer them, and each sale's stock and ledger."""

from datetime import datetime
from decimal import Decimal

from django.core.exceptions import ValidationError
from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models
from django.db.models import F, Q
from django.urls import reverse
from django.utils import timezone
from django.utils.functional import cached_property
from django.utils.translation import gettext_lazy as _

from inventory.money import get_default_currency, validate_amount, validate_price

MAX_UNITS = 1_000_000_000
MAX_UNITS_PER_BUYER = 10_000
MAX_VARIANTS = 200
MAX_VARIANT_NAME_LENGTH = 64
MAX_PAYMENT_SECONDS = 30 * 24 * 3600


def validate_letter_case(instance: models.Model, field_name: str) -> None:
    """Reject a new value of `field_name` that differs from another row's only in letter case."""
    key, rows = getattr(instance, field_name), type(instance)._default_manager
    similar = list(rows.filter(**{f"{field_name}__iexact": key}).values_list("pk", field_name))
    others = [value for pk, value in similar if pk != instance.pk]
    if others and all(value != key for _pk, value in similar):
        message = _("%(key)r differs from %(other)r only in letter case.") % {"key": key, "other": others[0]}
        raise ValidationError({field_name: message})


class Product(models.Model):
    sku = models.CharField(_("SKU"), max_length=64, unique=True)
    name = models.CharField(_("name"), max_length=200)
    description = models.TextField(_("description"), blank=True, max_length=5000)
    picture = models.ImageField(_("picture"), upload_to="products/", blank=True)
    usual_price = models.DecimalField(
        _("usual price"), max_digits=12, decimal_places=2, null=True, blank=True, validators=[validate_amount]
    )

    class Meta:
        verbose_name = _("product")
        verbose_name_plural = _("products")
        constraints = [models.CheckConstraint(name="usual_price_is_positive", condition=Q(usual_price__gt=0))]

    def __str__(self) -> str:
        return self.name

    def clean(self) -> None:
        validate_letter_case(self, "sku")


class Sale(models.Model):
    """An offer of one product. Its units are counted in `Stock`, which no form saves."""

    slug = models.SlugField(_("slug"), max_length=64, unique=True)
    product = models.ForeignKey(Product, models.PROTECT, related_name="sales", verbose_name=_("product"))
    price = models.DecimalField(_("price"), max_digits=12, decimal_places=2)
    # Stored, so that a later change of SECKILL_CURRENCY does not change the meaning of `price`.
    currency = models.CharField(_("currency"), max_length=3, default=get_default_currency, editable=False)
    opens_at = models.DateTimeField(_("opens at"))
    closes_at = models.DateTimeField(_("closes at"), db_index=True)
    limit_per_buyer = models.PositiveIntegerField(
        _("limit per buyer"),
        default=1,
        validators=[MinValueValidator(1), MaxValueValidator(MAX_UNITS_PER_BUYER)],
    )
    pay_within_seconds = models.PositiveIntegerField(
        _("seconds to pay"),
        default=600,
        validators=[MinValueValidator(1), MaxValueValidator(MAX_PAYMENT_SECONDS)],
    )
    published = models.BooleanField(_("published"), default=True, help_text=_("Only staff see a draft."))
    requires_delivery = models.BooleanField(
        _("requires delivery"), default=True, help_text=_("Buyers give an address, and the order is shipped.")
    )
    rehearsal = models.BooleanField(
        _("rehearsal"), default=False, help_text=_("Unlisted; takes no real money and sends no mail.")
    )
    challenge = models.BooleanField(
        _("challenge"), default=False, help_text=_("Each browser solves a small puzzle before it may buy.")
    )
    waiting_room = models.BooleanField(
        _("waiting room"), default=False, help_text=_("Early arrivals are shuffled, then let in by turns.")
    )

    class Meta:
        verbose_name = _("sale")
        verbose_name_plural = _("sales")
        permissions = [
            ("steer_sale", "Can pause, resume, close and restock sale"),
            ("audit_sale", "Can audit sale"),
        ]
        constraints = [
            models.CheckConstraint(name="sale_price_is_not_negative", condition=Q(price__gte=Decimal(0))),
            models.CheckConstraint(
                name="sale_closes_after_it_opens",
                condition=Q(closes_at__gt=F("opens_at")),
                violation_error_message=_("A sale must close after it opens."),
            ),
            models.CheckConstraint(name="sale_limit_is_positive", condition=Q(limit_per_buyer__gt=0)),
            models.CheckConstraint(name="sale_gives_time_to_pay", condition=Q(pay_within_seconds__gt=0)),
        ]

    def __str__(self) -> str:
        return self.slug

    def get_absolute_url(self) -> str:
        return reverse("sale", args=[self.slug])

    @cached_property
    def variant_list(self) -> list["Variant"]:
        return list(self.variants.all())

    def clean(self) -> None:
        validate_letter_case(self, "slug")
        if self.price:  # 0 is a free sale. None means that the form's field is invalid.
            try:
                validate_price(self.price, self.currency)
            except ValidationError as error:
                raise ValidationError({"price": error}) from None


class SaleState(models.TextChoices):
    UPCOMING = "upcoming", _("upcoming")
    OPEN = "open", _("open")
    PAUSED = "paused", _("paused")
    ALL_HELD = "all_held", _("all held")
    SOLD_OUT = "sold_out", _("sold out")
    CLOSED = "closed", _("closed")


class Stock(models.Model):
    """A sale's totals over its variants, and its other runtime state. Only `inventory.stock` writes it."""

    sale = models.OneToOneField(Sale, models.CASCADE, primary_key=True, verbose_name=_("sale"))
    units = models.IntegerField(_("units"))
    available = models.IntegerField(_("available"))
    sold = models.IntegerField(_("sold"), default=0)
    # The total of the paid orders, in hundredths. Denormalised: the live page reads it every second.
    revenue_cents = models.BigIntegerField(default=0)
    paused = models.BooleanField(_("paused"), default=False)
    # Set by the first purchase that finds the sale closed. That increments the version, so an order
    # decided just before `closes_at` cannot commit after its own retry was rejected as closed.
    sealed = models.BooleanField(_("sealed"), default=False)
    # For optimistic concurrency control: incremented by every write that can change a purchase's outcome.
    version = models.BigIntegerField(_("version"), default=0)

    class Meta:
        verbose_name = verbose_name_plural = _("stock")
        constraints = [
            models.CheckConstraint(
                name="stock_is_never_negative", condition=Q(available__gte=0, sold__gte=0)
            ),
            models.CheckConstraint(
                name="stock_never_exceeds_units", condition=Q(units__gte=F("available") + F("sold"))
            ),
        ]

    def __str__(self) -> str:
        return f"{self.sale}: {self.available}/{self.units}"

    @property
    def held(self) -> int:
        """The number of units in pending orders."""
        return self.units - self.available - self.sold

    def get_state(self, now: datetime) -> SaleState:
        if self.sealed or now >= self.sale.closes_at:
            return SaleState.CLOSED
        if now < self.sale.opens_at:
            return SaleState.UPCOMING
        if self.paused:
            return SaleState.PAUSED
        if self.available:
            return SaleState.OPEN
        return SaleState.ALL_HELD if self.held else SaleState.SOLD_OUT


class Variant(models.Model):
    """The units of one size or colour in a sale. A plain sale has one variant, whose name is empty.

    Orders and ledger entries refer to a variant by name, which cannot change once the sale has opened.
    """

    sale = models.ForeignKey(
        Sale, models.CASCADE, related_name="variants", db_index=False, verbose_name=_("sale")
    )
    name = models.CharField(_("variant"), max_length=MAX_VARIANT_NAME_LENGTH, blank=True)
    sku = models.CharField(_("variant SKU"), max_length=64, blank=True)
    units = models.IntegerField(_("units"))
    available = models.IntegerField(_("available"))
    sold = models.IntegerField(_("sold"), default=0)

    class Meta:
        ordering = ["pk"]
        default_permissions = ()
        constraints = [
            models.UniqueConstraint(name="variant_name_is_unique_in_sale", fields=["sale", "name"]),
            models.CheckConstraint(
                name="variant_counts_are_within_units",
                condition=Q(available__gte=0, sold__gte=0, units__gte=F("available") + F("sold")),
            ),
        ]

    def __str__(self) -> str:
        return self.name

    @property
    def held(self) -> int:
        return self.units - self.available - self.sold


class LedgerReason(models.TextChoices):
    OFFERED = "offered", _("offered")
    RESTOCKED = "restocked", _("restocked")
    ORDERED = "ordered", _("ordered")
    EXPIRED = "expired", _("expired")
    CANCELLED = "cancelled", _("cancelled")
    REFUNDED = "refunded", _("refunded")
    PAUSED = "paused", _("paused")
    RESUMED = "resumed", _("resumed")
    EDITED = "edited", _("edited")
    CLOSED = "closed", _("closed")


class LedgerEntry(models.Model):
    """One change to a sale's stock row. The sum of a sale's `change` values equals `available`."""

    sale = models.ForeignKey(
        Sale, models.CASCADE, related_name="ledger", db_index=False, verbose_name=_("sale")
    )
    at = models.DateTimeField(_("time"), default=timezone.now)
    reason = models.CharField(_("reason"), max_length=16, choices=LedgerReason)
    variant = models.CharField(_("variant"), max_length=MAX_VARIANT_NAME_LENGTH, blank=True, db_default="")
    change = models.IntegerField(_("change"))
    by = models.CharField(_("by"), max_length=150, blank=True)
    note = models.TextField(_("note"), blank=True)
    key = models.UUIDField(null=True, editable=False)  # The submitted form's idempotency key.

    class Meta:
        verbose_name = _("ledger entry")
        verbose_name_plural = _("ledger")
        indexes = [
            models.Index(name="ledger_of_a_sale", fields=["sale", "id"]),
            # For the admin's filter. Partial, so that a purchase does not update it.
            models.Index(
                name="ledger_by_reason", fields=["reason", "id", "sale"], condition=~Q(reason="ordered")
            ),
        ]
        constraints = [
            models.UniqueConstraint(name="a_form_acts_once", fields=["key"], condition=Q(key__isnull=False))
        ]

    def __str__(self) -> str:
        return f"{self.change:+} {self.get_reason_display()}"
