"""A `LabelStudioMLBase` for label-studio-ml 1.0.9 and 2.x that forwards each call to `labelloop serve`.

label-studio-ml's pinned dependencies conflict with labelloop's. This file therefore imports nothing from labelloop
and can be copied out alone. It must run on Python 3.11, because label-studio-ml 1.0.9 does not start on 3.14.
"""

import json
import os
from typing import Any

import requests
from flask import Response, after_this_request, has_request_context, request
from label_studio_ml.model import LabelStudioMLBase

DEFAULT_LABELLOOP_URL = "http://127.0.0.1:9090"
# Just under the 100 seconds that Label Studio waits for a prediction.
REQUEST_TIMEOUT_SECONDS = 95
# A design choice. On 2.x the webhook is forwarded during an annotator's submit, which must not block for long.
WEBHOOK_TIMEOUT_SECONDS = 5


class LabelLoop(LabelStudioMLBase):  # type: ignore[misc]
    """A proxy for the labelloop server at `LABELLOOP_URL`, authenticated with `LABELLOOP_PASSWORD`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._labelloop_model_version: str | None = None
        # Both versions create a model for each /setup request, and pass it neither the full project key nor the
        # extra parameters, so those are read from the request.
        if has_request_context() and request.path.endswith("/setup"):
            body = {name: request.get_json().get(name) for name in ("project", "extra_params")}
            self._labelloop_model_version = _forward_request("setup", body)["model_version"]
            self._report_model_version()

    def predict(self, tasks: list[Any], *args: Any, **kwargs: Any) -> Any:
        """Return labelloop's predictions for `tasks`."""
        response_body = _forward_request("predict", {"project": request.get_json()["project"], "tasks": tasks})
        self._report_model_version()
        return response_body["results"]

    def process_event(self, event: str, data: dict[str, Any], *args: Any) -> dict[str, Any]:
        """Forward the webhook `event`. 1.0.9 calls this method for each webhook."""
        body = {"action": event, "project": data.get("project", {}).get("id")}
        _forward_request("webhook", body, WEBHOOK_TIMEOUT_SECONDS)
        return {}

    def fit(self, event: Any, data: Any = None, **kwargs: Any) -> dict[str, Any]:
        """Forward the webhook `event`. 2.x calls this method instead of `process_event`.

        The deprecated /train route of 1.0.9 calls it with annotations instead of an event name. That call is ignored.
        """
        return self.process_event(event, data) if isinstance(event, str) else {}

    def set_extra_params(self, extra_params: Any) -> None:
        """Store `extra_params` as a JSON string, because /setup of 2.x fails when it stores any other type."""
        super().set_extra_params(extra_params if isinstance(extra_params, str) else json.dumps(extra_params))

    def _report_model_version(self) -> None:
        """Make the response to the current request contain labelloop's model version, if this instance knows it."""
        model_version = self._labelloop_model_version
        if model_version is None:
            return
        if hasattr(self, "set"):
            # 2.x reports the value in its key-value store.
            self.set("model_version", model_version)
            return

        # 1.0.9 reports "INITIAL" or the id of its last job, and gives the model no way to set the value.
        @after_this_request
        def replace_model_version(response: Response) -> Response:
            if response.status_code == requests.codes.ok:
                response.set_data(json.dumps({**response.get_json(), "model_version": model_version}))
            return response


def _forward_request(route: str, body: dict[str, Any], timeout: float = REQUEST_TIMEOUT_SECONDS) -> Any:
    """POST `body` to `route` of the labelloop server, and return the JSON response."""
    base_url = os.environ.get("LABELLOOP_URL", DEFAULT_LABELLOOP_URL).rstrip("/")
    # Bytes, because requests would encode a `str` password as Latin-1.
    credentials = b"label-studio-ml", os.environ.get("LABELLOOP_PASSWORD", "").encode()
    response = requests.post(f"{base_url}/{route}", json=body, auth=credentials, timeout=timeout)  # type: ignore[arg-type]
    response.raise_for_status()
    return response.json()
