"""`labelloop doctor`, and the integration through a label-studio-ml server."""

import json
import shutil

import httpx

from tests.live import internals, services
from tests.live.label_studio_api import Project, build_label_config, get_choice
from tests.live.processes import build_environment, run_labelloop
from tests.live.sample_data import LABEL_BY_TEXT, SMALL_ENCODER
from tests.live.utils import find_free_port, wait_until

TEXTS = list(LABEL_BY_TEXT)[:60]
WSGI_TEMPLATE = """
from label_studio_ml.api import init_app
from ml_backend import LabelLoop

app = init_app(model_class=LabelLoop, model_dir="runs")
if __name__ == "__main__":
    app.run("127.0.0.1", {port})
"""


def run_doctor(server, *arguments, **variables):
    """Run `doctor` with the server's environment, and return the detail of each failed check by its name."""
    completed = run_labelloop("doctor", "--json", *arguments, **server.variables | variables)
    report = json.loads(completed.stdout)
    assert completed.returncode == (0 if report["ok"] else 1)
    assert server.variables["LABEL_STUDIO_API_KEY"] not in completed.stdout + completed.stderr
    return {finding["check"]: finding["detail"] for finding in report["checks"] if not finding["ok"]}


def test_doctor_passes_a_valid_setup_without_side_effects(server, owner, tmp_path):
    project = Project(owner, TEXTS)
    project.connect_ml_backend(server)
    original_webhooks = owner.call_api("GET", "/api/webhooks/")
    failures = run_doctor(
        server,
        *("--project", project.id, "--backend-url", server.url),
        *("--encoder", SMALL_ENCODER, "--artifacts", tmp_path),
    )
    assert failures == {}
    assert owner.call_api("GET", "/api/webhooks/") == original_webhooks
    assert not list(tmp_path.iterdir())


def test_doctor_names_the_setting_that_causes_each_failure(server, owner, redis_server, tmp_path):
    text_area_config = '<View><Text name="item" value="$item"/><TextArea name="t" toName="item"/></View>'
    unsupported_project = Project(owner, TEXTS, text_area_config)
    private_url = f"http://127.0.0.1:{redis_server.port}/cat.png"
    private_url_project = Project(owner, [private_url], build_label_config(object_tag="Image"))
    (tmp_path / "file").touch()
    failures = run_doctor(
        server,
        *("--project", unsupported_project.id, "--project", private_url_project.id),
        *("--backend-url", f"http://127.0.0.1:{find_free_port()}"),
        *("--encoder", SMALL_ENCODER, "--artifacts", tmp_path / "file" / "jobs"),
        REDIS_URL=redis_server.url,
        HF_HUB_CACHE=str(tmp_path / "models"),
        HF_HUB_OFFLINE="1",
    )
    expected_messages = {
        f"Project {unsupported_project.id}, label config": "Labeling Interface",
        f"Project {private_url_project.id}, tasks": "--image-host",
        "Calls to labelloop": "localhost is that container",
        "Workers": "labelloop worker",
        "Artifact location": "--artifacts",
        "Models": "labelloop fetch",
    }
    assert failures.keys() == expected_messages.keys()
    assert all(message in failures[check] for check, message in expected_messages.items()), failures


def test_label_studio_ml_subclass_forwards_setup_predict_and_train(server, owner, tmp_path):
    venv_directory = services.TOOLS_DIRECTORY / "label-studio-ml"
    # label-studio-ml imports rq and redis without declaring them as dependencies.
    internals.install_label_studio(venv_directory, "label-studio-ml==1.0.9", "rq==3.1.0")
    shutil.copy(internals.get_ml_backend_source_path(), tmp_path)
    port = find_free_port()
    (tmp_path / "wsgi.py").write_text(WSGI_TEMPLATE.format(port=port))
    environment = build_environment(LABELLOOP_URL=server.url, PYTHONPATH="")
    with services.start_service(port, [venv_directory / "bin" / "python", "wsgi.py"], cwd=tmp_path, env=environment):
        project = Project(owner, TEXTS)
        owner.annotate_tasks(project.get_tasks()[:20])
        backend_url = f"http://127.0.0.1:{port}"
        backend_settings = {"project": project.id, "url": backend_url, "extra_params": {"min_probability": 0}}
        ml_backend = owner.call_api("POST", "/api/ml/", backend_settings)
        server.wait_for_queue(project, model_labels=20)
        queue_head = project.get_queue()[0]
        assert [task["id"] for task in owner.annotate_next_tasks(project)] == [queue_head["id"]]

        body = {"project": f"{project.id}.1", "tasks": [{"data": {"item": "I was charged twice on my card."}}]}
        ((prediction,),) = httpx.post(f"{backend_url}/predict", json=body, timeout=100).json()["results"]
        assert get_choice(prediction) == "billing"
        owner.call_api("POST", f"/api/ml/{ml_backend['id']}/train", {})
        wait_until(lambda: internals.count_fine_tuning_requests(server.data_directory, project.id))
