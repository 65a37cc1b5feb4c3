"""The signature that distinguishes the annotations that `accept` wrote from those of annotators."""

import hashlib
import json

from backend.domain.answers import Provenance
from backend.domain.tasks import Annotation, Result, ResultItem, ResultMetadata

MODEL_NOTE = "Written by labelloop's model"


def sign_result(result: Result) -> Result:
    """Return `result` with a note, and with item ids that any edit of a value invalidates."""
    metadata = ResultMetadata(text=(MODEL_NOTE,))
    return tuple(item.model_copy(update={"id": _compute_signature(item), "meta": metadata}) for item in result)


def get_provenance(annotation: Annotation) -> Provenance:
    """Return `ANNOTATOR`, unless `annotation` is exactly as `accept` wrote it, or an untouched copy of a prediction.

    The labelling screen sets `lead_time` whenever it saves, so an annotator who confirms an answer owns it.
    """
    is_edited = annotation.lead_time or annotation.ground_truth or annotation.was_cancelled
    if not is_edited and annotation.copy_provenance:
        return annotation.copy_provenance
    if not is_edited and annotation.result and all(item.id == _compute_signature(item) for item in annotation.result):
        return Provenance.MODEL_BOUNDED
    return Provenance.ANNOTATOR


def hash_item(item: ResultItem) -> str:
    """Return a short hash of the tag's name and the value of `item`."""
    content = json.dumps([item.from_name, item.value], sort_keys=True)
    return hashlib.sha256(content.encode()).hexdigest()[:10]


def _compute_signature(item: ResultItem) -> str:
    return f"labelloop-{hash_item(item)}"
