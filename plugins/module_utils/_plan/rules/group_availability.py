"""Checks whether pods of other workloads keep serving while a workload's last Ready pods are evicted."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..._cluster import services
from ..._cluster.groups import find_group
from ..._cluster.quorum import compute_majority
from ..._cluster.snapshot import HEARTBEATS, ReadRequest
from ..._cluster.workload import find_workload, is_serving
from ..._objects import Obj, get_node_name, get_uid, is_finished
from ..._text import format_count
from ..decision import GroupMinimum
from .pod_context import find_excluding_option

if TYPE_CHECKING:
    from ..._cluster.groups import PodGroup
    from .pod_context import PodContext

_MIN_QUORUM_SIZE = 3


def find_group_minimum(pod_context: PodContext) -> GroupMinimum | str:
    """Return the minimum that the pod's group can keep. Otherwise return why it cannot, or "" if there is no group."""
    snapshot, workload, pod = pod_context.snapshot, pod_context.workload, pod_context.pod
    group = find_group(snapshot, workload, pod) if pod_context.is_replaced else None
    # With a Local traffic policy, a pod on another node does not receive this node's requests.
    if group is None or any(map(services.is_local, services.find_services(snapshot, pod))):
        return ""
    matching_pods = pod_context.batch.simulator.index.find_matching_pods(group.namespace, group.selector)
    members = [member for member in matching_pods if group.matches(member) and not is_finished(member)]
    if set(map(get_uid, members)) <= set(map(get_uid, workload.list_all_pods(snapshot))):
        return ""
    snapshot.request_read(ReadRequest(HEARTBEATS))
    other_pods = [
        member
        for member in members
        if is_serving(snapshot, member)
        and get_node_name(member) not in snapshot.stale_heartbeat_nodes
        and get_uid(member) != get_uid(pod)
    ]
    lost_count = sum(not _is_available_after_drain(pod_context, group, member) for member in other_pods)
    has_quorum = workload.kind == "StatefulSet" and not pod_context.pdbs and len(members) >= _MIN_QUORUM_SIZE
    min_ready = compute_majority(len(members)) if has_quorum else 1
    if (remaining_count := len(other_pods) - lost_count) < min_ready:
        return f"{group.subject} would have {remaining_count} of {len(members)} pods Ready, but needs {min_ready}"
    if lost_count and any(pod_context.siblings.get_pdb_share(pdb).headroom <= lost_count for pdb in pod_context.pdbs):
        return f"its PDB does not allow {format_count(lost_count + 1, 'pod')} of {group.subject} to be down together"
    return GroupMinimum(group, min_ready, len(other_pods) + 1 - min_ready)


def _is_available_after_drain(pod_context: PodContext, group: PodGroup, member: Obj) -> bool:
    """Return True if `member` is not disrupted, or is evicted under the same minimum and starts on another node."""
    batch, snapshot = pod_context.batch, pod_context.snapshot
    if not batch.is_pod_disrupted(member):
        return True
    workload = find_workload(snapshot, member)
    return (
        workload.kind not in ("Pod", "DaemonSet")
        and not (workload.job or find_excluding_option(batch.policy, member))
        and find_group(snapshot, workload, member) == group
        and batch.simulator.check_schedulable(member, beside_old_pod=False) is None
    )
