"""Suspends garbage collection during bulk allocation."""

from __future__ import annotations

import gc
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Iterator


@contextmanager
def disable_gc() -> Iterator[None]:
    """Disable garbage collection, which can triple the duration of JSON decoding and imports but frees nothing."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
