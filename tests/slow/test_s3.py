"""Job payloads on a real MinIO server."""

import json

import botocore.session
import numpy as np
import pytest
from s3fs import S3FileSystem

from backend.jobs.payload import (
    Payload,
    clear_project_artifacts,
    format_artifact_error,
    payload_exists,
    read_payload,
    remove_artifacts,
    write_payload,
)
from tests.live.services import start_s3

PAYLOAD = Payload(b"{}", {"vectors": np.eye(2, dtype=np.float32)}, b"weights")
# The smallest policy for `--artifacts s3://jobs/labelloop`.
PREFIX_POLICY = {
    "Version": "2012-10-17",
    "Statement": [
        {
            "Effect": "Allow",
            "Action": ["s3:GetObject", "s3:PutObject", "s3:DeleteObject"],
            "Resource": ["arn:aws:s3:::jobs/labelloop/*"],
        },
        {
            "Effect": "Allow",
            "Action": ["s3:ListBucket"],
            "Resource": ["arn:aws:s3:::jobs"],
            "Condition": {"StringLike": {"s3:prefix": ["labelloop/*"]}},
        },
    ],
}


@pytest.fixture
def create_admin_client(tmp_path, monkeypatch):
    """Start MinIO, point the environment at it, and yield a function that creates a client with root credentials."""
    with start_s3(tmp_path / "s3") as variables:
        for name in ("AWS_PROFILE", "AWS_SESSION_TOKEN", "AWS_ENDPOINT_URL_S3"):
            monkeypatch.delenv(name, raising=False)
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        # fsspec caches file system instances, with their endpoint and credentials.
        S3FileSystem.clear_instance_cache()
        yield lambda service_name: botocore.session.Session().create_client(
            service_name,
            region_name="us-east-1",
            endpoint_url=variables["AWS_ENDPOINT_URL"],
            aws_access_key_id=variables["AWS_ACCESS_KEY_ID"],
            aws_secret_access_key=variables["AWS_SECRET_ACCESS_KEY"],
        )
        S3FileSystem.clear_instance_cache()


def test_write_payload_does_not_create_mistyped_bucket(create_admin_client):
    with pytest.raises(FileNotFoundError) as error_info:
        write_payload("s3://jbos/labelloop/1/job", PAYLOAD)
    assert "existing bucket" in format_artifact_error(error_info.value)
    assert [bucket["Name"] for bucket in create_admin_client("s3").list_buckets()["Buckets"]] == ["jobs"]


def test_payload_functions_work_with_credentials_limited_to_prefix(create_admin_client, monkeypatch):
    credentials = create_admin_client("sts").assume_role(
        RoleArn="arn:minio:iam:::role/unused", RoleSessionName="worker", Policy=json.dumps(PREFIX_POLICY)
    )["Credentials"]
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", credentials["AccessKeyId"])
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", credentials["SecretAccessKey"])
    monkeypatch.setenv("AWS_SESSION_TOKEN", credentials["SessionToken"])
    with pytest.raises(PermissionError):
        write_payload("s3://jobs/other/1/job", PAYLOAD)

    url = "s3://jobs/labelloop/1/job"
    assert not payload_exists(url)
    remove_artifacts(url)
    write_payload(url, PAYLOAD)
    assert payload_exists(url)
    payload = read_payload(url)
    assert (payload.header, payload.blob) == (PAYLOAD.header, PAYLOAD.blob)
    np.testing.assert_array_equal(payload.tensors["vectors"], PAYLOAD.tensors["vectors"])
    remove_artifacts(url)
    assert not payload_exists(url)

    write_payload(url, PAYLOAD)
    clear_project_artifacts("s3://jobs/labelloop", 1)
    assert create_admin_client("s3").list_objects_v2(Bucket="jobs")["KeyCount"] == 0
