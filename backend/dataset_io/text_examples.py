"""Extracts the texts and their labels from a `Table`."""

import logging
from collections import defaultdict
from collections.abc import Hashable, Sequence

from backend.dataset_io.column_detection import ColumnReference, ColumnSelector
from backend.dataset_io.examples import Examples
from backend.dataset_io.label_parsing import parse_label, reject_delimited_labels
from backend.dataset_io.label_studio_exports import Export, parse_export
from backend.dataset_io.table import Table
from backend.dataset_io.text_columns import read_texts, reject_other_text_columns
from backend.dataset_io.vote_aggregation import aggregate_labels
from backend.domain.errors import UserError

logger = logging.getLogger(__name__)

type Texts = tuple[str, ...]
"""The text of each text column in one row."""


def extract_text_examples(table: Table, selector: ColumnSelector) -> Examples:
    """Return the texts and the labels of an ordinary table or of a Label Studio export."""
    export = parse_export(table) if table.rows else None
    table = export.table if export else table
    if not table.rows:
        return Examples([], [])
    text_columns = selector.find_text_columns(table.column_names)
    texts_by_row = list(zip(*(read_texts(table, column) for column in text_columns), strict=True))
    if export:
        labelled_texts = _label_tasks(export, selector, text_columns, texts_by_row)
    else:
        labelled_texts = _label_rows(table, selector, text_columns, texts_by_row)
    items = [texts for texts, _ in labelled_texts]
    return Examples(
        items=items if len(text_columns) > 1 else [text for (text,) in items],
        labels=[label for _, label in labelled_texts],
        text_columns=tuple(column.name for column in text_columns),
    )


def _label_rows(
    table: Table, selector: ColumnSelector, text_columns: list[ColumnReference], texts_by_row: list[Texts]
) -> list[tuple[Texts, str | None]]:
    """Return the texts and the label of each row that has a text."""
    label_index = selector.find_label_index(table.column_names, text_columns)
    if not selector.text_columns:
        other_indices = [index for index in range(len(table.column_names)) if index != label_index]
        reject_other_text_columns(table, text_columns[0].column_index, other_indices)
    labels = _read_label_column(table, label_index)
    for row, texts, label in zip(table.rows, texts_by_row, labels, strict=True):
        if label and not any(texts):
            column_names = " or ".join(repr(column.name) for column in text_columns)
            raise UserError(f"{row.source_location} has a label but no {column_names}. Add the text or remove the row.")
    return [(texts, label) for texts, label in zip(texts_by_row, labels, strict=True) if any(texts)]


def _label_tasks(
    export: Export, selector: ColumnSelector, text_columns: list[ColumnReference], texts_by_row: list[Texts]
) -> list[tuple[Texts, str | None]]:
    """Return the texts and the label of each task that has a text. The live loop also ignores the other tasks."""
    export = export.exclude_data_fields(column.column_index for column in text_columns)
    table = export.table
    # In a CSV export, a data field named `id` replaces the task id, so the key also includes the texts.
    row_indices_by_task: dict[tuple[Hashable, Texts], list[int]] = defaultdict(list)
    for row_index, task_key in enumerate(zip(export.task_ids, texts_by_row, strict=True)):
        row_indices_by_task[task_key].append(row_index)

    tag_name = selector.find_tag_name(
        export.classification_tag_names, export.other_tag_names, export.unverified_tag_names
    )
    label_index = None
    if tag_name:
        annotations_by_task = [
            [annotation for row_index in row_indices for annotation in table.annotations_by_row[row_index]]
            for row_indices in row_indices_by_task.values()
        ]
        labels = aggregate_labels(annotations_by_task, tag_name)
    else:
        label_index = selector.find_label_index(table.column_names, text_columns)
        row_labels = _read_label_column(table, label_index)
        labels = [row_labels[row_indices[0]] for row_indices in row_indices_by_task.values()]
    if not selector.text_columns:
        other_indices = [i for i in export.data_indices if i != label_index and table.column_names[i] != tag_name]
        reject_other_text_columns(table, text_columns[0].column_index, other_indices)
    if blank_count := sum(not any(texts) for _, texts in row_indices_by_task):
        logger.warning("Ignoring %d of %d tasks, which have no text.", blank_count, len(row_indices_by_task))
    return [(texts, label) for (_, texts), label in zip(row_indices_by_task, labels, strict=True) if any(texts)]


def _read_label_column(table: Table, label_index: int | None) -> Sequence[str | None]:
    if label_index is None:
        return [None] * len(table.rows)
    labels = [parse_label(cells[label_index], source_location) for source_location, cells in table.rows]
    source_location_by_label: dict[str, str] = {}
    for row, label in zip(table.rows, labels, strict=True):
        if label:
            source_location_by_label.setdefault(label, row.source_location)
    reject_delimited_labels(source_location_by_label)
    return labels
