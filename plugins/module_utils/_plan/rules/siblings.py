"""Counts of a workload's pods, computed once and shared by the evaluation of each pod."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from ..._cluster import pdb_status
from ..._cluster.pod_status import find_pod_problem, is_broken
from ..._cluster.snapshot import HEARTBEATS, ReadRequest
from ..._objects import Obj, get_labels, get_nested, get_node_name, get_uid, is_finished, is_healthy
from ..._selectors import get_selector, matches_selector

if TYPE_CHECKING:
    from ..._cluster.workload import Workload
    from ..scheduling.cluster_index import ClusterIndex


@dataclass(frozen=True)
class PdbShare:
    """The counts of one workload's pods under one PDB, for one batch."""

    headroom: int  # The maximum number of evictions that the PDB can allow.
    draining_count: int  # The Ready pods that the drain removes.
    broken_count: int  # The failing pods that the drain does not remove.


def _filter_covered_pods(pdb: Obj, pods: list[Obj]) -> list[Obj]:
    return [pod for pod in pods if matches_selector(get_selector(pdb), get_labels(pod))]


class WorkloadPods:
    """The facts about a workload's pods that are the same in every batch."""

    def __init__(self, index: ClusterIndex, workload: Workload) -> None:
        self._index, self._snapshot, self._workload = index, index.snapshot, workload
        self._pdb_states: dict[str, tuple[int, set[str]]] = {}
        self._selects_all: dict[str, bool] = {}
        self.serving = workload.list_serving_pods(self._snapshot)
        if len(self.serving) > 1:
            self._snapshot.request_read(ReadRequest(HEARTBEATS))
        self.on_stale_heartbeat_nodes = [
            pod for pod in self.serving if get_node_name(pod) in self._snapshot.stale_heartbeat_nodes
        ]

    @cached_property
    def _unready(self) -> list[Obj]:
        return [pod for pod in self._workload.list_active_pods(self._snapshot) if not is_healthy(pod)]

    @cached_property
    def broken(self) -> list[Obj]:
        return list(filter(is_broken, self._unready))

    @cached_property
    def starting_uids(self) -> set[str]:
        return {get_uid(pod) for pod in self._unready if not find_pod_problem(pod)}

    def are_all_selected_by(self, service: Obj) -> bool:
        """Return True if `service` selects every pod, including future ones, and not only a role such as the leader."""
        if get_uid(service) not in self._selects_all:
            selector = service["spec"]["selector"].items()
            template_labels = get_nested(self._workload.obj, "derived", "template_labels")
            is_in_template = template_labels is None or all(
                key in template_labels or key == "pod-template-hash" for key, _value in selector
            )
            self._selects_all[get_uid(service)] = is_in_template and all(
                selector <= get_labels(pod).items() for pod in self.serving
            )
        return self._selects_all[get_uid(service)]

    def get_pdb_state(self, pdb: Obj) -> tuple[int, set[str]]:
        """Return the headroom of `pdb` with every pod healthy, and the UIDs of its failing pods."""
        if get_uid(pdb) not in self._pdb_states:
            pods = self._workload.list_all_pods(self._snapshot)
            covered_pods, replicas = _filter_covered_pods(pdb, pods), self._workload.get_replicas(self._snapshot)
            if replicas is None or len(covered_pods) < len(pods):
                replicas = sum(not is_finished(pod) for pod in covered_pods)
            counted_uids = {*map(get_uid, covered_pods), *map(get_uid, self._list_finished_pods(pdb))}
            headroom = pdb_status.compute_headroom(pdb, current_count=len(counted_uids), steady_count=replicas)
            self._pdb_states[get_uid(pdb)] = headroom, set(map(get_uid, _filter_covered_pods(pdb, self.broken)))
        return self._pdb_states[get_uid(pdb)]

    def _list_finished_pods(self, pdb: Obj) -> list[Obj]:
        """Return the finished pods that `pdb` counts in expectedPods, if it allows no disruption."""
        status = pdb.get("status", {})
        has_unhealthy_pods = status.get("expectedPods", 0) > status.get("currentHealthy", 0)
        is_blocking = has_unhealthy_pods and not pdb_status.get_disruptions_allowed(pdb)
        if not (is_blocking and pdb_status.has_absolute_min_available(pdb)):
            return []
        return list(filter(is_finished, self._index.find_matching_pods(self._workload.namespace, get_selector(pdb))))


class Siblings:
    """A workload's pods in one batch: the serving pods that are drained, and how many keep serving.

    `selected_pods` are its pods on the draining nodes that no option excludes, and `draining_ready_pods` are the
    serving ones among them. `disrupted_pods` are the serving pods that the drain or the reboot stops.
    """

    def __init__(
        self, pods: WorkloadPods, selected_pods: list[Obj], draining_ready_pods: list[Obj], disrupted_pods: list[Obj]
    ) -> None:
        self.pods, self.draining_ready_pods = pods, draining_ready_pods
        self.remaining_count = len(pods.serving) - len(
            {*map(get_uid, disrupted_pods), *map(get_uid, pods.on_stale_heartbeat_nodes)}
        )
        self._selected_pods = selected_pods
        self._shares: dict[str, PdbShare] = {}

    @cached_property
    def others_may_recover(self) -> bool:
        return not self.pods.starting_uids <= set(map(get_uid, self._selected_pods))

    def get_pdb_share(self, pdb: Obj) -> PdbShare:
        if get_uid(pdb) not in self._shares:
            headroom, broken_uids = self.pods.get_pdb_state(pdb)
            # A failing pod that is drained does not count, because its replacement may be healthy.
            broken_count = len(broken_uids) - len(broken_uids.intersection(map(get_uid, self._selected_pods)))
            draining_count = len(_filter_covered_pods(pdb, self.draining_ready_pods))
            self._shares[get_uid(pdb)] = PdbShare(headroom - broken_count, draining_count, broken_count)
        return self._shares[get_uid(pdb)]
