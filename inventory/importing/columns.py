"""The sheet's columns. Each is a model field, which defines its type and validators."""

import codecs
import csv
import io
import re
import unicodedata
from datetime import timedelta
from typing import Any

from django.core.validators import MaxValueValidator, MinValueValidator
from django.db.models import CharField, Field, IntegerField
from django.utils import timezone

from inventory.models import MAX_UNITS, Product, Sale, Variant

REQUIRED_COLUMNS = ("slug", "sku", "name", "price", "units", "opens_at", "closes_at")
PRODUCT_FIELDS = {
    field.name: field for field in Product._meta.concrete_fields if field.name not in ("id", "picture")
}
SALE_FIELDS: dict[str, "Field[Any, Any]"] = {
    field.name: field
    for field in Sale._meta.concrete_fields
    if field.editable and field.name not in ("id", "product", "requires_delivery")
}
SALE_FIELDS["units"] = IntegerField(validators=[MinValueValidator(0), MaxValueValidator(MAX_UNITS)])
SALE_FIELDS["delivery"] = CharField(default="ship")
DELIVERY_MODES = {"ship": True, "none": False}  # The cell's text -> `Sale.requires_delivery`.
VARIANT_FIELDS = {"variant": Variant._meta.get_field("name"), "variant_sku": Variant._meta.get_field("sku")}
FIELDS = SALE_FIELDS | VARIANT_FIELDS | PRODUCT_FIELDS
COLUMNS_BY_KEY = {name.replace("_", ""): name for name in FIELDS}


def normalize_heading(heading: object) -> str:
    """Return the column name for `heading`: `Opens at`, `OPENS-AT` and `opensAt` all give `opens_at`."""
    key = re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", str(heading))).casefold()
    return COLUMNS_BY_KEY.get(key, key)


def build_template_sheet() -> bytes:
    """Return a CSV file with every column and one example row: a draft that opens in a week."""
    day = timezone.localdate() + timedelta(days=7)
    example: dict[str, object] = {"slug": "spring-kettle", "sku": "KETTLE-1", "name": "Gooseneck kettle"}
    example |= {"price": 29, "units": 100, "opens_at": f"{day} 10:00", "closes_at": f"{day} 18:00"}
    example |= {name: field.get_default() for name, field in FIELDS.items() if name not in example}
    text = io.StringIO()
    csv.writer(text).writerows([example, (example | {"published": False}).values()])
    return codecs.BOM_UTF8 + text.getvalue().encode()
