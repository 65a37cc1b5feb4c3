"""The image figures of docs/benchmarks.md."""

import functools
from functools import partial
from pathlib import Path
from typing import get_args

from backend.dataset_io import Examples, read_examples
from backend.domain.options import HardPoolName, Options
from backend.simulation.dataset import Dataset, apply_hard_pool, create_dataset
from backend.simulation.experiment import create_baseline_options
from benchmarks.harness import Cases, Result, run_benchmark
from benchmarks.trials import DEFAULT_STEP_SIZE, FINE_TUNING_OPTIONS, LINEAR_OPTIONS, measure_trial

# The label counts that docs/benchmarks.md reports.
BUDGETS = {"mnist": (50, 250), "bci": (125, 250), "wci": (125, 250), "bcs": (250,), "flowers": (30,)}
# The largest budget of Gilhuber et al. (arXiv 2308.08224).
PAPER_BUDGET = 250
# Limits on the run time: the paper's protocol ranks twice, and the backbone embeds only part of the test set.
PAPER_STEP_SIZE = 125
MAX_TEST_SIZE = 2000


@functools.cache
def load_dataset(data_directory: Path, name: str, max_test_size: int | None = MAX_TEST_SIZE) -> Dataset:
    """Return the data set `name`, which may be a hard pool of MNIST."""
    if name in get_args(HardPoolName):
        return apply_hard_pool(load_dataset(data_directory, "mnist", max_test_size), name)
    pool, test = (read_examples(next((data_directory / name).glob(f"{split}.*"))) for split in ("pool", "test"))
    return create_dataset(pool, Examples(test.items[:max_test_size], test.labels[:max_test_size]))


def measure_accuracy(
    data_directory: Path, name: str, options: Options, budget: int, seed: int, step_size: int = DEFAULT_STEP_SIZE
) -> Result:
    # LeNet is fast enough to be evaluated on the whole test set.
    dataset = load_dataset(data_directory, name, None if options.preset == "paper" else MAX_TEST_SIZE)
    return measure_trial("flowers" if name == "flowers" else "mnist", dataset, options, budget, seed, step_size)


def create_cases(data_directory: Path) -> Cases:
    create_case = partial(partial, measure_accuracy, data_directory)
    variants = (
        ("fast", LINEAR_OPTIONS, 5),
        ("random", create_baseline_options(LINEAR_OPTIONS), 5),
        ("both", FINE_TUNING_OPTIONS, 3),
    )
    cases: Cases = {}
    for name, budgets in BUDGETS.items():
        for budget in budgets:
            for variant, options, seed_count in variants:
                for seed in range(seed_count):
                    cases[f"images.{variant}.{name}.{budget}.{seed}"] = create_case(name, options, budget, seed)
    for seed in range(3):
        for name, query in (("mnist", "coverage"), ("bci", "coverage"), ("bci", "random")):
            options = Options(preset="paper", query=query)
            step_size = PAPER_BUDGET if query == "random" else PAPER_STEP_SIZE
            cases[f"images.paper.{name}.{query}.{seed}"] = create_case(name, options, PAPER_BUDGET, seed, step_size)
    return cases


if __name__ == "__main__":
    run_benchmark(__doc__, create_cases)
