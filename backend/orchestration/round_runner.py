"""A live round: rank, publish the queue, save the model, and update the quality figures."""

import heapq
from collections.abc import Sequence, Set
from dataclasses import replace

import structlog
from prometheus_client import Histogram

from backend.annotation_types.project_learner import ProjectLearner, ProjectRound
from backend.domain.keys import TaskKey
from backend.domain.project import Project
from backend.domain.status import Accuracy, ClassCount, HoldoutCounts, QualityStatus
from backend.domain.tasks import Result
from backend.evaluation.accuracy import evaluate_predictions
from backend.evaluation.active_round import ActiveRound, QueryPlan, run_active_round
from backend.label_studio.queue_publisher import HEAD_SIZE, RESERVE_SIZE, QueuePublisher
from backend.orchestration import quality_metrics
from backend.orchestration.holdout_scheduler import HoldoutScheduler
from backend.orchestration.model_registry import ModelRegistry
from backend.orchestration.pre_annotation_source import QueuePreAnnotations
from backend.orchestration.prediction_history import PredictionHistory
from backend.orchestration.prediction_service import PreAnnotation, ServedModel
from backend.orchestration.queue_builder import QueueBuilder
from backend.orchestration.server_context import ServerContext
from backend.task_sync.task_synchronizer import TaskSynchronizer

# A limit on the time of the query strategy, which also ranks the answered holdout samples.
MAX_RANKING_PADDING = 40
# A project must give the same queue after a restart.
ROUND_SEED = 0

ROUND_SECONDS = Histogram("labelloop_round_seconds", "Time to rank, and to publish.", ["phase"], registry=None)

log = structlog.get_logger()


class RoundRunner:
    """Runs the rounds of one project, and keeps the result of the latest."""

    def __init__(
        self, context: ServerContext, project_id: int, synchronizer: TaskSynchronizer, default_result: Result = ()
    ) -> None:
        self._context = context
        self._paths = context.directory.get_project_paths(project_id)
        self._synchronizer = synchronizer
        self._index = synchronizer.index
        self._history = PredictionHistory(context.database, project_id, synchronizer.config.control_tags)
        self._pre_annotations = QueuePreAnnotations(context, project_id, synchronizer, default_result, self._history)
        self._publisher = QueuePublisher(context.client, project_id, synchronizer.predictions, self._pre_annotations)
        self._queue_builder = QueueBuilder(self._index, synchronizer.predictions, self._publisher)
        self._refreshed_ids: set[int] = set()
        self.registry = ModelRegistry(context, project_id)
        self.latest_round: ProjectRound | None = None
        self.quality: QualityStatus | None = None
        self.round_count = 0
        self.learned_label_count = 0
        """The number of labels, holdout samples included, that were embedded at the latest round."""

    @property
    def served(self) -> ServedModel | None:
        return self._pre_annotations.served

    def discard_model(self) -> None:
        """Stop serving the current model, because its encoders or its tasks are gone."""
        self._pre_annotations.served = self.latest_round = None
        if self.quality:
            self.quality = self.quality.model_copy(update={"label_issues": ()})

    def run_round(
        self,
        learner: ProjectLearner,
        project: Project,
        unreadable_keys: Set[TaskKey],
        class_counts: Sequence[ClassCount],
    ) -> None:
        """Learn from the current labels and publish the new order."""
        clock, index = self._context.clock, self._index
        started_at = clock.monotonic()
        self._refreshed_ids.clear()
        holdout = HoldoutScheduler(self._context.database, project)
        readable_keys = index.unlabelled_keys - unreadable_keys if unreadable_keys else index.unlabelled_keys
        plan = self._plan_query(holdout, readable_keys, learner.options.check_share)
        active_round = run_active_round(
            learner,
            holdout.sampler,
            index.labels,
            index.unlabelled_keys,
            plan,
            ROUND_SEED,
            unreadable_keys=unreadable_keys,
        )
        if not active_round:
            self.discard_model()
            return
        holdout.save()
        self.latest_round, holdout_keys = active_round.learned, holdout.sampler.statuses.keys()
        latest = ServedModel(active_round.learned.model, learner, index, holdout_keys)
        served_model = self.registry.select_served_model(latest.model, project.pinned_version, learner.config)
        calibration = self._history.calibrate_round(served_model, index.labels, active_round.ranking[:HEAD_SIZE])
        served = self._pre_annotations.served = ServedModel(served_model, learner, index, holdout_keys, calibration)

        ranked_at = clock.monotonic()
        self._publish(active_round, learner.options.suggest)
        durations = {"rank": ranked_at - started_at, "publish": clock.monotonic() - ranked_at}
        for phase, seconds in durations.items():
            ROUND_SECONDS.labels(phase).observe(seconds)
        log_fields = {f"{phase}_seconds": round(seconds, 2) for phase, seconds in durations.items()}
        log.info("queue published", labels=len(index.labels), **log_fields)

        latest.model.save(self._paths.latest_model)
        answered_keys = holdout.sampler.filter_active(index.labels.keys())
        sample_keys = holdout.sampler.select_unbiased(answered_keys, readable_keys)
        accuracy = _measure_accuracy(served, sample_keys)
        if self.registry.is_version_due(latest.model):
            latest_accuracy = accuracy if served.model is latest.model else _measure_accuracy(latest, sample_keys)
            self.registry.add_version(latest, latest_accuracy, project.pinned_version)
        pending_count = len(active_round.pending_sample_keys) + holdout.open_request_count
        self.quality = QualityStatus(
            accuracy=accuracy,
            agreement=quality_metrics.measure_agreement(self._synchronizer.suggestions.count_outcomes()),
            label_issues=quality_metrics.find_label_issues(
                active_round.learned, learner.features, holdout_keys & index.labels.keys(), self._synchronizer
            ),
            versions=self.registry.list_versions(),
            advice=quality_metrics.get_advice(
                accuracy, learner.options.target_accuracy, self.registry.get_change_rates(latest), class_counts
            ),
            holdout=HoldoutCounts(
                answered_count=len(answered_keys), pending_count=min(len(readable_keys), pending_count)
            ),
        )
        self.round_count += 1
        self.learned_label_count = len(learner.features.get_embedded_keys(index.labels.keys()))

    def refresh_pre_annotations(self, depth: int | None) -> bool:
        """Update a few outdated pre-annotations among the first `depth` tasks, and return whether none was left.

        Each call makes at most `HEAD_SIZE` writes, so that a new label never waits long.
        """
        queue = self._publisher.get_queue(self._index.waiting_ids)[:depth]
        task_ids = [task_id for task_id in queue if task_id not in self._refreshed_ids][:RESERVE_SIZE]
        if task_ids and self._publisher.refresh_pre_annotations(task_ids, HEAD_SIZE):
            self._refreshed_ids.update(task_ids)
        return not task_ids

    def publish_imported_changes(self) -> None:
        """Copy a few imported predictions that have changed into ours, those of queued tasks first.

        Label Studio serves only our version, so a task that is opened from the Data Manager needs a prediction of
        ours too. It joins the tail of the queue.
        """
        imported, entries = self._synchronizer.imported, self._synchronizer.predictions.queue_entries
        if not self.served or not imported.changed_ids:
            return
        if queued_ids := imported.changed_ids & entries.keys():
            task_ids = heapq.nsmallest(RESERVE_SIZE, queued_ids, key=lambda task_id: entries[task_id].queue_position)
            if not self._publisher.refresh_pre_annotations(task_ids, HEAD_SIZE):
                return
        else:
            task_ids = heapq.nsmallest(HEAD_SIZE, imported.changed_ids)
            self._publisher.move_to_tail(task_id for task_id in task_ids if task_id in imported.results)
        imported.changed_ids.difference_update(task_ids)

    def complete_pre_annotation(self, task_id: int, pre_annotation: PreAnnotation) -> PreAnnotation:
        """Return a reply to /predict with the task's imported items and the defaults added."""
        return replace(pre_annotation, result=self._pre_annotations.complete_result(task_id, pre_annotation.result))

    def _plan_query(self, holdout: HoldoutScheduler, readable_keys: Set[TaskKey], holdout_fraction: float) -> QueryPlan:
        # The record of each queued task outlives its prediction, which a user may delete.
        queued_ids = self._pre_annotations.hidden_results.keys()
        index = self._index
        answered_queue_keys = (key for key in index.labels if not queued_ids.isdisjoint(index.task_ids_by_key[key]))
        # Samples must be drawn from the whole pool.
        can_draw = self._synchronizer.is_up_to_date
        return QueryPlan(
            ranking_size=self._queue_builder.get_ranking_size(),
            selected_count=1 if readable_keys else 0,
            new_sample_count=holdout.count_new_samples(holdout_fraction, readable_keys, answered_queue_keys) * can_draw,
            max_ranking_padding=MAX_RANKING_PADDING,
        )

    def _publish(self, active_round: ActiveRound, shows_pre_annotations: bool) -> None:
        pending_keys = sorted(active_round.pending_sample_keys)
        hidden_ids = [task_id for key in pending_keys for task_id in self._index.task_ids_by_key[key]]
        if not shows_pre_annotations:
            hidden_ids = list(self._synchronizer.predictions.predict_reply_ids)
        self._publisher.clear_pre_annotations(hidden_ids)
        self._queue_builder.publish(pending_keys + active_round.ranking)


def _measure_accuracy(served: ServedModel, sample_keys: Sequence[TaskKey]) -> Accuracy:
    return evaluate_predictions(served.model.tags, served.predict_unseen(sample_keys), served.index.labels)
