import pytest

from backend.label_studio.lease import CHALLENGE_TIMEOUT_SECONDS, Lease, LeaseStatus
from backend.label_studio.own_predictions import QUEUE_VERSION, OwnPredictionIndex
from tests.backend.fakes.clock import ManualClock
from tests.backend.fakes.label_studio import PROJECT_ID, FakeLabelStudio
from tests.backend.fakes.sample_data import create_task_data

HOLDER_ID, CHALLENGER_ID = (1, 1), (2, 2)


class Instance:
    """One labelloop's view of the project."""

    def __init__(self, label_studio, instance_id):
        self._clock, self._client = label_studio.clock, label_studio.create_client()
        self._predictions = OwnPredictionIndex(self._client, PROJECT_ID)
        self.lease = Lease(self._client, instance_id, self._predictions, self._clock)
        self.sync()

    def sync(self):
        self._synced_at = self._clock.monotonic()
        for task in self._client.list_tasks(PROJECT_ID):
            self._predictions.update_task(task.id, task.predictions)

    def acquire_without_sync(self):
        return self.lease.acquire(self._synced_at)

    def acquire(self):
        self.sync()
        return self.acquire_without_sync()


@pytest.fixture
def label_studio():
    label_studio = FakeLabelStudio(ManualClock())
    for task_id in label_studio.import_tasks(create_task_data(2)):
        label_studio.add_prediction(task_id, QUEUE_VERSION)
    return label_studio


@pytest.fixture
def holder(label_studio):
    holder = Instance(label_studio, HOLDER_ID)
    assert holder.acquire() is LeaseStatus.HELD
    return holder


@pytest.fixture
def challenger(label_studio, holder):
    challenger = Instance(label_studio, CHALLENGER_ID)
    assert challenger.acquire() is LeaseStatus.WAITING
    return challenger


def list_lease_values(label_studio):
    return [tuple(row["neighbors"]) for row in label_studio.tables.predictions.values() if row["neighbors"]]


def test_acquire_holds_project_without_queue_and_writes_nothing(label_studio):
    label_studio.delete_model_version(QUEUE_VERSION)
    assert (Instance(label_studio, HOLDER_ID).acquire(), label_studio.writes) == (LeaseStatus.HELD, [])


def test_acquire_writes_once_and_restarted_holder_does_not_wait(label_studio, holder):
    assert holder.acquire() is Instance(label_studio, HOLDER_ID).acquire() is LeaseStatus.HELD
    assert (list_lease_values(label_studio), len(label_studio.writes)) == ([HOLDER_ID], 1)


def test_acquire_refuses_challenger_after_holder_answers(label_studio, holder, challenger):
    assert list_lease_values(label_studio) == [(*HOLDER_ID, 0)]
    assert (holder.acquire(), challenger.acquire()) == (LeaseStatus.HELD, LeaseStatus.REFUSED)
    assert list_lease_values(label_studio) == [HOLDER_ID]


def test_acquire_takes_over_after_timeout_and_refuses_former_holder(label_studio, holder, challenger):
    label_studio.clock.advance(CHALLENGE_TIMEOUT_SECONDS - 1)
    assert challenger.acquire() is LeaseStatus.WAITING
    label_studio.clock.advance(1)
    assert (challenger.acquire(), list_lease_values(label_studio)) == (LeaseStatus.HELD, [CHALLENGER_ID])

    statuses = [instance.acquire() for instance in (holder, challenger, holder)]
    assert statuses == [LeaseStatus.WAITING, LeaseStatus.HELD, LeaseStatus.REFUSED]


def test_acquire_needs_sync_after_timeout(label_studio, challenger):
    label_studio.clock.advance(2 * CHALLENGE_TIMEOUT_SECONDS)
    assert challenger.acquire_without_sync() is LeaseStatus.WAITING


def test_restart_challenge_restarts_timeout(label_studio, challenger):
    label_studio.clock.advance(CHALLENGE_TIMEOUT_SECONDS)
    challenger.lease.restart_challenge()
    assert [challenger.acquire(), challenger.acquire()] == [LeaseStatus.WAITING] * 2
    label_studio.clock.advance(CHALLENGE_TIMEOUT_SECONDS)
    assert challenger.acquire() is LeaseStatus.HELD


def test_acquire_gives_lease_to_oldest_of_two_records(label_studio):
    for row, instance_id in zip(label_studio.list_predictions(), (HOLDER_ID, CHALLENGER_ID), strict=True):
        row["neighbors"] = instance_id
    assert Instance(label_studio, CHALLENGER_ID).acquire() is LeaseStatus.WAITING
    assert Instance(label_studio, HOLDER_ID).acquire() is LeaseStatus.HELD


def test_acquire_moves_lease_after_its_prediction_is_deleted(label_studio, holder):
    del label_studio.tables.predictions[1]
    assert (holder.acquire(), list_lease_values(label_studio)) == (LeaseStatus.HELD, [HOLDER_ID])


def test_acquire_leaves_one_holder_after_simultaneous_claims(label_studio):
    instances = [Instance(label_studio, instance_id) for instance_id in (HOLDER_ID, CHALLENGER_ID)]
    for instance in instances:
        instance.acquire_without_sync()
    for _ in range(3):
        statuses = {instance.acquire() for instance in instances}
    assert statuses == {LeaseStatus.HELD, LeaseStatus.REFUSED}


@pytest.mark.parametrize("step", ["claim", "challenge", "answer", "take over"])
def test_acquire_does_not_write_to_foreign_prediction_with_reused_id(label_studio, step):
    row = label_studio.tables.predictions[1]
    instance = Instance(label_studio, HOLDER_ID)
    row["neighbors"] = {"claim": None, "answer": (*HOLDER_ID, 0)}.get(step, CHALLENGER_ID)
    if step == "take over":
        instance.acquire()
        label_studio.clock.advance(CHALLENGE_TIMEOUT_SECONDS)
    instance.sync()

    row.update(model_version="other", neighbors=None)
    instance.acquire_without_sync()
    assert row["neighbors"] is None
