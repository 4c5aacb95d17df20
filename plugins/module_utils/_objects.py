"""Accessors for Kubernetes objects represented as JSON dicts."""

from __future__ import annotations

from typing import Any

from ._clock import parse_timestamp

Obj = dict[str, Any]
# The reason on the Ready condition of a pod that the drain has deregistered from its Services.
DEREGISTERED_REASON = "GracefulDrainWithdrawn"


def get_nested(obj: Any, *path: str, default: Any = None) -> Any:
    for key in path:
        obj = obj.get(key) if isinstance(obj, dict) else None
        if obj is None:
            return default
    return obj


def get_name(obj: Obj) -> str:
    return str(obj["metadata"]["name"])


def get_namespace(obj: Obj) -> str:
    return str(obj["metadata"].get("namespace", ""))


def get_uid(obj: Obj) -> str:
    return str(obj["metadata"]["uid"])


def get_resource_version(obj: Obj) -> int:
    return int(obj["metadata"].get("resourceVersion", 0))


def get_full_name(obj: Obj) -> str:
    """Return `namespace/name`, or only the name if `obj` is cluster-scoped."""
    return f"{get_namespace(obj)}/{get_name(obj)}".removeprefix("/")


def get_labels(obj: Obj) -> dict[str, str]:
    return obj["metadata"].get("labels") or {}


def get_annotations(obj: Obj) -> dict[str, str]:
    return obj["metadata"].get("annotations") or {}


def get_controller_ref(obj: Obj) -> Obj | None:
    """Return the owner reference of `obj` that has `controller: true`, if any."""
    references: list[Obj] = obj["metadata"].get("ownerReferences") or []
    for reference in references:  # Faster than a generator, and this is a hot path.
        if reference.get("controller"):
            return reference
    return None


def get_condition(obj: Obj, condition_type: str) -> Obj:
    conditions: list[Obj] = (obj.get("status") or {}).get("conditions") or []
    for condition in conditions:
        if condition["type"] == condition_type:
            return condition
    return {}


def is_deleting(obj: Obj) -> bool:
    return "deletionTimestamp" in obj["metadata"]


def is_ready(obj: Obj) -> bool:
    """Return whether the pod or node is Ready and is not being deleted."""
    return get_condition(obj, "Ready").get("status") == "True" and not is_deleting(obj)


def is_deregistered(pod: Obj) -> bool:
    return get_condition(pod, "Ready").get("reason") == DEREGISTERED_REASON and not is_deleting(pod)


def is_healthy(pod: Obj) -> bool:
    """Return whether `pod` is Ready, or is NotReady only because the drain deregistered it."""
    ready = get_condition(pod, "Ready")
    return (ready.get("status") == "True" or ready.get("reason") == DEREGISTERED_REASON) and not is_deleting(pod)


def is_static(pod: Obj) -> bool:
    """Return whether `pod` is the mirror pod of a static pod."""
    return "kubernetes.io/config.mirror" in get_annotations(pod)


def get_last_write_time(obj: Obj) -> float:
    """Return when `obj` last changed. The API server sets this time, so client clock skew does not affect it."""
    times = [entry["time"] for entry in obj["metadata"].get("managedFields") or () if "time" in entry]
    return parse_timestamp(max(times, default=obj["metadata"]["creationTimestamp"]))


def get_boot_id(node: Obj) -> str:
    return str(get_nested(node, "status", "nodeInfo", "bootID", default=""))


def is_finished(pod: Obj) -> bool:
    return get_nested(pod, "status", "phase") in ("Succeeded", "Failed")


def is_cordoned(node: Obj) -> bool:
    return bool(get_nested(node, "spec", "unschedulable"))


def get_node_name(pod: Obj) -> str:
    return str(pod.get("spec", {}).get("nodeName") or "")


def get_claim_names(pod: Obj) -> list[str]:
    """Return the names of the PersistentVolumeClaims of `pod`, excluding ephemeral volumes."""
    volumes = get_nested(pod, "spec", "volumes", default=[])
    return [volume["persistentVolumeClaim"]["claimName"] for volume in volumes if "persistentVolumeClaim" in volume]


def get_priority(pod: Obj) -> int:
    return int(pod["spec"].get("priority", 0))
