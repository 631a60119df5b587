"""Parse dates and times in common formats. Ambiguous input is rejected."""

import re
import unicodedata
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo

from dateutil import parser
from django.core.exceptions import ValidationError
from django.utils.timezone import get_default_timezone
from django.utils.translation import gettext as _

MAX_TEXT_LENGTH = 60
SUBSTITUTIONS = [
    (r"(\d+) ?年 ?(\d+) ?月 ?(\d+) ?[日号]", r"\1-\2-\3 "),
    (r"(\d+)[时点](?:(\d+)分?(?:(\d+)秒)?)?", lambda match: ":".join(match.groups("00"))),
    (r"上午 ?([\d:]+)", r"\1 AM"),
    (r"(?:下午|晚上) ?([\d:]+)", r"\1 PM"),
    (r"^(\d\d?)\. ?(\d\d?)\. ?(\d{4})", r"\3-\2-\1"),  # Dotted dates are day-first in every locale.
    (r"(?i)(?:UTC|GMT) ?(?=[-+])", " "),  # dateutil reads UTC+8 as POSIX does: eight hours west.
]
YEAR_LAST = re.compile(r"(?<![\d:])(\d\d?)[-/. ]+(\d\d?)[-/., ]+\d{4}")


def parse_time(cell: object) -> datetime:
    """Return `cell` in UTC. A value without an offset is in the shop's time zone."""
    try:
        value = cell if isinstance(cell, datetime) else datetime.fromisoformat(str(cell))
    except ValueError:
        try:
            value = parse_localized_time(str(cell))
        except (ValueError, OverflowError):
            raise ValidationError(_("This is not a date and time. Write it like 2030-12-31 18:00.")) from None
    if not 1970 <= value.year < 9999:
        raise ValidationError(_("The year must be from 1970 to 9998."))
    if value.tzinfo:
        return value.astimezone(UTC)
    zone = get_default_timezone()
    first, second = (value.replace(tzinfo=zone, fold=fold).timestamp() for fold in (0, 1))
    if first > second:
        raise ValidationError(_("This time does not exist in %s: the clocks go forward past it.") % zone)
    if first < second:
        message = _("This time is ambiguous in %s: the clocks go back, so it comes twice. Add its offset.")
        raise ValidationError(message % zone)
    return value.replace(tzinfo=zone).astimezone(UTC)


def parse_localized_time(text: str) -> datetime:
    if len(text) > MAX_TEXT_LENGTH:
        raise ValueError(f"The text is longer than {MAX_TEXT_LENGTH} characters")
    text = unicodedata.normalize("NFKC", text)
    for pattern, replacement in SUBSTITUTIONS:
        text = re.sub(pattern, replacement, text)  # type: ignore[call-overload]
    # dateutil takes missing fields from `default`. The date is complete if two defaults give one result.
    value, other = (
        parser.parse(text, default=datetime.combine(day, datetime.min.time()), tzinfos=resolve_time_zone)
        for day in (date(2000, 1, 1), date(2004, 3, 2))
    )
    if value != other or not re.search(rf"(?<!\+){value.year}", text):
        raise ValidationError(_("Give the day, the month and a year of four digits: 2030-12-31 18:00."))
    if re.match(r"\d{4}\D+(1[3-9]|[23]\d)\D+\d", text) and not re.match(r"\d{4}\W*[A-Za-z]", text):
        raise ValueError("No such month")  # dateutil would swap it with the day.
    if (numbers := YEAR_LAST.search(text)) and int(numbers[1]) != int(numbers[2]) and value.day <= 12:
        raise ValidationError(_("This date is ambiguous: day or month first? Write it as year-month-day."))
    return value


def resolve_time_zone(name: str | None, offset: int | None) -> tzinfo | None:
    if offset is not None:
        return timezone(timedelta(seconds=offset))
    if name:
        raise ValidationError(_("A zone's abbreviation is ambiguous. Give an offset such as +08:00."))
    return None
