"""The check of `doctor` that warns of Label Studio's analytics and error reports."""

import httpx
import pytest

from backend.diagnostics.label_studio import check_label_studio
from backend.diagnostics.report import Report
from backend.label_studio.client import LabelStudioClient
from backend.label_studio.transport import Transport

ANALYTICS_SCRIPT = '<script async src="https://www.googletagmanager.com/gtag/js?id=UA-1"></script>'
SENTRY_DSN = "https://key@sentry.invalid/1"


def run_telemetry_check(login_page, sentry_dsn):
    """Return the finding and the requests. With a `sentry_dsn` of None, /projects/ redirects to the login page."""
    requests = []

    def handle_request(request):
        requests.append(request)
        match request.url.path:
            case "/api/version/":
                return httpx.Response(200, json={"release": "1.23.2"})
            case "/api/current-user/whoami":
                return httpx.Response(200, json={"email": "lead@example.com"})
            case "/user/login/":
                return httpx.Response(200, html=login_page)
            case "/projects/" if sentry_dsn is None:
                return httpx.Response(302, headers={"Location": "/user/login/"})
            case "/projects/":
                return httpx.Response(200, html=f'window.APP_SETTINGS = {{sentry_dsn: "{sentry_dsn}", debug: false}}')
        pytest.fail(f"Unexpected request to {request.url.path}.")

    transport = Transport("http://label-studio.invalid", "secret", http_transport=httpx.MockTransport(handle_request))
    report = Report(on_finding=lambda _: None)
    check_label_studio(report, LabelStudioClient(transport), project_ids=[], backend_url=None, image_hosts=[])
    assert report.has_passed
    (finding,) = (finding for finding in report.findings if finding.check == "Label Studio's telemetry")
    return finding, requests


@pytest.mark.parametrize(
    ("login_page", "sentry_dsn", "expected_variables"),
    [
        ("", "", []),
        ("", None, []),
        ("", SENTRY_DSN, ["SENTRY_DSN"]),
        (ANALYTICS_SCRIPT, SENTRY_DSN, ["COLLECT_ANALYTICS", "SENTRY_DSN"]),
        (ANALYTICS_SCRIPT, None, ["COLLECT_ANALYTICS", "SENTRY_DSN"]),
    ],
    ids=["disabled", "sentry-unknown", "sentry", "analytics-and-sentry", "analytics-and-sentry-unknown"],
)
def test_telemetry_check_warns_and_names_variables(login_page, sentry_dsn, expected_variables):
    finding, _ = run_telemetry_check(login_page, sentry_dsn)
    assert finding.warning == bool(expected_variables)
    assert [name for name in ("COLLECT_ANALYTICS", "SENTRY_DSN") if f"{name}=" in finding.detail] == expected_variables
    assert "secret" not in finding.detail


def test_telemetry_check_only_reads_and_requests_login_page_without_token():
    _, requests = run_telemetry_check(ANALYTICS_SCRIPT, SENTRY_DSN)
    assert {(request.method, request.url.host) for request in requests} == {("GET", "label-studio.invalid")}
    (login_request,) = (request for request in requests if request.url.path == "/user/login/")
    assert "Authorization" not in login_request.headers
