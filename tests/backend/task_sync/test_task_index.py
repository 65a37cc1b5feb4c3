import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from backend.annotation_types.registry import parse_label_config
from backend.domain.answers import Vote
from backend.task_sync.task_index import IndexEntry, TaskChange, TaskIndex
from tests.backend.fakes.sample_data import create_label_config

TAGS = parse_label_config(create_label_config()).control_tags


def create_entry(key, votes=None, has_model_annotation=False, orphaned_values=()):
    """Return the entry of a waiting task, or with `votes`, of an annotated one."""
    return IndexEntry(key, key or 0, (tuple(votes or ()),), has_model_annotation, votes is None, tuple(orphaned_values))


KEYS = st.none() | st.integers(0, 3)
VOTES = st.lists(st.builds(Vote, st.tuples(st.integers(0, 1)), st.booleans()), max_size=2)
ORPHANED_VALUES = st.lists(st.sampled_from([("topic", "first"), ("topic", "second")]), max_size=2)
ENTRIES = st.builds(create_entry, KEYS) | st.builds(create_entry, KEYS, VOTES, st.booleans(), ORPHANED_VALUES)


def get_state(index):
    return vars(index) | {"task_ids_by_key": {key: sorted(ids) for key, ids in index.task_ids_by_key.items()}}


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.lists(st.tuples(st.integers(1, 6), st.none() | ENTRIES), max_size=4), max_size=8))
def test_incremental_index_equals_rebuilt_index(batches):
    incremental_index, rebuilt_index = TaskIndex(TAGS), TaskIndex(TAGS)
    for batch in batches:
        incremental_index.update(batch)
    rebuilt_index.update(dict(update for batch in batches for update in batch).items())
    assert get_state(incremental_index) == get_state(rebuilt_index)


@pytest.mark.parametrize(
    ("entry", "expected_changes"),
    [
        (create_entry(1), TaskChange(0)),
        (create_entry(2), TaskChange.ANY | TaskChange.CONTENT),
        (None, TaskChange.ANY | TaskChange.CONTENT),
        (create_entry(1, [Vote((0,))]), TaskChange.ANY | TaskChange.ANSWER),
    ],
)
def test_update_returns_kind_of_change(entry, expected_changes):
    index = TaskIndex(TAGS)
    index.update([(1, create_entry(1))])
    assert index.update([(1, entry)]) == expected_changes


def test_duplicates_vote_together_and_tie_gives_no_label():
    index, entry = TaskIndex(TAGS), create_entry(7, [Vote((0,))])
    index.update([(1, entry), (2, create_entry(7, [Vote((1,))])), (3, create_entry(7))])
    assert (index.labels, index.unlabelled_keys, index.waiting_ids) == ({}, set(), {3})

    index.update([(3, entry)])
    assert index.labels == {7: ((0,),)}
