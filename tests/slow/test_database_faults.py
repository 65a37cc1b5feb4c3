"""Label Studio's prediction validation, a restore of its database, and a corrupt state database lose nothing."""

import contextlib
import json
import re
import sqlite3
from collections import Counter

import pytest

from tests.live import internals
from tests.live.attached_project import (
    ORIGINAL_SAMPLING,
    TEXTS,
    create_attached_project,
    get_class_counts,
    get_queue_predictions,
    remove_relative_time,
)
from tests.live.label_studio_api import Project, build_result, get_choice
from tests.live.processes import Server, run_labelloop, start_labelloop
from tests.live.proxy import FaultProxy
from tests.live.sample_data import LINEAR_MODEL_OPTIONS
from tests.live.services import start_label_studio
from tests.live.utils import wait_until

SQLITE_HEADER = "SQLite format 3"


@pytest.fixture(scope="module")
def dedicated_data_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("dedicated-label-studio")


@pytest.fixture(scope="module")
def dedicated_owner(label_studio_venv, dedicated_data_directory):
    """The first user of a Label Studio that validates predictions, and whose SQLite database tests may restore."""
    variables = {"fflag_feat_utc_210_prediction_validation_15082025": "true"}
    with start_label_studio(label_studio_venv, dedicated_data_directory, **variables) as user:
        yield user


@pytest.fixture(scope="module")
def dedicated_proxy(dedicated_owner):
    with FaultProxy(dedicated_owner.url) as proxy:
        yield proxy


@pytest.fixture(scope="module")
def dedicated_server(tmp_path_factory, dedicated_owner, dedicated_proxy):
    base_directory = tmp_path_factory.mktemp("dedicated-server")
    with Server(base_directory, dedicated_proxy.url, dedicated_owner.token, *LINEAR_MODEL_OPTIONS) as server:
        yield server


class CommandLineServer(Server):
    """A server whose status is read with `labelloop status`, so that the tests keep no connection to its database."""

    def get_full_status(self):
        """Return the status JSON, or an empty dict while the command reports an error."""
        completed = run_labelloop("status", "--json", **self.variables)
        assert "Traceback" not in completed.stderr
        return json.loads(completed.stdout) if completed.returncode == 0 else {}

    def get_status(self, project):
        return next((status for status in self.get_full_status().get("projects", []) if status["id"] == project.id), {})


def drop_connection(request, forward):
    return None


@contextlib.contextmanager
def disconnect_server(server, proxy, project):
    """Keep `server` from reaching Label Studio inside the block, with none of its requests in progress."""
    proxy.fault = drop_connection
    try:
        server.wait_for_status(project, lambda status: status["error"])
        yield
    finally:
        proxy.fault = None


def copy_database(source_path, destination_path):
    """Copy an SQLite database with the backup API, which is safe while other processes have it open."""
    with (
        contextlib.closing(sqlite3.connect(source_path, timeout=60)) as source,
        contextlib.closing(sqlite3.connect(destination_path, timeout=60)) as destination,
    ):
        source.backup(destination)


def backdate_tasks(database_path):
    """Make a Label Studio backup an hour old. Otherwise the next incremental sync would read all of its tasks."""
    with contextlib.closing(sqlite3.connect(database_path, autocommit=True)) as connection:
        connection.execute("update task set updated_at = datetime(updated_at, '-1 hour')")


def overwrite_database_pages(database_path, marker):
    """Fill every page that contains the string `marker` with 0xFF bytes."""
    with (
        database_path.open("r+b", buffering=0) as database_file,
        contextlib.closing(sqlite3.connect(database_path, timeout=60)) as connection,
    ):
        (page_size,) = connection.execute("pragma page_size").fetchone()
        # A newer copy of a page in the write-ahead log would hide the corruption.
        wait_until(lambda: connection.execute("pragma wal_checkpoint(truncate)").fetchone()[0] == 0)
        page_indices = {match.start() // page_size for match in re.finditer(marker.encode(), database_file.read())}
        assert page_indices, f"{database_path} does not contain {marker!r}"
        for page_index in page_indices:
            database_file.seek(page_index * page_size)
            database_file.write(b"\xff" * page_size)


def test_queue_is_reordered_when_label_studio_validates_predictions(dedicated_server, dedicated_owner):
    server, owner = dedicated_server, dedicated_owner
    project = create_attached_project(server, owner, label_count=0)
    original_predictions = get_queue_predictions(project)
    assert not any(prediction["result"] for prediction in original_predictions.values())
    invalid_prediction = {"task": project.get_tasks()[0]["id"], "result": build_result("unknown-class"), "score": 0.5}
    assert owner.http_client.post("/api/predictions/", json=invalid_prediction).status_code == 400

    def wait_for_queue_task(condition):
        """Return a queued task whose prediction satisfies `condition`. Fail as soon as the status has an error."""

        def find_task():
            assert server.get_status(project)["error"] is None
            return next((task for task in project.get_queue() if condition(task, task["queue_prediction"])), None)

        return wait_until(find_task)

    owner.annotate_tasks(project.get_tasks()[:12])
    wait_for_queue_task(lambda task, prediction: prediction["score"] != original_predictions[task["id"]]["score"])
    pre_annotated_task = wait_for_queue_task(lambda _, prediction: prediction["result"])
    # A holdout sample loses its pre-annotation, and here every remaining task becomes one.
    server.run_command("checks", "--project", project.id, "--count", 8)
    wait_for_queue_task(lambda task, prediction: task["id"] == pre_annotated_task["id"] and not prediction["result"])
    server.wait_for_consistency(project)
    internals.pause_active_projects(server.data_directory)


def test_predictions_that_reuse_our_ids_after_a_restore_are_never_changed(
    dedicated_server, dedicated_owner, dedicated_proxy, dedicated_data_directory, tmp_path, measure_recovery
):
    server, owner, proxy = dedicated_server, dedicated_owner, dedicated_proxy
    database_path, backup_path = dedicated_data_directory / "label_studio.sqlite3", tmp_path / "backup.sqlite3"
    other_project = Project(owner, TEXTS[:1])
    project = create_attached_project(server, owner, label_count=3)

    def find_lease_task_id():
        predictions = get_queue_predictions(project)
        return next((task_id for task_id, prediction in predictions.items() if prediction["neighbors"]), None)

    # After the backup, one label is added, and every queue prediction and the lease get new ids.
    first_lease_task_id = wait_until(find_lease_task_id)
    with disconnect_server(server, proxy, project):
        copy_database(database_path, backup_path)
        backdate_tasks(backup_path)
        owner.annotate_tasks(task for task in project.get_tasks() if task["id"] == first_lease_task_id)
        for prediction in get_queue_predictions(project).values():
            owner.call_api("DELETE", f"/api/predictions/{prediction['id']}/")
    wait_until(lambda: len(project.get_queue()) == len(TEXTS) - 4)
    lease_task_id = wait_until(find_lease_task_id)
    server.wait_for_consistency(project)

    # The restore frees those ids. They go alternately to the same task and to a task of another project.
    with disconnect_server(server, proxy, project):
        task_id_by_prediction_id = {
            prediction["id"]: task_id for task_id, prediction in get_queue_predictions(project).items()
        }
        copy_database(backup_path, database_path)
        (other_task,) = other_project.get_tasks()
        foreign_prediction_ids = []
        for index, (_, task_id) in enumerate(sorted(task_id_by_prediction_id.items())):
            body = {"model_version": "other-model", "result": build_result("billing"), "score": 0.25}
            body["task"] = task_id if index % 2 or task_id == lease_task_id else other_task["id"]
            foreign_prediction_ids.append(owner.call_api("POST", "/api/predictions/", body)["id"])
        assert foreign_prediction_ids == sorted(task_id_by_prediction_id)

        def get_foreign_predictions():
            tasks = project.get_tasks() + other_project.get_tasks()
            predictions = (prediction for task in tasks for prediction in task["predictions"])
            return {
                item["id"]: remove_relative_time(item) for item in predictions if item["id"] in foreign_prediction_ids
            }

        original_foreign_predictions = get_foreign_predictions()
        unannotated_tasks = [task for task in project.get_tasks() if not task["annotations"]]
        owner.annotate_tasks([task for task in unannotated_tasks if task["id"] != first_lease_task_id][-8:])

    with measure_recovery():
        server.wait_for_status(project, lambda status: status.get("model_labels", 0) >= 11, error=None)
        assert get_foreign_predictions() == original_foreign_predictions
        server.wait_for_consistency(project)
        wait_until(lambda: any(task["queue_prediction"]["result"] for task in project.get_queue()))
    assert len(project.get_queue()) == len(TEXTS) - 11
    server.run_command("detach", "--project", project.id)
    assert get_foreign_predictions() == original_foreign_predictions
    assert get_queue_predictions(project) == {}
    assert project.get_settings()["sampling"] == ORIGINAL_SAMPLING


@pytest.mark.parametrize(
    ("marker", "is_server_running"),
    [("Invoice question", True), (ORIGINAL_SAMPLING, False), (SQLITE_HEADER, True), (SQLITE_HEADER, False)],
    ids=["task-page-running", "project-page-stopped", "header-running", "header-stopped"],
)
def test_server_rebuilds_a_corrupt_state_database(owner, tmp_path_factory, measure_recovery, marker, is_server_running):
    label_by_text = {f"Invoice question {index}": ("billing", "returns")[index % 2] for index in range(8)}
    project = Project(owner, label_by_text)
    project.update_settings(sampling=ORIGINAL_SAMPLING)
    owner.annotate_tasks(project.get_tasks()[:3], label_by_text)
    # `tmp_path` is named after the test, so a message that quotes it would contain "corrupt".
    base_directory = tmp_path_factory.mktemp("state")
    server = CommandLineServer(base_directory, owner.url, owner.token, "--project", project.id, *LINEAR_MODEL_OPTIONS)
    backup_path = server.data_directory / "state.backup.json"

    with contextlib.ExitStack() as stack:
        stack.enter_context(server)
        server.wait_for_queue(project, model_labels=3)
        wait_until(lambda: backup_path.exists() and ORIGINAL_SAMPLING in backup_path.read_text())
        if not is_server_running:
            stack.close()
        overwrite_database_pages(server.data_directory / "state.sqlite", marker)
        for arguments in (["status"], ["checks", "--project", project.id, "--count", 1]):
            completed = run_labelloop(*arguments, **server.variables)
            assert "Traceback" not in completed.stderr
            # A running server may have rebuilt the file already, and a command need not read the overwritten page.
            if completed.returncode or not is_server_running:
                assert "state.sqlite" in completed.stderr
                assert re.search("labelloop serve|rebuild", completed.stderr)

        owner.annotate_tasks(project.get_tasks()[3:6], label_by_text)
        expected_counts = Counter(get_choice(task["annotations"][0]) for task in project.get_tasks()[:6])
        with measure_recovery():
            if not is_server_running:
                # Without --project, the server must find the project in the backup.
                server.arguments = LINEAR_MODEL_OPTIONS
                stack.enter_context(server)
            server.wait_for_status(
                project,
                lambda status: get_class_counts(status) == expected_counts,
                model_labels=6,
                state="active",
                error=None,
            )
        status = server.get_full_status()
        top_level_values = [value for key, value in status.items() if key not in ("projects", "data_dir")]
        assert "corrupt" in json.dumps([top_level_values, status["projects"][0]["notes"]])

        # The settings are restored first. The rest of `detach` is a 20 s grace period, which other tests cover.
        stack.enter_context(
            start_labelloop(base_directory / "detach.log", "detach", "--project", project.id, **server.variables)
        )
        wait_until(lambda: project.get_settings()["sampling"] == ORIGINAL_SAMPLING, server.read_log)
        assert not project.get_settings()["model_version"]
