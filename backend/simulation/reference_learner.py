"""The protocol of the reference papers: a new network for each label count, which ranks and predicts by itself."""

from collections.abc import Hashable, Mapping, Sequence, Set

import numpy as np

from backend.annotation_types.classification.strategy_selection import select_round_strategy
from backend.domain.answers import Prediction
from backend.domain.contents import Content, Modality
from backend.domain.keys import TaskKey
from backend.domain.options import Options
from backend.features.embedding_store import truncate_contents
from backend.jobs.messages import ReferenceTrainingRequest, ReferenceTrainingResult
from backend.simulation.dataset import Dataset
from backend.simulation.interfaces import SimulationContext, StepResult
from strategies.classification.targets import ClassTargets, create_targets, encode_multi_hot
from strategies.evaluation.metrics import compute_margin
from strategies.queries.query_input import QueryInput
from strategies.queries.sampling import select_random

# From Schröder and Heyer (arXiv 2406.09206) for texts, and from Gilhuber et al. (arXiv 2308.08224) for images.
INITIAL_LABEL_COUNTS: dict[Modality, int] = {"text": 30, "image": 20}


def should_use_reference_learner(dataset: Dataset, options: Options) -> bool:
    """Return whether `options` select the papers' protocol, which requires a network and single-label data."""
    return options.preset == "paper" and options.is_fine_tuning_enabled and not dataset.is_multi_label


def select_initial_keys(dataset: Dataset, rng: np.random.Generator) -> list[TaskKey]:
    """Return the papers' initial labelled set: a random sample, which for texts is balanced by the true class."""
    keys = rng.permutation(np.array(list(dataset.pool)))
    if dataset.modality == "text":
        answer_indices = np.array([dataset.distinct_answers.index(dataset.pool[key][0]) for key in keys.tolist()])
        rank_in_class = np.empty(len(keys), int)
        for answer_index in np.unique(answer_indices):
            member_indices = np.flatnonzero(answer_indices == answer_index)
            rank_in_class[member_indices] = np.arange(len(member_indices))
        keys = keys[np.argsort(rank_in_class, kind="stable")]
    return list(keys[: INITIAL_LABEL_COUNTS[dataset.modality]].tolist())


class ReferenceLearner:
    """Implements `SimulatedLearner` with at most one training job for each step."""

    def __init__(self, dataset: Dataset, options: Options, context: SimulationContext, seed: int) -> None:
        self._dataset = dataset
        self._options = options
        self._context = context
        self._seed = seed
        self._encoder = dataset.select_encoders(options)[0]
        self._query = select_round_strategy(options).query
        self._rng = np.random.default_rng(seed)
        # Each duplicate has its own row, because the image paper's hard pools consist of duplicates.
        self._row_keys = np.array([key for key, answers in dataset.pool.items() for _ in answers])
        self._pool_contents = self._load_contents(self._row_keys.tolist())

    def run_step(
        self,
        labels: Mapping[TaskKey, Hashable],
        unlabelled_keys: Set[TaskKey],
        batch_size: int,
        prediction_keys: Sequence[TaskKey],
    ) -> StepResult:
        """A step that neither ranks nor predicts does not train."""
        targets = self._create_targets(labels)
        candidate_rows = np.searchsorted(self._row_keys, sorted(unlabelled_keys))
        needs_ranking = batch_size > 0 and self._query is not select_random
        ranked_contents = self._pool_contents if needs_ranking else []
        ranked_count = len(ranked_contents)

        probabilities = embeddings = np.empty((0, targets.class_count))
        if prediction_contents := ranked_contents + self._load_contents(prediction_keys):
            result = self._train(targets, prediction_contents)
            probabilities, embeddings = result.probabilities, result.embeddings
        if needs_ranking:
            query_input = QueryInput(embeddings[:ranked_count], probabilities[:ranked_count], targets, candidate_rows)
            selected_rows = self._query(query_input, batch_size, self._rng)
        else:
            selected_rows = self._rng.permutation(candidate_rows)[:batch_size]
        selected_keys = self._row_keys[selected_rows].tolist()
        selected_predictions = (
            dict(zip(selected_keys, _create_predictions(probabilities[selected_rows]), strict=True))
            if needs_ranking
            else {}
        )
        return StepResult(selected_keys, _create_predictions(probabilities[ranked_count:]), selected_predictions)

    def close(self) -> None:
        """This learner caches no embeddings."""

    def _load_contents(self, keys: Sequence[TaskKey]) -> list[Content]:
        return truncate_contents(self._dataset.contents[key] for key in keys)

    def _create_targets(self, labels: Mapping[TaskKey, Hashable]) -> ClassTargets:
        tag = self._dataset.tag
        class_mask = encode_multi_hot(list(map(tag.get_class_indices, labels.values())), len(tag.class_names))
        return create_targets(np.searchsorted(self._row_keys, list(labels)), class_mask)

    def _train(self, targets: ClassTargets, prediction_contents: list[Content]) -> ReferenceTrainingResult:
        self._context.report_activity(f"training at {len(targets)} labels")
        request = ReferenceTrainingRequest(
            encoder=self._encoder,
            options=self._options,
            seed=self._seed,
            contents=self._pool_contents,
            target_rows=targets.rows,
            class_mask=targets.multi_hot > 0,
            prediction_contents=prediction_contents,
        )
        return self._context.executor.execute(request, ReferenceTrainingResult)


def _create_predictions(probabilities: np.ndarray) -> list[Prediction[Hashable] | None]:
    """Return the most probable class of each row."""
    return [
        Prediction((int(row.argmax()),), float(row.max()), float(margin), row.tolist())
        for row, margin in zip(probabilities, compute_margin(probabilities), strict=True)
    ]
