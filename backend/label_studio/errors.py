"""The exceptions for failed requests to Label Studio."""

from backend.domain.errors import UserError


class LabelStudioError(UserError):
    """A request to Label Studio failed."""


class UnavailableError(LabelStudioError):
    """Label Studio was unreachable or had an internal error. The same request may succeed later."""


class RequestTimeoutError(LabelStudioError):
    """Label Studio accepted the connection and did not answer."""


class NotFoundError(LabelStudioError):
    """The project, task or prediction does not exist, or a proxy claims so."""


class ForbiddenError(LabelStudioError):
    """The token's user lacks the permission, or Label Studio's SSRF protection forbids the request."""


class RejectedError(LabelStudioError):
    """Label Studio found the request invalid."""
