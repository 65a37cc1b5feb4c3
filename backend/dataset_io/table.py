"""The intermediate representation into which every text format is parsed."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from backend.domain.tasks import Annotation

BYTE_ORDER_MARK = "\ufeff"


class Row(NamedTuple):
    """The cells of one row. `source_location`, such as "Line 7", identifies the row in error messages."""

    source_location: str
    cells: Sequence[object]


@dataclass(frozen=True)
class Table:
    """Rows that each have one cell for every column name.

    `annotations_by_row` is empty unless the rows are tasks of a Label Studio export.
    """

    column_names: list[str]
    rows: list[Row]
    annotations_by_row: Sequence[Sequence[Annotation]] = ()


def is_blank(cell: object) -> bool:
    """Return whether `cell` is None, NaN or whitespace. pandas and Python write a missing value to JSON as NaN."""
    is_nan = cell != cell
    return cell is None or is_nan or (isinstance(cell, str) and not cell.strip())


def decode_json_cell(cell: object) -> object:
    """Return the object or list that `cell` holds as JSON, which is how a CSV export stores them, or else `cell`."""
    if isinstance(cell, str) and re.match(r'\s*(\{|\[\s*[\[{"])', cell):
        with suppress(ValueError, RecursionError):
            return json.loads(cell, strict=False)
    return cell


def normalize_name(name: object) -> str:
    """Return `name` case-folded, with each sequence of whitespace and underscores replaced by one space."""
    if is_blank(name):
        return ""
    # Concatenated files have a byte-order mark before each header.
    return " ".join(str(name).strip(BYTE_ORDER_MARK).replace("_", " ").casefold().split())
