import pytest

from backend.annotation_types.registry import parse_label_config
from backend.label_studio.own_predictions import QUEUE_VERSION
from backend.task_sync.import_monitor import ImportMonitor
from backend.task_sync.task_index import TaskChange
from backend.task_sync.task_synchronizer import MIN_FULL_READ_INTERVAL_SECONDS, TaskSynchronizer
from tests.backend.fakes.sample_data import create_label_config, create_task_data

TASK_COUNT = 7
PAGE_SIZE = 3


@pytest.fixture
def create_synchronizer(server, label_studio, clock):
    """A function that returns a synchronizer as a start of the server does. The project has three pages of tasks."""
    label_studio.import_tasks(create_task_data(TASK_COUNT))
    label_studio.max_page_size = PAGE_SIZE
    clock.advance(60)

    def create_synchronizer(import_monitor=None):
        config = parse_label_config(label_studio.project["label_config"])
        return TaskSynchronizer(server.client, server.database, server.project, config, clock, import_monitor)

    return create_synchronizer


@pytest.fixture
def synchronizer(create_synchronizer):
    """A synchronizer that has read the whole project."""
    read_all_pages(synchronizer := create_synchronizer())
    synchronizer.pop_changes()
    return synchronizer


def read_all_pages(synchronizer):
    synchronizer.sync()
    while synchronizer.has_more_pages:
        synchronizer.read_next_page()


def test_first_read_advances_one_page_at_a_time(create_synchronizer, server):
    synchronizer = create_synchronizer()
    synchronizer.sync()
    assert (len(synchronizer.index.entries), synchronizer.is_up_to_date) == (PAGE_SIZE, False)
    synchronizer.read_next_page()
    assert (len(synchronizer.index.entries), server.project.synced_at) == (2 * PAGE_SIZE, None)
    assert TaskChange.READ_COMPLETED not in synchronizer.pop_changes()

    synchronizer.read_next_page()
    assert (len(synchronizer.index.entries), synchronizer.is_up_to_date) == (TASK_COUNT, True)
    assert TaskChange.READ_COMPLETED in synchronizer.pop_changes()
    assert server.project.synced_at is not None


def test_sync_finds_answer_during_paged_read(create_synchronizer, label_studio):
    synchronizer = create_synchronizer()
    synchronizer.sync()
    label_studio.annotate(1)
    assert synchronizer.sync()
    assert (synchronizer.index.answered_ids, synchronizer.has_more_pages) == ({1}, True)


def test_paged_read_misses_no_task_after_deletion_on_earlier_page(create_synchronizer, label_studio):
    synchronizer = create_synchronizer()
    synchronizer.sync()
    label_studio.delete_task(1)
    read_all_pages(synchronizer)
    assert synchronizer.index.entries.keys() >= label_studio.tables.tasks.keys()


def test_restart_during_update_of_several_pages_loses_no_answer(synchronizer, create_synchronizer, label_studio, clock):
    for task_id in label_studio.tables.tasks:
        label_studio.annotate(task_id)
    clock.advance(60)
    synchronizer.sync()
    assert (len(synchronizer.index.labels), synchronizer.is_up_to_date) == (PAGE_SIZE, False)

    read_all_pages(restarted := create_synchronizer())
    assert len(restarted.index.labels) == TASK_COUNT


def test_restart_loads_tasks_without_request(synchronizer, create_synchronizer, label_studio):
    label_studio.annotate(2)
    synchronizer.sync()
    label_studio.requests.clear()
    restarted = create_synchronizer()
    assert (restarted.index.entries, restarted.has_more_pages) == (synchronizer.index.entries, False)
    assert label_studio.requests == []


def test_sync_finds_update_that_was_committed_after_previous_request(synchronizer, label_studio, clock):
    synchronizer.sync()
    label_studio.annotate(1)
    label_studio.tables.tasks[1]["updated_at"] = clock.time() - 2
    assert synchronizer.sync()


def test_sync_reports_no_change_for_prediction_write(synchronizer, server, label_studio):
    prediction_id = server.client.create_prediction(1, QUEUE_VERSION, (), 0.5)
    label_studio.add_prediction(1, "other")
    assert (synchronizer.sync(), synchronizer.pop_changes()) == (False, TaskChange(0))
    assert synchronizer.predictions.queue_entries[1].prediction_ids == (prediction_id,)
    assert [prediction.id for prediction in next(synchronizer.list_stored_tasks()).task.predictions] == [prediction_id]

    server.client.delete_prediction(1, prediction_id)
    synchronizer.sync()
    assert synchronizer.pop_changes() == TaskChange.QUEUE_ENTRY_LOST


def test_skip_is_neither_label_nor_waiting(synchronizer, label_studio):
    label_studio.annotate(1, was_cancelled=True)
    synchronizer.sync()
    index = synchronizer.index
    assert (index.labels, 1 in index.waiting_ids, len(index.unlabelled_keys)) == ({}, False, TASK_COUNT - 1)


def test_reconcile_finds_deleted_task_through_full_read(synchronizer, server, label_studio):
    synchronizer.reconcile(TASK_COUNT, 0)
    assert not synchronizer.has_more_pages

    label_studio.delete_task(4)
    synchronizer.reconcile(TASK_COUNT - 1, 0)
    assert (synchronizer.has_more_pages, synchronizer.is_up_to_date) == (True, True)
    read_all_pages(synchronizer)
    assert synchronizer.index.entries.keys() == server.get_task_keys().keys() == label_studio.tables.tasks.keys()
    assert TaskChange.DELETION in synchronizer.pop_changes()


def test_periodic_full_read_finds_change_without_new_timestamp(synchronizer, label_studio, clock):
    label_studio.annotate(5)
    label_studio.tables.tasks[5]["updated_at"] = 0
    assert not synchronizer.sync()

    clock.advance(MIN_FULL_READ_INTERVAL_SECONDS + 1)
    synchronizer.reconcile(TASK_COUNT, 0)
    read_all_pages(synchronizer)
    assert synchronizer.index.answered_ids == {5}


def test_only_tasks_after_first_read_count_as_import(create_synchronizer, label_studio, clock):
    read_all_pages(synchronizer := create_synchronizer(monitor := ImportMonitor(clock)))
    label_studio.annotate(1)
    synchronizer.sync()
    assert not monitor.should_defer_writes

    label_studio.import_tasks(create_task_data(1, first_number=100))
    synchronizer.sync()
    assert monitor.should_defer_writes


def test_config_edit_that_separates_duplicates_keeps_key_with_label(create_synchronizer, server, label_studio):
    waiting_id, answered_id = label_studio.import_tasks({"text": "billing text", "title": title} for title in "ab")
    label_studio.annotate(answered_id)
    read_all_pages(create_synchronizer())
    original_keys = server.get_task_keys()
    assert original_keys[waiting_id] == original_keys[answered_id]

    label_studio.project["label_config"] = create_label_config(displayed_tags='<Header value="$title"/>')
    synchronizer = create_synchronizer()
    keys = server.get_task_keys()
    assert [task_id for task_id, key in keys.items() if key != original_keys[task_id]] == [waiting_id]
    assert keys[waiting_id] in synchronizer.index.unlabelled_keys
    assert create_synchronizer().index.entries == synchronizer.index.entries
