"""A reverse proxy between two real services, which injects the faults that neither can be made to produce."""

import contextlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx


class FaultProxy(contextlib.AbstractContextManager):
    """A loopback proxy that forwards requests to `upstream_url`.

    While `fault` is set, each request goes to `fault(request, forward)`, where `forward(request)` sends it upstream.
    `fault` returns the response, or None to close the connection without one.
    """

    def __init__(self, upstream_url):
        self.fault = None
        proxy, client = self, httpx.Client(timeout=120)

        class RequestHandler(BaseHTTPRequestHandler):
            def handle_request(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                url = upstream_url + self.path
                request = httpx.Request(self.command, url, headers=self.headers.items(), content=body)
                with contextlib.suppress(httpx.TransportError, OSError):
                    fault = proxy.fault
                    response = fault(request, client.send) if fault else client.send(request)
                    if response:
                        self.send_response(response.status_code)
                        self.send_header("Content-Type", response.headers.get("Content-Type", "text/plain"))
                        self.end_headers()
                        self.wfile.write(response.content)

            do_GET = do_POST = do_PATCH = do_DELETE = handle_request

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), RequestHandler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


def replace_json_body(request, body):
    """Return a copy of `request` whose content is `body`, encoded as JSON."""
    headers = {name: value for name, value in request.headers.items() if name != "content-length"}
    return httpx.Request(request.method, request.url, headers=headers, json=body)
