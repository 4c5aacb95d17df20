"""Checks whether a StatefulSet with unavailable pods can lose another. The planner and the drain share this check."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from .._objects import Obj, get_name, get_nested, get_node_name, get_uid, is_deleting, is_healthy, is_ready
from .._text import format_truncated_list
from .pod_status import find_pod_problem, is_broken, is_persistently_unready

if TYPE_CHECKING:
    from collections.abc import Collection, Iterable

    from .snapshot import Snapshot
    from .workload import Workload

_MAX_NAMED_MEMBERS = 3


@dataclass(frozen=True)
class QuorumRisk:
    """Why a pod of a StatefulSet must not be evicted now."""

    reason: str  # Names the unavailable members.
    member_names: frozenset[str]
    loses_majority: bool  # If False, a majority stays Ready, but the controller would not recreate the pod.
    is_persistent: bool  # If False, the risk ends when the starting members become Ready.


@dataclass(frozen=True)
class _UnavailableMember:
    name: str
    state: str
    is_persistent: bool
    blocks_recreation: bool


def find_quorum_risk(
    snapshot: Snapshot,
    workload: Workload,
    pod: Obj,
    stopping_uids: Collection[str] = (),
    evicted_names: Collection[str] = (),
) -> QuorumRisk | None:
    """Return the risk of evicting the Ready `pod`, or None. A StatefulSet with every member Ready has none.

    Pods in `stopping_uids` count as unavailable even if they are Ready. `evicted_names` are the members that this
    drain evicts. Unless their replacements are failing, they only delay the recreation of `pod` and do not block it.
    """
    stateful_set = workload.get_latest(snapshot) if workload.kind == "StatefulSet" else None
    names = _list_member_names(stateful_set) if stateful_set else []
    if stateful_set is None or get_name(pod) not in names:
        return None
    is_ordered = stateful_set["spec"].get("podManagementPolicy") != "Parallel"
    pods = {get_name(member): member for member in workload.list_all_pods(snapshot)}
    unavailable: list[_UnavailableMember] = []
    for name in names:
        member = pods.get(name)
        if name == get_name(pod):
            continue
        if member is None:
            # The controller creates a pod at once, unless it waits for a lower ordinal or the creation is rejected.
            is_queued = is_ordered and bool(unavailable) and not any(lower.is_persistent for lower in unavailable)
            state, is_persistent = "does not exist", not is_queued
        elif get_uid(member) in stopping_uids:
            state, is_persistent = "is evicted too", True
        else:
            state, is_persistent = _get_member_state(snapshot, member)
        if state:
            is_returning = name in evicted_names and not (member and is_broken(member))
            blocks_recreation = is_ordered and not is_returning and names.index(name) < names.index(get_name(pod))
            unavailable.append(_UnavailableMember(name, state, is_persistent, blocks_recreation))
    persistent = [member for member in unavailable if member.is_persistent]
    return _evaluate_members(pod, len(names), persistent) or _evaluate_members(pod, len(names), unavailable)


def select_majority(snapshot: Snapshot, workload: Workload, candidates: Iterable[Obj]) -> list[Obj]:
    """Return the first available members among `candidates`, up to a majority. Only a StatefulSet has members."""
    stateful_set = workload.get_latest(snapshot) if workload.kind == "StatefulSet" else None
    names = set(_list_member_names(stateful_set) if stateful_set else ())
    members = [pod for pod in candidates if get_name(pod) in names and not _get_member_state(snapshot, pod)[0]]
    return members[: compute_majority(len(names))]


def compute_majority(replicas: int) -> int:
    return replicas // 2 + 1


def _list_member_names(stateful_set: Obj) -> list[str]:
    """Return the pod names in ordinal order. A pod outside this range is being scaled down and is not a member."""
    start = get_nested(stateful_set, "spec", "ordinals", "start", default=0)
    return [f"{get_name(stateful_set)}-{start + index}" for index in range(stateful_set["spec"]["replicas"])]


def _get_member_state(snapshot: Snapshot, pod: Obj) -> tuple[str, bool]:
    """Return why `pod` is unavailable ("" if it is available), and whether that state is persistent."""
    node = snapshot.get_node(get_node_name(pod))
    if node and not is_ready(node):
        return f"is on {get_node_name(pod)}, which is not Ready", True
    if get_node_name(pod) in snapshot.stale_heartbeat_nodes:
        return f"is on {get_node_name(pod)}, whose heartbeat is stale", True
    if is_deleting(pod):
        return "is terminating", False
    if is_healthy(pod):
        return "", False
    problem = find_pod_problem(pod)
    return problem.text if problem else "is not Ready", is_persistently_unready(snapshot, pod)


def _evaluate_members(pod: Obj, replicas: int, unavailable: list[_UnavailableMember]) -> QuorumRisk | None:
    ready_count, majority = replicas - len(unavailable) - 1, compute_majority(replicas)
    loses_majority = ready_count < majority
    causes = unavailable if loses_majority else [member for member in unavailable if member.blocks_recreation]
    if not causes:
        return None
    if loses_majority:
        effect = f"evicting {get_name(pod)} would leave {ready_count} of {replicas} pods Ready, which is not a majority"
    else:
        effect = f"podManagementPolicy: OrderedReady would not recreate {get_name(pod)} after its eviction"
    states = format_truncated_list((f"{member.name} {member.state}" for member in causes), _MAX_NAMED_MEMBERS, "; ")
    return QuorumRisk(
        f"{effect}, because {states}",
        frozenset(member.name for member in causes),
        loses_majority,
        all(member.is_persistent for member in causes),
    )
