"""Label Studio serves tasks to annotators in labelloop's order, with pre-annotations."""

from collections import Counter

from playwright.sync_api import expect

from tests.live.label_studio_api import QUEUE_MODEL_VERSION, Project, get_choice, open_project_in_browser
from tests.live.processes import Server
from tests.live.sample_data import LABEL_BY_TEXT
from tests.live.utils import wait_until

# The number of tasks that each round moves to the front of the queue.
HEAD_SIZE = 10
TEXTS = list(LABEL_BY_TEXT)[:150]


def annotate_in_batches(server, project, annotators, batch_count):
    """In each batch, all annotators fetch a task before any of them submits."""
    head_scores = set()
    for batch_index in range(batch_count):
        server.wait_for_queue(project, model_labels=batch_index * len(annotators))
        queue = project.get_queue()
        tasks = [annotator.get_next_task(project) for annotator in annotators]
        assert [task["id"] for task in tasks] == [task["id"] for task in queue[: len(tasks)]]
        head_scores.add(queue[0]["queue_prediction"]["score"])
        for annotator, task in zip(annotators, tasks, strict=True):
            (prediction,) = task["predictions"]
            assert prediction["model_version"] == QUEUE_MODEL_VERSION
            annotation = annotator.submit_annotation(task, LABEL_BY_TEXT[task["data"]["item"]])
            assert annotation["parent_prediction"] == prediction["id"]
    assert len(head_scores) == batch_count, "the head of the queue must have a new score in each batch"


def is_queue_accurate(project):
    """Return whether more than 80% of the queue behind its head has the correct pre-annotation.

    The head holds the least confident predictions, and the calibration withholds most of them.
    """
    queue = project.get_queue()[HEAD_SIZE:]
    assert all(0.75 <= item["score"] <= 1 for task in queue for item in task["queue_prediction"]["result"])
    correct_count = sum(get_choice(task["queue_prediction"]) == LABEL_BY_TEXT[task["data"]["item"]] for task in queue)
    return correct_count > 0.8 * len(queue)


def test_queue_is_served_in_order_through_an_ml_backend(server, owner, annotators):
    project = Project(owner, TEXTS)
    project.connect_ml_backend(server, extra_params={"model": "linear"})
    annotate_in_batches(server, project, annotators[:2], batch_count=20)
    assert wait_until(lambda: is_queue_accurate(project))


def test_queue_is_served_by_polling_with_a_personal_token_and_default_settings(
    tmp_path, owner, annotators, personal_token
):
    project = Project(owner, TEXTS)
    with Server(tmp_path, owner.url, personal_token, "--project", project.id) as server:
        annotate_in_batches(server, project, annotators[:2], batch_count=14)
        owner.annotate_next_tasks(project, 2)
        last_run = server.wait_for_status(project, lambda status: status["deep"]["runs"], error=None)["deep"]["last"]
        assert (last_run["model"], last_run["self_training"], last_run["labels"]) == ("setfit", "hast", 30)
        assert wait_until(lambda: is_queue_accurate(project))
    assert not owner.call_api("GET", "/api/ml/", params={"project": project.id})
    log = server.read_log()
    assert "queue published" in log
    assert not any(secret in log for secret in [personal_token, "Bearer", *TEXTS])

    # After a restart, the first round uses the stored embeddings and the fine-tuned encoder.
    with server:
        status = server.wait_for_status(project, lambda status: ", run " in (status["model"] or ""), rounds=1)
        assert status["deep"]["runs"] == 1
        assert status["embedded"] == len(TEXTS)


def test_annotators_get_distinct_tasks_and_a_locked_task_stays_submittable(server, owner, annotators):
    project = Project(owner, TEXTS[:40])
    project.connect_ml_backend(server, extra_params={"model": "linear"})
    server.wait_for_queue(project)
    locked_task, second_task, third_task = [annotator.get_next_task(project) for annotator in annotators]
    assert len({locked_task["id"], second_task["id"], third_task["id"]}) == 3
    annotators[2].annotate_tasks([third_task])
    for label_count in range(2, 40):
        task = annotators[1].get_next_task(project)
        assert task["predictions"], "every served task must come from the queue"
        annotators[1].annotate_tasks([task])
        server.wait_for_status(project, model_labels=label_count)
    annotators[0].annotate_tasks([locked_task])
    server.wait_for_status(project, labels=40, queue=0, error=None)
    assert all(len(task["predictions"]) == 1 for task in project.get_tasks())


def test_duplicates_are_queued_once_and_appended_pre_annotated_when_one_is_labelled(server, owner):
    project = Project(owner, TEXTS[:15] * 20)
    project.connect_ml_backend(server)
    server.wait_for_queue(project, tasks=300, distinct=15)
    # Duplicates come after the distinct tasks, and only fill the queue up to 100.
    wait_until(lambda: len(project.get_queue()) == 100)
    assert Counter(task["data"]["item"] for task in project.get_queue()[:15]) == Counter(TEXTS[:15])
    annotated_task = owner.get_next_task(project)
    annotated_text = annotated_task["data"]["item"]
    owner.submit_annotation(annotated_task, "returns")
    server.wait_for_status(project, model_labels=1)
    queue = project.get_queue()
    assert {task["data"]["item"] for task in queue[:14]} == set(TEXTS[:15]) - {annotated_text}
    skipped_task = owner.get_next_task(project)
    owner.submit_annotation(skipped_task, "returns", was_cancelled=True)
    wait_until(lambda: skipped_task["data"] not in [task["data"] for task in project.get_queue()[:13]])

    def get_duplicate_choices():
        return {
            get_choice(task["queue_prediction"])
            for task in project.get_queue()
            if task["data"]["item"] == annotated_text
        }

    wait_until(lambda: get_duplicate_choices() == {"returns"})


def test_label_all_tasks_in_chromium_shows_and_submits_the_pre_annotation(server, owner, annotators, page):
    project = Project(owner, TEXTS)
    owner.annotate_tasks(project.get_tasks()[:40])
    project.connect_ml_backend(server, extra_params={"model": "linear", "min_probability": 0})
    server.wait_for_queue(project, model_labels=40)

    def get_queue_head_if_pre_annotated():
        task = project.get_queue()[0]
        return get_choice(task["queue_prediction"]) and task

    queue_head = wait_until(get_queue_head_if_pre_annotated)
    prediction = queue_head["queue_prediction"]

    open_project_in_browser(page, project)
    page.get_by_role("button", name="Label All Tasks").click()
    expect(page.get_by_text(queue_head["data"]["item"])).to_be_visible()
    expect(page.locator(f'input[name="{get_choice(prediction)}"]')).to_be_checked()

    def is_submit_response(response):
        return "/annotations" in response.url and response.request.method == "POST"

    # Another annotator causes a new round while the browser displays the task.
    annotators[1].annotate_next_tasks(project)
    server.wait_for_status(project, model_labels=41)
    with page.expect_response(is_submit_response) as response_info:
        page.get_by_role("button", name="Submit").first.click()
    response = response_info.value
    assert response.ok
    assert response.json()["parent_prediction"] == prediction["id"]
    assert get_choice(response.json()) == get_choice(prediction)
    server.wait_for_status(project, model_labels=42)
