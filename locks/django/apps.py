from django.apps import AppConfig
from django.core import checks
from django.core.exceptions import ImproperlyConfigured
from django.utils.translation import gettext_lazy as _

from locks.django.manager import get_lock_url


class LocksConfig(AppConfig):
    name = "locks.django"
    label = "locks"
    verbose_name = _("Locks")
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        checks.register(check_lock_url)


def check_lock_url(**kwargs: object) -> list[checks.CheckMessage]:
    try:
        get_lock_url()
    except ImproperlyConfigured as error:
        return [checks.Error(str(error), id="locks.E001")]
    return []
