"""Formats and parses RFC 3339 timestamps, as used by Kubernetes."""

from __future__ import annotations

from datetime import datetime, timedelta, timezone


def format_current_time(precision: str = "milliseconds", ago: float = 0) -> str:
    moment = datetime.now(timezone.utc) - timedelta(seconds=ago)
    return moment.isoformat(timespec=precision).replace("+00:00", "Z")


def format_timestamp(seconds: float) -> str:
    """Format `seconds` since the epoch as a UTC timestamp."""
    return datetime.fromtimestamp(int(seconds), timezone.utc).isoformat().replace("+00:00", "Z")


def parse_timestamp(timestamp: str) -> float:
    return datetime.fromisoformat(timestamp.replace("Z", "+00:00")).timestamp()
