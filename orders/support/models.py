"""The rows that an erasure adds."""

from django.contrib.auth.models import User
from django.db import models
from django.utils import timezone


class Erasure(models.Model):
    """Marks `buyer` as anonymized. The user row remains, because orders reference it."""

    buyer = models.OneToOneField(User, models.CASCADE, primary_key=True, related_name="erasure")
    erased_at = models.DateTimeField(default=timezone.now)
    by = models.CharField(max_length=150, blank=True)  # Empty if the buyer erased the account.
    reason = models.TextField(blank=True)

    class Meta:
        default_permissions = ()
        permissions = [("export_buyer", "Can export a buyer's data"), ("erase_buyer", "Can erase a buyer")]

    def __str__(self) -> str:
        return str(self.buyer_id)


class ErasedAddress(models.Model):
    """The HMAC of an erased e-mail address, stored only while its orders count toward a sale's limit."""

    buyer = models.ForeignKey(User, models.CASCADE, related_name="+")
    digest = models.CharField(max_length=64, db_index=True)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.digest
