"""The loop that follows one project: it polls Label Studio, steps the session, reports, and retries after errors."""

import contextlib
import queue

import structlog

from backend.annotation_types.registry import parse_label_config
from backend.domain.backoff import Backoff
from backend.domain.errors import StorageError, UserError
from backend.domain.options import Options
from backend.domain.project import Project
from backend.domain.status import ConnectionStatus, LoopStatus, ProjectState
from backend.jobs.payload import clear_project_artifacts
from backend.jobs.runner import WorkerStatus
from backend.label_studio.default_result import parse_default_result
from backend.label_studio.errors import NotFoundError
from backend.label_studio.schemas import RemoteProject
from backend.orchestration.attachment import detach_project, detach_without_restore
from backend.orchestration.learning_session import LearningSession
from backend.orchestration.ownership_monitor import OwnershipMonitor
from backend.orchestration.poll_scheduler import PollAction, PollScheduler
from backend.orchestration.prediction_service import PredictionRequest
from backend.orchestration.server_context import ServerContext

# Design choices: the wait between iterations while a job or a read is in progress, and otherwise.
BUSY_WAIT_SECONDS = 0.1
IDLE_WAIT_SECONDS = 0.5
ERROR_BACKOFF = Backoff(initial_seconds=1, max_seconds=15)
# The session answers a request at its deadline, so the loop declines it only after this further time.
DEADLINE_GRACE_SECONDS = 1
# Design choices. A 404 may come from a proxy or a wrong token, so a project that Label Studio does not return is
# only unloaded from memory at first. Its data is deleted after a time in which any outage would have been noticed.
MISSING_PROJECT_UNLOAD_SECONDS = 600
MISSING_PROJECT_RETENTION_DAYS = 30
SECONDS_PER_DAY = 24 * 3600

log = structlog.get_logger()


class ProjectLoop:
    """The logic of a project's thread. Other threads may use only `poll_scheduler` and `enqueue_request`."""

    def __init__(self, project_id: int, context: ServerContext) -> None:
        self._project_id = project_id
        self._context = context
        self._client = context.client
        self._database = context.database
        self._clock = context.clock
        self.poll_scheduler = PollScheduler(context.clock)
        self.has_internal_error = False
        """Whether the latest step failed for a reason other than Label Studio or the project's settings."""
        self._session: LearningSession | None = None
        self._session_inputs: object = None
        self._ownership: OwnershipMonitor | None = None
        self._remote: RemoteProject | None = None
        self._incoming_requests: queue.SimpleQueue[PredictionRequest] = queue.SimpleQueue()
        self._requests: list[PredictionRequest] = []
        self._synced_at = float("-inf")
        self._workers = WorkerStatus({})
        self._error: str | None = None
        self._failure_count = 0
        self._retry_at = float("-inf")

    def enqueue_request(self, request: PredictionRequest) -> None:
        self._incoming_requests.put(request)

    def run_iteration(self) -> float:
        """Do what is due, and return the seconds to wait before the next call."""
        while not self._incoming_requests.empty():
            self._requests.append(self._incoming_requests.get())
        if self._clock.monotonic() >= self._retry_at:
            self._record_outcome(self._try_step())
            self._try_save_status()
        for request in self._requests:
            is_overdue = self._clock.monotonic() > request.deadline + DEADLINE_GRACE_SECONDS
            if not request.reply.done() and (self._error or not self._session or is_overdue):
                request.decline()
        self._requests = [request for request in self._requests if not request.reply.done()]
        if self._error or not self._session:
            return IDLE_WAIT_SECONDS
        wait_seconds = BUSY_WAIT_SECONDS if self._session.is_busy else IDLE_WAIT_SECONDS
        return min(wait_seconds, self.poll_scheduler.get_seconds_until_due())

    def close_session(self) -> None:
        session, self._session, self._ownership = self._session, None, None
        if session:
            session.close()

    def _try_step(self) -> str | None:
        """Run one step, and return its error message, if any."""
        try:
            self._step()
        except StorageError as error:
            message = str(error)
        except UserError as error:
            self.has_internal_error = False
            return str(error)
        except Exception as error:
            message = f"labelloop met an unexpected {type(error).__name__} and is retrying. Its log has the traceback."
            if message != self._error:
                log.exception("step failed")
        else:
            self.has_internal_error = False
            return None
        # The session's state may no longer match what is stored.
        self.has_internal_error = True
        with contextlib.suppress(Exception):
            self.close_session()
        return message

    def _record_outcome(self, error: str | None) -> None:
        if error:
            self._failure_count += 1
            self._retry_at = self._clock.monotonic() + ERROR_BACKOFF.compute_delay(self._failure_count)
            self.poll_scheduler.request_settings_check()
            if self._ownership:
                self._ownership.lease.restart_challenge()
            if error != self._error:
                log.error("project failed", cause=error)
        else:
            self._failure_count = 0
            if self._error:
                log.info("project recovered")
        self._error = error

    def _step(self) -> None:
        project = self._get_project()
        if project.state != ProjectState.ACTIVE:
            self.close_session()
            if project.state == ProjectState.DETACHING:
                detach_project(self._client, self._context.directory, project)
                clear_project_artifacts(self._context.artifact_root, self._project_id)
                log.info("project detached")
            return
        previous_synced_at = self._synced_at
        try:
            self._poll(project)
        except NotFoundError:
            if self._get_project().missing_since is not None:
                raise
            # The settings check finds out whether the whole project is gone.
            self._check_settings(self._get_project())
        if self.poll_scheduler.is_sync_scheduled and self._synced_at == previous_synced_at:
            # A round would be outdated by that sync.
            return
        session, ownership, project = self._session, self._ownership, self._get_project()
        if not session or not ownership or project.state != ProjectState.ACTIVE:
            return
        if ownership.acquire_lease(self._synced_at):
            session.step(project, self._requests)
            ownership.claim_settings(self._get_project())
        else:
            for request in self._requests:
                request.decline()
        if session.synchronizer.has_more_pages:
            session.synchronizer.read_next_page()

    def _poll(self, project: Project) -> None:
        action = self.poll_scheduler.pop_due_action()
        if action is PollAction.CHECK_SETTINGS or not self._session:
            self._check_settings(project)
        elif action is PollAction.SYNC:
            self._sync(self._session)
        elif action is PollAction.POLL:
            self.poll_scheduler.record_summary(self._client.get_project_summary(self._project_id))

    def _sync(self, session: LearningSession) -> None:
        started_at = self._clock.monotonic()
        if session.synchronizer.sync():
            self.poll_scheduler.record_activity()
        self._synced_at = started_at

    def _check_settings(self, project: Project) -> None:
        """Read the project's settings and counts, and open a session for them if there is none that fits."""
        remote = self._remote = self._fetch_remote_project(project)
        self._verify_identity(project, remote)
        config, options = parse_label_config(remote.label_config), self._get_options(project)
        default_result = parse_default_result(remote.label_config or "")
        session_inputs = config, options, project.value_mappings, default_result
        if not self._session or not self._ownership or session_inputs != self._session_inputs:
            self.close_session()
            now = self._client.estimate_server_time()
            first_seen_times = {
                tag.name: project.tag_first_seen_times.get(tag.name, now) for tag in config.control_tags
            }
            self._database.update_project(self._project_id, tag_first_seen_times=first_seen_times)
            self._session = LearningSession(
                self._context, self._get_project(), config.map_values(project.value_mappings), options, default_result
            )
            self._session_inputs = session_inputs
            self._ownership = OwnershipMonitor(self._context, self._project_id, self._session.synchronizer)
            log.info("following project", tags=[tag.name for tag in config.control_tags])
        self._ownership.select_imported_version(self._get_project(), remote)
        self._sync(self._session)
        self._ownership.check_settings(self._get_project(), remote)
        self._workers = self._context.runner.get_worker_status()

    def _fetch_remote_project(self, project: Project) -> RemoteProject:
        try:
            remote = self._client.get_project(self._project_id)
        except NotFoundError as error:
            self._handle_missing_project(project)
            raise NotFoundError(
                f"{error} If it was deleted, run `labelloop detach --project {self._project_id}`; otherwise "
                f"labelloop keeps its data and retries for {MISSING_PROJECT_RETENTION_DAYS} days."
            ) from None
        if project.missing_since is not None:
            self._database.update_project(self._project_id, missing_since=None)
        return remote

    def _handle_missing_project(self, project: Project) -> None:
        if project.missing_since is None:
            self._database.update_project(self._project_id, missing_since=self._clock.time())
            return
        missing_seconds = self._clock.time() - project.missing_since
        if missing_seconds > MISSING_PROJECT_UNLOAD_SECONDS:
            self.close_session()
        if missing_seconds > MISSING_PROJECT_RETENTION_DAYS * SECONDS_PER_DAY:
            reason = (
                f"It was not at {self._client.url} for {MISSING_PROJECT_RETENTION_DAYS} days, so its data was deleted."
            )
            detach_without_restore(self._context.directory, project, reason)
            clear_project_artifacts(self._context.artifact_root, self._project_id)

    def _verify_identity(self, project: Project, remote: RemoteProject) -> None:
        """Raise `UserError` if `remote` is another project with the same id, and record a new one's creation time."""
        if project.created_at == remote.creation_timestamp:
            return
        was_detached_without_restore = project.original_settings and project.synced_at is None
        if project.created_at is not None and not was_detached_without_restore:
            raise UserError(
                f"Project {project.id} at {self._client.url} is not the one that was attached, which belongs to "
                "another Label Studio. Correct LABEL_STUDIO_URL or, to take on this project, run "
                f"`labelloop detach --project {project.id}` and then `labelloop resume --project {project.id}`."
            )
        self._database.update_project(project.id, created_at=remote.creation_timestamp, original_settings=None)

    def _get_options(self, project: Project) -> Options:
        try:
            return self._context.options.apply_extra_params(project.extra_params)
        except UserError:
            if self._client.list_ml_backends(self._project_id):
                raise
        # The ML backend has been deleted, so its invalid extra parameters can no longer be corrected.
        self._database.update_project(self._project_id, extra_params=None)
        return self._context.options

    def _try_save_status(self) -> None:
        try:
            project = self._get_project()
            if (status := self._create_status(project)) != project.status:
                self._database.update_project(self._project_id, status=status)
        except Exception as error:
            log.error("cannot save the status", cause=type(error).__name__)

    def _create_status(self, project: Project) -> LoopStatus:
        """Return the current status. A section that is not known now keeps its stored value."""
        session, stored = self._session, project.status
        connection = stored.connection
        if self._remote and project.state != ProjectState.DETACHED:
            connection = ConnectionStatus(
                title=self._remote.title,
                url=f"{self._context.public_url or self._client.url}/projects/{self._project_id}/data",
                is_pre_labelling_enabled=self._remote.show_collab_predictions,
                worker_counts={str(name): count for name, count in self._workers.counts.items()},
                notes=(*self._ownership.notes, *session.notes) if self._ownership and session else (),
            )
        if not session:
            return LoopStatus(
                error=self._error, connection=connection, progress=stored.progress, quality=stored.quality
            )
        return LoopStatus(
            error=self._error or self._workers.error or session.error,
            connection=connection,
            progress=session.get_progress(),
            quality=session.quality or stored.quality,
        )

    def _get_project(self) -> Project:
        project = self._database.get_project(self._project_id)
        assert project
        return project
