import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from backend.annotation_types.registry import parse_label_config
from backend.domain.tasks import Task
from backend.task_sync.task_keys import TaskKeyRegistry
from tests.backend.fakes.sample_data import create_label_config


def create_registry(displayed_tags=""):
    return TaskKeyRegistry(parse_label_config(create_label_config(displayed_tags=displayed_tags)))


def create_task(**data):
    return Task(id=1, data=data)


@pytest.mark.parametrize(
    "displayed_tags",
    [
        '<Header value="$extra"/>',
        '<Header value="Subject: $extra"/>',
        "<Header>$extra</Header>",
        '<Text name="other" value="$extra"/>',
        '<Image name="other" value="$extra"/>',
        '<Audio name="other" value="$extra"/>',
        '<Table name="other" value="$extra"/>',
    ],
)
def test_register_distinguishes_tasks_by_any_displayed_field(displayed_tags):
    registry = create_registry(displayed_tags)
    first_key, second_key, third_key = (registry.register(create_task(text="x", extra=extra)) for extra in "aba")
    assert first_key == third_key != second_key


def test_register_ignores_field_that_is_not_displayed():
    registry = create_registry()
    assert registry.register(create_task(text="x", extra="a")) == registry.register(create_task(text="x", extra="b"))


@pytest.mark.parametrize(
    ("first_values", "second_values"), [(("x", ""), ("", "x")), (("a\nb", "c"), ("a", "b\nc")), (("x", 1), ("x", "1"))]
)
def test_register_distinguishes_position_and_type_of_values(first_values, second_values):
    registry = create_registry('<Text name="other" value="$extra"/>')
    keys = {registry.register(create_task(text=text, extra=extra)) for text, extra in (first_values, second_values)}
    assert len(keys) == 2


def test_register_gives_stored_key_to_first_of_former_duplicates():
    registry = create_registry('<Header value="$extra"/>')
    keys = [registry.register(create_task(text="x", extra=extra), stored_key=7) for extra in "ab"]
    assert keys[0] == 7 != keys[1]
    assert registry.register(create_task(text="x", extra="a")) == 7


TEXTS = st.sampled_from("abcde")
# A stored key may equal the hash of another task, after a config edit.
STORED_KEYS = st.none() | st.integers(0, 2) | TEXTS.map(lambda text: create_registry().look_up(create_task(text=text)))


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.tuples(TEXTS, STORED_KEYS), max_size=10))
def test_registry_is_one_to_one_and_stable(registrations):
    registry, key_by_text = create_registry(), {}
    for text, stored_key in registrations:
        task = create_task(text=text)
        expected_key = registry.look_up(task)
        key = registry.register(task, stored_key)
        assert key == key_by_text.setdefault(text, key) == registry.look_up(task)
        assert stored_key is not None or key == expected_key
    assert len(set(key_by_text.values())) == len(key_by_text)
