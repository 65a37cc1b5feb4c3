"""Converts each of Label Studio's export formats to one representation.

The JSON export has one record for each task. The flat exports (CSV, TSV and JSON-MIN) have one row for each
annotation: they omit skipped annotations, do not mark ground truth, and mix data fields with answers.
"""

import logging
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from backend.dataset_io.label_parsing import parse_result_value
from backend.dataset_io.table import Row, Table, decode_json_cell, is_blank, normalize_name
from backend.domain.answers import Provenance
from backend.domain.model_annotations import get_provenance
from backend.domain.pre_annotations import mark_prediction_copy
from backend.domain.tasks import Annotation, ResultItem

logger = logging.getLogger(__name__)

# Normalized column names. A table that has all of the required ones is a flat export.
FLAT_EXPORT_REQUIRED_COLUMNS = frozenset({"id", "annotation id", "annotator"})
METADATA_COLUMNS = FLAT_EXPORT_REQUIRED_COLUMNS | {"created at", "updated at", "lead time", "agreement", "history", ""}
# A CSV export prepends this to a data field that has the name of a control tag.
COLLIDING_FIELD_PREFIX = "_data_"


@dataclass(frozen=True)
class Export:
    """The data fields and the annotators' annotations of a project."""

    table: Table
    """Its `annotations_by_row` contain neither skips nor annotations that `accept` wrote."""
    task_ids: Sequence[Hashable]
    """An id for each row. Two rows share one only if they are annotations of one task."""
    classification_tag_names: list[str]
    other_tag_names: list[str]
    """The tags whose results are spans, boxes, free text or classes of regions."""
    unverified_tag_names: frozenset[str] = frozenset()
    """The `classification_tag_names` of a flat export that may be data fields instead."""
    data_indices: Sequence[int] = ()
    """The columns that may be data fields."""
    tag_name_by_index: Mapping[int, str] = field(default_factory=dict)
    """The columns of a flat export from which annotations were rebuilt."""

    def exclude_data_fields(self, column_indices: Iterable[int]) -> Export:
        """Return the export without the answers that were rebuilt from `column_indices`, which are data fields."""
        names = {self.tag_name_by_index[index] for index in column_indices if index in self.tag_name_by_index}
        if not names:
            return self
        annotations_by_row = [
            [_remove_items(annotation, names) for annotation in annotations]
            for annotations in self.table.annotations_by_row
        ]
        return replace(
            self,
            table=replace(self.table, annotations_by_row=annotations_by_row),
            classification_tag_names=[name for name in self.classification_tag_names if name not in names],
            other_tag_names=[name for name in self.other_tag_names if name not in names],
        )


def is_task(record: object) -> bool:
    """Return whether `record` is a task of a JSON export."""
    return isinstance(record, dict) and isinstance(record.get("data"), dict)


def parse_annotations(raw_annotations: object) -> list[Annotation]:
    """Return the annotations in a task's `annotations` value."""
    records = raw_annotations if isinstance(raw_annotations, list) else []
    return [mark_prediction_copy(Annotation.model_validate(record)) for record in records if isinstance(record, dict)]


def parse_export(table: Table) -> Export | None:
    """Return the export that `table` holds, or None if it is not one."""
    if table.annotations_by_row:
        return _parse_json_export(table)
    if FLAT_EXPORT_REQUIRED_COLUMNS.issubset(map(normalize_name, table.column_names)):
        return _parse_flat_export(table)
    return None


def _parse_json_export(table: Table) -> Export:
    rows, annotations_by_row = [], []
    for row, annotations in zip(table.rows, table.annotations_by_row, strict=True):
        submitted = [annotation for annotation in annotations if not annotation.was_cancelled]
        # A task that was only skipped is omitted, as in the flat exports.
        if submitted or not annotations:
            rows.append(row)
            annotations_by_row.append([each for each in submitted if get_provenance(each) is Provenance.ANNOTATOR])
    return Export(
        Table(table.column_names, rows, annotations_by_row),
        range(len(rows)),
        *_partition_tag_names(annotations_by_row),
        data_indices=range(len(table.column_names)),
    )


def _parse_flat_export(table: Table) -> Export:
    """Rebuild the annotations from the columns that may hold answers."""
    task_ids = [str(cell) for cell in _get_cells(table, "id")]
    annotation_ids = _get_cells(table, "annotation id")
    unannotated_rows = [row for row, cell in zip(table.rows, annotation_ids, strict=True) if is_blank(cell)]
    field_indices = [i for i, name in enumerate(table.column_names) if normalize_name(name) not in METADATA_COLUMNS]
    answer_indices = [index for index in field_indices if _may_hold_answers(table, index, unannotated_rows)]
    verified_indices = {i for i in answer_indices if unannotated_rows or _is_answer_column(table, i, task_ids)}
    # In JSON-MIN, an answer overwrites a data field of the same name, so any field may be the only answer column.
    tag_name_by_index = {index: table.column_names[index] for index in answer_indices or field_indices}
    annotations_by_row = [
        [] if is_blank(annotation_id) else [_rebuild_annotation(annotation_id, row, tag_name_by_index)]
        for row, annotation_id in zip(table.rows, annotation_ids, strict=True)
    ]
    _warn_about_api_annotations(table, annotation_count=len(table.rows) - len(unannotated_rows))
    return Export(
        replace(_decode_data_fields(table), annotations_by_row=annotations_by_row),
        task_ids,
        *_partition_tag_names(annotations_by_row),
        unverified_tag_names=frozenset(name for i, name in tag_name_by_index.items() if i not in verified_indices),
        data_indices=[index for index in field_indices if index not in verified_indices],
        tag_name_by_index=tag_name_by_index,
    )


def _may_hold_answers(table: Table, index: int, unannotated_rows: Sequence[Row]) -> bool:
    """Return whether the column has values, only in annotated rows, and is not known to be a data field."""
    names = [normalize_name(name) for name in table.column_names]
    # JSON-MIN writes the data fields, `id`, the answers, `annotator` and `annotation_id`. CSV sorts its columns.
    precedes_task_id = index < names.index("id") < names.index("annotator") < names.index("annotation id")
    return (
        not precedes_task_id
        and not table.column_names[index].startswith(COLLIDING_FIELD_PREFIX)
        and all(is_blank(row.cells[index]) for row in unannotated_rows)
        and not all(is_blank(row.cells[index]) for row in table.rows)
    )


def _rebuild_annotation(annotation_id: object, row: Row, tag_name_by_index: Mapping[int, str]) -> Annotation:
    items = [
        ResultItem(from_name=tag_name, value=value)
        for index, tag_name in tag_name_by_index.items()
        for value in _rebuild_result_values(decode_json_cell(row.cells[index]))
    ]
    # Validation converts the id from a string, and replaces an invalid one.
    return Annotation.model_validate({"id": annotation_id, "result": items})


def _remove_items(annotation: Annotation, tag_names: set[str]) -> Annotation:
    result = tuple(item for item in annotation.result or () if item.from_name not in tag_names)
    return annotation.model_copy(update={"result": result})


def _rebuild_result_values(cell: object) -> list[dict[str, object]]:
    """Invert the converter's `prettify_result`, which unwraps a single choice and puts other values in a list."""
    match cell:
        case dict(value) if "choices" in value:
            return [value]
        case dict():
            # An object without `choices` is a data field.
            return []
        case list():
            # Each string in a list is the choice of one region.
            return [value if isinstance(value, dict) else {"region": value} for value in cell]
    return [] if is_blank(cell) else [{"choices": [cell]}]


def _is_answer_column(table: Table, index: int, task_ids: Sequence[str]) -> bool:
    """Return whether the column holds a result value, or differs within a task, neither of which data fields do."""
    if COLLIDING_FIELD_PREFIX + table.column_names[index] in table.column_names:
        return True
    cell_by_task: dict[str, object] = {}
    for task_id, row in zip(task_ids, table.rows, strict=True):
        cell = decode_json_cell(row.cells[index])
        values = cell if isinstance(cell, list) else [cell]
        if cell_by_task.setdefault(task_id, cell) != cell or any(map(parse_result_value, values)):
            return True
    return False


def _decode_data_fields(table: Table) -> Table:
    """Return `table` with the field names and the nested values that a JSON export has."""
    column_names = [
        "" if COLLIDING_FIELD_PREFIX + name in table.column_names else name.removeprefix(COLLIDING_FIELD_PREFIX)
        for name in table.column_names
    ]
    columns: list[Sequence[object]] = []
    for cells in zip(*(row.cells for row in table.rows), strict=True):
        values = [decode_json_cell(cell) for cell in cells]
        is_nested = all(is_blank(value) or isinstance(value, list | dict) for value in values)
        columns.append(values if is_nested else cells)
    cells_by_row = zip(*columns, strict=True)
    return Table(column_names, [row._replace(cells=cells) for row, cells in zip(table.rows, cells_by_row, strict=True)])


def _partition_tag_names(annotations_by_row: Iterable[Sequence[Annotation]]) -> tuple[list[str], list[str]]:
    """Return the names of the tags that classify the whole task in every annotation, and of the other tags."""
    is_classification: dict[str, bool] = defaultdict(lambda: True)
    for annotations in annotations_by_row:
        for annotation in annotations:
            for item in annotation.result or ():
                if item.from_name:
                    is_classification[item.from_name] &= parse_result_value(item.value) is not None
    return (
        sorted(name for name in is_classification if is_classification[name]),
        sorted(name for name in is_classification if not is_classification[name]),
    )


def _warn_about_api_annotations(table: Table, annotation_count: int) -> None:
    """Log a warning if only some annotations have the `lead_time` that the labelling screen always sets."""
    timed_count = sum(not is_blank(cell) for cell in _get_cells(table, "lead time"))
    if 0 < timed_count < annotation_count:
        logger.warning(
            "%d annotations have no lead_time, so `labelloop accept` may have written them. They are read as labels, "
            "because only Label Studio's JSON export identifies such annotations.",
            annotation_count - timed_count,
        )


def _get_cells(table: Table, normalized_name: str) -> list[object]:
    """Return the cells of the first column with `normalized_name`, or [] if there is none."""
    indices = [index for index, name in enumerate(table.column_names) if normalize_name(name) == normalized_name]
    return [row.cells[indices[0]] for row in table.rows] if indices else []
