"""What the labelling screen displays of imported predictions, defaults and suggestions, and what the status counts."""

from playwright.sync_api import expect

from tests.live.label_studio_api import Project, build_label_config, get_choice, open_project_in_browser
from tests.live.sample_data import CLASS_NAMES, LABEL_BY_TEXT
from tests.live.utils import wait_until

OTHER_TAGS = (
    '<Labels name="entity" toName="item"><Label value="Thing"/></Labels>'
    '<Choices name="usable" toName="item"><Choice value="Usable" selected="true"/><Choice value="Junk"/></Choices>'
)
LABEL_COUNT = 12


def build_imported_prediction(text, end):
    span = {"start": 0, "end": end, "text": text[:end], "labels": ["Thing"]}
    item = {"id": "span", "from_name": "entity", "to_name": "item", "type": "labels", "value": span}
    return {"model_version": "tagger", "result": [item]}


def test_chromium_keeps_imported_spans_and_defaults_and_status_counts_displayed_suggestions(
    server, owner, annotators, page
):
    project = Project(owner, (), build_label_config().replace("</View>", f"{OTHER_TAGS}</View>"))
    texts = list(LABEL_BY_TEXT)[: LABEL_COUNT + 4]
    tasks = [{"data": {"item": text}, "predictions": [build_imported_prediction(text, 2)]} for text in texts]
    owner.call_api("POST", f"{project.api_path}import", tasks)
    owner.annotate_tasks(project.get_tasks()[:LABEL_COUNT])
    project.connect_ml_backend(server, extra_params={"model": "linear", "min_probability": 0, "check_share": 0})
    server.wait_for_queue(project, model_labels=LABEL_COUNT)
    wait_until(lambda: all(get_choice(task["queue_prediction"]) in CLASS_NAMES for task in project.get_queue()))

    open_project_in_browser(page, project)

    def open_next_task(button_name):
        """Press a button, and return the task that is then displayed, with its pre-selected class."""
        with page.expect_response(lambda response: "id=next_task" in response.url) as response_info:
            page.get_by_role("button", name=button_name).first.click()
        task = response_info.value.json()
        expect(page.get_by_text(task["data"]["item"][2:]).first).to_be_visible()
        expect(page.locator(f'input[name="{get_choice(task["predictions"][0])}"]')).to_be_checked()
        return task, get_choice(task["predictions"][0])

    kept_task, kept_class = open_next_task("Label All Tasks")
    _, suggested_class = open_next_task("Submit")
    page.locator(f'input[name="{next(name for name in CLASS_NAMES if name != suggested_class)}"]').click()
    open_next_task("Submit")

    (annotation,) = next(task for task in project.get_tasks() if task["id"] == kept_task["id"])["annotations"]
    assert {item["from_name"]: item["value"] for item in annotation["result"]} == {
        "label": {"choices": [kept_class]},
        "usable": {"choices": ["Usable"]},
        "entity": build_imported_prediction(kept_task["data"]["item"], 2)["result"][0]["value"],
    }
    acceptance = server.wait_for_status(project, model_labels=LABEL_COUNT + 2)["agreement"]["with_suggestion"]
    assert (acceptance["value"], acceptance["n"]) == (0.5, 2)
