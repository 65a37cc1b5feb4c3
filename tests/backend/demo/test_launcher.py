import json

import httpx

from backend.demo.datasets import DemoDataset
from backend.demo.launcher import _ensure_project
from backend.label_studio.client import LabelStudioClient
from backend.label_studio.transport import Transport
from tests.backend.fakes.clock import ManualClock

DATASET = DemoDataset("Title", ["first text", "second text"], ["a", "b"])
RELEASED_CONFIG = """<View>
  <Text name="text" value="$text"/>
  <Choices name="label" toName="text" choice="single">
    <Choice value="a"/>
    <Choice value="b"/>
  </Choices>
</View>"""
# What labelloop wrote for `DATASET` before its choice was required.
RELEASED_DESCRIPTION = "labelloop demo 04ef48bd6093"


def test_ensure_project_finds_existing_project_and_makes_its_choice_required():
    project = {"id": 7, "description": RELEASED_DESCRIPTION, "label_config": RELEASED_CONFIG}
    writes = []

    def handle_request(request):
        if request.method != "GET":
            writes.append((request.method, request.url.path))
            project.update(json.loads(request.content))
        return httpx.Response(200, json={"results": [{**project, "total_annotations_number": 1}]})

    transport = Transport("http://label-studio", "token", ManualClock(), httpx.MockTransport(handle_request))
    assert [_ensure_project(LabelStudioClient(transport), DATASET) for _ in range(2)] == [7, 7]
    assert writes == [("PATCH", "/api/projects/7/")]
    assert project["label_config"] == RELEASED_CONFIG.replace('"single"', '"single" required="true"')


def test_create_label_config_allows_no_class_in_multi_label_dataset():
    assert "required" not in DemoDataset("Title", ["text"], ["a", "b"], is_multi_label=True).create_label_config()
