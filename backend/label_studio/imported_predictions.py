"""The other predictions that Label Studio would serve if labelloop were not connected. They are only ever read."""

from backend.domain.pre_annotations import mark_prediction_copy
from backend.domain.tasks import Annotation, Result, Task
from backend.label_studio.client import LabelStudioClient
from backend.label_studio.own_predictions import OWN_VERSIONS


def resolve_served_version(client: LabelStudioClient, project_id: int, model_version: str) -> str:
    """Return the version of the predictions that a project serves under the setting `model_version`.

    The setting may be an ML backend's title, which stands for the version that this backend reports. Connecting
    labelloop replaces an empty setting by its title, so that title resolves to the empty version.
    """
    if not model_version:
        return ""
    backends = client.list_ml_backends(project_id)
    version = next((each.model_version or "" for each in backends if each.title == model_version), model_version)
    return "" if version in OWN_VERSIONS else version


def mark_prediction_copies(task: Task) -> tuple[Annotation, ...]:
    """Return the annotations of `task`, with `copy_provenance` on each that is an untouched copy of a prediction."""
    own_ids = {prediction.id for prediction in task.predictions if prediction.model_version in OWN_VERSIONS}
    return tuple(mark_prediction_copy(each, each.parent_prediction in own_ids) for each in task.annotations)


class ImportedPredictionIndex:
    """The results of the predictions of `model_version`, for the tasks that are not finished."""

    def __init__(self, model_version: str) -> None:
        self.model_version = model_version
        self.results: dict[int, Result] = {}
        self.changed_ids: set[int] = set()
        """The tasks whose result has changed since our prediction was last compared with it."""
        self._prediction_counts: dict[int, int] = {}

    def update_task(self, task: Task) -> None:
        predictions = [each for each in task.predictions if each.model_version == self.model_version]
        if predictions:
            self._prediction_counts[task.id] = len(predictions)
        else:
            self._prediction_counts.pop(task.id, None)
        # Of several predictions of one version, the labelling screen displays the newest.
        result = max(predictions, key=lambda each: each.id).result if predictions else ()
        previous_result = self.results.pop(task.id, ())
        if task.is_labeled:
            self.changed_ids.discard(task.id)
            return
        if result:
            self.results[task.id] = result
        if result != previous_result:
            self.changed_ids.add(task.id)

    def remove_task(self, task_id: int) -> None:
        self.update_task(Task(id=task_id, is_labeled=True))

    def count_predictions(self) -> int:
        return sum(self._prediction_counts.values())
