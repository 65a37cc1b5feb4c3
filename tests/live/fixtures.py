"""Fixtures of the live and slow tests.

The root conftest loads this plugin for every tier, so each fixture imports its own dependencies. Unit tests then
start without importing Playwright or the backend.
"""

import contextlib
import shutil
import time

import pytest


@pytest.fixture(scope="session")
def label_studio_venv(request):
    """The virtual environment of the Label Studio version under test."""
    from tests.live.services import prepare_label_studio_venv

    return prepare_label_studio_venv(request.config.getoption("--studio-version"))


@pytest.fixture(scope="session")
def database_variables(request):
    """The environment variables that select Label Studio's database: PostgreSQL with --postgres, otherwise SQLite."""
    from tests.live.services import start_postgres

    with start_postgres() if request.config.getoption("--postgres") else contextlib.nullcontext({}) as variables:
        yield variables


@pytest.fixture(scope="session")
def local_files_root(tmp_path_factory):
    """The directory from which Label Studio serves local files."""
    return tmp_path_factory.mktemp("files")


@pytest.fixture(scope="session")
def owner(label_studio_venv, tmp_path_factory, local_files_root, database_variables):
    """The first user of a real Label Studio."""
    from tests.live.services import start_label_studio

    file_variables = {"LOCAL_FILES_SERVING_ENABLED": "true", "LOCAL_FILES_DOCUMENT_ROOT": str(local_files_root)}
    # The default timeout of 1 s would make every connection a latency test. `make bench` checks that limit instead.
    timeout_variables = dict.fromkeys(("ML_CONNECTION_TIMEOUT", "ML_TIMEOUT_HEALTH", "ML_TIMEOUT_SETUP"), "60")
    variables = file_variables | timeout_variables | database_variables
    with start_label_studio(label_studio_venv, tmp_path_factory.mktemp("label-studio"), **variables) as user:
        yield user


@pytest.fixture(scope="session")
def personal_token(owner):
    return owner.call_api("POST", "/api/token/")["token"]


@pytest.fixture(scope="session")
def annotators(owner):
    """Three more users of the owner's Label Studio."""
    from tests.live.label_studio_api import User

    return [User.create_account(owner.url, f"annotator{index}@example.com") for index in range(3)]


@pytest.fixture(scope="session")
def shared_server(owner, tmp_path_factory):
    from tests.live.processes import Server
    from tests.live.sample_data import SMALL_ENCODER

    with Server(tmp_path_factory.mktemp("server"), owner.url, owner.token, "--encoder", SMALL_ENCODER) as server:
        yield server


@pytest.fixture
def server(shared_server):
    """A server that tests share to avoid its workers' start-up time. Its projects are paused after each test."""
    from tests.live.internals import pause_active_projects

    yield shared_server
    pause_active_projects(shared_server.data_directory)


@pytest.fixture(scope="module")
def proxy(owner):
    """A proxy in front of the owner's Label Studio, into which tests inject faults."""
    from tests.live.proxy import FaultProxy

    with FaultProxy(owner.url) as proxy:
        yield proxy


@pytest.fixture(scope="module")
def proxied_server(tmp_path_factory, owner, proxy):
    """A server with the linear model that reaches Label Studio through `proxy`."""
    from tests.live.processes import Server
    from tests.live.sample_data import LINEAR_MODEL_OPTIONS

    with Server(tmp_path_factory.mktemp("proxied-server"), proxy.url, owner.token, *LINEAR_MODEL_OPTIONS) as server:
        yield server


@pytest.fixture
def redis_server(tmp_path):
    from tests.live.services import RedisServer

    with RedisServer(tmp_path) as server:
        yield server


@pytest.fixture
def measure_recovery(request):
    """A context manager that times the recovery from a fault. It enforces a limit only if --within is given."""

    @contextlib.contextmanager
    def measure_duration():
        start_time = time.monotonic()
        yield
        elapsed_seconds = time.monotonic() - start_time
        print(f"recovered in {elapsed_seconds:.0f} s")
        assert elapsed_seconds < (request.config.getoption("--within") or float("inf"))

    return measure_duration


@pytest.fixture
def page():
    """A Chromium page that can reach only loopback addresses."""
    from playwright.sync_api import expect, sync_playwright

    executable = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))))
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=executable) as browser:
        page = browser.new_page()
        page.set_default_timeout(120_000)
        expect.set_options(timeout=120_000)
        # Label Studio calls GitHub to answer /heidi-tips.
        page.route(lambda url: "/heidi-tips" in url or "//127.0.0.1:" not in url, lambda route: route.abort())
        yield page
