"""The precision and the coverage of pre-annotations on served tasks, when a whole pool is labelled through the queue.

A case's name is `pre_annotations.<data set>.<rows>.<encoders>.<seed>`. The calibration's constants were set on the
demo, TREC and Banking77, and the other data sets were run afterwards.
"""

import functools
from collections.abc import Sequence
from functools import partial
from importlib import resources
from pathlib import Path

from backend.dataset_io import Examples, read_examples
from backend.domain.options import Options
from backend.features.encoders import LONG_TEXT_ENCODER
from backend.simulation.dataset import Dataset, create_dataset
from backend.simulation.trial import create_label_counts, run_trial
from benchmarks.harness import Cases, Result, run_benchmark
from benchmarks.trials import DEFAULT_STEP_SIZE, get_context

# Limits on the run time: the numbers of rows, from the start of each pool, that make a case.
ROW_COUNTS = {
    "demo": (300,),
    "trec": (2000,),
    "banking77": (2000, 9974),
    "ag_news": (2000, 6000),
    "dbpedia": (2000,),
    "goemotions": (2000,),
    "imdb": (600,),
    "sick": (2000,),
    "stance": (1446,),
}
ENCODERS = {"default": None, "minilm": LONG_TEXT_ENCODER}
SEED_COUNT = 5
# The budget of Schröder and Heyer (arXiv 2406.09206), at which the first figures are taken.
EARLY_LABEL_COUNT = 130
# A limit on the run time: after `EARLY_LABEL_COUNT`, each step adds one label for this many existing ones.
LABELS_PER_NEW_LABEL = 10


@functools.cache
def load_dataset(data_directory: Path, name: str, row_count: int) -> Dataset:
    """Return the first `row_count` rows of a pool. Test scores are not used, so the first row is the test set."""
    path = data_directory / name / "pool.jsonl.gz"
    if name == "demo":
        path = Path(str(resources.files("backend.demo") / "messages.csv"))
    if name == "sick":
        first, second = read_examples(path, "first"), read_examples(path, "second")
        examples = Examples([f"{a}\n{b}" for a, b in zip(first.items, second.items, strict=True)], first.labels)
    else:
        examples = read_examples(path)
    pool, test = (Examples(examples.items[:count], examples.labels[:count]) for count in (row_count, 1))
    return create_dataset(pool, test)


def create_schedule(pool_size: int) -> Sequence[int]:
    """Return the label counts at which the model is refitted."""
    label_counts = create_label_counts(EARLY_LABEL_COUNT, DEFAULT_STEP_SIZE)
    while (last_count := label_counts[-1]) < pool_size:
        label_counts.append(min(pool_size, last_count + last_count // LABELS_PER_NEW_LABEL))
    return label_counts


def measure_pre_annotations(data_directory: Path, name: str, row_count: int, encoder: str | None, seed: int) -> Result:
    """Return the counts of pre-filled and of correct answers, at `EARLY_LABEL_COUNT` labels and over the whole pool."""
    dataset = load_dataset(data_directory, name, row_count)
    label_counts = create_schedule(len(dataset.pool))
    options = Options(model="linear", encoder=encoder)
    evaluated_counts = (EARLY_LABEL_COUNT, label_counts[-1])
    early, final = run_trial(dataset, options, get_context(name), label_counts, seed, evaluated_counts=evaluated_counts)
    return {
        "early_pre_filled": early.pre_annotations.pre_filled_count,
        "early_correct": early.pre_annotations.correct_count,
        "served": final.label_count,
        "pre_filled": final.pre_annotations.pre_filled_count,
        "correct": final.pre_annotations.correct_count,
    }


def create_cases(data_directory: Path) -> Cases:
    return {
        f"pre_annotations.{name}.{row_count}.{encoder_name}.{seed}": partial(
            measure_pre_annotations, data_directory, name, row_count, encoder, seed
        )
        for name, row_counts in ROW_COUNTS.items()
        for row_count in row_counts
        for encoder_name, encoder in ENCODERS.items()
        for seed in range(SEED_COUNT)
    }


if __name__ == "__main__":
    run_benchmark(__doc__, create_cases)
