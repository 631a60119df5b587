"""Each process's copy of the shop settings, so that a page or a mail does not query them."""

import math
import time
from typing import cast

from django.apps import apps

from orders.shop.apps import ShopConfig
from orders.shop.models import ShopSettings, load_shop_settings

TTL_SECONDS = 1


class SettingsCache:
    def __init__(self) -> None:
        self.last_loaded: ShopSettings | None = None  # Kept after `expires_at`, for the error pages.
        self.expires_at = -math.inf

    def get_or_load(self) -> ShopSettings:
        if self.last_loaded is None or time.monotonic() >= self.expires_at:
            self.expires_at, self.last_loaded = time.monotonic() + TTL_SECONDS, load_shop_settings()
        return self.last_loaded

    def invalidate(self) -> None:
        self.expires_at = -math.inf


def get_settings_cache() -> SettingsCache:
    return cast(ShopConfig, apps.get_app_config("shop")).settings_cache


def get_shop_settings() -> ShopSettings:
    """Return settings that are at most TTL_SECONDS old. Threads share the object: do not modify it."""
    return get_settings_cache().get_or_load()
