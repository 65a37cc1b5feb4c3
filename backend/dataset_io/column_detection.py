"""Determines which column holds the texts and which holds the labels."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from backend.dataset_io.table import normalize_name
from backend.domain.errors import UserError

DEFAULT_TEXT_COLUMN_NAMES = (
    *("text", "texts", "sentence", "message", "content", "body", "review", "review text", "comment"),
    *("comment text", "document", "utterance", "question", "query", "tweet", "description", "input"),
    # Label Studio's key for plain text that was uploaded before the project had a label config.
    "$undefined$",
)
DEFAULT_LABEL_COLUMN_NAMES = (
    *("label", "labels", "label text", "label name", "class", "class name", "category", "target"),
    *("intent", "sentiment", "topic", "tag", "choice"),
)
# In descending priority. Many published data sets have class indices in `label` and class names in another column.
# The names are preferred, because the model uses them.
PREFERRED_COLUMN_NAMES = ("text", "label text", "label name", "label")
# Selects a task's data field in place of a control tag of the same name.
DATA_FIELD_PREFIX = "data."
# Limits on the length of an error message.
MAX_REPORTED_COLUMN_COUNT = 30
MAX_REPORTED_NAME_LENGTH = 40

type ColumnRole = Literal["text", "label"]

REMEDY_BY_ROLE: dict[ColumnRole, str] = {
    "text": "Specify the column with --text-column, and repeat --text-column to read several",
    "label": "Specify the column with --label-column",
}


class ColumnReference(NamedTuple):
    """A column, or the value at `nested_path`, such as `.body` or `[0].text`, in each of its cells."""

    name: str
    column_index: int
    nested_path: str = ""


@dataclass(frozen=True)
class ColumnSelector:
    """Finds the columns that the user requested. Where none is requested, the default column names are searched."""

    text_columns: Sequence[str]
    label_column: str | None
    require_labels: bool

    def count_matched_columns(self, header_cells: Sequence[object]) -> int:
        """Return how many of the two roles, text and label, have a column in `header_cells`."""
        requested_names: Sequence[str | None] = self.text_columns or [None]
        has_text_column = any(_find_text_matches(header_cells, name)[0] for name in requested_names)
        has_label_column = bool(_find_matches(header_cells, self.label_column, DEFAULT_LABEL_COLUMN_NAMES))
        return has_text_column + has_label_column

    def find_text_columns(self, column_names: list[str]) -> list[ColumnReference]:
        """Return the text columns in the requested order. Raise `UserError` if one is missing or ambiguous."""
        requested_names: Sequence[str | None] = self.text_columns or [None]
        columns = [self._find_text_column(column_names, name) for name in requested_names]
        for column in columns:
            if columns.count(column) > 1:
                raise UserError(f"--text-column specifies {column.name!r} more than once.")
        return columns

    def _find_text_column(self, column_names: list[str], requested_name: str | None) -> ColumnReference:
        matches, nested_path = _find_text_matches(column_names, requested_name)
        label_name = normalize_name(self.label_column)
        matches = [index for index in matches if normalize_name(column_names[index]) != label_name]
        index = _require_single_match(_select_preferred(matches, column_names), column_names, "text", requested_name)
        return ColumnReference(column_names[index] + nested_path, index, nested_path)

    def find_label_index(self, column_names: list[str], text_columns: Sequence[ColumnReference]) -> int | None:
        """Return the index of the label column. If labels are optional, return None unless exactly one matches."""
        matches = _find_matches(column_names, self.label_column, DEFAULT_LABEL_COLUMN_NAMES)
        if self.label_column and not matches:
            matches = _find_matches(column_names, self.label_column.removeprefix(DATA_FIELD_PREFIX), ())
        text_indices = [column.column_index for column in text_columns]
        matches = _select_preferred([index for index in matches if index not in text_indices], column_names)
        if len(matches) != 1 and not (self.label_column or self.require_labels):
            return None
        return _require_single_match(matches, column_names, "label", self.label_column)

    def find_tag_name(
        self, classification_names: list[str], other_names: list[str], unverified_names: Collection[str]
    ) -> str | None:
        """Return the classification tag of an export that supplies the labels, or None if no tag does.

        A default name does not select among tags, because in a flat export it may equally belong to a data field.
        """
        if self.label_column:
            names = classification_names + other_names
            if not (matches := _find_matches(names, self.label_column, ())):
                return None
            name = names[_require_single_match(matches, names, "label", self.label_column)]
            if name in other_names:
                raise _create_other_tags_error([name], classification_names)
            return name
        if len(classification_names) == 1 and not (other_names and classification_names[0] in unverified_names):
            return classification_names[0]
        if self.require_labels and len(classification_names) > 1:
            raise UserError(
                f"The label column is ambiguous: it could be any of {_format_names(classification_names)}. "
                f"{REMEDY_BY_ROLE['label']}."
            )
        if self.require_labels and other_names:
            raise _create_other_tags_error(other_names, classification_names)
        return None


def _create_other_tags_error(other_names: list[str], classification_names: list[str]) -> UserError:
    remedy = "Export a project that has a Choices, Taxonomy, Rating or Pairwise tag"
    if classification_names:
        remedy = f"To read the classes from {_format_names(classification_names)}, specify it with --label-column"
    return UserError(
        f"The annotations of {_format_names(other_names)} are spans, boxes or other results that are not classes of "
        f"a whole task. {remedy}."
    )


def create_ambiguous_column_error(matches: list[int], column_names: list[str], role: ColumnRole) -> UserError:
    """Return the error for a `role` that each of the column indices `matches` could have."""
    matched_names = [column_names[index] for index in matches]
    if len(set(matched_names)) == 1:
        cause, remedy = f"Multiple columns are named {matched_names[0]!r}", "Rename all but one"
    else:
        cause = f"The {role} column is ambiguous: it could be any of {_format_names(matched_names)}"
        remedy = REMEDY_BY_ROLE[role]
    return UserError(f"{cause}. The columns are {_format_names(column_names)}. {remedy}.")


def _find_text_matches(column_names: Sequence[object], requested_name: str | None) -> tuple[list[int], str]:
    """Return the columns that match `requested_name` or else its longest prefix, and the remaining nested path."""
    if not requested_name:
        return _find_matches(column_names, None, DEFAULT_TEXT_COLUMN_NAMES), ""
    for segment_end in reversed(list(re.finditer(r"(?<=.)[.\[]|$", requested_name))):
        if matches := _find_matches(column_names, requested_name[: segment_end.start()], ()):
            return matches, requested_name[segment_end.start() :]
    return [], ""


def _find_matches(
    column_names: Sequence[object], requested_name: str | None, default_names: Sequence[str]
) -> list[int]:
    """Return the indices of the columns named `requested_name`, or `default_names` if no name was requested.

    An exact match takes precedence over matches after normalization.
    """
    if requested_name and (matches := [index for index, name in enumerate(column_names) if name == requested_name]):
        return matches
    expected_names = (normalize_name(requested_name),) if requested_name else default_names
    return [index for index, name in enumerate(column_names) if normalize_name(name) in expected_names]


def _select_preferred(matches: list[int], column_names: list[str]) -> list[int]:
    """Return the `matches` that have the first possible name in `PREFERRED_COLUMN_NAMES`, or all if none has one."""
    for preferred_name in PREFERRED_COLUMN_NAMES:
        if preferred_matches := [index for index in matches if normalize_name(column_names[index]) == preferred_name]:
            return preferred_matches
    return matches


def _require_single_match(
    matches: list[int], column_names: list[str], role: ColumnRole, requested_name: str | None
) -> int:
    if len(matches) > 1:
        raise create_ambiguous_column_error(matches, column_names, role)
    if not matches:
        description = f"named {requested_name!r}" if requested_name else "with a default name"
        raise UserError(
            f"There is no {role} column {description}. The columns are {_format_names(column_names)}. "
            f"{REMEDY_BY_ROLE[role]}, or add a header row if there is none."
        )
    return matches[0]


def _format_names(names: list[str]) -> str:
    quoted_names = [repr(name[:MAX_REPORTED_NAME_LENGTH]) for name in names[:MAX_REPORTED_COLUMN_COUNT] if name]
    return ", ".join(quoted_names) + (" and more" if len(names) > MAX_REPORTED_COLUMN_COUNT else "")
