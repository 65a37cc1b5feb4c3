"""The live figure of docs/benchmarks.md: AG News tasks, labelled by two scripts in a real Label Studio."""

import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import batched
from pathlib import Path

import httpx
import numpy as np

from backend.dataset_io import read_examples
from benchmarks.harness import Cases, Result, run_benchmark
from tests.live.label_studio_api import Project, User, build_label_config, get_choice
from tests.live.processes import Server
from tests.live.services import prepare_label_studio_venv, start_label_studio

# The conditions that docs/benchmarks.md reports.
TASK_COUNT = 5000
LABEL_COUNT = 130
ANNOTATOR_COUNT = 2
TEST_SIZE = 1000
READING_SECONDS = 6
# /predict waits at most 80 seconds for the embeddings of one request.
PREDICTION_BATCH_SIZE = 100
PREDICTION_TIMEOUT_SECONDS = 100
RETRY_DELAY_SECONDS = 1


def annotate_project(project: Project, label_by_text: Mapping[str, str]) -> float:
    """Give `LABEL_COUNT` labels, and return the fraction of their tasks that came from labelloop's queue."""
    # On SQLite, two simultaneous requests can receive the same task.
    next_task_lock = threading.Lock()

    def run_annotator(annotator_index: int) -> list[bool]:
        annotator = User.create_account(project.owner.url, f"annotator{annotator_index}@example.com")
        was_queued = []
        for _ in range(LABEL_COUNT // ANNOTATOR_COUNT):
            with next_task_lock:
                task = annotator.get_next_task(project)
            was_queued.append(bool(task["predictions"]))
            time.sleep(READING_SECONDS)
            annotator.submit_annotation(task, label_by_text[task["data"]["item"]])
        return was_queued

    with ThreadPoolExecutor(ANNOTATOR_COUNT) as executor:
        return float(np.mean(list(executor.map(run_annotator, range(ANNOTATOR_COUNT)))))


def predict_labels(server: Server, project: Project, texts: Sequence[str]) -> list[str]:
    """Return the class that /predict gives for each of `texts`, whatever its probability."""
    setup_body = {"project": str(project.id), "extra_params": {"min_probability": 0}}
    httpx.post(f"{server.url}/setup", json=setup_body).raise_for_status()
    labels = []
    for batch in batched(texts, PREDICTION_BATCH_SIZE, strict=False):
        body = {"project": project.id, "tasks": [{"data": {"item": text}} for text in batch]}
        send_request = partial(httpx.post, f"{server.url}/predict", json=body, timeout=PREDICTION_TIMEOUT_SECONDS)
        while not all(results := send_request().json()["results"]):
            time.sleep(RETRY_DELAY_SECONDS)
        labels += [get_choice(predictions[0]) for predictions in results]
    return labels


def measure_live_accuracy(data_directory: Path) -> Result:
    pool, test = (read_examples(data_directory / "ag_news" / f"{split}.jsonl.gz") for split in ("pool", "test"))
    label_by_text = dict(zip(pool.items[:TASK_COUNT], pool.labels[:TASK_COUNT], strict=True))
    with (
        tempfile.TemporaryDirectory() as temporary_directory,
        start_label_studio(prepare_label_studio_venv(), Path(temporary_directory, "label-studio")) as owner,
    ):
        project = Project(owner, label_by_text, build_label_config(sorted(set(label_by_text.values()))))
        personal_token = owner.call_api("POST", "/api/token/")["token"]
        with Server(Path(temporary_directory), owner.url, personal_token, "--project", project.id) as server:
            server.wait_for_status(
                project, lambda status: status.get("queue") and project.get_settings()["model_version"]
            )
            queued_fraction = annotate_project(project, label_by_text)
            run_count = server.wait_for_status(project, model_labels=LABEL_COUNT)["deep"]["runs"]
            server.wait_for_status(project, lambda status: not status["deep"]["running"])
            predicted_labels = predict_labels(server, project, test.items[:TEST_SIZE])
            return {
                "accuracy": float(np.mean(np.array(predicted_labels) == test.labels[:TEST_SIZE])),
                "fine_tuning_run_count": run_count,
                "fine_tuned_share": server.get_status(project)["deep"]["share"],
                "queued_fraction": queued_fraction,
            }


def create_cases(data_directory: Path) -> Cases:
    return {"live.ag_news.0": partial(measure_live_accuracy, data_directory)}


if __name__ == "__main__":
    run_benchmark(__doc__, create_cases)
