"""The figures that the status gives the lead: class counts, agreement, label issues and stopping advice."""

import heapq
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from backend.annotation_types.project_learner import ProjectRound
from backend.domain.answers import TaskLabel
from backend.domain.contents import truncate_text
from backend.domain.control_tag import AnyControlTag, get_class_names
from backend.domain.keys import TaskKey
from backend.domain.status import (
    Advice,
    Agreement,
    ClassCount,
    EmptyAnswer,
    LabelIssueStatus,
    OrphanedValue,
    Proportion,
)
from backend.domain.suggestion_log import SuggestionOutcome
from backend.evaluation.accuracy import estimate_proportion
from backend.features.round_features import FeatureBuilder
from backend.task_sync.task_index import TaskIndex
from backend.task_sync.task_synchronizer import TaskSynchronizer
from strategies.evaluation.confidence_intervals import ProportionEstimate
from strategies.evaluation.stopping import get_stopping_advice

# Limits on the size of the status.
MAX_LABEL_ISSUE_COUNT = 25
MAX_ORPHANED_VALUE_COUNT = 50
MAX_EMPTY_ANSWER_TASK_COUNT = 50
EXCERPT_LENGTH = 160


def count_classes(tags: Sequence[AnyControlTag], labels: Mapping[TaskKey, TaskLabel]) -> tuple[ClassCount, ...]:
    """Return the number of labels of each class of each tag."""
    class_counts = []
    for tag_index, tag in enumerate(tags):
        answers = (label[tag_index] for label in labels.values() if label[tag_index] is not None)
        counts = Counter(index for answer in answers for index in tag.get_class_indices(answer))
        class_counts += [
            ClassCount(tag=tag.name, name=name, label_count=counts[index]) for index, name in enumerate(tag.class_names)
        ]
    return tuple(class_counts)


def list_orphaned_values(index: TaskIndex) -> tuple[OrphanedValue, ...]:
    """Return the most frequent values that annotations hold and the label config lacks."""
    return tuple(
        OrphanedValue(tag=tag_name, value=value, annotation_count=count)
        for (tag_name, value), count in index.orphaned_value_counts.most_common(MAX_ORPHANED_VALUE_COUNT)
    )


def list_empty_answers(index: TaskIndex) -> tuple[EmptyAnswer, ...]:
    """Return the empty answers of the tasks with the lowest ids."""
    return tuple(
        EmptyAnswer(task_id=task_id, tag=tag_name)
        for task_id in heapq.nsmallest(MAX_EMPTY_ANSWER_TASK_COUNT, index.empty_answer_ids)
        for tag_name in index.entries[task_id].empty_tag_names
    )


def measure_agreement(outcome_counts: Counter[SuggestionOutcome]) -> Agreement:
    """Return how often the first answer to a queued task was our suggestion, displayed or hidden."""
    accepted_count = outcome_counts[SuggestionOutcome.ACCEPTED]
    match_count = outcome_counts[SuggestionOutcome.HIDDEN_MATCH]
    return Agreement(
        displayed=estimate_proportion(accepted_count, accepted_count + outcome_counts[SuggestionOutcome.REJECTED]),
        hidden=estimate_proportion(match_count, match_count + outcome_counts[SuggestionOutcome.HIDDEN_MISMATCH]),
    )


def find_label_issues(
    latest_round: ProjectRound,
    features: FeatureBuilder,
    holdout_keys: Collection[TaskKey],
    synchronizer: TaskSynchronizer,
) -> tuple[LabelIssueStatus, ...]:
    """Return the labels that the model disagrees with most, where it was not trained on them."""
    model, index, config = latest_round.model, synchronizer.index, synchronizer.config
    unseen_keys = sorted(features.get_embedded_keys(holdout_keys) - model.training_keys)
    holdout_features = (
        model.pipeline.compute_features(features.store.get_embeddings, unseen_keys) if unseen_keys else None
    )
    issues = []
    for tag_index, tag_model in enumerate(model.models):
        answers = {key: label[tag_index] for key, label in index.labels.items() if label[tag_index] is not None}
        tag_issues = tag_model.find_label_issues(answers, holdout_features, MAX_LABEL_ISSUE_COUNT)
        issues += [(issue, model.tags[tag_index], answers[issue.key]) for issue in tag_issues]
    issues = sorted(issues, key=lambda each: (each[0].score, each[0].key), reverse=True)[:MAX_LABEL_ISSUE_COUNT]
    tasks = synchronizer.get_tasks([issue.key for issue, _, _ in issues])
    return tuple(
        LabelIssueStatus(
            task_id=min(index.answered_ids.intersection(index.task_ids_by_key[issue.key])),
            tag=tag.name,
            given_classes=get_class_names(tag, answer),
            predicted_classes=get_class_names(tag, issue.predicted),
            score=round(issue.score, 3),
            excerpt="" if config.is_url else truncate_text(config.read_content(task.data)[:EXCERPT_LENGTH]),
        )
        for (issue, tag, answer), task in zip(issues, tasks, strict=True)
    )


def get_advice(
    accuracy: Proportion, target_accuracy: float, change_rates: Sequence[float], class_counts: Sequence[ClassCount]
) -> Advice:
    """Return whether more labels are worth giving, and why."""
    advice = get_stopping_advice(
        ProportionEstimate(accuracy.value, accuracy.low, accuracy.high, accuracy.sample_size),
        target_accuracy,
        change_rates,
        sum(not count.label_count for count in class_counts),
        sum(count.label_count for count in class_counts),
    )
    return Advice(should_stop=advice.stop, reason=advice.reason)
