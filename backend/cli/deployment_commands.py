"""The commands that prepare a deployment: `doctor` and `fetch`."""

import json
import sys
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from backend.cli.common_options import (
    DATA_DIRECTORY,
    MAX_PROJECT_ID,
    Artifacts,
    AsJson,
    DataPath,
    ImageHosts,
    LabelStudioUrl,
    RedisUrl,
    create_client,
    create_option,
    has_database,
    read_secret,
)
from backend.cli.terminal import print_lines

if TYPE_CHECKING:
    from backend.diagnostics.report import Finding

EncoderName = Annotated[str | None, create_option("encoder", "A Hugging Face encoder, in place of the default ones.")]


def run_diagnostics(
    project_ids: Annotated[
        list[int] | None,
        create_option("project", "A project to check. Default: those attached.", min=1, max=MAX_PROJECT_ID),
    ] = None,
    backend_url: Annotated[
        str | None, create_option("backend-url", "Check that Label Studio can reach labelloop at this URL.")
    ] = None,
    is_worker: Annotated[bool, create_option("worker", "Check only what a worker needs.")] = False,
    encoder_name: EncoderName = None,
    as_json: AsJson = False,
    data_path: DataPath = DATA_DIRECTORY,
    url: LabelStudioUrl = None,
    redis_url: RedisUrl = None,
    artifacts: Artifacts = None,
    image_hosts: ImageHosts = None,
) -> None:
    """Check the connections, projects, workers, models and disk, and name the setting behind each failure."""
    from backend.diagnostics.label_studio import check_label_studio
    from backend.diagnostics.report import Report
    from backend.diagnostics.server import check_server
    from backend.diagnostics.system import check_system
    from backend.domain.encoders import PIXEL_ENCODER
    from backend.services.encoder_download import list_encoders

    def check_settings() -> str:
        create_client(url)
        password_state = "a password" if read_secret("LABELLOOP_PASSWORD") else "no password, so loopback only"
        return f"a URL, a token and {password_state}"

    report = Report(lambda finding: None if as_json else _print_finding(finding))
    projects = []
    if not is_worker and report.run_check("Settings", check_settings):
        if has_database(data_path):
            projects = check_server(report, data_path, project_ids or [])
        checked_ids = project_ids or [project.id for project in projects]
        check_label_studio(report, create_client(url), checked_ids, backend_url, image_hosts or ())
    used_names = {name for project in projects if project.progress for name in project.progress.encoder_names}
    encoder_names = [] if encoder_name else sorted(used_names - {PIXEL_ENCODER.name})
    encoder_names = encoder_names or [name for _, name in list_encoders(None, encoder_name)]
    check_system(report, redis_url, artifacts, encoder_names, None if is_worker else data_path)
    if as_json:
        print(json.dumps({"ok": report.has_passed, "checks": list(map(asdict, report.findings))}))
    raise typer.Exit(0 if report.has_passed else 1)


def fetch_encoders(
    data: Annotated[Literal["all", "text", "image"], create_option("data", "The kind of data that it is for.")] = "all",
    encoder_name: EncoderName = None,
) -> None:
    """Download the encoders into HF_HOME, for a site with no internet access."""
    from huggingface_hub.constants import HF_HOME

    from backend.jobs.executor import InProcessExecutor
    from backend.services.encoder_download import download_encoder, list_encoders

    for modality, name in list_encoders(None if data == "all" else data, encoder_name):
        print(f"Fetching {name}", file=sys.stderr)
        download_encoder(modality, name, InProcessExecutor())
    print(f"The encoders are in {HF_HOME}. Use a copy of it as HF_HOME, with HF_HUB_OFFLINE=1.")


def _print_finding(finding: Finding) -> None:
    verdict = "WARNING" if finding.warning else "ok" if finding.ok else "FAILED"
    print_lines([f"{verdict:<8}{finding.check}: {finding.detail}"])
