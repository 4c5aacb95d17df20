"""Plain text for the terminal."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]+")


def sanitize_line(text: object) -> str:
    """Replace control characters in `text`, so that it cannot move the cursor or forge an output line."""
    return _CONTROL.sub(" ", str(text)).strip()


def format_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    cells = [list(header), *([sanitize_line(cell) for cell in row] for row in rows)]
    widths = [max(len(row[column]) for row in cells) for column in range(len(header))]
    return "\n".join(
        "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in cells
    )


def format_truncated_list(items: Iterable[str], max_items: int = 10, separator: str = ", ") -> str:
    """Join the first `max_items` of `items`, and append the count of omitted items."""
    all_items = list(items)
    suffix = f" and {len(all_items) - max_items} more" if len(all_items) > max_items else ""
    return separator.join(all_items[:max_items]) + suffix


def format_count(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def get_first_line(text: object) -> str:
    return str(text).partition("\n")[0]
