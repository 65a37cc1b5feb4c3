"""The geometry of the dashboard's learning curve, in SVG user units."""

from collections.abc import Sequence
from dataclasses import dataclass

from backend.domain.status import ModelVersion

PLOT_LEFT, PLOT_RIGHT, PLOT_TOP, PLOT_BOTTOM = 46, 620, 12, 212
ACCURACY_TICKS = (0, 0.25, 0.5, 0.75, 1)
LABEL_INTERVAL_COUNT = 5


@dataclass(frozen=True)
class CurvePoint:
    """A version's accuracy, with the ends of its confidence interval."""

    x: float
    y: float
    low_y: float
    high_y: float
    version: ModelVersion


@dataclass(frozen=True)
class LearningCurve:
    points: list[CurvePoint]
    accuracy_ticks: list[tuple[str, float]]
    label_ticks: list[tuple[str, float]]

    @property
    def line_points(self) -> str:
        return " ".join(f"{point.x},{point.y}" for point in self.points)

    @property
    def band_points(self) -> str:
        upper_edge = [f"{point.x},{point.high_y}" for point in self.points]
        return " ".join(upper_edge + [f"{point.x},{point.low_y}" for point in reversed(self.points)])


def create_learning_curve(versions: Sequence[ModelVersion]) -> LearningCurve | None:
    """Return the curve of the versions whose accuracy has been measured, or None if there are none."""
    measured_versions = [version for version in versions if version.accuracy.sample_size]
    # Deleted annotations or a renamed class can lower the label count.
    measured_versions.sort(key=lambda version: version.label_count)
    if not measured_versions:
        return None
    max_label_count = max(version.label_count for version in measured_versions)

    def compute_x(label_count: int) -> float:
        return round(PLOT_LEFT + (PLOT_RIGHT - PLOT_LEFT) * label_count / max_label_count, 1)

    def compute_y(accuracy: float) -> float:
        return round(PLOT_BOTTOM - (PLOT_BOTTOM - PLOT_TOP) * accuracy, 1)

    points = [
        CurvePoint(
            x=compute_x(version.label_count),
            y=compute_y(version.accuracy.value or 0),
            low_y=compute_y(version.accuracy.low),
            high_y=compute_y(version.accuracy.high),
            version=version,
        )
        for version in measured_versions
    ]
    tick_counts = {round(max_label_count * step / LABEL_INTERVAL_COUNT) for step in range(LABEL_INTERVAL_COUNT + 1)}
    return LearningCurve(
        points,
        accuracy_ticks=[(f"{accuracy:.0%}", compute_y(accuracy)) for accuracy in ACCURACY_TICKS],
        label_ticks=[(f"{count:,}", compute_x(count)) for count in sorted(tick_counts)],
    )
