"""Find the header and the data rows in a CSV or xlsx file."""

import csv
import io
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import IO

from django.utils.translation import gettext as _

from inventory.importing.cells import MAX_COLUMNS, Cells, is_empty
from inventory.importing.report import UnreadableFileError

MAX_ROWS = 50_000
MAX_FILE_BYTES = 20 * 1024 * 1024
MAX_HEADER_ROW = 50
MAX_ROW_NUMBER = 1_048_576  # A spreadsheet can save all of its rows, even the empty ones.


@dataclass(frozen=True)
class HeaderRule:
    """A row is the header if `min_matches` of its normalized headings are in `required_columns`."""

    required_columns: tuple[str, ...]
    normalize_heading: Callable[[object], str]
    min_matches: int

    def is_header(self, cells: Cells) -> bool:
        return len(set(map(self.normalize_heading, cells)) & set(self.required_columns)) >= self.min_matches


@dataclass
class Sheet:
    header_row: int
    header: Cells
    rows: dict[int, Cells] = field(default_factory=dict)  # By row number, without empty rows.
    ignored_worksheets: list[str] = field(default_factory=list)


def read_sheet(file: IO[bytes], rule: HeaderRule) -> Sheet:
    content = file.read(MAX_FILE_BYTES + 1)
    if len(content) > MAX_FILE_BYTES:
        raise UnreadableFileError(_("The file is larger than 20 MB. Split it."))
    if sheet := read_xlsx(content, rule) if content.startswith(b"PK\x03\x04") else read_csv(content, rule):
        return sheet
    message = _("No header was found. One row must name the columns %s.")
    raise UnreadableFileError(message % ", ".join(rule.required_columns))


def read_csv(content: bytes, rule: HeaderRule) -> Sheet | None:
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        message = _('The file is not UTF-8 text. Save it as "CSV UTF-8" or as xlsx.')
        raise UnreadableFileError(message, error.object.count(b"\n", 0, error.start) + 1) from None
    for delimiter in ",;\t|":
        lines = io.StringIO(text, newline="")
        rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
        if sheet := find_table(rows, rule):
            return sheet
    return None


def read_xlsx(content: bytes, rule: HeaderRule) -> Sheet | None:
    # Imported here, so that other commands do not load openpyxl.
    from inventory.importing.workbook import read_worksheets

    sheet, sheet_title = None, ""
    try:
        with warnings.catch_warnings(action="ignore"):  # openpyxl warns about unsupported extensions.
            worksheets = read_worksheets(content)
            for title, rows in worksheets.items():
                if (table := find_table(rows, rule)) and (table.rows or not sheet):
                    if sheet and sheet.rows:
                        message = _("The worksheets %(first)r and %(second)r both have rows. Keep only one.")
                        raise UnreadableFileError(message % {"first": sheet_title, "second": title})
                    sheet, sheet_title = table, title
    except UnreadableFileError:
        raise
    except Exception as error:  # A damaged workbook can raise any zipfile, zlib or XML parser exception.
        raise UnreadableFileError(_("The file is not an xlsx workbook, or it is damaged.")) from error
    if sheet:
        sheet.ignored_worksheets = [title for title in worksheets if title != sheet_title]
    return sheet


def find_table(rows: Iterator[Cells], rule: HeaderRule) -> Sheet | None:
    """Return the header and the rows below it, or None if there is no header up to MAX_HEADER_ROW."""
    for row_number in range(1, MAX_HEADER_ROW + 1):
        with suppress(csv.Error):  # A title, or a row split at the wrong delimiter, can have invalid quoting.
            header = next(rows, ())[:MAX_COLUMNS]
            if rule.is_header(header):
                sheet = Sheet(row_number, header)
                break
    else:
        return None
    try:
        for cells in rows:
            row_number += 1
            # The header repeats if its cells are merged vertically, or if two tables were concatenated.
            if not all(map(is_empty, cells)) and cells != header:
                sheet.rows[row_number] = cells[: MAX_COLUMNS + 1]
            if len(sheet.rows) > MAX_ROWS or row_number > MAX_ROW_NUMBER:
                raise UnreadableFileError(_("The file has more than 50,000 rows. Split it."))
    except csv.Error as error:
        message = _("A quotation mark is out of place, or a cell is far too long (%s).")
        raise UnreadableFileError(message % error, row_number + 1) from None
    return sheet
