"""The execution of checks, and the collection of their findings."""

from collections.abc import Callable
from dataclasses import dataclass

from backend.domain.errors import UserError


class CheckWarning(Exception):
    """A condition that the operator should know of, and that does not keep labelloop from working."""


@dataclass(frozen=True)
class Finding:
    """The result of one check. The field names are the keys of `doctor --json`."""

    check: str
    ok: bool
    detail: str
    warning: bool = False


class Report:
    """Calls `on_finding` with each finding as soon as it is known."""

    def __init__(self, on_finding: Callable[[Finding], None]) -> None:
        self._on_finding = on_finding
        self.findings: list[Finding] = []

    @property
    def has_passed(self) -> bool:
        return all(finding.ok for finding in self.findings)

    def run_check[**P](self, name: str, check: Callable[P, str], /, *args: P.args, **kwargs: P.kwargs) -> bool:
        """Call `check` with the arguments, record the finding, and return whether it passed."""
        try:
            finding = Finding(name, ok=True, detail=check(*args, **kwargs))
        except CheckWarning as warning:
            finding = Finding(name, ok=True, detail=str(warning), warning=True)
        except UserError as error:
            finding = Finding(name, ok=False, detail=str(error))
        self.findings.append(finding)
        self._on_finding(finding)
        return finding.ok
