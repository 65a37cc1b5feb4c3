"""labelloop's control of a project: the lease, the settings that it has applied, and users' changes to them."""

import structlog

from backend.domain.project import Project
from backend.domain.status import ProjectState
from backend.label_studio import project_settings
from backend.label_studio.data_manager_view import VIEW_INSTRUCTIONS, ensure_view
from backend.label_studio.errors import LabelStudioError
from backend.label_studio.imported_predictions import resolve_served_version
from backend.label_studio.lease import Lease, LeaseStatus
from backend.label_studio.own_predictions import QUEUE_VERSION
from backend.label_studio.schemas import RemoteProject
from backend.label_studio.webhook import WebhookAuthorizer
from backend.orchestration.attachment import claim_project
from backend.orchestration.server_context import ServerContext
from backend.task_sync.task_synchronizer import TaskSynchronizer

# A design choice: after this many consecutive answers to tasks outside the queue, our order counts as ignored.
MAX_UNQUEUED_ANSWER_COUNT = 10
WAITING_NOTE = "Another labelloop has followed this project. This one takes over in a minute if that one is gone."

log = structlog.get_logger()


class OwnershipMonitor:
    """Decides whether labelloop may write to a project, and pauses the project when it may not."""

    def __init__(self, context: ServerContext, project_id: int, synchronizer: TaskSynchronizer) -> None:
        self._client = context.client
        self._database = context.database
        self._project_id = project_id
        self._synchronizer = synchronizer
        self.lease = Lease(context.client, context.directory.instance_id, synchronizer.predictions, context.clock)
        self._webhooks = (
            WebhookAuthorizer(context.client, project_id, context.webhook_key) if context.webhook_key else None
        )
        self._had_queue_at_start: bool | None = None
        self._lease_status = LeaseStatus.HELD
        self._notes: list[str] = []
        self._resolved_setting: str | None = None

    @property
    def notes(self) -> tuple[str, ...]:
        """The conditions that the status should mention."""
        return (WAITING_NOTE,) if self._lease_status is LeaseStatus.WAITING else tuple(self._notes)

    def select_imported_version(self, project: Project, remote: RemoteProject) -> None:
        """Make the sync keep the predictions that the project would serve under its original model version."""
        setting = project_settings.get_original_settings(project, remote).model_version or ""
        # Resolving a setting makes Label Studio call every ML backend, so it is done once.
        if setting != self._resolved_setting:
            if version := resolve_served_version(self._client, self._project_id, setting):
                self._synchronizer.set_imported_version(version)
            self._resolved_setting = setting

    def check_settings(self, project: Project, remote: RemoteProject) -> None:
        """Compare the project's settings and counts with ours, and act on any difference."""
        count_by_version = self._client.count_predictions_by_version(self._project_id)
        prediction_count = count_by_version.get(QUEUE_VERSION, 0)
        if self._had_queue_at_start is None:
            self._had_queue_at_start = bool(prediction_count)
            # Answers from before this start say nothing about our order.
            self._synchronizer.consecutive_unqueued_count = 0
        if self._lease_status is not LeaseStatus.HELD:
            return
        self._synchronizer.reconcile(remote.task_number or 0, prediction_count)
        self._synchronizer.reconcile_imported(count_by_version.get(self._synchronizer.imported.model_version, 0))
        self._notes = []
        if project.claim_prediction_id is None:
            self._synchronizer.consecutive_unqueued_count = 0
        elif project_settings.was_cleared_by_deletion(self._client, project, remote):
            self._database.update_project(self._project_id, claim_prediction_id=None)
        elif change := project_settings.describe_user_change(project, remote):
            self._pause(f"{change} Run `labelloop resume --project {self._project_id}` to take it back.")
        else:
            try:
                self._check_served_order(project)
                if self._webhooks:
                    self._webhooks.authorize_new_webhooks()
            except LabelStudioError as error:
                self._notes.append(f"labelloop continues without its tab or its webhook's key. {error}")

    def acquire_lease(self, synced_at: float) -> bool:
        """Return whether labelloop may write to the project. `synced_at` is the monotonic time of the last sync."""
        # The holder of an existing queue is known only after all of it has been read.
        if self._had_queue_at_start and not self._synchronizer.has_read_all_tasks:
            return False
        self._lease_status = self.lease.acquire(synced_at)
        if self._lease_status is LeaseStatus.REFUSED:
            self._pause(
                "Another labelloop is following this project. To use this one, stop the other and run "
                f"`labelloop resume --project {self._project_id}`."
            )
        return self._lease_status is LeaseStatus.HELD

    def claim_settings(self, project: Project) -> None:
        """Apply our settings once the queue has an entry, unless they are applied already."""
        if project.state != ProjectState.ACTIVE or project.claim_prediction_id is not None:
            return
        if entry := next(iter(self._synchronizer.predictions.queue_entries.values()), None):
            self.lease.acquire(synced_at=float("-inf"))
            claim_project(self._client, self._database, project, entry.prediction_ids[0])
            log.info("sampling and pre-labelling version set", model_version=QUEUE_VERSION)

    def _check_served_order(self, project: Project) -> None:
        if not project_settings.controls_sampling(project):
            self._notes.append(f"This Label Studio does not accept uncertainty sampling. {VIEW_INSTRUCTIONS}")
        elif self._synchronizer.consecutive_unqueued_count >= MAX_UNQUEUED_ANSWER_COUNT:
            self._notes.append(
                f"The last {MAX_UNQUEUED_ANSWER_COUNT} answers were to tasks outside our queue: either annotators do "
                f'not press "Label All Tasks", or this Label Studio ignores uncertainty sampling. {VIEW_INSTRUCTIONS}'
            )
        if self._notes:
            ensure_view(self._client, self._project_id)

    def _pause(self, reason: str) -> None:
        self._database.update_project(
            self._project_id,
            if_state=ProjectState.ACTIVE,
            state=ProjectState.PAUSED,
            reason=reason,
            claim_prediction_id=None,
        )
        log.warning("project paused", reason=reason)
