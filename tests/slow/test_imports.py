"""labelloop suspends its writes during an import.

On SQLite, Label Studio drops the annotations of an import that coincides with another write.
`benchmarks/import_contention.py` measures how often that happens.
"""

import itertools
import time

from tests.live.label_studio_api import Project
from tests.live.processes import Server
from tests.live.proxy import FaultProxy
from tests.live.sample_data import LABEL_BY_TEXT, LINEAR_MODEL_OPTIONS
from tests.live.utils import wait_until

TEXTS = list(LABEL_BY_TEXT)[:16]
# Writes resume once no new task has arrived for this long.
WRITE_SUSPENSION_SECONDS = 5
CHUNK_INTERVAL_SECONDS = 1


def test_writes_to_every_project_are_suspended_until_an_import_ends(owner, tmp_path):
    """The only timing assertion is a lower bound, which a slow machine cannot violate."""
    importing_project, other_project = Project(owner, TEXTS), Project(owner, TEXTS)
    project_options = ("--project", importing_project.id, "--project", other_project.id)
    new_texts = (f"Imported message {index}" for index in itertools.count())
    write_times, chunk_times = [], []

    def record_write_time(request, forward):
        if request.method != "GET":
            write_times.append(time.monotonic())
        return forward(request)

    def import_chunk():
        """Import one task, and record a time before and a time after labelloop first sees it."""
        start_time = time.monotonic()
        importing_project.import_items([next(new_texts)])
        server.wait_for_status(importing_project, tasks=len(TEXTS) + len(chunk_times) + 1)
        chunk_times.append((start_time, time.monotonic()))

    def get_scores(project):
        return {task["id"]: task["queue_prediction"]["score"] for task in project.get_queue()}

    with (
        FaultProxy(owner.url) as proxy,
        Server(tmp_path, proxy.url, owner.token, *project_options, *LINEAR_MODEL_OPTIONS) as server,
    ):
        server.wait_for_queue(importing_project)
        server.wait_for_queue(other_project)
        original_scores = get_scores(other_project)
        proxy.fault = record_write_time

        # The new tasks call for writes to one project, and the new labels for writes to the other.
        import_chunk()
        owner.annotate_tasks(other_project.get_tasks()[:4])
        # The import outlasts one suspension, so each chunk has to extend it.
        while time.monotonic() < chunk_times[0][1] + WRITE_SUSPENSION_SECONDS:
            time.sleep(CHUNK_INTERVAL_SECONDS)
            import_chunk()

        wait_until(lambda: len(importing_project.get_queue()) == len(TEXTS) + len(chunk_times))
        wait_until(lambda: get_scores(other_project).items() - original_scores.items())
        server.wait_for_consistency(other_project)

    first_write_time = min(write_times)
    last_chunk_start_time = max(
        (start_time for start_time, seen_time in chunk_times if seen_time < first_write_time), default=chunk_times[0][0]
    )
    assert first_write_time - last_chunk_start_time >= WRITE_SUSPENSION_SECONDS
