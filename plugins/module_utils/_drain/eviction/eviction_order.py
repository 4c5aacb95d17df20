"""The order in which the pods of one node stop: by priority class, and then by `StopOrder`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..._cluster import pdb_status, services
from ..._objects import get_node_name, is_finished
from ..._plan.decision import StopOrder
from ..pod_eviction import Phase, PodEviction, WaitReason

if TYPE_CHECKING:
    from collections.abc import Iterable

    from ..._cluster.snapshot import Snapshot


class EvictionOrder:
    """The lowest rank that remains on each node during one reconcile pass."""

    def __init__(self, snapshot: Snapshot, pod_evictions: Iterable[PodEviction]) -> None:
        self._min_ranks: dict[str, tuple[int, StopOrder]] = {}
        for pod_eviction in pod_evictions:
            if pod_eviction.phase is not Phase.DELETED and not is_finished(pod := pod_eviction.pod):
                # An operator may hold its pod until a pinned one has left, as a storage engine does for its clients.
                order = max(StopOrder) if _is_held_by_operator(snapshot, pod_eviction) else pod_eviction.stop_order
                node, rank = get_node_name(pod), (services.get_eviction_rank(pod), order)
                self._min_ranks[node] = min(rank, self._min_ranks.get(node, rank))

    def check_order(self, pod_eviction: PodEviction) -> str:
        """Return why `pod_eviction` has to wait for other pods of its node, or "" if it does not."""
        if is_finished(pod := pod_eviction.pod):
            return ""
        min_priority, min_order = self._min_ranks[get_node_name(pod)]
        if services.get_eviction_rank(pod) > min_priority:
            return "is critical, and waits for the other pods to leave"
        if pod_eviction.stop_order > min_order:
            return "is a leader or cannot run on another node, and waits for the other pods to leave"
        return ""


def _is_held_by_operator(snapshot: Snapshot, pod_eviction: PodEviction) -> bool:
    if pod_eviction.wait_reason is not WaitReason.PDB:
        return pod_eviction.wait_reason is WaitReason.REFUSED
    pdbs = snapshot.find_selecting(pdb_status.KIND, pod_eviction.pod)
    return any(pdb_status.find_managing_operator(pdb, pod_eviction.pod) for pdb in pdbs)
