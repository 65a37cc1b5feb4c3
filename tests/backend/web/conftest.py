"""A project manager with no running thread, whose Label Studio is unavailable."""

import httpx
import pytest

from backend.domain.options import Options
from backend.label_studio.client import LabelStudioClient
from backend.label_studio.media_fetcher import MediaFetcher
from backend.label_studio.transport import Transport
from backend.orchestration.project_manager import ProjectManager
from backend.orchestration.server_context import ServerContext
from backend.storage.data_directory import DataDirectory
from backend.task_sync.import_monitor import ImportMonitor
from backend.web.app import create_app
from tests.backend.fakes.clock import ManualClock
from tests.backend.jobs.job_fakes import FakeRunner


def refuse_connection(request):
    raise httpx.ConnectError("Connection refused", request=request)


@pytest.fixture(scope="module")
def manager(tmp_path_factory):
    directory, clock = DataDirectory(tmp_path_factory.mktemp("data")), ManualClock()
    transport = Transport("http://label-studio.invalid", "token", clock, httpx.MockTransport(refuse_connection))
    context = ServerContext(
        client=LabelStudioClient(transport),
        media_fetcher=MediaFetcher(transport.url, transport.get_authorization),
        directory=directory,
        runner=FakeRunner(),
        artifact_root=str(directory.path / "artifacts"),
        options=Options(),
        clock=clock,
        import_monitor=ImportMonitor(clock),
        media_cache_bytes=10**8,
        webhook_key="key",
    )
    return ProjectManager(context)


@pytest.fixture(scope="module")
def client(manager):
    return create_app(manager, password=None).test_client()
