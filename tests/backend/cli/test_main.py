"""The `labelloop` program: its commands and options, its exit codes, and its wheel."""

import os
import shutil
import socket
import subprocess
import sys

import pytest
import typer
from uv import find_uv_bin

from backend.cli.main import app
from tests.backend.process_utils import REPOSITORY_ROOT
from tests.live.processes import build_environment, run_labelloop, start_labelloop

ROOT_COMMAND = typer.main.get_command(app)
# `{port}` is replaced by the value of the fixture `reserved_port`.
CONNECTION_VARIABLES = {"LABEL_STUDIO_URL": "http://127.0.0.1:{port}", "LABEL_STUDIO_API_KEY": "secret"}

LEARNING_OPTIONS = (
    "--model --encoder --query --self-training --preset --hast-k --hast-beta --hast-class-weights "
    "--no-hast-class-weights --min-probability --suggest --no-suggest --check-share --target-accuracy"
)
# The public interface at commit 624f77c. Options may be added to it, but not removed or renamed.
RELEASED_OPTIONS = {
    "serve": "--project --all-projects --host --port --data-dir --label-studio-url --public-url --redis-url "
    f"--artifacts --threads --image-host --image-cache-mb {LEARNING_OPTIONS}",
    "worker": "--redis-url --jobs --threads",
    "doctor": "--project --backend-url --worker --encoder --json --data-dir --label-studio-url --redis-url "
    "--artifacts --image-host",
    "fetch": "--data --encoder",
    "demo": "--images --file --class --text-column --label-column --studio-port --demo-dir --studio-env "
    + LEARNING_OPTIONS,
    "status": "--json --data-dir",
    "pause": "--project --data-dir",
    "resume": "--project --data-dir",
    "detach": "--project --data-dir --label-studio-url --artifacts",
    "train": "--project --data-dir",
    "checks": "--project --count --data-dir",
    "versions": "--project --json --data-dir",
    "pin": "--project --model-version --data-dir",
    "unpin": "--project --data-dir",
    "accept": "--project --max-error --write --undo --json --data-dir --label-studio-url --image-host",
    "export": "--project --output --data-dir --label-studio-url --image-host",
    "predict": "--text-column",
    "simulate": "--test --budget --step --seeds --noise --metric --hard-pool --text-column --label-column --plot "
    f"--json --cache-dir {LEARNING_OPTIONS}",
}
RELEASED_ARGUMENT_COUNTS = {"predict": 2, "simulate": 1}


@pytest.fixture
def reserved_port():
    """Yield a loopback port that refuses connections, because it is bound by a socket that does not listen."""
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        yield bound_socket.getsockname()[1]


def list_options(command):
    return [parameter for parameter in command.params if parameter.opts[0].startswith("--")]


def get_visible_flags(command):
    visible_options = (option for option in list_options(command) if not option.hidden)
    return {flag for option in visible_options for flag in option.opts + option.secondary_opts}


@pytest.mark.parametrize("command_name", RELEASED_OPTIONS)
def test_released_command_keeps_its_options_and_arguments(command_name):
    command = ROOT_COMMAND.commands[command_name]
    assert not command.hidden
    assert set(RELEASED_OPTIONS[command_name].split()) <= get_visible_flags(command)
    assert len(command.params) - len(list_options(command)) == RELEASED_ARGUMENT_COUNTS.get(command_name, 0)


def test_root_command_keeps_version_option():
    assert "--version" in get_visible_flags(ROOT_COMMAND)


def test_every_option_has_environment_variable():
    for command in ROOT_COMMAND.commands.values():
        for option in list_options(command):
            assert option.envvar[0] == "LABELLOOP_" + option.opts[0][2:].upper().replace("-", "_")


@pytest.mark.integration
@pytest.mark.parametrize(
    ("arguments", "variables", "expected_remedy"),
    [
        (["serve"], {}, "Set LABEL_STUDIO_URL"),
        (["serve"], CONNECTION_VARIABLES | {"LABEL_STUDIO_URL": "localhost:{port}"}, "must look like"),
        (["serve"], CONNECTION_VARIABLES | {"LABEL_STUDIO_API_KEY": "Token secret"}, "the token alone"),
        (["serve", "--host", "0.0.0.0"], CONNECTION_VARIABLES, "LABELLOOP_PASSWORD"),
        (["worker"], {}, "Set REDIS_URL"),
        (["status"], {}, "--data-dir"),
    ],
)
def test_invalid_setting_is_named_without_traceback(tmp_path, reserved_port, arguments, variables, expected_remedy):
    variables = {name: value.format(port=reserved_port) for name, value in variables.items()}
    completed = run_labelloop(
        *arguments, LABELLOOP_DATA_DIR=str(tmp_path), LABELLOOP_PORT=str(reserved_port), **variables
    )
    assert completed.returncode == 1
    assert expected_remedy in completed.stderr
    assert "secret" not in completed.stderr
    assert "Traceback" not in completed.stderr


@pytest.mark.integration
def test_wheel_contains_demo_data_and_migrations(tmp_path):
    source_directory, install_directory = tmp_path / "source", tmp_path / "installed"
    ignore = shutil.ignore_patterns(".*", "results", "build", "*.egg-info", "__pycache__")
    shutil.copytree(REPOSITORY_ROOT, source_directory, ignore=ignore)
    install_options = ["--quiet", "--no-deps", "--python", sys.executable, "--target", install_directory]
    subprocess.run([find_uv_bin(), "pip", "install", *install_options, source_directory], check=True)
    script = (
        "import pathlib; from backend.demo import datasets; from backend.storage.data_directory import DataDirectory;"
        "projects = DataDirectory(pathlib.Path('data')).database.list_projects();"
        "print(len(datasets.load_message_dataset().contents), projects, datasets.__file__)"
    )
    environment = build_environment(PYTHONPATH=str(install_directory))
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=environment, text=True)
    assert output.startswith(f"300 [] {install_directory}")


@pytest.mark.integration
def test_terminated_command_exits_with_signal_status(tmp_path):
    # Opening the FIFO returns once the command has started to read it, where the command then blocks.
    os.mkfifo(token_path := tmp_path / "token")
    variables = {
        "LABEL_STUDIO_API_KEY_FILE": str(token_path),
        "LABELLOOP_DATA_DIR": str(tmp_path),
        "HF_HUB_OFFLINE": "1",
    }
    with start_labelloop(tmp_path / "log", "doctor", **variables) as process, token_path.open("w"):
        process.terminate()
        assert process.wait() == 143
