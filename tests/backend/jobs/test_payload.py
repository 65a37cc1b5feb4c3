"""Storage of job payloads. tests/slow/test_s3.py covers a real S3 server."""

import numpy as np
import pytest
from s3fs import S3FileSystem

from backend.jobs.payload import (
    HEADER_FILENAME,
    Payload,
    clear_project_artifacts,
    format_artifact_error,
    get_project_artifact_url,
    payload_exists,
    read_payload,
    remove_artifacts,
    resolve_artifact_root,
    write_payload,
)


def test_read_payload_returns_written_payload(tmp_path):
    url = str(tmp_path / "missing" / "job")
    non_contiguous_tensor = np.arange(6, dtype=np.float16).reshape(2, 3).T
    write_payload(url, Payload(b'{"kind": "embed"}', {"vectors": non_contiguous_tensor}, b"weights"))
    payload = read_payload(url)
    assert (payload.header, payload.blob) == (b'{"kind": "embed"}', b"weights")
    np.testing.assert_array_equal(payload.tensors["vectors"], non_contiguous_tensor, strict=True)


def test_payload_exists_requires_header(tmp_path):
    url = str(tmp_path / "job")
    assert not payload_exists(url)
    write_payload(url, Payload(b"{}"))
    assert payload_exists(url)
    (tmp_path / "job" / HEADER_FILENAME).unlink()
    assert not payload_exists(url)


def test_write_payload_sends_only_object_requests_to_s3(monkeypatch):
    operations = []

    async def record_operation(self, method, *args, **kwargs):
        operations.append((method, kwargs.get("Bucket"), kwargs.get("Key", "").rpartition("/")[0]))
        return {}

    monkeypatch.setattr(S3FileSystem, "_call_s3", record_operation)
    write_payload("s3://bucket/prefix/job", Payload(b"{}"))
    assert operations == [("put_object", "bucket", "prefix/job")] * 3


def test_clear_project_artifacts_keeps_other_projects(tmp_path):
    urls = [f"{get_project_artifact_url(str(tmp_path), project_id)}/job" for project_id in (1, 10)]
    for url in urls:
        write_payload(url, Payload(b"{}"))
    clear_project_artifacts(str(tmp_path), 1)
    assert [payload_exists(url) for url in urls] == [False, True]


def test_remove_artifacts_ignores_missing_directory(tmp_path):
    remove_artifacts(str(tmp_path / "missing"))
    assert list(tmp_path.iterdir()) == []


def test_resolve_artifact_root_returns_absolute_path_or_url(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert resolve_artifact_root(None, tmp_path / "data") == str(tmp_path / "data" / "artifacts")
    assert resolve_artifact_root("jobs") == str(tmp_path / "jobs")
    assert resolve_artifact_root("s3://bucket/prefix/") == "s3://bucket/prefix"


def test_format_artifact_error_omits_library_message():
    with pytest.raises(OSError, match="ValueError") as error_info:
        read_payload("secretprotocol://bucket/job")
    message = format_artifact_error(error_info.value)
    assert "--artifacts" in message
    assert "secretprotocol" not in message
