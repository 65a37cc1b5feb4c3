"""An experiment: trials with several seeds, compared with a baseline that labels in random order."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from backend.domain.options import MetricName, Options
from backend.simulation.dataset import Dataset
from backend.simulation.interfaces import SimulationContext
from backend.simulation.trial import TrialPoint, create_label_counts, run_trial
from strategies.evaluation.metrics import compute_area_under_curve

# The curves of Schröder and Heyer (arXiv 2406.09206) start here, which makes the areas comparable.
AREA_START_LABEL_COUNT = 30
# Design choices: the baseline continues to this multiple of the budget, in this many further steps.
BASELINE_BUDGET_FACTOR = 4
BASELINE_EXTRA_STEP_COUNT = 6
# A rough estimate of the baseline's share of the run time. It only affects the progress bar.
BASELINE_PROGRESS_FRACTION = 0.2
SCORE_DECIMAL_COUNT = 4
COUNT_DECIMAL_COUNT = 2
SCORE_NAMES = ("accuracy", "macro_f1", "micro_f1", "calibration_error")


@dataclass(frozen=True)
class ExperimentSettings:
    """The parameters of an experiment."""

    options: Options
    budget: int
    """The number of labels. It is reduced to the size of the pool."""
    step_size: int
    seed_count: int
    noise_rate: float
    metric: MetricName
    """The score from which the area and the saved labels are computed."""


class _ResultModel(BaseModel):
    """A part of the output of `simulate --json`. The aliases are the keys that docs/commands.md documents."""

    model_config = ConfigDict(frozen=True, extra="forbid", serialize_by_alias=True)


class PreAnnotationSummary(_ResultModel):
    """The pre-annotations of all tasks that were served up to one label count, summed over the seeds."""

    served_count: int = Field(serialization_alias="served")
    """It includes the holdout samples, which are never pre-filled."""
    pre_filled_count: int = Field(serialization_alias="pre_filled")
    correct_count: int = Field(serialization_alias="correct")
    coverage: float
    """The fraction of served tasks that were pre-filled."""
    precision: float | None
    """The fraction of pre-filled answers that were correct, or None if there were none."""


class CurvePoint(_ResultModel):
    """The mean and the standard deviation of each score over the seeds, at one label count."""

    label_count: int = Field(serialization_alias="labels")
    accuracy: float
    accuracy_std: float
    macro_f1: float
    macro_f1_std: float
    micro_f1: float
    micro_f1_std: float
    calibration_error: float
    calibration_error_std: float
    class_label_counts: dict[str, float] = Field(serialization_alias="found")
    pre_annotations: PreAnnotationSummary

    def get_mean(self, metric: MetricName) -> float:
        return float(getattr(self, metric))

    def get_std(self, metric: MetricName) -> float:
        return float(getattr(self, f"{metric}_std"))


class BaselineResult(_ResultModel):
    """The result of labelling in random order."""

    curve: list[CurvePoint]
    auc: float
    """The normalized area under the curve, up to the budget."""
    labels_to_match: int | None
    """The label count at which it reaches labelloop's final score, or None if it does not."""


class ExperimentResult(_ResultModel):
    """The learning curves of an experiment, with what was run."""

    curve: list[CurvePoint]
    auc: float
    metric: MetricName
    pre_annotations: PreAnnotationSummary
    """That of the last point of `curve`."""
    baseline: BaselineResult = Field(serialization_alias="random")
    labels_saved: int
    labels_saved_is_lower_bound: bool
    class_names: list[str] = Field(serialization_alias="classes")
    pool_size: int = Field(serialization_alias="pool")
    test_size: int = Field(serialization_alias="test")
    seed_count: int = Field(serialization_alias="seeds")
    noise_rate: float = Field(serialization_alias="noise")
    options: Options


def create_baseline_options(options: Options) -> Options:
    """Return the options of the baseline: random order and a supervised linear head, on the same encoders."""
    return options.model_copy(update={"model": "linear", "query": "random", "self_training": "none", "check_share": 0})


def run_experiment(
    dataset: Dataset, settings: ExperimentSettings, context: SimulationContext, report_progress: Callable[[float], None]
) -> ExperimentResult:
    """Run the trials and the baseline. `report_progress` receives each completed increment, and these sum to 1."""

    def compute_curve(options: Options, label_counts: Sequence[int], progress_fraction: float) -> list[CurvePoint]:
        trials: list[list[TrialPoint]] = [[] for _ in range(settings.seed_count)]
        for seed, points in enumerate(trials):
            for point in run_trial(dataset, options, context, label_counts, seed, settings.noise_rate):
                points.append(point)
                context.report_activity(f"seed {seed + 1}, {point.label_count} labels")
                report_progress(progress_fraction / len(trials) / len(label_counts))
        return [_average_points(points, dataset.tag.class_names) for points in zip(*trials, strict=True)]

    metric, budget = settings.metric, min(settings.budget, len(dataset.pool))
    label_counts = create_label_counts(budget, settings.step_size)
    baseline_budget = min(BASELINE_BUDGET_FACTOR * budget, len(dataset.pool))
    extra_counts = np.linspace(budget, baseline_budget, BASELINE_EXTRA_STEP_COUNT + 1).round().astype(int).tolist()

    curve = compute_curve(settings.options, label_counts, 1 - BASELINE_PROGRESS_FRACTION)
    baseline_curve = compute_curve(
        create_baseline_options(settings.options), sorted({*label_counts, *extra_counts}), BASELINE_PROGRESS_FRACTION
    )
    labels_to_match = _find_label_count(baseline_curve, metric, curve[-1].get_mean(metric))
    return ExperimentResult(
        curve=curve,
        auc=_compute_area(curve, metric),
        metric=metric,
        pre_annotations=curve[-1].pre_annotations,
        baseline=BaselineResult(
            curve=baseline_curve,
            auc=_compute_area(baseline_curve[: len(curve)], metric),
            labels_to_match=labels_to_match,
        ),
        labels_saved=(labels_to_match or baseline_curve[-1].label_count) - budget,
        labels_saved_is_lower_bound=labels_to_match is None,
        class_names=list(dataset.tag.class_names),
        pool_size=len(dataset.pool),
        test_size=len(dataset.test_keys),
        seed_count=settings.seed_count,
        noise_rate=settings.noise_rate,
        options=settings.options,
    )


def summarize_pre_annotations(points: Sequence[TrialPoint]) -> PreAnnotationSummary:
    """Return the totals of all seeds' `points` at one label count."""
    served_count = sum(point.label_count for point in points)
    pre_filled_count = sum(point.pre_annotations.pre_filled_count for point in points)
    correct_count = sum(point.pre_annotations.correct_count for point in points)
    return PreAnnotationSummary(
        served_count=served_count,
        pre_filled_count=pre_filled_count,
        correct_count=correct_count,
        coverage=round(pre_filled_count / served_count, SCORE_DECIMAL_COUNT),
        precision=round(correct_count / pre_filled_count, SCORE_DECIMAL_COUNT) if pre_filled_count else None,
    )


def _average_points(points: Sequence[TrialPoint], class_names: Sequence[str]) -> CurvePoint:
    """Return the summary of all seeds' `points` at one label count."""
    statistics: dict[str, float] = {}
    for name in SCORE_NAMES:
        scores = [getattr(point, name) for point in points]
        statistics[name] = round(float(np.mean(scores)), SCORE_DECIMAL_COUNT)
        statistics[f"{name}_std"] = round(float(np.std(scores)), SCORE_DECIMAL_COUNT)
    mean_counts = np.mean([point.class_label_counts for point in points], axis=0).round(COUNT_DECIMAL_COUNT).tolist()
    return CurvePoint(
        label_count=points[0].label_count,
        class_label_counts=dict(zip(class_names, mean_counts, strict=True)),
        pre_annotations=summarize_pre_annotations(points),
        **statistics,
    )


def _compute_area(curve: Sequence[CurvePoint], metric: MetricName) -> float:
    """Return the normalized area from `AREA_START_LABEL_COUNT` on, or that of the whole curve if it ends earlier."""
    points = [point for point in curve if point.label_count >= AREA_START_LABEL_COUNT] or curve
    label_counts = np.array([point.label_count for point in points])
    scores = np.array([point.get_mean(metric) for point in points])
    return round(compute_area_under_curve(label_counts, scores), SCORE_DECIMAL_COUNT)


def _find_label_count(curve: Sequence[CurvePoint], metric: MetricName, target_score: float) -> int | None:
    """Return the interpolated label count at which `curve` first reaches `target_score`, or None if it does not."""
    for previous, point in zip([curve[0], *curve], curve, strict=False):
        if point.get_mean(metric) >= target_score:
            scores = [previous.get_mean(metric), point.get_mean(metric)]
            return round(float(np.interp(target_score, scores, [previous.label_count, point.label_count])))
    return None
