import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from backend.label_studio.image_decoding import MediaError
from backend.label_studio.media_fetcher import MediaFetcher

AUTHORIZATION = "Token secret"
UPLOAD_PATH = "/data/upload/1/a.png"


class RecordingHandler(BaseHTTPRequestHandler):
    """Records each request. Sends `server.responses[path]` if it is set, and otherwise the path as the body."""

    def do_GET(self):
        self.server.requests.append((self.path, self.headers["Authorization"]))
        with suppress(ConnectionError):
            for chunk in self.server.responses.get(self.path, [b"HTTP/1.0 200 OK\r\n\r\n", self.path.encode()]):
                self.wfile.write(chunk)


def create_redirect(location):
    return [f"HTTP/1.0 303 See Other\r\nLocation: {location}\r\n\r\n".encode()]


@contextmanager
def run_server():
    with ThreadingHTTPServer(("127.0.0.1", 0), RecordingHandler) as server:
        server.requests, server.responses = [], {}
        server.host = f"127.0.0.1:{server.server_port}"
        server.url = f"http://{server.host}"
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.005}).start()
        try:
            yield server
        finally:
            server.shutdown()


@pytest.fixture
def label_studio():
    with run_server() as server:
        yield server


@pytest.fixture
def external_server():
    with run_server() as server:
        yield server


@pytest.fixture(autouse=True)
def resolved_hosts(monkeypatch):
    """The hosts passed to `getaddrinfo`. Each resolves to 127.0.0.1 without a DNS query."""
    hosts, original_getaddrinfo = [], socket.getaddrinfo

    def resolve_to_loopback(host, *args, **kwargs):
        assert host in ("localhost", "127.0.0.1")
        hosts.append(host)
        return original_getaddrinfo("127.0.0.1", *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", resolve_to_loopback)
    return hosts


@pytest.fixture
def create_fetcher(label_studio):
    with ExitStack() as exit_stack:

        def create_managed_fetcher(*allowed_hosts, base_path="", **limits):
            fetcher = MediaFetcher(label_studio.url + base_path, lambda: AUTHORIZATION, allowed_hosts, **limits)
            return exit_stack.enter_context(closing(fetcher))

        yield create_managed_fetcher


@pytest.mark.parametrize("base_path", ["", "/ls"])
@pytest.mark.parametrize(
    ("url_template", "expected_route"),
    [
        (UPLOAD_PATH, UPLOAD_PATH),
        ("/ls/data/upload/1/é %23.png", "/data/upload/1/%C3%A9%20%23.png"),
        ("{label_studio}" + UPLOAD_PATH, UPLOAD_PATH),
        ("{external_server}/public/data/local-files/?d=a%26b/c.png", "/data/local-files/?d=a%26b/c.png"),
        ("/storage-data/uploaded/?filepath=upload/1/a.png", "/storage-data/uploaded/?filepath=upload/1/a.png"),
        ("upload/1/a.png", "/storage-data/uploaded/?filepath=upload%2F1%2Fa.png"),
        ("s3://b/k.png", "/tasks/7/resolve/?fileuri=czM6Ly9iL2sucG5n"),
        ("azure-blob://b/k", "/tasks/7/resolve/?fileuri=YXp1cmUtYmxvYjovL2Ivaw%3D%3D"),
    ],
)
def test_fetch_sends_token_to_media_routes(
    create_fetcher, label_studio, external_server, base_path, url_template, expected_route
):
    url = url_template.format(label_studio=label_studio.url, external_server=external_server.url)
    assert create_fetcher(base_path=base_path).fetch(7, url) == (base_path + expected_route).encode()
    assert label_studio.requests == [(base_path + expected_route, AUTHORIZATION)]
    assert external_server.requests == []


@pytest.mark.parametrize(
    "url",
    [
        "/api/projects",
        "/data/upload/../../api/projects",
        "/data/upload/%2e%2e/%2E%2E/api/projects",
        "/data/upload/..%2f..%2fapi/projects",
        "/api/projects?x=/data/upload/1/a.png",
        "/static/sample.png",
    ],
)
def test_fetch_omits_token_on_other_routes(create_fetcher, label_studio, url):
    create_fetcher().fetch(1, url)
    assert [authorization for _, authorization in label_studio.requests] == [None]


def test_fetch_omits_token_after_cross_origin_redirect(create_fetcher, label_studio, external_server):
    label_studio.responses[UPLOAD_PATH] = create_redirect(external_server.url + "/signed")
    external_server.responses["/signed"] = create_redirect(label_studio.url + "/data/upload/2/b.png")
    create_fetcher(external_server.host).fetch(1, UPLOAD_PATH)
    assert external_server.requests == [("/signed", None)]
    assert label_studio.requests == [(UPLOAD_PATH, AUTHORIZATION), ("/data/upload/2/b.png", None)]


def test_fetch_falls_back_to_external_server_with_media_path(create_fetcher, label_studio, external_server):
    label_studio.responses[UPLOAD_PATH] = [b"HTTP/1.0 404 Not Found\r\n\r\n"]
    assert create_fetcher(external_server.host).fetch(1, external_server.url + UPLOAD_PATH) == UPLOAD_PATH.encode()
    assert external_server.requests == [(UPLOAD_PATH, None)]


def test_fetch_rejects_private_host_directly_and_after_redirect(create_fetcher, label_studio, external_server):
    label_studio.responses[UPLOAD_PATH] = create_redirect(external_server.url)
    for url in (external_server.url, f"http://localhost:{external_server.server_port}/", UPLOAD_PATH):
        with pytest.raises(MediaError, match="not a public address"):
            create_fetcher("10.0.0.0/8", "127.0.0.1:1").fetch(1, url)
    assert external_server.requests == []


@pytest.mark.parametrize("allowed_host", ["LocalHost", "127.0.0.1", "127.0.0.0/8"])
def test_fetch_accepts_allowed_host(create_fetcher, external_server, allowed_host):
    assert create_fetcher(allowed_host).fetch(1, f"http://localhost:{external_server.server_port}/a.png") == b"/a.png"


def test_fetch_resolves_host_name_once(create_fetcher, external_server, resolved_hosts):
    create_fetcher("127.0.0.1").fetch(1, f"http://localhost:{external_server.server_port}/")
    assert resolved_hosts == ["localhost", "127.0.0.1"]


@pytest.mark.parametrize(
    ("response", "expected_message"),
    [
        ([b"HTTP/1.0 403 No\r\n\r\n"], "403 Forbidden"),
        ([b"HTTP/1.0 200 OK\r\nContent-Length: 101\r\n\r\n"], "larger than 100 bytes"),
        ([b"HTTP/1.0 200 OK\r\n\r\n", b"x" * 101], "larger than 100 bytes"),
        ([b"HTTP/1.0 200 OK\r\nContent-Length: 9\r\n\r\nshort"], "connection to .* failed"),
        (create_redirect("/a?signature=secret"), "redirects"),
        (create_redirect("file:///a.png"), "not an http"),
        (create_redirect("http://127.0.0.1:port/"), "not valid"),
    ],
)
def test_fetch_reports_invalid_response_without_signature(create_fetcher, label_studio, response, expected_message):
    label_studio.responses["/a?signature=secret"] = response
    with pytest.raises(MediaError, match=expected_message) as error_info:
        create_fetcher(max_bytes=100).fetch(1, "/a?signature=secret")
    assert "secret" not in str(error_info.value)


@pytest.mark.parametrize("response_prefix", [b"HTTP/1.0 200 OK\r\nSlow: ", b"HTTP/1.0 200 OK\r\n\r\n"])
def test_fetch_times_out_on_slow_unbounded_response(create_fetcher, label_studio, response_prefix):
    stop_event = threading.Event()

    def generate_slow_response():
        yield response_prefix
        while not stop_event.wait(0.01):
            yield b"x"

    label_studio.responses[UPLOAD_PATH] = generate_slow_response()
    try:
        with pytest.raises(MediaError, match="timed out"):
            create_fetcher(timeout_seconds=0.1).fetch(1, UPLOAD_PATH)
    finally:
        stop_event.set()


@pytest.mark.parametrize("uri", ["data:image/png;base64,aGk=", " DATA:;BASE64,aG\nk", "data:,h%69"])
def test_fetch_decodes_data_uri(create_fetcher, uri):
    assert create_fetcher().fetch(1, uri) == b"hi"


@pytest.mark.parametrize(
    "url", ["", "data:", "data:;base64,a", "data:,long", "file:///a.png", "http://127.0.0.1:port/", "\0"]
)
def test_fetch_rejects_invalid_url_without_request(create_fetcher, label_studio, url):
    with pytest.raises(MediaError):
        create_fetcher(max_bytes=3).fetch(1, url)
    assert label_studio.requests == []


def test_fetch_is_thread_safe(create_fetcher):
    fetcher = create_fetcher()
    task_ids = range(20)
    urls = [f"/data/upload/1/{task_id}.png" for task_id in task_ids]
    with ThreadPoolExecutor(4) as executor:
        assert [body.decode() for body in executor.map(fetcher.fetch, task_ids, urls)] == urls
