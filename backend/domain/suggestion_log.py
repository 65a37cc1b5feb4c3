"""The suggestions that were published for one task, and whether its first answer accepted the one displayed.

Label Studio does not record what it displayed, and a prediction is edited in place while its task may be open. In
Label Studio 1.23, a submitted item keeps the id of the pre-selected one if it was kept or changed. If it was
unticked, no trace of it remains, and only the time at which the task was opened identifies it.
"""

from collections.abc import Collection, Hashable, Sequence
from enum import StrEnum
from typing import Self

from pydantic import BaseModel, ConfigDict

from backend.domain.control_tag import AnyControlTag
from backend.domain.tasks import Annotation, Result

# A limit on the size of a log. A suggestion changes at most once in a round, and rarely does.
MAX_PUBLICATION_COUNT = 20
# An upper estimate of the time from the fetch of a task to its display, plus that of a submit, which `lead_time`
# omits. In Chromium on a loaded machine with two cores, that took up to 2.3 s.
MAX_LOADING_SECONDS = 3
# Label Studio sets `created_at` and `updated_at` of a new annotation microseconds apart.
MIN_EDIT_DELAY_SECONDS = 0.1


class SuggestionOutcome(StrEnum):
    """How the first answer to a queued task compares with our suggestion."""

    ACCEPTED = "accepted"
    REJECTED = "rejected"
    HIDDEN_MATCH = "hidden_match"
    HIDDEN_MISMATCH = "hidden_mismatch"
    NOT_COUNTED = "not_counted"
    """There was no suggestion, or it or the first answer is unknown."""


class Publication(BaseModel):
    """The suggestions, which may be none, that a task's prediction held from one time on."""

    model_config = ConfigDict(frozen=True)

    published_at: float
    """In Unix seconds on Label Studio's clock."""
    suggestions: Result


class SuggestionLog(BaseModel):
    """A task's publications in chronological order until its first answer, and the outcome afterwards."""

    model_config = ConfigDict(frozen=True)

    publications: tuple[Publication, ...] = ()
    outcome: SuggestionOutcome | None = None

    def add_publication(self, publication: Publication) -> Self:
        """Return the log with `publication`, unless it has an outcome or the suggested values are unchanged."""
        current_suggestions = self.publications[-1].suggestions if self.publications else ()
        if self.outcome or _get_item_ids(current_suggestions) == _get_item_ids(publication.suggestions):
            return self
        return self.model_copy(update={"publications": (*self.publications, publication)[-MAX_PUBLICATION_COUNT:]})

    def determine_outcome(
        self, annotation: Annotation, tags: Sequence[AnyControlTag], hidden_result: Result, queue_ids: Collection[int]
    ) -> SuggestionOutcome:
        """Return the outcome of a task's first `annotation`. `queue_ids` are those of its queue predictions."""
        result = annotation.result
        if result is None or _was_edited(annotation):
            return SuggestionOutcome.NOT_COUNTED
        if annotation.parent_prediction in queue_ids and (displayed := self._find_displayed(annotation)):
            is_accepted = all(given == suggested for given, suggested in _pair_answers(tags, result, displayed))
            return SuggestionOutcome.ACCEPTED if is_accepted else SuggestionOutcome.REJECTED
        matches = [given == hidden for given, hidden in _pair_answers(tags, result, hidden_result) if given is not None]
        if not matches:
            return SuggestionOutcome.NOT_COUNTED
        return SuggestionOutcome.HIDDEN_MATCH if all(matches) else SuggestionOutcome.HIDDEN_MISMATCH

    def _find_displayed(self, annotation: Annotation) -> Result:
        """Return the suggestions that the author of `annotation` saw, or none unless there certainly were some."""
        submitted_at = float("inf") if annotation.created_at is None else annotation.created_at
        opened_at = submitted_at - (annotation.lead_time or 0)
        published_ids = set[str | None]().union(*(_get_item_ids(each.suggestions) for each in self.publications))
        if kept_ids := _get_item_ids(annotation.result or ()) & published_ids:
            candidates = [each for each in self.publications if kept_ids <= _get_item_ids(each.suggestions)]
            return _get_suggestions_at(candidates, opened_at) or (candidates[0].suggestions if candidates else ())
        # An API client sends no `lead_time`, and is assumed to submit as soon as it has fetched the task.
        earliest_fetch_at = opened_at - (MAX_LOADING_SECONDS if annotation.lead_time else 0)
        suggestions = _get_suggestions_at(self.publications, earliest_fetch_at)
        later = (each for each in self.publications if earliest_fetch_at < each.published_at <= opened_at)
        return suggestions if all(each.suggestions for each in later) else ()


def _was_edited(annotation: Annotation) -> bool:
    return (annotation.updated_at or 0) - (annotation.created_at or 0) > MIN_EDIT_DELAY_SECONDS


def _get_item_ids(result: Result) -> set[str | None]:
    return {item.id for item in result}


def _get_suggestions_at(publications: Sequence[Publication], timestamp: float) -> Result:
    return next((each.suggestions for each in reversed(publications) if each.published_at <= timestamp), ())


def _pair_answers(
    tags: Sequence[AnyControlTag], result: Result, suggestions: Result
) -> list[tuple[Hashable | None, Hashable]]:
    """Return the answer in `result` and the suggested one, for each tag that has a suggestion."""
    return [
        (tag.empty_answer if (given := tag.parse_result(result)) is None else given, suggested)
        for tag in tags
        if (suggested := tag.parse_result(suggestions)) not in (None, tag.empty_answer)
    ]
