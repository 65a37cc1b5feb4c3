"""1,000 labels from five annotators in two projects, while processes are killed at random."""

import contextlib
import itertools
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait

import psutil

from tests.live.label_studio_api import Project, User
from tests.live.processes import Server, find_worker_processes, start_labelloop
from tests.live.sample_data import LABEL_BY_TEXT, SMALL_ENCODER

LABEL_COUNT = 1000
ANNOTATOR_COUNT = 5
SECONDS_PER_ANNOTATION = 1.5
MEAN_FAULT_INTERVAL_SECONDS = 20


def measure_memory_megabytes(process):
    """Return the total resident set size of `process` and its descendants."""
    root_process = psutil.Process(process.pid)
    process_tree = [root_process, *root_process.children(recursive=True)]
    return round(sum(member.memory_info().rss for member in process_tree) / 1e6)


def test_soak_with_random_faults_loses_no_annotation_and_leaks_no_memory(
    tmp_path, owner, redis_server, measure_recovery
):
    rng = random.Random(0)
    label_by_text = {
        f"{prefix} {text}": label for prefix in ("Hello.", "Hi,", "Dear team,") for text, label in LABEL_BY_TEXT.items()
    }
    projects = [Project(owner, label_by_text), Project(owner, label_by_text)]
    users = [User.create_account(owner.url, f"soak{index}@example.com") for index in range(ANNOTATOR_COUNT)]
    next_task_lock, submitted_ids = threading.Lock(), []

    def run_annotator(user, label_count):
        for project in itertools.islice(itertools.cycle(projects), label_count):
            # On SQLite, Label Studio can give the same task to two concurrent requests.
            with next_task_lock:
                task = user.get_next_task(project)
            time.sleep(SECONDS_PER_ANNOTATION)
            submitted_ids.append(user.submit_annotation(task, label_by_text[task["data"]["item"]])["id"])

    with contextlib.ExitStack() as stack, ThreadPoolExecutor(ANNOTATOR_COUNT) as executor:
        server = stack.enter_context(
            Server(tmp_path, owner.url, owner.token, "--encoder", SMALL_ENCODER, REDIS_URL=redis_server.url)
        )
        worker = stack.enter_context(start_labelloop(tmp_path / "worker.log", "worker", REDIS_URL=redis_server.url))

        def restart_redis():
            redis_server.kill_process()
            redis_server.start_process()

        def kill_random_worker():
            rng.choice(find_worker_processes(worker)).kill()

        def annotate_concurrently(label_count, faults=()):
            """Submit `label_count` annotations while injecting random `faults`. Return the injected faults' names."""
            futures = [executor.submit(run_annotator, user, label_count // ANNOTATOR_COUNT) for user in users]
            fault_names = []
            while wait(futures, rng.uniform(0.5, 1.5) * MEAN_FAULT_INTERVAL_SECONDS).not_done:
                if faults:
                    inject_fault = rng.choice(faults)
                    fault_names.append(inject_fault.__name__)
                    inject_fault()
            for future in futures:
                future.result()
            return fault_names

        def wait_for_all_labels(project):
            server.wait_for_status(
                project, lambda status: status["model_labels"] == project.get_settings()["num_tasks_with_annotations"]
            )

        def is_fine_tuning_idle(status):
            return not status["deep"]["running"] and not status["deep"]["requested"]

        def measure_idle_memory():
            """Return the server's and the worker's memory in MB, after every process has run each kind of job."""
            with measure_recovery():
                for project in projects:
                    wait_for_all_labels(project)
            for index, project in enumerate(projects):
                new_text = f"Where is order {len(submitted_ids)}{index}?"
                project.import_items([new_text])
                label_by_text[new_text] = "delivery"
                server.run_command("train", "--project", project.id)
            for project in projects:
                server.wait_for_status(project, is_fine_tuning_idle, error=None)
                server.wait_for_consistency(project)
            return [measure_memory_megabytes(server.process), measure_memory_megabytes(worker)]

        for project in projects:
            project.connect_ml_backend(server)
            server.wait_for_queue(project)
        annotate_concurrently(100)
        initial_memory = measure_idle_memory()
        faults = (server.kill_and_restart, kill_random_worker, restart_redis, redis_server.client.flushall)
        fault_names = annotate_concurrently(LABEL_COUNT - 400, faults)
        # A restart would hide a memory leak, so no fault is injected during the last 300 labels.
        annotate_concurrently(300)
        final_memory = measure_idle_memory()
    print(f"faults: {fault_names}")
    print(f"MB for the server and the workers: {initial_memory} at 100 labels, and {final_memory} at {LABEL_COUNT}")
    stored_ids = [
        annotation["id"] for project in projects for task in project.get_tasks() for annotation in task["annotations"]
    ]
    assert sorted(submitted_ids) == sorted(stored_ids)
    assert len(submitted_ids) == LABEL_COUNT
    assert sum(final_memory) <= 1.1 * sum(initial_memory)
    assert final_memory[0] <= 1.1 * initial_memory[0]
