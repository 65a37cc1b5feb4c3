"""Recovery from the loss of a host and from a full disk."""

import contextlib
import json
import subprocess
from pathlib import Path

import httpx

from tests.live.label_studio_api import Project
from tests.live.processes import Server, run_labelloop, start_labelloop
from tests.live.sample_data import LABEL_BY_TEXT, LINEAR_MODEL_OPTIONS
from tests.live.utils import wait_until


def test_server_with_a_new_data_directory_takes_over_from_a_killed_server(tmp_path, owner, measure_recovery):
    project = Project(owner, list(LABEL_BY_TEXT)[:50])

    def create_server(name):
        (tmp_path / name).mkdir()
        return Server(tmp_path / name, owner.url, owner.token, "--project", project.id, *LINEAR_MODEL_OPTIONS)

    old_server, new_server = create_server("old"), create_server("new")
    with old_server:
        old_server.wait_for_queue(project)
        old_server.process.kill()
    owner.annotate_next_tasks(project, 3)
    with new_server:
        with measure_recovery():
            assert "takes over" in new_server.wait_for_status(project, lambda status: status.get("notes"))["notes"][0]
            new_server.wait_for_consistency(project)
        with old_server:
            assert "Another labelloop" in old_server.wait_for_status(project, state="paused")["reason"]


@contextlib.contextmanager
def mount_small_tmpfs(mount_point):
    """Mount an 80 MiB tmpfs in a new mount namespace.

    Yield the command prefix that runs a program in the namespace, and the path of the tmpfs from outside it.
    """
    script = 'mount -t tmpfs -o size=80m tmpfs "$0" && echo && read _'
    command = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-c", script, mount_point]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline()
        command_prefix = ["nsenter", f"--target={process.pid}", "--user", "--mount", "--preserve-credentials"]
        yield command_prefix, Path(f"/proc/{process.pid}/root{mount_point}")


def test_server_reports_a_full_disk_and_recovers_when_space_is_freed(tmp_path, owner, measure_recovery):
    project = Project(owner, list(LABEL_BY_TEXT)[:50])
    server = Server(tmp_path, owner.url, owner.token, "--project", project.id, *LINEAR_MODEL_OPTIONS)
    server.data_directory.mkdir()
    serve_arguments = ("serve", "--port", server.port, *server.arguments)
    with (
        mount_small_tmpfs(server.data_directory) as (command_prefix, tmpfs_path),
        start_labelloop(server.log_path, *serve_arguments, command_prefix=command_prefix, **server.variables),
    ):

        def get_status():
            completed = run_labelloop("status", "--json", command_prefix=command_prefix, **server.variables)
            return next(iter(json.loads(completed.stdout)["projects"]), {}) if completed.stdout else {}

        wait_until(lambda: project.get_settings()["model_version"])
        with contextlib.suppress(OSError):
            (tmpfs_path / "padding").write_bytes(bytes(80 * 2**20))
        project.import_items(list(LABEL_BY_TEXT)[50:])
        owner.annotate_next_tasks(project, 5)
        wait_until(lambda: "project failed" in server.read_log())
        assert "has 0 MB left" in get_status()["error"]
        assert httpx.get(f"{server.url}/ready").json()["checks"]["disk"] is False
        (tmpfs_path / "padding").unlink()
        expected_fields = {"error": None, "model_labels": 5, "embedded": len(LABEL_BY_TEXT)}
        with measure_recovery():
            wait_until(lambda: expected_fields.items() <= get_status().items())
