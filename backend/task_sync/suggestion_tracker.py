"""The durable record of what was suggested for each queued task, and of each first answer's outcome."""

from collections import Counter
from collections.abc import Iterable, Sequence

from backend.domain.answers import Provenance
from backend.domain.control_tag import AnyControlTag
from backend.domain.model_annotations import get_provenance
from backend.domain.suggestion_log import Publication, SuggestionLog, SuggestionOutcome
from backend.domain.tasks import Task
from backend.label_studio.own_predictions import QUEUE_VERSION
from backend.storage.database import Database


class SuggestionTracker:
    """Keeps a `SuggestionLog` for each task of one project. An outcome never changes once it is stored."""

    def __init__(self, database: Database, project_id: int, tags: Sequence[AnyControlTag]) -> None:
        self._database = database
        self._project_id = project_id
        self._tags = tags
        self._logs = database.get_suggestion_logs(project_id)
        self.hidden_results = database.get_hidden_results(project_id)
        """For every task that has been queued, the result that was withheld from annotators, which may be empty."""

    def record_publication(self, task_id: int, publication: Publication) -> None:
        previous_log = self._logs.get(task_id, SuggestionLog())
        if (log := previous_log.add_publication(publication)) is not previous_log:
            self._save_logs({task_id: log})

    def record_outcomes(self, tasks: Iterable[Task]) -> None:
        """Store the outcome of each queued task in `tasks` that has an annotator's answer and no outcome yet."""
        completed_logs = {}
        for task in tasks:
            if not task.annotations or task.id not in self.hidden_results:
                continue
            log = self._logs.get(task.id, SuggestionLog())
            answers = [a for a in task.annotations if not a.was_cancelled and get_provenance(a) is Provenance.ANNOTATOR]
            if answers and not log.outcome:
                first_answer = min(answers, key=lambda annotation: annotation.id)
                queue_ids = [each.id for each in task.predictions if each.model_version == QUEUE_VERSION]
                outcome = log.determine_outcome(first_answer, self._tags, self.hidden_results[task.id], queue_ids)
                completed_logs[task.id] = SuggestionLog(outcome=outcome)
        self._save_logs(completed_logs)

    def count_outcomes(self) -> Counter[SuggestionOutcome]:
        return Counter(log.outcome for log in self._logs.values() if log.outcome)

    def remove_task(self, task_id: int) -> None:
        """Remove a task whose rows have been deleted from the database."""
        self._logs.pop(task_id, None)
        self.hidden_results.pop(task_id, None)

    def _save_logs(self, logs: dict[int, SuggestionLog]) -> None:
        self._database.save_suggestion_logs(self._project_id, logs)
        self._logs |= logs
