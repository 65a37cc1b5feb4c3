"""Projects that display several fields are learned, and the editor displays their pre-annotations."""

import base64
import io
from itertools import product

from PIL import Image
from playwright.sync_api import expect

from tests.live.label_studio_api import Project, open_project_in_browser
from tests.live.utils import wait_until

COLOURS = ("red", "blue")
LABEL_COUNT = 40
LABEL_CONFIG = """<View>
  <Image name="photo" value="$photo"/><Text name="caption" value="$caption"/><Text name="other" value="$other"/>
  <Choices name="fit" toName="caption,photo"><Choice value="Matches"/><Choice value="Differs"/></Choices>
  <Pairwise name="better" toName="caption,other"/>
</View>"""


def create_image_uri(colour, height):
    image = Image.new("RGB", (48, 48), "white")
    image.paste(colour, (0, 0, 48, height))
    image.save(buffer := io.BytesIO(), "PNG")
    return f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def create_task(number, image_colour, caption_colour):
    """Return a task's data, and the expected value of each tag."""
    data = {
        "photo": create_image_uri(image_colour, 40 + number % 3),
        "caption": f"A {caption_colour} shape, number {number}",
        "other": "A green shape",
    }
    return data, {
        "fit": {"choices": ["Matches" if image_colour == caption_colour else "Differs"]},
        "better": {"selected": "left" if caption_colour == "red" else "right"},
    }


def build_result(values):
    return [
        {"from_name": "fit", "to_name": "caption", "type": "choices", "value": values["fit"]},
        {"from_name": "better", "to_name": "caption", "type": "pairwise", "value": values["better"]},
    ]


def get_values(result):
    return {item["from_name"]: item["value"] for item in result}


def test_image_with_captions_is_learned_and_submitted_from_the_editor(server, owner, annotators, page):
    tasks = [create_task(*arguments) for arguments in product(range(12), COLOURS, COLOURS)]
    project = Project(owner, [], LABEL_CONFIG)
    rows = [
        {"data": data, "annotations": [{"result": build_result(values)}] * (index < LABEL_COUNT)}
        for index, (data, values) in enumerate(tasks)
    ]
    owner.call_api("POST", f"{project.api_path}import", rows)
    project.connect_ml_backend(server, extra_params={"model": "linear", "check_share": 0})
    server.wait_for_queue(project, model_labels=LABEL_COUNT, distinct=len(tasks), error=None)
    expected_values = {task["id"]: values for task, (_, values) in zip(project.get_tasks(), tasks, strict=True)}

    def is_queue_pre_filled_correctly():
        queue = project.get_queue()
        return all(get_values(task["queue_prediction"]["result"]) == expected_values[task["id"]] for task in queue)

    wait_until(is_queue_pre_filled_correctly, lambda: str([task["queue_prediction"] for task in project.get_queue()]))
    task_id = project.get_queue()[0]["id"]
    open_project_in_browser(page, project)
    page.get_by_role("button", name="Label All Tasks").click()
    expect(page.locator(f'input[name="{expected_values[task_id]["fit"]["choices"][0]}"]')).to_be_checked()
    page.get_by_role("button", name="Submit").first.click()
    (annotation,) = wait_until(lambda: owner.call_api("GET", f"/api/tasks/{task_id}/annotations/"), server.read_log)
    assert get_values(annotation["result"]) == expected_values[task_id]
    server.wait_for_status(project, model_labels=LABEL_COUNT + 1)
