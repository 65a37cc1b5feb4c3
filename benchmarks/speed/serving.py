"""Wall-clock times through a real Label Studio on SQLite. They require an otherwise idle machine."""

import contextlib
import csv
import json
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http import HTTPStatus
from http.client import HTTPConnection
from pathlib import Path

import httpx
import numpy as np
import psutil

from backend.domain.keys import compute_field_key
from backend.domain.status import LoopStatus
from backend.features.encoders import create_encoder_spec
from backend.storage.data_directory import DataDirectory
from backend.storage.embedding_cache import EmbeddingCache
from benchmarks.harness import Cases, Result
from benchmarks.speed.live_project import (
    BenchmarkProject,
    create_server,
    create_temporary_directory,
    generate_short_texts,
)
from benchmarks.speed.scaling import add_synthetic_embeddings
from benchmarks.speed.timing import get_peak_memory_mb, measure_seconds
from tests.live.label_studio_api import QUEUE_MODEL_VERSION
from tests.live.processes import Server, run_labelloop
from tests.live.sample_data import LINEAR_MODEL_OPTIONS, SMALL_ENCODER
from tests.live.utils import wait_until

# The conditions that docs/speed.md reports.
TASK_COUNT = 10_000
LABEL_COUNT = 130
SMALL_PROJECT_TASK_COUNT = 300
SMALL_PROJECT_LABEL_COUNT = 30
CLIENT_COUNT = 20
# Design choices for the load under which the routes are timed.
REQUESTS_PER_CLIENT = 300
CONCURRENT_ANNOTATION_COUNT = 4
TRAIN_REQUEST_INTERVAL_SECONDS = 2
# After this long without a change, a project is polled at the second of its three intervals.
IDLE_DELAY_SECONDS = 125
IDLE_MEASUREMENT_SECONDS = 30


@contextlib.contextmanager
def fine_tune_continuously(server: Server, project: BenchmarkProject) -> Iterator[None]:
    """Keep the server fine-tuning during the block, and wait for the last run after it."""
    stop_event = threading.Event()

    def request_runs() -> None:
        while not stop_event.is_set():
            httpx.post(f"{server.url}/train", json={"project": project.id})
            stop_event.wait(TRAIN_REQUEST_INTERVAL_SECONDS)

    with ThreadPoolExecutor(1) as executor:
        executor.submit(request_runs)
        try:
            server.wait_for_status(project, lambda status: status["deep"]["running"])
            yield
        finally:
            stop_event.set()
    server.wait_for_status(project, lambda status: not (status["deep"]["running"] or status["deep"]["requested"]))


def measure_route_latency(server: Server, project: BenchmarkProject) -> Result:
    """Return the 99th percentile of the latency of /health and /webhook, under `CLIENT_COUNT` concurrent clients."""
    headers = {"Content-Type": "application/json", "Connection": "close"}
    webhook_body = json.dumps({"action": "ANNOTATION_CREATED", "project": {"id": project.id}})

    def send_request(route: str) -> None:
        method, body = ("GET", None) if route == "health" else ("POST", webhook_body)
        with contextlib.closing(HTTPConnection("127.0.0.1", server.port)) as connection:
            connection.request(method, f"/{route}", body, headers)
            assert connection.getresponse().status == HTTPStatus.OK

    def run_client(route: str) -> list[float]:
        return [measure_seconds(partial(send_request, route)) for _ in range(REQUESTS_PER_CLIENT)]

    routes, latencies_by_route = ["health", "webhook"] * (CLIENT_COUNT // 2), defaultdict(list)
    with ThreadPoolExecutor(CLIENT_COUNT) as executor:
        client_latencies = executor.map(run_client, routes)
        for _ in range(CONCURRENT_ANNOTATION_COUNT):
            project.annotate_next_task()
        for route, latencies in zip(routes, client_latencies, strict=True):
            latencies_by_route[route] += latencies
    return {f"{route}_p99_seconds": np.quantile(latencies, 0.99) for route, latencies in latencies_by_route.items()}


def measure_annotation(data_directory: Path) -> Result:
    """Time reordering and submitting. The lower bounds come from an equal project without a backend."""
    project, baseline_project = (BenchmarkProject(data_directory, TASK_COUNT, LABEL_COUNT) for _ in range(2))
    baseline_submit_seconds = baseline_project.measure_submit_seconds()
    baseline_write_seconds = baseline_project.measure_baseline_write_seconds()
    result = {"baseline_submit_seconds": baseline_submit_seconds, "baseline_write_seconds": baseline_write_seconds}
    with create_server("--project", project.id, "--encoder", SMALL_ENCODER) as server:
        server.wait_for_queue(project)
        server.wait_for_status(project, lambda status: status["deep"]["runs"] and not status["deep"]["running"])
        for mode in ("polling", "webhook"):
            if mode == "webhook":
                project.connect_ml_backend(server)
            reorder_seconds = project.measure_reorder_seconds(server)
            with fine_tune_continuously(server, project):
                submit_seconds = project.measure_submit_seconds()
                if mode == "webhook":
                    result |= measure_route_latency(server, project)
            result |= {
                f"{mode}_reorder_seconds": reorder_seconds,
                f"{mode}_reorder_ratio": reorder_seconds / baseline_write_seconds,
                f"{mode}_submit_seconds": submit_seconds,
                f"{mode}_submit_ratio": submit_seconds / baseline_submit_seconds,
            }
    return result


def measure_first_queue(data_directory: Path) -> Result:
    """Time a server with the default encoders, from its start until Label Studio serves its queue."""

    def measure_startup_seconds(task_count: int) -> float:
        project = BenchmarkProject(data_directory, task_count)
        start_time = time.perf_counter()
        with create_server("--project", project.id) as server:
            database = DataDirectory(server.data_directory).database
            wait_until(lambda: (record := database.get_project(project.id)) and record.claim_prediction_id)
            assert project.owner.get_next_task(project)["predictions"][0]["model_version"] == QUEUE_MODEL_VERSION
            return time.perf_counter() - start_time

    small_seconds, large_seconds = measure_startup_seconds(1000), measure_startup_seconds(100_000)
    return {
        "seconds_at_1000": small_seconds,
        "seconds_at_100000": large_seconds,
        "ratio": large_seconds / small_seconds,
    }


def measure_large_project(data_directory: Path, task_count: int) -> Result:
    """Time the sync, a restart and the commands. Most embeddings are synthetic, as embedding is timed separately."""
    project = BenchmarkProject(data_directory, task_count, LABEL_COUNT)
    server = create_server("--project", project.id, *LINEAR_MODEL_OPTIONS)
    with server:
        result = {"sync_seconds": measure_seconds(lambda: server.wait_for_status(project, tasks=task_count))}
        server.wait_for_status(project, lambda status: status["queue"], model_labels=LABEL_COUNT)
    server_data = DataDirectory(server.data_directory)
    _add_missing_embeddings(server_data.get_project_paths(project.id).embedding_cache, project)
    # The stored status of the first run must not satisfy the wait below.
    server_data.database.update_project(project.id, status=LoopStatus())

    start_time = time.perf_counter()
    with server:
        server.wait_for_queue(project, rounds=1)
        result["restart_seconds"] = time.perf_counter() - start_time
        assert not psutil.Process(server.process.pid).children(), "A restart must not start a worker."
        result["reorder_seconds"] = project.measure_reorder_seconds(server)
        result["peak_memory_mb"] = get_peak_memory_mb(server.process.pid)
        dashboard_url = f"{server.url}/projects/{project.id}"
        result["dashboard_seconds"] = measure_seconds(lambda: httpx.get(dashboard_url).raise_for_status())
        arguments_by_command = {
            "status": [],
            "doctor": ["--project", project.id],
            "accept": ["--project", project.id],
            "export": ["--project", project.id, "--output", create_temporary_directory()],
        }
        for command, arguments in arguments_by_command.items():
            result[f"{command}_seconds"] = measure_seconds(partial(server.run_command, command, *arguments))
    return result


def _add_missing_embeddings(cache_path: Path, project: BenchmarkProject) -> None:
    output_names = create_encoder_spec("text", SMALL_ENCODER).output_names
    class_count = len(set(project.label_by_text.values()))
    with contextlib.closing(EmbeddingCache(cache_path)) as cache:
        missing_keys = set(map(compute_field_key, project.label_by_text)) - cache.get_keys(output_names[-1])
        add_synthetic_embeddings(cache, output_names, np.array(list(missing_keys), np.int64), class_count)


def measure_many_projects(data_directory: Path, project_count: int) -> Result:
    projects = [
        BenchmarkProject(data_directory, SMALL_PROJECT_TASK_COUNT, SMALL_PROJECT_LABEL_COUNT)
        for _ in range(project_count)
    ]
    with create_server(*(f"--project={project.id}" for project in projects), *LINEAR_MODEL_OPTIONS) as server:
        start_time = time.perf_counter()
        for project in projects:
            server.wait_for_queue(project, model_labels=SMALL_PROJECT_LABEL_COUNT)
        result = {
            "startup_seconds": time.perf_counter() - start_time,
            "reorder_seconds": projects[0].measure_reorder_seconds(server),
            "peak_memory_mb": get_peak_memory_mb(server.process.pid),
        }
        time.sleep(IDLE_DELAY_SECONDS)
        (label_studio,) = (child for child in psutil.Process().children() if "--internal-host" in child.cmdline())
        return result | {"idle_label_studio_core_fraction": label_studio.cpu_percent(IDLE_MEASUREMENT_SECONDS) / 100}


def measure_simulate(data_directory: Path, row_count: int) -> Result:
    """Time `simulate --model linear` with an empty cache, and then with the embeddings cached."""
    pool_path = create_temporary_directory() / "pool.csv"
    with pool_path.open("w", newline="") as pool_file:
        csv.writer(pool_file).writerows([("text", "label"), *generate_short_texts(data_directory, row_count).items()])
    arguments = ("simulate", pool_path, *LINEAR_MODEL_OPTIONS, "--seeds", 1, "--cache-dir", pool_path.parent)
    return {
        name: measure_seconds(lambda: run_labelloop(*arguments).check_returncode())
        for name in ("uncached_seconds", "cached_seconds")
    }


def create_cases(data_directory: Path) -> Cases:
    cases: Cases = {
        "live.annotating": partial(measure_annotation, data_directory),
        "live.first-queue": partial(measure_first_queue, data_directory),
    }
    for task_count in (1000, 10_000, 100_000):
        cases[f"live.tasks.{task_count}"] = partial(measure_large_project, data_directory, task_count)
    for project_count in (1, 20):
        cases[f"live.projects.{project_count}"] = partial(measure_many_projects, data_directory, project_count)
    for row_count in (1000, 100_000):
        cases[f"simulate.{row_count}"] = partial(measure_simulate, data_directory, row_count)
    return cases
