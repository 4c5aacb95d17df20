"""Reads the graph of a cluster, a namespace, a node or one object, listing only what that scope needs."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..._errors import MaintenanceError, format_name_suggestions
from ..._objects import get_name, get_namespace, get_uid
from ..._text import format_truncated_list
from ..traversal import extract_reachable_subgraph, find_ownership_component
from .graph_reader import NODE, POD, SELECTING_KINDS, GraphReader, ListRequest, format_field_selector

if TYPE_CHECKING:
    from ..model import Graph
    from ..references import GroupKind

_NAMESPACE = ("", "Namespace")


def read_cluster_graph(reader: GraphReader) -> Graph:
    reader.list_objects(ListRequest(kind) for kind in reader.kinds)
    return reader.resolve_graph()


def read_namespace_graph(reader: GraphReader, namespace: str) -> Graph:
    objects = reader.list_objects(
        ListRequest(kind, namespace) for kind, resource in reader.kinds.items() if resource.namespaced
    )
    if not objects and not reader.list_objects(
        [ListRequest(_NAMESPACE, "", format_field_selector("metadata.name", namespace))]
    ):
        _raise_if_not_found(reader, _NAMESPACE, "", namespace)
    return extract_reachable_subgraph(reader.resolve_graph(), map(get_uid, objects))


def read_node_graph(reader: GraphReader, node: str, namespace: str) -> Graph:
    objects = reader.list_objects(
        [
            ListRequest(POD, namespace, format_field_selector("spec.nodeName", node)),
            ListRequest(NODE, "", format_field_selector("metadata.name", node)),
        ]
    )
    if not objects:
        _raise_if_not_found(reader, NODE, "", node)
    namespaces = {get_namespace(obj) for obj in objects} - {""}
    selector_kinds = [kind for kind, relation in SELECTING_KINDS.items() if relation in reader.relations]
    reader.list_objects(ListRequest(kind, namespace) for kind in selector_kinds for namespace in namespaces)
    return extract_reachable_subgraph(reader.resolve_graph(), map(get_uid, objects))


def read_object_graph(reader: GraphReader, kind: GroupKind, namespace: str, name: str) -> Graph:
    if kind not in reader.kinds:
        raise MaintenanceError(
            f"{kind[1]} is in exclude_kinds, or is a kind that the garbage collector does not track."
        )
    namespace = namespace if reader.kinds[kind].namespaced else ""
    objects = reader.list_objects([ListRequest(kind, namespace, format_field_selector("metadata.name", name))])
    if not objects:
        _raise_if_not_found(reader, kind, namespace, name)
        raise MaintenanceError(f"Cannot read {kind[1]} {name!r}: {reader.gaps[-1]['reason']}")
    if len(objects) > 1:
        raise MaintenanceError(
            f"There is a {kind[1]} {name!r} in each of "
            f"{format_truncated_list(map(get_namespace, objects))}. Set namespace."
        )
    return read_uid_graph(reader, get_uid(objects[0]), get_namespace(objects[0]))


def read_uid_graph(reader: GraphReader, uid: str, namespace: str) -> Graph:
    graph = read_namespace_graph(reader, namespace) if namespace else read_cluster_graph(reader)
    if uid not in graph.vertices:
        namespace_text = f" in the namespace {namespace}" if namespace else ""
        unread_kinds = format_truncated_list(gap["kind"] or gap["api_version"] for gap in reader.gaps)
        raise MaintenanceError(
            f"No object{namespace_text} has the UID {uid!r}."
            + (f" Could not read: {unread_kinds}." if unread_kinds else "")
        )
    members = find_ownership_component(graph, uid)
    # A cluster-scoped owner may have dependents in any namespace.
    if namespace and any(not graph.vertices[member].namespace for member in members):
        return read_uid_graph(reader, uid, "")
    return extract_reachable_subgraph(graph, members)


def _raise_if_not_found(reader: GraphReader, kind: GroupKind, namespace: str, name: str) -> None:
    """Raise a not-found error for `name`, unless `kind` could not be read, in which case the object may exist."""
    if kind in reader.kinds and all(gap["kind"] != kind[1] for gap in reader.gaps):
        namespace_text = f" in the namespace {namespace}" if namespace else ""
        reader.max_objects = None
        existing_names = map(get_name, reader.list_objects([ListRequest(kind, namespace)]))
        raise MaintenanceError(
            f"There is no {kind[1]} {name!r}{namespace_text}.{format_name_suggestions(name, existing_names)}"
        )
