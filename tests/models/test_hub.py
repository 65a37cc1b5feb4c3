"""Encoder resolution against a mock of the Hugging Face Hub on the loopback interface."""

import contextlib
import hashlib
import json
import re
import shutil
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import huggingface_hub
import numpy as np
import pytest
import transformers
from huggingface_hub import constants
from sentence_transformers import SentenceTransformer

from models import hub
from models.hub import ResolvedEncoder, is_encoder_cached, resolve_encoder
from models.text.encoder import TextEncoder
from models.text.export import export_setfit_model, export_transformers_model
from models.text.fine_tuning import fine_tune_text_model
from models.vision.encoder import ImageEncoder
from models.vision.fine_tuning import fine_tune_image_model
from strategies.classification.targets import create_targets

pytestmark = pytest.mark.integration

NAME = "example/e5-tiny"
FIRST_COMMIT, SECOND_COMMIT = "1" * 40, "2" * 40
UNUSED_FILENAMES = [
    *("pytorch_model.bin", "pytorch_model.bin.index.json", "tf_model.h5", "model.fp16.safetensors", "train.py"),
    *("onnx/model.onnx", "onnx/config.json", "openvino/openvino_model.xml", "1_Pooling/pytorch_model.bin"),
]
ROUTE_PATTERNS = {
    "metadata": r"/api/models/(?P<name>[^/]+(/[^/]+)?)(/revision/(?P<revision>\w+))?",
    "tree": r"/api/models/(?P<name>[^/]+/[^/]+)/tree/(?P<revision>\w+)(?P<subdirectory>/.*|)",
    "file": r"/(?P<name>[^/]+(/[^/]+)?)/resolve/(?P<revision>\w+)/(?P<filename>.+)",
}


class MockHub(ThreadingHTTPServer):
    """Serves model metadata and files, and records each request's path."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), MockHubHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.revisions = {}
        self.requested_paths = []
        self.forbidden_filenames = set()
        self.response_delay_seconds = 0
        self.weight_chunk_delay_seconds = 0
        self.shutdown_event = threading.Event()

    def publish_commit(self, name, commit, files):
        self.revisions[name, commit] = self.revisions[name, "main"] = commit, files


class MockHubHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, path = self.server, urlsplit(self.path).path
        server.requested_paths.append(path)
        if server.shutdown_event.wait(server.response_delay_seconds):
            return None
        route = next(filter(None, (re.fullmatch(pattern, path) for pattern in ROUTE_PATTERNS.values())), None)
        if not route or (route["name"], "main") not in server.revisions:
            return self.send_body(404, {"X-Error-Code": "RepoNotFound"})
        if (revision := (route["name"], route["revision"] or "main")) not in server.revisions:
            return self.send_body(404, {"X-Error-Code": "RevisionNotFound"})
        commit, files = server.revisions[revision]
        if "subdirectory" in route.groupdict():
            entries = [{"type": "file", "path": name, "size": len(files[name]), "oid": commit} for name in files]
            return self.send_body(200, {}, json.dumps([] if route["subdirectory"] else entries).encode())
        filename = route.groupdict().get("filename")
        if filename is None:
            metadata = {"id": route["name"], "sha": commit, "siblings": [{"rfilename": name} for name in files]}
            return self.send_body(200, {}, json.dumps(metadata).encode())
        if filename in server.forbidden_filenames:
            return self.send_body(403, {})
        if filename not in files:
            return self.send_body(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        headers = {"X-Repo-Commit": commit, "ETag": hashlib.sha256(files[filename]).hexdigest()}
        delay_seconds = server.weight_chunk_delay_seconds if filename.endswith(".safetensors") else 0
        return self.send_body(200, headers, files[filename], delay_seconds)

    do_HEAD = do_GET

    def send_body(self, status, headers, body=b"", chunk_delay_seconds=0):
        self.send_response(status)
        for name, value in {**headers, "Content-Length": str(len(body))}.items():
            self.send_header(name, value)
        self.end_headers()
        chunk_size = len(body) // 10 + 1
        for start in range(0, len(body) if self.command == "GET" else 0, chunk_size):
            time.sleep(chunk_delay_seconds)
            self.wfile.write(body[start : start + chunk_size])

    def log_message(self, *arguments):
        """Suppress the access log."""


def read_files(directory):
    return {
        path.relative_to(directory).as_posix(): path.read_bytes() for path in directory.rglob("*") if path.is_file()
    }


@pytest.fixture(scope="module")
def model_files(base_encoder, tmp_path_factory):
    """The files of a sentence-transformers model."""
    directory = tmp_path_factory.mktemp("sentence-transformer")
    base_encoder.model.save(str(directory), create_model_card=False)
    return read_files(directory)


@pytest.fixture
def mock_hub(model_files, monkeypatch, tmp_path):
    """A hub that serves `NAME`, with huggingface_hub configured as HF_ENDPOINT and an empty HF_HUB_CACHE would."""
    with MockHub() as server:
        server.publish_commit(NAME, FIRST_COMMIT, model_files | dict.fromkeys(UNUSED_FILENAMES, b"unused"))
        url_template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, server.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url_template)
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(huggingface_hub.hf_api.api, "endpoint", server.url)
        # transformers keeps a client of its own, with the endpoint of its first use.
        monkeypatch.setattr("transformers.utils.hub._hf_api", None)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        monkeypatch.delenv("HF_HUB_ETAG_TIMEOUT", raising=False)
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}).start()
        yield server
        server.shutdown_event.set()
        server.shutdown()


@contextlib.contextmanager
def expect_no_requests(server):
    server.requested_paths.clear()
    yield
    assert server.requested_paths == []


def test_resolve_encoder_returns_local_directory_without_commit(mock_hub, text_encoder_directory):
    with expect_no_requests(mock_hub):
        assert resolve_encoder(str(text_encoder_directory), None) == ResolvedEncoder(text_encoder_directory, None)
        assert is_encoder_cached(str(text_encoder_directory))


def test_resolve_encoder_downloads_only_required_files(mock_hub, model_files):
    with expect_no_requests(mock_hub):
        assert not is_encoder_cached(NAME)
    resolved = resolve_encoder(NAME, None)
    assert resolved.commit == FIRST_COMMIT
    assert read_files(resolved.path) == model_files
    with expect_no_requests(mock_hub):
        assert resolve_encoder(NAME, None) == resolve_encoder(NAME, FIRST_COMMIT) == resolved
        assert is_encoder_cached(NAME)


def test_resolve_encoder_completes_name_without_organization(mock_hub, model_files):
    mock_hub.publish_commit("sentence-transformers/tiny", SECOND_COMMIT, model_files)
    resolved = resolve_encoder("tiny", None)
    with expect_no_requests(mock_hub):
        assert resolve_encoder("tiny", None) == resolve_encoder("sentence-transformers/tiny", None) == resolved


def test_text_encoder_keeps_commit_after_upstream_change(mock_hub, model_files, texts):
    original_embeddings = TextEncoder(NAME, None).embed(texts)[0]
    cls_pooling = json.dumps({"embedding_dimension": 32, "pooling_mode": "cls"}).encode()
    mock_hub.publish_commit(NAME, SECOND_COMMIT, model_files | {"1_Pooling/config.json": cls_pooling})
    assert TextEncoder(NAME, None).commit == FIRST_COMMIT

    shutil.rmtree(constants.HF_HUB_CACHE)
    latest_encoder = TextEncoder(NAME, None)
    assert latest_encoder.commit == SECOND_COMMIT
    assert not np.allclose(latest_encoder.embed(texts)[0], original_embeddings, atol=0.1)
    assert not is_encoder_cached(NAME, FIRST_COMMIT)
    np.testing.assert_array_equal(TextEncoder(NAME, FIRST_COMMIT).embed(texts)[0], original_embeddings)
    assert resolve_encoder(NAME, None).commit == SECOND_COMMIT


@pytest.mark.parametrize("export_model", [export_setfit_model, export_transformers_model])
@pytest.mark.parametrize("commit", [None, FIRST_COMMIT])
def test_cached_text_encoder_trains_and_exports_without_requests(mock_hub, texts, export_model, commit, tmp_path):
    resolve_encoder(NAME, None)
    class_mask = np.eye(2, dtype=bool)[np.arange(8) % 2]
    with expect_no_requests(mock_hub):
        encoder = TextEncoder(NAME, commit)
        model = fine_tune_text_model(encoder, texts[:8], create_targets(np.arange(8), class_mask), None, "setfit", 0)
        export_model(model, texts[:8], class_mask, ["animal", "colour"], tmp_path / "export", texts[8:10])
    assert encoder.prefix == "query: "
    assert not any(constants.HF_HUB_CACHE.encode() in content for content in read_files(tmp_path / "export").values())


def test_cached_image_encoder_embeds_and_trains_without_requests(mock_hub, image_encoder_directories, tmp_path):
    mock_hub.publish_commit("example/dinov2", FIRST_COMMIT, read_files(image_encoder_directories["dinov2"]))
    resolve_encoder("example/dinov2", None)
    images = [np.zeros((8, 8), np.uint8)]
    with expect_no_requests(mock_hub):
        assert ImageEncoder("example/dinov2", None).embed(images, 28, 28).shape == (1, 16)
        model = fine_tune_image_model(
            images,
            np.array([0]),
            2,
            model_type="backbone",
            encoder_name="example/dinov2",
            encoder_commit=FIRST_COMMIT,
            method="none",
            use_reference_settings=False,
            seed=0,
        )
    model.save(tmp_path / "weights")
    assert constants.HF_HUB_CACHE.encode() not in (tmp_path / "weights").read_bytes()


@pytest.mark.parametrize("filename", ["model.safetensors", "tokenizer_config.json", "1_Pooling/config.json"])
@pytest.mark.parametrize("commit", [None, FIRST_COMMIT])
def test_resolve_encoder_completes_interrupted_download(mock_hub, model_files, filename, commit):
    mock_hub.forbidden_filenames.add(filename)
    with pytest.raises(OSError, match=NAME):
        resolve_encoder(NAME, commit)
    assert not is_encoder_cached(NAME, commit)
    mock_hub.forbidden_filenames.clear()
    assert read_files(resolve_encoder(NAME, commit).path) == model_files


@pytest.mark.parametrize("is_offline", [False, True])
@pytest.mark.parametrize("layout", ["sentence-transformers", "transformers", "vision"])
def test_resolve_encoder_accepts_cache_of_from_pretrained(
    mock_hub, layout, is_offline, text_encoder_directory, image_encoder_directories, monkeypatch
):
    if layout == "vision":
        mock_hub.publish_commit(NAME, FIRST_COMMIT, read_files(image_encoder_directories["dinov2"]))
        transformers.AutoModel.from_pretrained(NAME, use_safetensors=True)
        transformers.ImageProcessingMixin.get_image_processor_dict(NAME)
    else:
        if layout == "transformers":
            mock_hub.publish_commit(NAME, FIRST_COMMIT, read_files(text_encoder_directory))
        SentenceTransformer(NAME, model_kwargs={"use_safetensors": True})
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", is_offline)
    with expect_no_requests(mock_hub):
        assert (ImageEncoder if layout == "vision" else TextEncoder)(NAME, None).commit == FIRST_COMMIT


@pytest.mark.parametrize("filename", ["model.safetensors", "tokenizer.json", "1_Pooling/config.json", "modules.json"])
def test_resolve_encoder_completes_partial_cache_without_manifest(mock_hub, model_files, filename):
    for cached_filename in model_files.keys() - {filename}:
        huggingface_hub.hf_hub_download(NAME, cached_filename)
    assert not is_encoder_cached(NAME)
    assert read_files(resolve_encoder(NAME, None).path) == model_files


def test_resolve_encoder_times_out_on_unresponsive_hub(mock_hub, monkeypatch):
    assert hub.DEFAULT_METADATA_TIMEOUT_SECONDS <= 30
    monkeypatch.setattr(hub, "DEFAULT_METADATA_TIMEOUT_SECONDS", 0.2)
    mock_hub.response_delay_seconds = 60
    with pytest.raises(OSError, match="Timeout"):
        resolve_encoder(NAME, None)
    assert len(mock_hub.requested_paths) == 1


def test_resolve_encoder_respects_explicit_timeout(mock_hub, monkeypatch):
    monkeypatch.setattr(hub, "DEFAULT_METADATA_TIMEOUT_SECONDS", 0.01)
    monkeypatch.setenv("HF_HUB_ETAG_TIMEOUT", "60")
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 60)
    mock_hub.response_delay_seconds = 0.05
    assert resolve_encoder(NAME, None).commit == FIRST_COMMIT


def test_resolve_encoder_allows_download_longer_than_timeout(mock_hub, model_files, monkeypatch):
    monkeypatch.setattr(hub, "DEFAULT_METADATA_TIMEOUT_SECONDS", 2)
    monkeypatch.setattr(constants, "HF_HUB_DOWNLOAD_TIMEOUT", 2)
    mock_hub.weight_chunk_delay_seconds = 0.25
    assert read_files(resolve_encoder(NAME, None).path) == model_files


def test_resolve_encoder_fails_offline_without_cache(mock_hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with expect_no_requests(mock_hub), pytest.raises(OSError, match="HF_HUB_OFFLINE"):
        resolve_encoder(NAME, None)


@pytest.mark.parametrize(
    ("name", "commit", "error_type", "message"),
    [
        ("example/missing", None, OSError, "RepositoryNotFound"),
        (NAME, SECOND_COMMIT, OSError, "RevisionNotFound"),
        (NAME, "main", ValueError, "40 hexadecimal digits"),
        ("/no/such/directory", None, ValueError, "neither a directory"),
        ("example/pickled", None, ValueError, "no safetensors weights"),
    ],
)
def test_resolve_encoder_reports_invalid_encoder(mock_hub, name, commit, error_type, message):
    mock_hub.publish_commit("example/pickled", FIRST_COMMIT, {"config.json": b"{}", "pytorch_model.bin": b"unused"})
    with pytest.raises(error_type, match=message):
        resolve_encoder(name, commit)
    assert not is_encoder_cached(name, commit)
