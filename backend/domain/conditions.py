"""The conditions under which a follow-up question is displayed."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from backend.domain.control_tag import AnyControlTag


@dataclass(frozen=True)
class TagCondition:
    """A control tag is displayed only if an earlier tag's answer has one of `class_indices`, or none if negated."""

    tag_index: int
    parent_index: int
    class_indices: tuple[int, ...]
    is_negated: bool = False


def find_hidden_tags(
    tags: Sequence[AnyControlTag], conditions: Sequence[TagCondition], answers: Sequence[Hashable | None]
) -> set[int]:
    """Return the indices of the tags that are not displayed, given an answer or None for each of `tags`.

    `conditions` must be sorted by `tag_index`. The answer of a hidden tag counts as no answer.
    """
    hidden_indices: set[int] = set()
    for condition in conditions:
        answer = None if condition.parent_index in hidden_indices else answers[condition.parent_index]
        selected_indices = () if answer is None else tags[condition.parent_index].get_class_indices(answer)
        if any(index in condition.class_indices for index in selected_indices) == condition.is_negated:
            hidden_indices.add(condition.tag_index)
    return hidden_indices
