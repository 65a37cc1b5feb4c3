"""The fixtures that provide the fakes. Each test directory imports them in its conftest."""

import shutil

import pytest

from backend.storage.data_directory import DataDirectory
from tests.backend.fakes.clock import ManualClock
from tests.backend.fakes.label_studio import FakeLabelStudio
from tests.backend.fakes.sample_data import create_task_data
from tests.backend.fakes.server import ManualServer

__all__ = ["clock", "create_server", "empty_database_path", "label_studio", "server", "trained_server"]


@pytest.fixture
def clock():
    return ManualClock()


@pytest.fixture
def label_studio(clock):
    return FakeLabelStudio(clock)


@pytest.fixture(scope="session")
def empty_database_path(tmp_path_factory):
    """A migrated database. Copying it is faster than migrating."""
    directory = DataDirectory(tmp_path_factory.mktemp("empty"))
    directory.engine.close_connections()
    return directory.engine.path


@pytest.fixture
def create_server(label_studio, tmp_path, empty_database_path):
    """A function that returns a server with a data directory of its own, which has not been started."""
    servers = []

    def create_server():
        (data_path := tmp_path / f"data-{len(servers)}").mkdir()
        shutil.copy(empty_database_path, data_path)
        servers.append(ManualServer(label_studio, data_path))
        return servers[-1]

    yield create_server
    for server in servers:
        server.close()


@pytest.fixture
def server(create_server):
    return create_server()


@pytest.fixture
def trained_server(server, label_studio):
    """A running server whose project has 30 tasks, of which the first 10 are annotated."""
    for task_id in label_studio.import_tasks(create_task_data(30))[:10]:
        label_studio.annotate(task_id)
    server.start()
    return server
