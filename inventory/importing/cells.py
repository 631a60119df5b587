"""The values that a cell can hold, besides text and datetimes."""

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal

MAX_COLUMNS = 200
MERGED_CELL = object()  # A cell in a merged range that starts in another column.

Cells = Sequence[object]


@dataclass(frozen=True)
class FormattedNumber:
    """A numeric xlsx cell, rounded as its number format displays it."""

    value: Decimal
    digits: str
    prefix: str = ""
    suffix: str = ""

    def __str__(self) -> str:
        return f"{self.prefix}{self.digits}{self.suffix}".strip()


@dataclass(frozen=True)
class InvalidCell:
    """An xlsx cell whose displayed value is unknown. It is an error only in a column that is imported."""

    message: str
    text: str = ""

    def __str__(self) -> str:
        return self.text


def is_empty(cell: object) -> bool:
    return cell is None or cell is MERGED_CELL or (isinstance(cell, str) and not cell.strip())
