"""The real services that labelloop works with, each on its own loopback port."""

import contextlib
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import redis

from tests.live.internals import LABEL_STUDIO_VERSION, Account, install_label_studio, run_label_studio
from tests.live.label_studio_api import PASSWORD, User
from tests.live.utils import find_free_port, wait_until

REPOSITORY_ROOT = Path(__file__).parents[2]
TOOLS_DIRECTORY = REPOSITORY_ROOT / ".tools"
# tests/slow/install-programs populates this directory.
EXECUTABLE_DIRECTORY = TOOLS_DIRECTORY / "programs" / "bin"
OWNER_ACCOUNT = Account("owner@example.com", PASSWORD, "test-token-not-secret")


def prepare_label_studio_venv(version=None):
    """Return the virtual environment of a Label Studio `version` (default: the demo's), installing it if necessary."""
    version = version or LABEL_STUDIO_VERSION
    venv_directory = TOOLS_DIRECTORY / (
        "label-studio" if version == LABEL_STUDIO_VERSION else f"label-studio-{version}"
    )
    install_label_studio(venv_directory, f"label-studio=={version}")
    return venv_directory


@contextlib.contextmanager
def start_label_studio(venv_directory, data_directory, **variables):
    """Run a Label Studio that may call ML backends on loopback, with extra environment `variables`. Yield its owner."""
    variables = {"ML_BLOCK_LOCAL_IP": "false", "SSRF_PROTECTION_ENABLED": "false", **variables}
    with run_label_studio(venv_directory, data_directory, find_free_port(), OWNER_ACCOUNT, variables) as url:
        yield User(url, OWNER_ACCOUNT.token)


@contextlib.contextmanager
def start_service(port, command, **popen_options):
    """Start `command`, yield its process once `port` accepts connections, and terminate it on exit."""

    def is_port_open():
        assert process.poll() is None, f"{command} exited before listening on port {port}"
        with socket.socket() as probe:
            return not probe.connect_ex(("127.0.0.1", port))

    with subprocess.Popen(list(map(str, command)), **{"stdout": subprocess.DEVNULL, **popen_options}) as process:
        try:
            wait_until(is_port_open)
            yield process
        finally:
            process.terminate()


class RedisServer(contextlib.ExitStack):
    """A running Redis server without persistence, which can be killed and started again on the same port."""

    def __init__(self, directory):
        super().__init__()
        self.directory, self.port = directory, find_free_port()
        self.url, self.client = f"redis://127.0.0.1:{self.port}", redis.Redis("127.0.0.1", self.port)
        self.start_process()

    def start_process(self):
        command = ["redis-server", "--bind", "127.0.0.1", "--port", self.port, "--save", "", "--dir", self.directory]
        self.process = self.enter_context(start_service(self.port, command))

    def kill_process(self):
        self.process.kill()
        self.process.wait()


@contextlib.contextmanager
def start_s3(directory):
    """Run a MinIO server with the bucket `jobs`. Yield the environment variables that a client needs."""
    (directory / "jobs").mkdir(parents=True)
    port, access_key = find_free_port(), "test-user"
    command = [EXECUTABLE_DIRECTORY / "minio", "server", "--quiet", "--address", f"127.0.0.1:{port}", directory]
    minio_variables = {
        "MINIO_ROOT_USER": access_key,
        "MINIO_ROOT_PASSWORD": PASSWORD,
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
        "HOME": str(directory.parent),
    }
    with start_service(port, command, env=minio_variables):
        yield {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
            "AWS_ACCESS_KEY_ID": access_key,
            "AWS_SECRET_ACCESS_KEY": PASSWORD,
            "AWS_EC2_METADATA_DISABLED": "true",
        }


@contextlib.contextmanager
def start_postgres():
    """Run a PostgreSQL server. Yield the environment variables that make Label Studio use it."""
    port = find_free_port()
    # PostgreSQL refuses to run as root.
    system_user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as directory:
        if system_user:
            shutil.chown(directory, system_user)
        popen_options = {"user": system_user, "cwd": directory, "stdout": subprocess.DEVNULL}
        init_command = [EXECUTABLE_DIRECTORY / "initdb", "-D", "db", "-U", "postgres", "-E", "utf8"]
        subprocess.run(init_command, check=True, **popen_options)
        server_command = [EXECUTABLE_DIRECTORY / "postgres", "-D", "db", "-h", "127.0.0.1", "-p", port, "-k", directory]
        with start_service(port, server_command, **popen_options):
            yield {"DJANGO_DB": "default", "POSTGRE_HOST": "127.0.0.1", "POSTGRE_PORT": str(port)}
