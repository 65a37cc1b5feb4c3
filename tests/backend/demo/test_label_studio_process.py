"""Installation and shutdown of Label Studio, with a small package and a fake executable in its place."""

import socket
import subprocess
import sys
import zipfile

import pytest

from backend.demo import label_studio_process
from backend.demo.label_studio_process import Account, get_isolated_environment, install_label_studio, run_label_studio
from backend.domain.errors import UserError
from tests.backend.process_utils import REPOSITORY_ROOT, is_process_running
from tests.live.utils import find_free_port, wait_until

ACCOUNT = Account("owner@example.com", "password", "token")
# Ignores SIGTERM, starts a child, records both process ids, and serves its working directory, including /health.
FAKE_EXECUTABLE = f"""#!{sys.executable}
import http.server, os, pathlib, signal, subprocess, sys

signal.signal(signal.SIGTERM, signal.SIG_IGN)
child = subprocess.Popen(["sleep", "600"])
pathlib.Path("pids").write_text(f"{{os.getpid()}} {{child.pid}}")
pathlib.Path("health").touch()
http.server.HTTPServer(("127.0.0.1", int(sys.argv[-1])), http.server.SimpleHTTPRequestHandler).serve_forever()
"""
PARENT_SCRIPT = """
import sys
from pathlib import Path
from backend.demo.label_studio_process import Account, run_label_studio

with run_label_studio(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]), Account("", "", "")) as url:
    print(url, flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def install_package(tmp_path):
    """Return a function that installs an empty local package in `tmp_path / "venv"` and returns that directory."""
    with zipfile.ZipFile(tmp_path / "sample-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("sample.py", "")
        wheel.writestr("sample-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: sample\nVersion: 1.0\n")
        wheel.writestr("sample-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("sample-1.0.dist-info/RECORD", "")

    def install_package():
        install_label_studio(tmp_path / "venv", "sample==1.0", "--no-index", f"--find-links={tmp_path}")
        return tmp_path / "venv"

    return install_package


def write_executable(environment_directory, source):
    executable = environment_directory / "bin" / "label-studio"
    executable.parent.mkdir()
    executable.write_text(source)
    executable.chmod(0o755)


def read_pids(data_directory):
    return [int(pid) for pid in (data_directory / "pids").read_text().split()]


@pytest.mark.integration
def test_install_label_studio_keeps_usable_environment(install_package):
    sentinel_file = install_package() / "sentinel"
    sentinel_file.touch()
    install_package()
    assert sentinel_file.exists()


@pytest.mark.integration
@pytest.mark.parametrize("is_interpreter_missing", [False, True], ids=["unsupported", "missing"])
def test_install_label_studio_replaces_unusable_interpreter(install_package, tmp_path, is_interpreter_missing):
    interpreter = tmp_path / "venv" / "bin" / "python"
    # Earlier releases created the environment in this way, with labelloop's own interpreter.
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    (tmp_path / "venv" / "installed-1.0").touch()
    if is_interpreter_missing:
        interpreter.unlink()
        interpreter.symlink_to(tmp_path / "missing")
    install_package()
    version = subprocess.check_output([interpreter, "-c", "import sample, sys; print(*sys.version_info[:2], sep='.')"])
    assert version.decode().strip() in label_studio_process.SUPPORTED_PYTHON_VERSIONS


@pytest.mark.integration
def test_run_label_studio_kills_processes_that_ignore_sigterm(tmp_path, monkeypatch):
    monkeypatch.setattr(label_studio_process, "SHUTDOWN_TIMEOUT_SECONDS", 0.1)
    write_executable(tmp_path, FAKE_EXECUTABLE)
    with run_label_studio(tmp_path, tmp_path / "data", find_free_port(), ACCOUNT):
        server_pid, child_pid = read_pids(tmp_path / "data")
        assert is_process_running(server_pid)
    assert not is_process_running(server_pid)
    wait_until(lambda: not is_process_running(child_pid))


@pytest.mark.integration
def test_run_label_studio_ends_when_parent_is_killed(tmp_path):
    write_executable(tmp_path, FAKE_EXECUTABLE)
    command = [sys.executable, "-c", PARENT_SCRIPT, tmp_path, tmp_path / "data", str(find_free_port())]
    with subprocess.Popen(command, cwd=REPOSITORY_ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        assert parent.stdout.readline().startswith(b"http://127.0.0.1:")
        parent.kill()
    wait_until(lambda: not any(map(is_process_running, read_pids(tmp_path / "data"))))


@pytest.mark.integration
def test_run_label_studio_names_log_if_startup_fails(tmp_path):
    write_executable(tmp_path, "#!/bin/sh\nexit 1\n")
    with (
        pytest.raises(UserError, match=r"did not start.*log\.txt"),
        run_label_studio(tmp_path, tmp_path / "data", find_free_port(), ACCOUNT),
    ):
        pass


def test_run_label_studio_rejects_port_in_use(tmp_path):
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        pytest.raises(UserError, match="--studio-port"),
        run_label_studio(tmp_path, tmp_path, listener.getsockname()[1], ACCOUNT),
    ):
        pass


def test_get_isolated_environment_omits_unrelated_variables(tmp_path, monkeypatch):
    monkeypatch.setenv("DJANGO_DB", "production")
    environment = get_isolated_environment(tmp_path)
    assert "DJANGO_DB" not in environment
    assert environment["COLLECT_ANALYTICS"] == "false"
