"""Detection of loopback hosts."""

import ipaddress


def is_loopback(host: str | None) -> bool:
    """Return whether `host` is `localhost` or a loopback address. Names are not resolved: DNS can change."""
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False
