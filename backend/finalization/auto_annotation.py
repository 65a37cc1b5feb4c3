"""`labelloop accept`: the model annotates the tasks on which its error rate can be bounded."""

import contextlib
import hashlib
from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain, compress
from math import prod
from typing import Annotated

from pydantic import Field

from backend.domain.answers import Prediction, Provenance, TaskLabel, TaskPrediction
from backend.domain.control_tag import AnyControlTag
from backend.domain.errors import UserError
from backend.domain.keys import TaskKey
from backend.domain.model_annotations import get_provenance, sign_result
from backend.domain.project import HoldoutStatus
from backend.domain.status import StatusModel
from backend.domain.tasks import Result
from backend.finalization.project_snapshot import ProjectSnapshot
from backend.label_studio.client import LabelStudioClient
from backend.label_studio.errors import NotFoundError
from backend.storage.database import Database
from strategies.evaluation.risk_control import MIN_EVIDENCE_COUNT, Predictions, decide_acceptance

EVALUATION_HASH_LENGTH = 16


class ClassAcceptance(StatusModel):
    tag: str
    name: str
    predicted_count: Annotated[int, Field(alias="predicted")]
    accepted_count: Annotated[int, Field(alias="accepted")]
    holdout_count: Annotated[int, Field(alias="checks")]
    incorrect_holdout_count: Annotated[int, Field(alias="wrong_checks")]
    withheld_reason: Annotated[str | None, Field(alias="withheld")]


class AcceptanceReport(StatusModel):
    """The output of `accept`. Each alias is its key with `--json`."""

    max_error: float
    unlabelled_count: Annotated[int, Field(alias="unlabelled")]
    accepted_count: Annotated[int, Field(alias="accepted")]
    holdout_count: Annotated[int, Field(alias="checks")]
    additional_holdout_count: Annotated[int | None, Field(alias="more_checks")]
    """About how many more samples would let the model annotate half of the tasks, or None if no number would."""
    classes: tuple[ClassAcceptance, ...]
    written_count: Annotated[int, Field(alias="written")] = 0


@dataclass(frozen=True)
class AutoAnnotationPlan:
    report: AcceptanceReport
    results: dict[int, Result]
    """The result to write for each task id."""
    holdout_keys: list[TaskKey]
    """The holdout samples that represent those tasks."""


class _JointClasses:
    """Numbers the classes of all tags consecutively, so that a task's answers can be judged as one."""

    def __init__(self, tags: Sequence[AnyControlTag]) -> None:
        self._tags = tags
        self._offsets = list(accumulate((len(tag.class_names) for tag in tags), initial=0))[:-1]
        self.names = [(tag.name, class_name) for tag in tags for class_name in tag.class_names]

    def get_label_indices(self, label: TaskLabel) -> list[int]:
        return [
            offset + index
            for tag, offset, answer in zip(self._tags, self._offsets, label, strict=True)
            if answer is not None
            for index in tag.get_class_indices(answer)
        ]

    def get_predicted_indices(self, prediction: TaskPrediction) -> list[int]:
        return self.get_label_indices(tuple(each and each.answer for each in prediction))

    def join_predictions(self, predictions: Collection[TaskPrediction]) -> Predictions:
        by_task: list[list[Prediction[Hashable]]] = [list(filter(None, prediction)) for prediction in predictions]
        return Predictions.from_items(
            list(map(self.get_predicted_indices, predictions)),
            [list(chain.from_iterable(each.class_probabilities for each in by_tag)) for by_tag in by_task],
            [prod(each.confidence for each in by_tag) for by_tag in by_task],
            len(self.names),
        )


def plan_auto_annotation(snapshot: ProjectSnapshot, max_error: float) -> AutoAnnotationPlan:
    """Return the tasks that the model can annotate with an error rate of at most `max_error`, at 95% confidence."""
    _require_complete_answers(snapshot)
    index, model = snapshot.index, snapshot.model
    pool = snapshot.inference.predict(model, sorted(index.unlabelled_keys))
    if not pool:
        raise UserError("No unlabelled task is left.")
    # A sample that was skipped or tied has no label, and counts as an error, because the model would have answered it.
    seen_keys = index.task_ids_by_key.keys() - index.unlabelled_keys
    holdout = snapshot.inference.predict(model, snapshot.select_holdout_keys(seen_keys, pool.keys()))
    classes = _JointClasses(model.tags)
    expected_indices = [classes.get_label_indices(index.labels[key]) if key in index.labels else [] for key in holdout]
    duplicate_counts = [len(index.task_ids_by_key[key]) for key in pool]
    decision = decide_acceptance(
        classes.join_predictions(pool.values()),
        classes.join_predictions(holdout.values()),
        expected_indices,
        max_error,
        _register_evaluation(snapshot, classes, pool, holdout, expected_indices),
        duplicate_counts,
    )

    results: dict[int, Result] = {}
    predicted_counts: Counter[int] = Counter()
    accepted_counts: Counter[int] = Counter()
    for (key, prediction), is_accepted in zip(pool.items(), decision.accepted_mask.tolist(), strict=True):
        task_counts = dict.fromkeys(classes.get_predicted_indices(prediction), len(index.task_ids_by_key[key]))
        predicted_counts.update(task_counts)
        if is_accepted:
            accepted_counts.update(task_counts)
            items = (tag.format_result(each) for tag, each in zip(model.tags, prediction, strict=True) if each)
            results |= dict.fromkeys(index.task_ids_by_key[key], tuple(chain.from_iterable(items)))
    holdout_counts: Counter[int] = Counter()
    incorrect_counts: Counter[int] = Counter()
    for prediction, expected in zip(holdout.values(), expected_indices, strict=True):
        holdout_counts.update(predicted := classes.get_predicted_indices(prediction))
        incorrect_counts.update(set(predicted).difference(expected))

    additional_count = decision.additional_sample_count
    report = AcceptanceReport(
        max_error=max_error,
        unlabelled_count=sum(duplicate_counts),
        accepted_count=len(results),
        holdout_count=len(holdout),
        # Samples are drawn from the pool, so that many would leave nothing to accept.
        additional_holdout_count=None if additional_count and additional_count >= len(pool) else additional_count,
        classes=tuple(
            ClassAcceptance(
                tag=tag_name,
                name=class_name,
                predicted_count=predicted_counts[class_index],
                accepted_count=accepted_counts[class_index],
                holdout_count=holdout_counts[class_index],
                incorrect_holdout_count=incorrect_counts[class_index],
                withheld_reason=_explain_withholding(class_index, decision.withheld_classes, classes),
            )
            for class_index, (tag_name, class_name) in enumerate(classes.names)
        ),
    )
    return AutoAnnotationPlan(report, results, list(compress(holdout, decision.covered_mask.tolist())))


def write_annotations(snapshot: ProjectSnapshot, plan: AutoAnnotationPlan) -> Iterator[bool]:
    """Annotate each planned task that is unchanged and has no annotation or draft, and yield whether it was.

    Each is a request of its own, because a bulk import would lock Label Studio's database.
    """
    client, project_id = snapshot.context.client, snapshot.project.id
    for task_id, result in plan.results.items():
        task = client.get_task_without_draft(project_id, task_id)
        planned_key = snapshot.index.entries[task_id].key
        if not task or task.annotations or snapshot.synchronizer.key_registry.look_up(task) != planned_key:
            yield False
            continue
        client.create_annotation(task_id, sign_result(result))
        yield True
    # This comes last. Tasks are written in random order, so after an interruption the samples represent the rest.
    retired_statuses = dict.fromkeys(plan.holdout_keys, HoldoutStatus.RETIRED)
    snapshot.context.directory.database.save_holdout_statuses(project_id, retired_statuses)


def delete_model_annotations(client: LabelStudioClient, database: Database, project_id: int) -> int:
    """Delete the model's annotations that no annotator has edited, and return their number."""
    deleted_count = 0
    for task in client.list_tasks(project_id):
        for annotation in task.annotations:
            if get_provenance(annotation) is not Provenance.MODEL_BOUNDED:
                continue
            with contextlib.suppress(NotFoundError):
                # An annotator may have edited it since its page was read.
                if get_provenance(client.get_annotation(annotation.id)) is Provenance.MODEL_BOUNDED:
                    client.delete_annotation(annotation.id)
                    deleted_count += 1
    statuses = database.get_holdout_statuses(project_id)
    retired_keys = [key for key, status in statuses.items() if status is HoldoutStatus.RETIRED]
    database.save_holdout_statuses(project_id, dict.fromkeys(retired_keys, HoldoutStatus.ACTIVE))
    return deleted_count


def _require_complete_answers(snapshot: ProjectSnapshot) -> None:
    """Raise `UserError` unless one annotation by the model would finish a task."""
    if unlearned_names := snapshot.config.unlearned_required_tags:
        raise UserError(f"The model cannot finish a task, because it does not learn {', '.join(unlearned_names)}.")
    tags_and_models = zip(snapshot.model.tags, snapshot.model.models, strict=True)
    if untrained_names := [tag.name for tag, model in tags_and_models if not model.label_count]:
        raise UserError(f"The model cannot finish a task, because it has no labels for {', '.join(untrained_names)}.")
    if snapshot.remote.maximum_annotations > 1:
        raise UserError("The model's one annotation would not finish a task. Set the project's overlap to 1 first.")


def _explain_withholding(class_index: int, withheld_classes: Mapping[int, int], classes: _JointClasses) -> str | None:
    if (cause_index := withheld_classes.get(class_index)) is None:
        return None
    if cause_index == class_index:
        return f"it needs at least {MIN_EVIDENCE_COUNT} confident checks, and most of them correct"
    return f"it may hide {classes.names[cause_index][1]!r}, which the checks do not show the model to find"


def _register_evaluation(
    snapshot: ProjectSnapshot,
    classes: _JointClasses,
    pool: Mapping[TaskKey, TaskPrediction],
    holdout: Mapping[TaskKey, TaskPrediction],
    expected_indices: Sequence[Sequence[int]],
) -> int:
    """Return the number, from 1, of this state of the model and the samples. Repeating a state costs no risk."""
    predicted_indices = list(map(classes.get_predicted_indices, chain(pool.values(), holdout.values())))
    confidences = [round(each.confidence, 3) for prediction in holdout.values() for each in prediction if each]
    state = str((predicted_indices, confidences, expected_indices)).encode()
    state_hash, hashes = hashlib.sha256(state).hexdigest()[:EVALUATION_HASH_LENGTH], snapshot.project.evaluation_hashes
    if state_hash not in hashes:
        hashes = (*hashes, state_hash)
        snapshot.context.directory.database.update_project(snapshot.project.id, evaluation_hashes=hashes)
    return hashes.index(state_hash) + 1
