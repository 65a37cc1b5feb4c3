"""The figures of docs/benchmarks.md for holdout samples, label issues, `accept` and multi-label data."""

import functools
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from scipy.stats import binomtest

from backend.annotation_types.project_learner import ProjectLearner
from backend.annotation_types.project_model import ProjectModel
from backend.domain.answers import Prediction
from backend.domain.encoders import EncoderSpec
from backend.domain.keys import FieldKey, TaskKey
from backend.domain.options import Options
from backend.evaluation.accuracy import estimate_proportion, evaluate_answers
from backend.evaluation.holdout import HoldoutSampler
from backend.features.embedding_store import EmbeddingStore
from backend.simulation.dataset import create_classification_tag, create_label_config
from backend.simulation.experiment import create_baseline_options
from backend.simulation.synchronous_learner import SynchronousLearner, run_batch_round
from backend.simulation.trial import get_predicted_answers
from backend.storage.embedding_cache import EmbeddingCache
from benchmarks.harness import Cases, Result, run_benchmark
from benchmarks.text import BUDGETS, load_dataset
from benchmarks.trials import DEFAULT_STEP_SIZE, LINEAR_OPTIONS, get_class_index, get_context, measure_trial
from strategies.evaluation.risk_control import Predictions, decide_acceptance
from strategies.projections import DEFAULT_DIMENSION_COUNT, SvdProjection

HOLDOUT_OPTIONS = Options(model="linear")
RANDOM_HOLDOUT_OPTIONS = Options(model="linear", query="random")

# The remaining constants are the conditions that docs/benchmarks.md reports under "Finishing a job".
INTERVAL_DATASET_NAMES = ("ag_news", "dbpedia", "trec", "imdb")
INTERVAL_CASE_COUNT = 20
INTERVAL_TRIALS_PER_CASE = 100
INTERVAL_POOL_SIZE = 700
INTERVAL_DIMENSION_COUNT = 48
INTERVAL_BUDGETS = (60, 130, 300)
INTERVAL_STEP_COUNT = 4
# The number of samples that `labelloop checks` requests afterwards. In half of the trials there are none.
REQUESTED_SAMPLE_COUNTS = (0, 0, 50, 150)

LABEL_ISSUE_BUDGET = 500
LABEL_ISSUE_STEP_SIZE = 25
CORRUPTED_LABEL_COUNT = 50
REPORTED_ISSUE_COUNT = 25

ACCEPT_BUDGET = 130
ACCEPT_MAX_ERROR = 0.05
ACCEPT_SAMPLE_COUNTS = (100, 200, 300, 400)
ACCEPT_DRAW_COUNT = 40
# The odds of the skewed class: 80% and 1% of the pool.
SKEWED_CLASS_ODDS = {"major": 4, "rare": 1 / 99}
ACCEPT_POOLS = (("dbpedia", "even"), ("ag_news", "even"), ("ag_news", "major"), ("ag_news", "rare"), ("imdb", "even"))

MULTI_LABEL_BUDGET = 500
MULTI_LABEL_STEP_SIZE = 20

# Its kind is "image", because such an encoder has one output and embeds no class names.
PRECOMPUTED_ENCODER = EncoderSpec(kind="image", name="precomputed", cache_name="precomputed")


@dataclass(frozen=True)
class PrecomputedPool:
    """A pool whose features are cached already. A task's key is its index in `classes`."""

    cache: EmbeddingCache
    field_keys: np.ndarray
    classes: np.ndarray

    @property
    def class_count(self) -> int:
        return int(self.classes.max()) + 1

    @functools.cached_property
    def answers(self) -> dict[TaskKey, Hashable]:
        return {TaskKey(index): (class_index,) for index, class_index in enumerate(self.classes.tolist())}

    @functools.cached_property
    def store(self) -> EmbeddingStore:
        field_keys = self.field_keys.tolist()
        return EmbeddingStore(self.cache, lambda key, _: field_keys[key], ["image"])

    def select_subset(self, selection: np.ndarray) -> PrecomputedPool:
        return PrecomputedPool(self.cache, self.field_keys[selection], self.classes[selection])

    def create_learner(self, options: Options) -> ProjectLearner:
        tag = create_classification_tag(list(map(str, range(self.class_count))))
        return ProjectLearner(create_label_config(tag, "image"), self.store, [PRECOMPUTED_ENCODER], options)

    def evaluate_model(self, model: ProjectModel) -> tuple[list[Prediction[Hashable] | None], np.ndarray]:
        """Return the prediction for each task, and whether it is correct."""
        task_predictions = model.predict(self.store.get_embeddings, list(self.answers))
        predictions = [prediction for (prediction,) in task_predictions.values()]
        evaluation = evaluate_answers(model.tags[0], get_predicted_answers(predictions), list(self.answers.values()))
        return predictions, np.array(evaluation.is_correct)


@dataclass(frozen=True)
class LabellingState:
    """The state of a pool when its budget has been used."""

    model: ProjectModel
    labels: Mapping[TaskKey, Hashable]
    unlabelled_keys: Sequence[TaskKey]
    sampler: HoldoutSampler


@functools.cache
def load_pool(data_directory: Path, name: str, dimension_count: int = DEFAULT_DIMENSION_COUNT) -> PrecomputedPool:
    """Return the candidate pool of a simulation's first round, with features of `dimension_count` dimensions."""
    dataset, context = load_dataset(data_directory, name), get_context(name)
    first_round, _ = SynchronousLearner(dataset, HOLDOUT_OPTIONS, context, 0).run_round({}, dataset.pool.keys(), 0)
    keys, transform = first_round.features.keys, first_round.features.pipeline.transforms[0]
    field_keys = list(map(FieldKey, keys))
    embeddings = [context.cache.get_embeddings(output_name, field_keys) for output_name in transform.output_names]
    cache = EmbeddingCache(Path(":memory:"))
    features = SvdProjection.fit(embeddings, dimension_count)(embeddings)
    cache.add_embeddings(PRECOMPUTED_ENCODER.cache_name, field_keys, features)
    classes = [get_class_index(dataset, dataset.pool[key][0]) for key in keys]
    return PrecomputedPool(cache, np.array(field_keys), np.array(classes))


def label_pool(pool: PrecomputedPool, options: Options, budget: int, step_size: int, seed: int) -> LabellingState:
    """Give `budget` correct labels, `step_size` at a time."""
    learner, sampler = pool.create_learner(options), HoldoutSampler(seed)
    labels: dict[TaskKey, Hashable] = {}
    while True:
        unlabelled_keys, batch_size = pool.answers.keys() - labels.keys(), min(step_size, budget - len(labels))
        project_round, selected_keys = run_batch_round(learner, sampler, labels, unlabelled_keys, batch_size, seed)
        if not batch_size:
            return LabellingState(project_round.model, labels, sorted(unlabelled_keys), sampler)
        labels |= {key: pool.answers[key] for key in selected_keys}


def measure_intervals(data_directory: Path, case_index: int) -> Result:
    """Measure how often the accuracy interval contains the accuracy on the remaining tasks."""
    first_seed = case_index * INTERVAL_TRIALS_PER_CASE
    trials = [_run_interval_trial(data_directory, first_seed + index) for index in range(INTERVAL_TRIALS_PER_CASE)]
    return {name: np.mean([trial[name] for trial in trials]) for name in trials[0]}


def _run_interval_trial(data_directory: Path, seed: int) -> Result:
    rng, name = np.random.default_rng(seed), INTERVAL_DATASET_NAMES[seed % len(INTERVAL_DATASET_NAMES)]
    pool = load_pool(data_directory, name, INTERVAL_DIMENSION_COUNT)
    pool = pool.select_subset(rng.choice(len(pool.classes), INTERVAL_POOL_SIZE, replace=False))
    budget = int(rng.choice(INTERVAL_BUDGETS))
    state = label_pool(pool, HOLDOUT_OPTIONS, budget, budget // INTERVAL_STEP_COUNT + 1, seed)

    sampler = state.sampler
    sample_keys = sampler.select_unbiased(sampler.filter_active(state.labels), state.unlabelled_keys)
    sample_keys += sampler.draw_samples(state.unlabelled_keys, int(rng.choice(REQUESTED_SAMPLE_COUNTS)))
    _, is_correct = pool.evaluate_model(state.model)
    correct_count = int(is_correct[sample_keys].sum())
    estimate = estimate_proportion(correct_count, len(sample_keys))
    scipy_interval = binomtest(correct_count, max(1, len(sample_keys))).proportion_ci()
    remaining_accuracy = is_correct[np.setdiff1d(state.unlabelled_keys, sample_keys)].mean()
    return {
        "coverage": estimate.low <= remaining_accuracy <= estimate.high,
        "width": estimate.high - estimate.low,
        "scipy_width": scipy_interval.high - scipy_interval.low if sample_keys else 1,
        "sample_size": len(sample_keys),
    }


def measure_label_issues(data_directory: Path, name: str, is_actively_selected: bool, seed: int) -> Result:
    """Measure the fraction of the top label issues that are corrupted labels."""
    rng, pool = np.random.default_rng(seed), load_pool(data_directory, name)
    if is_actively_selected:
        keys = np.array(
            sorted(label_pool(pool, LINEAR_OPTIONS, LABEL_ISSUE_BUDGET, LABEL_ISSUE_STEP_SIZE, seed).labels)
        )
    else:
        keys = rng.choice(len(pool.classes), LABEL_ISSUE_BUDGET, replace=False)
    is_corrupted = rng.permutation(len(keys)) < CORRUPTED_LABEL_COUNT
    class_offsets = is_corrupted * rng.integers(1, pool.class_count, len(keys))
    noisy_classes = (pool.classes[keys] + class_offsets) % pool.class_count
    labels = {key: (class_index,) for key, class_index in zip(keys.tolist(), noisy_classes.tolist(), strict=True)}

    learner, unlabelled_keys = pool.create_learner(LINEAR_OPTIONS), pool.answers.keys() - labels.keys()
    project_round, _ = run_batch_round(learner, HoldoutSampler(seed), labels, unlabelled_keys, 0, seed)
    issues = project_round.model.models[0].find_label_issues(labels, None, REPORTED_ISSUE_COUNT)
    return {"precision": np.isin([issue.key for issue in issues], keys[is_corrupted]).mean()}


def measure_acceptance(data_directory: Path, name: str, skew: str, seed: int) -> Result:
    """Train one model. For each of many random draws, evaluate `accept` at each of `ACCEPT_SAMPLE_COUNTS`."""
    rng, pool = np.random.default_rng(seed), load_pool(data_directory, name)
    if skew != "even":
        pool = _skew_pool(pool, seed % pool.class_count, skew, rng)
    state = label_pool(pool, LINEAR_OPTIONS, ACCEPT_BUDGET, DEFAULT_STEP_SIZE, seed)
    task_predictions, is_correct = pool.evaluate_model(state.model)
    predictions = Predictions.from_items(
        [prediction.answer for prediction in task_predictions],
        [prediction.class_probabilities for prediction in task_predictions],
        [prediction.confidence for prediction in task_predictions],
        pool.class_count,
    )

    def select_predictions(keys: np.ndarray) -> Predictions:
        return Predictions(predictions.probabilities[keys], predictions.class_mask[keys], predictions.confidence[keys])

    is_violated = np.zeros((ACCEPT_DRAW_COUNT, len(ACCEPT_SAMPLE_COUNTS)), bool)
    accepted_fractions = np.zeros(is_violated.shape)
    for draw_index in range(ACCEPT_DRAW_COUNT):
        shuffled_keys = rng.permutation(state.unlabelled_keys)
        for evaluation_index, sample_count in enumerate(ACCEPT_SAMPLE_COUNTS):
            sample_keys, remaining_keys = np.split(shuffled_keys, [sample_count])
            decision = decide_acceptance(
                select_predictions(remaining_keys),
                select_predictions(sample_keys),
                pool.classes[sample_keys, None].tolist(),
                ACCEPT_MAX_ERROR,
                evaluation_number=evaluation_index + 1,
            )
            accepted_keys = remaining_keys[decision.accepted_mask]
            error_count = np.count_nonzero(~is_correct[accepted_keys])
            is_violated[draw_index, evaluation_index] = error_count > ACCEPT_MAX_ERROR * len(accepted_keys)
            accepted_fractions[draw_index, evaluation_index] = decision.accepted_mask.mean()
    return {
        "violation_rate": is_violated.any(axis=1).mean(),
        "median_accepted_fraction": np.median(accepted_fractions[:, -1]),
    }


def _skew_pool(pool: PrecomputedPool, skewed_class: int, skew: str, rng: np.random.Generator) -> PrecomputedPool:
    """Return a subset in which `skewed_class` has the odds of `skew`. For "rare", the other classes are merged."""
    is_skewed = pool.classes == skewed_class
    odds_ratio = SKEWED_CLASS_ODDS[skew] * (~is_skewed).sum() / is_skewed.sum()
    keep_probabilities = np.where(is_skewed, min(1, odds_ratio), min(1, 1 / odds_ratio))
    if skew == "rare":
        pool = PrecomputedPool(pool.cache, pool.field_keys, is_skewed.astype(int))
    return pool.select_subset(rng.random(len(is_skewed)) < keep_probabilities)


def measure_accuracy(
    data_directory: Path, name: str, options: Options, budget: int, step_size: int, seed: int
) -> Result:
    return measure_trial(name, load_dataset(data_directory, name), options, budget, seed, step_size)


def create_cases(data_directory: Path) -> Cases:
    cases: Cases = {
        f"intervals.{index}": partial(measure_intervals, data_directory, index) for index in range(INTERVAL_CASE_COUNT)
    }
    multi_label_variants = {
        "ours": HOLDOUT_OPTIONS,
        "random": create_baseline_options(HOLDOUT_OPTIONS),
        "random-checked": RANDOM_HOLDOUT_OPTIONS,
    }
    for seed in range(5):
        for name, budget in BUDGETS.items():
            cases[f"checked.{name}.{seed}"] = partial(
                measure_accuracy, data_directory, name, HOLDOUT_OPTIONS, budget, DEFAULT_STEP_SIZE, seed
            )
        for name in ("ag_news", "dbpedia"):
            for selection in ("chosen", "random"):
                cases[f"doubtful.{selection}.{name}.{seed}"] = partial(
                    measure_label_issues, data_directory, name, selection == "chosen", seed
                )
        for name, skew in ACCEPT_POOLS:
            cases[f"accept.{skew}.{name}.{seed}"] = partial(measure_acceptance, data_directory, name, skew, seed)
        for variant, options in multi_label_variants.items():
            cases[f"multi.{variant}.{seed}"] = partial(
                measure_accuracy, data_directory, "goemotions", options, MULTI_LABEL_BUDGET, MULTI_LABEL_STEP_SIZE, seed
            )
    return cases


if __name__ == "__main__":
    run_benchmark(__doc__, create_cases)
