"""The scheduling of a project's fine-tuning runs, and the storage of the latest one."""

from dataclasses import dataclass

import structlog

from backend.annotation_types.project_learner import PendingFineTuning, ProjectLearner, ProjectRound
from backend.domain.control_tag import AnyControlTag
from backend.domain.project import FineTuningRun, Project
from backend.domain.status import FineTuningReport
from backend.features.round_features import FineTunedEncoder
from backend.jobs.job_controller import JobController
from backend.jobs.messages import FineTuningResult
from backend.orchestration.server_context import ServerContext
from backend.task_sync.content_loader import ContentLoader
from strategies.training_schedule import should_start_fine_tuning

# Design choices: a run waits this long for the files of its labelled tasks and of this many candidates.
PREFETCH_TIMEOUT_SECONDS = 120
PREFETCH_CANDIDATE_COUNT = 500

log = structlog.get_logger()


@dataclass(frozen=True)
class RunContext:
    """What is needed to record a run when its job has finished."""

    pending: PendingFineTuning
    tag: AnyControlTag
    label_count: int


class TrainingScheduler:
    """Starts a run when the labels have grown enough or a user asks, and gives its result to the learner."""

    def __init__(
        self,
        context: ServerContext,
        project: Project,
        jobs: JobController[RunContext, FineTuningResult],
        loader: ContentLoader,
    ) -> None:
        self.jobs = jobs
        self.run = project.fine_tuning_run
        """The run that is in use."""
        self.request_count = project.fine_tuning_request_count
        """The total number of runs that users have requested."""
        self._context = context
        self._project_id = project.id
        self._paths = context.directory.get_project_paths(project.id)
        self._loader = loader
        self._request_count_at_last_attempt = self.run.request_count if self.run else 0
        self._label_count_at_last_attempt = 0
        self._prefetch_started_at: float | None = None

    @property
    def is_requested(self) -> bool:
        return self.request_count > self._request_count_at_last_attempt

    def restore(self, learner: ProjectLearner) -> None:
        """Give a new `learner` the stored run. A run whose files are lost or whose encoder differs is discarded."""
        # A running job belongs to the previous learner.
        self.jobs.cancel()
        features, run = learner.features, self.run
        is_usable = (
            run is not None
            and learner.options.is_fine_tuning_enabled
            and run.encoder.shares_weights_with(features.store.pin_commit(features.encoders[0]))
            and self._paths.has_weights(run.encoder.run_id)
            and features.store.cache.get_keys(run.encoder.output_names[0])
        )
        if run and is_usable:
            features.fine_tuned = FineTunedEncoder(run.encoder, run.training_keys)
        else:
            self.run = None

    def collect(self, learner: ProjectLearner) -> bool:
        """Store and apply the result of a job that has just succeeded, and return whether there was one."""
        if not (finished := self.jobs.collect()):
            return False
        run_context, result = finished
        encoder = run_context.pending.encoder
        assert encoder.spec.run_id
        self._paths.write_weights(encoder.spec.run_id, result.attachment)
        learner.apply_fine_tuning(run_context.pending, result)
        self.run = FineTuningRun(
            encoder=encoder.spec,
            training_keys=encoder.training_keys,
            tag_name=run_context.tag.name,
            class_names=tuple(run_context.tag.class_names),
            options=learner.options.get_fine_tuning_options(),
            report=FineTuningReport(
                **dict(result.report), run_id=encoder.spec.run_id, label_count=run_context.label_count
            ),
            request_count=self._request_count_at_last_attempt,
            run_count=self.run.run_count + 1 if self.run else 1,
        )
        self._context.database.update_project(self._project_id, fine_tuning_run=self.run)
        log.info("fine-tuning finished", **self.run.report.model_dump(exclude_none=True))
        return True

    def schedule(
        self, learner: ProjectLearner, latest_round: ProjectRound, label_count: int, has_enough_embeddings: bool
    ) -> None:
        """Start a run if one is requested, is to be retried, or is due at `label_count` labels."""
        if self.is_requested or should_start_fine_tuning(label_count, self._label_count_at_last_attempt):
            self.jobs.allow_retry()
        if not self.jobs.can_submit:
            return
        run = self.run if self.run and self.run.options == learner.options.get_fine_tuning_options() else None
        is_due = has_enough_embeddings and should_start_fine_tuning(label_count, run.report.label_count if run else 0)
        if not (is_due or self.is_requested or self.jobs.failure_count):
            return
        tag_index = learner.select_fine_tuning_tag(latest_round)
        if tag_index is None or not self._prefetch_contents(latest_round):
            return
        job, pending = learner.create_training_job(latest_round, tag_index, self._loader.load_contents, label_count)
        self.jobs.submit(job.request, RunContext(pending, learner.config.control_tags[tag_index], label_count))
        if self.jobs.is_running:
            self._request_count_at_last_attempt, self._label_count_at_last_attempt = self.request_count, label_count
            log.info("fine-tuning queued", run=pending.encoder.spec.run_id, labels=label_count)

    def _prefetch_contents(self, latest_round: ProjectRound) -> bool:
        """Fetch the files that have left the cache, and return whether they have arrived or the wait has timed out."""
        now, features = self._context.clock.monotonic(), latest_round.features
        if self._prefetch_started_at is None:
            self._prefetch_started_at = now
        is_fetched = self._loader.prefetch(features.labelled_keys + features.candidate_keys[:PREFETCH_CANDIDATE_COUNT])
        if is_fetched or now - self._prefetch_started_at > PREFETCH_TIMEOUT_SECONDS:
            self._prefetch_started_at = None
            return True
        return False
