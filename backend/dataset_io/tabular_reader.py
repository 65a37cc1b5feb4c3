"""Parses CSV, TSV, xlsx and plain text files into a `Table`, detecting the delimiter and the header row."""

import csv
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from io import StringIO
from itertools import islice
from typing import BinaryIO, NamedTuple

import openpyxl
from openpyxl.utils.escape import unescape
from openpyxl.worksheet.worksheet import Worksheet

from backend.dataset_io.column_detection import ColumnSelector
from backend.dataset_io.table import Row, Table, is_blank, normalize_name
from backend.domain.errors import UserError

CANDIDATE_DELIMITERS = ",\t;|"
# The number of leading rows searched for the header, and parsed to detect the delimiter. Set during development.
HEADER_SEARCH_ROW_COUNT = 20
DELIMITER_SAMPLE_ROW_COUNT = 200
# A complete header names the text column and the label column.
COMPLETE_HEADER_MATCH_COUNT = 2
# The first line by which Excel declares a delimiter, such as "sep=;".
EXCEL_DELIMITER_HINT_PATTERN = re.compile(r"\Asep=.$", re.MULTILINE)

# The default limit of 131,072 characters is too small for long documents. This is the maximum of a 32-bit C long.
csv.field_size_limit(2**31 - 1)


class _ParseScore(NamedTuple):
    """The plausibility of one parse of a file. Scores compare lexicographically, and higher is more plausible."""

    matched_column_count: int
    header_width: int
    rows_fit_header: bool


def read_delimited_text(text: str, selector: ColumnSelector) -> Table:
    """Parse `text` with the most plausible of `CANDIDATE_DELIMITERS`."""
    delimiter = max(CANDIDATE_DELIMITERS, key=lambda candidate: _score_delimiter(text, candidate, selector))
    rows = _parse_tsv(text, selector) if delimiter == "\t" else _remove_blank_rows(_parse_rows(text, delimiter))
    return _build_table(rows, selector)


def read_plain_text(text: str, selector: ColumnSelector) -> Table:
    """Return one row for each line, unless `text` is a table. Spreadsheets save tab-separated files as .txt."""
    has_header = any(
        _score_delimiter(text, delimiter, selector).matched_column_count == COMPLETE_HEADER_MATCH_COUNT
        for delimiter in CANDIDATE_DELIMITERS
    )
    if has_header or selector.require_labels or selector.text_columns or selector.label_column:
        return read_delimited_text(text, selector)
    return Table(["text"], [Row(f"Line {number}", [line]) for number, line in enumerate(text.split("\n"), 1)])


def read_workbook(file: BinaryIO, selector: ColumnSelector) -> Table:
    """Parse the visible worksheet whose header best matches `selector`."""
    try:
        # The warnings concern styles and extensions, which hold no data.
        with warnings.catch_warnings(action="ignore"):
            workbook = openpyxl.load_workbook(file, data_only=True)
    except Exception as error:  # openpyxl raises many exception types on corrupt files.
        raise UserError(f"The workbook is corrupt ({error}). Save it again as xlsx or CSV.") from None
    rows_by_title = {
        sheet.title: rows
        for sheet in workbook.worksheets
        if sheet.sheet_state == "visible" and (rows := _remove_blank_rows(_read_sheet_rows(sheet)))
    }
    if not rows_by_title:
        return Table([], [])
    match_counts = {title: _score_rows(rows, selector).matched_column_count for title, rows in rows_by_title.items()}
    max_match_count = max(match_counts.values())
    best_titles = [title for title, match_count in match_counts.items() if match_count == max_match_count]
    if len(best_titles) > 1 and max_match_count > 0:
        raise UserError(f"Multiple sheets contain examples ({', '.join(best_titles)}). Save one as a separate file.")
    return _build_table(rows_by_title[best_titles[0]], selector)


def _read_sheet_rows(sheet: Worksheet) -> list[Row]:
    grid = [[unescape(cell) if isinstance(cell, str) else cell for cell in cells] for cells in sheet.values]
    # A cell that is merged across rows stores its value only in the first row.
    for merged_range in sheet.merged_cells.ranges:
        first_row_index, column_index = merged_range.min_row - 1, merged_range.min_col - 1
        for cells in grid[first_row_index + 1 : merged_range.max_row]:
            cells[column_index] = grid[first_row_index][column_index]
    return [Row(f"Row {number} of sheet {sheet.title!r}", cells) for number, cells in enumerate(grid, 1)]


def _parse_tsv(text: str, selector: ColumnSelector) -> list[Row]:
    """Parse tab-separated `text`, and detect whether it uses quoting.

    Many programs write TSV without quoting. There, a text that starts with a quote would consume the following rows.
    """
    unquoted_rows = _remove_blank_rows(_parse_rows(text, "\t", use_quoting=False, strict=False))
    row_lengths = {len(row.cells) for row in unquoted_rows[_find_header_index(unquoted_rows, selector) :]}
    if len(row_lengths) > 1:
        return _remove_blank_rows(_parse_rows(text, "\t"))
    with suppress(UserError):
        quoted_rows = _remove_blank_rows(_parse_rows(text, "\t"))
        if len(quoted_rows) == len(unquoted_rows):
            return quoted_rows
    return unquoted_rows


def _parse_rows(text: str, delimiter: str, *, use_quoting: bool = True, strict: bool = True) -> Iterator[Row]:
    reader = csv.reader(
        StringIO(EXCEL_DELIMITER_HINT_PATTERN.sub("", text)),
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if use_quoting else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=strict,
    )
    line_number = 1
    try:
        for cells in reader:
            yield Row(f"Line {line_number}", cells)
            line_number = reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f'Line {line_number} has an unescaped or unclosed quote ({error}). Inside a quoted text, write " as "".'
        ) from None


def _remove_blank_rows(rows: Iterable[Row]) -> list[Row]:
    return [row for row in rows if not all(map(is_blank, row.cells))]


def _count_non_blank_cells(cells: Sequence[object]) -> int:
    return sum(not is_blank(cell) for cell in cells)


def _find_header_index(rows: list[Row], selector: ColumnSelector) -> int:
    """Return the index of the first row that names both columns, or else of the first row that is not a title.

    A title is a row with one non-blank cell that names neither column.
    """
    leading_rows = rows[:HEADER_SEARCH_ROW_COUNT]
    match_counts = [selector.count_matched_columns(row.cells) for row in leading_rows]
    if COMPLETE_HEADER_MATCH_COUNT in match_counts:
        return match_counts.index(COMPLETE_HEADER_MATCH_COUNT)
    for index, row in enumerate(leading_rows):
        if match_counts[index] > 0 or _count_non_blank_cells(row.cells) > 1:
            return index
    return 0


def _score_delimiter(text: str, delimiter: str, selector: ColumnSelector) -> _ParseScore:
    sample_rows = islice(_parse_rows(text, delimiter, strict=False), DELIMITER_SAMPLE_ROW_COUNT)
    return _score_rows(_remove_blank_rows(sample_rows), selector)


def _score_rows(rows: list[Row], selector: ColumnSelector) -> _ParseScore:
    if not rows:
        return _ParseScore(matched_column_count=0, header_width=0, rows_fit_header=False)
    header, *data_rows = rows[_find_header_index(rows, selector) :]
    return _ParseScore(
        matched_column_count=selector.count_matched_columns(header.cells),
        header_width=_count_non_blank_cells(header.cells),
        rows_fit_header=all(len(row.cells) <= len(header.cells) for row in data_rows),
    )


def _build_table(rows: list[Row], selector: ColumnSelector) -> Table:
    """Return the rows after the header, padded to its length, without the repeated headers of concatenated files."""
    if not rows:
        return Table([], [])
    header, *data_rows = rows[_find_header_index(rows, selector) :]
    column_names = ["" if is_blank(cell) else str(cell).strip() for cell in header.cells]
    column_count = len(column_names)
    # This check comes first, so that a missing header is not reported as rows with excess cells.
    selector.find_text_columns(column_names)
    _reject_excess_cells(data_rows, column_count)
    normalized_names = [normalize_name(name) for name in column_names]
    table_rows = []
    for source_location, cells in data_rows:
        padded_cells = [*cells, *[None] * column_count][:column_count]
        is_header = all(normalize_name(cell) == name for cell, name in zip(padded_cells, normalized_names, strict=True))
        if not is_header:
            table_rows.append(Row(source_location, padded_cells))
    return Table(column_names, table_rows)


def _reject_excess_cells(rows: list[Row], column_count: int) -> None:
    """Raise `UserError` for a row in which an unquoted delimiter has shifted the cells beyond `column_count`."""
    row_length_counts = Counter(len(row.cells) for row in rows)
    expected_length = max([column_count, *(length for length, _ in row_length_counts.most_common(1))])
    last_column_counts = Counter(
        normalize_name(row.cells[column_count - 1]) for row in rows if len(row.cells) >= column_count
    )
    for source_location, cells in rows:
        # In `Hello, world,` the excess cell is blank. The shift shows only in that "world" would be a unique label.
        last_value = normalize_name(cells[column_count - 1]) if len(cells) > expected_length else ""
        is_shifted = bool(last_value) and last_column_counts[last_value] == 1
        if is_shifted or _count_non_blank_cells(cells[column_count:]):
            raise UserError(
                f"{source_location} has {len(cells)} cells but the header has {column_count}. "
                "Put double quotes around a text that contains the delimiter."
            )
