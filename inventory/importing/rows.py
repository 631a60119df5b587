"""Parse and validate the cells of a sheet."""

import re
import unicodedata
from collections.abc import Callable
from difflib import get_close_matches
from functools import lru_cache, partial
from itertools import zip_longest
from typing import Any

from django.conf import settings
from django.core.exceptions import ValidationError
from django.core.validators import DecimalValidator, MaxLengthValidator
from django.db import models
from django.utils.text import Truncator
from django.utils.translation import gettext as _

from inventory.importing.cells import MERGED_CELL, Cells, FormattedNumber, InvalidCell, is_empty
from inventory.importing.columns import (
    DELIVERY_MODES,
    FIELDS,
    REQUIRED_COLUMNS,
    VARIANT_FIELDS,
    normalize_heading,
)
from inventory.importing.numbers import SCIENTIFIC_NUMBER, find_decimal_marks, parse_amount, parse_integer
from inventory.importing.report import Report, RowError, UnreadableFileError
from inventory.importing.sheets import Sheet
from inventory.importing.times import parse_time
from inventory.models import Sale
from inventory.money import validate_amount, validate_price

BOOLEANS = dict.fromkeys(["true", "yes", "y", "1", "是"], True)
BOOLEANS |= dict.fromkeys(["false", "no", "n", "0", "否"], False)
SHARED_COLUMNS = [name for name in REQUIRED_COLUMNS if name != "units"]
CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]")
FORMULA_ERROR = re.compile(r"#(N/A|NAME\?|(DIV/0|NULL|NUM|REF|VALUE|SPILL|CALC)!)")
MAX_EXACT_NUMBER = 10**15  # A spreadsheet replaces the digits after the 15th with zeros.


def parse_rows(sheet: Sheet, report: Report) -> dict[int, dict[str, Any]]:
    """Return the non-empty values of the valid rows, by row number and column. Errors go to `report`."""
    report.warnings += [_("The worksheet %r is not read.") % title for title in sheet.ignored_worksheets]
    columns = parse_header(sheet, report)
    slug_index, price_index = columns.index("slug"), columns.index("price")
    marks = find_decimal_marks(cells[price_index] for cells in sheet.rows.values() if cells[price_index:])
    other_currencies = dict(
        Sale.objects.exclude(currency=settings.SECKILL_CURRENCY).values_list("slug", "currency")
    )
    parse = lru_cache(maxsize=1024)(partial(parse_cell, decimal_marks=marks))  # Columns repeat their values.
    rows, invalid_slugs = {}, set()
    shared_values: dict[str, dict[str, Any]] = {}  # By slug: what the next variant's row may leave empty.
    for row_number, cells in sheet.rows.items():
        slug = str(cells[slug_index]).strip() if cells[slug_index:] else ""
        currency = other_currencies.get(slug, settings.SECKILL_CURRENCY)
        values, errors = parse_row(
            columns, cells, partial(parse, currency=currency), shared_values.get(slug, {})
        )
        report.errors += [RowError(message, row_number, column) for column, message in errors.items()]
        if errors:
            invalid_slugs.add(slug)
            continue
        rows[row_number] = values
        if "variant" in values and slug not in shared_values:
            shared_values[slug] = {name: values[name] for name in SHARED_COLUMNS}
    # An incomplete list of variants would be reported as an attempt to remove the others.
    incomplete_slugs = invalid_slugs & shared_values.keys()
    return {number: row for number, row in rows.items() if row["slug"] not in incomplete_slugs}


def parse_header(sheet: Sheet, report: Report) -> list[str]:
    """Return the name of each column: empty if it has no heading."""
    columns = ["" if is_empty(heading) else normalize_heading(heading) for heading in sheet.header]
    absent = [name for name in FIELDS if name not in columns]
    for heading, name in zip(sheet.header, columns, strict=True):
        if name in FIELDS and columns.count(name) > 1:
            raise UnreadableFileError(_("The header has this column twice."), sheet.header_row, name)
        if name and name not in FIELDS:
            # Ignoring a misspelt `rehearsal` column would create a real sale.
            if suggestions := get_close_matches(name[:100], absent, 1, cutoff=0.8):
                message = _("There is no such column. Is it %s?") % suggestions[0]
                raise UnreadableFileError(message, sheet.header_row, quote_cell(heading))
            report.warnings.append(_("The column %s is not read.") % quote_cell(heading))
    if missing := [name for name in REQUIRED_COLUMNS if name in absent]:
        message = _("The header lacks these columns: %s.") % ", ".join(missing)
        raise UnreadableFileError(message, sheet.header_row)
    return columns


def parse_row(
    columns: list[str], cells: Cells, parse: Callable[[str, object], object], defaults: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, str]]:
    """Return the row's values and its error messages, both by column."""
    values, errors = dict(defaults), {}
    for name, cell in zip_longest(columns, cells):
        if name and name not in FIELDS:
            continue
        if name and cell is MERGED_CELL:
            errors[name] = _("This cell is merged with another column. Unmerge it.")
        elif is_empty(cell):
            if name in REQUIRED_COLUMNS and name not in defaults:
                errors[name] = _("This cell is empty.")
        elif not name:
            message = _("%s is under no heading. If it belongs to the cell before it, put both in quotes.")
            return {}, {"": message % quote_cell(cell)}
        else:
            try:
                values[name] = parse(name, cell.strip() if isinstance(cell, str) else cell)
            except ValidationError as error:
                prefix = f"{quote_cell(cell)}: " if str(cell) else ""
                errors[name] = prefix + " ".join(error.messages)
                if isinstance(cell, InvalidCell) and name in REQUIRED_COLUMNS:
                    return {}, errors  # One error is enough for a hidden row.
    if not errors and values["closes_at"] <= values["opens_at"]:
        errors["closes_at"] = _("A sale must close after it opens.")
    return values, errors


def parse_cell(column: str, cell: object, *, decimal_marks: set[str], currency: str) -> object:
    if isinstance(cell, InvalidCell):
        raise ValidationError(cell.message)
    value: object
    match field := FIELDS[column]:
        case models.DecimalField():
            # Not run_validators: it would validate in SECKILL_CURRENCY instead of the sale's currency.
            amount = parse_amount(cell, decimal_marks, currency)
            DecimalValidator(field.max_digits, field.decimal_places)(amount)
            (validate_price if column == "price" else validate_amount)(amount, currency)
            return abs(amount)  # -0.00 is valid, but must not be displayed with its sign.
        case _ if column == "delivery":
            if (value := str(cell).casefold()) not in DELIVERY_MODES:
                raise ValidationError(_("Write ship or none."))
        case models.BooleanField():
            if (value := BOOLEANS.get(str(cell).casefold())) is None:
                raise ValidationError(_("Write true or false."))
        case models.DateTimeField():
            value = parse_time(cell)
        case models.IntegerField():
            value = parse_integer(cell, decimal_marks)
        case _:
            value = " ".join(parse_text(cell).split()) if column in VARIANT_FIELDS else parse_text(cell)
            if field.max_length:
                MaxLengthValidator(field.max_length)(value)  # A TextField has no such validator.
    field.run_validators(value)
    return value


def parse_text(cell: object) -> str:
    if not isinstance(cell, str | FormattedNumber):
        raise ValidationError(_("The spreadsheet has made a date of this. Format the cell as text."))
    text = re.sub(r"\r\n?", "\n", str(cell)).replace("\N{NO-BREAK SPACE}", " ")
    is_rounded = isinstance(cell, FormattedNumber) and cell.value >= MAX_EXACT_NUMBER
    if is_rounded or SCIENTIFIC_NUMBER.fullmatch(text):
        raise ValidationError(_("Scientific notation drops digits. Format the cell as text or number."))
    if CONTROL_CHARACTER.search(text):
        raise ValidationError(_("This holds a control character."))
    if FORMULA_ERROR.fullmatch(text):
        raise ValidationError(_("The formula in this cell has failed."))
    return unicodedata.normalize("NFC", text)  # Otherwise two SKUs that look identical are two products.


def quote_cell(cell: object) -> str:
    return repr(Truncator(str(cell)[:100].strip()).chars(40))
