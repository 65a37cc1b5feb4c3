"""The label files of an export: one record for each task and tag, with its provenance."""

import csv
import json
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from backend.domain.answers import Prediction, Provenance, TaskPrediction
from backend.domain.conditions import find_hidden_tags
from backend.domain.control_tag import AnyControlTag, collect_votes
from backend.domain.keys import TaskKey
from backend.domain.label_config import LabelConfig
from backend.domain.pre_annotations import is_default, is_suggestion
from backend.domain.tasks import ResultItem, Task
from backend.finalization.project_snapshot import ProjectSnapshot
from backend.label_studio.own_predictions import OWN_VERSIONS
from backend.task_sync.task_index import TaskIndex
from backend.task_sync.task_indexer import TaskIndexer

CSV_COLUMNS = ("task", "tag", "label", "source", "probability", "content", "provenance")
SOURCE_BY_PROVENANCE = {
    Provenance.ANNOTATOR: "person",
    Provenance.DUPLICATE: "duplicate",
    Provenance.IMPORTED: "imported",
    Provenance.MODEL_BOUNDED: "model",
    Provenance.MODEL_UNBOUNDED: "model",
}
# Below Excel's limit of 32,767 characters.
MAX_CELL_LENGTH = 30_000
# OWASP's list for CSV injection, with the full-width forms that some spreadsheets accept.
FORMULA_PREFIXES = tuple("=+-@＝＋－＠")
CONTROL_PREFIXES = ("\t", "\r")


@dataclass(frozen=True)
class ExportedAnswer:
    """A task's answer to one tag. All fields are None if there is none."""

    value: Hashable | None = None
    provenance: Provenance | None = None
    probability: float | None = None

    @property
    def source(self) -> str | None:
        return SOURCE_BY_PROVENANCE[self.provenance] if self.provenance else None


@dataclass(frozen=True)
class LabelRecord:
    task: Task
    tag: AnyControlTag
    content: str
    answer: ExportedAnswer


def list_label_records(
    snapshot: ProjectSnapshot, predictions: Mapping[TaskKey, TaskPrediction]
) -> Iterator[LabelRecord]:
    """Yield a record for each task and tag. Orphaned values are exported as the annotators gave them.

    A follow-up question gets an answer only if the exported answers to the other tags display it.
    """
    config, index = _include_orphaned_values(snapshot)
    for task, _ in snapshot.synchronizer.list_stored_tasks():
        key, content = index.entries[task.id].key, config.read_content(task.data)
        task_prediction = None if key is None else predictions.get(key)
        answers = [
            _select_answer(task, tag, tag_index, index, task_prediction[tag_index] if task_prediction else None)
            for tag_index, tag in enumerate(config.control_tags)
        ]
        hidden_indices = find_hidden_tags(config.control_tags, config.conditions, [each.value for each in answers])
        for tag_index, (tag, answer) in enumerate(zip(config.control_tags, answers, strict=True)):
            yield LabelRecord(task, tag, content, ExportedAnswer() if tag_index in hidden_indices else answer)


def write_label_files(records: Iterable[LabelRecord], output_directory: Path) -> None:
    """Write `labels.csv` and `labels.jsonl`."""
    with (
        (output_directory / "labels.csv").open("w", encoding="utf-8-sig", errors="replace", newline="") as csv_file,
        (output_directory / "labels.jsonl").open("w", encoding="utf-8") as jsonl_file,
    ):
        writer = csv.DictWriter(csv_file, CSV_COLUMNS, quoting=csv.QUOTE_NONNUMERIC)
        writer.writeheader()
        for record in records:
            answer = record.answer
            fields = {
                "task": record.task.id,
                "tag": record.tag.name,
                "label": None if answer.value is None else record.tag.format_label(answer.value),
                "source": answer.source,
                "provenance": answer.provenance,
                "probability": None if answer.probability is None else round(answer.probability, 4),
            }
            writer.writerow(
                {name: format_cell(value) for name, value in (fields | {"content": record.content}).items()}
            )
            jsonl_file.write(json.dumps(fields | {"data": record.task.data}) + "\n")


def format_cell(value: object) -> object:
    """Return a CSV cell that a spreadsheet will not evaluate: a possible formula gets a leading apostrophe."""
    if isinstance(value, list):
        value = json.dumps(value, ensure_ascii=False)
    if not isinstance(value, str):
        return value
    could_be_formula = value.lstrip().startswith(FORMULA_PREFIXES) or value.startswith(CONTROL_PREFIXES)
    return "'" * could_be_formula + value[:MAX_CELL_LENGTH]


def _include_orphaned_values(snapshot: ProjectSnapshot) -> tuple[LabelConfig, TaskIndex]:
    """Return a config in which every orphaned value is a class, and the index of the project under it."""
    config, orphans = snapshot.config, sorted(snapshot.index.orphaned_value_counts)
    if not orphans:
        return config, snapshot.index
    tags = (tag.add_classes([value for name, value in orphans if name == tag.name]) for tag in config.control_tags)
    config = replace(config, control_tags=tuple(tags))
    indexer = TaskIndexer(config, snapshot.synchronizer.list_stored_tasks, snapshot.project.tag_first_seen_times)
    indexer.add_tasks(snapshot.synchronizer.list_stored_tasks())
    return config, indexer.index


def _find_automatic_answer(task: Task, tag: AnyControlTag) -> ExportedAnswer | None:
    """Return the answer in an annotation that `accept` wrote, or that is an untouched copy of a prediction."""
    for annotation in task.annotations:
        item = next((item for item in annotation.result or () if item.from_name == tag.name), None)
        if not item or is_default(item) or not (votes := collect_votes(tag, [annotation])):
            continue
        provenance = votes[0].provenance
        if provenance is Provenance.MODEL_UNBOUNDED and not is_suggestion(item) and _is_imported(item, task):
            provenance = Provenance.IMPORTED
        return ExportedAnswer(votes[0].answer, provenance, item.score)
    return None


def _is_imported(item: ResultItem, task: Task) -> bool:
    imported_results = (each.result for each in task.predictions if each.model_version not in OWN_VERSIONS)
    return any(each.get_parsed_fields() == dict(item) for result in imported_results for each in result)


def _select_answer(
    task: Task, tag: AnyControlTag, tag_index: int, index: TaskIndex, prediction: Prediction[Hashable] | None
) -> ExportedAnswer:
    """Return the first that exists of: the annotators' answer, another annotation's, a duplicate's, `prediction`."""
    entry = index.entries[task.id]
    if votes := entry.votes[tag_index]:
        answer = tag.aggregate_votes(votes)
        return ExportedAnswer() if answer is None else ExportedAnswer(answer, Provenance.ANNOTATOR, 1.0)
    if tag.name in entry.empty_tag_names:
        return ExportedAnswer(provenance=Provenance.ANNOTATOR)
    if automatic_answer := _find_automatic_answer(task, tag):
        return automatic_answer
    if entry.key is not None and entry.key in index.labels and index.labels[entry.key][tag_index] is not None:
        prediction = Prediction.from_duplicate(index.labels[entry.key][tag_index])
    if not prediction:
        return ExportedAnswer()
    return ExportedAnswer(prediction.answer, prediction.provenance, prediction.confidence)
