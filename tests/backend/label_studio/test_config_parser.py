"""Parsing of label configs, and the extraction of the content that they display."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from backend.annotation_types.registry import parse_label_config
from backend.label_studio.config_parser import LabelConfigError

TEXT_TAG = '<Text name="t" value="$text"/>'
CHOICES = '<Choice value="Good" alias="g"/><Choice value="Bad"/>'


def build_xml(object_tags=TEXT_TAG, attributes="", choices=CHOICES):
    return f'<View>{object_tags}<Choices name="c" toName="t" {attributes}>{choices}</Choices></View>'


def test_parse_label_config_uses_aliases_as_values_and_labels_as_class_names():
    (tag,) = parse_label_config(build_xml()).control_tags
    assert (tag.values, tag.class_names) == ((("g",), ("Bad",)), ("Good", "Bad"))


def test_parse_label_config_records_required_tag_that_is_not_learned():
    config = parse_label_config(build_xml(f'{TEXT_TAG}<TextArea name="why" toName="t" required="true"/>'))
    assert ([tag.name for tag in config.control_tags], config.unlearned_required_tags) == (["c"], ("why",))


@pytest.mark.parametrize(
    ("object_tags", "data", "expected_content"),
    [
        ('<Text name="t" value="$doc.body"/>', {"doc": {"body": "inner"}}, "inner"),
        ('<Text name="t" value="$chat[1].text"/>', {"chat": [{"text": "first"}, {"text": "second"}]}, "second"),
        ('<Text name="t" value="$chat[2].text"/>', {"chat": [{"text": "first"}]}, ""),
        ('<Text name="t" value="$a: $b"/>', {"a": "one", "b": "two"}, "one\ntwo"),
        ('<Text name="t" value="From $who: $doc.body."/>', {"who": "a", "doc": {"body": "b"}}, "a\nb"),
        (TEXT_TAG, {"$undefined$": "uploaded"}, "uploaded"),
        (TEXT_TAG, {"text": None}, ""),
        (TEXT_TAG, {"text": 12}, "12"),
        ('<Text name="h" value="$a"/><Text name="t" value="$b"/>', {"a": "one", "b": "two"}, "one\ntwo"),
        ('<HyperText name="t" value="$h"/>', {"h": "<p>a &amp; b</p><script>x</script>"}, "a & b"),
        ('<Paragraphs name="t" value="$p"/>', {"p": [{"author": "x", "text": "hi"}, {"text": "bye"}]}, "hi\nbye"),
        ('<Text name="h" value="$a"/><Image name="t" value="$b"/>', {"a": "one", "b": "/b.png"}, "/b.png"),
    ],
)
def test_read_content_extracts_displayed_content(object_tags, data, expected_content):
    assert parse_label_config(build_xml(object_tags)).read_content(data) == expected_content


def test_hash_task_covers_displayed_fields_only():
    config = parse_label_config(build_xml(f'{TEXT_TAG}<Audio name="a" value="$audio"/>'))
    data = {"text": "a b", "audio": "1.wav", "hidden": 1}
    assert config.hash_task(data | {"hidden": 2}) == config.hash_task(data)
    assert config.hash_task(data | {"audio": "2.wav"}) != config.hash_task(data)
    assert config.hash_task(data | {"text": "a  b"}) != config.hash_task(data)


@pytest.mark.parametrize(
    ("xml", "expected_cause"),
    [
        ("<View>", "not valid XML"),
        ("<View/>", "no classification tag"),
        (build_xml(attributes='perRegion="true"'), "parts of a task"),
        (build_xml(attributes='value="$options"'), "from each task"),
        (build_xml(attributes='visibleWhen="choice-selected"'), "on a condition other than"),
        (f'<Repeater on="$turns">{build_xml()}</Repeater>', "in a Repeater"),
        (build_xml('<HyperText name="t" value="&lt;embed src=&quot;$pdf&quot;/&gt;"/>'), "embeds a file"),
        (build_xml(choices=""), "fewer than two"),
        (build_xml('<Audio name="t" value="$a"/>'), "neither text nor an image"),
        (build_xml('<Text name="t" value="literal"/>'), "names no field"),
        (build_xml(f'<Text name="t" value="{"$a" * 501}"/>'), "500 text fields"),
        ("<View>" * 200 + "</View>" * 200, "deeper than the limit"),
        (" " * 1_000_001, "longer than the limit"),
        ('<!DOCTYPE x [<!ENTITY a "b">]><View>&a;</View>', "not valid XML"),
    ],
    ids=lambda value: value[:20],
)
def test_parse_label_config_reports_why_config_is_unsupported(xml, expected_cause):
    with pytest.raises(LabelConfigError, match=expected_cause):
        parse_label_config(xml)


@pytest.mark.parametrize(
    ("object_tag", "value", "expected_contents"),
    [
        ('<Table name="t" value="$v"/>', {"note": "late", "id": "a1b2c3d4e5", "n": 3}, ("n: 3\nnote: late",)),
        ('<Chat name="t" value="$v"/>', [{"role": "user", "content": "Hello"}], ("Hello",)),
        ('<Text name="t" value="$v (draft)"/>', "Hello", ("Hello",)),
        ('<Text name="t" value="$v?"/>', "Hello", ("Hello",)),
        ('<Text name="t" value="$v results"/>', "Hello", ("Hello",)),
        ('<HyperText name="t"><p><b>Query:</b> $v</p></HyperText>', "Hello", ("Hello",)),
        ('<Table name="t" value="$v"/>', {"a": "COVID-19", "b": "node.js", "c": "x.PNG"}, ("a: COVID-19\nb: node.js",)),
        ('<Text name="t" value="Is it late?"/><Text name="u" value="$v"/>', "Hello", ("Hello",)),
        ('<Image name="t" valueList="$v"/>', ["/a.png", "/b.png"], ("/a.png", "/b.png", "", "", "", "")),
        ('<Image name="t" value="$v.url"/><Header>$v.text</Header>', {"url": "/a.png", "text": "Hi"}, ("/a.png", "Hi")),
    ],
)
def test_read_contents_returns_what_each_tag_displays(object_tag, value, expected_contents):
    assert parse_label_config(build_xml(object_tag)).read_contents({"v": value}) == expected_contents


@settings(derandomize=True, deadline=None)
@given(st.integers(0, len(build_xml())), st.integers(0, 10), st.text(max_size=8))
def test_parse_label_config_parses_or_rejects_mutated_xml(start_index, deleted_length, inserted_text):
    xml = build_xml()[:start_index] + inserted_text + build_xml()[start_index + deleted_length :]
    try:
        assert len(parse_label_config(xml).control_tags[0].values) >= 2
    except LabelConfigError as error:
        assert "Labeling Interface" in str(error)
