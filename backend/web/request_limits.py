"""Admission control for JSON requests, which bounds the memory that parsing them takes.

The HTTP server spools a large body to disk, so a request costs memory only from the moment at which it is admitted.
"""

import contextlib
import json
import threading
from collections.abc import Iterator

from flask import request
from pydantic import BaseModel
from werkzeug.exceptions import BadRequest, RequestEntityTooLarge, ServiceUnavailable, UnsupportedMediaType

# Limits. A parsed value takes up to about 150 bytes, and a text up to eight times its size while it is parsed.
MAX_REQUEST_BYTES = 64 * 2**20
MAX_JSON_VALUE_COUNT = 3_000_000
# Requests up to this size are admitted at once, and larger ones one at a time.
MAX_SMALL_REQUEST_BYTES = 2**19
# A quarter of the web server's threads, and a wait that leaves time within Label Studio's 100 seconds.
MAX_WAITING_LARGE_REQUEST_COUNT = 4
ADMISSION_TIMEOUT_SECONDS = 20


class RequestAdmission:
    """Reads request bodies, with at most one large body in memory at a time."""

    def __init__(self) -> None:
        self._large_request_lock = threading.Lock()
        self._queue_slots = threading.Semaphore(1 + MAX_WAITING_LARGE_REQUEST_COUNT)

    @contextlib.contextmanager
    def parse_body[BodyT: BaseModel](self, body_type: type[BodyT]) -> Iterator[BodyT]:
        """Yield the current request's body. A large request keeps its admission until the block ends."""
        # A page on another site cannot send this content type without a CORS preflight.
        if not request.is_json:
            raise UnsupportedMediaType("The request's Content-Type must be application/json.")
        byte_count = request.content_length
        if byte_count and byte_count > MAX_REQUEST_BYTES:
            raise RequestEntityTooLarge(f"The request is larger than the limit of {MAX_REQUEST_BYTES // 2**20} MiB.")
        is_small = byte_count is not None and byte_count <= MAX_SMALL_REQUEST_BYTES
        with contextlib.nullcontext() if is_small else self._admit_large_request():
            yield body_type.model_validate(_read_json())

    @contextlib.contextmanager
    def _admit_large_request(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for limiter, timeout in ((self._queue_slots, 0), (self._large_request_lock, ADMISSION_TIMEOUT_SECONDS)):
                if not limiter.acquire(timeout=timeout):
                    message = "labelloop is busy with other large requests. Retry this one."
                    raise ServiceUnavailable(message, retry_after=ADMISSION_TIMEOUT_SECONDS)
                stack.callback(limiter.release)
            yield


def _read_json() -> object:
    body = request.get_data(cache=False)
    # Every value is preceded by one of these characters, so this is an upper bound.
    if sum(map(body.count, (b",", b"[", b":"))) > MAX_JSON_VALUE_COUNT:
        raise RequestEntityTooLarge(
            f"The request has more than the limit of {MAX_JSON_VALUE_COUNT:,} JSON values, counted by their separators."
        )
    try:
        return json.loads(body)
    except ValueError:
        raise BadRequest("The request's body is not valid JSON.") from None
