import pytest

from backend.task_sync.import_monitor import IMPORT_QUIET_SECONDS, MAX_DEFERRAL_SECONDS, ImportMonitor


def test_should_defer_writes_until_quiet_period_ends(clock):
    monitor = ImportMonitor(clock)
    assert not monitor.should_defer_writes
    monitor.record_new_tasks(has_answers=False)
    clock.advance(IMPORT_QUIET_SECONDS - 1)
    assert monitor.should_defer_writes
    clock.advance(1)
    assert not monitor.should_defer_writes


@pytest.mark.parametrize("has_answers", [False, True])
def test_deferral_limit_applies_only_to_import_without_answers(clock, has_answers):
    monitor = ImportMonitor(clock)
    for _ in range(MAX_DEFERRAL_SECONDS):
        monitor.record_new_tasks(has_answers)
        assert monitor.should_defer_writes
        clock.advance(1)
    assert monitor.should_defer_writes is has_answers

    clock.advance(IMPORT_QUIET_SECONDS)
    monitor.record_new_tasks(has_answers)
    assert monitor.should_defer_writes
