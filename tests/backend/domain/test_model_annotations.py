"""The signature of the annotations that `accept` writes."""

import pytest

from backend.domain.answers import Provenance
from backend.domain.model_annotations import get_provenance, sign_result
from backend.domain.tasks import Annotation, ResultItem

ITEM = ResultItem(from_name="c", to_name="t", type="choices", value={"choices": ["g"]}, score=0.9)
SIGNED_ITEM = sign_result((ITEM,))[0].model_dump(mode="json")


def test_get_provenance_recognizes_signed_result():
    assert get_provenance(Annotation(result=[SIGNED_ITEM])) is Provenance.MODEL_BOUNDED


def test_sign_result_matches_signature_of_previous_release():
    assert SIGNED_ITEM["id"] == "labelloop-bb4f60e9c3"


@pytest.mark.parametrize(
    "changed_fields",
    [
        {"lead_time": 1.5},
        {"ground_truth": True},
        {"was_cancelled": True},
        {"result": [SIGNED_ITEM | {"value": {"choices": ["Bad"]}}]},
        {"result": [SIGNED_ITEM | {"from_name": "other"}]},
        {"result": [SIGNED_ITEM, ITEM]},
        {"result": []},
        {"result": None},
    ],
)
def test_get_provenance_attributes_edited_annotation_to_annotator(changed_fields):
    annotation = Annotation.model_validate({"result": [SIGNED_ITEM]} | changed_fields)
    assert get_provenance(annotation) is Provenance.ANNOTATOR
