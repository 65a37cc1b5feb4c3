"""A Data Manager tab that is sorted in our order, for a Label Studio that does not serve that order itself."""

from backend.label_studio.client import LabelStudioClient, create_filter
from backend.label_studio.schemas import DataManagerView
from backend.label_studio.transport import parse_response

VIEW_TITLE = "labelloop order"
VIEW_INSTRUCTIONS = f'Annotators can follow our order from the tab "{VIEW_TITLE}", with "Label Tasks As Displayed".'


def ensure_view(client: LabelStudioClient, project_id: int) -> None:
    """Create the tab, unless it exists."""
    if _find_view_ids(client, project_id):
        return
    filters = [
        create_filter("total_annotations", "equal", "Number", 0),
        create_filter("predictions_score", "empty", "Number", False),
    ]
    data = {
        "title": VIEW_TITLE,
        "type": "list",
        "target": "tasks",
        "ordering": ["tasks:predictions_score"],
        "filters": {"conjunction": "and", "items": filters},
    }
    client.transport.request("POST", "/api/dm/views/", body={"project": project_id, "data": data})


def delete_view(client: LabelStudioClient, project_id: int) -> None:
    """Delete the tab, if it exists."""
    for view_id in _find_view_ids(client, project_id):
        client.transport.request("DELETE", f"/api/dm/views/{view_id}/")


def _find_view_ids(client: LabelStudioClient, project_id: int) -> list[int]:
    views = parse_response(client.transport.get("/api/dm/views/", {"project": project_id}), list[DataManagerView])
    return [view.id for view in views if view.data and view.data.title == VIEW_TITLE]
