"""The assignment of task keys, which stay the same when the label config displays other fields."""

from backend.domain.keys import TaskKey, hash_content
from backend.domain.label_config import LabelConfig
from backend.domain.tasks import Task


class TaskKeyRegistry:
    """A one-to-one mapping from the hash of a task's displayed fields to its key.

    A new task's key is normally that hash. A stored task keeps the key under which it was stored, even if its hash
    has changed, because holdout samples and saved models refer to keys.
    """

    def __init__(self, config: LabelConfig) -> None:
        self._config = config
        self._key_by_hash: dict[int, TaskKey] = {}
        self._used_keys: set[TaskKey] = set()

    def register(self, task: Task, stored_key: TaskKey | None = None) -> TaskKey:
        """Return the key of `task`. If several tasks that now differ had one `stored_key`, the first keeps it."""
        task_hash = self._config.hash_task(task.data)
        if task_hash not in self._key_by_hash:
            key = self._find_unused_key(
                task_hash if stored_key is None or stored_key in self._used_keys else stored_key
            )
            self._key_by_hash[task_hash] = key
            self._used_keys.add(key)
        return self._key_by_hash[task_hash]

    def look_up(self, task: Task) -> TaskKey:
        """Return the key that `task` has or would get, without registering it."""
        task_hash = self._config.hash_task(task.data)
        return self._key_by_hash[task_hash] if task_hash in self._key_by_hash else self._find_unused_key(task_hash)

    def _find_unused_key(self, candidate: int) -> TaskKey:
        while candidate in self._used_keys:
            candidate = hash_content(candidate.to_bytes(8))
        return TaskKey(candidate)
