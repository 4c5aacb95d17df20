"""Checks a pod's node selectors and tolerations against a node's labels and taints."""

from __future__ import annotations

from ..._objects import Obj, get_labels, get_name, get_nested
from ..._selectors import matches_requirement

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
CORDON_TAINT = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}


def tolerates(spec: Obj, taint: Obj) -> bool:
    return any(
        toleration.get("effect", "") in ("", taint["effect"])
        and toleration.get("key", "") in ("", taint["key"])
        and (toleration.get("operator", "Equal") != "Equal" or toleration.get("value", "") == taint.get("value", ""))
        for toleration in spec.get("tolerations", ())
    )


def matches_node_selector(node: Obj, selector: Obj | None) -> bool:
    """Return True if `node` meets every requirement of at least one term of the NodeSelector `selector`."""
    return not selector or any(
        term
        and all(matches_requirement(requirement, get_labels(node)) for requirement in term.get("matchExpressions", ()))
        and all(
            matches_requirement(requirement, {"metadata.name": get_name(node)})
            for requirement in term.get("matchFields", ())
        )
        for term in selector["nodeSelectorTerms"]
    )


def find_exclusion_reason(node: Obj, spec: Obj, ignored_taints: tuple[str, ...] = ()) -> str | None:
    """Return why a pod with `spec` cannot run on `node`, or None. `ignored_taints` lists taint keys to skip."""
    if not spec.get("nodeSelector", {}).items() <= get_labels(node).items():
        return "not matching its nodeSelector"
    if not matches_node_selector(node, get_nested(spec, "affinity", "nodeAffinity", REQUIRED)):
        return "not matching its nodeAffinity"
    for taint in get_nested(node, "spec", "taints", default=[]):
        if taint["effect"] != "PreferNoSchedule" and taint["key"] not in ignored_taints and not tolerates(spec, taint):
            return f"tainted {taint['key']}"
    return None
