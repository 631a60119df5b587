"""The shop's single row of settings, each version of its terms, and each buyer's acceptance."""

from typing import Any

from django.contrib.auth.models import User
from django.core.validators import RegexValidator
from django.db import models, transaction
from django.db.models import Q
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

SETTINGS_ID = 1
DEFAULT_NAME = "Seckill"
DEFAULT_ACCENT_COLOR = "#cf3217"  # The value of --accent in base.css.
MAX_DOCUMENT_LENGTH = 50_000


class TermsVersion(models.Model):
    """A text that was published as the terms. It never changes, and a newer one has a greater id."""

    text = models.TextField()
    published_at = models.DateTimeField(default=timezone.now)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return str(self.pk)


class TermsAcceptance(models.Model):
    buyer = models.ForeignKey(User, models.CASCADE, related_name="terms_acceptances", db_index=False)
    version = models.ForeignKey(TermsVersion, models.PROTECT, related_name="acceptances", db_index=False)
    accepted_at = models.DateTimeField(default=timezone.now)

    class Meta:
        default_permissions = ()
        constraints = [models.UniqueConstraint(name="terms_are_accepted_once", fields=["buyer", "version"])]

    def __str__(self) -> str:
        return f"{self.buyer_id} {self.version_id}"


class ShopSettings(models.Model):
    id = models.SmallIntegerField(primary_key=True, default=SETTINGS_ID, editable=False)
    name = models.CharField(_("name"), max_length=60, default=DEFAULT_NAME)
    logo = models.ImageField(_("logo"), upload_to="shop/", blank=True)
    accent_color = models.CharField(
        _("accent colour"),
        max_length=7,
        default=DEFAULT_ACCENT_COLOR,
        validators=[RegexValidator(r"\A#[0-9a-fA-F]{6}\Z", _("Give a colour such as #1a56db."))],
    )
    contact_email = models.EmailField(_("e-mail address"), blank=True)
    contact_phone = models.CharField(_("phone"), max_length=40, blank=True)
    contact_details = models.TextField(_("address and other details"), max_length=1000, blank=True)
    payment_instructions = models.TextField(_("payment instructions"), max_length=2000, blank=True)
    terms = models.TextField(_("terms"), max_length=MAX_DOCUMENT_LENGTH, blank=True)
    privacy_policy = models.TextField(_("privacy policy"), max_length=MAX_DOCUMENT_LENGTH, blank=True)
    terms_version = models.ForeignKey(
        TermsVersion, models.PROTECT, null=True, editable=False, related_name="+", db_index=False
    )
    updated_at = models.DateTimeField(auto_now=True)

    class Meta:
        verbose_name = verbose_name_plural = _("shop settings")
        default_permissions = ("view", "change")
        constraints = [models.CheckConstraint(name="shop_has_one_settings_row", condition=Q(id=SETTINGS_ID))]

    def __str__(self) -> str:
        return self.name

    @property
    def has_default_name(self) -> bool:
        return self.name == DEFAULT_NAME

    @property
    def has_custom_accent(self) -> bool:
        return self.accent_color.lower() != DEFAULT_ACCENT_COLOR

    @property
    def has_contact(self) -> bool:
        return bool(self.contact_email or self.contact_phone or self.contact_details)


def load_shop_settings() -> ShopSettings:
    """Return the stored row, or the defaults until the owner first saves it."""
    return ShopSettings.objects.first() or ShopSettings()


@transaction.atomic
def update_shop_settings(**changes: Any) -> ShopSettings:
    """Change only the fields in `changes`. A change to `terms` other than in white space is a new version."""
    shop, _created = ShopSettings.objects.select_for_update().get_or_create(pk=SETTINGS_ID)
    previous_words = shop.terms.split()
    for name, value in changes.items():
        setattr(shop, name, value)
    if (words := shop.terms.split()) != previous_words:
        shop.terms_version = TermsVersion.objects.create(text=shop.terms) if words else None
    shop.save()
    return shop
