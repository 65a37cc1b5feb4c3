"""Downloads the image that a task refers to. The URL is user data, so size, duration and destination are limited."""

import base64
import re
from collections.abc import Callable, Sequence
from urllib.parse import unquote, unquote_to_bytes

import httpcore
import httpx

from backend.label_studio.image_decoding import MediaError
from backend.label_studio.network_guard import GuardedNetworkBackend, enforce_deadline

# Limits for one image. They are design choices, and docs/images.md states them.
MAX_FILE_BYTES = 50 * 2**20
FETCH_TIMEOUT_SECONDS = 30.0
MAX_REDIRECT_COUNT = 5
# Limits on idle connections, set during development.
MAX_KEEPALIVE_CONNECTION_COUNT = 32
KEEPALIVE_EXPIRY_SECONDS = 2

# A cloud storage URI such as s3://bucket/key, which only Label Studio can resolve.
STORAGE_URI_PATTERN = re.compile(r"(?!(?:https?|file|ftp)://)[a-z][a-z0-9+.-]*://", re.IGNORECASE)
# The routes on which Label Studio serves files. No other route receives the Authorization header.
MEDIA_ROUTE_PATTERN = re.compile(
    r"/(?:data/upload/.+|data/local-files/?|storage-data/uploaded/?|(?:tasks|projects)/\d+/(?:resolve|presign)/?)$"
)
REQUEST_HEADERS = {"Accept": "image/*,*/*;q=0.8", "Accept-Encoding": "identity", "User-Agent": "labelloop"}


class MediaFetcher:
    """Fetches task images from Label Studio, HTTP servers and data URIs. It is thread-safe.

    A host that is not public is rejected, unless it is the host and port of `label_studio_url` or is in
    `allowed_hosts`, which accepts host names, `name:port`, IP addresses and networks such as 10.0.0.0/8.
    `get_authorization` returns the Authorization header for Label Studio's media routes.
    """

    def __init__(
        self,
        label_studio_url: str,
        get_authorization: Callable[[], str],
        allowed_hosts: Sequence[str] = (),
        *,
        max_bytes: int = MAX_FILE_BYTES,
        timeout_seconds: float = FETCH_TIMEOUT_SECONDS,
    ) -> None:
        self.allowed_hosts = allowed_hosts
        self._base_url = httpx.URL(label_studio_url.rstrip("/") + "/")
        self._get_authorization = get_authorization
        self._max_bytes = max_bytes
        self._timeout_seconds = timeout_seconds
        _, host, port = _get_origin(self._base_url)
        self._connection_pool = httpcore.ConnectionPool(
            ssl_context=httpx.create_ssl_context(),
            max_connections=None,
            max_keepalive_connections=MAX_KEEPALIVE_CONNECTION_COUNT,
            keepalive_expiry=KEEPALIVE_EXPIRY_SECONDS,
            network_backend=GuardedNetworkBackend((host, port), allowed_hosts),
        )

    def fetch(self, task_id: int, url: str) -> bytes:
        """Return the content of `url`, which is a value in the data of task `task_id`, or raise `MediaError`."""
        url = url.strip()
        if url[:5].lower() == "data:":
            return self._decode_data_uri(url)
        try:
            candidate_urls = self._get_candidate_urls(task_id, url)
        except (httpx.InvalidURL, ValueError) as error:
            raise MediaError("the URL is not valid") from error
        error_messages = []
        with enforce_deadline(self._timeout_seconds):
            for candidate_url in candidate_urls:
                try:
                    return self._download_file(candidate_url)
                except MediaError as error:
                    error_messages.append(str(error))
        raise MediaError("; and ".join(error_messages))

    def close(self) -> None:
        """Close the pooled connections."""
        self._connection_pool.close()

    def _decode_data_uri(self, uri: str) -> bytes:
        header, separator, payload = uri.partition(",")
        if not separator:
            raise MediaError("the data URI has no content")
        try:
            content = unquote_to_bytes(payload)
            if header.lower().endswith(";base64"):
                # Browsers accept missing padding, and b64decode ignores excess padding.
                content = base64.b64decode(content + b"==")
        except ValueError as error:
            raise MediaError("the data URI is not valid base64 or percent-encoding") from error
        self._check_size(len(content))
        return content

    def _get_candidate_urls(self, task_id: int, url: str) -> list[httpx.URL]:
        """Return the absolute URLs that may serve `url`, in the order in which to request them."""
        if not url:
            raise MediaError("the URL is empty")
        if STORAGE_URI_PATTERN.match(url):
            encoded_uri = base64.urlsafe_b64encode(url.encode()).decode()
            return [self._base_url.join(f"tasks/{task_id}/resolve/").copy_set_param("fileuri", encoded_uri)]
        if url.startswith("upload/"):
            return [self._base_url.join("storage-data/uploaded/").copy_set_param("filepath", url)]
        absolute_url = self._base_url.join(url)
        route_match = MEDIA_ROUTE_PATTERN.search(_get_encoded_path(absolute_url))
        if route_match is None or self._is_label_studio_media_url(absolute_url):
            return [absolute_url]
        # Label Studio writes its public host name and path prefix into URLs, and they may differ from the base URL.
        rebased_path = _get_encoded_path(self._base_url) + route_match[0].removeprefix("/")
        rebased_url = self._base_url.copy_with(path=rebased_path, query=absolute_url.query or None)
        if _get_origin(absolute_url) == _get_origin(self._base_url):
            return [rebased_url]
        # The URL may also belong to an unrelated server whose path matches a media route.
        return [rebased_url, absolute_url]

    def _is_label_studio_media_url(self, url: httpx.URL) -> bool:
        base_path, path = _get_encoded_path(self._base_url), _get_encoded_path(url)
        # A reverse proxy may decode and resolve dot segments, which would send the token to an API route.
        has_path_traversal = ".." in re.split(r"[/\\;]", unquote(unquote(path)))
        return (
            _get_origin(url) == _get_origin(self._base_url)
            and path.startswith(base_path)
            and not has_path_traversal
            and MEDIA_ROUTE_PATTERN.match(path, len(base_path) - 1) is not None
        )

    def _download_file(self, url: httpx.URL) -> bytes:
        """Return the response body of `url`, following redirects."""
        should_authorize = True
        for _ in range(MAX_REDIRECT_COUNT + 1):
            if url.scheme not in ("http", "https") or not url.raw_host:
                raise MediaError("the URL is not an http or https URL")
            # After one request to any other URL, no later request in the redirect chain receives the token.
            should_authorize = should_authorize and self._is_label_studio_media_url(url)
            # Error messages contain only the host, because a presigned URL is a secret.
            host = url.netloc.decode()
            headers = {"Host": host, **REQUEST_HEADERS}
            if should_authorize:
                headers["Authorization"] = self._get_authorization()
            request_url = httpcore.URL(scheme=url.raw_scheme, host=url.raw_host, port=url.port, target=url.raw_path)
            try:
                with self._connection_pool.stream("GET", request_url, headers=list(headers.items())) as response:
                    location = httpx.Headers(response.headers).get("location")
                    if response.status == httpx.codes.OK:
                        return self._read_body(response)
                if not (httpx.codes.is_redirect(response.status) and location):
                    reason_phrase = httpx.codes.get_reason_phrase(response.status)
                    raise MediaError(f"{host} returned HTTP {response.status} {reason_phrase}".strip())
                url = url.join(location)
            except httpcore.TimeoutException as error:
                raise MediaError(f"{host} timed out (the limit is {self._timeout_seconds:g} s)") from error
            except (httpcore.NetworkError, httpcore.RemoteProtocolError, OSError) as error:
                raise MediaError(f"the connection to {host} failed: {error}") from error
            except httpcore.LocalProtocolError, httpx.InvalidURL, ValueError, OverflowError:
                raise MediaError(f"the request to {host}, or its redirect, is not valid") from None
        raise MediaError(f"the request exceeded the limit of {MAX_REDIRECT_COUNT} redirects")

    def _read_body(self, response: httpcore.Response) -> bytes:
        self._check_size(int(httpx.Headers(response.headers).get("content-length", 0)))
        body = bytearray()
        for chunk in response.iter_stream():
            body += chunk
            self._check_size(len(body))
        return bytes(body)

    def _check_size(self, byte_count: int) -> None:
        if byte_count > self._max_bytes:
            raise MediaError(f"the file is larger than {self._max_bytes:,} bytes")


def _get_origin(url: httpx.URL) -> tuple[str, str, int]:
    """Return the scheme, host and port of `url`."""
    default_port = 443 if url.scheme == "https" else 80
    return url.scheme, url.raw_host.decode(), default_port if url.port is None else url.port


def _get_encoded_path(url: httpx.URL) -> str:
    """Return the percent-encoded path of `url`, without the query."""
    return url.raw_path.partition(b"?")[0].decode()
