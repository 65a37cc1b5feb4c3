"""Conversion between results and class indices, voting, and orphaned values."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from backend.annotation_types.registry import parse_label_config
from backend.domain.answers import Prediction, Provenance, Vote
from backend.domain.control_tag import collect_votes
from backend.domain.model_annotations import sign_result
from backend.domain.tasks import Annotation


def parse_tag(element_name, attributes="", children=""):
    control_tag = f'<{element_name} name="c" toName="t" {attributes}>{children}</{element_name}>'
    (tag,) = parse_label_config(f'<View><Text name="t" value="$text"/>{control_tag}</View>').control_tags
    return tag


CHOICES = '<Choice value="Good" alias="g"/><Choice value="Bad"/>'
NESTED_CHOICES = '<Choice value="Animal" alias="a"><Choice value="Cat"/><Choice value="Dog"/></Choice>'
SINGLE_LABEL_TAG = parse_tag("Choices", children=CHOICES)
MULTI_LABEL_TAG = parse_tag("Choices", 'choice="multiple"', CHOICES)
TAXONOMY_TAG = parse_tag("Taxonomy", children=NESTED_CHOICES)
RATING_TAG = parse_tag("Rating", 'maxRating="10"')
ALL_TAGS = (SINGLE_LABEL_TAG, MULTI_LABEL_TAG, TAXONOMY_TAG, RATING_TAG)


def create_annotation(*values, kind="choices", **fields):
    return Annotation(result=[{"from_name": "c", "value": {kind: list(values)}}], **fields)


def create_prediction(answer, class_probabilities=()):
    return Prediction(answer, confidence=0.9, margin=0.5, class_probabilities=class_probabilities)


def aggregate_annotations(tag, annotations):
    return tag.aggregate_votes(collect_votes(tag, annotations))


@pytest.mark.parametrize(
    ("tag", "answer", "expected_value", "expected_label"),
    [
        (SINGLE_LABEL_TAG, (0,), {"choices": ["g"]}, "Good"),
        (MULTI_LABEL_TAG, (0, 1), {"choices": ["g", "Bad"]}, ["Good", "Bad"]),
        (MULTI_LABEL_TAG, (), {"choices": []}, []),
        (TAXONOMY_TAG, (2,), {"taxonomy": [["a", "Dog"]]}, ["Animal / Dog"]),
        (RATING_TAG, (9,), {"rating": 10}, "10"),
    ],
)
def test_format_result_writes_aliases_and_format_label_writes_class_names(tag, answer, expected_value, expected_label):
    (item,) = result = tag.format_result(create_prediction(answer))
    assert (item.from_name, item.to_name, item.type, item.score) == ("c", "t", *expected_value, 0.9)
    assert item.value == expected_value
    assert tag.parse_result(result) == answer
    assert tag.format_label(answer) == expected_label


@st.composite
def draw_tag_and_answer(draw):
    tag = draw(st.sampled_from(ALL_TAGS))
    class_indices = st.integers(0, len(tag.class_names) - 1)
    answer = draw(st.sets(class_indices)) if tag.is_multi_label else {draw(class_indices)}
    return tag, tuple(sorted(answer))


@settings(derandomize=True, deadline=None, max_examples=100)
@given(draw_tag_and_answer())
def test_parse_result_inverts_format_result_through_json(tag_and_answer):
    tag, answer = tag_and_answer
    serialized = Annotation(result=tag.format_result(create_prediction(answer))).model_dump_json()
    result = Annotation.model_validate_json(serialized).result
    assert tag.parse_result(result) == answer
    assert tag.find_orphaned_values(result) == []


@pytest.mark.parametrize(
    ("annotations", "expected_answer"),
    [
        ([], None),
        ([create_annotation("g", was_cancelled=True)], None),
        ([create_annotation("g"), create_annotation("Bad")], None),
        ([create_annotation("g"), create_annotation("Bad"), create_annotation("Bad")], (1,)),
        ([create_annotation("g", ground_truth=True), create_annotation("Bad"), create_annotation("Bad")], (0,)),
        ([create_annotation("removed class"), Annotation(result=[]), create_annotation("g")], (0,)),
    ],
)
def test_aggregate_votes_prefers_ground_truth_then_majority_and_ignores_skips(annotations, expected_answer):
    assert aggregate_annotations(SINGLE_LABEL_TAG, annotations) == expected_answer


@pytest.mark.parametrize(
    ("annotations", "expected_answer"),
    [
        ([Annotation(result=[])], ()),
        ([create_annotation("g", "Bad"), create_annotation("Bad")], (1,)),
        ([create_annotation("g"), create_annotation("Bad")], None),
    ],
)
def test_aggregate_votes_merges_multi_label_answers(annotations, expected_answer):
    assert aggregate_annotations(MULTI_LABEL_TAG, annotations) == expected_answer


def test_collect_votes_reads_omitted_multi_label_tag_as_empty_only_after_first_use():
    annotations = [Annotation(id=annotation_id, result=[{"from_name": "another tag"}]) for annotation_id in (4, 6)]
    assert collect_votes(MULTI_LABEL_TAG, annotations) == ()
    assert collect_votes(MULTI_LABEL_TAG, annotations, first_use_id=5) == (Vote((), is_ground_truth=False),)
    assert collect_votes(SINGLE_LABEL_TAG, annotations, first_use_id=5) == ()


def test_collect_votes_does_not_read_orphaned_value_as_empty_answer():
    assert collect_votes(MULTI_LABEL_TAG, [create_annotation("Renamed", id=6)], first_use_id=5) == ()


def test_collect_votes_records_provenance():
    signed_annotation = Annotation(result=sign_result(SINGLE_LABEL_TAG.format_result(create_prediction((0,)))))
    votes = collect_votes(SINGLE_LABEL_TAG, [signed_annotation, create_annotation("g")])
    assert [vote.provenance for vote in votes] == [Provenance.MODEL_BOUNDED, Provenance.ANNOTATOR]


@pytest.mark.parametrize(
    ("tag", "values", "expected_answer", "expected_orphans"),
    [
        (SINGLE_LABEL_TAG, ["Renamed"], None, ["Renamed"]),
        (SINGLE_LABEL_TAG, ["Good"], None, ["Good"]),
        (SINGLE_LABEL_TAG, ["lone \ud800"], None, ["lone ?"]),
        (MULTI_LABEL_TAG, ["Bad", "Renamed"], (1,), ["Renamed"]),
        (TAXONOMY_TAG, [["a", "Fox"]], None, ["a / Fox"]),
        (RATING_TAG, [11], None, ["11"]),
    ],
    ids=["renamed", "alias-added", "surrogate", "multi-label", "taxonomy", "rating"],
)
def test_find_orphaned_values_returns_values_without_class(tag, values, expected_answer, expected_orphans):
    result = create_annotation(*values, kind=tag.kind).result
    assert (tag.parse_result(result), tag.find_orphaned_values(result)) == (expected_answer, expected_orphans)


def test_map_values_reads_orphaned_value_as_class_and_keeps_tag_equal():
    tag = SINGLE_LABEL_TAG.map_values({"Poor": "Bad", "Fine": "Deleted class", "g": "Bad"})
    assert [tag.parse_result(create_annotation(value).result) for value in ("Poor", "Fine", "g")] == [(1,), None, (0,)]
    assert tag.find_orphaned_values(create_annotation("Poor", "Fine").result) == ["Fine"]
    assert (tag, hash(tag)) == (SINGLE_LABEL_TAG, hash(SINGLE_LABEL_TAG))
    assert SINGLE_LABEL_TAG.parse_result(create_annotation("Poor").result) is None


def test_add_classes_appends_orphaned_values_and_keeps_mappings():
    tag = TAXONOMY_TAG.map_values({"a / Puppy": "Animal / Dog"}).add_classes(["a / Fox"])
    result = create_annotation(["a", "Fox"], ["a", "Puppy"], kind="taxonomy").result
    assert tag.format_label(tag.parse_result(result)) == ["Animal / Dog", "a / Fox"]
    assert tag.find_orphaned_values(result) == []
    assert tag.class_names[:-1] == TAXONOMY_TAG.class_names


@pytest.mark.parametrize(
    ("min_probability", "expected_items"), [(0, [(["g", "Bad"], 0.9)]), (0.9, [(["g", "Bad"], 0.9)]), (0.95, [])]
)
def test_select_pre_annotation_keeps_whole_answer_if_confidence_reaches_min_probability(
    min_probability, expected_items
):
    result = MULTI_LABEL_TAG.select_pre_annotation(create_prediction((0, 1), [0.9, 0.6]), min_probability)
    assert [(item.value["choices"], item.score) for item in result] == expected_items


def test_select_pre_annotation_copies_duplicate_unless_empty():
    result = MULTI_LABEL_TAG.select_pre_annotation(Prediction.from_duplicate((1,)), min_probability=1)
    assert MULTI_LABEL_TAG.parse_result(result) == (1,)
    assert MULTI_LABEL_TAG.select_pre_annotation(Prediction.from_duplicate(()), min_probability=0) == ()


@pytest.mark.parametrize("tag", [SINGLE_LABEL_TAG, MULTI_LABEL_TAG], ids=["single-label", "multi-label"])
@pytest.mark.parametrize(
    "result",
    [
        None,
        "g",
        {"choices": ["g"]},
        [None, 1, "g", []],
        [{"from_name": "c"}],
        [{"from_name": ["c"], "value": {"choices": ["g"]}}],
        [{"from_name": "c", "value": ["g"]}],
        [{"from_name": "c", "value": {"rating": 1}}],
        [{"from_name": "c", "value": {"choices": None}}],
        [{"from_name": "c", "value": {"choices": [{"g": 1}, [["g"]], []]}}],
    ],
)
def test_collect_votes_ignores_malformed_result(tag, result):
    assert collect_votes(tag, [Annotation(result=result)]) == ()


def test_parse_result_reads_valid_item_beside_malformed_parts():
    item = {"from_name": "c", "value": {"choices": "g"}, "score": "high", "id": 7, "meta": []}
    assert SINGLE_LABEL_TAG.parse_result(Annotation(result=[None, item]).result) == (0,)


def test_parse_result_rejects_two_classes_for_single_label_tag():
    assert SINGLE_LABEL_TAG.parse_result(create_annotation("g", "Bad").result) is None
