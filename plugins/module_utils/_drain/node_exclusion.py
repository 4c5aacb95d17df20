"""Blocking operations before and after a drain that keep Services reachable through external load balancers."""

from __future__ import annotations

import time
from contextlib import AbstractContextManager, suppress
from typing import TYPE_CHECKING

from .._cluster.balancer_targets import is_excluded, is_permanently_excluded, requires_target_node
from .._cluster.snapshot import ReadRequest
from .._errors import MaintenanceError
from .._objects import Obj, get_full_name, get_name, is_cordoned
from .._plan.decision import Pacing
from .._plan.rules.balancer_outages import find_stranded_services, has_downtime_consent
from .._plan.scheduling.cluster_index import ClusterIndex
from .._plan.scheduling.node_filters import find_exclusion_reason
from .._read.snapshot_reader import SnapshotReader
from .._state import node_patches
from .._text import format_truncated_list
from .eviction.load_balancers import compute_remaining_delay, find_registering_nodes
from .methods.surge import Surge

if TYPE_CHECKING:
    from collections.abc import Collection, Iterable

    from .._cluster.snapshot import Snapshot
    from .._cluster.workload import Workload
    from .._kube.client import Client
    from .._plan.decision import Decision
    from .methods.base import Move
    from .session import Session


class PlacementTaints(AbstractContextManager["PlacementTaints"]):
    """Keeps replacement pods off nodes excluded from load balancers, for externalTrafficPolicy: Local Services."""

    def __init__(self, client: Client, timeout: float, nodes_by_drain: dict[object, list[Obj]]) -> None:
        """Concurrent drains share `nodes_by_drain`, so that the last of them to need a taint removes it."""
        self._client, self._timeout, self._nodes_by_drain = client, timeout, nodes_by_drain
        self._workloads: set[Workload] = set()

    def add(self, snapshot: Snapshot, decisions: Iterable[Decision]) -> None:
        """Taint the excluded nodes that the required surges in `decisions` could be scheduled on."""
        required_surges = (
            decision for decision in decisions if decision.surges and decision.pacing is not Pacing.ROLLOUT
        )
        load_balanced_surges = [
            decision for decision in required_surges if requires_target_node(snapshot, decision.pod)
        ]
        nodes = [
            node
            for node in (snapshot.list_all("Node") if load_balanced_surges else ())
            if is_permanently_excluded(node)
            and not is_cordoned(node)
            and not all(find_exclusion_reason(node, decision.pod["spec"]) for decision in load_balanced_surges)
        ]
        self._workloads.update(decision.workload for decision in load_balanced_surges)
        self._nodes_by_drain.setdefault(self, []).extend(nodes)
        node_patches.patch_nodes(
            self._client.with_timeout(self._timeout), nodes, node_patches.add_placement_taint, must_exist=False
        )

    def remove_if_scheduled(self, moves: Iterable[Move]) -> None:
        """Remove the taints once the replacements of `moves` are scheduled, because other pods may need those nodes."""
        surges = (move for move in moves if isinstance(move, Surge) and move.workload in self._workloads)
        if self._nodes_by_drain.get(self) and all(surge.is_scheduled for surge in surges):
            self._remove_taints()

    def _remove_taints(self) -> None:
        client = self._client.with_timeout(self._timeout)
        nodes = self._nodes_by_drain.pop(self, [])
        needed_names = {get_name(node) for other_nodes in self._nodes_by_drain.values() for node in other_nodes}
        latest_nodes = filter(None, (client.refresh(node) for node in nodes if get_name(node) not in needed_names))
        node_patches.patch_nodes(client, latest_nodes, node_patches.remove_placement_taint, must_exist=False)

    def __exit__(self, *_exception: object) -> None:
        with suppress(MaintenanceError):  # The next run or restore removes any remaining taints.
            self._remove_taints()


def wait_for_exclusion(session: Session, node: Obj, batch: Collection[str], *, has_load_balancer: bool) -> None:
    """Add the exclusion label to the drained `node` if it is missing, then wait for load_balancer_delay to pass."""
    client, name, delay = session.client, get_name(node), session.options.policy.load_balancer_delay
    if not is_excluded(node):
        node = _exclude_batch(session, batch).get(name, node)
    remaining_seconds = min(compute_remaining_delay(node, delay, client.get_cluster_time()), delay + 2)
    if has_load_balancer and is_excluded(node) and remaining_seconds > 0:
        session.event_log.report_wait_reason(
            f"the load balancers to stop using {name}, {remaining_seconds:.0f}s remaining", name
        )
        client.sleep(remaining_seconds)


def _exclude_batch(session: Session, batch: Collection[str]) -> dict[str, Obj]:
    """Add the exclusion label to the drained nodes in `batch`, and return the labelled nodes by name.

    The nodes are labelled together so that their delays overlap.
    """
    client, delay = session.client, session.options.policy.load_balancer_delay
    deadline = time.monotonic() + delay + 2
    while True:
        with session.loop.lock:  # No concurrent drain may exclude a node between the check and the write.
            snapshot, nodes = _read_nodes_to_exclude(session, batch)
            registering_nodes = find_registering_nodes(snapshot, delay, batch)
            remaining_seconds = min(max(registering_nodes.values(), default=0), deadline - time.monotonic())
            if remaining_seconds <= 0 or not nodes:
                change = node_patches.exclude_from_load_balancers(client.get_cluster_time)
                return {get_name(node): node for node in node_patches.patch_nodes(client, nodes, change)}
        session.event_log.report_wait_reason(
            f"the load balancers to use {format_truncated_list(registering_nodes)} again, "
            f"{remaining_seconds:.0f}s remaining"
        )
        client.sleep(remaining_seconds)


def _read_nodes_to_exclude(session: Session, batch: Collection[str]) -> tuple[Snapshot, list[Obj]]:
    """Return the drained nodes of `batch`, or none if a Service needs them and allow_downtime consents."""
    client, policy = session.client, session.options.policy
    reader = SnapshotReader(client, policy, list(batch))
    snapshot = reader.read()
    reader.fetch(snapshot, [ReadRequest("Service")])
    drained_nodes = [
        node for node in filter(None, map(snapshot.get_node, batch)) if node_patches.get_node_state(node).drained
    ]
    node_names = list(map(get_name, drained_nodes))
    peer_nodes = [name for peer in session.loop.reconcilers for name in peer.load_balancers.excluded_nodes]
    stranded_services = find_stranded_services(ClusterIndex(snapshot), policy, [*node_names, *peer_nodes])
    if snapshot.pending_reads:
        reader.fetch(snapshot, snapshot.pending_reads)
        stranded_services = find_stranded_services(ClusterIndex(snapshot), policy, [*node_names, *peer_nodes])
    if blocking_services := [
        get_full_name(service) for service in stranded_services if not has_downtime_consent(policy, service)
    ]:
        raise MaintenanceError(
            f"The load balancer of Service {format_truncated_list(blocking_services)} "
            f"has no usable node besides {format_truncated_list(node_names)}, so no task or reboot was started. "
            "Restore another node, or add the Service to allow_downtime."
        )
    return snapshot, [] if stranded_services else drained_nodes
