"""Country names, and each country's address fields and layout.

The data of google-i18n-address is out of date in its details, so no value is validated against it.
"""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from itertools import chain

from babel import Locale
from i18naddress import load_validation_data

from inventory.formatting import get_locale

DELIVERY_FIELDS = ("name", "address", "city", "region", "postal_code", "country", "phone")
FIELDS_BY_PLACEHOLDER = {"A": "address", "C": "city", "S": "region", "Z": "postal_code"}
# The data requires a region in more countries, whose carriers deliver without one.
REGION_REQUIRED_COUNTRIES = ("AE", "AU", "BR", "CA", "CN", "HK", "IN", "JP", "MX", "US")
POSTAL_CODE_OPTIONAL_COUNTRIES = ("CN",)
NON_COUNTRY_CODES = ("CP", "CQ", "DG", "EA", "EU", "EZ", "IC", "QO", "UN", "XA", "XB", "ZZ")
COUNTRY_CODES = frozenset(filter(str.isalpha, Locale("en").territories)) - set(NON_COUNTRY_CODES)


@dataclass(frozen=True)
class AddressFormat:
    lines: tuple[tuple[str, ...], ...]  # The names of the fields on each line.
    used_fields: frozenset[str]
    required_fields: frozenset[str]
    region_type: str  # Such as "state" or "prefecture".
    postal_code_type: str  # Such as "zip".


@cache
def get_address_format(country: str) -> AddressFormat:
    """`country` is in COUNTRY_CODES, or "ZZ" for the default format."""
    data = load_validation_data("ZZ")["ZZ"] | load_validation_data(country)[country]
    lines = tuple(
        tuple(FIELDS_BY_PLACEHOLDER[letter] for letter in re.findall("%([ACSZ])", line))
        for line in data["fmt"].split("%n")
    )
    used = frozenset(chain.from_iterable(lines))
    required = {field for letter, field in FIELDS_BY_PLACEHOLDER.items() if letter in data["require"]}
    if country not in REGION_REQUIRED_COUNTRIES:
        required.discard("region")
    if country in POSTAL_CODE_OPTIONAL_COUNTRIES:
        required.discard("postal_code")
    # A value that the country does not use is written last, as it may still matter to the carrier.
    lines += (tuple(field for field in FIELDS_BY_PLACEHOLDER.values() if field not in used),)
    return AddressFormat(lines, used, used & required, data["state_name_type"], data["zip_name_type"])


def get_country_name(country: str) -> str:
    return str(get_locale().territories.get(country, country))


def list_countries() -> list[tuple[str, str]]:
    """Return (code, name) for every country, in the alphabetical order of the active language."""
    names = get_locale().territories
    # NFKD sorts an accented letter with its base letter. GB 18030 sorts common Chinese characters by pinyin.
    codes = sorted(
        COUNTRY_CODES, key=lambda code: unicodedata.normalize("NFKD", names[code]).encode("gb18030")
    )
    return [(code, names[code]) for code in codes]


def format_address(details: Mapping[str, str], country_name: str) -> str:
    """Return the address lines of `details`, in its country's layout. A free-text address is unchanged."""
    if not details["country"]:
        return details["address"]
    layout = get_address_format(details["country"]).lines
    lines = [" ".join(filter(None, (details[name] for name in names))) for names in layout]
    return "\n".join(filter(None, [*lines, country_name]))


def format_delivery(details: Mapping[str, str]) -> str:
    """Return the recipient, the address and the phone number as lines, in the active language."""
    address = format_address(details, get_country_name(details["country"]))
    return "\n".join(filter(None, [details["name"], address, details["phone"]]))
