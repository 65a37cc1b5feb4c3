"""The dependencies that all projects of a server share."""

from dataclasses import dataclass

from backend.domain.clock import Clock
from backend.domain.options import Options
from backend.jobs.runner import JobRunner
from backend.label_studio.client import LabelStudioClient
from backend.label_studio.media_fetcher import MediaFetcher
from backend.storage.data_directory import DataDirectory
from backend.storage.database import Database
from backend.task_sync.import_monitor import ImportMonitor


@dataclass(frozen=True)
class ServerContext:
    """Unit tests replace `client`, `runner` and `clock`."""

    client: LabelStudioClient
    media_fetcher: MediaFetcher
    directory: DataDirectory
    runner: JobRunner
    artifact_root: str
    options: Options
    clock: Clock
    import_monitor: ImportMonitor
    media_cache_bytes: int
    """The limit for each project."""
    webhook_key: str | None = None
    """The bearer token of Label Studio's webhook, if the server has a password."""
    public_url: str | None = None
    """Label Studio's URL in users' browsers, if it differs from the client's."""

    @property
    def database(self) -> Database:
        return self.directory.database
