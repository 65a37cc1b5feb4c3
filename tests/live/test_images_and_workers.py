"""Image projects, and text and image fine-tuning on an RQ worker."""

import contextlib
import io

import pytest
from PIL import Image

from tests.live import internals
from tests.live.label_studio_api import QUEUE_MODEL_VERSION, Project, build_label_config, get_choice
from tests.live.processes import Server, start_labelloop
from tests.live.sample_data import LABEL_BY_TEXT, SMALL_ENCODER
from tests.live.utils import wait_until

DIGIT_CLASSES = ("0", "1", "2")
DIGIT_IMAGES = [(pixels, digit) for pixels, digit in internals.load_digit_images() if digit in DIGIT_CLASSES][:90]


def encode_png(pixels):
    buffer = io.BytesIO()
    Image.fromarray(pixels).resize((32, 32), Image.Resampling.BICUBIC).save(buffer, "PNG")
    return buffer.getvalue()


@pytest.fixture
def image_project(owner, local_files_root):
    """A project with 30 uploads, 60 local files and one corrupt local file. Each file name ends in its class."""
    project = Project(owner, [], build_label_config(DIGIT_CLASSES, "Image"))
    for index, (pixels, digit) in enumerate(DIGIT_IMAGES[:30]):
        upload = (f"{index}-{digit}.png", encode_png(pixels))
        owner.call_api("POST", f"{project.api_path}import", files={"file": upload})
    image_directory = local_files_root / str(project.id)
    image_directory.mkdir()
    for index, (pixels, digit) in enumerate(DIGIT_IMAGES[30:]):
        (image_directory / f"{index}-{digit}.png").write_bytes(encode_png(pixels))
    (image_directory / "corrupt-0.png").write_text("not a picture")
    storage_settings = {"project": project.id, "path": str(image_directory), "use_blob_urls": True}
    storage = owner.call_api("POST", "/api/storages/localfiles/", storage_settings)
    owner.call_api("POST", f"/api/storages/localfiles/{storage['id']}/sync")
    return project


def get_true_digit(task):
    image_url = next(iter(task["data"].values()))
    return image_url.removesuffix(".png")[-1]


def test_uploaded_and_local_images_are_ordered_and_pre_annotated(
    tmp_path, owner, annotators, image_project, local_files_root
):
    with Server(tmp_path, owner.url, owner.token, "--project", image_project.id, "--model", "linear") as server:
        server.wait_for_queue(image_project, tasks=91, unreadable=1)
        (failure,) = server.get_status(image_project)["unreadable_tasks"]
        assert "not an image" in failure["cause"]
        assert f"task {failure['task']}" in server.run_command("status")
        (local_files_root / str(image_project.id) / "corrupt-0.png").write_bytes(encode_png(DIGIT_IMAGES[0][0]))
        server.wait_for_status(image_project, unreadable=0, embedded=91, error=None)
        for label_count in range(12):
            server.wait_for_status(image_project, model_labels=label_count)
            queue_head = image_project.get_queue()[0]
            task = annotators[0].get_next_task(image_project)
            assert (task["id"], task["predictions"][0]["model_version"]) == (queue_head["id"], QUEUE_MODEL_VERSION)
            annotators[0].submit_annotation(task, get_true_digit(queue_head))

        def compute_queue_accuracy(url_prefix):
            tasks = [task for task in image_project.get_queue() if url_prefix in str(task["data"])]
            return sum(get_choice(task["queue_prediction"]) == get_true_digit(task) for task in tasks) / len(tasks)

        wait_until(lambda: all(compute_queue_accuracy(path) > 0.75 for path in ("/data/upload/", "/data/local-files/")))


def test_rq_worker_runs_setfit_with_hast_and_lenet_with_fixmatch(tmp_path, owner, image_project, redis_server):
    text_project = Project(owner, list(LABEL_BY_TEXT)[:120])
    owner.annotate_tasks(text_project.get_tasks()[:30])
    for task in image_project.get_tasks()[:30]:
        owner.submit_annotation(task, get_true_digit(task))
    with contextlib.ExitStack() as stack:
        server = Server(tmp_path, owner.url, owner.token, "--project", image_project.id, REDIS_URL=redis_server.url)
        stack.enter_context(server)
        text_project.connect_ml_backend(server, extra_params={"encoder": SMALL_ENCODER})
        status = server.wait_for_status(text_project, lambda status: status.get("error"))
        assert "Start `labelloop worker`" in status["error"]

        def wait_for_fine_tuning(project):
            status = server.wait_for_status(project, lambda status: status.get("deep", {}).get("runs"), error=None)
            return status["deep"]["last"]

        stack.enter_context(start_labelloop(tmp_path / "worker.log", "worker", REDIS_URL=redis_server.url))
        text_run, image_run = wait_for_fine_tuning(text_project), wait_for_fine_tuning(image_project)
        assert (text_run["model"], text_run["self_training"]) == ("setfit", "hast")
        assert text_run["pseudo_labels"] > 0
        assert (image_run["model"], image_run["self_training"]) == ("lenet", "fixmatch")
        assert image_run["accepted_share"] > 0.5
        assert image_run["class_entropy"] > 0.9
        assert "of the pseudo-labels accepted" in server.run_command("status")
        server.wait_for_status(text_project, lambda status: f"run {text_run['run']}" in status["model"])
    assert "fine-tuning finished" in server.read_log()
