"""A labelloop server without threads or sockets, whose project loop a test advances by hand."""

import uuid

from backend.domain.options import Options
from backend.finalization.project_snapshot import FinalizationContext
from backend.jobs.payload import remove_artifacts
from backend.label_studio.media_fetcher import MediaFetcher
from backend.orchestration.project_loop import ProjectLoop
from backend.orchestration.server_context import ServerContext
from backend.services.status_report import get_status
from backend.storage.data_directory import DataDirectory
from backend.task_sync.import_monitor import ImportMonitor
from tests.backend.fakes.label_studio import PROJECT_ID
from tests.backend.fakes.worker import FakeWorker

ENCODER_NAME = "synthetic/encoder"
# The shortest poll interval.
STEP_SECONDS = 0.25


class ManualServer:
    """The real orchestration code and data directory, with a fake Label Studio, worker and clock."""

    def __init__(self, label_studio, data_path):
        self.label_studio = label_studio
        self.clock = label_studio.clock
        self.client = label_studio.create_client()
        self.worker = FakeWorker()
        self.directory = DataDirectory(data_path)
        self.database = self.directory.database
        self.database.add_project(PROJECT_ID)
        self.paths = self.directory.get_project_paths(PROJECT_ID)
        self.artifact_root = f"memory://{uuid.uuid4().hex}"
        self.options = Options(encoder=ENCODER_NAME, model="linear", check_share=0)
        self._media_fetcher = MediaFetcher(self.client.url, self.client.transport.get_authorization)
        self.finalization_context = FinalizationContext(self.client, self.directory, self._media_fetcher, self.worker)
        self.loop = None

    @property
    def project(self):
        return self.database.get_project(PROJECT_ID)

    @property
    def status(self):
        (status,) = get_status(self.directory).projects
        return status

    def create_context(self):
        return ServerContext(
            client=self.client,
            media_fetcher=self._media_fetcher,
            directory=self.directory,
            runner=self.worker,
            artifact_root=self.artifact_root,
            options=self.options,
            clock=self.clock,
            import_monitor=ImportMonitor(self.clock),
            media_cache_bytes=10**6,
        )

    def start(self, **option_values):
        """Start or restart the loop with changed options, and run it until the queue is published."""
        self.stop()
        self.options = self.options.model_copy(update=option_values)
        self.loop = ProjectLoop(PROJECT_ID, self.create_context())
        self.run_for()

    def stop(self):
        if self.loop:
            self.loop.close_session()

    def close(self):
        self.stop()
        self.directory.engine.close_connections()
        remove_artifacts(self.artifact_root)

    def run_for(self, seconds=1.5, step_seconds=STEP_SECONDS):
        """Run one iteration for each step of the clock. The default suffices for a poll, a sync, a job and a round."""
        for _ in range(round(seconds / step_seconds)):
            self.clock.advance(step_seconds)
            self.loop.run_iteration()
            assert not self.loop.has_internal_error, self.status.error

    def check_settings(self):
        """Run the loop from a settings check on, as after a user's command."""
        self.loop.poll_scheduler.request_settings_check()
        self.run_for()

    def answer_queue(self, count):
        """Answer the first `count` tasks of the queue correctly, run the loop, and return their ids."""
        task_ids = self.label_studio.get_queue()[:count]
        for task_id in task_ids:
            self.label_studio.annotate(task_id)
        self.run_for()
        return task_ids

    def get_task_keys(self):
        return {task.id: key for task, key in self.database.list_tasks(PROJECT_ID)}

    def get_holdout_statuses(self):
        """Return the holdout status of each task that has one, by task id."""
        statuses = self.database.get_holdout_statuses(PROJECT_ID)
        return {task_id: statuses[key] for task_id, key in self.get_task_keys().items() if key in statuses}
