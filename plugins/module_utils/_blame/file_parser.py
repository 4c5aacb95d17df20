"""Parses the objects in a YAML or JSON file: one object, a List, an array or several documents."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

from .._errors import MaintenanceError
from .._objects import get_nested
from .attribution import MAX_DEPTH_MESSAGE

if TYPE_CHECKING:
    from collections.abc import Iterator

    from .._objects import Obj

MAX_FILE_BYTES = 64 * 2**20


def parse_objects(data: bytes) -> list[Obj]:
    if len(data) > MAX_FILE_BYTES:
        raise MaintenanceError(f"it is larger than {MAX_FILE_BYTES // 2**20} MiB. Save fewer objects in one file.")
    try:
        documents = _parse_documents(data)
        if all(document is None for document in documents):
            raise MaintenanceError("it is empty.")
        return [obj for document in documents for obj in _iter_objects(document, {})]
    except RecursionError:
        raise MaintenanceError(MAX_DEPTH_MESSAGE) from None


def _parse_documents(data: bytes) -> list[Any]:
    try:
        return [json.loads(data, parse_constant=str)]
    except ValueError:
        # Imported here so that a missing PyYAML fails the task with a message, not at import time.
        from .yaml_loader import parse_yaml

        return parse_yaml(data)


def _iter_objects(document: Any, type_defaults: Obj) -> Iterator[Obj]:
    """Yield the objects in `document`.

    `type_defaults` has the apiVersion and kind for the items of a typed list, which the API server omits from them.
    """
    if isinstance(document, list):
        for item in document:
            yield from _iter_objects(item, type_defaults)
    elif isinstance(document, dict) and _is_list(document):
        list_kind = str(document.get("kind"))
        kind = list_kind.removesuffix("List") if list_kind.endswith("List") else ""
        item_type = {"apiVersion": document.get("apiVersion"), "kind": kind} if kind else {}
        yield from _iter_objects(document["items"], item_type)
    elif isinstance(document, dict) and isinstance(document.get("metadata"), dict):
        yield {**document, **{key: value for key, value in type_defaults.items() if not document.get(key)}}
    elif document is not None:
        raise MaintenanceError(
            "it contains a value that is not a Kubernetes object with metadata. "
            "Save it with `kubectl get -o yaml --show-managed-fields`."
        )


def _is_list(document: Obj) -> bool:
    """Return whether `document` is a List. One without a kind counts too, or its Secrets would not be masked."""
    name = get_nested(document, "metadata", "name")
    return "items" in document and (not name or str(document.get("kind") or "List").endswith("List"))
