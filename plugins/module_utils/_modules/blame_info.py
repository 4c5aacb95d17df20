"""The blame_info module: reports the field managers of objects in a cluster or in a file."""

from __future__ import annotations

from datetime import datetime, timezone
from pathlib import Path
from typing import TYPE_CHECKING

from .._blame.annotated_yaml import TIME_FORMATS
from .._blame.attribution import MAX_DEPTH_MESSAGE
from .._blame.file_parser import MAX_FILE_BYTES, parse_objects
from .._blame.result import MANAGED_FIELDS_HINT, build_blame_result
from .._errors import MaintenanceError, format_name_suggestions
from .._kube.discovery import discover_resources
from .._kube.errors import ApiError
from .._memory import disable_gc
from .._objects import Obj, get_name, get_nested
from .._output import build_result
from .module import Module, connect

if TYPE_CHECKING:
    from .._context import Context
    from .._kube.client import Client
    from .._kube.resources import Resource

_CLUSTER_QUERY_OPTIONS = ("api_version", "kind", "namespace", "name", "label_selectors")
OPTIONS: Obj = {
    "api_version": {"type": "str"},
    "kind": {"type": "str"},
    "namespace": {"type": "str"},
    "name": {"type": "str"},
    "label_selectors": {"type": "list", "elements": "str"},
    "src": {"type": "path"},
    "dest": {"type": "path"},
    # YAML parses an unquoted `off` as false, and Ansible maps that back to the choice "off".
    "times": {"type": "str", "choices": list(TIME_FORMATS), "default": "relative"},
}


def run(params: Obj, context: Context) -> Obj:
    src, dest, times = params["src"], params["dest"], params["times"]
    if src and dest and Path(src).resolve() == Path(dest).resolve():
        raise MaintenanceError(f"dest={dest} is the same file as src and would overwrite it. Set dest to another path.")
    if src:
        objects = _blame_file(src, times)
    elif params["kind"]:
        objects = _blame_objects(_fetch_objects(connect(params, context), params), times)
    else:
        raise MaintenanceError("Set kind to read from a cluster, or src to read a saved file.")
    is_text_output = dest and not dest.lower().endswith(".json")
    content = "---\n".join(obj["text"] for obj in objects) if is_text_output else None
    return build_result({"objects": objects}, {"count": len(objects)}, dest, context.check_mode, content)


def _blame_objects(objects: list[Obj], times: str) -> list[Obj]:
    now = datetime.now(timezone.utc)
    return [build_blame_result(obj, times=times, now=now) for obj in objects]


def _blame_file(src: str, times: str) -> list[Obj]:
    try:
        with Path(src).open("rb") as file, disable_gc():
            objects = parse_objects(file.read(MAX_FILE_BYTES + 1))
        if objects and not any(get_nested(obj, "metadata", "managedFields") for obj in objects):
            raise MaintenanceError(f"it has no managedFields. {MANAGED_FIELDS_HINT}")
        return _blame_objects(objects, times)
    except OSError as error:
        raise MaintenanceError(f"Cannot read {Path(src).absolute()}: {error.strerror}.") from None
    except RecursionError:
        raise MaintenanceError(f"Cannot blame {src}: {MAX_DEPTH_MESSAGE}") from None
    except MaintenanceError as failure:
        raise MaintenanceError(f"Cannot blame {src}: {failure}") from None


def _fetch_objects(client: Client, params: Obj) -> list[Obj]:
    resource = discover_resources(client).resolve(params["kind"], params["api_version"])
    if not {"get", "list"} & set(resource.verbs):
        raise MaintenanceError(f"The cluster does not store objects of kind {resource.kind}, so they have no owners.")
    namespace = (params["namespace"] or "").strip() if resource.namespaced else ""
    if params["name"] is None:
        return client.list(resource, namespace, labels=",".join(params["label_selectors"] or ())).items
    name = params["name"].strip()
    if not name:
        raise MaintenanceError("name is empty. Omit it to blame every object of the kind.")
    if resource.namespaced and not namespace:
        objects = client.list(resource, fields=f"metadata.name={name}").items
    else:
        objects = list(filter(None, [client.find(resource, name, namespace)]))
    if not objects:
        namespace_text = f" in the namespace {namespace}" if namespace else ""
        suggestion = _suggest_names(client, resource, namespace, name)
        raise MaintenanceError(f"There is no {resource.kind} {name!r}{namespace_text}.{suggestion}")
    return objects


def _suggest_names(client: Client, resource: Resource, namespace: str, name: str) -> str:
    try:
        listing = client.list(resource, namespace, metadata_only=True, transform=_trim_to_name, retry=False)
    except ApiError:  # RBAC may allow `get` but not `list`.
        return ""
    return format_name_suggestions(name, {get_name(obj) for obj in listing.items})


def _trim_to_name(obj: Obj) -> Obj:
    return {"metadata": {"name": get_name(obj)}}


MODULE = Module(
    OPTIONS,
    run,
    {"mutually_exclusive": [("name", "label_selectors"), *(("src", option) for option in _CLUSTER_QUERY_OPTIONS)]},
)
