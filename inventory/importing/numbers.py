"""Parse integers and amounts in the notation of any locale. Ambiguous input is rejected."""

import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal
from functools import cache

from babel.numbers import get_currency_precision, get_currency_symbol
from django.core.exceptions import ValidationError
from django.utils.translation import gettext as _

from inventory.importing.cells import FormattedNumber

MAX_DECIMAL_PLACES = 2  # Of a stored amount, in any currency.
NUMBER = re.compile(
    r"""(?P<integer> [-+]? (?: \d{0,20} | [1-9]\d{0,2} (?P<group>[., '’]) (?:\d{2,3}(?P=group)){0,5} \d{3} ))
        (?: (?!(?P=group)) [.,] (?P<fraction>\d{1,20}) )?""",
    re.VERBOSE | re.ASCII,
)
AMBIGUOUS_NUMBER = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")  # 1,234 is either 1234 or 1.234.
SCIENTIFIC_NUMBER = re.compile(r"\d([.,]\d{1,20})?[Ee][-+]\d{1,3}", re.ASCII)
FRACTION = re.compile(r"\d([.,])\d\d?(?!\d)")
LOCAL_CURRENCY_SIGNS = {"CNY": ["元", "RMB"], "JPY": ["円"]}


def find_decimal_marks(amounts: Iterable[object]) -> set[str]:
    """Return the separators that `amounts` use unambiguously as a decimal mark."""
    return {match[1] for cell in amounts if isinstance(cell, str) and (match := FRACTION.search(cell))}


def parse_integer(cell: object, decimal_marks: set[str]) -> int:
    number = cell.value if isinstance(cell, FormattedNumber) else parse_number(str(cell), decimal_marks, 0)
    if not number.is_finite() or number != int(number):
        raise ValidationError(_("This is not a whole number."))
    return int(number)


def parse_amount(cell: object, decimal_marks: set[str], currency: str) -> Decimal:
    text = compile_currency_pattern(currency).sub("", unicodedata.normalize("NFKC", str(cell)))
    has_other_sign = any(unicodedata.category(character) == "Sc" or character.isalpha() for character in text)
    if has_other_sign and not SCIENTIFIC_NUMBER.fullmatch(text):
        raise ValidationError(_("This is not an amount in %s.") % currency)
    if isinstance(cell, FormattedNumber):
        amount = cell.value
    else:
        amount = parse_number(text, decimal_marks, get_currency_precision(currency))
    rounded = Decimal(f"{amount:.{MAX_DECIMAL_PLACES}f}")
    if rounded != amount:
        raise ValidationError(_("An amount can have at most two decimals."))
    return rounded


def parse_number(text: str, decimal_marks: set[str], decimal_places: int) -> Decimal:
    """`decimal_marks` are those of the sheet's prices. `decimal_places` is the precision of the unit."""
    text = unicodedata.normalize("NFKC", text)
    if SCIENTIFIC_NUMBER.fullmatch(text):
        # 9.90E+00 states both decimals. 1.23E+02 may have been rounded from 123.45.
        number = Decimal(text.replace(",", "."))
        if number and -int(number.as_tuple().exponent) < min(decimal_places, MAX_DECIMAL_PLACES):
            raise ValidationError(_("Scientific notation drops digits. Format the cell as text or number."))
        return number
    if match := AMBIGUOUS_NUMBER.fullmatch(text):
        if decimal_places == 3 and {match[1]} == (decimal_marks or {"."}):
            return Decimal(text.replace(",", "."))
        if not decimal_marks or match[1] in decimal_marks:
            message = _("This could have a thousands separator or three decimals. Write it without either.")
            limit = [_("An amount can have at most two decimals.")] if decimal_places else []
            raise ValidationError([message, *limit])
        text = text.replace(match[1], "")
    if not (match := NUMBER.fullmatch(text)) or not text.strip("+-"):
        raise ValidationError(_("This is not a number."))
    return Decimal(f"{match['integer'].replace(match['group'] or ' ', '')}.{match['fraction'] or 0}")


@cache
def compile_currency_pattern(currency: str) -> re.Pattern[str]:
    """Match a sign of `currency` before or after an amount: for USD, `USD`, `US$` or `$`."""
    symbol = get_currency_symbol(currency, "en_001")
    signs = [currency, symbol, re.sub("^[A-Z]+", "", symbol), *LOCAL_CURRENCY_SIGNS.get(currency, [])]
    pattern = "|".join(map(re.escape, filter(None, signs)))
    return re.compile(f"^({pattern}) *| *({pattern})$")
