"""The accuracy that head training loses to two optimizations: quantized encoders, and a limited candidate pool."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np

from backend.simulation.dataset import Dataset
from benchmarks import images, text
from benchmarks.harness import Cases, Result
from benchmarks.trials import LINEAR_OPTIONS, evaluate_labels, measure_trial, sample_labels

# The conditions that docs/speed.md reports. The sizes are those of the labelled set, the pool and the test set.
QUANTIZATION_SIZES = {
    "trec": (130, 2000, 3000),
    "banking77": (390, 2000, 3000),
    "flowers": (30, 1000, 2000),
    "ag_news": (130, 2000, 3000),
    "dbpedia": (130, 2000, 3000),
    "mnist": (50, 1000, 2000),
    "imdb": (130, 1000, 2000),
}
QUANTIZATION_SEED_COUNT = 30
# The data sets that are larger than their candidate pool.
LARGE_DATASET_NAMES = ("ag_news", "dbpedia")
CANDIDATE_POOL_SEED_COUNT = 10


def resize_dataset(dataset: Dataset, pool_size: int, test_size: int) -> Dataset:
    """Return a data set of these sizes. Unused pool tasks are added to a test set that is too small."""
    keys = list(dataset.pool)
    pool_keys, unused_keys = keys[:pool_size], keys[pool_size:]
    return replace(
        dataset,
        pool={key: dataset.pool[key] for key in pool_keys},
        test_keys=[*dataset.test_keys, *unused_keys][:test_size],
        test_answers=[*dataset.test_answers, *(dataset.pool[key][0] for key in unused_keys)][:test_size],
    )


def compare_scores(scores: np.ndarray, unoptimized_scores: np.ndarray) -> Result:
    """Compare paired scores of shape (seeds,) or (seeds, test tasks). The standard error covers each axis."""
    points_lost = 100 * (unoptimized_scores.astype(float) - scores)
    marginal_means = [points_lost] if points_lost.ndim == 1 else [points_lost.mean(axis=0), points_lost.mean(axis=1)]
    return {
        "accuracy": scores.mean(),
        "unoptimized_accuracy": unoptimized_scores.mean(),
        "points_lost": points_lost.mean(),
        "standard_error": np.sqrt(sum(means.var(ddof=1) / len(means) for means in marginal_means)),
    }


def measure_quantization_loss(data_directory: Path, name: str) -> Result:
    """Train on the same random labels with int8 and with float32 encoders."""
    label_count, pool_size, test_size = QUANTIZATION_SIZES[name]
    load_dataset = text.load_dataset if name in text.BUDGETS else images.load_dataset
    dataset = resize_dataset(load_dataset(data_directory, name), pool_size, test_size)
    seeds = range(QUANTIZATION_SEED_COUNT)
    is_correct = _evaluate_random_labels(name, dataset, label_count, seeds)
    # A process keeps the encoders that it has loaded, so the float32 ones need a separate process.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        future = executor.submit(_evaluate_without_quantization, f"{name}.float32", dataset, label_count, seeds)
        return compare_scores(is_correct, future.result())


def _evaluate_random_labels(cache_name: str, dataset: Dataset, label_count: int, seeds: range) -> np.ndarray:
    """Return a (seeds, test tasks) mask of the correct predictions."""
    label_sets = {seed: sample_labels(dataset, label_count, seed) for seed in seeds}
    return np.array([evaluate_labels(cache_name, dataset, LINEAR_OPTIONS, label_sets[seed], seed) for seed in seeds])


def _evaluate_without_quantization(cache_name: str, dataset: Dataset, label_count: int, seeds: range) -> np.ndarray:
    with patch("models.device.select_inference_precision", return_value="float32"):
        return _evaluate_random_labels(cache_name, dataset, label_count, seeds)


def measure_candidate_pool_loss(data_directory: Path, name: str) -> Result:
    """Run whole trials with the default candidate pool, and with every task as a candidate."""
    dataset = text.load_dataset(data_directory, name)

    def measure_accuracies() -> np.ndarray:
        run_trial = partial(measure_trial, name, dataset, LINEAR_OPTIONS, text.BUDGETS[name])
        return np.array([run_trial(seed)["accuracy"] for seed in range(CANDIDATE_POOL_SEED_COUNT)])

    accuracies = measure_accuracies()
    with patch("backend.annotation_types.classification.learner.compute_pool_size", return_value=len(dataset.pool)):
        return compare_scores(accuracies, measure_accuracies())


def create_cases(data_directory: Path) -> Cases:
    cases: Cases = {}
    for name in QUANTIZATION_SIZES:
        cases[f"accuracy.embedding.{name}"] = partial(measure_quantization_loss, data_directory, name)
    for name in LARGE_DATASET_NAMES:
        cases[f"accuracy.candidate-pool.{name}"] = partial(measure_candidate_pool_loss, data_directory, name)
    return cases
