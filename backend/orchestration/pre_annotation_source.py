"""The pre-annotations that the queue publisher writes, and the record of what they suggest or hide."""

from collections.abc import Sequence

from backend.domain.pre_annotations import is_suggestion, mark_suggestions, merge_results
from backend.domain.suggestion_log import Publication
from backend.domain.tasks import Result
from backend.orchestration.prediction_history import PredictionHistory
from backend.orchestration.prediction_service import ServedModel
from backend.orchestration.server_context import ServerContext
from backend.task_sync.task_synchronizer import TaskSynchronizer


class QueuePreAnnotations:
    """Implements `PreAnnotationSource` with the model in `served`, the imported predictions and `default_result`."""

    def __init__(
        self,
        context: ServerContext,
        project_id: int,
        synchronizer: TaskSynchronizer,
        default_result: Result,
        history: PredictionHistory,
    ) -> None:
        self._client = context.client
        self._database = context.database
        self._project_id = project_id
        self._synchronizer = synchronizer
        self._default_result = default_result
        self._history = history
        self.served: ServedModel | None = None
        self.hidden_results = synchronizer.suggestions.hidden_results
        self._unpublished_hidden_results: dict[int, Result] = {}
        self._unpublished_suggestions: dict[int, Result] = {}

    def get_pre_annotations(self, task_ids: Sequence[int]) -> list[Result]:
        assert self.served
        keys = [self.served.index.entries[task_id].key for task_id in task_ids]
        self._unpublished_hidden_results, self._unpublished_suggestions = {}, {}
        results = []
        unlabelled_predictions = {}
        for task_id, key, pre_annotation in zip(task_ids, keys, self.served.create_pre_annotations(keys), strict=True):
            result = pre_annotation.result if pre_annotation else ()
            if task_id not in self.served.index.waiting_ids:
                # A new suggestion would show one annotator's answer to the next annotator of the same task.
                result = self._get_published_suggestions(task_id)
            if self.served.must_hide(task_id, key):
                self._unpublished_hidden_results[task_id], result = result, ()
            self._unpublished_suggestions[task_id] = mark_suggestions(result)
            results.append(self.complete_result(task_id, result))
            if key in self.served.index.unlabelled_keys and pre_annotation and pre_annotation.model_predictions:
                unlabelled_predictions[key] = pre_annotation.model_predictions
        self._history.record_predictions(
            self.served.model, unlabelled_predictions, self.served.calibration.queried_keys
        )
        return results

    def get_result_without_suggestions(self, task_id: int) -> Result:
        return self.complete_result(task_id, ())

    def complete_result(self, task_id: int, suggestions: Result) -> Result:
        """Return `suggestions` with the task's imported items and the defaults.

        A holdout sample gets no imported answer to a tag that is learned, because it would bias the annotator.
        """
        assert self.served
        entry = self.served.index.entries.get(task_id)
        is_holdout_sample = entry and self.served.is_holdout_sample(task_id, entry.key)
        return merge_results(
            mark_suggestions(suggestions),
            self._synchronizer.imported.results.get(task_id, ()),
            self._default_result,
            hidden_tag_names=[tag.name for tag in self.served.model.tags] if is_holdout_sample else (),
        )

    def record_publication(self, task_id: int) -> None:
        assert self.served
        suggestions = self._unpublished_suggestions[task_id]
        publication = Publication(published_at=self._client.estimate_server_time(), suggestions=suggestions)
        hidden_result = self.hidden_results[task_id] = self._unpublished_hidden_results.get(task_id, ())
        self._database.save_pre_annotation(self._project_id, task_id, self.served.name, hidden_result)
        self._synchronizer.suggestions.record_publication(task_id, publication)

    def _get_published_suggestions(self, task_id: int) -> Result:
        entry = self._synchronizer.predictions.queue_entries.get(task_id)
        return tuple(filter(is_suggestion, entry.result)) if entry else ()
