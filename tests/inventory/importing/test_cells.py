from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
from babel.numbers import format_decimal
from django.core.exceptions import ValidationError
from hypothesis import given
from hypothesis import strategies as st

from inventory.importing.numbers import parse_amount, parse_integer
from inventory.importing.times import parse_time


@pytest.mark.parametrize(
    "cell",
    [
        "2030-03-14 18:00",
        "2030-03-14T10:00:00Z",
        "2030-03-14T05:00:00-05:00",
        "2030-03-14 18:00 UTC+8",
        "2030-03-14 10:00 UTC",
        "2030-03-14 18:00 GMT+08:00",
        "2030/3/14 18:00",
        "2030.03.14 18:00",
        "14/03/2030 18:00",
        "3/14/2030 6:00 PM",
        "14.3.2030 18:00",
        "14-Mar-2030 18:00",
        "Thursday, March 14, 2030 6pm",
        "2030年3月14日 18:00",
        "2030年3月14日18时00分",
        "2030年3月14日 下午6点",
        "2030/3/14 下午 6:00:00",
        "２０３０-０３-１４ １８：００",
        datetime.fromisoformat("2030-03-14 18:00"),
    ],
)
def test_parse_time_accepts_common_formats(settings, cell):
    settings.TIME_ZONE = "Asia/Shanghai"
    assert parse_time(cell) == datetime(2030, 3, 14, 10, tzinfo=UTC)


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ("01/02/2030 10:00", "ambiguous"),
        ("10:00 1-2-2030", "ambiguous"),
        ("14/03/30 10:00", "four digits"),
        ("01/02/03 20:03 +2003", "four digits"),
        ("March 2030", "the day"),
        ("10:00", "the day"),
        ("2030-03-31 02:30", "does not exist in Europe/Berlin"),
        ("2030-10-27 02:30", "comes twice"),
        ("2030-03-14 10:00 CST", "abbreviation"),
        ("2030-02-30 10:00", "not a date"),
        ("2030-13-01 10:00", "not a date"),
        ("2030-03-14 10:00 +99:00", "not a date"),
        ("47848.5", "not a date"),
        ("soon", "not a date"),
        ("0001-01-01", "1970"),
        ("9999-12-31 23:59-05:00", "9998"),
    ],
)
def test_parse_time_rejects_ambiguous_or_invalid_text(settings, cell, cause):
    settings.TIME_ZONE = "Europe/Berlin"
    with pytest.raises(ValidationError, match=cause):
        parse_time(cell)


@given(
    st.integers(0, 10**7).map(lambda minutes: datetime(2024, 1, 1, tzinfo=UTC) + timedelta(minutes=minutes)),
    st.sampled_from(["%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%d.%m.%Y", "%Y/%m/%d", "%d %b %Y", "%d/%m/%y"]),
)
def test_parse_time_returns_exact_value_or_rejects(expected, date_format):
    try:
        actual = parse_time(expected.strftime(f"{date_format} %H:%M"))
    except ValidationError:
        is_ambiguous = expected.day <= 12 and expected.day != expected.month
        assert date_format == "%d/%m/%y" or (
            is_ambiguous and date_format in ("%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y")
        )
    else:
        assert actual == expected


@given(st.text("0123456789-+/.:, TZUCapm年月日点e", max_size=30))
def test_parsers_raise_only_validation_error(text):
    for parse, expected_type in [
        (parse_time, datetime),
        (lambda cell: parse_amount(cell, {"."}, "USD"), Decimal),
    ]:
        try:
            value = parse(text)
        except ValidationError:
            continue
        assert isinstance(value, expected_type)


@given(st.integers(1, 10**11), st.sampled_from(["en", "de", "fr", "en_IN", "zh"]))
def test_parse_amount_accepts_locale_formats(cents, locale):
    amount = Decimal(cents).scaleb(-2)
    swiss = f"{amount:,.2f}".replace(",", "'")  # Babel drops some of the apostrophes.
    for text in format_decimal(amount, "#,##0.00", locale), swiss:
        assert parse_amount(text, set(), "USD") == amount


@pytest.mark.parametrize("cell", ["9.9", "9,90", "$9.90", "9.90 USD", "US$ 9.90", "9.9000", "9.90E+00"])
def test_parse_amount_accepts_common_formats(cell):
    assert parse_amount(cell, set(), "USD") == Decimal("9.90")


@pytest.mark.parametrize(
    "cell", ["€9.90", "9.90 EUR", "NaN", "1e3", "9.9.9", "1,2,3", "-", "", True, "1.234", "1.23E+02"]
)
def test_parse_amount_rejects_invalid_text_and_other_currencies(cell):
    with pytest.raises(ValidationError):
        parse_amount(cell, set(), "USD")


def test_single_separator_is_grouping_only_if_prices_use_other_mark():
    assert parse_integer("2,500", {"."}) == parse_integer("2.500", {","}) == 2500
    for marks in (set(), {","}, {".", ","}):
        with pytest.raises(ValidationError, match="thousands separator"):
            parse_integer("2,500", marks)


@pytest.mark.parametrize(
    ("cell", "marks", "expected"),
    [("1.250", "", "1.25"), ("1,250", ",", "1.25"), ("1,250", ".", "1250"), ("KWD 1,250.500", "", "1250.5")],
)
def test_parse_amount_accepts_three_decimals_in_kwd(cell, marks, expected):
    assert parse_amount(cell, set(marks), "KWD") == Decimal(expected)


@pytest.mark.parametrize(("cell", "currency"), [("1.255", "KWD"), ("0.125", "USD"), ("9.999", "USD")])
def test_parse_amount_rejects_third_decimal_and_states_limit(cell, currency):
    with pytest.raises(ValidationError, match="at most two decimals"):
        parse_amount(cell, set(), currency)
