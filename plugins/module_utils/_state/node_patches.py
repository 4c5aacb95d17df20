"""Builds our patches to a Node. Each patch includes its own record, and preserves fields that others have set."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from .._cluster.balancer_targets import EXCLUSION_LABEL, is_excluded
from .._cluster.trim import trim_object
from .._errors import MaintenanceError
from .._kube.client import map_in_parallel
from .._objects import Obj, get_annotations, get_labels, get_name, get_nested, is_cordoned
from .node_conditions import publish_conditions
from .records import (
    DRAIN_TAINT,
    KARPENTER_LABELS,
    OWN_TAINT_KEYS,
    RECORD_ANNOTATION,
    SOFT_TAINT,
    NodeRecord,
    decode_record,
    encode_record,
    has_own_cordon,
)

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

    from .._kube.client import Client

    # Returns the merge patch for a Node, or None if the Node needs no change.
    NodeChange = Callable[[Obj], Obj | None]

_NO_SCALE_DOWN_ANNOTATIONS = {
    "cluster-autoscaler.kubernetes.io/scale-down-disabled": "true",
    "karpenter.sh/do-not-disrupt": "true",
}


@dataclass(frozen=True)
class NodeState:
    """The current or desired state of the fields that we manage on a Node."""

    taint: Obj | None = None
    cordon: bool = False
    no_scale_down: bool = False  # Stops an autoscaler from deleting the drained node as unneeded.
    excluded_at: float | None = None  # When the node was excluded from external load balancers.
    drained: bool = False
    progress: Obj | None = None
    maintained_at: str | None = None
    duration_seconds: int | None = None  # Of the last maintenance.


def get_node_state(node: Obj) -> NodeState:
    """Return the state that we have set on `node`, without the changes that someone has since reverted."""
    record = decode_record(NodeRecord, node) or NodeRecord()
    taints = get_nested(node, "spec", "taints", default=[])
    return NodeState(
        taint=next((taint for taint in taints if taint["key"] in OWN_TAINT_KEYS), None),
        cordon=has_own_cordon(trim_object(node)),
        no_scale_down=bool(record.annotations),
        excluded_at=(record.excluded_at or 0) if record.labels and is_excluded(node) else None,
        drained=record.drained and is_cordoned(node),
        progress=record.progress,
        maintained_at=record.maintained_at,
        duration_seconds=record.duration_seconds,
    )


def get_exclusion_time(node: Obj) -> float | None:
    """Return when `node` was excluded from load balancers: 0 if we did not set the label, None if not excluded."""
    return (get_node_state(node).excluded_at or 0) if is_excluded(node) else None


def get_included_at(node: Obj) -> float:
    """Return when we last removed the exclusion label from `node`, or 0 if we never did or it is excluded again."""
    return 0 if is_excluded(node) else (decode_record(NodeRecord, node) or NodeRecord()).included_at or 0


def _compute_overlay(
    current: dict[str, str], originals: Obj, overlay: dict[str, str], *, is_desired: bool
) -> tuple[Obj, Obj]:
    """Return the patch that applies `overlay` to `current`, and the original values to store in the record.

    If `is_desired` is False, the patch restores `originals` for the keys that still have our value.
    """
    if not is_desired:
        return {
            key: original for key, original in originals.items() if key in overlay and current.get(key) == overlay[key]
        }, {}
    missing = {key: value for key, value in overlay.items() if current.get(key) != value}
    return missing, {**originals, **{key: current.get(key) for key in missing}}


def _build_patch(node: Obj, desired: NodeState) -> Obj | None:
    record, current = decode_record(NodeRecord, node) or NodeRecord(), get_node_state(node)
    spec: Obj = {}
    if get_nested(current.taint, "key") != get_nested(desired.taint, "key"):
        other_taints = [
            taint for taint in get_nested(node, "spec", "taints", default=[]) if taint["key"] not in OWN_TAINT_KEYS
        ]
        spec["taints"] = [*other_taints, *filter(None, [desired.taint])]
    should_cordon = desired.cordon and (current.cordon or not is_cordoned(node))
    if should_cordon != current.cordon:
        spec["unschedulable"] = should_cordon or None
    should_exclude = desired.excluded_at is not None and (current.excluded_at is not None or not is_excluded(node))
    annotations, original_annotations = _compute_overlay(
        get_annotations(node), record.annotations, _NO_SCALE_DOWN_ANNOTATIONS, is_desired=desired.no_scale_down
    )
    labels, original_labels = _compute_overlay(
        get_labels(node), record.labels, {EXCLUSION_LABEL: "true"}, is_desired=should_exclude
    )
    excluded_at = desired.excluded_at if should_exclude else None
    new_record = NodeRecord(
        should_cordon,
        False,
        original_annotations,
        original_labels,
        excluded_at,
        desired.progress,
        desired.maintained_at,
    )
    new_record = replace(
        new_record,
        drained=desired.drained and new_record.has_changes,
        duration_seconds=desired.duration_seconds,
        included_at=None if should_exclude else record.included_at,
    )
    if (
        not (spec or annotations or labels)
        and new_record == record
        and (new_record != NodeRecord() or RECORD_ANNOTATION not in get_annotations(node))
    ):
        return None
    annotations[RECORD_ANNOTATION] = None if new_record == NodeRecord() else encode_record(new_record)
    return {"metadata": {"annotations": annotations, "labels": labels}, "spec": spec}


def set_state(**changes: Any) -> NodeChange:
    """Return a NodeChange that sets the NodeState fields in `changes` and preserves the others."""
    return lambda node: _build_patch(node, replace(get_node_state(node), **changes))


IN_SERVICE: Obj = {"taint": None, "cordon": False, "no_scale_down": False, "excluded_at": None, "drained": False}
add_drain_taint = set_state(taint=DRAIN_TAINT, no_scale_down=True)
cordon = set_state(cordon=True)
# The cordon replaces the drain taint, because DaemonSet pods tolerate the cordon but not the taint.
mark_drained = set_state(taint=None, drained=True)
return_to_service = set_state(**IN_SERVICE)
restore = set_state(**IN_SERVICE, progress=None)


def exclude_from_load_balancers(cluster_time: Callable[[], float]) -> NodeChange:
    return lambda node: None if is_excluded(node) else set_state(excluded_at=_get_timestamp(cluster_time))(node)


def _get_timestamp(cluster_time: Callable[[], float]) -> float:
    """Return `cluster_time()` plus its maximum lag of 1 s, so that no delay measured from it ends early."""
    return round(cluster_time() + 1, 1)


def record_inclusion(change: NodeChange, cluster_time: Callable[[], float]) -> NodeChange:
    """Wrap `change` so that it also records `included_at` when it removes our exclusion label."""

    def build_patch(node: Obj) -> Obj | None:
        patch = change(node)
        if patch and EXCLUSION_LABEL in get_nested(patch, "metadata", "labels", default={}) and is_excluded(node):
            record = decode_record(NodeRecord, {"kind": "Node", **patch}) or NodeRecord()
            patch["metadata"]["annotations"][RECORD_ANNOTATION] = encode_record(
                replace(record, included_at=_get_timestamp(cluster_time))
            )
        return patch

    return build_patch


def add_placement_taint(node: Obj) -> Obj | None:
    """Add only the drain taint to `node`, which is not being drained."""
    return set_state(taint=DRAIN_TAINT)(node)


def remove_placement_taint(node: Obj) -> Obj | None:
    return None if get_node_state(node).no_scale_down else set_state(taint=None)(node)


def _choose_soft_taint(node: Obj) -> Obj | None:
    """Return the soft taint, or None if Karpenter manages `node`.

    Karpenter treats PreferNoSchedule as NoSchedule, and would launch nodes for pods that fit on this one.
    """
    return SOFT_TAINT if get_labels(node).keys().isdisjoint(KARPENTER_LABELS) else None


def add_soft_taint(node: Obj) -> Obj | None:
    """Add the soft taint to `node`, so that the scheduler prefers other nodes."""
    return None if get_node_state(node).taint else set_state(taint=_choose_soft_taint(node))(node)


def remove_soft_taint(node: Obj) -> Obj | None:
    state = get_node_state(node)
    return (
        set_state(taint=None)(node)
        if get_nested(state.taint, "key") == SOFT_TAINT["key"] and not state.no_scale_down
        else None
    )


def downgrade_drain_taint(node: Obj) -> Obj | None:
    """Replace the drain taint on `node` with the soft taint, so that DaemonSet rollouts can replace their pods."""
    return set_state(taint=_choose_soft_taint(node))(node)


def roll_back_drain(node: Obj) -> Obj | None:
    """Revert an incomplete drain of `node`. The cordon of an earlier, completed drain is kept."""
    return (set_state(taint=None) if get_node_state(node).drained else return_to_service)(node)


def format_rollback(before: Obj, after: Obj) -> str:
    """Return a progress line that names what a rollback removed between `before` and `after`."""
    old_spec, new_spec = before.get("spec") or {}, after.get("spec") or {}
    kept_keys = {taint["key"] for taint in new_spec.get("taints") or []}
    old_keys = {taint["key"] for taint in old_spec.get("taints") or []}
    removed = ["the drain taint"] if DRAIN_TAINT["key"] in old_keys - kept_keys else []
    if old_spec.get("unschedulable") and not new_spec.get("unschedulable"):
        removed.append("the cordon")
    return f"rolled back {get_name(after)}" + (f": removed {' and '.join(removed)}" if removed else "")


def patch_nodes(client: Client, nodes: Iterable[Obj], change: NodeChange, *, must_exist: bool = True) -> list[Obj]:
    """Apply `change` to each of `nodes`, and return those that still exist."""

    def patch_node(node: Obj) -> Obj | None:
        patched_node = client.update(node, record_inclusion(change, client.get_cluster_time))
        if patched_node is None and must_exist:
            raise MaintenanceError(f"The node {get_name(node)} was deleted.")
        return patched_node and trim_object(publish_conditions(client, patched_node))

    return [node for node in map_in_parallel(patch_node, nodes) if node]
