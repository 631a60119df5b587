"""Read the cells of an xlsx workbook as a spreadsheet application displays them."""

import io
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, time, timedelta
from decimal import ROUND_HALF_UP, Decimal
from typing import Any
from xml.parsers import expat
from zipfile import ZipFile

from django.utils.translation import gettext as _
from openpyxl.reader.excel import ExcelReader
from openpyxl.styles.numbers import is_datetime
from openpyxl.utils import coordinate_to_tuple, range_boundaries
from openpyxl.utils.escape import unescape

from inventory.importing.cells import MAX_COLUMNS, MERGED_CELL, Cells, FormattedNumber, InvalidCell, is_empty
from inventory.importing.report import UnreadableFileError

MAX_UNPACKED_BYTES = 100 * 1024 * 1024
MAX_XML_ELEMENTS = 5_000_000  # 50,000 rows of 15 columns have about 2,300,000.
MAX_CELLS_PER_ROW = 16_384  # The limit of the xlsx format.
XML_TRUE = ("1", "true")

# In a number format: quoted or escaped text and a currency tag, then padding, a colour and a locale.
FORMAT_LITERAL = re.compile(r'"([^"]*)"|\\(.)|\[\$([^-\]]*)[^\]]*\]|[_*].|\[[A-Za-z]+ ?\d*\]')
FORMAT_DIGITS = re.compile(
    r"(?P<prefix>[^#0?\[]*?)"
    r"(?:General|@|(?P<integer>[#0?]+(?:,[#0?]+)*)(?:\.(?P<fraction>[#0?]*))?(?P<exponent>E[-+]0+)?)"
    r"(?P<suffix>[^#0?,\[]*)",
    re.IGNORECASE,
)


class PartScanner:
    """Collect from one XML part what openpyxl's read-only mode omits, and enforce the size limits.

    openpyxl builds a whole row in memory before it applies `max_col`, so this must run first.
    """

    def __init__(self, element_count: int) -> None:
        self.element_count = element_count  # Includes the parts that were scanned earlier.
        self.row = self.cell_count = 0
        self.coordinate = ""
        self.formula_cells: set[tuple[int, int]] = set()
        self.merged_ranges: dict[int, list[Any]] = defaultdict(list)  # By first row.
        self.hidden_rows: set[int] = set()
        self.hidden_columns: set[int] = set()
        self.recalculates_on_load = False

    def handle_element(self, name: str, attributes: dict[str, str]) -> None:
        self.element_count += 1
        if self.element_count > MAX_XML_ELEMENTS or self.cell_count > MAX_CELLS_PER_ROW:
            raise UnreadableFileError(_("The workbook has too many cells. Copy the table to a new workbook."))
        match name.rpartition(":")[2]:
            case "c":
                self.cell_count += 1
                self.coordinate = attributes.get("r", "")
            case "row":
                self.row, self.cell_count = int(float(attributes.get("r", self.row + 1))), 0
                if attributes.get("hidden") in XML_TRUE:
                    self.hidden_rows.add(self.row)
            case "f" if self.cell_count and name != "xm:f":  # xm:f belongs to a validation rule.
                position = coordinate_to_tuple(self.coordinate) if self.coordinate else None
                self.formula_cells.add(position or (self.row, self.cell_count))
            case "col" if attributes.get("hidden") in XML_TRUE:
                last_column = min(int(attributes["max"]), MAX_COLUMNS)
                self.hidden_columns.update(range(max(int(attributes["min"]), 1), last_column + 1))
            case "mergeCell":
                bounds = range_boundaries(attributes["ref"])
                self.merged_ranges[bounds[1] or 1].append(bounds)
            case "calcPr":
                self.recalculates_on_load = attributes.get("fullCalcOnLoad") in XML_TRUE


def read_worksheets(content: bytes) -> dict[str, Iterator[Cells]]:
    """Return each worksheet's rows, by title. A hidden worksheet has none."""
    archive = ZipFile(io.BytesIO(content))
    if sum(part.file_size for part in archive.infolist()) > MAX_UNPACKED_BYTES:
        raise UnreadableFileError(_("The workbook unpacks to more than 100 MB. Split it."))
    scanners, element_count = {}, 0
    for path in archive.namelist():
        scanners[path] = scanner = PartScanner(element_count)
        parser = expat.ParserCreate()
        parser.StartElementHandler = scanner.handle_element
        # A part need not be XML (an image, for example). openpyxl reports a damaged part that it needs.
        with suppress(expat.ExpatError), archive.open(path) as part:
            parser.ParseFile(part)
        element_count = scanner.element_count
    reader = ExcelReader(io.BytesIO(content), read_only=True, data_only=True, keep_links=False)
    reader.read()
    paths = {sheet.name: relation.target for sheet, relation in reader.parser.find_sheets()}
    recalculates = any(scanner.recalculates_on_load for scanner in scanners.values())
    return {
        sheet.title: iterate_rows(sheet, scanners[paths[sheet.title]], recalculates)
        for sheet in reader.wb.worksheets
    }


def iterate_rows(sheet: Any, scanner: PartScanner, recalculates_on_load: bool) -> Iterator[Cells]:
    if sheet.sheet_state != "visible":
        return
    sheet.reset_dimensions()  # Some programs declare too few rows.
    merged: dict[int, tuple[int, object]] = {}  # By column: the last row of a merged range, and its value.
    for row, source_cells in enumerate(sheet.iter_rows(), 1):
        cells: dict[int, object] = {}
        for column, cell in enumerate(source_cells[: MAX_COLUMNS + 1], 1):
            # A library that cannot calculate stores no result, or stores 0 and requests a recalculation.
            if (row, column) in scanner.formula_cells and (
                (cell.value is None and cell.data_type != "str")
                or (recalculates_on_load and not cell.value and cell.data_type != "b")
            ):
                message = _("This formula is not calculated. Open the file in a spreadsheet and save it.")
                cells[column] = InvalidCell(message)
            elif cell.value is not None:
                cells[column] = get_displayed_value(cell)
        for first_column, _first_row, last_column, last_row in scanner.merged_ranges.get(row, ()):
            value = cells.get(first_column)
            for column in range(first_column, min(last_column, MAX_COLUMNS) + 1):
                merged[column] = last_row, value if column == first_column or value is None else MERGED_CELL
        merged = {column: merge for column, merge in merged.items() if merge[0] >= row}
        cells |= {column: value for column, (_last_row, value) in merged.items()}
        for column in cells.keys() if row in scanner.hidden_rows else scanner.hidden_columns & cells.keys():
            if not is_empty(cells[column]):
                message = _("This cell is in a hidden row or column. Unhide it or delete it.")
                cells[column] = InvalidCell(message, str(cells[column]))
        yield [cells.get(column) for column in range(1, max(cells, default=0) + 1)]


def get_displayed_value(cell: Any) -> object:
    value = cell.value
    if cell.data_type == "e":
        return InvalidCell(_("The formula in this cell has failed."), value)
    if isinstance(value, str):
        text_sections = FORMAT_LITERAL.sub("", cell.number_format).split(";")[3:]
        if value.strip() and text_sections and not re.search("@|General", text_sections[0]):
            return reject_number_format(cell.number_format, value)  # For example, ";;;" hides the text.
        # Excel stores a carriage return as _x000D_. The round trip joins escaped surrogate pairs.
        return unescape(value).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime):
        value = (value + timedelta(milliseconds=500)).replace(microsecond=0)
        if value.time() != time.min and is_datetime(cell.number_format.lower()) == "date":
            message = _("The cell's format hides its time of day. Use a format that shows it.")
            return InvalidCell(message, str(value))
    if isinstance(value, int | float):
        # Spreadsheets keep 15 significant digits, which hides the binary rounding error.
        return apply_number_format(Decimal(f"{value:.15g}"), cell.number_format)
    return value


def apply_number_format(number: Decimal, number_format: str) -> object:
    """Round, pad and label `number` as `number_format` does, or return an InvalidCell."""
    if number_format == "General":
        return FormattedNumber(number, f"{number:f}")
    literals: list[str] = []

    def mask_literal(match: re.Match[str]) -> str:
        literals.append("".join(match.groups("")))
        return chr(0xE000 + len(literals) - 1)  # A private-use character, which has no meaning in a format.

    sections = FORMAT_LITERAL.sub(mask_literal, number_format).split(";")  # Positive; negative; zero; text.
    section = sections[2] if number == 0 and len(sections) > 2 and "@" not in sections[2] else sections[0]
    if not (match := FORMAT_DIGITS.fullmatch(section)) or "%" in section or not abs(number) < 10**15:
        return reject_number_format(number_format, str(number))
    text = f"{number:f}"
    if match["integer"] and not match["exponent"]:
        fraction_format = (match["fraction"] or "")[:12]
        number = number.quantize(Decimal(1).scaleb(-len(fraction_format)), ROUND_HALF_UP)
        integer, _point, fraction = f"{number:{',' if ',' in match['integer'] else ''}f}".partition(".")
        fraction = fraction.rstrip("0").ljust(fraction_format.count("0"), "0")
        text = f"{integer.zfill(match['integer'].count('0'))}.{fraction}".rstrip(".")
    unmask = dict(enumerate(literals, 0xE000))
    return FormattedNumber(number, text, match["prefix"].translate(unmask), match["suffix"].translate(unmask))


def reject_number_format(number_format: str, text: str) -> InvalidCell:
    message = _("The number format %s is not supported. Format the cell as text or number.")
    return InvalidCell(message % repr(number_format), text)
