"""Parses option values: durations, name lists, node counts and workload patterns."""

from __future__ import annotations

import re
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from ._errors import MaintenanceError

if TYPE_CHECKING:
    from collections.abc import Iterable

MAX_DURATION_SECONDS = 30 * 86400
# Stricter than durationpy, which parses "5mm" as five months.
_DURATION = r"([0-9]{1,8}(\.[0-9]+)?(ms|s|m|h|d)){1,5}"
# Every spelling that Ansible accepts as a boolean.
_TRUE = ("true", "t", "yes", "y", "on", "1", "1.0")
_FALSE = ("false", "f", "no", "n", "off", "0", "0.0")


def parse_duration(option: str, value: object, max_seconds: float = MAX_DURATION_SECONDS) -> float:
    """Convert `value`, such as 90, "90", 90s, 5m or 1h30m, to seconds. `option` is named in the error."""
    import durationpy

    text = "".join(str(value).split()).lower()
    error = MaintenanceError(
        f"{option}: {value!r} is not a duration of up to 30 days. Write it like 90, 90s, 5m or 1h30m."
    )
    if re.fullmatch(r"\d+(\.\d+)?", text):
        text += "s"
    if not re.fullmatch(_DURATION, text):
        raise error
    seconds = float(durationpy.from_str(text).total_seconds())
    if seconds > max_seconds:
        raise error
    return seconds


def parse_timeout(option: str, value: object) -> float:
    seconds = parse_duration(option, value)
    if seconds == 0:
        raise MaintenanceError(f"{option}: 0 is not a valid timeout. Set a duration above zero, such as 5m.")
    return seconds


def parse_names(value: object) -> tuple[str, ...]:
    """Return the distinct names in `value`, a list or a string separated by commas or whitespace, in order."""
    parts = [part for part in (value if isinstance(value, (list, tuple)) else [value]) if part is not None]
    return tuple(dict.fromkeys(item for part in parts for item in re.findall(r"[^\s,\ufeff]+", str(part))))


def parse_workload_patterns(option: str, value: object) -> tuple[str, ...]:
    """Return the `namespace/name` patterns in `value`. True matches every workload and false matches none."""
    patterns = parse_names(value)
    if len(patterns) == 1 and patterns[0].lower() in _TRUE + _FALSE:
        return ("*/*",) if patterns[0].lower() in _TRUE else ()
    for item in patterns:
        if not re.fullmatch(r"[a-z0-9*?.\[\]!-]+/[a-z0-9*?.\[\]!%-]+", item):
            raise MaintenanceError(f"{option}: {item!r} is not a namespace/name pattern such as shop/web or shop/*.")
    return patterns


def format_workload_pattern(namespace: str, name: str) -> str:
    """Return the pattern that matches exactly this workload.

    An owner reference may contain any text, so special characters in `name` are percent-encoded. A shell, Jinja or
    fnmatch then cannot interpret them.
    """
    return f"{namespace}/" + re.sub(r"[^a-z0-9.-]+", lambda match: "%" + match[0].encode().hex("%"), name)


def matches_any(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def parse_node_count(option: str, value: object, total: int) -> int:
    """Parse `value` as a node count, or as a percentage of `total` that is rounded down to at least 1."""
    match = re.fullmatch(r"(\d{1,9})(%?)", "".join(str(value).split()))
    if not match or int(match[1]) == 0 or (match[2] and int(match[1]) > 100):
        raise MaintenanceError(f"{option}: {value!r} is not a positive integer or a percentage from 1% to 100%.")
    return max(1, total * int(match[1]) // 100) if match[2] else int(match[1])
