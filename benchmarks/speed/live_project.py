"""The Label Studio, the projects and the scripted annotator of the serving benchmarks."""

import atexit
import contextlib
import functools
import json
import random
import tempfile
import time
from datetime import datetime
from itertools import batched
from pathlib import Path

import numpy as np

from backend.dataset_io import read_examples
from backend.label_studio.client import LabelStudioClient
from backend.label_studio.transport import Transport
from benchmarks.speed.timing import REPEAT_COUNT, measure_seconds
from tests.live.label_studio_api import Project, User, build_label_config, build_result
from tests.live.processes import Server
from tests.live.services import prepare_label_studio_venv, start_label_studio
from tests.live.utils import wait_until

# The conditions that docs/speed.md reports: medians of this many annotations, and this many writes as a lower bound.
TIMED_ANNOTATION_COUNT = 21
BASELINE_WRITE_COUNT = 20
# Design choices. The reading time is random, so that submits are not in phase with the server's polling.
MIN_READING_SECONDS = 1
SHORT_READING_SECONDS = 2
# Long enough for the server to continue with the pre-annotations further down the queue.
LONG_READING_SECONDS = 6
TEXT_PREFIX_LENGTH = 70
IMPORT_BATCH_SIZE = 10_000
PUBLISHED_LOG_EVENT = "queue published"

_process_resources = contextlib.ExitStack()
atexit.register(_process_resources.close)


def create_temporary_directory() -> Path:
    """Return a directory that is deleted when the process exits."""
    return Path(_process_resources.enter_context(tempfile.TemporaryDirectory()))


@functools.cache
def get_owner() -> User:
    """Return the owner of a Label Studio that starts on the first call and runs until the process exits."""
    return _process_resources.enter_context(
        start_label_studio(prepare_label_studio_venv(), create_temporary_directory())
    )


def create_server(*arguments: object) -> Server:
    return Server(create_temporary_directory(), get_owner().url, get_owner().token, *arguments)


def generate_short_texts(data_directory: Path, count: int) -> dict[str, str]:
    """Return the labels of `count` prefixes of AG News texts, which a serial number makes distinct."""
    pool = read_examples(data_directory / "ag_news" / "pool.jsonl.gz")
    rows = (index % len(pool.items) for index in range(count))
    return {f"{pool.items[row][:TEXT_PREFIX_LENGTH]} ({index})": pool.labels[row] for index, row in enumerate(rows)}


class BenchmarkProject(Project):
    """A project with `task_count` short texts, of which the first `label_count` are annotated."""

    def __init__(self, data_directory: Path, task_count: int, label_count: int = 0) -> None:
        self.label_by_text = generate_short_texts(data_directory, task_count)
        super().__init__(get_owner(), [], build_label_config(sorted(set(self.label_by_text.values()))))
        tasks = (
            {"data": {"item": text}, "annotations": [{"result": build_result(label)}] if index < label_count else []}
            for index, (text, label) in enumerate(self.label_by_text.items())
        )
        for batch in batched(tasks, IMPORT_BATCH_SIZE, strict=False):
            self.owner.call_api("POST", f"{self.api_path}import", batch)
        self._label_count = label_count
        self._open_task = None

    def annotate_next_task(self, max_reading_seconds: float = SHORT_READING_SECONDS) -> tuple[float, float]:
        """Read a task, submit it and open the next. Return the submit's Unix time and the duration of both requests."""
        task = self._open_task or self.owner.get_next_task(self)
        time.sleep(random.uniform(MIN_READING_SECONDS, max_reading_seconds))
        submit_time = time.time()
        self.owner.annotate_tasks([task], self.label_by_text)
        self._open_task = self.owner.get_next_task(self)
        self._label_count += 1
        return submit_time, time.time() - submit_time

    def measure_submit_seconds(self) -> float:
        """Return the median time that an annotator waits from a submit to the next task."""
        return np.median([self.annotate_next_task(LONG_READING_SECONDS)[1] for _ in range(TIMED_ANNOTATION_COUNT)])

    def measure_reorder_seconds(self, server: Server) -> float:
        """Return the median time from the start of a submit to the last write of its round."""
        durations = []
        for _ in range(TIMED_ANNOTATION_COUNT):
            submit_time, _ = self.annotate_next_task()
            durations.append(wait_until(lambda: self._find_publication_time(server)) - submit_time)
        return np.median(durations)

    def measure_baseline_write_seconds(self) -> float:
        """Return the median time that Label Studio takes to create `BASELINE_WRITE_COUNT` predictions one by one."""
        client = LabelStudioClient(Transport(self.owner.url, self.owner.token))
        task_ids = [task.id for task in client.get_task_page(self.id, None, 0).tasks[-BASELINE_WRITE_COUNT:]]
        created_ids: list[tuple[int, int]] = []

        def create_predictions() -> None:
            created_ids.extend(
                (task_id, client.create_prediction(task_id, "baseline", (), 0.5)) for task_id in task_ids
            )

        durations = [measure_seconds(create_predictions) for _ in range(REPEAT_COUNT)]
        for task_id, prediction_id in created_ids:
            client.delete_prediction(task_id, prediction_id)
        return np.median(durations)

    def _find_publication_time(self, server: Server) -> float | None:
        """Return the Unix time at which `server` published the queue for the current labels, if it has."""
        records = (json.loads(line) for line in server.read_log().splitlines() if PUBLISHED_LOG_EVENT in line)
        for record in records:
            if (record["project"], record["labels"]) == (self.id, self._label_count):
                return datetime.fromisoformat(record["timestamp"]).timestamp()
        return None
