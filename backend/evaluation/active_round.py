"""One round of active learning with holdout samples. The live loop, `simulate` and the benchmarks all call it."""

from collections.abc import Callable, Collection, Mapping, Set
from dataclasses import dataclass

from backend.annotation_types.project_learner import ProjectLearner, ProjectRound
from backend.domain.answers import TaskLabel
from backend.domain.keys import TaskKey
from backend.evaluation.holdout import HoldoutSampler

type PrepareEmbeddings = Callable[[Collection[TaskKey], Collection[TaskKey]], Collection[TaskKey]]
"""Given the training keys and the unlabelled keys, embeds what a round needs and returns the candidates."""


@dataclass(frozen=True)
class QueryPlan:
    """How many tasks a round is to provide."""

    ranking_size: int
    """The number of tasks for the query strategy to rank."""
    selected_count: int = 0
    """How many of them will be labelled before the next round. Answered samples that outrank them are consumed."""
    new_sample_count: int = 0
    """The number of holdout samples to draw."""
    max_ranking_padding: int | None = None
    """A limit on the extra ranks that replace answered holdout samples, which trades completeness for time."""


@dataclass(frozen=True)
class ActiveRound:
    """The result of a round."""

    learned: ProjectRound
    pending_sample_keys: list[TaskKey]
    """The holdout samples that still need an answer, in the order in which they were drawn."""
    ranking: list[TaskKey]
    """The other tasks that need an answer, the most useful first."""


def run_active_round(
    learner: ProjectLearner,
    sampler: HoldoutSampler,
    labels: Mapping[TaskKey, TaskLabel],
    unlabelled_keys: Set[TaskKey],
    plan: QueryPlan,
    seed: int,
    *,
    unreadable_keys: Set[TaskKey] = frozenset(),
    prepare_embeddings: PrepareEmbeddings | None = None,
) -> ActiveRound | None:
    """Train on the labels that are not holdout samples, draw new samples, and rank the rest.

    It updates `sampler`. It returns None, and draws nothing, if no task has been embedded yet.
    """
    training_labels, answered_keys = sampler.split_labels(labels)
    candidate_keys: Collection[TaskKey] = unlabelled_keys | answered_keys
    if prepare_embeddings:
        candidate_keys = prepare_embeddings(training_labels.keys(), candidate_keys)
    padding = min(len(answered_keys), plan.max_ranking_padding or len(answered_keys))
    learned = learner.run_round(training_labels, candidate_keys, plan.ranking_size + padding, seed)
    if not learned:
        return None
    readable_keys = unlabelled_keys - unreadable_keys if unreadable_keys else unlabelled_keys
    sampler.draw_samples(readable_keys, plan.new_sample_count)
    pending_keys = [key for key in sampler.statuses if key in readable_keys]
    excluded_keys = set(pending_keys)
    queried_keys = [key for key in learned.ranking if key not in excluded_keys]
    return ActiveRound(
        learned, pending_keys, sampler.consume_selected(queried_keys, answered_keys, plan.selected_count)
    )
