"""The simulated trials that the benchmarks share."""

import contextlib
import functools
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import asdict

import numpy as np

from backend.domain.answers import Prediction
from backend.domain.keys import TaskKey
from backend.domain.options import Options
from backend.evaluation.accuracy import evaluate_answers
from backend.simulation.dataset import Dataset
from backend.simulation.interfaces import SimulationContext
from backend.simulation.synchronous_learner import SynchronousLearner
from backend.simulation.trial import create_label_counts, get_predicted_answers, run_trial
from backend.storage.embedding_cache import EmbeddingCache
from benchmarks.harness import RESULTS_DIRECTORY, Result

# These options draw no holdout samples, whose effect benchmarks.finishing measures separately.
FINE_TUNING_OPTIONS = Options(check_share=0)
LINEAR_OPTIONS = Options(model="linear", check_share=0)
# The default of `simulate --step`.
DEFAULT_STEP_SIZE = 10


@functools.cache
def get_context(cache_name: str) -> SimulationContext:
    """Return a context whose embedding cache persists between runs."""
    return SimulationContext(EmbeddingCache(RESULTS_DIRECTORY / "cache" / f"{cache_name}.sqlite"))


def measure_trial(
    cache_name: str,
    dataset: Dataset,
    options: Options,
    budget: int,
    seed: int,
    step_size: int = DEFAULT_STEP_SIZE,
    noise_rate: float = 0,
) -> Result:
    """Return the last point of `labelloop simulate` for one seed."""
    label_counts = create_label_counts(budget, step_size)
    (point,) = run_trial(dataset, options, get_context(cache_name), label_counts, seed, noise_rate, [budget])
    return asdict(point)


def sample_labels(dataset: Dataset, label_count: int, seed: int = 0) -> dict[TaskKey, Hashable]:
    """Return the correct labels of `label_count` random pool tasks."""
    rng = np.random.default_rng(seed)
    answers = dataset.sample_annotator_answers(0, rng)
    return {key: answers[key] for key in rng.choice(list(answers), label_count, replace=False).tolist()}


def evaluate_labels(
    cache_name: str, dataset: Dataset, options: Options, labels: Mapping[TaskKey, Hashable], seed: int = 0
) -> np.ndarray:
    """Train on `labels`, and return for each test task whether its prediction is correct."""
    with contextlib.closing(SynchronousLearner(dataset, options, get_context(cache_name), seed)) as learner:
        step = learner.run_step(labels, dataset.pool.keys() - labels.keys(), 0, dataset.test_keys)
    return get_correct_mask(dataset, step.predictions)


def get_correct_mask(dataset: Dataset, test_predictions: Sequence[Prediction[Hashable] | None]) -> np.ndarray:
    """Return for each test task whether its prediction is correct."""
    evaluation = evaluate_answers(dataset.tag, get_predicted_answers(test_predictions), dataset.test_answers)
    return np.array(evaluation.is_correct)


def get_class_index(dataset: Dataset, answer: Hashable) -> int:
    """Return the class of a single-label `answer`."""
    (class_index,) = dataset.tag.get_class_indices(answer)
    return class_index
