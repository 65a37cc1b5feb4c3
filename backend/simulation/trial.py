"""One simulated labelling run, with one seed."""

import contextlib
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from backend.domain.answers import Prediction
from backend.domain.keys import TaskKey
from backend.domain.options import Options
from backend.evaluation.accuracy import evaluate_answers
from backend.simulation.dataset import Dataset
from backend.simulation.interfaces import SimulatedLearner, SimulationContext
from backend.simulation.reference_learner import ReferenceLearner, select_initial_keys, should_use_reference_learner
from backend.simulation.served_tasks import PreAnnotationCounts, ServedTaskRecorder
from backend.simulation.synchronous_learner import SynchronousLearner
from strategies.evaluation.metrics import compute_calibration_error


@dataclass(frozen=True)
class TrialPoint:
    """The test scores of a trial at one label count."""

    label_count: int
    accuracy: float
    macro_f1: float
    micro_f1: float
    calibration_error: float
    class_label_counts: list[int]
    """The number of labels that have each class."""
    pre_annotations: PreAnnotationCounts
    """The counts over the `label_count` tasks that have been served."""


def create_label_counts(budget: int, step_size: int) -> list[int]:
    """Return the multiples of `step_size` below `budget`, followed by `budget`."""
    return [*range(step_size, budget, step_size), budget]


def run_trial(
    dataset: Dataset,
    options: Options,
    context: SimulationContext,
    label_counts: Sequence[int],
    seed: int,
    noise_rate: float = 0.0,
    evaluated_counts: Collection[int] | None = None,
) -> Iterator[TrialPoint]:
    """Label up to each of the ascending `label_counts`, and yield the scores at `evaluated_counts` (default: all).

    Each answer is incorrect with probability `noise_rate`.
    """
    options.validate_modality(dataset.modality)
    evaluated_counts = label_counts if evaluated_counts is None else evaluated_counts
    rng = np.random.default_rng(seed)
    answers = dataset.sample_annotator_answers(noise_rate, rng)
    # The same seed selects the same duplicate of each task.
    true_answers = dataset.sample_annotator_answers(0, np.random.default_rng(seed))
    recorder = ServedTaskRecorder(dataset.tag, options, answers, true_answers)
    learner: SimulatedLearner
    if should_use_reference_learner(dataset, options):
        learner, initial_keys = ReferenceLearner(dataset, options, context, seed), select_initial_keys(dataset, rng)
    else:
        learner, initial_keys = SynchronousLearner(dataset, options, context, seed), []

    budget = label_counts[-1]
    step_counts = sorted({0, min(len(initial_keys), budget), *label_counts})
    labels: dict[TaskKey, Hashable] = {}
    with contextlib.closing(learner):
        for label_count, next_label_count in zip(step_counts, [*step_counts[1:], budget], strict=True):
            preselected_keys = initial_keys[label_count:next_label_count]
            batch_size = next_label_count - label_count - len(preselected_keys)
            prediction_keys = dataset.test_keys if label_count in evaluated_counts else ()
            step = learner.run_step(labels, answers.keys() - labels.keys(), batch_size, prediction_keys)
            if prediction_keys:
                yield _evaluate_step(dataset, step.predictions, labels.values(), recorder.get_counts())
            recorder.serve_batch(step, label_count)
            labels = labels | {key: answers[key] for key in preselected_keys + step.selected_keys}


def get_predicted_answers(predictions: Iterable[Prediction[Hashable] | None]) -> list[Hashable | None]:
    return [prediction.answer if prediction else None for prediction in predictions]


def _evaluate_step(
    dataset: Dataset,
    predictions: Sequence[Prediction[Hashable] | None],
    given_answers: Collection[Hashable],
    pre_annotations: PreAnnotationCounts,
) -> TrialPoint:
    evaluation = evaluate_answers(dataset.tag, get_predicted_answers(predictions), dataset.test_answers)
    is_correct = np.array(evaluation.is_correct)
    confidence = np.array([prediction.confidence if prediction else 0.0 for prediction in predictions])
    class_label_counts = Counter(index for answer in given_answers for index in dataset.tag.get_class_indices(answer))
    return TrialPoint(
        label_count=len(given_answers),
        accuracy=float(is_correct.mean()),
        macro_f1=evaluation.macro_f1,
        micro_f1=evaluation.micro_f1,
        calibration_error=compute_calibration_error(confidence, is_correct),
        class_label_counts=[class_label_counts[index] for index in range(len(dataset.tag.class_names))],
        pre_annotations=pre_annotations,
    )
