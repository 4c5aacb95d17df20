"""Excludes draining nodes from external load balancers, and waits for the load balancers to update.

With externalTrafficPolicy: Local, a load balancer must first register another node that has a pod, and then deregister
this one. Both depend on health checks that we cannot observe, so the drain waits load_balancer_delay for each. It also
waits that long after a node is restored, before it excludes the next one.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..._cluster.balancer_targets import EXCLUSION_LABEL, is_excluded, is_target, requires_target_node
from ..._cluster.pod_status import Cause, PodProblem
from ..._cluster.services import has_load_balancer
from ..._cluster.snapshot import ReadRequest
from ..._events.event_log import EventType
from ..._objects import Obj, get_name, get_node_name, get_uid, is_healthy
from ..._plan.rules.balancer_outages import find_stranded_services, has_downtime_consent
from ..._plan.scheduling.cluster_index import ClusterIndex
from ..._state import node_patches
from ..methods.surge import Surge
from ..pod_eviction import Phase
from ..requests import Patch

if TYPE_CHECKING:
    from collections.abc import Collection, Sequence

    from ..._cluster.snapshot import Snapshot
    from ..methods.base import Move
    from ..pod_eviction import PodEviction
    from ..state import DrainState

_RECHECK_SECONDS = 1


def compute_remaining_delay(node: Obj, delay: float, cluster_time: float) -> float:
    """Return the seconds for which a load balancer may still route to `node`, or infinity if it is not excluded."""
    excluded_at = node_patches.get_exclusion_time(node)
    return float("inf") if excluded_at is None else max(excluded_at + delay - cluster_time, 0)


def find_registering_nodes(snapshot: Snapshot, delay: float, draining_nodes: Collection[str]) -> dict[str, float]:
    """Return the remaining seconds, by node name, of the nodes restored less than `delay` seconds ago.

    Omit `draining_nodes`. The result is empty in a cluster with no load balancer.
    """
    registering = {
        get_name(node): remaining_seconds
        for node in (snapshot.list_all("Node") if delay else ())
        if get_name(node) not in draining_nodes
        and (remaining_seconds := node_patches.get_included_at(node) + delay - snapshot.now) > 0
    }
    if registering:
        snapshot.request_read(ReadRequest("Service"))
    return registering if any(map(has_load_balancer, snapshot.list_all("Service"))) else {}


class LoadBalancerExclusion:
    """Sets the exclusion label of each draining node as soon as that is safe.

    In a cycle, `wait_for_exclusion` sets the labels that were not yet safe to set when the drain ended.
    """

    def __init__(self, drain: DrainState) -> None:
        self._drain = drain
        self._available_since: dict[str, float] = {}
        self._seen_workload_uids: set[str] = set()
        self._writes: dict[str, Patch] = {}  # By node.
        self._exempt_nodes: set[str] = set()  # Nodes that are not labelled, because allow_downtime consents.
        self._next_check_at = 0.0

    @property
    def excluded_nodes(self) -> Collection[str]:
        """The nodes whose label this drain has set or is setting."""
        return self._writes.keys()

    def may_route_to(self, move: Move, pod_eviction: PodEviction) -> bool:
        """Return True if a load balancer may still depend on the pod of `pod_eviction`."""
        if not self._is_load_balanced(move, pod_eviction) or get_node_name(pod_eviction.pod) in self._exempt_nodes:
            return False
        node, drain = self._drain.snapshot.get_node(get_node_name(pod_eviction.pod)), self._drain
        return (
            node is not None and compute_remaining_delay(node, drain.policy.load_balancer_delay, drain.snapshot.now) > 0
        )

    def reconcile(self, moves: Sequence[Move], peer_nodes: Collection[str] = ()) -> None:
        """Label the nodes of `moves` that are ready. Concurrent drains are labelling `peer_nodes`."""
        drain = self._drain
        may_label_by_node: dict[str, bool] = dict.fromkeys(drain.draining_nodes, True) if drain.policy.in_cycle else {}
        for move in moves:
            load_balanced = [
                pod_eviction for pod_eviction in move.pod_evictions if self._is_load_balanced(move, pod_eviction)
            ]
            needs_target = any(requires_target_node(drain.snapshot, pod_eviction.pod) for pod_eviction in load_balanced)
            has_other_target = bool(load_balanced) and self._has_target_elsewhere(move, needs_target=needs_target)
            if needs_target and isinstance(move, Surge):
                self._fail_if_misscheduled(move)
            for pod_eviction in load_balanced:
                node_name = get_node_name(pod_eviction.pod)
                may_label_by_node[node_name] = may_label_by_node.get(node_name, True) and has_other_target
        nodes_to_exclude = [
            node
            for name, is_allowed in may_label_by_node.items()
            if is_allowed and (node := self._find_unlabelled_node(name))
        ]
        if nodes_to_exclude and drain.now >= self._next_check_at:
            should_emit = any(
                self._is_load_balanced(move, pod_eviction) for move in moves for pod_eviction in move.pod_evictions
            )
            self._exclude_nodes(nodes_to_exclude, {*drain.draining_nodes, *peer_nodes}, should_emit=should_emit)

    def _exclude_nodes(self, nodes: list[Obj], unusable_nodes: set[str], *, should_emit: bool) -> None:
        """Label `nodes`, unless a Service would have no target node or a restored node is still registering."""
        drain = self._drain
        stranded_services = find_stranded_services(ClusterIndex(drain.snapshot), drain.policy, unusable_nodes)
        registering_nodes = find_registering_nodes(drain.snapshot, drain.policy.load_balancer_delay, unusable_nodes)
        if any(read_request.kind in ("Service", "Pod") for read_request in drain.snapshot.pending_reads):
            return  # Both results depend on objects that are read before the next reconcile pass.
        if stranded_services and all(has_downtime_consent(drain.policy, service) for service in stranded_services):
            self._exempt_nodes.update(map(get_name, nodes))
        elif stranded_services or registering_nodes:
            self._next_check_at = drain.now + _RECHECK_SECONDS
        else:
            for node in nodes:
                name = get_name(node)
                if should_emit and name not in self._writes:
                    drain.event_log.emit(EventType.EXCLUDED, f"{name} is excluded from load balancers", node=name)
                self._writes[name] = drain.send(
                    Patch(node, node_patches.exclude_from_load_balancers(drain.cluster_time))
                )

    def _find_unlabelled_node(self, name: str) -> Obj | None:
        """Return node `name` if it lacks the exclusion label and no patch of that label is in flight."""
        node, write = self._drain.snapshot.get_node(name), self._writes.get(name)
        if write and write.is_complete and write.error:
            raise write.error
        is_handled = name in self._exempt_nodes or (write is not None and not write.is_complete)
        return node if node and not is_excluded(node) and not is_handled else None

    @staticmethod
    def _is_load_balanced(move: Move, pod_eviction: PodEviction) -> bool:
        is_running = pod_eviction.phase not in (Phase.TERMINATING, Phase.DELETED) and is_healthy(pod_eviction.pod)
        return pod_eviction.awaits_load_balancer and is_running and move.compute_min_ready() > 0

    def _has_target_elsewhere(self, move: Move, *, needs_target: bool) -> bool:
        """Return True if a pod of `move.workload` has been available on another node for load_balancer_delay."""
        drain = self._drain
        is_first_check = move.workload.uid not in self._seen_workload_uids
        self._seen_workload_uids.add(move.workload.uid)
        available_times = [
            self._available_since.setdefault(
                get_uid(pod), drain.now - (drain.get_ready_seconds(pod) - 1 if is_first_check else 0)
            )
            for pod in drain.list_available_pods(move.workload)
            if not drain.is_on_draining_node(pod)
            and (not needs_target or is_target(drain.snapshot, get_node_name(pod)))
        ]
        return drain.now - min(available_times, default=drain.now) >= drain.policy.load_balancer_delay

    def _fail_if_misscheduled(self, surge: Surge) -> None:
        """Fail `surge` if its replacements are all on excluded nodes, instead of waiting for drain_timeout."""
        drain = self._drain
        other_pods = (
            pod for pod in surge.workload.list_active_pods(drain.snapshot) if not drain.is_on_draining_node(pod)
        )
        nodes = [drain.snapshot.get_node(get_node_name(pod)) for pod in other_pods]
        if not surge.failure and all(node and is_excluded(node) for node in nodes) and surge.list_replacements():
            node_name = get_node_name(surge.list_replacements()[0])
            text = f"its replacement is on {node_name}, which has the label {EXCLUSION_LABEL}"
            surge.fail(PodProblem(Cause.SAME_NODE, f"{text}, so its load balancer cannot reach it"))
