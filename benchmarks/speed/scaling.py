"""A round's time and peak memory by the number of tasks, labels and classes, on cached synthetic embeddings."""

import contextlib
import multiprocessing
import os
import tempfile
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from backend.annotation_types.project_learner import ProjectLearner
from backend.domain.keys import FieldKey, compute_field_key
from backend.domain.options import Options
from backend.evaluation.holdout import HoldoutSampler
from backend.features.embedding_store import EmbeddingStore
from backend.features.encoders import ENGLISH_ENCODER, LONG_TEXT_ENCODER, create_encoder_spec
from backend.label_studio.queue_publisher import HEAD_SIZE
from backend.simulation.dataset import create_classification_tag, create_label_config
from backend.simulation.synchronous_learner import run_batch_round
from backend.storage.embedding_cache import EmbeddingCache
from benchmarks.harness import Cases, Result
from benchmarks.speed.timing import get_peak_memory_mb, measure_cpu_seconds

ENCODERS = tuple(create_encoder_spec("text", name) for name in (ENGLISH_ENCODER, LONG_TEXT_ENCODER))
# The size of both encoders' embeddings.
DIMENSION_COUNT = 384
# A design choice: the noise is large beside the class centres, so that the classes overlap.
NOISE_STD = 6
# docs/speed.md reports the median of this many rounds.
ROUND_COUNT = 9
# A limit on the memory for generating embeddings.
GENERATION_BATCH_SIZE = 50_000


def add_synthetic_embeddings(
    cache: EmbeddingCache,
    output_names: Sequence[str],
    keys: np.ndarray,
    class_count: int,
    class_name_keys: Sequence[FieldKey] = (),
) -> None:
    """Cache Gaussian embeddings for `keys` and the class names. A task's class is its key modulo `class_count`."""
    rng = np.random.default_rng(0)

    def add_embeddings(output_name: str, field_keys: Sequence[FieldKey], centers: np.ndarray) -> None:
        cache.add_embeddings(
            output_name, field_keys, centers + NOISE_STD * rng.standard_normal(centers.shape, np.float32)
        )

    for output_name in output_names:
        class_centers = rng.standard_normal((class_count, DIMENSION_COUNT), np.float32)
        add_embeddings(output_name, class_name_keys, class_centers[: len(class_name_keys)])
        for batch_keys in np.array_split(np.sort(keys), len(keys) // GENERATION_BATCH_SIZE + 1):
            add_embeddings(output_name, batch_keys.tolist(), class_centers[batch_keys % class_count])


def measure_rounds(task_count: int, label_count: int, class_count: int) -> Result:
    """Time the rounds in a new process, so that its peak memory excludes the generation of the embeddings."""
    keys = np.random.default_rng(0).integers(2**63, size=task_count)
    class_names = list(map(str, range(class_count)))
    output_names = [output_name for encoder in ENCODERS for output_name in encoder.output_names]
    with (
        tempfile.TemporaryDirectory() as cache_directory,
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor,
    ):
        cache_path = Path(cache_directory, "embeddings.sqlite")
        with contextlib.closing(EmbeddingCache(cache_path)) as cache:
            add_synthetic_embeddings(cache, output_names, keys, class_count, list(map(compute_field_key, class_names)))
        return executor.submit(_time_rounds, cache_path, keys, label_count, class_names).result()


def _time_rounds(cache_path: Path, keys: np.ndarray, label_count: int, class_names: Sequence[str]) -> Result:
    config = create_label_config(create_classification_tag(class_names), "text")
    store = EmbeddingStore(EmbeddingCache(cache_path), lambda key, _: FieldKey(key), config.modalities)
    learner, sampler = ProjectLearner(config, store, ENCODERS, Options(check_share=0)), HoldoutSampler(seed=0)
    labels = {key: (key % len(class_names),) for key in keys[:label_count].tolist()}
    unlabelled_keys = set(keys[label_count:].tolist())

    def label_next_task() -> None:
        _, (key, *_) = run_batch_round(learner, sampler, labels, unlabelled_keys, HEAD_SIZE, seed=0)
        labels[key] = (key % len(class_names),)
        unlabelled_keys.remove(key)

    return {
        "first_round_seconds": measure_cpu_seconds(label_next_task),
        "round_seconds": np.median([measure_cpu_seconds(label_next_task) for _ in range(ROUND_COUNT)]),
        "peak_memory_mb": get_peak_memory_mb(os.getpid()),
    }


def create_cases(_data_directory: Path) -> Cases:
    return {
        **{f"growth.tasks.{count}": partial(measure_rounds, count, 130, 4) for count in (1000, 10**4, 10**5, 10**6)},
        **{f"growth.labels.{count}": partial(measure_rounds, 30_000, count, 4) for count in (100, 2000, 20_000)},
        **{f"growth.classes.{count}": partial(measure_rounds, 10_000, 2000, count) for count in (2, 50, 500)},
    }
