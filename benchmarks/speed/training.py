"""Head training and fine-tuning, compared with the setfit library's defaults on the same encoder and labels."""

import contextlib
import tempfile
from collections.abc import Hashable, Mapping
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from backend.domain.keys import TaskKey
from backend.domain.options import Options
from backend.features.encoders import ENGLISH_ENCODER
from backend.simulation.dataset import Dataset
from backend.simulation.synchronous_learner import SynchronousLearner
from benchmarks.harness import Cases, Result
from benchmarks.speed.scaling import measure_rounds
from benchmarks.speed.timing import create_comparison, measure_cpu_seconds
from benchmarks.text import load_dataset
from benchmarks.trials import evaluate_labels, get_class_index, get_context, get_correct_mask, sample_labels

if TYPE_CHECKING:
    from setfit import Trainer

# The conditions that docs/speed.md reports.
ROUND_LABEL_COUNT = 130
ROUND_TASK_COUNT = 10_000
# Limits on the run time. The time of setfit's training is quadratic in the number of labels.
FINE_TUNING_LABEL_COUNTS = {"trec": 60, "ag_news": 30}
TEST_SIZE = 500
TIMED_STEP_COUNT = 12
TIMED_TEXT_COUNT = 250


def create_setfit_trainer(
    dataset: Dataset, labels: Mapping[TaskKey, Hashable], output_directory: str, **training_arguments: int
) -> Trainer:
    import datasets
    from setfit import SetFitModel, Trainer, TrainingArguments

    texts = [dataset.contents[key] for key in labels]
    classes = [get_class_index(dataset, answer) for answer in labels.values()]
    arguments = TrainingArguments(
        output_directory, report_to="none", save_strategy="no", show_progress_bar=False, **training_arguments
    )
    training_set = datasets.Dataset.from_dict({"text": texts, "label": classes})
    return Trainer(SetFitModel.from_pretrained(ENGLISH_ENCODER), arguments, training_set)


def measure_head_training(data_directory: Path) -> Result:
    """The peer's training and its inference on the pool are timed in part, and extrapolated."""
    from setfit.sampler import ContrastiveDataset

    dataset = load_dataset(data_directory, "ag_news")
    with tempfile.TemporaryDirectory() as output_directory:
        labels = sample_labels(dataset, ROUND_LABEL_COUNT)
        trainer = create_setfit_trainer(dataset, labels, output_directory, max_steps=TIMED_STEP_COUNT)
        texts, classes = list(trainer.train_dataset["text"]), list(trainer.train_dataset["label"])
        step_count = len(ContrastiveDataset(texts, classes, multilabel=False)) / trainer.args.embedding_batch_size
        step_seconds = measure_cpu_seconds(lambda: trainer.train_embeddings(texts, classes)) / TIMED_STEP_COUNT
        head_seconds = measure_cpu_seconds(lambda: trainer.train_classifier(texts, classes))
    pool_texts = [dataset.contents[key] for key in islice(dataset.pool, TIMED_TEXT_COUNT)]
    text_seconds = measure_cpu_seconds(lambda: trainer.model.predict_proba(pool_texts)) / TIMED_TEXT_COUNT
    peer_seconds = step_count * step_seconds + head_seconds + ROUND_TASK_COUNT * text_seconds
    rounds = measure_rounds(ROUND_TASK_COUNT, ROUND_LABEL_COUNT, len(dataset.tag.class_names))
    return create_comparison(rounds["round_seconds"], peer_seconds)


def measure_fine_tuning(data_directory: Path, name: str) -> Result:
    """labelloop's time includes embedding the candidate pool with the result, and the rounds before and after."""
    dataset = load_dataset(data_directory, name)
    dataset = replace(dataset, test_keys=dataset.test_keys[:TEST_SIZE], test_answers=dataset.test_answers[:TEST_SIZE])
    labels = sample_labels(dataset, FINE_TUNING_LABEL_COUNTS[name])
    with tempfile.TemporaryDirectory() as output_directory:
        trainer = create_setfit_trainer(dataset, labels, output_directory)
        peer_seconds = measure_cpu_seconds(trainer.train)
    peer_classes = np.asarray(trainer.model.predict([dataset.contents[key] for key in dataset.test_keys]))
    peer_accuracy = np.mean(peer_classes == [get_class_index(dataset, answer) for answer in dataset.test_answers])

    # This also caches the frozen embeddings, which a live project has before it fine-tunes.
    linear_options = Options(encoder=ENGLISH_ENCODER, model="linear", check_share=0)
    linear_accuracy = evaluate_labels(name, dataset, linear_options, labels).mean()

    options, unlabelled_keys = (
        linear_options.model_copy(update={"model": "setfit"}),
        dataset.pool.keys() - labels.keys(),
    )
    with contextlib.closing(SynchronousLearner(dataset, options, get_context(name), seed=0)) as learner:
        seconds = measure_cpu_seconds(lambda: learner.run_step(labels, unlabelled_keys, 0, prediction_keys=()))
        project_round, _ = learner.run_round(labels, unlabelled_keys, 0)
        accuracy = get_correct_mask(dataset, learner.predict_answers(project_round.model, dataset.test_keys)).mean()
    return create_comparison(seconds, peer_seconds) | {
        "reaches_peer_accuracy": accuracy >= peer_accuracy,
        "accuracy": accuracy,
        "peer_accuracy": peer_accuracy,
        "linear_accuracy": linear_accuracy,
    }


def create_cases(data_directory: Path) -> Cases:
    return {
        "round": partial(measure_head_training, data_directory),
        **{f"deep-run.{name}": partial(measure_fine_tuning, data_directory, name) for name in FINE_TUNING_LABEL_COUNTS},
    }
