import httpx
import pytest

from backend.label_studio import errors
from backend.label_studio.client import MAX_TASK_IDS_PER_REQUEST, LabelStudioClient
from backend.label_studio.own_predictions import QUEUE_VERSION
from backend.label_studio.transport import ACCESS_TOKEN_SECONDS, GET_ATTEMPT_COUNT, Transport
from tests.backend.fakes.clock import ManualClock
from tests.backend.fakes.label_studio import PROJECT_ID, URL, FakeLabelStudio, create_error_response
from tests.backend.fakes.sample_data import create_task_data

PERSONAL_TOKEN = "header.payload.signature"


@pytest.fixture
def label_studio():
    label_studio = FakeLabelStudio(ManualClock())
    label_studio.import_tasks(create_task_data(5))
    return label_studio


@pytest.fixture
def client(label_studio):
    return label_studio.create_client()


@pytest.mark.parametrize(
    ("response", "expected_type", "expected_message"),
    [
        (create_error_response(401), errors.LabelStudioError, "refused the token"),
        (create_error_response(403), errors.ForbiddenError, "403"),
        (create_error_response(404), errors.NotFoundError, "has no project 1"),
        (httpx.Response(404, html="<p>Not found</p>"), errors.LabelStudioError, "does not answer as"),
        (httpx.Response(302, headers={"location": "/login"}), errors.LabelStudioError, "does not answer as"),
        (create_error_response(429), errors.UnavailableError, "429"),
        (httpx.Response(502, html="<p>Bad gateway</p>"), errors.UnavailableError, "502"),
        (httpx.Response(200, json={"id": "private"}), errors.LabelStudioError, "is unexpected"),
    ],
)
def test_get_project_translates_failure(label_studio, client, response, expected_type, expected_message):
    label_studio.intercept = lambda request: response
    with pytest.raises(errors.LabelStudioError, match=expected_message) as raised:
        client.get_project(PROJECT_ID)
    assert raised.type is expected_type
    assert "private" not in str(raised.value)


@pytest.mark.parametrize(
    ("exception", "expected_type", "expected_request_count"),
    [
        (httpx.ReadTimeout("timed out"), errors.RequestTimeoutError, 1),
        (httpx.LocalProtocolError("Illegal header value legacy-token"), errors.UnavailableError, GET_ATTEMPT_COUNT),
    ],
)
def test_get_retries_connection_error_and_not_timeout(
    label_studio, client, exception, expected_type, expected_request_count
):
    def raise_exception(request):
        raise exception

    label_studio.intercept = raise_exception
    with pytest.raises(expected_type) as raised:
        client.get_project(PROJECT_ID)
    assert len(label_studio.requests) == expected_request_count
    assert "legacy-token" not in str(raised.value)


def test_create_prediction_is_not_retried(label_studio, client):
    label_studio.intercept = lambda request: create_error_response(503)
    with pytest.raises(errors.UnavailableError):
        client.create_prediction(1, QUEUE_VERSION, (), 0.5)
    assert len(label_studio.requests) == 1


@pytest.mark.parametrize(
    ("message", "expected_reason"),
    [
        ("Project is required for prediction validation", "Project is required for prediction validation"),
        ("Invalid value 'private text' for the tag", "Invalid value ... for the tag"),
        ('Invalid value "it\'s private" for the tag', "Invalid value ... for the tag"),
        ("Invalid value {'text': 'private text'}", "Invalid value ..."),
        (f"Error validating prediction: {["Invalid value {'text': 'private'}"]}", "prediction: Invalid value ..."),
        (f"Invalid value {'''it's "a" isn't private'''!r}", "Invalid value ..."),
    ],
)
def test_rejection_names_reason_without_quoted_values(label_studio, client, message, expected_reason):
    label_studio.intercept = lambda request: create_error_response(400, validation_errors={"result": [message]})
    with pytest.raises(errors.RejectedError, match="Its reason: result: ") as raised:
        client.update_prediction(1, 1, ())
    assert expected_reason in str(raised.value)
    assert "private" not in str(raised.value)


def test_personal_token_is_exchanged_again_after_expiry_and_after_401():
    clock, authorizations, statuses = ManualClock(), [], [200, 200, 200, 401, 200]

    def handle_request(request):
        authorizations.append(request.headers.get("authorization"))
        if request.url.path == "/api/token/refresh/":
            return httpx.Response(200, json={"access": f"access-{authorizations.count(None)}"})
        return httpx.Response(statuses.pop(0), json={"email": "lead@example.com"})

    client = LabelStudioClient(Transport(URL, PERSONAL_TOKEN, clock, httpx.MockTransport(handle_request)))
    for seconds in (0, 1, ACCESS_TOKEN_SECONDS, 1):
        clock.advance(seconds)
        client.get_current_user()
    first, second, third = (f"Bearer access-{number}" for number in (1, 2, 3))
    assert authorizations == [None, first, first, None, second, second, None, third]


def test_list_tasks_reads_all_pages_under_server_limit(label_studio, client):
    label_studio.max_page_size = 2
    assert [task.id for task in client.list_tasks(PROJECT_ID)] == [1, 2, 3, 4, 5]
    assert len(label_studio.requests) == 3


def test_list_tasks_accepts_malformed_results(label_studio, client):
    label_studio.annotate(1, result="not a list")
    label_studio.annotate(1, result=[None, {"from_name": 3, "value": []}])
    first, second = next(client.list_tasks(PROJECT_ID)).annotations
    assert (first.result, [item.value for item in second.result]) == (None, [{}, {}])


def test_get_task_page_reports_start_time_of_slow_request(label_studio, client):
    started_at = label_studio.clock.time()
    label_studio.intercept = lambda request: label_studio.clock.advance(30)
    assert client.get_task_page(PROJECT_ID, None, 0).requested_at == started_at


def test_get_predictions_splits_long_list_and_omits_missing_tasks(label_studio, client):
    prediction_id = label_studio.add_prediction(2, "other")
    predictions = client.get_predictions(PROJECT_ID, range(MAX_TASK_IDS_PER_REQUEST + 2, 1, -1))
    assert (sorted(predictions), predictions[2][0].id, len(label_studio.requests)) == ([2, 3, 4, 5], prediction_id, 2)


def test_update_prediction_passes_prediction_validation(label_studio, client):
    client.update_prediction(1, label_studio.add_prediction(1, QUEUE_VERSION), (), 0.25)
    assert [row["score"] for row in label_studio.list_predictions()] == [0.25]


@pytest.mark.parametrize(
    ("method_name", "arguments"),
    [("update_prediction", [()]), ("update_prediction_neighbors", [(1, 2)]), ("delete_prediction", [])],
)
def test_prediction_write_does_not_reach_prediction_of_other_task(label_studio, client, method_name, arguments):
    prediction_id = label_studio.add_prediction(2, "other")
    with pytest.raises(errors.NotFoundError):
        getattr(client, method_name)(1, prediction_id, *arguments)
