"""The checks of what jobs need: Redis, workers, the artifact location, the device, the encoders and the disks."""

import os
import shutil
import uuid
from collections.abc import Sequence
from pathlib import Path

import huggingface_hub

from backend.diagnostics.report import Report
from backend.domain.errors import UserError
from backend.jobs import payload
from backend.jobs.rq_runner import RqRunner
from backend.worker.environment import describe_compute_device, is_encoder_cached

# The default encoders take 1.3 GB, and the embeddings of a text about 5 kB.
MIN_FREE_BYTES = 2 * 10**9
HUB_TIMEOUT_SECONDS = 20


def check_system(
    report: Report, redis_url: str | None, artifacts: str | None, encoder_names: Sequence[str], data_path: Path | None
) -> None:
    """Run the checks of this machine. `data_path` is None on a worker."""
    if not redis_url:
        report.run_check("Workers", lambda: "REDIS_URL is not set, so `labelloop serve` runs its own")
    elif report.run_check("Redis", _check_redis, redis_url):
        report.run_check("Workers", _check_workers, redis_url)
    if artifacts:
        report.run_check("Artifact location", _check_artifact_location, artifacts)
    report.run_check("Device", describe_compute_device)
    report.run_check("Models", _check_encoders, encoder_names)
    report.run_check("Disk for models", _check_disk, Path(huggingface_hub.constants.HF_HUB_CACHE), "HF_HOME")
    if data_path:
        report.run_check("Disk for data", _check_disk, data_path.expanduser().resolve(), "--data-dir")


def _check_redis(redis_url: str) -> str:
    RqRunner(redis_url).ping()
    return "it answers"


def _check_workers(redis_url: str) -> str:
    status = RqRunner(redis_url).get_worker_status()
    if status.error:
        raise UserError(status.error)
    return ", ".join(f"{count} to {queue_name}" for queue_name, count in status.counts.items())


def _check_artifact_location(artifacts: str) -> str:
    url = f"{payload.resolve_artifact_root(artifacts)}/doctor-{uuid.uuid4().hex}"
    try:
        payload.write_payload(url, payload.Payload(b"{}"))
        payload.read_payload(url)
        payload.remove_artifacts(url)
    except OSError as error:
        raise UserError(payload.format_artifact_error(error)) from None
    return "it can be written and read"


def _check_encoders(encoder_names: Sequence[str]) -> str:
    missing_names = [name for name in encoder_names if not is_encoder_cached(name)]
    for name in missing_names:
        try:
            config_url = huggingface_hub.hf_hub_url(name, "config.json")
            huggingface_hub.get_hf_file_metadata(config_url, timeout=HUB_TIMEOUT_SECONDS)
        except Exception as error:
            raise UserError(
                f"{name} is not on this machine, and cannot be downloaded ({type(error).__name__}). Check --encoder, "
                "or run `labelloop fetch` where there is a network, and point HF_HOME at a copy of the result."
            ) from None
    return f"{len(encoder_names) - len(missing_names)} cached, and {len(missing_names)} to be downloaded on first use"


def _check_disk(directory: Path, setting_name: str) -> str:
    existing_ancestor = next(path for path in (directory, *directory.parents) if os.access(path, os.F_OK))
    free_bytes = shutil.disk_usage(existing_ancestor).free
    if not existing_ancestor.is_dir() or not os.access(existing_ancestor, os.W_OK):
        raise UserError(f"This user cannot write to {directory}. Change its owner, or {setting_name}.")
    if free_bytes < MIN_FREE_BYTES:
        raise UserError(f"{directory} has {free_bytes / 10**9:.1f} GB left. Free some space, or change {setting_name}.")
    return f"{directory} has {free_bytes / 10**9:.0f} GB left"
