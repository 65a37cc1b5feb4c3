"""The server synchronizes with changes in Label Studio, answers its requests, and reports configuration errors."""

import httpx
import pytest

from tests.live import internals
from tests.live.label_studio_api import Project, build_label_config, build_result, get_choice
from tests.live.processes import Server
from tests.live.sample_data import CLASS_NAMES, LABEL_BY_TEXT, SMALL_ENCODER
from tests.live.utils import find_free_port, wait_until

TEXTS = list(LABEL_BY_TEXT)[:30]


def build_class_counts(**count_by_class):
    """Return the expected `classes` field of a status. Classes that are not named have no labels."""
    return [{"tag": "label", "name": name, "labels": count_by_class.get(name, 0)} for name in CLASS_NAMES]


def test_sync_applies_edits_deletions_skips_and_disagreements(server, owner, annotators):
    project = Project(owner, TEXTS)
    project.connect_ml_backend(server)
    server.wait_for_queue(project)
    first_task, second_task, third_task, *_ = project.get_tasks()
    owner.submit_annotation(third_task, "returns", was_cancelled=True)
    annotation = owner.submit_annotation(first_task, "billing")
    server.wait_for_status(project, classes=build_class_counts(billing=1))
    owner.call_api("PATCH", f"/api/annotations/{annotation['id']}/", {"result": build_result("delivery")})
    server.wait_for_status(project, classes=build_class_counts(delivery=1))
    owner.call_api("DELETE", f"/api/annotations/{annotation['id']}/")
    server.wait_for_status(project, classes=build_class_counts())

    for annotator, label in zip(annotators, ["billing", "delivery", "delivery"], strict=True):
        annotator.submit_annotation(second_task, label)
    server.wait_for_status(project, classes=build_class_counts(delivery=1))
    owner.submit_annotation(second_task, "returns", ground_truth=True)
    server.wait_for_status(project, classes=build_class_counts(returns=1))

    owner.call_api("DELETE", f"/api/tasks/{second_task['id']}/")
    server.wait_for_status(project, classes=build_class_counts(), tasks=29)
    owner.call_api("PATCH", f"/api/tasks/{first_task['id']}/", {"data": {"item": TEXTS[5]}})
    server.wait_for_status(project, distinct=28)
    project.import_items(["Where is my parcel?", ""])
    server.wait_for_status(project, tasks=31, distinct=29, embedded=29, error=None)


def test_predict_route_handles_new_tasks_and_train_route_starts_fine_tuning(server, owner):
    project = Project(owner, list(LABEL_BY_TEXT)[:100])
    ml_backend = project.connect_ml_backend(server, extra_params={"min_probability": 0})
    request_body = {
        "project": f"{project.id}.1",
        "tasks": [{"data": {"item": "I was charged twice on my card."}}, {"data": {}}],
    }

    def request_predictions():
        return httpx.post(f"{server.url}/predict", json=request_body, timeout=100).json()

    assert request_predictions() == {"results": [[], []]}

    owner.annotate_tasks(project.get_tasks()[:28])
    server.wait_for_queue(project, model_labels=28)
    (prediction,), empty_task_predictions = request_predictions()["results"]
    assert (get_choice(prediction), prediction["model_version"]) == ("billing", "labelloop-predict")
    assert empty_task_predictions == []
    # The first score is the model's margin, and the second is the calibrated probability.
    assert all(0 < score <= 1 for score in (prediction["score"], prediction["result"][0]["score"]))
    assert owner.call_api("GET", f"/api/ml/{ml_backend['id']}/versions")["versions"] == ["labelloop-predict"]

    assert not server.get_status(project)["deep"]["running"]
    owner.call_api("POST", f"/api/ml/{ml_backend['id']}/train", {})
    status = server.wait_for_status(project, lambda status: status["deep"]["runs"], error=None)
    assert status["deep"]["last"]["labels"] == 28


def test_new_weights_in_the_encoder_directory_are_used_after_the_next_label(tmp_path, owner):
    from sentence_transformers import SentenceTransformer

    encoder, encoder_directory = SentenceTransformer(SMALL_ENCODER), str(tmp_path / "encoder")
    encoder.save(encoder_directory)
    project = Project(owner, TEXTS)

    with Server(tmp_path, owner.url, owner.token, "--project", project.id, "--encoder", encoder_directory) as server:
        server.wait_for_queue(project)
        old_embeddings = internals.read_cached_embeddings(server.data_directory, project.id, TEXTS)
        next(encoder.parameters()).data.neg_()
        encoder.save(encoder_directory)
        owner.annotate_next_tasks(project)
        server.wait_for_queue(project, model_labels=1, error=None)
        new_embeddings = internals.read_cached_embeddings(server.data_directory, project.id, TEXTS)
        assert (new_embeddings * old_embeddings).sum(axis=1).max() < 0.9


def test_misconfigured_project_reports_the_cause_while_other_projects_continue(server, owner):
    span_config = (
        '<View><Text name="item" value="$item"/><Labels name="l" toName="item"><Label value="x"/></Labels></View>'
    )
    unsupported_project = Project(owner, TEXTS, span_config)
    invalid_option_project = Project(owner, TEXTS)
    valid_project = Project(owner, TEXTS)

    def wait_for_error(project):
        return server.wait_for_status(project, lambda status: status["error"])["error"]

    unsupported_project.connect_ml_backend(server)
    invalid_ml_backend = invalid_option_project.connect_ml_backend(server, extra_params='{"query": "best"}')
    valid_project.connect_ml_backend(server)
    server.wait_for_queue(valid_project)
    assert "no classification tag" in wait_for_error(unsupported_project)
    assert "extra parameters" in wait_for_error(invalid_option_project)
    assert "Settings, Labeling Interface" in server.run_command("status")
    assert unsupported_project.get_settings()["sampling"] == "Sequential sampling"
    unsupported_project.update_settings(label_config=build_label_config())
    owner.call_api("DELETE", f"/api/ml/{invalid_ml_backend['id']}")
    server.wait_for_queue(unsupported_project, error=None)
    server.wait_for_queue(invalid_option_project, error=None)


@pytest.mark.parametrize(
    ("url_kind", "token", "project_id", "expected_message"),
    [
        ("valid", "not-the-token", None, "Set LABEL_STUDIO_API_KEY"),
        ("valid", "not.the.token", None, "wrong or has been revoked"),
        ("closed_port", None, None, "Check that it is running"),
        ("project_page", None, None, "without /projects"),
        ("valid", None, 999_999, "has no project 999999"),
    ],
)
def test_error_message_names_the_invalid_setting(tmp_path, owner, url_kind, token, project_id, expected_message):
    project = Project(owner, [])
    project.id = project_id or project.id
    token = token or owner.token
    url_by_kind = {
        "valid": owner.url,
        "closed_port": f"http://127.0.0.1:{find_free_port()}",
        "project_page": f"{owner.url}/projects/1",
    }
    with Server(tmp_path, url_by_kind[url_kind], token, "--project", project.id) as server:
        assert expected_message in server.wait_for_status(project, lambda status: status.get("error"))["error"]
        wait_until(lambda: expected_message in server.read_log())
        assert token not in server.read_log()


def test_client_refreshes_an_invalid_access_token(owner, personal_token):
    project = Project(owner, [])
    client = internals.create_label_studio_client(owner.url, personal_token)
    truncated_token = internals.get_authorization_header(client).removeprefix("Bearer ")[:-4]
    internals.set_access_token(client, truncated_token)
    assert internals.fetch_project_id(client, project.id) == project.id
    assert internals.get_authorization_header(client) != f"Bearer {truncated_token}"
