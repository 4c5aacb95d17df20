"""The api_field_info module: reports which API versions of a kind have a field."""

from __future__ import annotations

from difflib import get_close_matches
from typing import TYPE_CHECKING

from .._errors import MaintenanceError, format_name_suggestions
from .._kube.client import map_in_parallel
from .._kube.discovery import discover_resources
from .._kube.errors import ApiError
from .._kube.openapi import KnownField, MissingField, find_field_schema, split_path
from .module import Module, connect

if TYPE_CHECKING:
    from .._context import Context
    from .._kube.client import Client
    from .._kube.resources import Resource
    from .._objects import Obj

OPTIONS: Obj = {
    "kind": {"type": "str", "required": True},
    "field": {"type": "str", "required": True},
    "api_version": {"type": "str"},
}


def run(params: Obj, context: Context) -> Obj:
    field = ".".join(split_path(params["field"]))
    client = connect(params, context)
    discovery = discover_resources(client)
    resource = discovery.resolve(params["kind"], params["api_version"])
    resources = [resource] if params["api_version"] else discovery.list_versions(resource)
    versions = map_in_parallel(lambda version: _build_version_result(client, version, field), resources)
    matching_versions = [version for version in versions if version["known"]]
    if not matching_versions and (read_errors := [version["msg"] for version in versions if version["known"] is None]):
        raise MaintenanceError(
            f"Cannot determine whether {resource.kind} has {field}. {' '.join(read_errors)}", versions=versions
        )
    preferred = (matching_versions or versions)[0]
    return {
        "kind": resource.kind,
        "field": field,
        "known": bool(matching_versions),
        "api_versions": [version["api_version"] for version in matching_versions],
        **{key: preferred[key] for key in ("type", "description", "nearest", "msg")},
        "versions": versions,
    }


def _build_version_result(client: Client, resource: Resource, field: str) -> Obj:
    """Return the entry of the `versions` return value for `resource`."""
    defaults: Obj = {
        "api_version": resource.api_version,
        "known": None,
        "type": None,
        "description": None,
        "nearest": [],
    }
    subject = f"{resource.kind} in {resource.api_version}"
    try:
        schema_field = find_field_schema(client, resource, field)
    except ApiError as error:
        return {**defaults, "msg": f"The schema of {subject} cannot be read: {error}"}
    return {
        **defaults,
        **(
            _describe_known_field(subject, schema_field)
            if isinstance(schema_field, KnownField)
            else _describe_missing_field(subject, schema_field)
        ),
    }


def _describe_known_field(subject: str, field: KnownField) -> Obj:
    return {
        "known": True,
        "type": field.type,
        "description": field.description,
        "required": field.required,
        "choices": list(field.choices),
        "fields": list(field.fields),
        "msg": f"{subject} has {field.path} ({field.type}).",
    }


def _describe_missing_field(subject: str, field: MissingField) -> Obj:
    names = get_close_matches(field.name, field.siblings, cutoff=0.3)
    message = f"{subject} has no field {field.name!r}{f' under {field.parent}' if field.parent else ''}."
    if field.free_form:
        message += " The cluster stores any field there without validation."
    return {
        "known": False,
        "free_form": field.free_form,
        "nearest": [f"{field.parent}.{name}".removeprefix(".") for name in names],
        "msg": message + format_name_suggestions(field.name, names),
    }


MODULE = Module(OPTIONS, run)
