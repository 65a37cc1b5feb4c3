"""Static checks of the Docker files. tests/slow/test_docker.py checks them with Docker Compose."""

import re
from pathlib import Path

import pytest
import yaml

REPOSITORY_ROOT = Path(__file__).parents[2]
DOCKER_DIRECTORY = REPOSITORY_ROOT / "docker"
PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY")
PASS_THROUGH_VARIABLES = (
    "HF_TOKEN",
    "HF_HUB_OFFLINE",
    "LABELLOOP_THREADS",
    *PROXY_VARIABLES,
    *map(str.lower, PROXY_VARIABLES),
)


def load_service(filename, service_name):
    """Return the definition of a service, merged with the one that it extends."""
    service = yaml.safe_load((DOCKER_DIRECTORY / filename).read_text())["services"][service_name]
    if "extends" not in service:
        return service
    base_service = load_service(service["extends"]["file"], service["extends"]["service"])
    environment = base_service.get("environment", {}) | service.get("environment", {})
    return base_service | service | {"environment": environment}


@pytest.fixture(params=["compose.yaml", "compose.all-in-one.yaml"])
def worker_service(request):
    return load_service(request.param, "worker")


def test_worker_inherits_variables_only_if_they_are_set(worker_service):
    # Compose leaves a variable with a null value unset, whereas `${NAME}` would pass an empty string.
    assert worker_service["environment"].items() >= dict.fromkeys(PASS_THROUGH_VARIABLES).items()


def test_worker_hub_endpoint_is_never_empty(worker_service):
    assert worker_service["environment"]["HF_ENDPOINT"] == "${HF_ENDPOINT:-https://huggingface.co}"


def test_worker_has_no_access_to_token_or_password(worker_service):
    assert "env_file" not in worker_service
    assert set(worker_service["environment"]) <= {"REDIS_URL", "HF_ENDPOINT", *PASS_THROUGH_VARIABLES}
    assert {volume.partition(":")[0] for volume in worker_service["volumes"]} == {"models", "artifacts"}


def test_all_in_one_disables_label_studio_telemetry():
    expected_variables = {
        "COLLECT_ANALYTICS": "false",
        "LATEST_VERSION_CHECK": "false",
        "SENTRY_DSN": "",
        "FRONTEND_SENTRY_DSN": "",
    }
    assert load_service("compose.all-in-one.yaml", "label-studio")["environment"].items() >= expected_variables.items()


def test_dockerfile_uses_project_python_version():
    python_version = (REPOSITORY_ROOT / ".python-version").read_text().strip()
    dockerfile = (REPOSITORY_ROOT / "Dockerfile").read_text()
    assert re.findall(r"^FROM python:([\d.]+)", dockerfile, re.MULTILINE) == [python_version]


def test_install_script_uses_locked_uv_version():
    assert re.search(r"^uv==", (REPOSITORY_ROOT / "requirements.lock").read_text(), re.MULTILINE)
    assert "--constraint requirements.lock uv\n" in (DOCKER_DIRECTORY / "install").read_text()
