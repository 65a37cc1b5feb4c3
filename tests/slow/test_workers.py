"""Workers that share only Redis and an S3 bucket with the server, and their failure modes."""

import contextlib
import json
import shutil
import time

import httpx
import psutil
import pytest
from huggingface_hub import snapshot_download
from s3fs import S3FileSystem

from tests.live import internals, services
from tests.live.label_studio_api import Project, get_choice
from tests.live.processes import Server, run_labelloop, start_labelloop
from tests.live.sample_data import LABEL_BY_TEXT, SMALL_ENCODER
from tests.live.utils import wait_until

TEXTS = list(LABEL_BY_TEXT)


@pytest.fixture
def s3_deployment(tmp_path, owner, redis_server):
    """A server, and a function that starts a worker without access to the server's data directory."""
    with contextlib.ExitStack() as stack:
        variables = stack.enter_context(services.start_s3(tmp_path / "s3")) | {"REDIS_URL": redis_server.url}
        options = ("--artifacts", "s3://jobs/loop", "--encoder", SMALL_ENCODER)
        server = stack.enter_context(Server(tmp_path, owner.url, owner.token, *options, **variables))

        def start_worker(job_kind):
            log_path = tmp_path / f"{job_kind}.log"
            worker_variables = variables | {"LABELLOOP_DATA_DIR": str(tmp_path / "nonexistent")}
            return stack.enter_context(start_labelloop(log_path, "worker", "--jobs", job_kind, **worker_variables))

        yield server, start_worker


def list_s3_objects(server):
    filesystem = S3FileSystem(
        endpoint_url=server.variables["AWS_ENDPOINT_URL"],
        key=server.variables["AWS_ACCESS_KEY_ID"],
        secret=server.variables["AWS_SECRET_ACCESS_KEY"],
        use_listings_cache=False,
    )
    return filesystem.find("jobs")


def wait_for_error(server, project, expected_message):
    return server.wait_for_status(project, lambda status: expected_message in (status["error"] or ""))["error"]


def test_s3_deployment_recovers_from_worker_and_redis_failures(s3_deployment, owner, redis_server, measure_recovery):
    server, start_worker = s3_deployment
    redis_client = redis_server.client
    project = Project(owner, TEXTS[:200])
    project.connect_ml_backend(server)
    embedding_worker = start_worker("embed")
    server.wait_for_queue(project)
    status = server.wait_for_status(project, workers={"embed": 1, "train": 0})
    assert "No worker is taking train jobs" in status["error"]

    for task in project.get_tasks()[:100]:
        owner.annotate_tasks([task])
        httpx.post(f"{server.url}/train", json={"project": project.id})
        for job_kind in ("embed", "train"):
            assert internals.count_queued_jobs(redis_client, job_kind) <= 1
            assert internals.count_running_jobs(redis_client, job_kind) <= 1
    job = wait_until(lambda: internals.get_first_queued_job(redis_client, "train"))
    assert b"s3://jobs/loop" in job[b"description"]
    assert not any(secret in repr(job) for secret in (owner.token, server.variables["AWS_SECRET_ACCESS_KEY"]))

    training_worker = start_worker("train")
    wait_until(lambda: internals.count_running_jobs(redis_client, "train"))
    for child_process in psutil.Process(training_worker.pid).children():
        child_process.kill()
    with measure_recovery():
        wait_for_error(server, project, "left no result")
        wait_until(
            lambda: (
                internals.count_running_jobs(redis_client, "train") > 1 or server.get_status(project)["deep"]["runs"]
            )
        )
    server.wait_for_status(project, lambda status: status["deep"]["runs"] and not status["deep"]["running"])
    server.wait_for_consistency(project)

    def restart_redis():
        redis_server.kill_process()
        wait_for_error(server, project, "Cannot use Redis")
        redis_server.start_process()

    for index, inject_fault in enumerate((redis_client.flushall, restart_redis)):
        psutil.Process(embedding_worker.pid).children()[-1].suspend()
        project.import_items(TEXTS[200 + 10 * index : 210 + 10 * index])
        server.wait_for_status(project, distinct=210 + 10 * index)
        owner.annotate_next_tasks(project)
        inject_fault()
        psutil.Process(embedding_worker.pid).children()[-1].resume()
        with measure_recovery():
            server.wait_for_consistency(project)

    embedding_worker.kill()
    kill_time = time.monotonic()
    wait_for_error(server, project, "No worker is taking embed")
    assert time.monotonic() - kill_time < 30
    assert httpx.get(f"{server.url}/ready").json()["checks"]["workers"] is False
    owner.call_api("DELETE", project.api_path)
    assert "nothing was restored" in run_labelloop("detach", "--project", project.id, **server.variables).stderr
    server.wait_for_status(project, state="detached")
    wait_until(lambda: not list_s3_objects(server))


def test_failing_job_stops_after_four_attempts_and_the_last_model_is_still_served(tmp_path, owner, redis_server):
    encoder_directory = tmp_path / "encoder"
    shutil.copytree(snapshot_download(SMALL_ENCODER, local_files_only=True), encoder_directory)
    project = Project(owner, TEXTS[:100])
    owner.annotate_tasks(project.get_tasks()[:20])
    options = ("--project", project.id, "--encoder", encoder_directory)
    with (
        Server(tmp_path, owner.url, owner.token, *options, REDIS_URL=redis_server.url) as server,
        start_labelloop(tmp_path / "worker.log", "worker", REDIS_URL=redis_server.url),
    ):
        server.wait_for_consistency(project)
        config_path, marker_path = encoder_directory / "config.json", tmp_path / "executed"
        original_config = config_path.read_text()
        # The encoder now requires custom code, which would create `marker_path` if it were executed.
        (encoder_directory / "custom.py").write_text(f"open({str(marker_path)!r}, 'w')")
        auto_map = {"AutoConfig": "custom.Config", "AutoModel": "custom.Model"}
        config_path.write_text(json.dumps(json.loads(original_config) | {"model_type": "custom", "auto_map": auto_map}))
        server.run_command("train", "--project", project.id)
        assert "Cannot load the encoder" in wait_for_error(server, project, "failed 4 times")
        assert not marker_path.exists()
        owner.annotate_next_tasks(project, 2)
        server.wait_for_status(project, model_labels=22)
        time.sleep(20)
        assert server.read_log().count("job failed") == 4
        assert any(get_choice(task["queue_prediction"]) for task in project.get_queue())

        config_path.write_text(original_config)
        server.run_command("train", "--project", project.id)
        last_run = server.wait_for_status(project, lambda status: status["deep"]["runs"], error=None)["deep"]["last"]

        weights_path = internals.get_fine_tuned_weights_path(server.data_directory, project.id, last_run["run"])
        weights_path.write_bytes(b"corrupt")
        request_body = {"project": project.id, "tasks": [{"data": {"item": "New."}}]}
        httpx.post(f"{server.url}/predict", json=request_body, timeout=99)
        server.wait_for_status(project, lambda status: not status["deep"]["runs"], error=None)
        server.wait_for_consistency(project)


def test_fetched_models_work_offline(tmp_path, owner):
    cache_variables = {"HF_HOME": str(tmp_path / "models"), "HF_HUB_CACHE": str(tmp_path / "models" / "hub")}
    assert run_labelloop("fetch", "--encoder", SMALL_ENCODER, **cache_variables).returncode == 0
    project = Project(owner, TEXTS[:20])
    options = ("--project", project.id, "--encoder", SMALL_ENCODER)
    with Server(tmp_path, owner.url, owner.token, *options, **cache_variables, HF_HUB_OFFLINE="1") as server:
        server.wait_for_queue(project, error=None)
        assert "1 at hand" in server.run_command("doctor")
