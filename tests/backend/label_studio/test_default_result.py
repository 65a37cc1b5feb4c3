import pytest

from backend.label_studio.default_result import parse_default_result

NESTED_CHOICES = '<Choice value="a"><Choice value="b" alias="B" selected="true"/></Choice><Choice value="c"/>'


@pytest.mark.parametrize(
    ("tag", "attributes", "choices", "expected_values"),
    [
        ("Choices", "", '<View><Choice value="a" Selected="TRUE"/></View><Choice value="b"/>', [{"choices": ["a"]}]),
        ("Choices", "", '<Choice value="a" selected="false"/>', []),
        ("Choices", 'perRegion="true"', '<Choice value="a" selected="true"/>', []),
        ("Choices", 'allowNested="true"', NESTED_CHOICES, [{"choices": [["a", "B"]]}]),
        ("Taxonomy", "", NESTED_CHOICES, [{"taxonomy": [["a", "B"]]}]),
    ],
)
def test_parse_default_result_returns_selected_values(tag, attributes, choices, expected_values):
    result = parse_default_result(f'<View><{tag} name="tag" toName="text" {attributes}>{choices}</{tag}></View>')
    assert [item.value for item in result] == expected_values
    assert all((item.from_name, item.to_name, item.type) == ("tag", "text", tag.lower()) for item in result)
