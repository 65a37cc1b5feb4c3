"""The control tag of a classification question: conversion between results and class indices, and voting."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, Self

from backend.domain.answers import Prediction, Vote
from backend.domain.tasks import Result, ResultItem

type ClassIndices = tuple[int, ...]
"""The answer to a classification tag: the indices of the selected classes, in ascending order."""

type ValuePath = tuple[str, ...]
"""A class as results hold it. Only a taxonomy has more than one segment."""

type TagKind = Literal["choices", "taxonomy", "rating", "pairwise"]

ANNOTATION_TYPE_NAME = "classification"
PATH_SEPARATOR = " / "
UNSELECTED_VALUE: ValuePath = ()
"""The value of the second class of a lone checkbox, which stands for leaving it unselected."""


@dataclass(frozen=True)
class ClassificationTag:
    """A Choices, Taxonomy, Rating or Pairwise tag about a whole task. It implements `ControlTag[ClassIndices]`."""

    kind: TagKind
    name: str
    to_name: str
    is_multi_label: bool
    values: tuple[ValuePath, ...]
    """Each class as results hold it, which is its alias if it has one."""
    class_names: tuple[str, ...]
    mapped_values: Mapping[str, int] = field(default_factory=dict, compare=False)
    """The class index of each value that the label config lacks and that is read all the same."""

    @property
    def annotation_type(self) -> str:
        return ANNOTATION_TYPE_NAME

    @property
    def empty_answer(self) -> ClassIndices | None:
        if self._is_checkbox:
            return (self.values.index(UNSELECTED_VALUE),)
        return () if self.is_multi_label else None

    def parse_result(self, result: Result) -> ClassIndices | None:
        """Return the selected classes. For a multi-label tag, a result with no items means that none applies."""
        paths = self._extract_paths(result)
        if paths is None:
            return None if result else self.empty_answer
        indices = {self._find_class_index(path) for path in paths or [UNSELECTED_VALUE] * self._is_checkbox}
        known_indices = tuple(sorted(index for index in indices if index is not None))
        if self.is_multi_label:
            return known_indices if known_indices or not indices else None
        return known_indices if len(known_indices) == len(indices) == 1 else None

    def format_result(self, prediction: Prediction[ClassIndices]) -> Result:
        return (self._create_item(prediction.answer, prediction.confidence),)

    def select_pre_annotation(self, prediction: Prediction[ClassIndices], min_probability: float) -> Result:
        """Return the whole answer or nothing, because an annotator who accepts a part of it submits a wrong label."""
        is_probable = prediction.confidence >= min_probability
        return self.format_result(prediction) if is_probable and prediction.answer != self.empty_answer else ()

    def aggregate_votes(self, votes: Sequence[Vote[ClassIndices]]) -> ClassIndices | None:
        """Return the most frequent answer, among the ground-truth votes if there are any.

        At a tie, return the classes that more than half of the votes select, or None if there are none.
        """
        answers = [vote.answer for vote in votes if vote.is_ground_truth] or [vote.answer for vote in votes]
        match Counter(answers).most_common(2):
            case [(answer, _)]:
                return answer
            case [(answer, first_count), (_, second_count)] if first_count > second_count:
                return answer
        class_counts = Counter(index for answer in answers for index in answer)
        return tuple(sorted(index for index, count in class_counts.items() if count > len(answers) / 2)) or None

    def compute_loss(self, predicted: ClassIndices, expected: ClassIndices) -> float:
        return float(predicted != expected)

    def get_class_indices(self, answer: ClassIndices) -> ClassIndices:
        return answer

    def find_class_indices(self, choice_values: Sequence[str]) -> list[int]:
        return [
            index
            for index, (value, name) in enumerate(zip(self.values, self.class_names, strict=True))
            if value and (not choice_values or name in choice_values or value[-1] in choice_values)
        ]

    def format_label(self, answer: ClassIndices) -> str | list[str]:
        """Return the class name, or the list of selected class names for a multi-label tag or a lone checkbox."""
        names = [self.class_names[index] for index in answer if self.values[index]]
        return names if self.is_multi_label or self._is_checkbox or not names else names[0]

    def find_orphaned_values(self, result: Result) -> list[str]:
        paths = self._extract_paths(result) or ()
        return [_format_path(path) for path in paths if self._find_class_index(path) is None]

    def map_values(self, class_name_by_value: Mapping[str, str]) -> Self:
        """Return a tag with these mappings. A mapping to a class that no longer exists is ignored."""
        mapped_values = {
            value: self.class_names.index(name)
            for value, name in class_name_by_value.items()
            if name in self.class_names
        }
        return replace(self, mapped_values=mapped_values)

    def add_classes(self, orphaned_values: Sequence[str]) -> Self:
        new_indices = {value: index for index, value in enumerate(orphaned_values, len(self.values))}
        return replace(
            self,
            values=(*self.values, *((value,) for value in orphaned_values)),
            class_names=(*self.class_names, *orphaned_values),
            mapped_values={**self.mapped_values, **new_indices},
        )

    def _extract_paths(self, result: Result) -> list[ValuePath] | None:
        """Return the selected values of this tag's item in `result`, or None if there is no such item."""
        for item in result:
            if item.from_name == self.name and self._value_key in item.value:
                return [tuple(map(str, _ensure_list(path))) for path in _ensure_list(item.value[self._value_key])]
        return None

    def _find_class_index(self, path: ValuePath) -> int | None:
        index = self._index_by_value.get(path)
        return self.mapped_values.get(_format_path(path)) if index is None else index

    def _create_item(self, answer: ClassIndices, score: float) -> ResultItem:
        paths = [self.values[index] for index in answer if self.values[index]]
        value: object
        match self.kind:
            case "choices":
                value = [path[0] for path in paths]
            case "taxonomy":
                value = [list(path) for path in paths]
            case "rating":
                value = int(paths[0][0])
            case "pairwise":
                value = paths[0][0]
        return ResultItem(
            from_name=self.name,
            to_name=self.to_name,
            type=self.kind,
            value={self._value_key: value},
            score=round(score, 4),
        )

    @property
    def _value_key(self) -> str:
        return "selected" if self.kind == "pairwise" else self.kind

    @property
    def _is_checkbox(self) -> bool:
        return UNSELECTED_VALUE in self._index_by_value

    @cached_property
    def _index_by_value(self) -> dict[ValuePath, int]:
        return {value: index for index, value in enumerate(self.values)}


def _ensure_list(value: object) -> Sequence[object]:
    return value if isinstance(value, list) else [value]


def _format_path(path: ValuePath) -> str:
    return PATH_SEPARATOR.join(path).encode(errors="replace").decode()
