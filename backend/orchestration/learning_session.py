"""The learning and publishing for one project, under one label config and one set of options."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice

from backend.annotation_types.project_learner import ProjectLearner
from backend.domain.encoders import EncoderSpec
from backend.domain.keys import TaskKey
from backend.domain.label_config import LabelConfig
from backend.domain.options import Options
from backend.domain.project import Project
from backend.domain.status import FineTuningStatus, ProgressStatus, QualityStatus, UnreadableTask
from backend.domain.tasks import Result
from backend.features.candidate_pool import iterate_candidates
from backend.features.embedding_store import EmbeddingStore
from backend.jobs.job_controller import JobController
from backend.jobs.messages import EmbeddingResult, FineTuningResult
from backend.jobs.payload import get_project_artifact_url
from backend.label_studio.queue_publisher import HEAD_SIZE, RESERVE_SIZE
from backend.orchestration import quality_metrics
from backend.orchestration.embedding_scheduler import EmbeddingDemand, EmbeddingScheduler
from backend.orchestration.encoder_selector import EncoderSelector
from backend.orchestration.prediction_service import PredictionRequest
from backend.orchestration.round_runner import RoundRunner
from backend.orchestration.server_context import ServerContext
from backend.orchestration.session_events import Event, PendingWork, Work, get_sync_events
from backend.orchestration.training_scheduler import TrainingScheduler
from backend.storage.embedding_cache import EmbeddingCache
from backend.task_sync.content_loader import ContentLoader
from backend.task_sync.task_index import TaskChange
from backend.task_sync.task_synchronizer import TaskSynchronizer

# A design choice: after this many seconds without a change, pre-annotations are refreshed down to this queue depth.
REFRESH_DEPTH_BY_IDLE_SECONDS = ((20, None), (3, RESERVE_SIZE), (0, 2 * HEAD_SIZE))
# A design choice: a scheduled run waits until this many unlabelled tasks are embedded, if there are that many.
MIN_UNLABELLED_COUNT_FOR_FINE_TUNING = 2000
# A limit on the size of the status.
MAX_LISTED_FAILURE_COUNT = 20


class LearningSession:
    """Turns changes into events, and performs the work that they make due. `session_events` has the table."""

    def __init__(
        self,
        context: ServerContext,
        project: Project,
        config: LabelConfig,
        options: Options,
        default_result: Result = (),
    ) -> None:
        options.validate_modality(config.modality)
        self.options = options
        self._config = config
        self._context = context
        self._project = project
        self._paths = context.directory.get_project_paths(project.id)
        self._paths.delete_abandoned_files()
        clock, database = context.clock, context.database
        self.synchronizer = TaskSynchronizer(context.client, database, project, config, clock, context.import_monitor)
        self._index = self.synchronizer.index
        self._loader = ContentLoader(
            self.synchronizer, context.media_fetcher, self._paths.media_cache, context.media_cache_bytes, clock
        )
        self._store = EmbeddingStore(
            EmbeddingCache(self._paths.embedding_cache), self._loader.get_field_key, config.modalities
        )
        artifact_url = get_project_artifact_url(context.artifact_root, project.id)
        self._embedding = EmbeddingScheduler(
            JobController(context.runner, "embed", artifact_url, EmbeddingResult, clock),
            self._store,
            self._loader,
            self._paths,
        )
        self._training = TrainingScheduler(
            context,
            project,
            JobController(context.runner, "train", artifact_url, FineTuningResult, clock),
            self._loader,
        )
        self._encoder_selector = EncoderSelector(database, project, config, options, self._index, self._loader)
        self._rounds = RoundRunner(context, project.id, self.synchronizer, default_result)
        self._learner: ProjectLearner | None = None
        self._pending = PendingWork()
        self._changed_at = clock.monotonic()
        self._embedded_count = 0
        self._class_counts = quality_metrics.count_classes(config.control_tags, self._index.labels)

    @property
    def is_busy(self) -> bool:
        """Whether a step will soon have something to do, even if nothing changes in Label Studio."""
        return (
            self._embedding.jobs.is_running or bool(self._loader.media.pending_keys) or self.synchronizer.has_more_pages
        )

    @property
    def notes(self) -> tuple[str, ...]:
        return self._config.notes

    @property
    def quality(self) -> QualityStatus | None:
        return self._rounds.quality

    @property
    def error(self) -> str | None:
        if self._index.entries and not self._index.task_ids_by_key:
            return self._config.format_missing_content_error()
        if self._index.has_constant_content:
            return self._config.format_constant_content_error()
        return self._embedding.jobs.error or self._training.jobs.error or self._rounds.registry.error

    def step(self, project: Project, requests: Sequence[PredictionRequest]) -> None:
        """Act on everything that has changed since the previous step."""
        pending = self._pending
        self._handle_project_changes(project)
        self._handle_task_changes()
        request_keys = self._register_requests(requests)
        if Work.SELECT_ENCODERS in pending:
            self._select_encoders()
        if not (learner := self._learner) or Work.SELECT_ENCODERS in pending or self._index.has_constant_content:
            for request in requests:
                request.decline()
            return
        if self._embedding.collect() | self._training.collect(learner):
            pending.handle(Event.JOB_FINISHED)
        if Work.PRUNE_CACHES in pending:
            self._prune_caches(learner)
        # The job runs on a worker while this thread ranks and publishes.
        can_embed = Work.EMBED in pending and self._embedding.jobs.can_submit
        if can_embed and not self._embedding.schedule(self._list_embedding_demands(learner)):
            pending.complete(Work.EMBED)
        can_write = not self._context.import_monitor.should_defer_writes
        if Work.RUN_ROUND in pending and can_write:
            self._run_round(learner)
        for request, keys in zip(requests, request_keys, strict=True):
            self._reply_if_ready(request, keys)
        if Work.REFRESH_PRE_ANNOTATIONS in pending and can_write:
            self._refresh_pre_annotations()
        if can_write:
            self._rounds.publish_imported_changes()
        if Work.RUN_ROUND not in pending:
            self._schedule_fine_tuning(learner)

    def get_progress(self) -> ProgressStatus:
        index, training, rounds, failures = self._index, self._training, self._rounds, self._loader.media.failures
        latest_models = rounds.latest_round.model.models if rounds.latest_round else ()
        return ProgressStatus(
            task_count=len(index.entries),
            distinct_count=len(index.task_ids_by_key),
            embedded_count=self._embedded_count,
            label_count=len(index.labels),
            model_annotated_count=len(index.model_annotated_ids),
            waiting_count=len(index.waiting_ids),
            class_counts=self._class_counts,
            orphaned_values=quality_metrics.list_orphaned_values(index),
            empty_answer_task_count=len(index.empty_answer_ids),
            empty_answers=quality_metrics.list_empty_answers(index),
            queue_length=len(index.waiting_ids.intersection(self.synchronizer.predictions.queue_entries)),
            encoder_names=tuple(encoder.name for encoder in self._learner.features.encoders) if self._learner else (),
            fine_tuning=FineTuningStatus(
                is_enabled=self.options.is_fine_tuning_enabled,
                is_running=training.jobs.is_running,
                is_requested=training.is_requested and self.options.is_fine_tuning_enabled,
                run_count=training.run.run_count if training.run else 0,
                last_run=training.run.report if training.run else None,
                model_share=round(max((model.fine_tuned_share for model in latest_models), default=0), 2),
            ),
            unreadable_count=len(failures),
            unreadable_tasks=tuple(
                UnreadableTask(task_id=failure.task_id, cause=failure.cause)
                for failure in islice(failures.values(), MAX_LISTED_FAILURE_COUNT)
            ),
            round_count=rounds.round_count,
            model_name=rounds.served.name if rounds.served else None,
            learned_label_count=rounds.learned_label_count,
        )

    def close(self) -> None:
        self._store.cache.close()
        self._loader.media.close()
        self._embedding.jobs.cancel()
        self._training.jobs.cancel()

    def _handle_project_changes(self, project: Project) -> None:
        previous, self._project = self._project, project
        if (project.pinned_version, project.holdout_request_count) != (
            previous.pinned_version,
            previous.holdout_request_count,
        ):
            self._pending.handle(Event.USER_REQUEST)
        if project.fine_tuning_request_count != previous.fine_tuning_request_count:
            self._training.request_count = project.fine_tuning_request_count
            self._embedding.jobs.allow_retry()

    def _handle_task_changes(self) -> None:
        if self._loader.collect_fetches():
            self._pending.handle(Event.OMITTED_FILES_CHANGED)
        if self._loader.media.has_due_retries:
            self._pending.handle(Event.FETCH_RETRY_DUE)
        changes = self.synchronizer.pop_changes()
        for event in get_sync_events(changes, self.synchronizer.has_more_pages):
            self._pending.handle(event)
        if TaskChange.ANY in changes:
            self._changed_at = self._context.clock.monotonic()
            self._class_counts = quality_metrics.count_classes(self._config.control_tags, self._index.labels)
            self._embedding.jobs.allow_retry()
            if self._encoder_selector.is_outdated():
                self._pending.handle(Event.ENCODER_SELECTION_OUTDATED)
        if TaskChange.DELETION in changes:
            # The archive holds the text of the deleted tasks.
            self._paths.export_archive.unlink(missing_ok=True)

    def _register_requests(self, requests: Sequence[PredictionRequest]) -> list[list[TaskKey | None]]:
        self._loader.clear_requested_tasks()
        if requests:
            self._pending.handle(Event.PREDICTION_REQUESTED)
        return [list(map(self._loader.add_requested_task, request.tasks)) for request in requests]

    def _select_encoders(self) -> None:
        if self._index.task_ids_by_key:
            if not (encoders := self._encoder_selector.select()):
                return
            if not self._learner or self._learner.features.encoders != encoders:
                self._learner = ProjectLearner(self._config, self._store, encoders, self.options)
                self._rounds.discard_model()
                self._training.restore(self._learner)
                self._pending.handle(Event.ENCODERS_SELECTED)
        self._pending.complete(Work.SELECT_ENCODERS)

    def _prune_caches(self, learner: ProjectLearner) -> None:
        """Delete the embeddings and the files of tasks and of encoders that are no longer used."""
        features = learner.features
        field_keys = self._loader.get_used_field_keys() | features.reference_texts.keys()
        output_names = {name for encoder in features.all_encoders for name in encoder.output_names}
        # Before the first round, the pinned version has not been loaded, and its run is known only from its record.
        if run_id := self._rounds.registry.get_run_id(self._project.pinned_version):
            output_names.update(features.encoders[0].with_run(run_id).output_names)
        self._store.cache.retain(output_names, field_keys)
        self._loader.media.retain(field_keys)
        self._embedded_count = sum(map(self._store.create_task_check(features.encoders), self._index.field_keys))
        self._pending.complete(Work.PRUNE_CACHES)

    def _get_pinned_encoder(self) -> EncoderSpec | None:
        served = self._rounds.served
        return served.model.pipeline.fine_tuned_encoder if served and served.model.version else None

    def _list_embedding_demands(self, learner: ProjectLearner) -> Iterator[EmbeddingDemand]:
        """Yield what should be embedded, the most urgent first."""
        index, features, requested_keys = self._index, learner.features, self._loader.requested_keys
        if requested_keys:
            yield EmbeddingDemand(features.encoders, requested_keys, features.reference_texts)
        if (pinned_encoder := self._get_pinned_encoder()) and self._rounds.served:
            queued_ids = index.waiting_ids.intersection(self.synchronizer.predictions.queue_entries)
            queued_keys = (key for task_id in queued_ids if (key := index.entries[task_id].key) is not None)
            sample_keys = index.labels.keys() & self._rounds.served.holdout_keys
            yield EmbeddingDemand([pinned_encoder], chain(requested_keys, queued_keys, sample_keys))
        if features.fine_tuned:
            # Holdout samples get no fine-tuned embeddings that unlabelled tasks lack, or they would overstate accuracy.
            latest_round = self._rounds.latest_round
            training_keys = latest_round.features.labelled_keys if latest_round else ()
            existing_keys = (key for key in training_keys if key in index.field_keys)
            yield EmbeddingDemand([features.fine_tuned.spec], chain(requested_keys, existing_keys))
        yield EmbeddingDemand(features.encoders, index.labels, features.reference_texts)
        if self._embedded_count < len(index.field_keys):
            candidate_keys = iterate_candidates(index.unlabelled_keys, len(index.labels))
            yield EmbeddingDemand(features.encoders, chain(candidate_keys, index.field_keys))

    def _run_round(self, learner: ProjectLearner) -> None:
        if learner.features.has_reference_embeddings():
            unreadable_keys = self._loader.filter_unreadable(self._index.unlabelled_keys)
            self._rounds.run_round(learner, self._project, unreadable_keys, self._class_counts)
        self._pending.complete(Work.RUN_ROUND)
        self._pending.handle(Event.ROUND_FINISHED)
        if self._project.pinned_version is not None:
            self._pending.handle(Event.PINNED_MODEL_SERVED)

    def _refresh_pre_annotations(self) -> None:
        idle_seconds = self._context.clock.monotonic() - self._changed_at
        depth = next(depth for seconds, depth in REFRESH_DEPTH_BY_IDLE_SECONDS if idle_seconds >= seconds)
        if not self._rounds.served or (self._rounds.refresh_pre_annotations(depth) and depth is None):
            self._pending.complete(Work.REFRESH_PRE_ANNOTATIONS)

    def _reply_if_ready(self, request: PredictionRequest, keys: Sequence[TaskKey | None]) -> None:
        served = self._rounds.served
        needed_keys = {key for key in keys if key is not None and not self._loader.is_in_backoff(key)}
        is_ready = (
            served and set(self._store.filter_embedded(needed_keys, served.model.pipeline.all_encoders)) == needed_keys
        )
        is_hopeless = (
            not self._index.labels or self._embedding.jobs.error or self._context.clock.monotonic() > request.deadline
        )
        if not (is_ready or is_hopeless):
            return
        if not served:
            request.decline()
            return
        pre_annotations = served.create_pre_annotations(keys)
        request.reply.set_result(
            [
                None
                if not pre_annotation or served.must_hide(task.id, key)
                else self._rounds.complete_pre_annotation(task.id, pre_annotation)
                for task, key, pre_annotation in zip(request.tasks, keys, pre_annotations, strict=True)
            ]
        )

    def _schedule_fine_tuning(self, learner: ProjectLearner) -> None:
        if not (latest_round := self._rounds.latest_round):
            return
        index, learned_label_count = self._index, self._rounds.learned_label_count
        required_count = len(index.labels) + min(MIN_UNLABELLED_COUNT_FOR_FINE_TUNING, len(index.unlabelled_keys))
        missing_count = max(required_count - self._embedded_count, len(index.labels) - learned_label_count)
        has_enough_embeddings = self.synchronizer.is_up_to_date and missing_count <= len(self._loader.media.failures)
        self._training.schedule(learner, latest_round, learned_label_count, has_enough_embeddings)
