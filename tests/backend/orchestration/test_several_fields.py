"""Projects that display several fields or ask follow-up questions, from the label config to the export."""

import csv
import json
from itertools import product

import pytest

from backend.services.finalization import export_project, predict_files
from tests.backend.fakes.label_studio import PROJECT_ID, SEQUENTIAL_SAMPLING
from tests.backend.fakes.sample_data import CLASS_NAMES

TOPICS = ("billing", "shipping", "returns")
TEXT_TAG = '<Text name="text" value="$text"/>'


def build_choices(name, to_name, class_names, attributes=""):
    choices = "".join(f'<Choice value="{class_name}"/>' for class_name in class_names)
    return f'<Choices name="{name}" toName="{to_name}" {attributes}>{choices}</Choices>'


def start_project(server, label_studio, tags, tasks, label_count):
    """Import `tasks`, each its data and its class by tag name, and annotate the first. Return the others by id."""
    label_studio.project["label_config"] = f"<View>{tags}</View>"
    task_ids = label_studio.import_tasks([data for data, _ in tasks])
    for task_id, (_, answers) in zip(task_ids[:label_count], tasks, strict=False):
        result = [
            {"from_name": name, "to_name": "text", "type": "choices", "value": {"choices": [class_name]}}
            for name, class_name in answers.items()
        ]
        label_studio.annotate(task_id, "unused", result=result)
    server.start()
    server.run_for(4)
    return dict(list(zip(task_ids, tasks, strict=True))[label_count:])


def export_labels(server, output_directory):
    """Export the project, and return each task's labels by tag name, without the missing ones."""
    export_project(server.finalization_context, PROJECT_ID, output_directory)
    labels = {}
    for record in map(json.loads, (output_directory / "labels.jsonl").read_text().splitlines()):
        if record["label"] is not None:
            labels.setdefault(record["task"], {})[record["tag"]] = record["label"]
    return labels


def assert_exported_answers(server, output_directory, unlabelled_tasks):
    labels = export_labels(server, output_directory)
    assert {task_id: labels[task_id] for task_id in unlabelled_tasks} == {
        task_id: answers for task_id, (_, answers) in unlabelled_tasks.items()
    }


def test_relation_between_header_and_text_is_learned_and_exported(server, label_studio, tmp_path):
    tasks = [
        ({"query": f"{query} query {n}", "text": f"{page} page {n}"}, {"fit": "yes" if query == page else "no"})
        for n, query, page in product(range(6), TOPICS, TOPICS)
    ]
    tags = '<Header value="Search: $query"/>' + TEXT_TAG + build_choices("fit", "text", ["yes", "no"])
    unlabelled_tasks = start_project(server, label_studio, tags, tasks, label_count=27)

    assert_exported_answers(server, tmp_path / "export", unlabelled_tasks)
    with (tmp_path / "pairs.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("query", "text"), ("returns a", "returns b"), ("returns a", "billing b")])
    predictions = predict_files(tmp_path / "export/model", [tmp_path / "pairs.csv"], (), server.worker)
    assert [(item.source["data"]["text"], prediction.label) for item, prediction in predictions] == [
        ("returns b", "yes"),
        ("billing b", "no"),
    ]


def test_each_tag_follows_its_own_text_even_if_labels_confound_them(server, label_studio, tmp_path):
    pairs = [(name, name) for name in CLASS_NAMES] * 5 + list(product(CLASS_NAMES, repeat=2)) * 5
    tasks = [
        ({"text": f"{left} left {n}", "other": f"{right} right {n}"}, {"left": left, "right": right})
        for n, (left, right) in enumerate(pairs)
    ]
    tags = TEXT_TAG + '<Text name="other" value="$other"/>'
    tags += build_choices("left", "text", CLASS_NAMES) + build_choices("right", "other", CLASS_NAMES)
    assert_exported_answers(server, tmp_path / "export", start_project(server, label_studio, tags, tasks, 10))


@pytest.mark.parametrize("create_note", [lambda n: f"scan_{n}.png", lambda n: "a note" * (n % 3 == 0)])
def test_identifier_or_missing_field_does_not_hide_the_content(server, label_studio, tmp_path, create_note):
    tasks = [
        ({"note": create_note(n), "text": f"{name} message {n}"}, {"topic": name})
        for n, name in enumerate(CLASS_NAMES * 15)
    ]
    tags = '<Text name="note" value="$note"/>' + TEXT_TAG + build_choices("topic", "note", CLASS_NAMES)
    assert_exported_answers(server, tmp_path / "export", start_project(server, label_studio, tags, tasks, 16))


def test_follow_up_is_learned_and_given_only_with_its_parent(server, label_studio, tmp_path):
    answers_by_topic = {
        "billing": {"area": "money"},
        "shipping": {"area": "parcel", "direction": "out"},
        "returns": {"area": "parcel", "direction": "back"},
    }
    tasks = [({"text": f"{topic} message {n}"}, answers_by_topic[topic]) for n, topic in enumerate(TOPICS * 16)]
    condition = 'visibleWhen="choice-selected" whenTagName="area" whenChoiceValue="parcel"'
    tags = TEXT_TAG + build_choices("area", "text", ["money", "parcel"])
    tags += f"<View {condition}>{build_choices('direction', 'text', ['out', 'back'])}</View>"
    unlabelled_tasks = start_project(server, label_studio, tags, tasks, 30)

    assert_exported_answers(server, tmp_path / "export", dict(enumerate(tasks, 1)))
    pre_filled_answers = [
        {item["from_name"]: item["value"]["choices"][0] for item in label_studio.get_pre_annotation(task_id)}
        for task_id in unlabelled_tasks
    ]
    assert any("direction" in answers for answers in pre_filled_answers)
    assert all(answers.get("area") == "parcel" for answers in pre_filled_answers if "direction" in answers)


def test_lone_checkbox_is_learned_from_empty_results(server, label_studio, tmp_path):
    tasks = [
        ({"text": f"{name} message {n}"}, {"flag": "About money"} if name == "billing" else {})
        for n, name in enumerate(CLASS_NAMES * 15)
    ]
    tags = TEXT_TAG + build_choices("flag", "text", ["About money"], 'choice="multiple"')
    start_project(server, label_studio, tags, tasks, 12)

    labels = export_labels(server, tmp_path / "export")
    assert [each["flag"] for each in labels.values()] == [["About money"], []] * 15


@pytest.mark.parametrize(
    ("markup", "expected_cause"),
    [
        ('<iframe src="/{}.pdf"></iframe><a href="/">Open in a new tab</a>', "cannot read a document that HTML embeds"),
        ('<img src="/{}.png"><p>Classify the scan above.</p>', "Every task has the same readable content"),
    ],
)
def test_project_with_nothing_to_read_is_left_alone(server, label_studio, markup, expected_cause):
    tasks = [({"text": markup.format(n)}, {"topic": name}) for n, name in enumerate(CLASS_NAMES * 5)]
    tags = '<HyperText name="text" value="$text"/>' + build_choices("topic", "text", CLASS_NAMES)
    start_project(server, label_studio, tags, tasks, 4)

    assert expected_cause in server.status.error
    assert (label_studio.project["sampling"], label_studio.get_queue()) == (SEQUENTIAL_SAMPLING, [])


def test_status_names_what_is_not_read_or_learned(server, label_studio):
    tasks = [({"text": f"{name} message {n}"}, {"topic": name}) for n, name in enumerate(CLASS_NAMES * 5)]
    tags = TEXT_TAG + '<Audio name="call" value="$call"/><TextArea name="comment" toName="text"/>'
    tags += build_choices("topic", "text", CLASS_NAMES) + build_choices("mood", "call", ["calm", "angry"])
    start_project(server, label_studio, tags, tasks, 4)

    notes = " ".join(server.status.connection.notes)
    assert all(name in notes for name in ("'mood'", "comment", "$call"))


def test_checkbox_left_empty_after_connecting_is_an_answer_before_its_first_use(server, label_studio, tmp_path):
    tasks = [({"text": f"{name} message {n}"}, {"topic": name}) for n, name in enumerate(CLASS_NAMES * 5)]
    tags = TEXT_TAG + build_choices("topic", "text", CLASS_NAMES) + build_choices("flag", "text", ["Urgent"])
    start_project(server, label_studio, tags, tasks, 0)
    answered_ids = label_studio.get_queue()[:4]
    for task_id in answered_ids:
        label_studio.annotate(task_id, updated_by=1, created_at=label_studio.clock.time())
    server.run_for()

    labels = export_labels(server, tmp_path / "export")
    assert [labels[task_id]["flag"] for task_id in answered_ids] == [[]] * 4
    assert [count.label_count for count in server.status.progress.class_counts if count.tag == "flag"] == [0, 4]


def test_outvoted_follow_up_is_not_exported(server, label_studio, tmp_path):
    data = {"text": "billing message"}
    tasks = [(data, {"area": "money"})] * 2 + [(data, {"area": "parcel", "direction": "out"}), (data, {})]
    condition = 'visibleWhen="choice-selected" whenTagName="area" whenChoiceValue="parcel"'
    tags = TEXT_TAG + build_choices("area", "text", ["money", "parcel"])
    (duplicate_id,) = start_project(
        server, label_studio, tags + build_choices("direction", "text", ["out", "back"], condition), tasks, 3
    )

    assert export_labels(server, tmp_path / "export")[duplicate_id] == {"area": "money"}


def test_text_is_learned_without_a_context_image_that_cannot_be_read(server, label_studio, tmp_path):
    tasks = [
        ({"text": f"{name} message {n}", "photo": "data:image/png;base64,AAAA"}, {"topic": name})
        for n, name in enumerate(CLASS_NAMES * 10)
    ]
    tags = TEXT_TAG + '<Image name="photo" value="$photo"/>' + build_choices("topic", "text", CLASS_NAMES)
    unlabelled_tasks = start_project(server, label_studio, tags, tasks, 10)

    assert (server.status.progress.embedded_count, server.status.progress.unreadable_count) == (20, 1)
    assert_exported_answers(server, tmp_path / "export", unlabelled_tasks)
