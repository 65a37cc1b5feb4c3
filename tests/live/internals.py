"""The live and slow tests' only access to the backend's Python internals and private file layout.

Everything else in these tiers uses the public surface, so a refactoring of the backend changes this module alone.
"""

import contextlib
import functools
import json
from importlib import resources

from sklearn.datasets import load_digits

from backend.annotation_types.project_model import ProjectModel
from backend.demo import label_studio_process
from backend.demo.datasets import load_digit_dataset
from backend.domain.errors import UserError
from backend.domain.keys import compute_field_key
from backend.jobs.payload import Payload, write_payload
from backend.jobs.rq_runner import PROTOCOL_VERSION
from backend.label_studio.client import LabelStudioClient
from backend.label_studio.transport import Transport
from backend.services import status_report
from backend.storage.data_directory import DataDirectory
from backend.storage.embedding_cache import EmbeddingCache

LABEL_STUDIO_VERSION = label_studio_process.LABEL_STUDIO_VERSION
Account = label_studio_process.Account
install_label_studio = label_studio_process.install_label_studio
get_isolated_environment = label_studio_process.get_isolated_environment
run_label_studio = label_studio_process.run_label_studio


# The state database


@functools.cache
def _open_directory(data_directory):
    return DataDirectory(data_directory)


def _open_database(data_directory):
    return _open_directory(data_directory).database


def reset_database_connections():
    """Make later calls open new connections. Call this after replacing a database file."""
    _open_directory.cache_clear()


def get_status(data_directory):
    """Return what `labelloop status --json` prints, without the cost of starting a process."""
    return json.loads(status_report.get_status(_open_directory(data_directory)).model_dump_json())


def attach_project(data_directory, project_id):
    """Make the server follow a project, as `serve --project` does at start-up."""
    _open_database(data_directory).add_project(project_id)


def pause_active_projects(data_directory):
    database = _open_database(data_directory)
    for project in database.list_projects():
        database.update_project(project.id, if_state="active", state="paused")


def get_project_creation_time(data_directory, project_id):
    """Return the stored Unix time that distinguishes a project from a later one with the same id."""
    return _open_database(data_directory).get_project(project_id).created_at


def set_project_creation_time(data_directory, project_id, creation_time):
    _open_database(data_directory).update_project(project_id, created_at=creation_time)


def count_fine_tuning_requests(data_directory, project_id):
    return _open_database(data_directory).get_project(project_id).fine_tuning_request_count


def get_holdout_task_ids(data_directory, project_id):
    """Return the ids of the tasks that were drawn as holdout samples."""
    database = _open_database(data_directory)
    holdout_keys = database.get_holdout_statuses(project_id)
    return {task.id for task, key in database.list_tasks(project_id) if key in holdout_keys}


def get_training_task_ids(data_directory, project_id):
    """Return the ids of the annotated tasks that the latest model was trained on, or None if it is unreadable.

    The set contains None if the model was trained on content that is neither an annotated task nor a holdout sample,
    such as a deleted task.
    """
    database = _open_database(data_directory)
    try:
        training_keys = ProjectModel.load(get_latest_model_path(data_directory, project_id)).training_keys
    except UserError:
        return None
    key_by_task_id = {task.id: key for task, key in database.list_tasks(project_id) if task.annotations}
    task_ids = {task_id for task_id, key in key_by_task_id.items() if key in training_keys}
    if training_keys - set(key_by_task_id.values()) - database.get_holdout_statuses(project_id).keys():
        task_ids.add(None)
    return task_ids


# A project's files


def get_project_directory(data_directory, project_id):
    return data_directory / "projects" / str(project_id)


def get_latest_model_path(data_directory, project_id):
    return _open_directory(data_directory).get_project_paths(project_id).latest_model


def get_embedding_cache_path(data_directory, project_id):
    return _open_directory(data_directory).get_project_paths(project_id).embedding_cache


def get_fine_tuned_weights_path(data_directory, project_id, run_id):
    return _open_directory(data_directory).get_project_paths(project_id).get_weights_path(run_id)


def read_cached_embeddings(data_directory, project_id, texts):
    """Return one row for each of `texts`, from the first encoder of the latest model."""
    model = ProjectModel.load(get_latest_model_path(data_directory, project_id))
    output_name = model.pipeline.encoders[0].output_names[0]
    with contextlib.closing(EmbeddingCache(get_embedding_cache_path(data_directory, project_id))) as cache:
        return cache.get_embeddings(output_name, [compute_field_key(text) for text in texts])


# Jobs. `job_kind` is "embed" or "train", as in `labelloop worker --jobs`.


def get_artifact_directory(data_directory):
    """Return the default location of job payloads."""
    return data_directory / "artifacts"


def write_orphaned_job_payload(data_directory, project_id, texts):
    """Write the payload that an interrupted fine-tuning job would leave."""
    path = get_artifact_directory(data_directory) / str(project_id) / "train" / "interrupted"
    write_payload(str(path), Payload(json.dumps(texts).encode()))


def _get_rq_queue_name(job_kind):
    return f"labelloop-v{PROTOCOL_VERSION}-{job_kind}"


def count_running_jobs(redis_client, job_kind):
    return redis_client.zcard(f"rq:wip:{_get_rq_queue_name(job_kind)}")


def count_queued_jobs(redis_client, job_kind):
    return redis_client.llen(f"rq:queue:{_get_rq_queue_name(job_kind)}")


def get_first_queued_job(redis_client, job_kind):
    """Return the Redis hash of the job at the head of the queue, or None if the queue is empty."""
    job_id = redis_client.lindex(f"rq:queue:{_get_rq_queue_name(job_kind)}", 0)
    return redis_client.hgetall(b"rq:job:" + job_id) if job_id else None


# The Label Studio client


def create_label_studio_client(url, token):
    return LabelStudioClient(Transport(url, token))


def get_authorization_header(client):
    return client.transport.get_authorization()


def set_access_token(client, access_token):
    """Replace the short-lived token that `client` obtained with its personal token."""
    client.transport._access.token = access_token


def fetch_project_id(client, project_id):
    """Request a project through `client`, and return the id in the response."""
    return client.get_project(project_id).id


# Bundled files and data


def get_ml_backend_source_path():
    """Return the file that users copy into a label-studio-ml server."""
    return resources.files("backend") / "ml_backend.py"


def load_digit_images():
    """Return the demo's digit images as (pixels, class name) pairs."""
    return [
        (pixels, str(digit)) for pixels, digit in zip(load_digit_dataset().contents, load_digits().target, strict=True)
    ]
