"""Errors that are shown to the user as a message, without a traceback."""

from __future__ import annotations

from difflib import get_close_matches
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from collections.abc import Iterable


class MaintenanceError(Exception):
    """A task cannot continue. `result` is merged into the failed task's return value."""

    def __init__(self, message: str, **result: Any) -> None:
        super().__init__(message)
        self.result = result


class PreconditionError(MaintenanceError):
    """A precondition failed before the operation started."""

    def __init__(self, message: str, **result: Any) -> None:
        super().__init__(message, refused=True, **result)


class LockLostError(MaintenanceError):
    """This run no longer holds the lock, so it must not write to the cluster."""


class CancelledError(LockLostError):
    """The run was cancelled. The step stops where it is, and the coordinator rolls the run back."""


def format_name_suggestions(name: str, known_names: Iterable[str]) -> str:
    """Return a sentence with the `known_names` most similar to `name`, or "" if none is similar."""
    matches = get_close_matches(name, list(known_names), n=3, cutoff=0.3)
    return f" Nearest: {', '.join(matches)}." if matches else ""
