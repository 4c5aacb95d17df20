"""After a cycle's last node, spreads the Deployments that it has concentrated on fewer nodes, by handoffs."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING

from ...module_utils._cycle import spread
from ...module_utils._drain.engine import DrainEngine
from ...module_utils._errors import LockLostError, MaintenanceError
from ...module_utils._events.event_log import EventType
from ...module_utils._objects import is_cordoned
from ...module_utils._plan.scheduling.cluster_index import ClusterIndex
from ...module_utils._read.snapshot_reader import SnapshotReader
from ...module_utils._state import node_patches
from ...module_utils._text import format_count, format_truncated_list, get_first_line
from .service_outages import list_blocking_services

if TYPE_CHECKING:
    from collections.abc import Collection

    from ...module_utils._cluster.workload import Workload
    from ...module_utils._drain.loop import Scope
    from ...module_utils._plan.decision import Decision
    from .run_context import RunContext

MAX_ROUNDS = 20  # A round moves one pod of each Deployment off one node.
_MAX_TAINTED_NODES = 100


class Rebalancer:
    """Moves pods in rounds. A Deployment is dropped, with a warning, at its first move that fails or does not help."""

    def __init__(self, shared: RunContext) -> None:
        self._shared, self._session = shared, shared.session
        self._policy = spread.build_rebalance_policy(shared.session.options.policy)
        self._initial_counts = shared.run.cycle.initial_pod_counts
        self._distributions: dict[Workload, spread.Distribution] = {}  # Of the Deployments that are still concentrated.
        self._round_count = 0

    def run(self) -> None:
        self._update_distributions(self._initial_counts)
        while self._distributions:
            if stop_reason := self._find_stop_reason():
                self._drop_workloads(list(self._distributions), stop_reason)
                return
            node, workloads = spread.select_source_node(self._distributions)
            try:
                self._run_round(node, workloads)
            except MaintenanceError as error:
                self._shared.raise_if_cancelled()
                if isinstance(error, LockLostError) or not error.result.get("undone"):
                    raise
                self._drop_workloads(workloads, f"the move was rolled back: {get_first_line(error)}")
            self._update_distributions([workload for workload in workloads if workload in self._distributions])

    def _find_stop_reason(self) -> str:
        if self._round_count >= MAX_ROUNDS:
            return f"rebalancing is limited to {MAX_ROUNDS} rounds"
        if not self._shared.run.may_start_node(self._shared.cycle.max_duration):
            return f"max_duration={self._shared.cycle.max_duration:g}s has expired"
        names = list_blocking_services(self._shared)
        return f"Service {format_truncated_list(names)} is down" if names else ""

    def _update_distributions(self, workloads: Collection[Workload]) -> None:
        if not workloads:
            return
        snapshot = SnapshotReader(self._session.client, self._policy, ()).read(extra_workloads=workloads)
        for workload in sorted(workloads, key=lambda workload: workload.full_name):
            distribution = spread.Distribution(
                self._initial_counts[workload], spread.count_pods_by_node(snapshot, workload)
            )
            previous = self._distributions.pop(workload, None)
            if not distribution.is_concentrated:
                continue
            self._distributions[workload] = distribution
            if previous and distribution.imbalance >= previous.imbalance:
                self._drop_workloads([workload], "the scheduler did not place the replacement on an emptier node")
            elif distribution.counts.total() != workload.get_replicas(snapshot):
                self._drop_workloads([workload], "its number of Ready pods differs from its replicas")

    def _drop_workloads(self, workloads: list[Workload], reason: str) -> None:
        for workload in workloads:
            if distribution := self._distributions.pop(workload, None):
                self._shared.event_log.warn(
                    f"{workload.full_name} is less spread than before, with {distribution.peak_count} of its "
                    f"{format_count(distribution.counts.total(), 'pod')} on one node, and is not rebalanced: {reason}"
                )

    def _run_round(self, node: str, workloads: list[Workload]) -> None:
        session, event_log = self._session, self._shared.event_log
        with session.open_scope([node], workloads) as scope:
            scope.live.load()
            if not (decisions := self._plan_handoffs(scope, node, workloads)):
                return
            self._round_count += 1
            names = format_truncated_list(decision.workload.full_name for decision in decisions)
            event_log.emit(EventType.REBALANCE_STARTED, f"rebalancing {names}: one pod leaves {node}", node=node)
            avoided_sets = (set(self._distributions[decision.workload].list_nodes_to_avoid()) for decision in decisions)
            avoided_names = sorted(set.intersection(*avoided_sets) - {node})[:_MAX_TAINTED_NODES]
            avoided_nodes = filter(None, map(scope.live.snapshot.get_node, avoided_names))
            tainted_nodes = node_patches.patch_nodes(
                session.client, avoided_nodes, node_patches.add_soft_taint, must_exist=False
            )
            try:
                DrainEngine(session, scope, [node]).run_rebalance(decisions)
            finally:
                with suppress(MaintenanceError):  # finalize_run rolls back any remaining taint.
                    node_patches.patch_nodes(
                        session.client, tainted_nodes, node_patches.remove_soft_taint, must_exist=False
                    )
            event_log.emit(EventType.REBALANCE_DONE, f"{node} is no longer tainted", node=node)

    def _plan_handoffs(self, scope: Scope, node: str, workloads: list[Workload]) -> list[Decision]:
        """Return a handoff for each of `workloads` that can safely move a pod off `node`, and drop the others."""
        snapshot, reader = scope.live.snapshot, SnapshotReader(self._session.client, self._policy, [node])
        if (source := snapshot.get_node(node)) is None or is_cordoned(source):
            self._drop_workloads(workloads, f"{node} is cordoned or deleted")
            return []
        planned = reader.plan(snapshot, [[node]])
        while True:
            index = ClusterIndex(snapshot)
            results = {
                workload: spread.select_handoff(
                    index, self._policy, [d for d in planned if d.workload == workload], self._distributions[workload]
                )
                for workload in workloads
            }
            if not snapshot.pending_reads:
                break
            reader.fetch(snapshot, snapshot.pending_reads)
            snapshot.pending_reads.clear()
        for workload, result in results.items():
            if isinstance(result, str):
                self._drop_workloads([workload], result)
        return [result for result in results.values() if not isinstance(result, str)]
