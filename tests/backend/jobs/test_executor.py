"""Synchronous execution of jobs."""

import numpy as np
import pytest

from backend.domain.encoders import PIXEL_ENCODER
from backend.domain.errors import UserError
from backend.jobs import executor as executor_module
from backend.jobs.executor import InProcessExecutor, WorkerExecutor
from backend.jobs.messages import ClassifierExportRequest, ClassifierExportResult, EmbeddingResult, JobFailure
from backend.jobs.rq_runner import RqRunner
from tests.backend.fakes.clock import ManualClock
from tests.backend.jobs import job_fakes
from tests.backend.jobs.job_fakes import REQUEST, RESULT, FakeRunner


@pytest.fixture
def runner():
    return FakeRunner()


def create_executor(runner, artifact_directory, result):
    """Return an executor whose job ends with `result` after the first poll."""
    clock = ManualClock()
    clock.sleep = lambda _: runner.jobs[-1].finish(result)
    return WorkerExecutor(runner, str(artifact_directory), clock)


def test_worker_executor_waits_for_result_and_deletes_files(runner, tmp_path):
    assert create_executor(runner, tmp_path, RESULT).execute(REQUEST, EmbeddingResult) == RESULT
    assert [job.queue_name for job in runner.jobs] == ["embed"]
    assert not list(tmp_path.iterdir())


def test_worker_executor_sends_export_to_train_queue(runner, tmp_path):
    class_mask = np.eye(2, dtype=bool)
    request = ClassifierExportRequest(
        encoder=PIXEL_ENCODER,
        model="lenet",
        class_names=("a", "b"),
        contents=[],
        class_mask=class_mask,
        evaluation_contents=[],
    )
    executor = create_executor(
        runner, tmp_path, ClassifierExportResult(predicted_class_mask=class_mask, attachment=b"archive")
    )
    assert executor.execute(request, ClassifierExportResult).attachment == b"archive"
    assert [job.queue_name for job in runner.jobs] == ["train"]


@pytest.mark.parametrize(
    ("result", "expected_cause"), [(JobFailure(error="Out of memory."), "Out of memory"), (None, "left no result")]
)
def test_worker_executor_raises_cause_of_failure(runner, tmp_path, result, expected_cause):
    with pytest.raises(UserError, match=f"embed job failed.*{expected_cause}"):
        create_executor(runner, tmp_path, result).execute(REQUEST, EmbeddingResult)
    assert not list(tmp_path.iterdir())


def test_worker_executor_cancels_job_if_there_is_no_worker(runner, tmp_path):
    runner.worker_error = "No worker is taking embed jobs."
    with pytest.raises(UserError, match="No worker"):
        create_executor(runner, tmp_path, RESULT).execute(REQUEST, EmbeddingResult)
    assert runner.jobs[0].is_cancelled
    assert not list(tmp_path.iterdir())


def test_worker_executor_leaves_no_task_text_after_redis_outage(tmp_path):
    executor = WorkerExecutor(RqRunner(f"unix://{tmp_path}/missing"), str(tmp_path), ManualClock())
    with pytest.raises(UserError, match="Cannot use Redis"):
        executor.execute(REQUEST, EmbeddingResult)
    assert not list(tmp_path.iterdir())


def test_worker_executor_reports_unusable_artifact_location(runner, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(UserError, match="--artifacts"):
        create_executor(runner, tmp_path / "file", RESULT).execute(REQUEST, EmbeddingResult)
    assert runner.jobs == []


def test_in_process_executor_returns_result_of_request_handler(monkeypatch):
    def handle_request(request):
        return RESULT if request is REQUEST else None

    monkeypatch.setattr(job_fakes, "handle_request", handle_request, raising=False)
    monkeypatch.setattr(executor_module, "REQUEST_HANDLER", f"{job_fakes.__name__}:handle_request")
    assert InProcessExecutor().execute(REQUEST, EmbeddingResult) is RESULT
