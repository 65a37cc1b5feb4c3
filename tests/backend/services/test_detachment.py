import pytest

from backend.domain.errors import UserError
from backend.label_studio.own_predictions import PREDICT_VERSION, QUEUE_VERSION
from backend.orchestration.attachment import DETACH_GRACE_SECONDS
from backend.services.detachment import detach_project
from backend.services.project_actions import resume_project
from tests.backend.fakes.label_studio import PROJECT_ID, SEQUENTIAL_SAMPLING, create_error_response
from tests.backend.fakes.sample_data import create_task_data


@pytest.fixture
def stopped_server(server, label_studio):
    """A server that has claimed a project of four tasks, and has been stopped."""
    label_studio.import_tasks(create_task_data(4))
    server.start()
    server.stop()
    label_studio.requests.clear()
    return server


def detach(server):
    return detach_project(server.directory, PROJECT_ID, lambda: server.client, server.artifact_root, server.clock)


def assert_is_detached(server):
    label_studio = server.label_studio
    assert (label_studio.project["sampling"], label_studio.project["model_version"]) == (SEQUENTIAL_SAMPLING, "")
    assert label_studio.list_predictions(QUEUE_VERSION) == label_studio.list_predictions(PREDICT_VERSION) == []
    assert (server.status.state, server.status.progress, server.get_task_keys()) == ("detached", None, {})
    assert not server.paths.directory.exists()


def test_detach_restores_settings_and_deletes_only_own_predictions_after_grace_period(stopped_server, label_studio):
    label_studio.add_prediction(1, PREDICT_VERSION)
    foreign_id = label_studio.add_prediction(1, "other")
    first_request_times = {}

    def record_time(request):
        first_request_times.setdefault(request.method, label_studio.clock.monotonic())

    label_studio.intercept = record_time
    assert "is detached" in detach(stopped_server)

    assert_is_detached(stopped_server)
    assert list(label_studio.tables.predictions) == [foreign_id]
    assert first_request_times["DELETE"] - first_request_times["PATCH"] == DETACH_GRACE_SECONDS


def test_detach_is_performed_by_running_server(stopped_server, monkeypatch):
    def run_server_during_sleep(seconds):
        stopped_server.clock.advance(seconds)
        if seconds < DETACH_GRACE_SECONDS:
            stopped_server.loop.run_iteration()

    monkeypatch.setattr(stopped_server.clock, "sleep", run_server_during_sleep)
    with stopped_server.directory.get_server_lock():
        detach(stopped_server)
    assert_is_detached(stopped_server)


def test_detach_completes_when_repeated_after_failure(stopped_server, label_studio):
    label_studio.intercept = lambda request: create_error_response(500) if request.path.endswith("/3/") else None
    with pytest.raises(UserError, match="500"):
        detach(stopped_server)
    assert stopped_server.status.state == "detaching"

    label_studio.intercept = lambda request: None
    detach(stopped_server)
    assert_is_detached(stopped_server)


def test_detach_does_not_delete_foreign_prediction_with_reused_id(stopped_server, label_studio):
    for row in label_studio.list_predictions()[1:]:
        row["model_version"] = "other"
    detach(stopped_server)
    assert len(label_studio.list_predictions("other")) == 3


def test_detach_of_missing_project_keeps_settings_for_later_detach(stopped_server, label_studio):
    label_studio.intercept = lambda request: create_error_response(404)
    with pytest.raises(UserError, match="nothing was restored"):
        detach(stopped_server)
    assert (stopped_server.status.state, stopped_server.get_task_keys()) == ("detached", {})

    label_studio.intercept = lambda request: None
    detach(stopped_server)
    assert_is_detached(stopped_server)


def test_detach_does_not_write_to_project_of_other_instance(stopped_server, label_studio):
    label_studio.list_predictions()[0]["neighbors"] = [7, 7]
    with pytest.raises(UserError, match="Another labelloop holds it"):
        detach(stopped_server)
    assert label_studio.writes == []


def test_resume_after_detach_claims_project_again(stopped_server, label_studio):
    detach(stopped_server)
    resume_project(stopped_server.directory, PROJECT_ID)
    stopped_server.start()
    assert (len(label_studio.get_queue()), label_studio.project["model_version"]) == (4, QUEUE_VERSION)
