"""Admission control and the limits on JSON request bodies."""

import contextlib
import io
import json
from concurrent.futures import ThreadPoolExecutor, as_completed

import pytest
from flask import Flask
from pydantic import BaseModel, ValidationError
from werkzeug.exceptions import ServiceUnavailable

from backend.web import request_limits
from backend.web.request_limits import (
    MAX_JSON_VALUE_COUNT,
    MAX_SMALL_REQUEST_BYTES,
    MAX_WAITING_LARGE_REQUEST_COUNT,
    RequestAdmission,
)

APP = Flask(__name__)
SMALL_BODY = json.dumps({"text": "small"}).encode()
LARGE_TEXT = "x" * MAX_SMALL_REQUEST_BYTES
LARGE_BODY = json.dumps({"text": LARGE_TEXT}).encode()


class Body(BaseModel):
    text: str


@contextlib.contextmanager
def admit_request(admission, stream):
    """Yield the parsed body of a request that is read from `stream`."""
    with (
        APP.test_request_context(method="POST", input_stream=stream, content_type="application/json"),
        admission.parse_body(Body) as body,
    ):
        yield body


def read_text(admission, stream):
    with admit_request(admission, stream) as body:
        return body.text


def test_parse_body_reads_one_large_body_at_a_time_and_rejects_excess_waiters():
    admission = RequestAdmission()
    streams = [io.BytesIO(LARGE_BODY) for _ in range(MAX_WAITING_LARGE_REQUEST_COUNT + 1)]
    with ThreadPoolExecutor(len(streams)) as executor, admit_request(admission, io.BytesIO(LARGE_BODY)):
        futures = [executor.submit(read_text, admission, stream) for stream in streams]
        rejected_future = next(as_completed(futures))
        futures.remove(rejected_future)
        assert not any(future.done() for future in futures)
        assert [stream.tell() for stream in streams] == [0] * len(streams)
        assert read_text(admission, io.BytesIO(SMALL_BODY)) == "small"
    response = rejected_future.exception().get_response()
    assert (response.status_code, "Retry-After" in response.headers) == (503, True)
    assert [future.result() for future in futures] == [LARGE_TEXT] * MAX_WAITING_LARGE_REQUEST_COUNT


def test_parse_body_releases_admission_after_timeout_or_invalid_body(monkeypatch):
    monkeypatch.setattr(request_limits, "ADMISSION_TIMEOUT_SECONDS", 0)
    admission = RequestAdmission()
    for _ in range(MAX_WAITING_LARGE_REQUEST_COUNT + 1):
        with admit_request(admission, io.BytesIO(LARGE_BODY)), pytest.raises(ServiceUnavailable):
            read_text(admission, io.BytesIO(LARGE_BODY))
        with pytest.raises(ValidationError):
            read_text(admission, io.BytesIO(LARGE_BODY.replace(b"text", b"other")))
    assert read_text(admission, io.BytesIO(LARGE_BODY)) == LARGE_TEXT


def test_predict_rejects_body_above_json_value_limit(client):
    body = b'{"project": 5, "tasks": [{"data": {"a": [0' + b",0" * MAX_JSON_VALUE_COUNT + b"]}}]}"
    response = client.post("/predict", data=body, content_type="application/json")
    assert response.status_code == 413
    assert "limit of 3,000,000 JSON values" in response.json["error"]
