"""Masks sensitive values in a copy of an object. Keys and list items are kept, so managedFields still matches."""

from __future__ import annotations

import base64
import json
import re
from contextlib import suppress
from typing import Any

from .._objects import Obj, get_nested
from .urls import MASK, mask_query, mask_urls

_SECRET_DATA_FIELDS = ("data", "stringData", "binaryData")
_SECRET_PUBLIC_FIELDS = ("apiVersion", "kind", "metadata", "type", "immutable")
_COMMAND_FIELDS = ("command", "args")
_NAME_VALUE_FIELDS = ("env", "httpHeaders")
# Maps with user-defined keys. A label named `command` must not be masked as a container command.
_LABEL_MAPS = ("annotations", "labels", "matchLabels", "nodeSelector", "selector")
# Annotations in which kubectl, kapp, Rancher, OpenShift and operators store a copy of the manifest, sometimes
# compressed.
_MANIFEST_ANNOTATION_NAME = re.compile(
    r"last-?applied|kapp\.k14s\.io/original(-diff)?$|cattle\.io/applied$|token-secret\.value", re.I
)
_MANIFEST_CONTENT = re.compile(
    r"""(["'{,]|^[ -]*)(apiVersion|containers|env|command|args|data|stringData)\\*["']?:""", re.M
)
_MIN_SEARCHED_VALUE_LENGTH = 6  # Shorter values occur in unrelated text by chance.


def mask_secret_values(obj: Obj) -> Obj:
    """Return `obj` with its values and the annotations that repeat them masked if it is a Secret, else unchanged.

    An object with no kind, or with "secret" in its kind, is treated as a Secret.
    """
    kind = str(obj.get("kind") or "").strip().lower()
    if kind and "secret" not in kind:
        return obj
    # In a manually edited file, wrong indentation can move a value from `data` to the top level.
    is_core = bool(kind) and obj.get("apiVersion", "v1") == "v1"
    sensitive_keys = {
        key for key in obj if key in _SECRET_DATA_FIELDS or (is_core and key not in _SECRET_PUBLIC_FIELDS)
    }
    masked_secret = {key: _mask_all_values(value) if key in sensitive_keys else value for key, value in obj.items()}
    if annotations := get_nested(obj, "metadata", "annotations"):
        masked_secret["metadata"] = {
            **obj["metadata"],
            "annotations": _mask_annotations(annotations, _collect_secret_values(obj)),
        }
    return masked_secret


def mask_object(obj: Obj) -> Obj:
    """Return a copy of `obj` that is safe to attach to a ticket.

    It masks Secret values, literal env values, commands, HTTP headers, copies of manifests and credentials in URLs.
    """
    masked_object: Obj = _mask_field("", mask_secret_values(obj))
    return masked_object


def _mask_field(key: str, value: Any) -> Any:
    """Mask `value` according to its `key`, at any depth: a custom resource can embed a pod spec anywhere."""
    if key in _COMMAND_FIELDS:
        return _mask_all_values(value)
    if key == "annotations":
        value = _mask_annotations(value, [])
    if key == "managedFields":
        return _mask_managed_fields(value)
    if isinstance(value, str):
        return mask_query(value) if key == "path" else mask_urls(value)
    if isinstance(value, list):
        return [_mask_name_value_item(item) if key in _NAME_VALUE_FIELDS else _mask_field("", item) for item in value]
    if not isinstance(value, dict):
        return value
    if key in _NAME_VALUE_FIELDS:
        return _mask_all_values(value)
    return {mask_urls(name): _mask_field("" if key in _LABEL_MAPS else name, child) for name, child in value.items()}


def _mask_name_value_item(item: Any) -> Any:
    if not isinstance(item, dict):
        return _mask_all_values(item)
    return {
        name: _mask_field("", child) if name in ("name", "valueFrom") else _mask_all_values(child)
        for name, child in item.items()
    }


def _mask_all_values(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _mask_all_values(child) for key, child in value.items()}
    if isinstance(value, list):
        return [_mask_all_values(item) for item in value]
    return None if value is None else MASK


def _mask_managed_fields(tree: Any) -> Any:
    """Mask `tree`. managedFields repeats the values of set-type lists, so `command` and `args` are made atomic."""
    if isinstance(tree, list):
        return [_mask_managed_fields(entry) for entry in tree]
    if not isinstance(tree, dict):
        return tree
    return {
        _mask_fields_key(fields_key): {} if fields_key in ("f:command", "f:args") else _mask_managed_fields(child)
        for fields_key, child in tree.items()
    }


def _mask_fields_key(fields_key: str) -> str:
    """Mask `fields_key` in the same way as the map key or list item that it names, so that the two still match."""
    prefix, name = fields_key[:2], fields_key[2:]
    if prefix in ("k:", "v:"):
        with suppress(ValueError):
            item = json.loads(name)
            masked_item = _mask_field("", item)
            return fields_key if masked_item == item else prefix + json.dumps(masked_item)
    return prefix + mask_urls(name)


def _mask_annotations(annotations: Any, secret_values: list[str]) -> Any:
    if not isinstance(annotations, dict):
        return _mask_all_values(annotations)
    return {
        name: MASK if _is_sensitive_annotation(name, str(text), secret_values) else text
        for name, text in annotations.items()
    }


def _is_sensitive_annotation(name: str, text: str, secret_values: list[str]) -> bool:
    return bool(_MANIFEST_ANNOTATION_NAME.search(name) or _MANIFEST_CONTENT.search(text)) or any(
        value in text for value in secret_values
    )


def _collect_secret_values(secret: Obj) -> list[str]:
    """Return each value of `secret`, both as stored and base64-decoded."""
    data_maps = [secret[key] for key in _SECRET_DATA_FIELDS if isinstance(secret.get(key), dict)]
    values = [str(value) for data_map in data_maps for value in data_map.values()]
    for value in values.copy():
        with suppress(ValueError):
            values.append(base64.b64decode(value).decode())
    return [value.strip() for value in values if len(value.strip()) >= _MIN_SEARCHED_VALUE_LENGTH]
