"""The conversion of tasks into index entries under one label config."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from backend.domain.answers import Provenance
from backend.domain.control_tag import collect_votes
from backend.domain.keys import compute_field_key
from backend.domain.label_config import LabelConfig
from backend.domain.model_annotations import get_provenance
from backend.domain.tasks import Annotation
from backend.storage.database import StoredTask
from backend.task_sync.empty_answers import is_answer_missing, was_tag_displayed
from backend.task_sync.task_index import IndexEntry, TaskChange, TaskIndex


class TaskIndexer:
    """Maintains `index`. `list_stored_tasks` must return every task that has been added."""

    def __init__(
        self,
        config: LabelConfig,
        list_stored_tasks: Callable[[], Iterable[StoredTask]],
        tag_first_seen_times: Mapping[str, float],
    ) -> None:
        self.index = TaskIndex(config.control_tags, config.conditions)
        self._tag_first_seen_times = tag_first_seen_times
        self._config = config
        self._list_stored_tasks = list_stored_tasks
        self._first_use_ids: list[int | None] = [None] * len(config.control_tags)
        """For each tag, an annotation id after which it is known to have been displayed."""
        self._omitted_tag_indices = {
            tag_index for tag_index, tag in enumerate(config.control_tags) if tag.empty_answer is not None
        }
        """The tags that may be left empty, or that some annotation has omitted."""
        self._no_votes = ((),) * len(config.control_tags)

    def add_tasks(self, stored_tasks: Iterable[StoredTask]) -> TaskChange:
        """Add or replace tasks, and return what has changed."""
        previous_first_use_ids = list(self._first_use_ids)
        changes = self._update_index(stored_tasks)
        if any(self._first_use_ids[index] != previous_first_use_ids[index] for index in self._omitted_tag_indices):
            # A tag is older than was known, which changes the meaning of its omission in other annotations.
            changes |= self._update_index(self._list_stored_tasks())
        return changes

    def _update_index(self, stored_tasks: Iterable[StoredTask]) -> TaskChange:
        return self.index.update((stored.task.id, self._create_entry(stored)) for stored in stored_tasks)

    def _create_entry(self, stored: StoredTask) -> IndexEntry:
        task, tags = stored.task, self._config.control_tags
        contents = self._config.read_contents(task.data)
        key, field_keys = stored.key if contents[0] else None, tuple(map(compute_field_key, contents))
        if not task.annotations:
            return IndexEntry(
                key, field_keys, self._no_votes, has_model_annotation=False, is_waiting=not task.is_labeled
            )
        annotations = [each for each in task.annotations if get_provenance(each) is Provenance.ANNOTATOR]
        self._update_first_use_ids(annotations)
        votes = tuple(
            collect_votes(tag, self._filter_displaying(annotations, tag_index), self._first_use_ids[tag_index])
            for tag_index, tag in enumerate(tags)
        )
        return IndexEntry(
            key=key,
            field_keys=field_keys,
            votes=votes,
            empty_tag_names=tuple(
                tag.name
                for tag_index, tag in enumerate(tags)
                if not votes[tag_index] and self._has_empty_answer(tag_index, annotations)
            ),
            has_model_annotation=len(annotations) < len(task.annotations),
            is_waiting=False,
            orphaned_values=tuple(
                (tag.name, value)
                for annotation in task.annotations
                if not annotation.was_cancelled
                for tag in tags
                for value in tag.find_orphaned_values(annotation.result or ())
            ),
        )

    def _filter_displaying(self, annotations: Sequence[Annotation], tag_index: int) -> Sequence[Annotation]:
        """Return the annotations whose other answers display the tag at `tag_index`."""
        if not self._config.conditions:
            return annotations
        return [each for each in annotations if tag_index not in self._config.find_hidden_tags(each.result or ())]

    def _has_empty_answer(self, tag_index: int, annotations: Sequence[Annotation]) -> bool:
        tag = self._config.control_tags[tag_index]
        annotations = self._filter_displaying(annotations, tag_index)
        if omissions := [annotation for annotation in annotations if is_answer_missing(tag, annotation)]:
            self._omitted_tag_indices.add(tag_index)
        return any(was_tag_displayed(tag, annotation, self._first_use_ids[tag_index]) for annotation in omissions)

    def _update_first_use_ids(self, annotations: Sequence[Annotation]) -> None:
        for tag_index, tag in enumerate(self._config.control_tags):
            for annotation in annotations:
                first_use_id = self._first_use_ids[tag_index]
                is_older = first_use_id is None or annotation.id < first_use_id
                if is_older and tag.parse_result(annotation.result or ()) not in (None, tag.empty_answer):
                    self._first_use_ids[tag_index] = annotation.id
                elif is_older and self._was_submitted_since(annotation, self._tag_first_seen_times.get(tag.name)):
                    self._first_use_ids[tag_index] = annotation.id - 1

    @staticmethod
    def _was_submitted_since(annotation: Annotation, start_time: float | None) -> bool:
        """Return whether a user created `annotation` after `start_time`. An imported one has no `updated_by`."""
        return bool(annotation.updated_by and start_time and (annotation.created_at or 0) > start_time)
