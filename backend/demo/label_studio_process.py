"""Installs Label Studio and runs it on a loopback port, for the demo and the tests."""

import contextlib
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import httpx
from uv import find_uv_bin

from backend.domain.errors import UserError

LABEL_STUDIO_VERSION = "1.23.2"
# The versions on which Label Studio has been run. It and label-studio-ml import names that Python 3.14 removed.
SUPPORTED_PYTHON_VERSIONS = ("3.11", "3.12")
PYTHON_REQUIREMENT = ">=3.11,<3.13"

# Design choices. The first start applies all database migrations, which takes minutes on a slow machine.
STARTUP_TIMEOUT_SECONDS = 600
SHUTDOWN_TIMEOUT_SECONDS = 10
HEALTH_REQUEST_TIMEOUT_SECONDS = 10
HEALTH_POLL_INTERVAL_SECONDS = 0.5
MAX_INSTALLER_OUTPUT_LENGTH = 1500

# Label Studio has no setting that stops it from connecting to a Redis on localhost, so its queues are pointed at a
# socket that does not exist.
SETTINGS_MODULE_SOURCE = """\
from core.settings.base import *
from label_studio.core.settings.label_studio import *

RQ_QUEUES = {name: {"UNIX_SOCKET_PATH": f"{BASE_DATA_DIR}/absent", "DB": 0} for name in RQ_QUEUES}
"""
OFFLINE_VARIABLES = {
    "COLLECT_ANALYTICS": "false",
    "LATEST_VERSION_CHECK": "false",
    "SENTRY_DSN": "",
    "FRONTEND_SENTRY_DSN": "",
    "FEATURE_FLAGS_OFFLINE": "true",
    "CONVERTER_DOWNLOAD_RESOURCES": "false",
    "AWS_EC2_METADATA_DISABLED": "true",
}
# Label Studio reads many unprefixed variables, such as HOST and DJANGO_DB, which may be meant for another instance.
INHERITED_VARIABLE_NAMES = ("PATH", "HOME", "LANG", "LC_ALL", "TMPDIR", "TZ")
# Blocks until its standard input is closed, and then kills its own process group.
WATCHDOG_COMMAND = ("/bin/sh", "-c", "read -r line; kill -s KILL 0")


@dataclass(frozen=True)
class Account:
    """The first user, which is created on the first start of a data directory. account.json stores these fields."""

    user: str
    password: str
    token: str


def install_label_studio(
    environment_directory: Path, requirement: str = f"label-studio=={LABEL_STUDIO_VERSION}", *extra_requirements: str
) -> None:
    """Install `requirement` (`name==version`) in a new virtual environment, unless a usable installation exists.

    Label Studio needs an environment of its own, because it pins its dependencies and needs an older Python.
    """
    marker_file = environment_directory / f"installed-{requirement.partition('==')[2]}"
    if marker_file.exists() and _has_supported_interpreter(environment_directory):
        return
    print(f"Installing {requirement} in {environment_directory}. This takes a few minutes, once.", file=sys.stderr)
    _run_uv("venv", "--clear", "--no-project", "--python", PYTHON_REQUIREMENT, str(environment_directory))
    _run_uv("pip", "install", "--python", str(environment_directory), requirement, *extra_requirements)
    marker_file.touch()


def get_isolated_environment(data_directory: Path) -> dict[str, str]:
    """Return the environment variables of a Label Studio that writes only to `data_directory` and has no telemetry.

    The Django settings module that the variables name is written to a subdirectory of `data_directory`.
    """
    # Existing demo directories use this name.
    config_directory = data_directory / "own"
    config_directory.mkdir(parents=True, exist_ok=True)
    (config_directory / "local_settings.py").write_text(SETTINGS_MODULE_SOURCE)
    return {
        **{name: os.environ[name] for name in INHERITED_VARIABLE_NAMES if name in os.environ},
        **OFFLINE_VARIABLES,
        "PYTHONPATH": str(config_directory),
        "DJANGO_SETTINGS_MODULE": "local_settings",
        "XDG_CONFIG_HOME": str(config_directory),
        "XDG_CACHE_HOME": str(config_directory),
        "LABEL_STUDIO_BASE_DATA_DIR": str(data_directory),
    }


@contextlib.contextmanager
def run_label_studio(
    environment_directory: Path,
    data_directory: Path,
    port: int,
    account: Account,
    variables: Mapping[str, str] | None = None,
) -> Iterator[str]:
    """Start Label Studio on `port`, yield its URL once it is healthy, and stop it on exit.

    `variables` are added to its environment. Raise `UserError` if `port` is in use or Label Studio does not start.
    """
    _require_free_port(port)
    url = f"http://127.0.0.1:{port}"
    environment = {
        **get_isolated_environment(data_directory),
        "LABEL_STUDIO_HOST": url,
        "LABEL_STUDIO_USERNAME": account.user,
        "LABEL_STUDIO_PASSWORD": account.password,
        "LABEL_STUDIO_USER_TOKEN": account.token,
        "LABEL_STUDIO_ENABLE_LEGACY_API_TOKEN": "true",
        **(variables or {}),
    }
    executable = str(environment_directory / "bin" / "label-studio")
    command = [executable, "start", "--no-browser", "--internal-host", "127.0.0.1", "--port", str(port)]
    log_path = data_directory / "log.txt"
    with _run_process_group(command, environment, data_directory, log_path) as process:
        deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
        while not _is_healthy(url):
            if process.poll() is not None or time.monotonic() > deadline:
                raise UserError(f"Label Studio did not start. Its log is {log_path}.")
            time.sleep(HEALTH_POLL_INTERVAL_SECONDS)
        yield url


def _has_supported_interpreter(environment_directory: Path) -> bool:
    """Return whether the environment's interpreter runs, is supported, and is the one that its packages are for."""
    script = "import sysconfig; print(sysconfig.get_python_version())"
    try:
        result = subprocess.run(
            [environment_directory / "bin" / "python", "-I", "-S", "-c", script], capture_output=True, text=True
        )
    except FileNotFoundError:
        return False
    version = result.stdout.strip()
    return version in SUPPORTED_PYTHON_VERSIONS and (environment_directory / "lib" / f"python{version}").is_dir()


def _run_uv(*arguments: str) -> None:
    result = subprocess.run([find_uv_bin(), "--quiet", *arguments], capture_output=True, text=True)
    if result.returncode != 0:
        output = result.stdout + result.stderr
        raise UserError(f"Cannot install Label Studio:\n{output[-MAX_INSTALLER_OUTPUT_LENGTH:]}")


def _require_free_port(port: int) -> None:
    """Raise `UserError` if `port` is in use, because Label Studio would silently bind the next port instead."""
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        raise UserError(f"Port {port} is taken. Choose another with --studio-port.") from None


@contextlib.contextmanager
def _run_process_group(
    command: list[str], environment: Mapping[str, str], working_directory: Path, log_path: Path
) -> Iterator[subprocess.Popen[bytes]]:
    """Run `command` in a new process group that ends with the context, or with the current process if it is killed.

    On exit the process gets SIGTERM and `SHUTDOWN_TIMEOUT_SECONDS` to end. Leaving the watchdog's context then closes
    the watchdog's standard input, which kills whatever remains of the group.
    """
    with (
        log_path.open("w") as log_file,
        contextlib.ExitStack() as cleanup_stack,
        subprocess.Popen(WATCHDOG_COMMAND, stdin=subprocess.PIPE, process_group=0) as watchdog,
    ):
        process = subprocess.Popen(
            command,
            env=environment,
            cwd=working_directory,
            stdin=subprocess.DEVNULL,
            stdout=log_file,
            stderr=log_file,
            process_group=watchdog.pid,
        )
        # This runs after the watchdog has killed the group.
        cleanup_stack.callback(process.wait)
        try:
            yield process
        finally:
            process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(SHUTDOWN_TIMEOUT_SECONDS)


def _is_healthy(url: str) -> bool:
    try:
        return httpx.get(f"{url}/health", timeout=HEALTH_REQUEST_TIMEOUT_SECONDS, trust_env=False).is_success
    except httpx.HTTPError:
        return False
