"""The checks of Label Studio, of its projects, and of its calls to labelloop. None of them changes anything."""

import math
import re
from collections.abc import Sequence
from http import HTTPStatus
from urllib.parse import urlsplit

from backend.annotation_types.registry import parse_label_config
from backend.diagnostics.report import CheckWarning, Report
from backend.domain.errors import UserError
from backend.domain.label_config import LabelConfig
from backend.domain.loopback import is_loopback
from backend.label_studio.client import LabelStudioClient
from backend.label_studio.image_decoding import MediaError
from backend.label_studio.media_fetcher import MediaFetcher
from backend.label_studio.webhook import list_own_backends
from backend.task_sync.media_decoding import decode_media

SAMPLE_FILE_COUNT = 5
CONNECTED_STATE = "CO"
SSRF_PROTECTION_MESSAGE = (
    "Label Studio's guard against private addresses refuses {target}. Start it with {variable}=false, or leave the "
    "guards on and use `labelloop serve --project ID`, which needs no call back."
)
CONTAINER_HINT = (
    "If Label Studio is in a container, localhost is that container: use host.docker.internal, or the "
    "name of labelloop's service. "
)
# The login page loads this script if and only if COLLECT_ANALYTICS is on.
ANALYTICS_MARKER = "googletagmanager.com"
SENTRY_DSN_PATTERN = re.compile(r'sentry_dsn: "[^"]')


def check_label_studio(
    report: Report,
    client: LabelStudioClient,
    project_ids: Sequence[int],
    backend_url: str | None,
    image_hosts: Sequence[str],
) -> None:
    """Run the checks of the connection and of `project_ids`. With `backend_url`, check that Label Studio reaches it."""
    if not report.run_check("Label Studio", lambda: f"version {client.get_version()} at {client.url}"):
        return
    if not report.run_check("Token", lambda: f"belongs to {client.get_current_user().email}"):
        return
    report.run_check("Label Studio's telemetry", _check_telemetry, client)
    for project_id in project_ids:
        if report.run_check(f"Project {project_id}, label config", _check_config, client, project_id):
            report.run_check(f"Project {project_id}, tasks", _check_tasks, client, project_id, image_hosts)
            report.run_check(f"Project {project_id}, calls to labelloop", _check_backends, client, project_id)
    if backend_url:
        report.run_check("Calls to labelloop", _check_reachability, client, backend_url.rstrip("/"))


def _check_telemetry(client: LabelStudioClient) -> str:
    warnings = []
    if ANALYTICS_MARKER in client.transport.send("GET", "/user/login/", authenticate=False).text:
        warnings.append(
            "Its analytics are on. They send its vendor the bodies of API calls, ours included, which hold the text of "
            "tasks and the personal token. Start it with COLLECT_ANALYTICS=false."
        )
    # This page is served to a personal token only, and it shows only the browser's DSN.
    sentry_remedy = 'Start it with SENTRY_DSN="" and FRONTEND_SENTRY_DSN=""'
    if SENTRY_DSN_PATTERN.search(client.transport.send("GET", "/projects/").text):
        warnings.append(f"Its Sentry error reports are on. {sentry_remedy}.")
    elif warnings:
        warnings.append(f"{sentry_remedy} as well, to switch off its error reports.")
    if warnings:
        raise CheckWarning(" ".join(warnings))
    return "its analytics are off"


def _fetch_config(client: LabelStudioClient, project_id: int) -> LabelConfig:
    return parse_label_config(client.get_project(project_id).label_config)


def _check_config(client: LabelStudioClient, project_id: int) -> str:
    config = _fetch_config(client, project_id)
    tag_summaries = ", ".join(f"{tag.name} has {len(tag.class_names)} classes" for tag in config.control_tags)
    summary = f"{' and '.join(dict.fromkeys(config.modalities))}; {tag_summaries}"
    if config.notes:
        raise CheckWarning(f"{summary}. {' '.join(config.notes)}")
    return summary


def _check_tasks(client: LabelStudioClient, project_id: int, image_hosts: Sequence[str]) -> str:
    config, tasks = _fetch_config(client, project_id), client.get_task_page(project_id, None, after_id=0).tasks
    contents = [(task.id, content) for task in tasks if (content := config.read_content(task.data))]
    if not tasks:
        return "there are none yet"
    if not contents:
        raise UserError(config.format_missing_content_error())
    if len({config.read_contents(task.data) for task in tasks}) == 1 < len({config.hash_task(t.data) for t in tasks}):
        raise UserError(config.format_constant_content_error())
    if not config.is_url:
        return f"{len(contents):,} of the first {len(tasks):,} have text"
    fetcher = MediaFetcher(client.url, client.transport.get_authorization, image_hosts)
    sample = contents[:: math.ceil(len(contents) / SAMPLE_FILE_COUNT)]
    for task_id, url in sample:
        try:
            decode_media(config.input_fields[0], fetcher.fetch(task_id, url))
        except MediaError as error:
            raise UserError(f"The file of task {task_id} cannot be read: {error}.") from None
    return f"fetched and read {len(sample)} of their files"


def _check_backends(client: LabelStudioClient, project_id: int) -> str:
    if not (backend := next(iter(list_own_backends(client, project_id)), None)):
        return "it is not connected as an ML backend, and polling needs none"
    url = backend.url.rstrip("/")
    _check_reachability(client, url)
    if backend.state != CONNECTED_STATE:
        raise UserError(
            f"Label Studio reaches {url}, and is refused. Under Settings, Model, choose basic authentication "
            "and enter LABELLOOP_PASSWORD."
        )
    return f"connected at {url}"


def _check_reachability(client: LabelStudioClient, url: str) -> str:
    """Make Label Studio call `url`. Each request is invalid in a way that is found only after that call."""
    if not (project := next(client.list_projects(), None)):
        raise UserError("Create a project first: Label Studio calls a backend only on behalf of one.")
    response = client.transport.send("POST", "/api/ml/", body={"project": project.id, "url": f"{url}/probe"})
    if response.status_code == HTTPStatus.FORBIDDEN:
        variables = "ML_BLOCK_LOCAL_IP=false and SSRF_PROTECTION_ENABLED"
        raise UserError(SSRF_PROTECTION_MESSAGE.format(target=url, variable=variables))
    if "Successfully connected" not in response.text:
        raise UserError(
            f"Label Studio cannot reach labelloop at {url}. Check that `labelloop serve` is running, and its --port. "
            + (CONTAINER_HINT if is_loopback(urlsplit(url).hostname) else "")
            + "From another machine or container, labelloop needs --host 0.0.0.0."
        )
    response = client.transport.send("POST", "/api/webhooks/", body={"url": url, "actions": ["none"]})
    if response.status_code == HTTPStatus.FORBIDDEN:
        raise UserError(SSRF_PROTECTION_MESSAGE.format(target="the webhook", variable="SSRF_PROTECTION_ENABLED"))
    return f"Label Studio reaches {url}"
