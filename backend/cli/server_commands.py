"""The commands that keep running: `serve` and `worker`."""

from typing import Annotated, Literal

from backend.cli.common_options import (
    DATA_DIRECTORY,
    MAX_PROJECT_ID,
    Artifacts,
    DataPath,
    ImageHosts,
    LabelStudioUrl,
    RedisUrl,
    create_client,
    create_option,
    read_secret,
    with_learning_options,
)
from backend.domain.errors import UserError
from backend.domain.options import Options

ThreadCount = Annotated[
    int | None, create_option("threads", "Threads for each worker. Default: half the cores.", min=1)
]


@with_learning_options
def run_server(
    *,
    project_ids: Annotated[
        list[int] | None,
        create_option("project", "A project to follow by polling. Repeat for more.", min=1, max=MAX_PROJECT_ID),
    ] = None,
    follows_all_projects: Annotated[
        bool, create_option("all-projects", "Follow every project that has something to learn.")
    ] = False,
    host: Annotated[str, create_option("host", "Any but loopback needs LABELLOOP_PASSWORD.")] = "127.0.0.1",
    port: Annotated[int, create_option("port", "The port for Label Studio's calls.", min=0, max=65535)] = 9090,
    data_path: DataPath = DATA_DIRECTORY,
    url: LabelStudioUrl = None,
    public_url: Annotated[
        str | None, create_option("public-url", "Label Studio's URL in a browser, for links, if it differs.")
    ] = None,
    redis_url: RedisUrl = None,
    artifacts: Artifacts = None,
    thread_count: ThreadCount = None,
    image_hosts: ImageHosts = None,
    image_cache_mb: Annotated[int, create_option("image-cache-mb", "Disk for each project's images.", min=100)] = 2000,
    options: Options,
) -> None:
    """Follow projects: learn from their labels, order their queues and pre-fill their answers."""
    client = create_client(url)
    if public_url and not public_url.startswith(("http://", "https://")):
        raise UserError("--public-url must look like http://localhost:8080.")
    from backend import server
    from backend.domain.logging_config import configure_logging

    configure_logging()
    settings = server.ServerSettings(
        data_path=data_path,
        project_ids=project_ids or (),
        follows_all_projects=follows_all_projects,
        host=host,
        port=port,
        password=read_secret("LABELLOOP_PASSWORD"),
        public_url=public_url and public_url.rstrip("/"),
        redis_url=redis_url,
        artifacts=artifacts,
        worker_thread_count=thread_count,
        image_hosts=image_hosts or (),
        image_cache_mb=image_cache_mb,
    )
    server.run_server(client, settings, options)


def run_worker(
    redis_url: RedisUrl = None,
    jobs: Annotated[Literal["all", "embed", "train"], create_option("jobs", "Which jobs to take.")] = "all",
    thread_count: ThreadCount = None,
) -> None:
    """Run a server's embedding and training jobs, from Redis."""
    if not redis_url:
        raise UserError("Set REDIS_URL, here and for `labelloop serve`. Without it, `serve` runs its own workers.")
    from backend.domain.logging_config import configure_logging
    from backend.jobs.rq_worker import supervise_workers
    from backend.jobs.runner import QUEUE_NAMES

    configure_logging()
    supervise_workers(redis_url, QUEUE_NAMES if jobs == "all" else [jobs], thread_count)
