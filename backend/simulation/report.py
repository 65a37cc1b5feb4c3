"""The rendering of an experiment's result as a table, a summary and a plot."""

from pathlib import Path

import numpy as np
from rich.console import Console
from rich.table import Table

from backend.domain.options import MetricName
from backend.simulation.experiment import ExperimentResult, PreAnnotationSummary

METRIC_TITLES: dict[MetricName, str] = {"accuracy": "accuracy", "macro_f1": "macro-F1", "micro_f1": "micro-F1"}


def print_report(result: ExperimentResult, console: Console) -> None:
    """Print both learning curves as a table, followed by their areas, the pre-annotations and the saved labels."""
    console.print(_create_table(result))
    areas = f"{result.auc:.3f} (random order: {result.baseline.auc:.3f})"
    console.print(f"Area under the {METRIC_TITLES[result.metric]} curve: {areas}.")
    console.print(format_pre_annotations(result.pre_annotations))
    console.print(format_summary(result))


def format_pre_annotations(summary: PreAnnotationSummary) -> str:
    """Return the fraction of served tasks that were pre-filled, and the fraction of those that were correct."""
    if summary.precision is None:
        return "No served task was pre-filled."
    return (
        f"{summary.coverage:.1%} of served tasks were pre-filled, and {summary.precision:.1%} of those were correct "
        f"({summary.correct_count:,} of {summary.pre_filled_count:,})."
    )


def format_summary(result: ExperimentResult) -> str:
    """Return the final score, and the number of labels that random order needs to reach it."""
    last_point, saved_count = result.curve[-1], result.labels_saved
    baseline_count = last_point.label_count + saved_count
    score = f"{last_point.get_mean(result.metric):.3f} {METRIC_TITLES[result.metric]}"
    score_sentence = f"{last_point.label_count} labels give {score}."
    if result.labels_saved_is_lower_bound:
        conclusion = f", so more than {saved_count} labels are saved" if saved_count else ""
        return f"{score_sentence} Random order is still short of that at {baseline_count}{conclusion}."
    conclusion = f"{saved_count} labels are saved" if saved_count > 0 else "no labels are saved on this data"
    return f"{score_sentence} Random order needs {baseline_count}, so {conclusion}."


def save_plot(result: ExperimentResult, path: Path) -> None:
    """Plot both learning curves with a band of one standard deviation, in the format of `path`'s suffix."""
    # Importing matplotlib is slow, and most runs have no plot.
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4.2), layout="constrained")
    axes = figure.subplots()
    for name, curve in (("labelloop", result.curve), ("random order", result.baseline.curve)):
        label_counts = [point.label_count for point in curve]
        means = np.array([point.get_mean(result.metric) for point in curve])
        deviations = np.array([point.get_std(result.metric) for point in curve])
        axes.plot(label_counts, means, marker=".", label=name)
        axes.fill_between(label_counts, means - deviations, means + deviations, alpha=0.2)
    axes.set(xlabel="labels", ylabel=f"test {METRIC_TITLES[result.metric]}")
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    figure.savefig(path, dpi=150)


def _create_table(result: ExperimentResult) -> Table:
    sizes = f"{result.pool_size:,} items in the pool, {result.test_size:,} for testing"
    table = Table(
        title=f"{sizes}, {len(result.class_names)} classes",
        caption=f"Mean ± standard deviation over {result.seed_count} {'seeds' if result.seed_count > 1 else 'seed'}",
    )
    metrics: tuple[MetricName, ...] = ("micro_f1" if result.metric == "micro_f1" else "accuracy", "macro_f1")
    table.add_column("Labels", justify="right")
    for curve_name in ("labelloop", "Random order"):
        for metric in metrics:
            table.add_column(f"{curve_name}:\n{METRIC_TITLES[metric]}", justify="right")
    table.add_column("Pre-filled\nso far", justify="right")
    table.add_column("Of those,\ncorrect", justify="right")
    for points in zip(result.curve, result.baseline.curve, strict=False):
        cells = (
            f"{point.get_mean(metric):.3f} ± {point.get_std(metric):.3f}" for point in points for metric in metrics
        )
        summary = points[0].pre_annotations
        precision = "-" if summary.precision is None else f"{summary.precision:.0%}"
        table.add_row(str(points[0].label_count), *cells, f"{summary.coverage:.0%}", precision)
    return table
