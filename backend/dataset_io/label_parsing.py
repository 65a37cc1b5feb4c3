"""Converts cell values to class names, and merges spelling variants of one class name."""

import ast
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import chain

from backend.annotation_types.classification.control_tag import PATH_SEPARATOR
from backend.dataset_io.table import decode_json_cell, is_blank
from backend.domain.errors import UserError

# Joins the class names of a multi-label answer. Text files that contain this character are rejected.
LABEL_SEPARATOR = "\0"
# The multi-label answer that no class applies. An unlabelled item has None instead.
NO_CLASS_LABEL = ""
CLASSIFICATION_VALUE_KEYS = ("choices", "taxonomy", "rating", "selected")
# Group 1 is a quoted string or a digit. Group 2 is the whitespace, if any, between it and the next list element.
LIST_ELEMENT_PATTERN = re.compile(r"""('(?:\\.|[^'\\])*'?|"(?:\\.|[^"\\])*"?|\d)(\s+(?=['"\d]))?""")
# An integer with a zero fraction. pandas and spreadsheets write integers so when their column has an empty cell.
DECIMAL_INTEGER_PATTERN = re.compile(r"^(-?\d+)[.,]00?$")
LABEL_DELIMITER_PATTERN = re.compile(r"[,;|\n，；、]")
SPREADSHEET_ERROR_VALUES = ("#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!")


def unify_labels(labels: Sequence[str]) -> list[str]:
    """Return `labels` with each class name replaced by its most frequent spelling.

    Two names are spellings of one class if they differ only in case, whitespace, character width or a final period.
    """
    names_by_label = [
        [unicodedata.normalize("NFC", " ".join(name.split())) for name in split_label(label)] for label in labels
    ]
    canonical_names: dict[str, str] = {}
    for name, _ in Counter(chain.from_iterable(names_by_label)).most_common():
        canonical_names.setdefault(_get_comparison_key(name), name)
    return [join_class_names(canonical_names[_get_comparison_key(name)] for name in names) for names in names_by_label]


def join_class_names(class_names: Iterable[str]) -> str:
    """Return the label that consists of `class_names`, which is `NO_CLASS_LABEL` if there are none."""
    return LABEL_SEPARATOR.join(sorted(set(class_names)))


def split_label(label: str) -> list[str]:
    """Return the class names in `label`. `NO_CLASS_LABEL` has none."""
    return [] if label == NO_CLASS_LABEL else label.split(LABEL_SEPARATOR)


def parse_result_value(value: object) -> list[str] | None:
    """Return the class names in the value of a Choices, Taxonomy, Rating or Pairwise result, or else None."""
    # Further keys, such as `start` or `x`, mean that the value classifies a region of the task.
    if not isinstance(value, dict) or len(value) != 1 or value.keys().isdisjoint(CLASSIFICATION_VALUE_KEYS):
        return None
    (selection,) = value.values()
    paths = selection if isinstance(selection, list) else [selection]
    names = (PATH_SEPARATOR.join(map(str, path)) if isinstance(path, list) else path for path in paths)
    return [str(name) for name in names if not is_blank(name)]


def parse_label(cell: object, source_location: str) -> str | None:
    """Return the label in `cell`, or None if it is blank or an empty list. "NA" and "None" are ordinary class names.

    The class names in a list are sorted and joined with `LABEL_SEPARATOR`.
    """
    cell = _decode_literal(cell)
    if (class_names := parse_result_value(cell)) is not None:
        cell = class_names
    match cell:
        case [dict() as value] if parse_result_value(value) is not None:
            return parse_label(value, source_location)
        case [*elements] if _is_region_list(elements):
            raise UserError(
                f"{source_location} has spans, boxes or token tags as its label, which are not classes of a whole "
                "text. Specify another column with --label-column."
            )
        case [*elements]:
            return join_class_names(filter(None, (parse_label(each, source_location) for each in elements))) or None
        case dict():
            raise UserError(
                f"{source_location} has an object as its label. Specify another column with --label-column."
            )
    if is_blank(cell):
        return None
    label = str(cell).strip()
    if label in SPREADSHEET_ERROR_VALUES:
        raise UserError(f"{source_location} has the spreadsheet error {label} as its label. Correct or clear the cell.")
    return DECIMAL_INTEGER_PATTERN.sub(r"\1", label)


def reject_delimited_labels(source_location_by_label: Mapping[str, str]) -> None:
    """Raise `UserError` for a label such as "billing; returns" whose parts also occur as labels."""
    label_keys = {_get_comparison_key(label) for label in source_location_by_label}
    for label, source_location in source_location_by_label.items():
        part_keys = {_get_comparison_key(part) for part in LABEL_DELIMITER_PATTERN.split(label)}
        if len(part_keys) > 1 and part_keys <= label_keys:
            raise UserError(
                f"{source_location} has multiple labels ({label!r}). Write them as a list, such as ['a', 'b']."
            )


def _decode_literal(cell: object) -> object:
    """Decode a list in a CSV cell, which is JSON (Label Studio), a Python literal (pandas) or has no commas (NumPy)."""
    cell = decode_json_cell(cell)
    if isinstance(cell, str) and cell.lstrip().startswith(("[", "{")):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            value = ast.literal_eval(LIST_ELEMENT_PATTERN.sub(_insert_missing_comma, cell.strip()))
            return sorted(value, key=str) if isinstance(value, set) else value
    return cell


def _is_region_list(elements: Sequence[object]) -> bool:
    """Return whether `elements` are spans, boxes or one tag for each token, as opposed to a set of classes."""
    if any(isinstance(element, list | tuple | dict) for element in elements):
        return True
    numbers = [element for element in elements if isinstance(element, int | float) and not is_blank(element)]
    is_span = len(numbers) > 1 and any(isinstance(element, str) for element in elements)
    is_box = len(numbers) > 1 and any(number % 1 for number in numbers)
    has_token_ids = len(set(numbers)) < len(numbers)
    has_token_tags = elements.count("O") > 1 or (
        "O" in elements and any(str(element).startswith(("B-", "I-")) for element in elements)
    )
    return is_span or is_box or has_token_ids or has_token_tags


def _insert_missing_comma(element_match: re.Match[str]) -> str:
    return element_match[1] + ("," if element_match[2] else "")


def _get_comparison_key(class_name: str) -> str:
    """Return a string that is equal for all spellings of `class_name`."""
    normalized_name = " ".join(unicodedata.normalize("NFKC", class_name).casefold().split())
    return re.sub(r"(?<=\w)\.$", "", normalized_name)
