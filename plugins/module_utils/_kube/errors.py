"""Exception classes for API server errors, by HTTP status."""

from __future__ import annotations

import json

from .._errors import MaintenanceError
from .._text import sanitize_line


class ApiError(MaintenanceError):
    """A request to the API server failed. `status` is 0 if there was no response."""

    def __init__(self, message: str, status: int = 0, retry_after: float = 0) -> None:
        super().__init__(message)
        self.status = status
        self.retry_after = retry_after

    @property
    def is_from_webhook(self) -> bool:
        return "admission webhook" in str(self)

    @property
    def is_from_pdb(self) -> bool:
        """Whether a PodDisruptionBudget refused an eviction. Rate limiting also returns 429."""
        return self.status == 429 and "disruption budget" in str(self) and not self.is_from_webhook


class Unauthorized(ApiError):
    """401: the credentials are not accepted."""


class Forbidden(ApiError):
    """403: RBAC or admission denies the request."""


class NotFound(ApiError):
    """404: there is no such object."""


class Conflict(ApiError):
    """409: the object exists already, or has changed since it was read."""


class Expired(ApiError):
    """410: the resourceVersion of a watch or the continue token of a list has expired."""


class Transient(ApiError):
    """No response, 429 or 5xx: the same request may succeed later."""


_BY_STATUS = {401: Unauthorized, 403: Forbidden, 404: NotFound, 409: Conflict, 410: Expired, 429: Transient}


def classify_error(request: str, status: int, body: bytes, retry_after: str = "") -> ApiError:
    try:
        message = json.loads(body)["message"]
    except (ValueError, KeyError, TypeError):
        message = body[:200].decode(errors="replace")  # A proxy's error page, not a Status object.
    error_class = Transient if status >= 500 else _BY_STATUS.get(status, ApiError)
    retry_after_seconds = float(retry_after) if retry_after.isdigit() else 0
    return error_class(f"{sanitize_line(message)} ({status} to {request})", status, retry_after_seconds)
