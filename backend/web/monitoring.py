"""The routes for an operator's tools: readiness, and Prometheus metrics."""

import threading
import time
from collections.abc import Callable, Iterator
from http import HTTPStatus

from flask import Blueprint, Response, g, jsonify, request
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from backend.domain.errors import UserError
from backend.domain.status import ProgressStatus, ProjectState, ProjectStatus
from backend.orchestration.project_manager import ProjectManager
from backend.orchestration.round_runner import ROUND_SECONDS
from backend.orchestration.server_context import ServerContext
from backend.services.status_report import MAX_HEARTBEAT_AGE_SECONDS, get_status

# /ready needs no password, so its result is cached, to keep callers from loading Label Studio through it.
READINESS_CACHE_SECONDS = 5

type ReadGauge = Callable[[ProjectStatus], float | None]


def _from_progress(read: Callable[[ProgressStatus], int]) -> ReadGauge:
    return lambda project: read(project.progress) if project.progress else None


PROJECT_GAUGES: dict[str, tuple[str, ReadGauge]] = {
    "active": ("1 unless the project is paused.", lambda project: project.state == ProjectState.ACTIVE),
    "error": ("1 if the status shows an error.", lambda project: bool(project.error)),
    "tasks": ("The number of tasks.", _from_progress(lambda progress: progress.task_count)),
    "labels": ("The number of distinct labelled tasks.", _from_progress(lambda progress: progress.label_count)),
    "unlearned_labels": (
        "Labels that no round has used yet.",
        _from_progress(lambda progress: progress.label_count - progress.learned_label_count),
    ),
    "unembedded": (
        "Distinct tasks that have no embeddings yet.",
        _from_progress(lambda progress: progress.distinct_count - progress.embedded_count),
    ),
    "unreadable": ("Files that could not be fetched.", _from_progress(lambda progress: progress.unreadable_count)),
    "queue": ("Unanswered tasks in the queue.", _from_progress(lambda progress: progress.queue_length)),
    "deep_runs": ("Completed fine-tuning runs.", _from_progress(lambda progress: progress.fine_tuning.run_count)),
    "accuracy": (
        "The served model's accuracy on the random checks.",
        lambda project: project.quality.accuracy.value if project.quality else None,
    ),
}


class _StatusCollector(Collector):
    def __init__(self, context: ServerContext) -> None:
        self._context = context

    def collect(self) -> Iterator[Metric]:
        projects = [
            each for each in get_status(self._context.directory).projects if each.state != ProjectState.DETACHED
        ]
        for name, (description, read_gauge) in PROJECT_GAUGES.items():
            gauge = GaugeMetricFamily(f"labelloop_project_{name}", description, labels=["project"])
            for project in projects:
                if (value := read_gauge(project)) is not None:
                    gauge.add_metric([str(project.id)], value)
            yield gauge
        workers = GaugeMetricFamily("labelloop_workers", "Live workers.", labels=["jobs"])
        for queue_name, count in self._context.runner.get_worker_status().counts.items():
            workers.add_metric([queue_name], count)
        yield workers


class _ReadinessProbe:
    """Runs the checks that need the network on one thread at a time. Other callers get the previous result."""

    def __init__(self, manager: ProjectManager) -> None:
        self._manager = manager
        self._context = manager.context
        self._lock = threading.Lock()
        self._remote_checks = {"label_studio": False, "workers": False}
        self._expires_at = float("-inf")

    def run_checks(self) -> dict[str, bool]:
        clock, directory = self._context.clock, self._context.directory
        if clock.monotonic() > self._expires_at and self._lock.acquire(blocking=False):
            try:
                has_workers = not self._context.runner.get_worker_status().error
                self._remote_checks = {"label_studio": self._is_token_accepted(), "workers": has_workers}
                self._expires_at = clock.monotonic() + READINESS_CACHE_SECONDS
            finally:
                self._lock.release()
        is_supervised = directory.get_heartbeat_age() <= MAX_HEARTBEAT_AGE_SECONDS
        return {
            **self._remote_checks,
            "disk": not directory.get_disk_error(),
            "projects": is_supervised and self._manager.supervisor.is_healthy,
        }

    def _is_token_accepted(self) -> bool:
        try:
            self._context.client.get_current_user()
        except UserError:
            return False
        return True


def create_monitoring_blueprint(manager: ProjectManager) -> Blueprint:
    """Return the routes. The blueprint also times every request of the application."""
    blueprint, registry, probe = Blueprint("monitoring", __name__), CollectorRegistry(), _ReadinessProbe(manager)
    request_seconds = Histogram("labelloop_request_seconds", "Time to answer.", ["route", "status"], registry=registry)
    for collector in (_StatusCollector(manager.context), ROUND_SECONDS, ProcessCollector(registry=None)):
        registry.register(collector)

    @blueprint.before_app_request
    def start_timer() -> None:
        g.started_at = time.monotonic()

    @blueprint.after_app_request
    def observe_duration(response: Response) -> Response:
        route = request.url_rule.rule if request.url_rule else "other"
        request_seconds.labels(route, response.status_code).observe(time.monotonic() - g.started_at)
        return response

    @blueprint.get("/ready")
    def get_readiness() -> tuple[Response, int]:
        checks = probe.run_checks()
        is_ready = all(checks.values())
        return jsonify(ready=is_ready, checks=checks), HTTPStatus.OK if is_ready else HTTPStatus.SERVICE_UNAVAILABLE

    @blueprint.get("/metrics")
    def get_metrics() -> Response:
        return Response(generate_latest(registry), content_type=CONTENT_TYPE_LATEST)

    return blueprint
