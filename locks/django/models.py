from django.db import models
from django.utils.translation import gettext_lazy as _


class Cause(models.TextChoices):
    """Except for FORCED, these are the values of `Holder.stale`."""

    FORCED = "forced", _("Released by force")
    NO_EXPIRY = "no_expiry", _("It has no expiry")
    SILENT = "silent", _("No sign of life for twice its lease")
    TOO_LONG = "too_long", _("Past its longest hold")


class Removal(models.Model):
    """The audit record of a lock that `force_release` or `sweep` removed."""

    at = models.DateTimeField(_("time"), auto_now_add=True)
    name = models.TextField(_("lock"))
    holder = models.TextField(_("holder"))
    cause = models.CharField(_("cause"), max_length=16, choices=Cause)
    by = models.TextField(_("by"), blank=True)

    class Meta:
        verbose_name = _("removed lock")
        verbose_name_plural = _("removed locks")
        default_permissions = ["view"]

    def __str__(self) -> str:
        return f"{self.name} ({self.holder}): {self.get_cause_display()}"


class HeldLock(Removal):
    """Provides the permissions and the admin entry of the held-lock list. It queries no table."""

    class Meta:
        proxy = True
        verbose_name = _("held lock")
        verbose_name_plural = _("held locks")
        default_permissions = ["view"]
        permissions = [("force_release", _("Can release a lock by force"))]
