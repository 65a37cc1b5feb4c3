"""An httpcore network backend that restricts the destination and the duration of requests.

Image URLs are user data, so an unrestricted client would permit server-side request forgery. httpx has no hook
between name resolution and connection, but its transport library, httpcore, has one.
"""

import ipaddress
import re
import socket
import ssl
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar

import httpcore

from backend.label_studio.image_decoding import MediaError

# The limit for one IP address. A design choice: it leaves time to try the host's other addresses before the deadline.
CONNECT_TIMEOUT_SECONDS = 10.0
# RFC 6052: the last four bytes of an address in this network are an IPv4 address.
NAT64_NETWORK = ipaddress.IPv6Network("64:ff9b::/96")

# Threads share pooled connections, so the deadline belongs to the calling context and not to a stream.
_deadline: ContextVar[float] = ContextVar("deadline")


@contextmanager
def enforce_deadline(timeout_seconds: float) -> Iterator[None]:
    """Limit the total duration of the enclosed requests. `GuardedNetworkBackend` can be used only in this context."""
    reset_token = _deadline.set(time.monotonic() + timeout_seconds)
    try:
        yield
    finally:
        _deadline.reset(reset_token)


def is_public_address(address: str) -> bool:
    """Return whether the IP `address` is globally routable. An IPv4 address embedded in IPv6 is checked as IPv4."""
    ip_address = ipaddress.ip_address(address)
    if isinstance(ip_address, ipaddress.IPv6Address):
        if ip_address.is_site_local:
            return False
        nat64_address = ipaddress.IPv4Address(ip_address.packed[-4:]) if ip_address in NAT64_NETWORK else None
        ip_address = ip_address.ipv4_mapped or ip_address.sixtofour or nat64_address or ip_address
    return ip_address.is_global and not (ip_address.is_multicast or ip_address.is_reserved)


class GuardedNetworkBackend(httpcore.NetworkBackend):
    """Connects only to public addresses, to `trusted_endpoint` (a host and a port) and to `allowed_hosts`.

    It connects to the IP address that it validated, so a second DNS lookup cannot substitute another (DNS rebinding).
    """

    def __init__(self, trusted_endpoint: tuple[str, int], allowed_hosts: Sequence[str]) -> None:
        self._trusted_endpoint = trusted_endpoint
        self._allowed_names = {re.sub(r"[\[\]\s]", "", host).lower() for host in allowed_hosts}
        self._allowed_networks: list[ipaddress.IPv4Network | ipaddress.IPv6Network] = []
        for host in allowed_hosts:
            with suppress(ValueError):
                self._allowed_networks.append(ipaddress.ip_network(host.strip(), strict=False))

    def connect_tcp(
        self,
        host: str,
        port: int,
        timeout: float | None = None,
        local_address: str | None = None,
        socket_options: Iterable[object] | None = None,
    ) -> httpcore.NetworkStream:
        """Connect to the first allowed address of `host` that accepts. Raise `MediaError` if none is allowed."""
        last_error: Exception = MediaError(f"{host} is not a public address; allow it with --image-host")
        for *_, socket_address in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM):
            address = str(socket_address[0])
            if not self._is_allowed(host, port, address):
                continue
            connect_timeout = min(CONNECT_TIMEOUT_SECONDS, _get_remaining_seconds())
            try:
                return _DeadlineStream(httpcore.SyncBackend().connect_tcp(address, port, connect_timeout))
            except (httpcore.ConnectError, httpcore.ConnectTimeout) as error:
                last_error = error
        raise last_error

    def _is_allowed(self, host: str, port: int, address: str) -> bool:
        return (
            (host, port) == self._trusted_endpoint
            or not self._allowed_names.isdisjoint({host, f"{host}:{port}"})
            or is_public_address(address)
            or any(ipaddress.ip_address(address) in network for network in self._allowed_networks)
        )


class _DeadlineStream(httpcore.NetworkStream):
    """A stream whose operations time out at the deadline. A slow server could reset a per-read timeout indefinitely."""

    def __init__(self, stream: httpcore.NetworkStream) -> None:
        self._stream = stream

    def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        return self._stream.read(max_bytes, _get_remaining_seconds())

    def write(self, buffer: bytes, timeout: float | None = None) -> None:
        self._stream.write(buffer, _get_remaining_seconds())

    def start_tls(
        self, ssl_context: ssl.SSLContext, server_hostname: str | None = None, timeout: float | None = None
    ) -> httpcore.NetworkStream:
        return _DeadlineStream(self._stream.start_tls(ssl_context, server_hostname, _get_remaining_seconds()))

    def close(self) -> None:
        self._stream.close()

    def get_extra_info(self, info: str) -> object:
        return self._stream.get_extra_info(info)


def _get_remaining_seconds() -> float:
    """Return the time until the deadline. Raise `httpcore.TimeoutException` if the deadline has passed."""
    remaining_seconds = _deadline.get() - time.monotonic()
    if remaining_seconds <= 0:
        raise httpcore.TimeoutException
    return remaining_seconds
