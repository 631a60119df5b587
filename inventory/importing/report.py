"""The result of an import or of its dry run."""

from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal

from django.utils import timezone
from django.utils.translation import gettext as _

from inventory.bulk import Row
from inventory.sales import format_variants


@dataclass(frozen=True)
class RowError:
    message: str
    row: int | None = None  # 1-based, as in a spreadsheet. None for an error in the file as a whole.
    column: str = ""

    def __str__(self) -> str:
        location = [_("row %d") % self.row if self.row else "", self.column]
        return ": ".join(filter(None, [", ".join(filter(None, location)), self.message]))


class UnreadableFileError(Exception):
    """An error that stops parsing. Takes the arguments of `RowError`."""


@dataclass
class SaleChange:
    """The effect of an import on one sale, including the fields of its product."""

    slug: str
    row: int | None  # None for a sale that is not in the file, but whose product is edited.
    currency: str
    stored: Row | None  # None for a new sale.
    values: Row  # By column: all values of a new sale, or the changed values of an existing one.
    warnings: list[str] = field(default_factory=list)

    def format_values(self) -> list[tuple[str, str, str]]:
        """Return (column, old value, new value) as text. The old value of a new sale is empty."""
        return [
            (
                "delivery" if name == "requires_delivery" else name,
                self.format_value(name, self.stored[name]) if self.stored else "",
                self.format_value(name, value),
            )
            for name, value in self.values.items()
        ]

    def format_value(self, name: str, value: object) -> str:
        match value:
            case tuple():
                return format_variants(value) or "-"
            case bool() if name == "requires_delivery":
                return "ship" if value else "none"
            case bool():
                return str(value).lower()
            case Decimal():
                return f"{value:.2f} {self.currency}"
            case datetime():
                return timezone.localtime(value).isoformat(" ", "seconds")
        return "-" if value in (None, "") else str(value)


@dataclass
class Report:
    """If `errors` is not empty, nothing was written."""

    errors: list[RowError] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)  # The columns and worksheets that were ignored.
    created: list[SaleChange] = field(default_factory=list)
    updated: list[SaleChange] = field(default_factory=list)
    unchanged: list[SaleChange] = field(default_factory=list)

    def format_counts(self) -> str:
        counts = {"new": len(self.created), "changed": len(self.updated), "same": len(self.unchanged)}
        return _("Sales: %(new)d new, %(changed)d changed, %(same)d unchanged.") % counts
