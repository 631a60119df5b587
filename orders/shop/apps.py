from django.apps import AppConfig
from django.utils.translation import gettext_lazy as _


class ShopConfig(AppConfig):
    name = "orders.shop"
    verbose_name = _("Shop")

    def ready(self) -> None:
        from orders.shop.cache import SettingsCache

        self.settings_cache = SettingsCache()
