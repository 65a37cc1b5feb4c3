"""The simulation of a labelling job on a user's labelled files."""

import contextlib
from collections.abc import Callable, Sequence
from pathlib import Path

from backend.dataset_io import read_examples
from backend.domain.errors import UserError
from backend.domain.label_config import MAX_EXTRA_FIELD_COUNT
from backend.domain.options import HardPoolName
from backend.jobs.executor import InProcessExecutor
from backend.simulation.dataset import Dataset, apply_hard_pool, create_dataset
from backend.simulation.experiment import ExperimentResult, ExperimentSettings, run_experiment
from backend.simulation.interfaces import SimulationContext
from backend.storage.embedding_cache import EmbeddingCache

CACHE_FILENAME = "vectors.sqlite"


def load_dataset(
    pool_path: Path,
    test_path: Path | None,
    text_columns: Sequence[str],
    label_column: str | None,
    hard_pool: HardPoolName | None,
) -> Dataset:
    """Read a pool and its test set, which is split off the pool if `test_path` is None."""
    if len(text_columns) > MAX_EXTRA_FIELD_COUNT:
        raise UserError(f"--text-column can be given at most {MAX_EXTRA_FIELD_COUNT} times; got {len(text_columns)}.")
    pool_examples = read_examples(pool_path, text_columns, label_column)
    test_examples = read_examples(test_path, text_columns, label_column) if test_path else None
    dataset = create_dataset(pool_examples, test_examples)
    return apply_hard_pool(dataset, hard_pool) if hard_pool else dataset


def run_simulation(
    dataset: Dataset,
    settings: ExperimentSettings,
    cache_directory: Path,
    report_activity: Callable[[str], None],
    report_progress: Callable[[float], None],
) -> ExperimentResult:
    """Run an experiment in this process, with its embeddings cached in `cache_directory`.

    `report_activity` receives a description of the current work, and `report_progress` each completed fraction.
    """
    with contextlib.closing(EmbeddingCache(cache_directory.expanduser() / CACHE_FILENAME)) as cache:
        context = SimulationContext(cache, InProcessExecutor(), report_activity)
        return run_experiment(dataset, settings, context, report_progress)
