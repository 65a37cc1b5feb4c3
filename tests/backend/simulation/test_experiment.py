import json
from dataclasses import replace

import pytest
from rich.console import Console

from backend.domain.options import Options
from backend.simulation.experiment import ExperimentSettings, run_experiment
from backend.simulation.report import format_summary, print_report

SETTINGS = ExperimentSettings(
    Options(encoder="fake", model="linear"), budget=15, step_size=10, seed_count=2, noise_rate=0, metric="accuracy"
)


def test_run_experiment_serializes_documented_keys(dataset, context):
    progress_increments = []
    result = json.loads(run_experiment(dataset, SETTINGS, context, progress_increments.append).model_dump_json())
    assert result.keys() == {
        *("curve", "auc", "random", "labels_saved", "labels_saved_is_lower_bound"),
        *("metric", "classes", "pool", "test", "seeds", "noise", "options", "pre_annotations"),
    }
    assert result["random"].keys() == {"curve", "auc", "labels_to_match"}
    score_names = ("accuracy", "macro_f1", "micro_f1", "calibration_error")
    assert result["curve"][0].keys() == {
        "labels",
        "found",
        "pre_annotations",
        *score_names,
        *(f"{name}_std" for name in score_names),
    }
    assert [point["labels"] for point in result["curve"]] == [10, 15]
    assert result["random"]["curve"][-1]["labels"] == 60
    assert result["labels_saved"] == result["random"]["labels_to_match"] - 15
    assert sum(progress_increments) == pytest.approx(1)


@pytest.mark.parametrize(
    ("labels_saved", "is_lower_bound", "expected_ending"),
    [
        (5, False, "needs 20, so 5 labels are saved."),
        (-5, False, "needs 10, so no labels are saved on this data."),
        (45, True, "at 60, so more than 45 labels are saved."),
        (0, True, "at 15."),
    ],
)
def test_format_summary_states_saved_labels(dataset, context, labels_saved, is_lower_bound, expected_ending):
    result = run_experiment(dataset, SETTINGS, context, lambda _: None)
    result = result.model_copy(update={"labels_saved": labels_saved, "labels_saved_is_lower_bound": is_lower_bound})
    assert format_summary(result).endswith(expected_ending)


@pytest.mark.parametrize(
    ("min_probability", "expected_values", "expected_sentence"),
    [
        (
            0,
            (30, 10, 10, 0.3333, 1),
            "33.3% of served tasks were pre-filled, and 100.0% of those were correct (10 of 10).",
        ),
        (1, (30, 0, 0, 0, None), "No served task was pre-filled."),
    ],
)
def test_run_experiment_reports_pre_annotations(dataset, context, min_probability, expected_values, expected_sentence):
    settings = replace(SETTINGS, options=SETTINGS.options.model_copy(update={"min_probability": min_probability}))
    result = run_experiment(dataset, settings, context, lambda _: None)
    expected = dict(zip(("served", "pre_filled", "correct", "coverage", "precision"), expected_values, strict=True))
    assert result.model_dump()["pre_annotations"] == result.model_dump()["curve"][-1]["pre_annotations"] == expected
    console = Console(record=True, width=120)
    print_report(result, console)
    assert expected_sentence in console.export_text()
