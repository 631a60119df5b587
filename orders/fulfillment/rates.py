"""The countries that a sale ships to, and their fees."""

from dataclasses import dataclass
from decimal import Decimal

from inventory.models import Sale
from orders.models import Order, ShippingRate


@dataclass(frozen=True)
class Destinations:
    fees: tuple[tuple[str, Decimal], ...]  # (country, fee) for each country that has its own rate.
    other_fee: Decimal | None  # For every other country. None: the shop does not ship there.

    def get_fee(self, country: str) -> Decimal | None:
        return dict(self.fees).get(country, self.other_fee)

    @property
    def has_fees(self) -> bool:
        return bool(self.other_fee) or any(fee for _country, fee in self.fees)

    @property
    def is_unrestricted(self) -> bool:
        """Whether the shop ships anywhere at no fee."""
        return self.other_fee is not None and not self.has_fees


def read_destinations(item: Sale | Order) -> Destinations:
    """Return the destinations for the price and currency of `item`.

    A free item has no fees. No rate is converted: a country whose rates are all in other currencies has
    the fee of OTHER_COUNTRIES in the item's currency, or else none.
    """
    price = item.unit_price if isinstance(item, Order) else item.price
    rates = list(ShippingRate.objects.order_by("country").values_list("country", "fee", "currency"))
    charged_fees = {country: fee for country, fee, currency in rates if price and currency == item.currency}
    default_fee = charged_fees.get(ShippingRate.OTHER_COUNTRIES, Decimal(0))
    fees = {country: charged_fees.get(country, default_fee) for country, _fee, _currency in rates}
    other_fee = fees.pop(ShippingRate.OTHER_COUNTRIES, None) if fees else Decimal(0)
    return Destinations(tuple(fees.items()), other_fee)
