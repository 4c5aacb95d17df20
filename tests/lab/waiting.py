"""Polling with a deadline."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def wait_until(
    predicate: Callable[[], T | None],
    timeout: float = 60,
    what: str = "",
    *,
    interval: float = 0.2,
    ignore: tuple[type[Exception], ...] = (),
) -> T:
    """Return the predicate's first truthy value. Exceptions listed in `ignore` count as "not yet"."""
    deadline = time.monotonic() + timeout
    while True:
        cause = None
        try:
            if value := predicate():
                return value
        except ignore as error:
            cause = error
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout:g} s for {what or predicate}") from cause
        time.sleep(interval)
