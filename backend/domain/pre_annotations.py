"""The three origins of the items in a pre-annotation: our suggestions, imported predictions, and defaults.

The labelling screen copies an item's id into the annotation, so the id of a suggestion identifies what was displayed.
"""

from collections.abc import Collection

from backend.domain.answers import Provenance
from backend.domain.model_annotations import hash_item
from backend.domain.tasks import Annotation, Result, ResultItem

SUGGESTION_ID_PREFIX = "labelloop-suggestion-"
DEFAULT_ID_PREFIX = "labelloop-default-"


def mark_suggestions(result: Result) -> Result:
    """Return `result` with item ids that mark each item as a suggestion, and that depend on its value."""
    return tuple(item.model_copy(update={"id": SUGGESTION_ID_PREFIX + hash_item(item)}) for item in result)


def mark_defaults(result: Result) -> Result:
    """Return `result` with item ids that mark each item as a default of the label config."""
    return tuple(item.model_copy(update={"id": DEFAULT_ID_PREFIX + hash_item(item)}) for item in result)


def is_suggestion(item: ResultItem) -> bool:
    return (item.id or "").startswith(SUGGESTION_ID_PREFIX)


def is_default(item: ResultItem) -> bool:
    return (item.id or "").startswith(DEFAULT_ID_PREFIX)


def mark_prediction_copy(annotation: Annotation, is_parent_ours: bool = False) -> Annotation:
    """Return `annotation`, with `copy_provenance` if it is an untouched copy of a prediction.

    The Data Manager's "Create Annotations From Predictions" makes such copies, which no annotator has seen. Unlike
    the annotations that the labelling screen or the API saves, they have no `updated_by`. Deleting a prediction clears
    `parent_prediction`, but the ids of our items remain.
    """
    is_ours = is_parent_ours or any(is_suggestion(item) or is_default(item) for item in annotation.result or ())
    if annotation.updated_by is not None or not (is_ours or annotation.parent_prediction):
        return annotation
    provenance = Provenance.MODEL_UNBOUNDED if is_ours else Provenance.IMPORTED
    return annotation.model_copy(update={"copy_provenance": provenance})


def merge_results(suggestions: Result, imported: Result, defaults: Result, hidden_tag_names: Collection[str]) -> Result:
    """Return, for each tag, the items of the first of `suggestions`, `imported` and `defaults` that has any.

    The items of `imported` for `hidden_tag_names` are omitted. Those that belong to no tag, as relations do, are kept.
    """
    replaced_names = {item.from_name for item in suggestions}.union(hidden_tag_names)
    result = suggestions + tuple(item for item in imported if item.from_name not in replaced_names)
    answered_names = {item.from_name for item in result}
    return result + tuple(item for item in defaults if item.from_name not in answered_names)
