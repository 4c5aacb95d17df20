"""Builds one entry of blame_info's `objects` return value."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .._objects import Obj, get_nested
from .annotated_yaml import format_attribution
from .attribution import compute_attribution
from .masking import mask_secret_values

if TYPE_CHECKING:
    from datetime import datetime

    from .attribution import Attribution
    from .owners import Owner

MANAGED_FIELDS_HINT = "kubectl omits them unless you add --show-managed-fields to `kubectl get -o yaml`."


def build_blame_result(obj: Obj, *, times: str = "relative", now: datetime | None = None) -> Obj:
    attribution = compute_attribution(mask_secret_values(obj))
    return {
        "api_version": str(obj.get("apiVersion") or ""),
        "kind": str(obj.get("kind") or ""),
        "namespace": str(get_nested(obj, "metadata", "namespace", default="")),
        "name": str(get_nested(obj, "metadata", "name", default="")),
        "notes": _build_notes(attribution.owners, obj.get("apiVersion")),
        "text": format_attribution(attribution, times=times, now=now),
        "fields": _build_field_rows(attribution),
    }


def _build_field_rows(attribution: Attribution) -> list[Obj]:
    owners = [
        {
            "manager": owner.manager,
            "operation": owner.operation,
            "subresource": owner.subresource,
            "time": owner.timestamp,
        }
        for owner in attribution.owners
    ]
    fields = [field for field in attribution.root.iter_subtree() if field.is_atomic or not field.children]
    owners_by_indexes = {
        indexes: [owners[index] for index in indexes] for indexes in {field.owners for field in fields}
    }
    return [
        {
            "path": field.path,
            "value": field.value,
            "ownership": field.ownership.value,
            "owners": owners_by_indexes[field.owners],
        }
        for field in fields
    ]


def _build_notes(owners: list[Owner], api_version: object) -> list[str]:
    if not owners:
        return [f"This object has no managedFields. If it was saved to a file: {MANAGED_FIELDS_HINT}"]
    notes = (
        f"{owner.manager} wrote this object as {owner.api_version}. "
        f"Fields that {api_version} names differently show as unowned; read it as {owner.api_version} to see them."
        for owner in owners
        if api_version and owner.api_version not in ("", api_version)
    )
    return list(dict.fromkeys(notes))
