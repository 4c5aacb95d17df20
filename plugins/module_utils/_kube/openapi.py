"""Looks up fields in the cluster's OpenAPI v3 documents."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from .._errors import MaintenanceError
from .._objects import Obj, get_nested
from .errors import ApiError

if TYPE_CHECKING:
    from .client import Client
    from .resources import Resource

# A document is up to 2 MB, and the planner looks up the same field for every workload.
_SCHEMA_CACHE: WeakKeyDictionary[Client, dict[str, Obj]] = WeakKeyDictionary()
_LIST_SUBSCRIPT = re.compile(r'\[(?:[^]"]|"(?:[^"\\]|\\.)*")*\]')


@dataclass(frozen=True)
class KnownField:
    """A field that exists in the schema. `fields` has the names of its children."""

    path: str
    type: str
    description: str
    required: bool
    choices: tuple[object, ...]
    fields: tuple[str, ...]


@dataclass(frozen=True)
class MissingField:
    """A field `name` that is absent under `parent`. If `free_form`, the cluster stores it without validation."""

    parent: str
    name: str
    siblings: tuple[str, ...]
    free_form: bool


def has_schema_field(client: Client, resource: Resource, field: str) -> bool:
    """Return whether the schema of `resource` has `field`, or False if the schema cannot be read."""
    try:
        return isinstance(find_field_schema(client, resource, field), KnownField)
    except ApiError:
        return False


def find_field_schema(client: Client, resource: Resource, field: str) -> KnownField | MissingField:
    segments = split_path(field)
    schemas = _fetch_schemas(client, resource)
    group, _slash, version = resource.api_version.rpartition("/")
    group_version_kind = {"group": group, "version": version, "kind": resource.kind}
    for schema in schemas.values():
        if group_version_kind in schema.get("x-kubernetes-group-version-kind", ()):
            return _find_field(schemas, schema, segments)
    raise ApiError(f"The cluster publishes no schema for {resource.kind} in {resource.api_version}.")


def split_path(field: str) -> list[str]:
    """Split `field`, such as `spec.containers.image`, into names, dropping a leading dot and list subscripts."""
    segments = _LIST_SUBSCRIPT.sub("", field).strip().removeprefix("$").removeprefix(".").split(".")
    if not all(segments):
        raise MaintenanceError(f"field: {field!r} is not a path such as spec.strategy.type.")
    return segments


def _find_field(schemas: Obj, schema: Obj, segments: list[str]) -> KnownField | MissingField:
    required = False
    for depth, segment in enumerate(segments):
        parent = _unwrap_array(schemas, schema)
        properties, values = parent.get("properties") or {}, parent.get("additionalProperties")
        required = segment in parent.get("required", ())
        if segment in properties:
            schema = _resolve_reference(schemas, properties[segment])
        elif isinstance(values, dict):
            schema = _resolve_reference(schemas, values)
            if _unwrap_array(schemas, schema).get("type") != "object":
                break  # The remaining segments are one map key that contains dots, such as a label key.
        else:
            free_form = bool(values or parent.get("x-kubernetes-preserve-unknown-fields"))
            return MissingField(".".join(segments[:depth]), segment, tuple(sorted(properties)), free_form)
    return KnownField(
        path=".".join(segments),
        type=_format_type(schemas, schema),
        description=schema.get("description", ""),
        required=required,
        choices=tuple(schema.get("enum", ())),
        fields=tuple(sorted(_unwrap_array(schemas, schema).get("properties", ()))),
    )


def _fetch_schemas(client: Client, resource: Resource) -> Obj:
    cached_schemas = _SCHEMA_CACHE.setdefault(client, {})
    if resource.api_version not in cached_schemas:
        path = f"/openapi/v3/{'apis' if resource.group else 'api'}/{resource.api_version}"
        cached_schemas[resource.api_version] = get_nested(
            client.request("GET", path), "components", "schemas", default={}
        )
    return cached_schemas[resource.api_version]


def _resolve_reference(schemas: Obj, schema: Obj) -> Obj:
    """Merge `schema` with the target of its $ref. The field's description overrides that of its type."""
    for part in (schema, *schema.get("allOf", ())):
        if "$ref" in part:
            return {**schemas.get(part["$ref"].rpartition("/")[2], {}), **schema}
    return schema


def _unwrap_array(schemas: Obj, schema: Obj) -> Obj:
    """Return the item schema if `schema` is an array, else `schema` itself."""
    while schema.get("type") == "array":
        schema = _resolve_reference(schemas, schema.get("items", {}))
    return schema


def _format_type(schemas: Obj, schema: Obj) -> str:
    if schema.get("x-kubernetes-int-or-string") or schema.get("format") == "int-or-string":
        return "integer or string"
    if schema.get("type") == "array":
        return f"array of {_format_type(schemas, _resolve_reference(schemas, schema.get('items', {})))}"
    if isinstance(values := schema.get("additionalProperties"), dict):
        return f"map of {_format_type(schemas, _resolve_reference(schemas, values))}"
    alternatives = [option["type"] for option in schema.get("oneOf", ()) if "type" in option]
    return str(schema.get("type") or " or ".join(alternatives) or "any")
