"""The detection of empty answers to questions that need one. The hotkey of a pre-selected class unticks it."""

from backend.domain.control_tag import AnyControlTag
from backend.domain.tasks import Annotation


def is_answer_missing(tag: AnyControlTag, annotation: Annotation) -> bool:
    """Return whether `annotation` was submitted with no selection for `tag`, and that is not an answer to `tag`."""
    if tag.empty_answer is not None or annotation.was_cancelled or annotation.result is None:
        return False
    return not any(item.from_name == tag.name and any(item.value.values()) for item in annotation.result)


def was_tag_displayed(tag: AnyControlTag, annotation: Annotation, first_use_id: int | None) -> bool:
    """Return whether the author of `annotation` was asked `tag`, whose oldest answer has the id `first_use_id`.

    An older annotation may predate the tag, unless it has an item of the tag or is entirely empty.
    """
    if not annotation.result or any(item.from_name == tag.name for item in annotation.result):
        return True
    return first_use_id is not None and annotation.id > first_use_id
