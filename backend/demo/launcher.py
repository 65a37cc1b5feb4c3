"""The start of the demo. Its projects and labels persist between starts."""

import hashlib
import itertools
import json
import secrets
import sys
from dataclasses import asdict
from pathlib import Path

from backend.demo.datasets import DemoDataset
from backend.demo.label_studio_process import Account, install_label_studio, run_label_studio
from backend.domain.logging_config import configure_logging
from backend.domain.options import Options
from backend.label_studio.client import LabelStudioClient
from backend.label_studio.schemas import ProjectListing
from backend.label_studio.transport import Transport, parse_response
from backend.server import ServerSettings, run_server

IMPORT_BATCH_SIZE = 500
DATASET_HASH_LENGTH = 12

WELCOME_MESSAGE = """
Open {label_studio_url}/projects/{project_id}/data and log in:

    email     {account.user}
    password  {account.password}

Press "Label All Tasks". The order follows each answer, and suggestions appear as the model gains confidence.
The dashboard is at {dashboard_url}/projects/{project_id}
Ctrl+C stops the demo, and keeps your labels in {directory}.
"""


def run_demo(dataset: DemoDataset, directory: Path, environment_directory: Path, port: int, options: Options) -> None:
    """Install and start Label Studio on `port`, import `dataset`, and serve it until interrupted."""
    install_label_studio(environment_directory)
    account = _load_or_create_account(directory)
    print("Starting Label Studio. The first start takes about a minute.", file=sys.stderr)
    variables = {"DISABLE_SIGNUP_WITHOUT_LINK": "true"}
    with run_label_studio(environment_directory, directory / "label-studio", port, account, variables) as url:
        client = LabelStudioClient(Transport(url, account.token))
        project_id = _ensure_project(client, dataset)

        def print_welcome_message(dashboard_url: str) -> None:
            message = WELCOME_MESSAGE.format(
                label_studio_url=url,
                dashboard_url=dashboard_url,
                project_id=project_id,
                account=account,
                directory=directory,
            )
            print(message, flush=True)

        # Routine log lines would scroll the password out of view.
        configure_logging(quiet=True)
        run_server(
            client, ServerSettings(directory / "labelloop", [project_id], port=0), options, print_welcome_message
        )


def _load_or_create_account(directory: Path) -> Account:
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not (file := directory / "account.json").exists():
        file.touch(0o600)
        file.write_text(json.dumps(asdict(Account("demo@example.com", secrets.token_hex(6), secrets.token_hex(20)))))
    return Account(**json.loads(file.read_text()))


def _ensure_project(client: LabelStudioClient, dataset: DemoDataset) -> int:
    """Return the id of the project that holds `dataset`. Create it, or complete an interrupted import, if needed."""
    label_config, tasks = dataset.create_label_config(), dataset.create_tasks()
    # Existing demo directories identify their projects by the hash of a config in which the choice is optional.
    optional_config = dataset.create_label_config(requires_choice=False)
    dataset_hash = hashlib.sha256(json.dumps([optional_config, tasks]).encode()).hexdigest()[:DATASET_HASH_LENGTH]
    description = f"labelloop demo {dataset_hash}"
    listings = client.list_projects(fields="id,description,label_config,task_number,total_annotations_number")
    project = next((listing for listing in listings if listing.description == description), None)
    if not project:
        body = {"title": dataset.title, "description": description, "label_config": label_config}
        project = parse_response(client.transport.request("POST", "/api/projects/", body=body), ProjectListing)
    elif project.label_config == optional_config != label_config:
        client.transport.request("PATCH", f"/api/projects/{project.id}/", body={"label_config": label_config})
    if not project.total_annotations_number:
        for batch in itertools.batched(tasks[project.task_number or 0 :], IMPORT_BATCH_SIZE, strict=False):
            client.transport.request("POST", f"/api/projects/{project.id}/import", body=batch)
    return project.id
