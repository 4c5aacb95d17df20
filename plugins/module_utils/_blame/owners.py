"""Parses the entries of metadata.managedFields."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime, timezone
from typing import Any

from .._errors import MaintenanceError
from .._objects import Obj, get_nested


@dataclass(frozen=True)
class Owner:
    """A field manager's entry in managedFields. `time` is the last change to any field of the entry."""

    manager: str
    operation: str
    subresource: str
    time: datetime | None
    api_version: str

    @property
    def timestamp(self) -> str | None:
        return self.time.isoformat(timespec="seconds").replace("+00:00", "Z") if self.time else None


def parse_managed_fields(obj: Obj) -> list[tuple[Owner, Obj]]:
    """Return the Owner and the fieldsV1 tree of each managedFields entry of `obj`."""
    entries = get_nested(obj, "metadata", "managedFields", default=[])
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise MaintenanceError("metadata.managedFields is not a list of entries.")
    return [(_parse_owner(entry), entry.get("fieldsV1") or {}) for entry in entries]


def _parse_owner(entry: Obj) -> Owner:
    return Owner(
        manager=str(entry.get("manager") or "unknown"),
        operation=str(entry.get("operation") or ""),
        subresource=str(entry.get("subresource") or ""),
        time=_parse_time(entry["time"]) if entry.get("time") else None,
        api_version=str(entry.get("apiVersion") or ""),
    )


def _parse_time(text: Any) -> datetime:
    try:
        time = datetime.fromisoformat(str(text).strip().upper().replace("Z", "+00:00"))
        return time.astimezone(timezone.utc) if time.tzinfo else time.replace(tzinfo=timezone.utc)
    except (ValueError, OverflowError):
        raise MaintenanceError(
            "a time in metadata.managedFields is not an RFC 3339 timestamp such as 2026-03-02T10:00:00Z."
        ) from None
