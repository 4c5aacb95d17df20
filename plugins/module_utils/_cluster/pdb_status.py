"""Interprets the spec and status of a PodDisruptionBudget."""

from __future__ import annotations

from .._objects import Obj, get_condition, get_controller_ref, get_full_name, get_labels, get_nested
from .rollout import resolve_int_or_percent
from .workload import is_custom

KIND = "PodDisruptionBudget"


def get_limit_field(pdb: Obj) -> str:
    return "maxUnavailable" if "maxUnavailable" in pdb["spec"] else "minAvailable"


def describe_pdb(pdb: Obj) -> str:
    key = get_limit_field(pdb)
    limit = f"{key}: {pdb['spec'][key]}" if key in pdb["spec"] else "no limit set"
    return f"PDB {get_full_name(pdb)} ({limit})"


def is_current(pdb: Obj) -> bool:
    return bool(get_nested(pdb, "status", "observedGeneration", default=0) >= pdb["metadata"].get("generation", 0))


def get_sync_failure(pdb: Obj) -> str:
    condition = get_condition(pdb, "DisruptionAllowed")
    return str(condition.get("message", "")) if condition.get("reason") == "SyncFailed" else ""


def has_absolute_min_available(pdb: Obj) -> bool:
    """Return True if minAvailable is an integer, the only limit that needs no scale subresource."""
    return isinstance(pdb["spec"].get("minAvailable"), int)


def find_defect(pdb: Obj) -> str:
    """Return why `pdb` allows no eviction regardless of how many pods are healthy, or "" if it is valid."""
    if failure := get_sync_failure(pdb):
        return failure
    if get_limit_field(pdb) not in pdb["spec"]:
        return "it has neither minAvailable nor maxUnavailable"
    status = pdb.get("status", {})
    if is_current(pdb) and status.get("currentHealthy") and not status.get("expectedPods"):
        return "its pods have no controller with a scale subresource"
    return ""


def compute_headroom(pdb: Obj, *, current_count: int, steady_count: int) -> int:
    """Return how many evictions `pdb` allows when every pod is healthy.

    At 0, a surge pod makes one eviction possible. Below 0, a surge pod is not enough.

    expectedPods includes finished and terminating pods. To correct for them, `current_count` is the number of the
    workload's pods that `pdb` counts now, and `steady_count` is the number that it counts in the steady state.
    """
    if find_defect(pdb):
        return -1
    expected_count: int = get_nested(pdb, "status", "expectedPods", default=0)
    expected_count = (
        max(expected_count - current_count, 0) + steady_count
        if has_absolute_min_available(pdb)
        else max(expected_count, steady_count)
    )
    limit = resolve_int_or_percent(pdb["spec"][get_limit_field(pdb)], expected_count, round_up=True)
    return limit if get_limit_field(pdb) == "maxUnavailable" else expected_count - limit


def get_disruptions_allowed(pdb: Obj) -> int:
    return int(get_nested(pdb, "status", "disruptionsAllowed", default=0)) if is_current(pdb) else 0


def allows_unready_eviction(pdb: Obj) -> bool:
    healthy_count = get_nested(pdb, "status", "currentHealthy", default=0)
    desired_count = get_nested(pdb, "status", "desiredHealthy", default=0)
    always_allows = pdb["spec"].get("unhealthyPodEvictionPolicy") == "AlwaysAllow"
    return always_allows or healthy_count >= desired_count > 0 or get_disruptions_allowed(pdb) > 0


def is_exempt(pod: Obj) -> bool:
    """Return True if `pod` is not running, so that the Eviction API ignores its PDBs."""
    return get_nested(pod, "status", "phase") in ("Pending", "Succeeded", "Failed")


def find_managing_operator(pdb: Obj, pod: Obj) -> str:
    """Return the kind and name of the custom resource whose operator manages `pdb`, or "" if there is none.

    Operators relax or delete their PDBs when a node is cordoned. Some set no ownerReferences on them, so `pdb` also
    counts as managed if a custom resource controls `pod`. Zalando's postgres-operator sets no ownerReferences on
    its StatefulSets either, and is recognised by the default labels of its PDBs.
    """
    labels = get_labels(pdb)
    if labels.get("application") == "spilo" and "cluster-name" in labels:
        return f"postgresql {labels['cluster-name']}"
    owners = [*(pdb["metadata"].get("ownerReferences") or ()), get_controller_ref(pod)]
    return next((f"{owner['kind']} {owner['name']}" for owner in owners if owner and is_custom(owner)), "")
