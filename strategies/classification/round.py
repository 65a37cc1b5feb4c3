"""One round of active learning for classification, shared by the server and `simulate`."""

from dataclasses import dataclass

import numpy as np

from strategies.classification.ensemble import Ensemble
from strategies.classification.ensemble_training import SelfTrainingMethod, compute_distance_features, fit_ensemble
from strategies.classification.targets import ClassTargets
from strategies.feature_pool import FeaturePool
from strategies.queries.herding import select_by_herding
from strategies.queries.query_input import QueryInput, QueryStrategy


@dataclass(frozen=True)
class RoundStrategy:
    """The query strategy and the self-training method of a round."""

    query: QueryStrategy = select_by_herding
    self_training: SelfTrainingMethod = "mixture"


@dataclass(frozen=True)
class RoundOutput:
    """The result of `run_round`."""

    ensemble: Ensemble
    """The fitted classifier, calibrated for predictions on the whole pool."""
    ranking: np.ndarray
    """The selected pool rows, in descending order of priority."""


def run_round(
    pool: FeaturePool,
    targets: ClassTargets,
    strategy: RoundStrategy,
    query_size: int,
    seed: int,
    candidates: np.ndarray | None = None,
) -> RoundOutput:
    """Fit an ensemble, and rank `query_size` of the `candidates`, which default to all unlabelled rows.

    The result is a deterministic function of the arguments.
    """
    rng = np.random.default_rng([seed, len(targets)])
    ensemble = fit_ensemble(pool, targets, strategy.self_training, rng)
    if candidates is None:
        candidates = targets.get_unlabelled_rows(len(pool))
    ranking = candidates[:0]
    if len(candidates) and query_size:
        query_input = QueryInput(
            features=compute_distance_features(pool, ensemble),
            probabilities=ensemble.predict_pool(pool),
            targets=targets,
            candidates=candidates,
            class_name_features=pool.frozen[0].class_name_features if len(pool.frozen) == 1 else None,
        )
        ranking = strategy.query(query_input, query_size, rng)[:query_size]
    return RoundOutput(ensemble.scale_logits(ensemble.logit_scale), ranking)
