"""The scheduling of a project's embedding jobs: short ones, with the most urgent tasks first."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice

from backend.domain.encoders import EncoderSpec
from backend.domain.keys import FieldKey, TaskKey
from backend.features.embedding_store import EmbeddingStore, group_encoders
from backend.jobs.job_controller import JobController
from backend.jobs.messages import EmbeddingResult
from backend.storage.project_paths import ProjectPaths
from backend.task_sync.content_loader import ContentLoader

# Design choices. A new task or a /predict request waits behind at most one job, so each job is sized to take about
# `TARGET_JOB_SECONDS`, within these limits on its number of contents and on the change from one job to the next.
TARGET_JOB_SECONDS = 6
INITIAL_JOB_SIZE = 128
MIN_JOB_SIZE = 16
MAX_JOB_SIZE = 8192
MIN_GROWTH_FACTOR = 0.5
MAX_GROWTH_FACTOR = 4


@dataclass(frozen=True)
class EmbeddingDemand:
    """Tasks and reference texts that should have embeddings from some encoders, the most urgent first."""

    encoders: Sequence[EncoderSpec]
    task_keys: Iterable[TaskKey]
    reference_texts: Mapping[FieldKey, str] = field(default_factory=dict)


class EmbeddingScheduler:
    """Submits embedding jobs through `jobs`, and caches their results."""

    def __init__(
        self,
        jobs: JobController[list[FieldKey], EmbeddingResult],
        store: EmbeddingStore,
        loader: ContentLoader,
        paths: ProjectPaths,
    ) -> None:
        self.jobs = jobs
        self._store = store
        self._loader = loader
        self._paths = paths
        self._job_size = INITIAL_JOB_SIZE

    def collect(self) -> bool:
        """Cache the result of a job that has just succeeded, and return whether there was one."""
        previous_failure_count = self.jobs.failure_count
        if not (finished := self.jobs.collect()):
            if self.jobs.failure_count > previous_failure_count:
                # The job may have run out of memory.
                self._job_size = max(MIN_JOB_SIZE, self._job_size // MAX_GROWTH_FACTOR)
            return False
        field_keys, result = finished
        self._store.save_result(field_keys, result)
        # The duration of a much smaller job is mostly overhead.
        if len(field_keys) >= self._job_size / 2 / len(self._store.modalities):
            factor = TARGET_JOB_SECONDS / max(result.duration_seconds, TARGET_JOB_SECONDS / MAX_GROWTH_FACTOR)
            size = min(self._job_size, len(field_keys) * len(self._store.modalities))
            self._job_size = min(MAX_JOB_SIZE, max(MIN_JOB_SIZE, round(size * max(MIN_GROWTH_FACTOR, factor))))
        return True

    def schedule(self, demands: Iterable[EmbeddingDemand]) -> bool:
        """Start a job, or downloads, for the first unmet demand, and return whether there is one."""
        return any(map(self._schedule_demand, demands))

    def _schedule_demand(self, demand: EmbeddingDemand) -> bool:
        store, loader = self._store, self._loader
        is_task_embedded = store.create_task_check(demand.encoders)
        missing_keys = (key for key in demand.task_keys if not is_task_embedded(key) and not loader.is_in_backoff(key))
        task_count = max(1, self._job_size // len(store.modalities))
        # The files of the next job are fetched while this one runs.
        upcoming_keys = list(islice(missing_keys, 2 * task_count))
        loader.prefetch(upcoming_keys)
        for group in group_encoders(demand.encoders, store.modalities):
            contents = store.load_missing_contents(group, upcoming_keys[:task_count], loader.load_contents)
            if group.encoders[0].modality == "text":
                is_embedded = store.create_embedded_check(group.encoders)
                contents = {
                    key: text for key, text in demand.reference_texts.items() if not is_embedded(key)
                } | contents
            if contents:
                run_id = group.encoders[0].run_id
                weights = self._paths.read_weights(run_id) if run_id else b""
                self.jobs.submit(store.create_request(group.encoders, contents.values(), weights), list(contents))
                return True
        return bool(upcoming_keys)
