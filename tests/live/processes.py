"""labelloop's commands, run as subprocesses in the way that a user runs them."""

import contextlib
import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import httpx
import psutil

from tests.live import internals
from tests.live.label_studio_api import QUEUE_MODEL_VERSION, get_choice
from tests.live.utils import find_free_port, wait_until

LABELLOOP_EXECUTABLE = str(Path(sys.executable).with_name("labelloop"))


def build_environment(**variables):
    """Return `os.environ` plus `variables`, without the settings of any labelloop or Label Studio outside the tests."""
    excluded_prefixes = ("LABELLOOP_", "LABEL_STUDIO_", "REDIS_URL")
    return {name: value for name, value in os.environ.items() if not name.startswith(excluded_prefixes)} | variables


def run_labelloop(*arguments, command_prefix=(), **variables):
    """Run a command with the environment `variables`, and return its `CompletedProcess`."""
    command = [*command_prefix, LABELLOOP_EXECUTABLE, *map(str, arguments)]
    return subprocess.run(command, env=build_environment(**variables), capture_output=True, text=True, timeout=900)


@contextlib.contextmanager
def start_labelloop(log_path, *arguments, command_prefix=(), **variables):
    """Start a command whose output is appended to `log_path`. Yield its process, and terminate it on exit."""
    command = [*command_prefix, LABELLOOP_EXECUTABLE, *map(str, arguments)]
    with (
        log_path.open("a") as log_file,
        subprocess.Popen(command, env=build_environment(**variables), stdout=log_file, stderr=log_file) as process,
    ):
        try:
            yield process
        finally:
            process.terminate()


def find_worker_processes(parent_process):
    """Return the children of a `serve` or `worker` process that run jobs."""
    return [child for child in psutil.Process(parent_process.pid).children() if "spawn_main" in str(child.cmdline())]


class Server:
    """A `labelloop serve` process, which runs inside the `with` block and can be entered again.

    Its data directory and log are under `base_directory`. `arguments` are extra options of `serve`, and `variables`
    are extra environment variables.
    """

    def __init__(self, base_directory, label_studio_url, token, *arguments, **variables):
        self.port = find_free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.data_directory = base_directory / "data"
        self.log_path = base_directory / "server.log"
        self.arguments = arguments
        self.variables = {
            "LABEL_STUDIO_URL": label_studio_url,
            "LABEL_STUDIO_API_KEY": token,
            "LABELLOOP_DATA_DIR": str(self.data_directory),
            **variables,
        }

    def __enter__(self):
        self._exit_stack = contextlib.ExitStack()
        self.process = self._exit_stack.enter_context(
            start_labelloop(self.log_path, "serve", "--port", self.port, *self.arguments, **self.variables)
        )
        wait_until(self._is_healthy, self.read_log)
        internals.reset_database_connections()
        return self

    def __exit__(self, *_):
        self._exit_stack.close()

    def kill_and_restart(self):
        """Send SIGKILL, then start the server again as Docker or systemd would."""
        self.process.kill()
        self.__exit__()
        self.__enter__()

    def read_log(self):
        return self.log_path.read_text()

    def run_command(self, *arguments):
        """Run a labelloop command with the server's environment, assert that it succeeds, and return its stdout."""
        completed = run_labelloop(*arguments, **self.variables)
        assert completed.returncode == 0, completed.stderr
        return completed.stdout

    def get_status(self, project):
        """Return the entry of `project` in the status JSON, or an empty dict if it has none."""
        statuses = internals.get_status(self.data_directory)["projects"]
        return next((status for status in statuses if status["id"] == project.id), {})

    def wait_for_status(self, project, condition=lambda _: True, **expected_fields):
        """Return the status of `project` once it contains `expected_fields` and satisfies `condition`."""

        def get_matching_status():
            assert self.process.poll() is None, self.read_log()
            status = self.get_status(project)
            return expected_fields.items() <= status.items() and condition(status) and status

        return wait_until(get_matching_status, lambda: json.dumps(self.get_status(project)) + self.read_log()[-3000:])

    def wait_for_queue(self, project, **expected_fields):
        """Wait until every readable task is embedded and Label Studio serves the queue in labelloop's order."""

        def is_queue_published(status):
            return status.get("queue") and status["embedded"] + status["unreadable"] == status["distinct"]

        self.wait_for_status(project, is_queue_published, **expected_fields)
        wait_until(lambda: project.get_settings()["sampling"] == "Uncertainty sampling")

    def wait_for_consistency(self, project):
        """Wait until the model is trained on exactly the labels in Label Studio, holdout samples excepted.

        Then assert that no task has more than one queue prediction.
        """
        annotated_tasks = [task for task in project.get_tasks() if task["annotations"]]
        annotated_ids = {task["id"] for task in annotated_tasks}
        expected_counts = Counter(get_choice(task["annotations"][0]) for task in annotated_tasks)

        def has_expected_counts(status):
            return +Counter({row["name"]: row["labels"] for row in status["classes"]}) == expected_counts

        def has_expected_training_set():
            holdout_ids = internals.get_holdout_task_ids(self.data_directory, project.id)
            training_ids = internals.get_training_task_ids(self.data_directory, project.id)
            return training_ids is not None and training_ids - holdout_ids == annotated_ids - holdout_ids

        self.wait_for_status(
            project,
            lambda status: has_expected_counts(status) and has_expected_training_set(),
            model_labels=len(annotated_tasks),
            error=None,
            state="active",
        )
        self.wait_for_queue(project)
        for task in project.get_tasks():
            assert sum(prediction["model_version"] == QUEUE_MODEL_VERSION for prediction in task["predictions"]) <= 1

    def _is_healthy(self):
        assert self.process.poll() is None, self.read_log()
        with contextlib.suppress(httpx.HTTPError):
            return httpx.get(f"{self.url}/health").is_success
