"""Authentication of the webhook that Label Studio creates for an ML backend, without the backend's credentials."""

from backend.label_studio.client import LabelStudioClient
from backend.label_studio.own_predictions import PREDICT_VERSION
from backend.label_studio.schemas import MlBackend, Webhook
from backend.label_studio.transport import parse_response


def list_own_backends(client: LabelStudioClient, project_id: int) -> list[MlBackend]:
    """Return the project's ML backends that are labelloop."""
    return [backend for backend in client.list_ml_backends(project_id) if backend.model_version == PREDICT_VERSION]


class WebhookAuthorizer:
    """Adds `key` to the project's webhooks that point at labelloop. The key is valid for no other route."""

    def __init__(self, client: LabelStudioClient, project_id: int, key: str) -> None:
        self._client = client
        self._project_id = project_id
        self._authorization = f"Bearer {key}"
        self._processed: set[tuple[int, str]] = set()

    def authorize_new_webhooks(self) -> None:
        """Process each webhook once, because listing the backends makes Label Studio call all of them."""
        transport = self._client.transport
        webhooks = parse_response(transport.get("/api/webhooks/", {"project": self._project_id}), list[Webhook])
        if not (new_webhooks := [webhook for webhook in webhooks if (webhook.id, webhook.url) not in self._processed]):
            return
        own_urls = {
            f"{backend.url.rstrip('/')}/webhook" for backend in list_own_backends(self._client, self._project_id)
        }
        for webhook in new_webhooks:
            if webhook.url in own_urls:
                body = {
                    "headers": {**webhook.headers, "Authorization": self._authorization},
                    "actions": webhook.actions,
                }
                transport.request("PATCH", f"/api/webhooks/{webhook.id}/", body=body)
            self._processed.add((webhook.id, webhook.url))
