"""Realistic label configs are learned, and Label Studio accepts the predictions for them."""

import json
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.live.label_studio_api import Project, build_label_config, get_choice
from tests.live.processes import Server
from tests.live.sample_data import LABEL_BY_TEXT, LINEAR_MODEL_OPTIONS
from tests.live.utils import wait_until

CLASS_NAMES = ("billing", "delivery", "account access")
TEXTS = [text for text, label in LABEL_BY_TEXT.items() if label in CLASS_NAMES][:70]
CHOICE_TAGS = "".join(f'<Choice value="{name}"/>' for name in CLASS_NAMES)
TEXT_TAG = '<Text name="item" value="$item"/>'
INITIAL_LABEL_COUNT = 36


def build_result_item(from_name, result_type, value):
    return {"from_name": from_name, "to_name": "item", "type": result_type, "value": {result_type: value}}


def build_single_choice_result(text):
    return [build_result_item("label", "choices", [LABEL_BY_TEXT[text]])]


def build_control_tag(tag="Choices", name="label", attributes="", children=CHOICE_TAGS):
    return f'<{tag} name="{name}" toName="item" {attributes}>{children}</{tag}>'


def create_annotated_project(owner, tags, build_data, build_expected_result):
    """Create a project of `TEXTS` whose first `INITIAL_LABEL_COUNT` tasks are imported with annotations.

    The data field `text_index`, which the config does not display, identifies the text of each task.
    """
    project = Project(owner, [], f"<View>{tags}</View>")
    tasks = [
        {
            "data": build_data(text) | {"text_index": index},
            "annotations": [{"result": build_expected_result(text)}] if index < INITIAL_LABEL_COUNT else [],
        }
        for index, text in enumerate(TEXTS)
    ]
    owner.call_api("POST", f"{project.api_path}import", tasks)
    return project


def assert_prediction_round_trips(server, owner, project, build_expected_result):
    """Submit a correct prediction as an annotation, and return the status once the model is trained on it."""
    server.wait_for_queue(project, model_labels=INITIAL_LABEL_COUNT, error=None)

    def get_values_by_tag(result):
        return {item["from_name"]: item["value"] for item in result}

    def is_predicted_correctly(task):
        expected_result = build_expected_result(TEXTS[task["data"]["text_index"]])
        return get_values_by_tag(task["queue_prediction"]["result"]) == get_values_by_tag(expected_result)

    def get_correct_tasks_if_majority():
        queue = project.get_queue()
        correct_tasks = [task for task in queue if is_predicted_correctly(task)]
        return len(correct_tasks) > 0.5 * len(queue) and correct_tasks

    def format_queue_results():
        return json.dumps([task["queue_prediction"]["result"] for task in project.get_queue()])

    task = wait_until(get_correct_tasks_if_majority, format_queue_results)[0]
    predicted_result = task["queue_prediction"]["result"]
    # Label Studio's bulk import drops every prediction that fails its validation.
    predictions = [{"task": task["id"], "result": predicted_result, "model_version": "copy"}]
    assert owner.call_api("POST", f"{project.api_path}import/predictions", predictions)["created"] == 1
    owner.call_api("POST", f"/api/tasks/{task['id']}/annotations/", {"result": predicted_result})
    return server.wait_for_status(project, model_labels=INITIAL_LABEL_COUNT + 1)


TAXONOMY_TAGS = (
    '<Choice value="order"><Choice value="billing"/><Choice value="delivery" alias="d"/></Choice>'
    '<Choice value="account access"/>'
)
TAXONOMY_PATHS = {"billing": ["order", "billing"], "delivery": ["order", "d"], "account access": ["account access"]}
# Each case is the config's tags, a function from a text to task data, and a function from a text to its result.
CONFIG_CASES = {
    "aliases, a nested key and another tag": (
        '<Text name="item" value="$doc.body"/><TextArea name="note" toName="item"/>'
        + build_control_tag(children="".join(f'<Choice value="{name}" alias="{name[0]}"/>' for name in CLASS_NAMES)),
        lambda text: {"doc": {"body": text}},
        lambda text: [build_result_item("label", "choices", [LABEL_BY_TEXT[text][0]])],
    ),
    "a taxonomy on HyperText": (
        '<HyperText name="item" value="$item"/>' + build_control_tag("Taxonomy", children=TAXONOMY_TAGS),
        lambda text: {"item": f"<p><b>{text}</b></p>"},
        lambda text: [build_result_item("label", "taxonomy", [TAXONOMY_PATHS[LABEL_BY_TEXT[text]]])],
    ),
    "a rating and choices on Paragraphs": (
        '<Paragraphs name="item" value="$item"/>'
        + build_control_tag("Rating", "stars", 'maxRating="3"', "")
        + build_control_tag(),
        lambda text: {"item": [{"author": "customer", "text": text}]},
        lambda text: [
            build_result_item("stars", "rating", 1 + (LABEL_BY_TEXT[text] == "billing")),
            *build_single_choice_result(text),
        ],
    ),
    "an optional multi-label tag and a single-label tag": (
        TEXT_TAG
        + build_control_tag()
        + build_control_tag(
            name="flags", attributes='choice="multiple"', children='<Choice value="money"/><Choice value="spam"/>'
        ),
        lambda text: {"item": text},
        lambda text: (
            build_single_choice_result(text)
            + ([build_result_item("flags", "choices", ["money"])] if LABEL_BY_TEXT[text] == "billing" else [])
        ),
    ),
    "two text fields, one of them a list element with a prefix": (
        TEXT_TAG + '<Text name="body" value="Body: $body[0]"/>' + build_control_tag(),
        lambda text: {"item": "Help", "body": [text]},
        build_single_choice_result,
    ),
}


@pytest.mark.parametrize(("tags", "build_data", "build_expected_result"), CONFIG_CASES.values(), ids=CONFIG_CASES)
def test_label_config_is_learned_and_round_trips(server, owner, tags, build_data, build_expected_result):
    project = create_annotated_project(owner, tags, build_data, build_expected_result)
    project.connect_ml_backend(server, extra_params={"model": "linear"})
    status = assert_prediction_round_trips(server, owner, project, build_expected_result)
    assert status["labels"] == INITIAL_LABEL_COUNT + 1


def test_multi_label_choices_are_ordered_pre_annotated_and_fine_tuned(server, owner):
    def build_expected_result(text):
        label = LABEL_BY_TEXT[text]
        return [build_result_item("label", "choices", [label] if label == "account access" else [label, "order"])]

    control_tag = build_control_tag(attributes='choice="multiple"', children=CHOICE_TAGS + '<Choice value="order"/>')
    project = create_annotated_project(
        owner, TEXT_TAG + control_tag, lambda text: {"item": text}, build_expected_result
    )
    project.connect_ml_backend(server)
    last_run = server.wait_for_status(project, lambda status: status.get("deep", {}).get("runs"))["deep"]["last"]
    assert (last_run["self_training"], last_run["pseudo_labels"] > 0) == ("class-aware", True)
    assert_prediction_round_trips(server, owner, project, build_expected_result)
    assert owner.get_next_task(project)["id"] == project.get_queue()[0]["id"]


def test_text_urls_are_fetched_and_a_missing_file_is_reported(tmp_path, owner):
    text_directory = tmp_path / "files"
    text_directory.mkdir()
    for index, text in enumerate(TEXTS[:-1]):
        (text_directory / f"{index}.txt").write_text(text, "utf-8")
    handler = partial(SimpleHTTPRequestHandler, directory=text_directory)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as file_server:
        threading.Thread(target=file_server.serve_forever, daemon=True).start()
        host = f"127.0.0.1:{file_server.server_port}"
        tags = TEXT_TAG.replace("/>", ' valueType="url"/>') + build_control_tag()
        project = create_annotated_project(
            owner, tags, lambda text: {"item": f"http://{host}/{TEXTS.index(text)}.txt"}, build_single_choice_result
        )
        options = ("--project", project.id, "--image-host", host, *LINEAR_MODEL_OPTIONS)
        with Server(tmp_path, owner.url, owner.token, *options) as server:
            status = assert_prediction_round_trips(server, owner, project, build_single_choice_result)
            assert "404" in status["unreadable_tasks"][0]["cause"]
        file_server.shutdown()


def test_class_changes_are_applied_in_a_project_with_empty_and_very_long_texts(server, owner):
    texts = [*TEXTS[:40], "", "My parcel is late. " * 20_000]
    project = Project(owner, texts, build_label_config([*CLASS_NAMES, "spam"]))
    owner.annotate_tasks(project.get_tasks()[:24])
    project.connect_ml_backend(server, extra_params={"model": "linear"})
    server.wait_for_queue(project, model_labels=24, tasks=42, distinct=41)

    new_config = build_label_config([*CLASS_NAMES, "returns"])
    project.update_settings(label_config=new_config.replace('value="billing"', 'value="payments" alias="billing"'))
    expected_names = ["payments", "delivery", "account access", "returns"]
    server.wait_for_status(
        project, lambda status: [row["name"] for row in status["classes"]] == expected_names, model_labels=24
    )
    owner.submit_annotation(owner.get_next_task(project), "returns")
    assert server.wait_for_status(project, model_labels=25, error=None)["classes"][-1]["labels"] == 1
    predicted_labels = {get_choice(task["queue_prediction"]) for task in project.get_queue()}
    assert {"billing", "delivery"} <= predicted_labels <= {*CLASS_NAMES, "returns", None}


def test_overlapping_annotations_are_trained_on_only_when_they_agree(server, owner, annotators):
    project = Project(owner, TEXTS[:12], build_label_config(CLASS_NAMES))
    project.update_settings(maximum_annotations=2)
    project.connect_ml_backend(server)
    server.wait_for_queue(project)
    for second_label, expected_label_count in (("delivery", 0), ("billing", 1)):
        task = annotators[0].get_next_task(project)
        annotators[0].submit_annotation(task, "billing")
        server.wait_for_status(project, labels=1)
        overlapping_task = annotators[1].get_next_task(project)
        assert overlapping_task["id"] == task["id"]
        annotators[1].submit_annotation(overlapping_task, second_label)
        server.wait_for_status(project, model_labels=expected_label_count, error=None)
