"""Orders a cycle's nodes and groups them into batches."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from enum import Enum
from typing import TYPE_CHECKING

from .._clock import parse_timestamp
from .._objects import Obj, get_condition, get_labels, get_nested, is_cordoned, is_deleting
from .._state.records import NodeRecord, decode_record, has_own_cordon
from .node_budget import ControlPlaneFailures, check_node_budget, is_control_plane, is_unavailable
from .stages import get_unfinished_progress
from .window import RESUMED_GROUP, Constraints

if TYPE_CHECKING:
    from collections.abc import Collection, Mapping, Sequence

ZONE_LABEL = "topology.kubernetes.io/zone"
_SCALE_DOWN_TAINTS = ("ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted", "karpenter.sh/disruption")
_JOINING_SECONDS = 600


class Order(str, Enum):
    """Whether the control plane goes last, as is safest for patches, or first, as a version upgrade requires."""

    WORKERS_FIRST = "workers_first"
    CONTROL_PLANE_FIRST = "control_plane_first"


def sort_by_last_maintenance(nodes: Mapping[str, Obj], names: Sequence[str]) -> list[str]:
    return sorted(names, key=lambda name: (decode_record(NodeRecord, nodes[name]) or NodeRecord()).maintained_at or "")


def assign_groups(nodes: Mapping[str, Obj], names: Sequence[str], topology_key: str) -> dict[str, str]:
    """Return the group of each of `names`. Only nodes of the same group are out of service together."""

    def get_group(name: str) -> str:
        if is_control_plane(nodes[name]):
            return f"control plane {name}"
        is_resumed = get_unfinished_progress(nodes[name]).is_in_progress
        return RESUMED_GROUP if is_resumed else f"domain {get_labels(nodes[name]).get(topology_key)}"

    return {name: get_group(name) for name in names}


def build_batches(
    nodes: Mapping[str, Obj],
    pending: Sequence[str],
    limit: int,
    order: Order = Order.WORKERS_FIRST,
    control_plane_failures: Collection[str] = (),
    *,
    constraints: Constraints | None = None,
    topology_key: str = ZONE_LABEL,
    canary_slots: int | None = None,
) -> list[list[str]]:
    """Group `pending` into batches that meet `constraints`. The first `canary_slots` nodes share none with others.

    A batch stays within one failure domain, and each control-plane node is its own batch.
    Resumed nodes come first, in separate batches. Nodes that are already unavailable come next, because
    restoring them frees the node budget.
    """
    is_sole_plane = sum(map(is_control_plane, nodes.values())) == 1
    resumed = [name for name in pending if get_unfinished_progress(nodes[name]).is_in_progress]
    workers = [name for name in resumed if not is_control_plane(nodes[name])]
    planned = [*([name] for name in resumed if name not in workers), *([workers] if workers else [])]

    def rank(name: str) -> tuple[bool, ...]:
        is_plane, is_down = is_control_plane(nodes[name]), is_unavailable(nodes[name]) or name in control_plane_failures
        if order is Order.CONTROL_PLANE_FIRST:
            return not is_plane, not is_down
        return not is_down or (is_plane and is_sole_plane), is_plane

    chosen = set(pending)
    unavailable_count = sum(
        is_unavailable(node) and not (name in chosen and _will_return_to_service(node)) for name, node in nodes.items()
    )
    size = max(limit - unavailable_count, 1)
    ordered = sorted((name for name in pending if name not in resumed), key=rank)
    groups = assign_groups(nodes, ordered, topology_key)
    constraints = replace(constraints or Constraints(size), groups=groups)
    unassigned: dict[str, dict[str, None]] = defaultdict(dict)  # By group, an ordered set of nodes.
    for name in ordered:
        unassigned[groups[name]][name] = None
    canary_count = max((canary_slots or 0) - len(resumed), 0)
    for name in (name for name in ordered if name in unassigned[groups[name]]):
        batch: list[str] = []
        for candidate in unassigned[groups[name]]:
            if len(batch) == min(size, canary_count or size, constraints.max_nodes):
                break
            if not constraints.check_overlap(candidate, batch):
                batch.append(candidate)
        for member in batch:
            del unassigned[groups[name]][member]
        canary_count = max(canary_count - len(batch), 0)
        planned.append(batch)
    return planned


def split_batches(
    nodes: Mapping[str, Obj], batches: Sequence[Sequence[str]], constraints: Constraints
) -> list[list[str]]:
    """Return the queue of a sliding window. It must empty between failure domains, so each is done in one stretch."""
    first_indexes: dict[tuple[str | None, bool], int] = {}

    def get_sort_key(index: int) -> int:
        name = batches[index][0]
        first_index = first_indexes.setdefault((constraints.groups.get(name), is_unavailable(nodes[name])), index)
        return first_index if constraints.max_nodes > 1 else index

    return [[name] for index in sorted(range(len(batches)), key=get_sort_key) for name in batches[index]]


def check_schedule_feasible(
    nodes: Mapping[str, Obj],
    planned: Sequence[Sequence[str]],
    limit: int,
    control_plane_failures: ControlPlaneFailures,
    now: float,
) -> str:
    """Return the first node budget error of `planned`, assuming that each batch is restored and autoscaling ends."""
    relevant = {
        name: node
        for name, node in nodes.items()
        if is_control_plane(node) or (is_unavailable(node) and not _is_scaling(node, now))
    }
    control_plane_failures = dict(control_plane_failures)
    for batch in planned:
        is_resumed = get_unfinished_progress(nodes[batch[0]]).is_in_progress
        if not is_resumed and (
            error := check_node_budget(
                {**relevant, **{n: nodes[n] for n in batch}}, batch[:1], limit, control_plane_failures
            )
        ):
            return error
        for name in batch:
            control_plane_failures.pop(name, None)
            if _will_return_to_service(nodes[name]):
                relevant.pop(name, None)
    return ""


def _will_return_to_service(node: Obj) -> bool:
    """Return False if `node` has another actor's cordon, which stays and counts against the node budget."""
    return not is_cordoned(node) or has_own_cordon(node)


def _is_scaling(node: Obj, now: float) -> bool:
    """Whether the node is unavailable only because it is joining the cluster, or being removed from it."""
    if is_deleting(node) or any(t["key"] in _SCALE_DOWN_TAINTS for t in get_nested(node, "spec", "taints", default=[])):
        return True
    is_new = now - parse_timestamp(node["metadata"]["creationTimestamp"]) < _JOINING_SECONDS
    return is_new and not is_cordoned(node) and get_condition(node, "Ready").get("status") != "Unknown"
