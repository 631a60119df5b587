from datetime import UTC, datetime
from decimal import Decimal

from django.utils import timezone, translation

from inventory.formatting import format_money, format_time
from seckill.storefront.templatetags.shop import compute_discount_percent, format_duration


def test_format_money_uses_currency_and_language(settings):
    settings.SECKILL_CURRENCY = "JPY"
    with translation.override("en"):
        assert (format_money(Decimal(1200)), format_money(Decimal("1234.50"), "CNY")) == (
            "¥1,200",
            "CN¥1,234.50",
        )
    with translation.override("zh-hans"):
        assert (format_money(Decimal(1200)), format_money(Decimal("1234.50"), "CNY")) == (
            "JP¥1,200",
            "¥1,234.50",
        )


def test_format_time_names_zone():
    moment = datetime(2030, 1, 2, 20, 30, tzinfo=UTC)
    with timezone.override("Asia/Shanghai"), translation.override("en"):
        assert format_time(moment) == "Jan 3, 2030, 4:30 AM UTC+08:00"


def test_duration_and_discount_are_never_overstated():
    with translation.override("en"):
        assert [format_duration(seconds) for seconds in (90, 5400, 86400)] == [
            "90 seconds",
            "90 minutes",
            "1 day",
        ]
    assert [compute_discount_percent(Decimal(1), usual) for usual in (Decimal(3), Decimal("0.5"), None)] == [
        66,
        0,
        0,
    ]
