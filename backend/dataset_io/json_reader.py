"""Parses JSON and JSON Lines into a `Table`."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping

from backend.dataset_io import label_studio_exports
from backend.dataset_io.table import Row, Table, normalize_name
from backend.domain.errors import UserError
from backend.domain.tasks import Annotation

# A normalized key, and the number of its occurrence within one record.
type ColumnKey = tuple[str, int]

# Matches a character other than whitespace or a byte-order mark.
VALUE_START_PATTERN = re.compile(r"[^\s\ufeff]")


def is_json_like(text: str) -> bool:
    """Return whether `text` starts like a JSON object or an array of objects."""
    return re.match(r'\s*(\[\s*)?\{\s*"', text) is not None


def read_json(text: str) -> Table:
    """Return one row for each record. A record is an object, a string or a Label Studio task."""
    name_by_column: dict[ColumnKey, str] = {}
    annotations_by_index: dict[int, list[Annotation]] = {}
    sparse_rows = []
    for row_index, (source_location, record) in enumerate(_extract_records(text)):
        fields: Mapping[str, object]
        if isinstance(record, str):
            fields = {"text": record}
        elif not isinstance(record, dict):
            raise UserError(f'{source_location} is not an object such as {{"text": "...", "label": "..."}}.')
        elif label_studio_exports.is_task(record):
            annotations_by_index[row_index] = label_studio_exports.parse_annotations(record.get("annotations"))
            fields = record["data"]
        else:
            fields = record
        cell_by_column = {}
        for column_key, name in _assign_column_keys(fields).items():
            name_by_column.setdefault(column_key, name)
            cell_by_column[column_key] = fields[name]
        sparse_rows.append((source_location, cell_by_column))
    rows = [
        Row(source_location, [cell_by_column.get(column_key) for column_key in name_by_column])
        for source_location, cell_by_column in sparse_rows
    ]
    annotations_by_row = [annotations_by_index.get(row_index, []) for row_index in range(len(rows))]
    return Table(list(name_by_column.values()), rows, annotations_by_row if annotations_by_index else ())


def _assign_column_keys(fields: Mapping[str, object]) -> dict[ColumnKey, str]:
    """Return the field name for each column key.

    Different records may spell one column differently, but two fields of one record are always separate columns.
    """
    occurrence_counts: Counter[str] = Counter()
    name_by_column = {}
    for name in fields:
        normalized_name = normalize_name(name)
        occurrence_counts[normalized_name] += 1
        name_by_column[normalized_name, occurrence_counts[normalized_name]] = name
    return name_by_column


def _extract_records(text: str) -> list[tuple[str, object]]:
    """Return the source location and the value of each record in `text`."""
    top_level_values = list(_decode_top_level_values(text))
    if len(top_level_values) != 1:
        return top_level_values
    _, document = top_level_values[0]
    if isinstance(document, dict) and not label_studio_exports.is_task(document):
        # An API response wraps its records, as in {"count": 2, "rows": [...]}.
        record_lists = [value for value in document.values() if _is_record_list(value)]
        document = record_lists[0] if len(record_lists) == 1 else _transpose_columns(document) or document
    if isinstance(document, list):
        return [(f"Record {number}", record) for number, record in enumerate(document, 1)]
    return top_level_values


def _is_record_list(value: object) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def _transpose_columns(document: Mapping[str, object]) -> list[dict[str, object]]:
    """Return the records of a column-oriented table (pandas' default), or [] if `document` is not one."""
    columns: dict[str, Mapping[object, object]] = {}
    for name, value in document.items():
        if not isinstance(value, list | dict):
            return []
        columns[name] = dict(enumerate(value)) if isinstance(value, list) else value
    if not columns:
        return []
    row_keys = next(iter(columns.values())).keys()
    if any(column.keys() != row_keys for column in columns.values()):
        return []
    return [{name: column[row_key] for name, column in columns.items()} for row_key in row_keys]


def _decode_top_level_values(text: str) -> Iterator[tuple[str, object]]:
    """Yield the source location and the value of each top-level JSON value, which may span multiple lines."""
    decoder = json.JSONDecoder(strict=False)
    line_number, start_offset, end_offset = 1, 0, 0
    while start_match := VALUE_START_PATTERN.search(text, end_offset):
        line_number += text.count("\n", start_offset, start_match.start())
        start_offset = start_match.start()
        try:
            value, end_offset = decoder.raw_decode(text, start_offset)
        except (ValueError, RecursionError) as error:
            raise UserError(f"The JSON that starts on line {line_number} is not valid ({error}).") from None
        yield f"Line {line_number}", value
