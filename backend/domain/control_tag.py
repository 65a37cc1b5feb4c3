"""The interface through which the rest of the backend reads and writes the answers of an annotation type."""

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from typing import Any, Protocol, Self

from backend.domain.answers import Prediction, Vote
from backend.domain.model_annotations import get_provenance
from backend.domain.tasks import Annotation, Result


class ControlTag[AnswerT: Hashable](Protocol):
    """A tag of the label config that asks annotators a question.

    Two tags are equal if a model that was trained for one can serve the other.
    """

    @property
    def annotation_type(self) -> str:
        """The name under which its annotation type is registered."""

    @property
    def name(self) -> str:
        """The `from_name` of its result items."""

    @property
    def class_names(self) -> Sequence[str]:
        """The classes, as annotators read them."""

    @property
    def empty_answer(self) -> AnswerT | None:
        """The answer of an annotator who selects nothing, or None if that is not an answer."""

    def parse_result(self, result: Result) -> AnswerT | None:
        """Return the answer in an annotation's or a prediction's `result`, or None if it has no valid one."""

    def format_result(self, prediction: Prediction[AnswerT]) -> Result:
        """Return the result items that give the predicted answer."""

    def select_pre_annotation(self, prediction: Prediction[AnswerT], min_probability: float) -> Result:
        """Return the result items to pre-fill, or none if `prediction.confidence` is below `min_probability`."""

    def aggregate_votes(self, votes: Sequence[Vote[AnswerT]]) -> AnswerT | None:
        """Return the answer on which `votes` agree, or None if there is none."""

    def compute_loss(self, predicted: AnswerT, expected: AnswerT) -> float:
        """Return a loss from 0 to 1, which is 0 if and only if `predicted` is correct."""

    def get_class_indices(self, answer: AnswerT) -> Collection[int]:
        """Return the indices in `class_names` of the classes that occur in `answer`."""

    def find_class_indices(self, choice_values: Sequence[str]) -> Sequence[int]:
        """Return the classes that a `whenChoiceValue` attribute lists, or every selectable class if it lists none."""

    def format_label(self, answer: AnswerT) -> object:
        """Return `answer` as the JSON value that exports hold."""

    def find_orphaned_values(self, result: Result) -> Sequence[str]:
        """Return the values in `result` that belong to no class, for example because a class was renamed."""

    def map_values(self, class_name_by_value: Mapping[str, str]) -> Self:
        """Return a tag that reads each orphaned value in `class_name_by_value` as that class."""

    def add_classes(self, orphaned_values: Sequence[str]) -> Self:
        """Return a tag in which each of `orphaned_values` is a further class."""


type AnyControlTag = ControlTag[Any]
"""A tag of any annotation type. Its answers are opaque."""


def collect_votes[AnswerT: Hashable](
    tag: ControlTag[AnswerT], annotations: Iterable[Annotation], first_use_id: int | None = None
) -> tuple[Vote[AnswerT], ...]:
    """Return the vote of each annotation that answers `tag`. A skip is never a vote.

    Label Studio omits a tag with no selection from the result. That means `tag.empty_answer` only if the tag was on
    the screen, which is known for annotations that are newer than the one with the id `first_use_id`.
    """
    votes = []
    for annotation in annotations:
        if annotation.was_cancelled:
            continue
        answer = None if annotation.result is None else tag.parse_result(annotation.result)
        is_omitted = answer is None and not tag.find_orphaned_values(annotation.result or ())
        if is_omitted and first_use_id is not None and annotation.id > first_use_id:
            answer = tag.empty_answer
        if answer is not None:
            votes.append(Vote(answer, annotation.ground_truth, get_provenance(annotation)))
    return tuple(votes)


def get_class_names[AnswerT: Hashable](tag: ControlTag[AnswerT], answer: AnswerT) -> list[str]:
    """Return the names of the classes that occur in `answer`."""
    return [tag.class_names[index] for index in tag.get_class_indices(answer)]
