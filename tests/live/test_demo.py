"""`labelloop demo`, with the Label Studio that it starts."""

import json
import re

import httpx
import pytest

from tests.live.label_studio_api import QUEUE_MODEL_VERSION, User
from tests.live.processes import run_labelloop, start_labelloop
from tests.live.utils import find_free_port, wait_until


def test_image_demo_starts_stops_and_keeps_its_labels(tmp_path, label_studio_venv):
    demo_directory = tmp_path / "demo"
    options = ("--demo-dir", demo_directory, "--studio-env", label_studio_venv, "--studio-port", find_free_port())

    def get_status():
        completed = run_labelloop("status", "--json", "--data-dir", demo_directory / "labelloop")
        (status,) = json.loads(completed.stdout)["projects"]
        return status

    def run_demo_and_annotate_one_task(initial_label_count):
        log_path = tmp_path / f"{initial_label_count}.log"
        with start_labelloop(log_path, "demo", "--images", *options):
            url, project_id = wait_until(
                lambda: re.search(r"Open (\S+)/projects/(\d+)/data", log_path.read_text()), log_path.read_text
            ).groups()
            account = json.loads((demo_directory / "account.json").read_text())
            assert account["password"] in log_path.read_text()
            user, project_path = User(url, account["token"]), f"/api/projects/{project_id}/"
            wait_until(lambda: user.call_api("GET", project_path)["model_version"] == QUEUE_MODEL_VERSION)
            assert (get_status()["tasks"], get_status()["labels"]) == (1797, initial_label_count)
            task = user.call_api("GET", f"{project_path}next/")
            assert task["predictions"][0]["model_version"] == QUEUE_MODEL_VERSION
            result = [{"from_name": "label", "to_name": "image", "type": "choices", "value": {"choices": ["3"]}}]
            user.call_api("POST", f"/api/tasks/{task['id']}/annotations/", {"result": result})
            wait_until(lambda: get_status()["labels"] > initial_label_count)
        with pytest.raises(httpx.ConnectError):
            httpx.get(f"{url}/health")

    run_demo_and_annotate_one_task(initial_label_count=0)
    run_demo_and_annotate_one_task(initial_label_count=1)
