"""A project as Label Studio has it now, with its served model. It needs no running server."""

import contextlib
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass
from pathlib import Path

from backend.annotation_types.project_model import ProjectModel
from backend.annotation_types.registry import parse_label_config
from backend.domain.contents import Content
from backend.domain.errors import UserError
from backend.domain.keys import TaskKey
from backend.domain.label_config import LabelConfig
from backend.domain.project import Project
from backend.evaluation.holdout import HoldoutSampler
from backend.finalization.inference import BatchInference
from backend.jobs.executor import JobExecutor
from backend.label_studio.client import LabelStudioClient
from backend.label_studio.media_fetcher import MediaFetcher
from backend.label_studio.schemas import RemoteProject
from backend.storage.data_directory import DataDirectory
from backend.storage.embedding_cache import EmbeddingCache
from backend.task_sync.content_loader import ContentLoader
from backend.task_sync.task_index import TaskIndex
from backend.task_sync.task_keys import TaskKeyRegistry
from backend.task_sync.task_synchronizer import TaskSynchronizer

# A limit on the temporary disk space for fetched files.
MEDIA_CACHE_BYTES = 10**9


@dataclass(frozen=True)
class FinalizationContext:
    """The dependencies of `accept` and `export`."""

    client: LabelStudioClient
    directory: DataDirectory
    media_fetcher: MediaFetcher
    executor: JobExecutor


@dataclass(frozen=True)
class ProjectSnapshot:
    """The state from which `accept` and `export` work."""

    context: FinalizationContext
    project: Project
    remote: RemoteProject
    model: ProjectModel
    synchronizer: TaskSynchronizer
    inference: BatchInference
    sampler: HoldoutSampler

    @property
    def config(self) -> LabelConfig:
        return self.synchronizer.config

    @property
    def index(self) -> TaskIndex:
        return self.synchronizer.index

    def select_holdout_keys(self, answered_keys: Set[TaskKey], readable_keys: Set[TaskKey]) -> list[TaskKey]:
        """Return those of `answered_keys` that represent the readable unlabelled tasks and were not trained on."""
        unlabelled_keys = self.index.unlabelled_keys & readable_keys
        sample_keys = self.sampler.select_unbiased(self.sampler.filter_active(answered_keys), unlabelled_keys)
        return sorted(set(sample_keys) - self.model.training_keys)


def fetch_remote_project(client: LabelStudioClient, project: Project) -> RemoteProject:
    """Return the project from Label Studio, or raise `UserError` if that is another project with the same id."""
    remote = client.get_project(project.id)
    if project.created_at not in (None, remote.creation_timestamp):
        raise UserError(
            f"Project {project.id} at {client.url} is not the one that was attached. Check LABEL_STUDIO_URL."
        )
    return remote


@contextlib.contextmanager
def open_snapshot(context: FinalizationContext, project: Project) -> Iterator[ProjectSnapshot]:
    """Read the whole project into a temporary directory, and load the pinned or the latest model."""
    remote = fetch_remote_project(context.client, project)
    paths = context.directory.get_project_paths(project.id)
    model_path = paths.get_version_path(project.pinned_version) if project.pinned_version else paths.latest_model
    if not model_path.exists() or not (model := ProjectModel.load(model_path)).label_count:
        raise UserError(f"Project {project.id} has no model yet. Label some tasks while `labelloop serve` runs.")
    config = parse_label_config(remote.label_config).map_values(project.value_mappings)
    if not model.fits_config(config):
        raise UserError("The label config has changed since this model was made. Unpin it, or let the server catch up.")
    # They are read now, because the server deletes weights once it has newer ones.
    run_ids = {model.pipeline.run_id, project.fine_tuning_run.encoder.run_id if project.fine_tuning_run else None}
    weights_by_run = {run_id: paths.read_weights(run_id) for run_id in run_ids if run_id and paths.has_weights(run_id)}
    if model.pipeline.run_id and model.pipeline.run_id not in weights_by_run:
        raise UserError("The model's fine-tuned weights are missing or corrupt. Unpin it, or let the server catch up.")

    with paths.create_temporary_directory() as temporary_path, contextlib.ExitStack() as stack:
        temporary_directory = DataDirectory(Path(temporary_path))
        stack.callback(temporary_directory.engine.close_connections)
        synchronizer = _read_project(context, project, config, temporary_directory)
        clock = context.client.transport.clock
        loader = ContentLoader(
            synchronizer, context.media_fetcher, Path(temporary_path, "media"), MEDIA_CACHE_BYTES, clock
        )
        stack.callback(loader.media.close)
        cache = stack.enter_context(contextlib.closing(EmbeddingCache(paths.embedding_cache)))

        def load_contents(keys: Sequence[TaskKey], input_index: int = 0) -> dict[TaskKey, Content]:
            loader.prefetch(keys)
            loader.media.collect_fetches(block=True)
            return loader.load_contents(keys, input_index)

        inference = BatchInference(load_contents, loader.get_field_key, weights_by_run, context.executor, cache)
        sampler = HoldoutSampler(project.created_at or 0, context.directory.database.get_holdout_statuses(project.id))
        yield ProjectSnapshot(context, project, remote, model, synchronizer, inference, sampler)


def _read_project(
    context: FinalizationContext, project: Project, config: LabelConfig, temporary_directory: DataDirectory
) -> TaskSynchronizer:
    """Read every task into `temporary_directory`, under the key that the server has given it."""
    key_registry = TaskKeyRegistry(config)
    for task, stored_key in context.directory.database.list_tasks(project.id, annotated_first=True):
        key_registry.register(task, stored_key)
    temporary_directory.database.add_project(project.id)
    synchronizer = TaskSynchronizer(
        context.client,
        temporary_directory.database,
        project.model_copy(update={"synced_at": None}),
        config,
        context.client.transport.clock,
        key_registry=key_registry,
    )
    synchronizer.sync()
    while synchronizer.has_more_pages:
        synchronizer.read_next_page()
    return synchronizer
