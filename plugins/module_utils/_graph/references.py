"""Extracts an object's references to other objects, and trims it to the fields that contain them."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from .._objects import Obj, get_claim_names, get_name, get_namespace, get_nested, get_node_name
from .model import BOUND_TO, MOUNTS, OWNED_BY, RUNS_ON

if TYPE_CHECKING:
    from collections.abc import Iterator

GroupKind = tuple[str, str]

_METADATA_FIELDS = ("uid", "name", "namespace", "ownerReferences", "deletionTimestamp")
_SPEC_FIELD_BY_KIND = {
    "Service": "selector",
    "PodDisruptionBudget": "selector",
    "HorizontalPodAutoscaler": "scaleTargetRef",
    "PersistentVolumeClaim": "volumeName",
}
_GROUP_BY_KIND = {
    "Pod": "",
    "Service": "",
    "PersistentVolumeClaim": "",
    "PodDisruptionBudget": "policy",
    "HorizontalPodAutoscaler": "autoscaling",
}


class Reference(NamedTuple):
    """A reference to another object, such as an ownerReference or a pod's nodeName.

    Only an ownerReference has a `uid`. Its `namespace` is the dependent's, even if the owner is cluster-scoped.
    """

    relation: str
    api_version: str
    kind: str
    namespace: str
    name: str
    uid: str = ""


def parse_group_kind(api_version: str, kind: str) -> GroupKind:
    return api_version.rpartition("/")[0], kind


def get_builtin_kind(obj: Obj) -> str:
    """Return the kind of `obj` if it is a built-in kind whose spec defines edges, else "".

    The API group must match too, because custom resources reuse names: Knative also has a Service.
    """
    kind: str = obj["kind"]
    group = _GROUP_BY_KIND.get(kind)
    if group is None or ("apiVersion" in obj and obj["apiVersion"].rpartition("/")[0] != group):
        return ""
    return kind


def iter_references(obj: Obj) -> Iterator[Reference]:
    namespace, kind = get_namespace(obj), get_builtin_kind(obj)
    for owner in obj["metadata"].get("ownerReferences") or ():
        yield Reference(OWNED_BY, owner.get("apiVersion", ""), owner["kind"], namespace, owner["name"], owner["uid"])
    if kind == "Pod":
        if node := get_node_name(obj):
            yield Reference(RUNS_ON, "v1", "Node", "", node)
        volumes = get_nested(obj, "spec", "volumes", default=[])
        ephemeral = [f"{get_name(obj)}-{volume['name']}" for volume in volumes if "ephemeral" in volume]
        for claim in get_claim_names(obj) + ephemeral:
            yield Reference(MOUNTS, "v1", "PersistentVolumeClaim", namespace, claim)
    elif kind == "PersistentVolumeClaim" and (volume := get_nested(obj, "spec", "volumeName")):
        yield Reference(BOUND_TO, "v1", "PersistentVolume", "", volume)


def trim_for_graph(obj: Obj) -> Obj:
    """Return only the fields of `obj` that a graph needs. Annotations are dropped: they can contain Secret data."""
    metadata, spec, kind = obj["metadata"], obj.get("spec") or {}, get_builtin_kind(obj)
    trimmed_metadata = {key: metadata[key] for key in _METADATA_FIELDS if key in metadata}
    result = {"apiVersion": obj["apiVersion"], "kind": obj["kind"], "metadata": trimmed_metadata}
    if kind == "Pod":
        trimmed_metadata["labels"] = metadata.get("labels")
        volumes = [v for v in spec.get("volumes") or () if "persistentVolumeClaim" in v or "ephemeral" in v]
        result["spec"] = {"nodeName": spec.get("nodeName"), "volumes": volumes}
    elif kind:
        result["spec"] = {_SPEC_FIELD_BY_KIND[kind]: spec.get(_SPEC_FIELD_BY_KIND[kind])}
    return result
