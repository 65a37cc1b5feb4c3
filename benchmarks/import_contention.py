"""Measure the share of imports whose annotations Label Studio drops on SQLite, with and without labelloop.

An import's transaction reads before it writes. If another connection holds the write lock at its first INSERT, SQLite
fails it at once instead of waiting. Label Studio retries after 3 s, but the first attempt has already removed the
annotations from the parsed tasks, so it stores the tasks alone and answers 201 with an `annotation_count` of 0.

A scripted annotator labels throughout. There are two import patterns:

- chunked: consecutive requests into the annotated project, as an upload script sends them.
- single: requests at random moments that labelloop cannot anticipate. They go to a project that it does not follow,
  so that one import does not suspend its writes for the next. SQLite has one write lock for all projects.
"""

import argparse
import contextlib
import itertools
import random
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.live.label_studio_api import Project, User, build_result
from tests.live.processes import Server
from tests.live.sample_data import LABEL_BY_TEXT, LINEAR_MODEL_OPTIONS
from tests.live.services import prepare_label_studio_venv, start_label_studio

# These values are design choices. Four measurements and the start-up take about three minutes.
DEFAULT_DURATION_SECONDS = 25
TASKS_PER_IMPORT = 10
ANNOTATION_INTERVAL_SECONDS = 1.0
MAX_IMPORT_INTERVAL_SECONDS = {"chunked": 0.0, "single": 0.5}
# Precedes the serial number that makes each imported text distinct.
SUFFIX_SEPARATOR = " // "


def annotate_until_deadline(annotator: User, project: Project, deadline: float) -> Counter[str]:
    """Label the next task at every interval. Return the counts of "submitted" and "failed" attempts."""
    outcomes: Counter[str] = Counter()
    while time.monotonic() < deadline:
        time.sleep(ANNOTATION_INTERVAL_SECONDS)
        try:
            task = annotator.get_next_task(project)
            # An imported task that has lost its annotation is served too.
            annotator.submit_annotation(task, LABEL_BY_TEXT[task["data"]["item"].partition(SUFFIX_SEPARATOR)[0]])
        except AssertionError:
            outcomes["failed"] += 1
        else:
            outcomes["submitted"] += 1
    return outcomes


def import_annotated_tasks(project: Project, examples: Iterator[tuple[str, str]]) -> str:
    """Import `TASKS_PER_IMPORT` of `examples` with one annotation each. Return "complete", "lost" or "failed"."""
    tasks = [
        {"data": {"item": text}, "annotations": [{"result": build_result(label)}]}
        for text, label in itertools.islice(examples, TASKS_PER_IMPORT)
    ]
    response = project.owner.http_client.post(f"{project.api_path}import", json=tasks)
    if not response.is_success:
        return "failed"
    return "complete" if response.json()["annotation_count"] == len(tasks) else "lost"


def measure_imports(annotator: User, project: Project, pattern: str, duration_seconds: float) -> str:
    """Import in `pattern` while `annotator` labels `project`, and return a summary of the outcomes."""
    target_project = project if pattern == "chunked" else Project(project.owner, items=())
    numbered_examples = enumerate(itertools.cycle(LABEL_BY_TEXT.items()))
    examples = ((f"{text}{SUFFIX_SEPARATOR}{index}", label) for index, (text, label) in numbered_examples)
    rng, deadline = random.Random(0), time.monotonic() + duration_seconds
    imports: Counter[str] = Counter()
    with ThreadPoolExecutor(1) as executor:
        # Label Studio doubles its delay at each retry, so the annotator must stop on time for the last import to end.
        annotation_future = executor.submit(annotate_until_deadline, annotator, project, deadline)
        while time.monotonic() < deadline:
            time.sleep(rng.uniform(0, MAX_IMPORT_INTERVAL_SECONDS[pattern]))
            imports[import_annotated_tasks(target_project, examples)] += 1
    annotations = annotation_future.result()
    return (
        f"{imports['lost']} of {imports.total()} imports lost annotations ({imports['lost'] / imports.total():.1%}), "
        f"{imports['failed']} failed; {annotations['failed']} of {annotations.total()} annotation attempts failed"
    )


@contextlib.contextmanager
def follow_project(project: Project, base_directory: Path) -> Iterator[None]:
    """Run labelloop on `project`, and enter the block once its queue is published."""
    owner = project.owner
    with Server(base_directory, owner.url, owner.token, "--project", project.id, *LINEAR_MODEL_OPTIONS) as server:
        server.wait_for_queue(project)
        yield


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=float, default=DEFAULT_DURATION_SECONDS, help="duration of each measurement")
    duration_seconds = parser.parse_args().seconds
    with (
        tempfile.TemporaryDirectory() as directory,
        start_label_studio(prepare_label_studio_venv(), Path(directory, "label-studio")) as owner,
    ):
        annotator = User.create_account(owner.url, "annotator@example.com")
        for condition in ("without", "with"):
            project = Project(owner)
            with follow_project(project, Path(directory)) if condition == "with" else contextlib.nullcontext():
                # "single" is first, because "chunked" adds labels and may leave labelloop's writes suspended.
                for pattern in ("single", "chunked"):
                    summary = measure_imports(annotator, project, pattern, duration_seconds)
                    print(f"{pattern}, {condition} labelloop: {summary}", flush=True)


if __name__ == "__main__":
    main()
