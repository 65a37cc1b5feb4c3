"""Reads the texts of a column, and rejects columns that cannot be the intended input."""

import re
from collections.abc import Collection, Sequence

from backend.dataset_io.column_detection import (
    DEFAULT_LABEL_COLUMN_NAMES,
    DEFAULT_TEXT_COLUMN_NAMES,
    ColumnReference,
    create_ambiguous_column_error,
)
from backend.dataset_io.table import Row, Table, decode_json_cell, is_blank, normalize_name
from backend.domain.errors import UserError
from backend.domain.fields import get_field_value

# A word, or two characters of Thai, Japanese or Chinese, which have no spaces between words.
WORD_PATTERN = re.compile(r"[\u0e00-\u0e7f\u3040-\u9fff]{2}|(?<!\S)[^\W\d_]{2,}(?![\w@/-]|\.\w|:/)")
# A design choice: names, dates and most categories have fewer words.
MIN_FREE_TEXT_WORD_COUNT = 3
FILE_SUFFIX_PATTERN = r"\.(?:txt|md|html?|xml|json|csv|pdf|docx?|eml|jpe?g|png|gif|webp|bmp|tiff?|wav|mp[34]|ogg|flac)"
ADDRESS_PATTERN = re.compile(
    rf"""
    [a-z][a-z0-9+.-]*://\S+                                          # a URL
    | data:\w+/[\w.+-]+[;,]\S+                                       # a data URI
    | /[^\s/]+/\S+                                                   # an absolute path
    | \S+{FILE_SUFFIX_PATTERN}                                       # a filename or a relative path
    | (?:[\w.~:-]*[/\\])[^\n]+{FILE_SUFFIX_PATTERN}                  # a path or a URL that contains spaces
    """,
    re.IGNORECASE | re.VERBOSE,
)
# A limit on the length of an error message.
MAX_REPORTED_ADDRESS_LENGTH = 80


def read_texts(table: Table, column: ColumnReference) -> list[str]:
    """Return the text of `column` in each row, which is "" for a blank cell."""
    texts = [_read_text(row, column) for row in table.rows]
    if column.nested_path and not any(texts):
        raise UserError(f"No row has a value at {column.name!r}. Check --text-column.")
    addresses = [text for text in texts if ADDRESS_PATTERN.fullmatch(text)]
    if len(addresses) > sum(map(bool, texts)) / 2:
        raise UserError(
            f"The column {column.name!r} holds addresses (file paths or URLs) and not texts, such as "
            f"{addresses[0][:MAX_REPORTED_ADDRESS_LENGTH]!r}. Replace each address with the text of its file, specify "
            "another column with --text-column, or provide images as a directory with one subdirectory for each class."
        )
    return texts


def reject_other_text_columns(table: Table, text_index: int, candidate_indices: Collection[int]) -> None:
    """Raise `UserError` if one of `candidate_indices` holds texts, in addition to the detected `text_index`."""
    text_indices = [
        index
        for index, name in enumerate(table.column_names)
        if index == text_index
        or (index in candidate_indices and _is_text_column(name, [row.cells[index] for row in table.rows]))
    ]
    if len(text_indices) > 1:
        raise create_ambiguous_column_error(text_indices, table.column_names, "text")


def _is_text_column(name: str, cells: Sequence[object]) -> bool:
    """Return whether the values vary, and most cells hold free text or any string under a default text name."""
    if normalize_name(name) in DEFAULT_LABEL_COLUMN_NAMES:
        return False
    texts = [cell for cell in map(decode_json_cell, cells) if isinstance(cell, str) and not is_blank(cell)]
    if normalize_name(name) not in DEFAULT_TEXT_COLUMN_NAMES:
        texts = [text for text in texts if len(WORD_PATTERN.findall(text)) >= MIN_FREE_TEXT_WORD_COUNT]
    return len(texts) > len(cells) / 2 and (len(set(texts)) > 1 or len(cells) == 1)


def _read_text(row: Row, column: ColumnReference) -> str:
    cell = row.cells[column.column_index]
    if column.nested_path:
        cell = get_field_value({"cell": decode_json_cell(cell)}, f"cell{column.nested_path}")
    if isinstance(cell, list | dict):
        example_path = f"{column.name}[0]" if isinstance(cell, list) else f"{column.name}.{next(iter(cell), 'text')}"
        raise UserError(
            f"{row.source_location} has a list or an object as its text. "
            f"Specify another column, or a nested path such as {example_path!r}, with --text-column."
        )
    if is_blank(cell):
        return ""
    # JSON can contain lone surrogates, which tokenizers reject.
    text = str(cell).encode(errors="replace").decode()
    return text.replace("\r\n", "\n").replace("\N{NO-BREAK SPACE}", " ").strip()
