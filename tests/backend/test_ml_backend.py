"""The label-studio-ml subclass, in front of a stub labelloop server.

Version 1.0.9 runs for real, in its own environment. Version 2.x is not on PyPI, so a fake models its contract.
"""

import base64
import json
import runpy
import shutil
import subprocess
import sys
import threading
import types
from collections import defaultdict

import flask
import httpx
import pytest
from werkzeug.serving import make_server

from backend.demo.label_studio_process import install_label_studio
from tests.backend.process_utils import REPOSITORY_ROOT
from tests.live.utils import find_free_port, wait_until

pytestmark = pytest.mark.integration

ML_BACKEND_PATH = REPOSITORY_ROOT / "backend" / "ml_backend.py"
MODEL_VERSION = "version-from-labelloop"
PASSWORD = "pässword"
PROJECT_KEY = "7.1700000000"
LABEL_CONFIG = (
    '<View><Text name="text" value="$text"/><Choices name="label" toName="text"><Choice value="a"/></Choices></View>'
)
PREDICTIONS = [[{"result": [], "model_version": MODEL_VERSION}]]
VERSION_1_SCRIPT = """
import sys
from label_studio_ml.api import init_app
from ml_backend import LabelLoop

init_app(model_class=LabelLoop, model_dir="runs").run("127.0.0.1", int(sys.argv[1]))
"""


@pytest.fixture
def labelloop_stub():
    """A server with `url`, whose `requests` maps each route to the (Authorization header, body) pairs it received."""
    app, received_requests = flask.Flask("labelloop"), defaultdict(list)

    @app.post("/<route>")
    def record_request(route):
        received_requests[route].append((flask.request.headers["Authorization"], flask.request.json))
        return {"setup": {"model_version": MODEL_VERSION}, "predict": {"results": PREDICTIONS}}.get(route, {})

    with make_server("127.0.0.1", 0, app) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield types.SimpleNamespace(url=f"http://127.0.0.1:{server.port}", requests=received_requests)
        server.shutdown()


@pytest.fixture
def version_1_client(labelloop_stub, tmp_path):
    environment_directory = REPOSITORY_ROOT / ".tools" / "label-studio-ml"
    # 1.0.9 imports rq and redis without declaring them.
    install_label_studio(environment_directory, "label-studio-ml==1.0.9", "rq==3.1.0")
    shutil.copy(ML_BACKEND_PATH, tmp_path)
    port = find_free_port()
    command = [environment_directory / "bin" / "python", "-c", VERSION_1_SCRIPT, str(port)]
    variables = {"LABELLOOP_URL": labelloop_stub.url, "LABELLOOP_PASSWORD": PASSWORD, "HOME": str(tmp_path)}

    def is_healthy():
        assert process.poll() is None, "label-studio-ml exited at start-up"
        try:
            return client.get("/health").is_success
        except httpx.ConnectError:
            return False

    with (
        subprocess.Popen(command, cwd=tmp_path, env=variables) as process,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False) as client,
    ):
        try:
            wait_until(is_healthy)
            yield client
        finally:
            process.kill()


def create_version_2_base_class():
    """Return a fake of 2.x's base class: a store of strings for each project, which outlives the instances."""
    stores = defaultdict(lambda: {"model_version": "0.0.1"})

    class FakeBase:
        def __init__(self, project_id=None, label_config=None):
            self.store = stores[project_id]

        def set(self, key, value):
            if not isinstance(value, str):
                raise ValueError(f"{key} must be a string")
            self.store[key] = value

        def set_extra_params(self, extra_params):
            self.set("extra_params", extra_params)

        def fit(self, event, data):
            return None

    return FakeBase


def create_version_2_app(model_class):
    """Return a fake of 2.x's server: it creates a model for each request, and calls `fit` for a webhook."""
    app = flask.Flask("label-studio-ml")

    def create_model():
        return model_class(project_id="7", label_config=LABEL_CONFIG)

    @app.post("/setup")
    def handle_setup():
        model = create_model()
        if extra_params := flask.request.json.get("extra_params"):
            model.set_extra_params(extra_params)
        return {"model_version": model.store["model_version"]}

    @app.post("/predict")
    def handle_predict():
        return {"results": create_model().predict(flask.request.json["tasks"], context={})}

    @app.post("/webhook")
    def handle_webhook():
        return {"result": create_model().fit(flask.request.json.pop("action"), flask.request.json)}, 201

    return app


@pytest.fixture
def version_2_client(labelloop_stub, monkeypatch):
    monkeypatch.setenv("LABELLOOP_URL", labelloop_stub.url)
    monkeypatch.setenv("LABELLOOP_PASSWORD", PASSWORD)
    model_module = types.SimpleNamespace(LabelStudioMLBase=create_version_2_base_class())
    monkeypatch.setitem(sys.modules, "label_studio_ml.model", model_module)
    app = create_version_2_app(runpy.run_path(str(ML_BACKEND_PATH))["LabelLoop"])
    with httpx.Client(transport=httpx.WSGITransport(app), base_url="http://label-studio-ml") as client:
        yield client


@pytest.fixture(params=["version_1_client", "version_2_client"])
def client(request):
    return request.getfixturevalue(request.param)


def post_setup(client, extra_params=None):
    body = {"project": PROJECT_KEY, "schema": LABEL_CONFIG, "access_token": "token", "extra_params": extra_params}
    return client.post("/setup", json=body).raise_for_status().json()


def test_setup_reports_labelloop_model_version(client):
    assert post_setup(client) == {"model_version": MODEL_VERSION}


@pytest.mark.parametrize("serialize", [dict, json.dumps])
def test_setup_forwards_only_project_and_extra_params_with_password(client, labelloop_stub, serialize):
    extra_params = serialize({"min_probability": 0})
    post_setup(client, extra_params)
    expected_header = f"Basic {base64.b64encode(f'label-studio-ml:{PASSWORD}'.encode()).decode()}"
    expected_body = {"project": PROJECT_KEY, "extra_params": extra_params}
    assert labelloop_stub.requests["setup"] == [(expected_header, expected_body)]


def test_predict_returns_labelloop_predictions_and_no_other_model_version(client, labelloop_stub):
    post_setup(client)
    body = {"project": PROJECT_KEY, "tasks": [{"id": 1, "data": {"text": "hello"}}]}
    response_body = client.post("/predict", json=body | {"label_config": LABEL_CONFIG}).json()
    assert response_body["results"] == PREDICTIONS
    # Only 1.0.9 has this field.
    assert response_body.get("model_version", MODEL_VERSION) == MODEL_VERSION
    assert [forwarded_body for _, forwarded_body in labelloop_stub.requests["predict"]] == [body]


@pytest.mark.parametrize("action", ["ANNOTATION_CREATED", "START_TRAINING"])
def test_webhook_forwards_action_and_project_id(client, labelloop_stub, action):
    body = {"action": action, "project": {"id": 7, "label_config": LABEL_CONFIG}, "annotation": {"id": 1}}
    assert client.post("/webhook", json=body).status_code == 201
    # 1.0.9 handles a webhook in a background process. 2.x has handled it before it responds.
    if client.base_url.host == "127.0.0.1":
        wait_until(lambda: labelloop_stub.requests["webhook"])
    forwarded_bodies = [forwarded_body for _, forwarded_body in labelloop_stub.requests["webhook"]]
    assert forwarded_bodies == [{"action": action, "project": 7}]
