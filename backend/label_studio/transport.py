"""HTTP requests to Label Studio: authentication, retries, and the translation of failures into errors."""

import contextlib
import copy
import re
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from http import HTTPStatus
from typing import Self

import httpx
from pydantic import TypeAdapter, ValidationError
from tenacity import Retrying, retry_if_exception_type, stop_after_attempt, wait_exponential

from backend.domain.clock import SYSTEM_CLOCK, Clock
from backend.domain.errors import format_validation_error
from backend.domain.loopback import is_loopback
from backend.label_studio.errors import (
    ForbiddenError,
    LabelStudioError,
    NotFoundError,
    RejectedError,
    RequestTimeoutError,
    UnavailableError,
)
from backend.label_studio.schemas import AccessToken, ErrorReply

# A limit that is long enough for a page of tasks from a busy server. The supervisor reports a slow reply sooner.
DEFAULT_TIMEOUT = httpx.Timeout(60, connect=5)
# Label Studio's access tokens last 300 seconds by default. One that expires sooner is renewed on its first 401.
ACCESS_TOKEN_SECONDS = 240
# Design choices: enough to cover a dropped connection. Longer outages are retried by the project's thread.
GET_ATTEMPT_COUNT = 3
GET_RETRY_SECONDS = 0.2
MAX_REASON_LENGTH = 300
# Label Studio quotes the values that it rejects, and they may be the text of a task.
QUOTED_VALUE_PATTERN = re.compile(r"""(?<!\w)'[^']*'|"[^"]*"|[{\[].*""", re.DOTALL)

type QueryParameters = Mapping[str, str | int]
type RequestObserver = Callable[[], contextlib.AbstractContextManager[object]]
"""Returns a context manager that encloses one HTTP request."""


@dataclass
class _AccessTokenCache:
    token: str = ""
    expires_at: float = float("-inf")
    lock: threading.Lock = field(default_factory=threading.Lock)


class Transport:
    """A thread-safe HTTP connection. It follows no redirect, so the token goes only to `url`."""

    def __init__(
        self, url: str, token: str, clock: Clock = SYSTEM_CLOCK, http_transport: httpx.BaseTransport | None = None
    ) -> None:
        self.url = url.rstrip("/")
        self.clock = clock
        self._token = token
        self._is_personal_token = token.count(".") == 2
        self._access = _AccessTokenCache()
        self._observe_request: RequestObserver = contextlib.nullcontext
        # On a persistent connection, Label Studio's own server delays each reply by 40 ms (Nagle's algorithm).
        headers = {"Connection": "close"} if self.url.startswith("http:") else {}
        # A proxy from the environment must not receive the token of a Label Studio on this host or in a container.
        host = httpx.URL(self.url).host
        is_local = "." not in host or is_loopback(host) or host.endswith(".docker.internal")
        unproxied_mounts = {f"all://{f'[{host}]' if ':' in host else host}": None} if is_local else {}
        self._http = httpx.Client(base_url=self.url, headers=headers, mounts=unproxied_mounts, transport=http_transport)

    def with_observer(self, observe_request: RequestObserver) -> Self:
        """Return a transport that shares this one's connections, and reports each request to `observe_request`."""
        observed = copy.copy(self)
        observed._observe_request = observe_request
        return observed

    def get_authorization(self) -> str:
        """Return the Authorization header. A personal token is a JWT that is exchanged for short-lived tokens."""
        if not self._is_personal_token:
            return f"Token {self._token}"
        # The request is made outside the lock, so that one blocked thread does not block the others.
        if self.clock.monotonic() >= self._access.expires_at:
            response = self.send("POST", "/api/token/refresh/", body={"refresh": self._token}, authenticate=False)
            if response.status_code == HTTPStatus.BAD_REQUEST:
                raise self._create_token_error()
            token = parse_response(self.check_response(response), AccessToken).access
            with self._access.lock:
                self._access.token, self._access.expires_at = token, self.clock.monotonic() + ACCESS_TOKEN_SECONDS
        return f"Bearer {self._access.token}"

    def get(self, path: str, parameters: QueryParameters | None = None) -> httpx.Response:
        """Send a GET request, and retry it briefly if Label Studio is unavailable."""
        retrying = Retrying(
            retry=retry_if_exception_type(UnavailableError),
            stop=stop_after_attempt(GET_ATTEMPT_COUNT),
            wait=wait_exponential(multiplier=GET_RETRY_SECONDS),
            sleep=self.clock.sleep,
            reraise=True,
        )
        return retrying(self.request, "GET", path, parameters)

    def request(
        self,
        method: str,
        path: str,
        parameters: QueryParameters | None = None,
        body: object = None,
        timeout: httpx.Timeout = DEFAULT_TIMEOUT,
    ) -> httpx.Response:
        """Send a request once, and raise `LabelStudioError` unless it succeeds."""
        response = self.send(method, path, parameters, body, timeout)
        if response.status_code == HTTPStatus.UNAUTHORIZED and self._is_personal_token:
            self._access.expires_at = float("-inf")
            response = self.send(method, path, parameters, body, timeout)
        return self.check_response(response)

    def send(
        self,
        method: str,
        path: str,
        parameters: QueryParameters | None = None,
        body: object = None,
        timeout: httpx.Timeout = DEFAULT_TIMEOUT,
        *,
        authenticate: bool = True,
    ) -> httpx.Response:
        """Send a request once, and return the response whatever its status."""
        headers = {"Authorization": self.get_authorization()} if authenticate else {}
        try:
            with self._observe_request():
                return self._http.request(method, path, params=parameters, json=body, headers=headers, timeout=timeout)
        except httpx.ReadTimeout:
            raise RequestTimeoutError(self.format_timeout_error(timeout.read or 0)) from None
        except httpx.HTTPError as error:
            # The text of a protocol error can quote our headers, and therefore the token.
            cause = str(error) if isinstance(error, httpx.ConnectError) else type(error).__name__
            raise UnavailableError(
                f"Cannot reach Label Studio at {self.url} ({cause}). Check that it is running and that "
                "LABEL_STUDIO_URL is its address as seen from here: in a container, localhost is the "
                "container itself."
            ) from None

    def format_timeout_error(self, seconds: float) -> str:
        """Return the message for a request that has had no reply for `seconds`."""
        return (
            f"Label Studio at {self.url} has not answered a request within {seconds:g} s. Check its load and its log."
        )

    def check_response(self, response: httpx.Response) -> httpx.Response:
        """Return `response` if it is a successful reply of the API, and raise `LabelStudioError` otherwise."""
        status = response.status_code
        summary = f"Label Studio answered {status} to {response.request.method} {response.request.url.path}."
        is_json = "json" in response.headers.get("content-type", "")
        if status == HTTPStatus.UNAUTHORIZED:
            raise self._create_token_error()
        if status == HTTPStatus.FORBIDDEN:
            raise ForbiddenError(f"{summary} Use the token of a user who may change this project.")
        if status == HTTPStatus.NOT_FOUND and is_json:
            raise NotFoundError(summary)
        if response.is_server_error or status == HTTPStatus.TOO_MANY_REQUESTS:
            raise UnavailableError(f"{summary} Its own log has the cause.")
        if response.is_client_error and is_json:
            raise RejectedError(f"{summary} {_extract_rejection_reason(response)}")
        if status != HTTPStatus.NO_CONTENT and (response.is_redirect or not is_json):
            raise LabelStudioError(
                f"{self.url} does not answer as Label Studio's API does (status {status}). Set "
                "LABEL_STUDIO_URL to the address of its home page after any redirect, without /projects."
            )
        return response

    def _create_token_error(self) -> LabelStudioError:
        cause = (
            "It is wrong or has been revoked."
            if self._is_personal_token
            else "It is wrong, or legacy tokens are switched off, as they are by default."
        )
        return LabelStudioError(
            f"Label Studio refused the token. {cause} Set LABEL_STUDIO_API_KEY to a token from "
            "Account & Settings, Personal Access Token."
        )


def parse_response[ReplyT](response: httpx.Response, reply_type: type[ReplyT]) -> ReplyT:
    """Return the JSON body of `response`, validated as `reply_type`."""
    adapter: TypeAdapter[ReplyT] = _get_type_adapter(reply_type)
    try:
        # `validate_json` would reject the lone surrogates that task data can contain.
        return adapter.validate_python(response.json())
    except ValueError as error:
        cause = format_validation_error(error) if isinstance(error, ValidationError) else "It is not valid JSON."
        raise LabelStudioError(f"Label Studio's reply to {response.request.url.path} is unexpected. {cause}") from None


_get_type_adapter: Callable[..., TypeAdapter] = cache(TypeAdapter)  # type: ignore[type-arg]


def _extract_rejection_reason(response: httpx.Response) -> str:
    """Return the reason that Label Studio gives for rejecting a request, with the values that it quotes removed."""
    try:
        reply = parse_response(response, ErrorReply)
    except LabelStudioError:
        reply = ErrorReply()
    reasons = [
        f"{name}: {_remove_quoted_values(message)}"
        for name, messages in reply.validation_errors.items()
        for message in (messages if isinstance(messages, list) else [messages])
    ]
    reason = "; ".join(reasons) or _remove_quoted_values(reply.detail or "")
    return f"Its reason: {reason[:MAX_REASON_LENGTH]}" if reason else "Its own log has the cause."


def _remove_quoted_values(message: object) -> str:
    # Prediction validation embeds the `repr` of a list of messages, which are not values.
    text = re.sub(r"""(?<=prediction: )\[['"](.*)['"]\]$""", r"\1", str(message))
    return QUOTED_VALUE_PATTERN.sub("...", text)
