"""The sale form's list of variants: one line of `name | units | SKU` for each."""

import csv
import io
import unicodedata
from contextlib import suppress
from typing import Any

from django import forms
from django.utils.translation import gettext_lazy as _

from inventory.importing.rows import CONTROL_CHARACTER
from inventory.sales import VariantValues, validate_variants


class VariantsField(forms.Field):
    widget = forms.Textarea({"rows": 6, "cols": 40, "placeholder": "S | 10\nM | 20 | SHIRT-M"})

    def prepare_value(self, value: Any) -> Any:
        if not isinstance(value, tuple):
            return value
        rows = ([name, units, sku] if sku else [name, units] for name, sku, units in value)
        return "\n".join(" | ".join(map(quote_cell, cells)) for cells in rows)

    def to_python(self, value: Any) -> tuple[VariantValues, ...]:
        lines = enumerate((value or "").splitlines(), 1)
        return tuple(parse_variant(line, number) for number, line in lines if line.strip())

    def validate(self, value: tuple[VariantValues, ...]) -> None:
        if error := validate_variants(value):
            raise forms.ValidationError(error)


def quote_cell(cell: object) -> str:
    text = io.StringIO()
    csv.writer(text, delimiter="|", lineterminator="").writerow([cell])
    return text.getvalue()


def parse_variant(line: str, number: int) -> VariantValues:
    """Cells copied from a spreadsheet are separated by tabs. A comma can be part of a name, as in 42,5."""
    text = unicodedata.normalize("NFC", line.strip())
    with suppress(csv.Error, ValueError):  # ValueError: too few cells, or too many digits for int().
        [cells] = csv.reader([text], delimiter="|" if "|" in text else "\t", skipinitialspace=True)
        name, units, *skus = (" ".join(cell.split()) for cell in cells)
        if units.isdecimal() and len(skus) <= 1 and not CONTROL_CHARACTER.search(text):
            return VariantValues(name, "".join(skus), int(units))
    message = _("Line %(number)d is not like “M | 20” or “M | 20 | SKU”: %(line)s")
    raise forms.ValidationError(message % {"number": number, "line": line[:100]})
