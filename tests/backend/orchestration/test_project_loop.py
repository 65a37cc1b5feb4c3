"""The project loop's handling of failures, of users' changes and of a restored Label Studio."""

import httpx
import pytest
from structlog.testing import capture_logs

from backend.label_studio.data_manager_view import VIEW_TITLE
from backend.label_studio.lease import CHALLENGE_TIMEOUT_SECONDS
from backend.label_studio.own_predictions import QUEUE_VERSION
from backend.orchestration.ownership_monitor import WAITING_NOTE
from backend.orchestration.project_loop import MISSING_PROJECT_RETENTION_DAYS, SECONDS_PER_DAY
from backend.services.project_actions import resume_project
from tests.backend.fakes.label_studio import PROJECT_ID, UNCERTAINTY_SAMPLING, create_error_response
from tests.backend.fakes.sample_data import create_result, create_task_data


@pytest.fixture
def small_server(server, label_studio):
    """A running server whose project has four tasks and no annotation."""
    label_studio.import_tasks(create_task_data(4))
    server.start()
    return server


def answer_not_found(request):
    return create_error_response(404)


def test_json_404_keeps_data_until_retention_period_ends(trained_server, label_studio, clock):
    label_studio.intercept = answer_not_found
    trained_server.run_for()
    assert f"retries for {MISSING_PROJECT_RETENTION_DAYS} days" in trained_server.status.error

    clock.advance((MISSING_PROJECT_RETENTION_DAYS - 1) * SECONDS_PER_DAY)
    trained_server.run_for(0.25)
    assert (trained_server.status.state, len(trained_server.get_task_keys())) == ("active", 30)
    assert trained_server.paths.get_version_path(1).exists()

    clock.advance(SECONDS_PER_DAY)
    trained_server.run_for(0.25)
    assert (trained_server.status.state, trained_server.get_task_keys()) == ("detached", {})
    assert not trained_server.paths.directory.exists()
    assert trained_server.project.original_settings is not None


def test_successful_request_restarts_retention_period(small_server, label_studio, clock):
    label_studio.intercept = answer_not_found
    small_server.run_for(0.5)
    label_studio.intercept = lambda request: None
    small_server.run_for(2, step_seconds=1)
    assert (small_server.status.error, small_server.project.missing_since) == (None, None)

    clock.advance((MISSING_PROJECT_RETENTION_DAYS + 1) * SECONDS_PER_DAY)
    label_studio.intercept = answer_not_found
    small_server.run_for(4, step_seconds=1)
    assert (small_server.status.state, len(small_server.get_task_keys())) == ("active", 4)


def test_outage_is_reported_and_answers_given_meanwhile_are_learned(small_server, label_studio):
    def refuse_connection(request):
        raise httpx.ConnectError("Connection refused")

    label_studio.intercept = refuse_connection
    label_studio.annotate(1)
    small_server.run_for(60, step_seconds=15)
    assert "Cannot reach Label Studio" in small_server.status.error

    label_studio.intercept = lambda request: None
    small_server.run_for(30, step_seconds=15)
    assert (small_server.status.error, small_server.status.progress.learned_label_count) == (None, 1)


def test_unexpected_exception_is_reported_without_its_message_and_retried(small_server, label_studio, clock):
    def raise_error(request):
        raise RuntimeError("private task text")

    label_studio.intercept = raise_error
    clock.advance(1)
    with capture_logs() as log_entries:
        small_server.loop.run_iteration()
    assert [entry["event"] for entry in log_entries if entry.get("exc_info")] == ["step failed"]
    assert small_server.loop.has_internal_error
    assert "RuntimeError" in small_server.status.error
    assert "private" not in small_server.status.error

    label_studio.intercept = lambda request: None
    small_server.run_for(1, step_seconds=1)
    assert small_server.status.error is None


def test_other_project_with_same_id_is_not_written_to(small_server, label_studio):
    label_studio.project["created_at"] = "2029-06-01T00:00:00Z"
    label_studio.annotate(1)
    label_studio.requests.clear()
    small_server.check_settings()

    assert "is not the one that was attached" in small_server.status.error
    assert label_studio.writes == []


@pytest.mark.parametrize(
    ("changed_settings", "expected_reason"),
    [
        ({"sampling": "Uniform sampling"}, "sampling to 'Uniform sampling'"),
        ({"model_version": "other"}, "version to 'other'"),
        ({"model_version": "", "show_collab_predictions": False}, "switched off pre-labelling"),
    ],
)
def test_user_change_of_settings_pauses_project(small_server, label_studio, changed_settings, expected_reason):
    label_studio.project.update(changed_settings)
    label_studio.requests.clear()
    small_server.check_settings()
    assert (small_server.status.state, label_studio.writes) == ("paused", [])
    assert expected_reason in small_server.status.reason

    resume_project(small_server.directory, PROJECT_ID)
    small_server.run_for()
    assert label_studio.project["sampling"] == UNCERTAINTY_SAMPLING
    assert (label_studio.project["model_version"], small_server.status.state) == (QUEUE_VERSION, "active")


def test_rejected_uncertainty_sampling_creates_one_view(server, label_studio):
    label_studio.accepts_uncertainty_sampling = False
    label_studio.import_tasks(create_task_data(4))
    server.start()
    server.run_for(20, step_seconds=5)

    assert [view["data"]["title"] for view in label_studio.tables.views.values()] == [VIEW_TITLE]
    assert "does not accept uncertainty sampling" in server.status.connection.notes[0]


def test_restore_that_reuses_ids_leaves_foreign_predictions_unchanged(server, label_studio):
    task_ids = label_studio.import_tasks(create_task_data(12))
    backup = label_studio.create_backup()
    # The restored tasks must be older than the overlap between syncs, or the next sync would reveal the restore.
    label_studio.clock.advance(60)
    server.start()
    task_id_by_prediction_id = {row["id"]: row["task"] for row in label_studio.list_predictions()}

    # Each id is reused on the same task, where the `task` filter of a request cannot protect it.
    label_studio.restore_backup(backup)
    label_studio.project.update(sampling=UNCERTAINTY_SAMPLING, model_version=QUEUE_VERSION)
    for task_id in task_id_by_prediction_id.values():
        label_studio.add_prediction(task_id, "other", create_result("billing"))
    expected_predictions = label_studio.create_backup().predictions
    label_studio.annotate(task_ids[0])
    server.run_for()
    server.check_settings()

    assert {row["id"]: row for row in label_studio.list_predictions("other")} == expected_predictions
    assert sorted(row["task"] for row in label_studio.list_predictions()) == task_ids[1:]
    assert server.status.error is None


def test_second_instance_pauses_while_first_is_running(small_server, create_server, label_studio):
    second_server = create_server()
    label_studio.requests.clear()
    second_server.start()
    assert second_server.status.connection.notes == (WAITING_NOTE,)

    small_server.check_settings()
    second_server.check_settings()
    assert (small_server.status.state, second_server.status.state) == ("active", "paused")
    assert [list(write.body) for write in label_studio.writes] == [["neighbors"]] * 2


def test_second_instance_takes_over_from_stopped_first(small_server, create_server):
    second_server = create_server()
    second_server.start()
    second_server.run_for(CHALLENGE_TIMEOUT_SECONDS - 5, step_seconds=5)
    assert second_server.status.progress.round_count == 0

    second_server.run_for(15, step_seconds=5)
    second_server.run_for()
    assert second_server.status.progress.round_count > 0
    assert (second_server.status.state, second_server.status.connection.notes) == ("active", ())
