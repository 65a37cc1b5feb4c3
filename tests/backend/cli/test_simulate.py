import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_digits
from typer.testing import CliRunner

import backend.demo
from backend.cli.main import app
from backend.domain.errors import UserError
from tests.live.sample_data import LABEL_BY_TEXT, LINEAR_MODEL_OPTIONS, SMALL_ENCODER

MESSAGES_PATH = Path(backend.demo.__file__).with_name("messages.csv")
LINEAR_ARGUMENTS = (MESSAGES_PATH, *LINEAR_MODEL_OPTIONS, "--seeds", 2)


@pytest.fixture(scope="module")
def cache_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(scope="module")
def run_simulate(cache_directory):
    """Return a function that runs the command with the environment `variables`, and returns its output."""

    def run_command(*arguments, as_json=True, **variables):
        command = ["simulate", "--cache-dir", cache_directory, *arguments, *(["--json"] if as_json else [])]
        unset_variables = {name: None for name in os.environ if name.startswith("LABELLOOP_")}
        result = CliRunner().invoke(
            app, list(map(str, command)), env=unset_variables | variables, catch_exceptions=False
        )
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout) if as_json else result.stdout

    return run_command


@pytest.fixture(scope="module")
def digits_path(tmp_path_factory):
    digits = load_digits()
    path = tmp_path_factory.mktemp("digits") / "pool.npz"
    np.savez(path, images=(digits.images[:500] * 15).astype(np.uint8), labels=digits.target[:500])
    return path


@pytest.mark.integration
def test_simulate_linear_model_outperforms_random_order_deterministically(run_simulate, tmp_path):
    result = run_simulate(*LINEAR_ARGUMENTS, "--budget", 25, "--plot", tmp_path / "curve.png")
    assert [point["labels"] for point in result["curve"]] == [10, 20, 25]
    assert result["curve"][-1]["accuracy"] > 0.75
    assert result["auc"] > result["random"]["auc"]
    assert result["labels_saved"] > 0
    assert (result["pool"], result["test"]) == (240, 60)
    assert Image.open(tmp_path / "curve.png").width > 500
    assert run_simulate(*LINEAR_ARGUMENTS, LABELLOOP_BUDGET="25") == result
    assert "labels are saved" in run_simulate(*LINEAR_ARGUMENTS, "--budget", 25, as_json=False)


@pytest.mark.integration
def test_simulate_with_cached_embeddings_does_not_import_torch(run_simulate, cache_directory):
    arguments = [*LINEAR_ARGUMENTS, "--budget", 10]
    run_simulate(*arguments)
    script = (
        "import sys; from backend.cli.main import app; app(standalone_mode=False); assert 'torch' not in sys.modules"
    )
    command = [sys.executable, "-c", script, "simulate", "--cache-dir", cache_directory, *arguments]
    completed = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert completed.returncode == 0, completed.stderr
    assert "Area under the accuracy curve" in completed.stdout


@pytest.mark.integration
def test_simulate_gives_equal_result_for_reordered_spreadsheet_csv(run_simulate, tmp_path):
    rows = [f'{label};"{text.replace('"', '""')}"' for text, label in reversed(LABEL_BY_TEXT.items())]
    csv_path = tmp_path / "spreadsheet.csv"
    csv_path.write_text("\r\n".join(["Tickets;", ";", "Label;Text", *rows, ";"]), "utf-8-sig")
    arguments = (*LINEAR_MODEL_OPTIONS, "--seeds", 2, "--budget", 20)
    assert run_simulate(csv_path, *arguments) == run_simulate(MESSAGES_PATH, *arguments)


@pytest.mark.integration
def test_simulate_limits_budget_to_pool_and_noise_reduces_accuracy(run_simulate):
    clean_result, noisy_result = (
        run_simulate(*LINEAR_ARGUMENTS, "--budget", 999, "--step", 120, "--noise", noise_rate)
        for noise_rate in (0, 0.7)
    )
    assert clean_result["curve"][-1]["labels"] == 240
    assert noisy_result["curve"][-1]["accuracy"] < clean_result["curve"][-1]["accuracy"]


@pytest.mark.integration
@pytest.mark.parametrize(
    "method_arguments",
    [
        ("--model", "bert", "--self-training", "nest", "--query", "entropy"),
        ("--preset", "paper", "--self-training", "none", "--budget", 30),
        ("--model", "linear", "--self-training", "actune", "--query", "balanced"),
    ],
)
def test_simulate_learns_with_non_default_methods(run_simulate, method_arguments):
    arguments = ("--encoder", SMALL_ENCODER, "--seeds", 1, "--budget", 24, "--step", 30, *method_arguments)
    assert run_simulate(MESSAGES_PATH, *arguments)["curve"][-1]["accuracy"] > 0.55


@pytest.mark.integration
def test_simulate_with_image_fine_tuning_outperforms_random_order(run_simulate, digits_path):
    result = run_simulate(digits_path, "--seeds", 1, "--budget", 28, "--step", 7)
    assert result["curve"][-1]["accuracy"] > max(0.85, result["random"]["curve"][3]["accuracy"])


@pytest.mark.integration
def test_simulate_hard_pool_leaves_test_set_unchanged(run_simulate, digits_path):
    result = run_simulate(digits_path, "--model", "linear", "--seeds", 1, "--budget", 20, "--hard-pool", "bci")
    assert result["test"] == 100
    assert result["pool"] < 250


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (("absent.csv",), "cannot be read"),
        ((MESSAGES_PATH, "--label-column", "text", "--text-column", "label"), "--label-column"),
        ((MESSAGES_PATH, "--plot", "curve.txt"), "--plot"),
        ((MESSAGES_PATH, "--hard-pool", "bci"), "for images"),
        ((MESSAGES_PATH, "--model", "lenet"), "is for image data"),
        ((MESSAGES_PATH, "--hast-beta", "0"), "hast_beta"),
        pytest.param(
            (MESSAGES_PATH, "--encoder", MESSAGES_PATH.parent), "Cannot load the encoder", marks=pytest.mark.integration
        ),
    ],
)
def test_simulate_rejects_invalid_input(run_simulate, arguments, expected_message):
    with pytest.raises(UserError, match=expected_message):
        run_simulate(*arguments)
