"""The submission, collection and retrying of a project's asynchronous jobs."""

import contextlib
from pathlib import Path

import pytest

from backend.domain.errors import UserError
from backend.jobs.job_controller import MAX_FAILURE_COUNT, MAX_LOST_COUNT, OUTAGE_RETRY_SECONDS, JobController
from backend.jobs.local_runner import LocalRunner
from backend.jobs.messages import EmbeddingResult, JobFailure, decode_message, encode_message
from backend.jobs.payload import Payload, read_payload, remove_artifacts, write_payload
from backend.jobs.rq_runner import RqRunner
from tests.backend.fakes.clock import ManualClock
from tests.backend.jobs.job_fakes import REQUEST, RESULT, FakeRunner
from tests.live.utils import wait_until

FAILURE = JobFailure(error="Out of memory.")


@pytest.fixture
def clock():
    return ManualClock()


@pytest.fixture
def runner():
    return FakeRunner()


@pytest.fixture
def controller(runner, clock, tmp_path):
    return JobController(runner, "embed", str(tmp_path), EmbeddingResult, clock)


@pytest.fixture
def run_job(controller, runner):
    def submit_and_collect(result):
        assert controller.can_submit
        controller.submit(REQUEST, "context")
        runner.jobs[-1].finish(result)
        return controller.collect()

    return submit_and_collect


def test_collect_returns_context_and_result_once_and_deletes_files(controller, runner, tmp_path):
    controller.submit(REQUEST, "context")
    (job,) = runner.jobs
    assert (job.queue_name, decode_message(read_payload(f"{job.url}/input"))) == ("embed", REQUEST)
    assert (controller.collect(), controller.is_running, controller.can_submit) == (None, True, False)
    job.finish(RESULT)
    assert controller.collect() == ("context", RESULT)
    assert (controller.collect(), controller.can_submit, controller.error) == (None, True, None)
    assert not list(tmp_path.iterdir())


def test_failure_delays_next_job_exponentially_until_success(controller, clock, run_job):
    for expected_delay in (2, 4, 8):
        assert run_job(FAILURE) is None
        assert controller.error == "The last embed job failed. Out of memory."
        clock.advance(expected_delay - 0.5)
        assert not controller.can_submit
        clock.advance(0.5)
    assert run_job(RESULT) == ("context", RESULT)
    assert (controller.failure_count, controller.error) == (0, None)


@pytest.mark.parametrize(
    ("result", "attempt_count", "expected_cause"),
    [(FAILURE, MAX_FAILURE_COUNT, "Out of memory"), (None, MAX_LOST_COUNT, "left no result")],
    ids=["failed", "lost"],
)
def test_retries_end_at_limit_until_allow_retry(controller, clock, run_job, result, attempt_count, expected_cause):
    for _ in range(attempt_count):
        run_job(result)
        clock.advance(3600)
    assert not controller.can_submit
    assert expected_cause in controller.error
    assert f"failed {attempt_count} times" in controller.error
    controller.allow_retry()
    run_job(result)
    clock.advance(3600)
    assert not controller.can_submit


def test_collect_treats_corrupt_result_as_lost_job(controller, runner):
    controller.submit(REQUEST, None)
    write_payload(f"{runner.jobs[0].url}/result", Payload(b"{"))
    runner.jobs[0].finish(None)
    assert controller.collect() is None
    assert "left no result" in controller.error


def test_cancel_discards_job_and_files(controller, runner, tmp_path):
    controller.submit(REQUEST, None)
    controller.cancel()
    assert (runner.jobs[0].is_cancelled, controller.is_running) == (True, False)
    assert not list(tmp_path.iterdir())


def test_submit_deletes_input_of_job_from_before_restart(controller, runner, clock, tmp_path):
    controller.submit(REQUEST, None)
    JobController(runner, "embed", str(tmp_path), EmbeddingResult, clock).submit(REQUEST, None)
    assert [Path(job.url).exists() for job in runner.jobs] == [False, True]


def test_submit_reports_redis_outage_without_raising(clock, tmp_path):
    with contextlib.closing(RqRunner(f"unix://{tmp_path}/missing")) as runner:
        controller = JobController(runner, "train", str(tmp_path), EmbeddingResult, clock)
        controller.submit(REQUEST, None)
    assert "Cannot use Redis" in controller.error
    assert (controller.is_running, controller.failure_count, controller.can_submit) == (False, 0, False)
    clock.advance(OUTAGE_RETRY_SECONDS)
    assert controller.can_submit


def test_submit_reports_unusable_artifact_location(runner, clock, tmp_path):
    (tmp_path / "file").touch()
    controller = JobController(runner, "embed", str(tmp_path / "file"), EmbeddingResult, clock)
    controller.submit(REQUEST, None)
    assert "--artifacts" in controller.error
    assert (runner.jobs, controller.is_running, controller.failure_count) == ([], False, 0)


def test_collect_keeps_job_during_outage(controller, runner, clock, monkeypatch):
    def raise_outage():
        raise UserError("Cannot use Redis.")

    controller.submit(REQUEST, "context")
    runner.jobs[0].finish(RESULT)
    with monkeypatch.context() as patch:
        patch.setattr(runner.jobs[0], "is_done", raise_outage)
        assert (controller.collect(), controller.is_running, controller.error) == (None, True, "Cannot use Redis.")
    clock.advance(OUTAGE_RETRY_SECONDS)
    assert (controller.collect(), controller.error) == (("context", RESULT), None)


@pytest.mark.integration
def test_worker_failure_is_reported_without_task_text(clock, tmp_path, capfd):
    # The concatenation keeps the text out of any source line that a traceback quotes.
    invalid_request = REQUEST.model_copy(update={"kind": "invalid", "contents": ["a private " + "text"]})
    with contextlib.closing(LocalRunner(thread_count=1)) as runner:
        controller = JobController(runner, "embed", str(tmp_path), EmbeddingResult, clock)
        controller.submit(invalid_request, None)
        wait_until(lambda: controller.collect() or controller.error)
    log = "".join(capfd.readouterr())
    assert "ValidationError" in controller.error
    assert "ValidationError" in log
    assert "private text" not in log + controller.error
    assert not controller.is_running


@pytest.mark.integration
def test_job_cancelled_while_running_leaves_no_files(tmp_path, monkeypatch):
    # The import takes several seconds, because it loads torch.
    from backend.worker import handlers

    job_url = f"{tmp_path}/job"

    def cancel_and_return_result(_):
        remove_artifacts(job_url)
        return RESULT

    write_payload(f"{job_url}/input", encode_message(REQUEST))
    monkeypatch.setattr(handlers, "handle_request", cancel_and_return_result)
    handlers.run_job(job_url)
    assert not list(tmp_path.iterdir())
