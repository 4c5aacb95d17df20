"""Builds a graph from Kubernetes objects."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .._objects import Obj, get_name, get_namespace, get_nested, get_uid, is_deleting
from .._selectors import SelectorIndex
from .model import PROTECTED_BY, RELATIONS, SCALED_BY, SERVED_BY, Edge, Graph, Vertex
from .references import GroupKind, Reference, get_builtin_kind, iter_references, parse_group_kind

if TYPE_CHECKING:
    from collections.abc import Collection, Container, Iterable, Iterator

_RELATION_BY_SELECTOR_KIND = {"Service": SERVED_BY, "PodDisruptionBudget": PROTECTED_BY}


def build_graph(
    objects: Iterable[Obj],
    relations: Collection[str] = RELATIONS,
    *,
    unread: Container[GroupKind] = (),
    cluster_scoped: Container[GroupKind] = (("", "Node"),),
) -> Graph:
    """Return the graph of `objects`, with the edges whose type is in `relations`.

    A referenced object that is not in `objects` gets a vertex with missing=True, or with missing=None if its kind is in
    `unread`.
    """
    by_uid = {get_uid(obj): obj for obj in objects}
    vertices = {uid: _build_vertex(obj) for uid, obj in by_uid.items()}
    by_name = {
        (parse_group_kind(vertex.api_version, vertex.kind), vertex.namespace, vertex.name): uid
        for uid, vertex in vertices.items()
    }

    def resolve_target(reference: Reference) -> str:
        if reference.uid in vertices:
            return reference.uid
        kind = parse_group_kind(reference.api_version, reference.kind)
        namespace = "" if kind in cluster_scoped else reference.namespace
        placeholder_uid = f"{reference.kind}/{namespace}/{reference.name}"
        uid = reference.uid or by_name.get((kind, namespace, reference.name), placeholder_uid)
        if uid not in vertices:
            missing = None if kind in unread else True
            vertices[uid] = Vertex(reference.kind, namespace, reference.name, uid, reference.api_version, missing)
        return uid

    edges = {
        Edge(uid, resolve_target(reference), reference.relation)
        for uid, obj in by_uid.items()
        for reference in iter_references(obj)
        if reference.relation in relations
    }
    edges.update(_iter_selector_edges(by_uid.values(), relations))
    if SCALED_BY in relations:
        edges.update(_iter_autoscaler_edges(by_uid.values(), vertices.values()))
    sorted_vertices = sorted(
        vertices.values(), key=lambda vertex: (vertex.namespace, vertex.kind, vertex.name, vertex.uid)
    )
    return Graph({vertex.uid: vertex for vertex in sorted_vertices}, sorted(edges))


def _build_vertex(obj: Obj) -> Vertex:
    return Vertex(
        obj["kind"], get_namespace(obj), get_name(obj), get_uid(obj), obj.get("apiVersion", ""), False, is_deleting(obj)
    )


def _iter_selector_edges(objects: Collection[Obj], relations: Container[str]) -> Iterator[Edge]:
    index = SelectorIndex(obj for obj in objects if _RELATION_BY_SELECTOR_KIND.get(get_builtin_kind(obj)) in relations)
    for pod in objects:
        if get_builtin_kind(pod) == "Pod":
            for selector_object in index.find_selecting(pod):
                yield Edge(get_uid(pod), get_uid(selector_object), _RELATION_BY_SELECTOR_KIND[selector_object["kind"]])


def _iter_autoscaler_edges(objects: Iterable[Obj], vertices: Iterable[Vertex]) -> Iterator[Edge]:
    # The group is ignored: a scaleTargetRef with apiVersion extensions/v1beta1, or none, still matches the Deployment.
    workloads = {(vertex.kind, vertex.namespace, vertex.name): vertex.uid for vertex in vertices if not vertex.missing}
    for obj in objects:
        if get_builtin_kind(obj) == "HorizontalPodAutoscaler":
            target = get_nested(obj, "spec", "scaleTargetRef", default={})
            if uid := workloads.get((target.get("kind"), get_namespace(obj), target.get("name"))):
                yield Edge(uid, get_uid(obj), SCALED_BY)
