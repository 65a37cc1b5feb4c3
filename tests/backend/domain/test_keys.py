"""The hashes from which task keys and field keys are derived."""

import pytest

from backend.domain.keys import compute_field_key, hash_content, hash_displayed_values


def test_hash_content_is_distinct_and_fits_signed_64_bit_integer():
    contents = ["", " ", "\ud800", "\ud801", "?", b"\xff", *map(str, range(100))]
    hashes = set(map(hash_content, contents))
    assert len(hashes) == len(contents)
    assert 0 <= min(hashes) <= max(hashes) < 2**63


def test_hash_displayed_values_equals_field_key_for_single_text():
    assert hash_displayed_values(["café"]) == compute_field_key("café") == compute_field_key("café".encode())


def test_hash_displayed_values_ignores_order_of_object_keys():
    assert hash_displayed_values([{"a": 1, "b": "\ud800"}]) == hash_displayed_values([{"b": "\ud800", "a": 1}])


@pytest.mark.parametrize(
    ("first_values", "second_values"),
    [
        (["a", "b"], ["b", "a"]),
        (["a b", "c"], ["a", "b c"]),
        (["a", "b"], ["a\nb"]),
        (["a", "b"], ['["a", "b"]']),
        (["a b"], ["a  b"]),
        ([12], ["12"]),
        (["a", None], ["a", ""]),
    ],
)
def test_hash_displayed_values_distinguishes_position_type_and_whitespace(first_values, second_values):
    assert hash_displayed_values(first_values) != hash_displayed_values(second_values)
