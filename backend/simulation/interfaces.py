"""The interface between a trial and its learner."""

from collections.abc import Callable, Hashable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import Protocol

from backend.domain.answers import Prediction
from backend.domain.keys import TaskKey
from backend.jobs.executor import InProcessExecutor, JobExecutor
from backend.storage.embedding_cache import EmbeddingCache


@dataclass(frozen=True)
class SimulationContext:
    """The resources that all trials of a simulation share."""

    cache: EmbeddingCache
    executor: JobExecutor = field(default_factory=InProcessExecutor)
    report_activity: Callable[[str], None] = lambda _: None
    """Receives a short description of the current work."""


@dataclass(frozen=True)
class StepResult:
    """The result of `SimulatedLearner.run_step`."""

    selected_keys: list[TaskKey]
    predictions: list[Prediction[Hashable] | None]
    """One for each of the step's `prediction_keys`."""
    selected_predictions: Mapping[TaskKey, Prediction[Hashable] | None]
    """The predictions for `selected_keys`, from the model that selected them. Random order may omit them."""
    holdout_keys: Set[TaskKey] = frozenset()
    """Those of `selected_keys` that are holdout samples."""


class SimulatedLearner(Protocol):
    """The learner of one trial."""

    def run_step(
        self,
        labels: Mapping[TaskKey, Hashable],
        unlabelled_keys: Set[TaskKey],
        batch_size: int,
        prediction_keys: Sequence[TaskKey],
    ) -> StepResult:
        """Train on `labels`, select `batch_size` of `unlabelled_keys`, and predict the answers of `prediction_keys`."""

    def close(self) -> None:
        """Delete the cached embeddings that no other trial can use."""
