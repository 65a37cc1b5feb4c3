"""The Docker files, as far as they can be tested without a Docker engine."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from backend.demo.label_studio_process import get_isolated_environment
from tests.live.label_studio_api import QUEUE_MODEL_VERSION, Project, User, build_label_config
from tests.live.processes import build_environment
from tests.live.sample_data import LABEL_BY_TEXT
from tests.live.services import EXECUTABLE_DIRECTORY, REPOSITORY_ROOT, start_service
from tests.live.utils import find_free_port, wait_until

COMPOSE_FILENAMES = ["compose.yaml", "compose.all-in-one.yaml"]
REQUIRED_VARIABLES = {
    "LABEL_STUDIO_URL": "http://studio.example",
    "LABEL_STUDIO_API_KEY": "token",
    "LABELLOOP_PASSWORD": "password",
}
DOCKERFILE = (REPOSITORY_ROOT / "Dockerfile").read_text()


def resolve_compose_config(*filenames, **variables):
    """Return the configuration that Docker Compose derives from `filenames` and `variables`, ignoring docker/.env."""
    file_options = [f"--file={REPOSITORY_ROOT}/docker/{filename}" for filename in filenames]
    command = [EXECUTABLE_DIRECTORY / "docker-compose", f"--env-file={os.devnull}", *file_options]
    return json.loads(subprocess.check_output([*command, "config", "--format=json"], env=variables))


def get_service_variables(service):
    """Return the variables that the container gets. Compose shows a variable that it leaves unset as null."""
    return {name: value for name, value in service.get("environment", {}).items() if value is not None}


@pytest.fixture(scope="module")
def image_bin_directory(tmp_path_factory):
    """Run the `cuda` target's install step on the files of the build context, and yield the resulting bin directory."""
    context_directory, venv_directory = tmp_path_factory.mktemp("context"), tmp_path_factory.mktemp("image")
    for name in re.findall(r"^!(.+)", (REPOSITORY_ROOT / ".dockerignore").read_text(), re.MULTILINE):
        source_path = REPOSITORY_ROOT / name
        (context_directory / name).parent.mkdir(exist_ok=True)
        (shutil.copytree if source_path.is_dir() else shutil.copy)(source_path, context_directory / name)
    # The script runs `python3`, which must be the image's version and not the machine's default.
    environment = build_environment(PATH=f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    subprocess.run(["docker/install", venv_directory], cwd=context_directory, env=environment, check=True)
    yield venv_directory / "bin"
    shutil.rmtree(venv_directory)


def test_image_contains_only_locked_packages(image_bin_directory):
    command = [image_bin_directory / "pip", "list", "--format=freeze", "--exclude=labelloop", "--exclude=pip"]
    installed_packages = subprocess.check_output(command, env=build_environment(PYTHONPATH=""), text=True).split()
    assert set(installed_packages) <= set((REPOSITORY_ROOT / "requirements.lock").read_text().split())


def test_dockerfile_passes_hadolint():
    subprocess.run([EXECUTABLE_DIRECTORY / "hadolint", REPOSITORY_ROOT / "Dockerfile"], check=True)


@pytest.mark.parametrize("filename", COMPOSE_FILENAMES)
def test_compose_config_publishes_only_loopback_and_gives_worker_no_secret(filename):
    cpu_config = resolve_compose_config(filename, **REQUIRED_VARIABLES)
    gpu_config = resolve_compose_config(filename, "compose.gpu.yaml", **REQUIRED_VARIABLES)
    services = cpu_config["services"]
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", [])} == {"127.0.0.1"}
    assert "ports" not in services["redis"]
    assert all(cpu_config["networks"][network]["internal"] for network in services["redis"]["networks"])
    assert set(get_service_variables(services["worker"])) == {"REDIS_URL", "HF_ENDPOINT"}
    assert {volume["source"] for volume in services["worker"]["volumes"]} == {"models", "artifacts"}
    assert [config["services"]["worker"]["build"]["target"] for config in (cpu_config, gpu_config)] == ["cpu", "cuda"]


@pytest.mark.parametrize("filename", COMPOSE_FILENAMES)
def test_compose_config_passes_download_settings_to_worker(filename):
    variables = {"HF_TOKEN": "hub", "HF_HUB_OFFLINE": "1", "LABELLOOP_THREADS": "3", "https_proxy": "http://proxy:3128"}
    config = resolve_compose_config(filename, **REQUIRED_VARIABLES, **variables, HF_ENDPOINT="")
    expected_variables = variables | {"REDIS_URL": "redis://redis:6379", "HF_ENDPOINT": "https://huggingface.co"}
    assert get_service_variables(config["services"]["worker"]) == expected_variables


def test_all_in_one_commands_work_together_outside_containers(image_bin_directory, label_studio_venv, tmp_path):
    ports = {container_port: find_free_port() for container_port in ("8080", "6379", "9090")}
    services = resolve_compose_config("compose.all-in-one.yaml", HF_ENDPOINT=os.getenv("HF_ENDPOINT", ""))["services"]
    search_path = f"{image_bin_directory}:{label_studio_venv / 'bin'}:{os.environ['PATH']}"

    def localize_value(text):
        """Replace the containers' host names, volume paths and ports in `text` with local ones."""
        text = re.sub(r"(?<=//)(label-studio|redis)(?=:)|0\.0\.0\.0", "127.0.0.1", text.replace("$$", "$"))
        text = re.sub(r"(?<![\w/])/(secrets|artifacts|data)\b", rf"{tmp_path}/\1", text)
        return re.sub(r"\b(8080|6379|9090)\b", lambda match: str(ports[match[0]]), text)

    image_variables = {name: localize_value(value) for name, value in re.findall(r"(LABELLOOP_\w+)=(\S+)", DOCKERFILE)}
    image_environment = build_environment(**image_variables, LABELLOOP_PORT=str(ports["9090"]), PYTHONPATH="")

    def build_process_options(service_name, *image_entrypoint, base_environment=image_environment):
        service = services[service_name]
        variables = {name: localize_value(value) for name, value in get_service_variables(service).items()}
        command = service.get("entrypoint") or [*image_entrypoint, *service["command"]]
        environment = base_environment | variables | {"PATH": search_path}
        return {"command": list(map(localize_value, command)), "env": environment, "cwd": tmp_path}

    def run_command(process_options, command=None):
        command = command or process_options["command"]
        return subprocess.run(command, env=process_options["env"], cwd=tmp_path, capture_output=True, text=True)

    (tmp_path / "secrets").mkdir()
    assert run_command(build_process_options("secrets")).returncode == 0
    token, password = ((tmp_path / "secrets" / name).read_text().strip() for name in ("token", "password"))
    backend_options = build_process_options("backend", "labelloop")
    worker_options = build_process_options("worker", "labelloop")
    label_studio_options = build_process_options(
        "label-studio", base_environment=get_isolated_environment(tmp_path / "label-studio")
    )
    health_command = json.loads(re.search(r"HEALTHCHECK .* CMD (.*)", DOCKERFILE)[1])
    with contextlib.ExitStack() as stack:
        stack.enter_context(start_service(ports["6379"], **build_process_options("redis")))
        stack.enter_context(start_service(ports["9090"], **backend_options))
        stack.enter_context(start_service(ports["8080"], **label_studio_options))
        stack.callback(subprocess.Popen(worker_options["command"], env=worker_options["env"], cwd=tmp_path).terminate)
        assert run_command(backend_options, health_command).returncode == 0

        owner = User(f"http://127.0.0.1:{ports['8080']}", token)
        dashboard_url = f"http://127.0.0.1:{ports['9090']}"
        with httpx.Client(base_url=owner.url, timeout=100) as browser:
            browser.get("/user/login/")
            login_form = {
                "email": "admin@example.com",
                "password": password,
                "csrfmiddlewaretoken": browser.cookies["csrftoken"],
            }
            assert browser.post("/user/login/", data=login_form).is_redirect
        unsupported_project = Project(owner, ["x"], build_label_config(["only one"]))
        project = Project(owner, list(LABEL_BY_TEXT)[:40])
        wait_until(lambda: project.get_settings()["model_version"] == QUEUE_MODEL_VERSION)
        assert owner.get_next_task(project)["predictions"]
        status_codes = [
            httpx.get(f"{dashboard_url}/projects/{project_id}", auth=("", password)).status_code
            for project_id in (project.id, unsupported_project.id)
        ]
        assert status_codes == [200, 404]
        wait_until(lambda: httpx.get(f"{dashboard_url}/ready", timeout=60).is_success)
        assert run_command(backend_options, ["labelloop", "doctor"]).returncode == 0

        # This Label Studio blocks ML backends on local addresses, which is its default.
        doctor_result = run_command(backend_options, ["labelloop", "doctor", "--backend-url", dashboard_url])
        assert "ML_BLOCK_LOCAL_IP=false" in doctor_result.stdout
        owner.call_api("POST", "/api/jwt/settings", {"api_tokens_enabled": True, "legacy_api_tokens_enabled": False})
        assert "legacy tokens are switched off" in run_command(backend_options, ["labelloop", "doctor"]).stdout
    assert run_command(backend_options, health_command).returncode == 1
