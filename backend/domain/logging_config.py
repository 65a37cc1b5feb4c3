"""The logging configuration: plain text on a terminal, and JSON lines elsewhere."""

import logging
import sys

import structlog


def configure_logging(quiet: bool = False) -> None:
    """Send the log and the libraries' warnings to standard error. Tracebacks omit local variables."""
    shared_processors: list[structlog.typing.Processor] = [
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        structlog.processors.format_exc_info,
    ]
    renderer = (
        structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback)
        if sys.stderr.isatty()
        else structlog.processors.JSONRenderer()
    )
    # `logging` swallows write errors, so a full disk raises no exception in the caller.
    structlog.configure(
        [*shared_processors, structlog.stdlib.ProcessorFormatter.wrap_for_formatter],
        wrapper_class=structlog.make_filtering_bound_logger(logging.WARNING if quiet else logging.INFO),
        logger_factory=lambda *_: logging.getLogger("labelloop"),
    )
    logging.getLogger("labelloop").setLevel(logging.INFO)
    handler = logging.StreamHandler()
    handler.setFormatter(structlog.stdlib.ProcessorFormatter(renderer, foreign_pre_chain=shared_processors))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    # This logger warns whenever a request is queued, however briefly.
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
