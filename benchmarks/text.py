"""The text figures of docs/benchmarks.md."""

import functools
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from unittest.mock import patch

import numpy as np

from backend.dataset_io import Examples, read_examples
from backend.domain.keys import TaskKey
from backend.domain.options import Options
from backend.features.candidate_pool import iterate_candidates
from backend.features.encoders import PAPER_BERT_ENCODER
from backend.features.round_features import RoundFeatures
from backend.simulation.dataset import Dataset, create_classification_tag, create_dataset
from backend.simulation.experiment import create_baseline_options
from benchmarks.harness import Cases, Result, load_result, run_benchmark
from benchmarks.trials import FINE_TUNING_OPTIONS, LINEAR_OPTIONS, get_class_index, measure_trial
from strategies.candidate_pool import DEFAULT_POOL_SIZE

# 130 is the budget of Schröder and Heyer (arXiv 2406.09206). Banking77 has 77 classes, and gets three times as many.
BUDGETS = {"ag_news": 130, "dbpedia": 130, "trec": 130, "imdb": 130, "banking77": 390}
# Limits on the run time: the pool and test rows of a data set with long texts, and an encoder smaller than the paper's.
ROW_LIMITS = {"imdb": (4000, 2000)}
PAPER_PRESET_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
# With more classes than this, one class is too small to be the majority of a pool, so a third of them are merged.
MAX_UNMERGED_CLASS_COUNT = 6
# The conditions that docs/benchmarks.md reports under "Harder pools".
SKEWED_CLASS_FRACTIONS = {"major": 0.8, "minor": 0.01}
NOISE_RATE = 0.2
RARE_CLASS_BUDGET = 100


@functools.cache
def load_dataset(data_directory: Path, name: str) -> Dataset:
    splits = []
    for split, row_limit in zip(("pool", "test"), ROW_LIMITS.get(name, (None, None)), strict=True):
        examples = read_examples(data_directory / name / f"{split}.jsonl.gz")
        splits.append(Examples(examples.items[:row_limit], examples.labels[:row_limit]))
    return create_dataset(*splits)


def skew_dataset(dataset: Dataset, fraction: float, seed: int, is_binary: bool = False) -> tuple[Dataset, int]:
    """Return a subset in which one class makes up `fraction` of the pool and of the test set, and that class's index.

    `seed` selects the class. With `is_binary`, all other classes are merged into one.
    """
    class_order = np.random.default_rng(0).permutation(len(dataset.tag.class_names))
    is_merged = fraction > 0.5 and len(class_order) > MAX_UNMERGED_CLASS_COUNT
    skewed_classes = np.roll(class_order, -seed)[: len(class_order) // 3 if is_merged else 1].tolist()
    new_name_by_index = [
        "other" if (is_merged if index in skewed_classes else is_binary) else name
        for index, name in enumerate(dataset.tag.class_names)
    ]
    class_names = sorted(set(new_name_by_index))

    def subsample_rows(rows: list[tuple[TaskKey, int]]) -> list[tuple[TaskKey, tuple[int]]]:
        skewed_rows = [row for row in rows if row[1] in skewed_classes]
        other_rows = [row for row in rows if row[1] not in skewed_classes]
        size = min(len(skewed_rows) / fraction, len(other_rows) / (1 - fraction))
        kept_rows = skewed_rows[: max(1, round(size * fraction))] + other_rows[: round(size * (1 - fraction))]
        return sorted((key, (class_names.index(new_name_by_index[index]),)) for key, index in kept_rows)

    candidate_keys = islice(iterate_candidates(dataset.pool, 0), DEFAULT_POOL_SIZE)
    pool_rows = subsample_rows([(key, get_class_index(dataset, dataset.pool[key][0])) for key in candidate_keys])
    test_classes = [get_class_index(dataset, answer) for answer in dataset.test_answers]
    test_rows = subsample_rows(list(zip(dataset.test_keys, test_classes, strict=True)))
    skewed_dataset = Dataset(
        tag=create_classification_tag(class_names),
        contents=dataset.contents,
        pool={key: [answer] for key, answer in pool_rows},
        test_keys=[key for key, _ in test_rows],
        test_answers=[answer for _, answer in test_rows],
        distinct_answers=[(index,) for index in range(len(class_names))],
    )
    return skewed_dataset, class_names.index(new_name_by_index[skewed_classes[0]])


def measure_accuracy(data_directory: Path, name: str, options: Options, budget: int, seed: int) -> Result:
    return measure_trial(name, load_dataset(data_directory, name), options, budget, seed)


def measure_hard_pool(data_directory: Path, name: str, condition: str, options: Options, seed: int) -> Result:
    """Compare the macro-F1 with the baseline's. `condition` is "noise" or a key of `SKEWED_CLASS_FRACTIONS`."""
    dataset, noise_rate = load_dataset(data_directory, name), NOISE_RATE
    if condition != "noise":
        (dataset, _), noise_rate = skew_dataset(dataset, SKEWED_CLASS_FRACTIONS[condition], seed), 0
    macro_f1, baseline_macro_f1 = (
        measure_trial(name, dataset, trial_options, BUDGETS[name], seed, noise_rate=noise_rate)["macro_f1"]
        for trial_options in (options, create_baseline_options(options))
    )
    return {"macro_f1": macro_f1, "baseline_macro_f1": baseline_macro_f1, "difference": macro_f1 - baseline_macro_f1}


def measure_rare_class(data_directory: Path, name: str, fraction: float, seed: int) -> Result:
    """Count the labels of a class that makes up `fraction` of the pool."""
    dataset, rare_class = skew_dataset(load_dataset(data_directory, name), fraction, seed, is_binary=True)
    result = measure_trial(name, dataset, LINEAR_OPTIONS, RARE_CLASS_BUDGET, seed)
    return {
        "positive_count": result["class_label_counts"][rare_class],
        "baseline_positive_count": RARE_CLASS_BUDGET * fraction,
    }


def measure_class_names(data_directory: Path, name: str, seed: int) -> Result:
    """Measure the macro-F1 with numbers as class names, and with no class name features at all."""
    dataset = load_dataset(data_directory, name)
    numeric_names = list(map(str, np.random.default_rng(seed).permutation(len(dataset.tag.class_names))))
    dataset = replace(dataset, tag=create_classification_tag(numeric_names))
    numeric_result = measure_trial(name, dataset, LINEAR_OPTIONS, BUDGETS[name], seed)
    with patch.object(RoundFeatures, "project_reference_texts", return_value=None):
        unnamed_result = measure_trial(name, dataset, LINEAR_OPTIONS, BUDGETS[name], seed)
    return {"numeric_names_macro_f1": numeric_result["macro_f1"], "no_names_macro_f1": unnamed_result["macro_f1"]}


def measure_paper_preset(data_directory: Path, seed: int, min_step_count: int = 0, **option_values: str) -> Result:
    """Run the text paper's protocol on TREC with random labels, and training steps of at least `min_step_count`."""
    from models.text.fine_tuning import FineTunedTextModel, fine_tune_reference_model

    trained_models: list[FineTunedTextModel] = []

    def fine_tune_and_record(*arguments: object) -> FineTunedTextModel:
        trained_models.append(fine_tune_reference_model(*arguments, min_step_count=min_step_count))
        return trained_models[-1]

    options = Options(**{"preset": "paper", "encoder": PAPER_PRESET_ENCODER, "query": "random", **option_values})
    dataset, budget = load_dataset(data_directory, "trec"), BUDGETS["trec"]
    with patch("backend.worker.text_backend.fine_tune_reference_model", fine_tune_and_record):
        result = measure_trial("trec", dataset, options, budget, seed, step_size=budget)
    (model,) = trained_models
    return result | {"step_count": model.step_count, "pseudo_label_count": model.pseudo_label_count}


def measure_paper_control(data_directory: Path, seed: int) -> Result:
    """Train without self-training, for as many steps as the saved HAST case with `seed` took."""
    step_count = load_result(f"paper.hast.{seed}")["step_count"]
    return measure_paper_preset(data_directory, seed, step_count, self_training="none")


def create_cases(data_directory: Path) -> Cases:
    cases: Cases = {}

    def add_case(case_name: str, measure: Callable[..., Result], *arguments: object, **option_values: str) -> None:
        cases[case_name] = partial(measure, data_directory, *arguments, **option_values)

    conditions, baseline_options = (*SKEWED_CLASS_FRACTIONS, "noise"), create_baseline_options(LINEAR_OPTIONS)
    for name, budget in BUDGETS.items():
        for seed in range(5):
            add_case(f"fast.{name}.{seed}", measure_accuracy, name, LINEAR_OPTIONS, budget, seed)
            add_case(f"random.{name}.{seed}", measure_accuracy, name, baseline_options, budget, seed)
            add_case(f"names.{name}.{seed}", measure_class_names, name, seed)
            for condition in conditions:
                add_case(f"hard.{condition}.{name}.{seed}", measure_hard_pool, name, condition, LINEAR_OPTIONS, seed)
            for percent in (1, 10) if name != "banking77" else ():
                add_case(f"rare.{percent}.{name}.{seed}", measure_rare_class, name, percent / 100, seed)
        for seed in range(3):
            add_case(f"both.{name}.{seed}", measure_accuracy, name, FINE_TUNING_OPTIONS, budget, seed)
            add_case(f"both-half.{name}.{seed}", measure_accuracy, name, FINE_TUNING_OPTIONS, budget // 2, seed)
        for condition in conditions:
            add_case(f"hard-both.{condition}.{name}.0", measure_hard_pool, name, condition, FINE_TUNING_OPTIONS, 0)
    for seed in range(3):
        for method in ("none", "hast") if seed else ("none", "hast", "nest", "verips", "actune", "ust"):
            add_case(f"paper.{method}.{seed}", measure_paper_preset, seed, self_training=method)
        add_case(f"paper.control.{seed}", measure_paper_control, seed)
    add_case("paper.bert.0", measure_paper_preset, 0, model="bert", encoder=PAPER_BERT_ENCODER, self_training="none")
    return cases


if __name__ == "__main__":
    run_benchmark(__doc__, create_cases)
