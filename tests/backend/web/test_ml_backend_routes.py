"""The ML backend protocol and its authentication. The routes must answer while Label Studio is unavailable."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from backend.domain.status import ProjectState
from backend.web.app import create_app
from backend.web.request_limits import MAX_REQUEST_BYTES


def test_setup_attaches_project_and_predict_returns_no_predictions(manager, client):
    response = client.post("/setup", json={"project": "5.1700000000", "extra_params": '{"query": "margin"}'})
    assert response.json == {"model_version": "labelloop-predict"}
    project = manager.context.database.get_project(5)
    assert (project.state, project.created_at) == (ProjectState.ACTIVE, 1700000000)
    body = {"project": "5.1700000000", "tasks": [{"id": 1, "data": {"text": "a"}}, {"id": 2, "data": {}}]}
    assert client.post("/predict", json=body).json == {"results": [[], []]}
    assert client.post("/train", json={"project": 5}).status_code == 200
    assert client.post("/train", json={"project": 6}).status_code == 409


@pytest.mark.parametrize("extra_params", ['{"self_training": "ust"}', {"self_training": "ust"}])
def test_setup_accepts_extra_params_as_string_or_object(manager, client, extra_params):
    for value, expected_method in ((extra_params, "ust"), (None, "auto")):
        assert client.post("/setup", json={"project": "7", "extra_params": value}).status_code == 200
        stored_params = manager.context.database.get_project(7).extra_params
        assert manager.context.options.apply_extra_params(stored_params).self_training == expected_method


@pytest.mark.parametrize("extra_params", ["\ud800", {"query": "\ud800"}], ids=["string", "object"])
def test_setup_handles_lone_surrogate_in_extra_params(client, extra_params):
    assert client.post("/setup", json={"project": "8", "extra_params": extra_params}).status_code in (200, 400)


def test_password_protects_every_route_except_health_and_ready(manager):
    client = create_app(manager, password="sesame").test_client()
    assert client.get("/health").json["status"] == "UP"
    for route in ("/setup", "/predict", "/webhook", "/train", "/versions", "/projects/1/train", "/unknown"):
        assert client.post(route, json={}, auth=("anyone", "wrong")).status_code == 401
    for route in ("/", "/metrics", "/projects/1", "/projects/1/export.zip", "/static/dashboard.css"):
        assert client.get(route).status_code == 401
    assert client.get("/ready").json == {
        "ready": False,
        "checks": {"label_studio": False, "workers": True, "disk": True, "projects": True},
    }
    headers = {"Authorization": "Bearer key"}
    assert [client.post(route, json={}, headers=headers).status_code for route in ("/webhook", "/train")] == [200, 401]
    assert client.get("/versions", auth=("anyone", "sesame")).status_code == 200


def test_browser_request_to_non_loopback_host_is_forbidden_without_password(client):
    assert client.post("/webhook", json={}, base_url="http://backend:9090").status_code == 200
    origin = "http://site.example:9090"
    assert client.post("/setup", json={"project": "9"}, base_url=origin, headers={"Origin": origin}).status_code == 403
    assert client.get("/metrics", base_url=origin).status_code == 403


def test_predict_rejects_task_above_text_length_limit(client):
    response = client.post("/predict", json={"project": 5, "tasks": [{"data": {"a": ["x" * 3_000_000] * 2}}]})
    assert response.status_code == 400
    assert "limit of 5,000,000 characters" in response.json["error"]


@pytest.mark.parametrize(
    ("repeated_byte", "byte_count", "expected_status"),
    [(b"{", 1, 400), (b"\xff", 1, 400), (b"[", 100_000, 400), (b" ", MAX_REQUEST_BYTES + 1, 413)],
)
def test_invalid_body_is_rejected_with_error_message(client, repeated_byte, byte_count, expected_status):
    response = client.post("/webhook", data=repeated_byte * byte_count, content_type="application/json")
    assert (response.status_code, bool(response.json["error"])) == (expected_status, True)


def test_body_without_json_content_type_is_rejected(client):
    assert client.post("/setup", data='{"project": "9"}', content_type="text/plain").status_code == 415


FIELD_NAMES = st.sampled_from(["project", "id", "action", "tasks", "data", "extra_params", "hostname", "access_token"])
JSON_VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(max_size=5)
    | st.sampled_from(["START_TRAINING", 5, "5.1", "\ud800"]),
    lambda children: st.lists(children, max_size=3) | st.dictionaries(FIELD_NAMES, children, max_size=4),
    max_leaves=8,
)


@settings(derandomize=True, deadline=None)
@given(
    route=st.sampled_from(["/setup", "/predict", "/webhook", "/train"]),
    body=st.dictionaries(FIELD_NAMES, JSON_VALUES) | JSON_VALUES,
)
def test_arbitrary_json_body_causes_no_server_error(client, route, body):
    response = client.post(route, json=body)
    assert response.status_code < 500
    assert response.is_json
