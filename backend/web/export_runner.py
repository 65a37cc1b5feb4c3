"""The exports that the dashboard starts. Each runs on a thread, and sends its inference to the workers."""

import threading
from dataclasses import dataclass

import structlog

from backend.domain.errors import UserError
from backend.finalization.project_snapshot import FinalizationContext
from backend.jobs.executor import WorkerExecutor
from backend.jobs.payload import get_project_artifact_url
from backend.orchestration.server_context import ServerContext
from backend.services.finalization import export_project_archive

log = structlog.get_logger()


@dataclass(frozen=True)
class ExportState:
    is_running: bool
    has_archive: bool
    """Whether an earlier export has completed. It stays available if a later one fails."""
    error: str | None


class ExportRunner:
    """Runs at most one export for each project."""

    def __init__(self, context: ServerContext) -> None:
        self._context = context
        self._threads: dict[int, threading.Thread] = {}
        self._errors: dict[int, str] = {}
        self._lock = threading.Lock()

    def get_state(self, project_id: int) -> ExportState:
        is_running = project_id in self._threads and self._threads[project_id].is_alive()
        has_archive = self._context.directory.get_project_paths(project_id).export_archive.exists()
        return ExportState(is_running, has_archive, self._errors.get(project_id))

    def start(self, project_id: int) -> str:
        """Start an export unless one is running, and return a sentence for the user."""
        with self._lock:
            if not self.get_state(project_id).is_running:
                self._errors.pop(project_id, None)
                self._threads[project_id] = threading.Thread(target=self._export, args=(project_id,), daemon=True)
                self._threads[project_id].start()
        return "The export has started. A link appears here when it is done."

    def _export(self, project_id: int) -> None:
        context = self._context
        artifact_url = f"{get_project_artifact_url(context.artifact_root, project_id)}/export"
        executor = WorkerExecutor(context.runner, artifact_url, context.clock)
        try:
            export_project_archive(
                FinalizationContext(context.client, context.directory, context.media_fetcher, executor), project_id
            )
        except UserError as error:
            self._errors[project_id] = f"The export failed. {error}"
        except OSError as error:
            self._errors[project_id] = f"The export failed: {error.strerror}."
        except Exception:
            log.exception("export failed", project=project_id)
            self._errors[project_id] = "The export failed. The server's log has the traceback."
