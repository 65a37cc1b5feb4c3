"""The operations through which the web server reaches the projects' threads."""

import contextlib
import threading
from collections.abc import Sequence

import structlog

from backend.annotation_types.registry import parse_label_config
from backend.domain.status import ProjectState
from backend.domain.tasks import Task
from backend.label_studio.config_parser import LabelConfigError
from backend.orchestration.prediction_service import PreAnnotation, PredictionRequest
from backend.orchestration.server_context import ServerContext
from backend.orchestration.supervisor import Supervisor

# Label Studio gives /predict 100 seconds. An annotator who opens one task should not wait that long.
PREDICT_BASE_TIMEOUT_SECONDS = 15
PREDICT_TIMEOUT_SECONDS_PER_TASK = 0.2
MAX_PREDICT_TIMEOUT_SECONDS = 80
# The project's thread replies at the deadline, unless it is in a long step.
REPLY_GRACE_SECONDS = 3
# Half of the web server's threads. The rest stay free for health checks and webhooks.
MAX_WAITING_REQUEST_COUNT = 8
ADMISSION_TIMEOUT_SECONDS = 0.05

log = structlog.get_logger()


class ProjectManager:
    """All projects of a server. Every method is thread-safe."""

    def __init__(self, context: ServerContext) -> None:
        self.context = context
        self.supervisor = Supervisor(context)
        self._database = context.database
        self._waiting_requests = threading.Semaphore(MAX_WAITING_REQUEST_COUNT)

    def attach_learnable_projects(self) -> None:
        """Attach each project in Label Studio that is new and has something to learn."""
        known_ids = {project.id for project in self._database.list_projects()}
        for listing in self.context.client.list_projects():
            if listing.id not in known_ids:
                with contextlib.suppress(LabelConfigError):
                    parse_label_config(listing.label_config)
                    self._database.add_project(listing.id)

    def handle_setup(self, project_id: int, created_at: int | None, extra_params: str | None) -> None:
        """Attach a project and store its extra parameters. /setup is called routinely, so it resumes nothing."""
        project = self._database.get_project(project_id)
        if not project:
            self._database.add_project(project_id, created_at)
        elif created_at is not None and project.created_at != created_at:
            if project.synced_at is not None:
                log.warning("setup ignored: it came from another Label Studio", project=project_id)
                return
            self._database.update_project(project_id, if_state=ProjectState.ACTIVE, created_at=created_at)
        if not project or project.extra_params != extra_params:
            self._database.update_project(project_id, extra_params=extra_params)
            self.wake(project_id)

    def wake(self, project_id: int) -> None:
        """Make a project's thread check its settings now, because a user has changed or requested something."""
        if thread := self.supervisor.get_thread(project_id):
            thread.loop.poll_scheduler.request_settings_check()
            thread.wake()

    def handle_webhook(self, project_id: int, settings_changed: bool) -> None:
        """Schedule a sync. Polling alone would find the same changes."""
        if thread := self.supervisor.get_thread(project_id):
            thread.loop.poll_scheduler.record_webhook(settings_changed)
            thread.wake()

    def predict(self, project_id: int, tasks: Sequence[Task]) -> list[PreAnnotation | None]:
        """Return the pre-annotation of each task, or None where there is none in time."""
        thread = self.supervisor.get_thread(project_id)
        if thread and tasks and self._waiting_requests.acquire(timeout=ADMISSION_TIMEOUT_SECONDS):
            timeout = PREDICT_BASE_TIMEOUT_SECONDS + PREDICT_TIMEOUT_SECONDS_PER_TASK * len(tasks)
            timeout = min(MAX_PREDICT_TIMEOUT_SECONDS, timeout)
            request = PredictionRequest(tasks, self.context.clock.monotonic() + timeout)
            try:
                thread.loop.enqueue_request(request)
                thread.wake()
                with contextlib.suppress(TimeoutError):
                    return request.reply.result(timeout + REPLY_GRACE_SECONDS)
            finally:
                self._waiting_requests.release()
        return [None] * len(tasks)
