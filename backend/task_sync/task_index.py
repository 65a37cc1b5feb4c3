"""The in-memory index of a project's tasks and labels, in which duplicates count once."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from enum import Flag, auto
from itertools import chain, pairwise

from backend.domain.answers import TaskLabel, Vote
from backend.domain.conditions import TagCondition, find_hidden_tags
from backend.domain.control_tag import AnyControlTag
from backend.domain.keys import FieldKey, TaskKey


class TaskChange(Flag):
    """The kinds of change that a sync can find."""

    ANY = auto()
    """Some entry has changed. Each of the next two implies it."""
    CONTENT = auto()
    """A task has been added, edited or deleted."""
    ANSWER = auto()
    """A task that is or was answered, skipped or finished has changed."""
    DELETION = auto()
    READ_COMPLETED = auto()
    """A read of several pages has reached its end."""
    QUEUE_ENTRY_LOST = auto()
    """One of our predictions has been deleted."""


@dataclass(frozen=True, slots=True)
class IndexEntry:
    """What learning needs of a task. A change to any other part of the task is ignored."""

    key: TaskKey | None
    """None if the task has no content."""
    field_keys: tuple[FieldKey, ...]
    """The key of each input's content."""
    votes: tuple[tuple[Vote[Hashable], ...], ...]
    """The annotators' votes on each control tag."""
    has_model_annotation: bool
    is_waiting: bool
    """Whether it is unfinished, and has no annotation or skip."""
    orphaned_values: tuple[tuple[str, str], ...] = ()
    """The tag's name and the value, once for each annotation that has it."""
    empty_tag_names: tuple[str, ...] = ()
    """The tags that need an answer, that an annotator left empty, and that have no vote."""


class TaskIndex:
    """The sets and mappings that rounds need. The cost of an update is independent of the project's size."""

    def __init__(self, tags: Sequence[AnyControlTag], conditions: Sequence[TagCondition] = ()) -> None:
        self._tags = tags
        self._conditions = conditions
        self.entries: dict[int, IndexEntry] = {}
        self.task_ids_by_key: dict[TaskKey, list[int]] = {}
        self.field_keys: dict[TaskKey, tuple[FieldKey, ...]] = {}
        self.labels: dict[TaskKey, TaskLabel] = {}
        self.unlabelled_keys: set[TaskKey] = set()
        """The keys of which no task has been answered or skipped."""
        self.waiting_ids: set[int] = set()
        self.answered_ids: set[int] = set()
        """The tasks that an annotator has answered."""
        self.model_annotated_ids: set[int] = set()
        """The tasks that only the model has answered."""
        self.empty_answer_ids: set[int] = set()
        """The tasks that have `empty_tag_names`."""
        self.orphaned_value_counts: Counter[tuple[str, str]] = Counter()

    @property
    def has_constant_content(self) -> bool:
        """Whether there are several distinct tasks, and the encoders read the same of all of them."""
        return len(self.field_keys) > 1 and all(first == second for first, second in pairwise(self.field_keys.values()))

    def update(self, entries: Iterable[tuple[int, IndexEntry | None]]) -> TaskChange:
        """Set the entry of each task id, or remove the task for None, and return what has changed."""
        changes = TaskChange(0)
        affected_keys: set[TaskKey | None] = set()
        has_changed_content = has_changed_answer = False
        for task_id, entry in entries:
            if (previous := self.entries.get(task_id)) == entry:
                continue
            previous_key, key = previous.key if previous else None, entry.key if entry else None
            if previous_key != key:
                has_changed_content = True
                self._move_task(task_id, previous_key, entry)
            has_changed_answer |= any(each and not each.is_waiting for each in (previous, entry))
            self._replace_entry(task_id, previous, entry)
            affected_keys |= {previous_key, key}
        for key in affected_keys:
            if key is not None:
                self._update_label(key)
        for change, has_occurred in (
            (TaskChange.ANY, affected_keys),
            (TaskChange.CONTENT, has_changed_content),
            (TaskChange.ANSWER, has_changed_answer),
        ):
            if has_occurred:
                changes |= change
        return changes

    def _move_task(self, task_id: int, previous_key: TaskKey | None, entry: IndexEntry | None) -> None:
        if previous_key is not None:
            self.task_ids_by_key[previous_key].remove(task_id)
        if entry and entry.key is not None:
            self.task_ids_by_key.setdefault(entry.key, []).append(task_id)
            self.field_keys[entry.key] = entry.field_keys

    def _replace_entry(self, task_id: int, previous: IndexEntry | None, entry: IndexEntry | None) -> None:
        for task_ids in (self.waiting_ids, self.answered_ids, self.model_annotated_ids, self.empty_answer_ids):
            task_ids.discard(task_id)
        if previous and previous.orphaned_values:
            self.orphaned_value_counts -= Counter(previous.orphaned_values)
        if not entry:
            del self.entries[task_id]
            return
        self.entries[task_id] = entry
        if entry.orphaned_values:
            self.orphaned_value_counts.update(entry.orphaned_values)
        if entry.empty_tag_names:
            self.empty_answer_ids.add(task_id)
        if entry.is_waiting:
            self.waiting_ids.add(task_id)
        elif any(entry.votes):
            self.answered_ids.add(task_id)
        elif entry.has_model_annotation:
            self.model_annotated_ids.add(task_id)

    def _update_label(self, key: TaskKey) -> None:
        self.labels.pop(key, None)
        self.unlabelled_keys.discard(key)
        if not (task_ids := self.task_ids_by_key[key]):
            del self.task_ids_by_key[key], self.field_keys[key]
            return
        votes_by_task = [self.entries[task_id].votes for task_id in task_ids if task_id not in self.waiting_ids]
        if not votes_by_task:
            self.unlabelled_keys.add(key)
            return
        label = tuple(
            tag.aggregate_votes(list(chain.from_iterable(tag_votes)))
            for tag, tag_votes in zip(self._tags, zip(*votes_by_task, strict=True), strict=True)
        )
        if hidden_indices := find_hidden_tags(self._tags, self._conditions, label):
            # The annotators who answered a follow-up question have been outvoted on its parent.
            label = tuple(None if index in hidden_indices else answer for index, answer in enumerate(label))
        if any(answer is not None for answer in label):
            self.labels[key] = label
