"""Executes a drain plan: taint, surge, cordon, evict, verify. Any failure rolls back the incomplete changes."""

from __future__ import annotations

import time
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from .._cluster.leaders import find_rule
from .._cluster.snapshot import HEARTBEATS, ReadRequest
from .._errors import LockLostError, MaintenanceError
from .._events.event_log import EventType
from .._kube.client import map_in_parallel
from .._objects import Obj, get_full_name, get_name, get_uid, is_cordoned
from .._plan.output import plan_text
from .._read.field_managers import add_blame, find_last_other_manager
from .._read.live_snapshot import WATCHED_RESOURCES
from .._read.nodes import filter_pods_to_drain, list_pods_on_node
from .._state import node_patches
from .._state.records import DRAIN_TAINT
from .._text import format_truncated_list
from . import errors
from .loop import TICK_SECONDS, MoveGroup
from .methods.base import MoveStatus
from .methods.restart_patches import build_cleanup_patch_for_nodes
from .methods.surge import Surge
from .node_exclusion import PlacementTaints
from .pod_eviction import STOPPING, Phase
from .requests import Patch
from .rollback import ROLLBACK_TIMEOUT_SECONDS, IncompleteChanges, format_rollback_error

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Sequence

    from .._plan.decision import Decision
    from .loop import Scope
    from .session import Session

_MAX_ROUNDS = 5
_MAX_TAINT_REAPPLIES = 3
_SCHEDULING_TIMEOUT_SECONDS = 5


class DrainEngine:
    """Drains one batch of nodes, from adding the drain taint to verifying that they are empty."""

    def __init__(
        self, session: Session, scope: Scope, nodes: Sequence[str], on_scheduled: Callable[[], None] | None = None
    ) -> None:
        """Prepare to drain `nodes`. `on_scheduled` is called once each required surge has a scheduled replacement."""
        self._on_scheduled = on_scheduled
        self._on_stopping: Callable[[], None] | None = None
        self._session, self._scope, self._live, self._node_names = session, scope, scope.live, list(nodes)
        self._client, self._event_log = session.client, session.event_log
        self._group = group = MoveGroup(scope, session.options.policy, session.options.limits, nodes)
        self._state, self._reconciler, self._sender = group.state, group.reconciler, group.sender
        self._placement_taints = PlacementTaints(self._client, ROLLBACK_TIMEOUT_SECONDS, scope.loop.placement_nodes)
        self._taint_reapply_count = 0
        self._stoppable_leader_uids: set[str] = set()  # They match a rule, but the plan stops them regardless.

    def run(self, decisions: list[Decision], on_stopping: Callable[[], None] | None = None) -> None:
        """Execute `decisions` until the nodes are empty, and plan again for pods that arrive in the meantime.

        `on_stopping` is called once only terminating pods remain.
        """
        self._on_stopping = on_stopping
        with self._roll_back_on_failure(), self._placement_taints:
            self._add_drain_taints()
            for _round in range(_MAX_ROUNDS):
                self._add_decisions(self._reconciler.filter_unassigned(decisions))
                self._run_until_empty()
                if self._mark_drained_if_empty():
                    return
                decisions = self._refresh_plan()
            pod_names = (get_full_name(decision.pod) for decision in self._reconciler.filter_unassigned(decisions))
            raise MaintenanceError(
                f"Pods keep being scheduled on {', '.join(self._node_names)}, because they tolerate the cordon or set "
                f"nodeName: {format_truncated_list(pod_names)}.\n"
                "Narrow their tolerations, or leave them on the node with skip_pods."
            )

    def run_presurge(self, decisions: list[Decision], must_stop: Callable[[], bool]) -> None:
        """Execute the surges in `decisions` without a cordon, until they finish or `must_stop` returns True.

        A later `run` resumes the unfinished surges.
        """
        self._state.limits = replace(self._state.limits, proceeds_on_timeout=False)
        with self._roll_back_on_failure(), self._placement_taints:
            self._add_drain_taints()
            self._add_decisions(decisions)
            scheduling_deadline = time.monotonic() + _SCHEDULING_TIMEOUT_SECONDS
            while not self._sender.is_idle or (
                self._reconciler.has_pods_serving and (self._reconciler.deregistrations.is_busy or not must_stop())
            ):
                self._run_iteration(is_presurge=True)
                if self._on_scheduled and time.monotonic() > scheduling_deadline:
                    raise MaintenanceError(
                        f"The replacements for the pods on {', '.join(self._node_names)} were not scheduled "
                        f"within {_SCHEDULING_TIMEOUT_SECONDS:g}s."
                    )
            if not self._reconciler.has_pods_serving:
                self._patch_nodes(node_patches.downgrade_drain_taint)

    def run_rebalance(self, decisions: list[Decision]) -> None:
        """Execute the surges in `decisions` without a cordon, and then return the nodes to service."""
        limits = self._state.limits = replace(self._state.limits, proceeds_on_timeout=False)
        with self._roll_back_on_failure():
            self._add_drain_taints()
            self._add_decisions(decisions)
            self._event_log.status = self._format_status
            moves = list(self._reconciler)
            while not (self._sender.is_idle and all(m.is_done or m.status is MoveStatus.OUTDATED for m in moves)):
                self._run_iteration(is_presurge=True)
                if self._reconciler.is_overdue():
                    raise errors.build_drain_timeout_error(
                        self._client, moves, limits.drain_timeout, self._live.api_error
                    )
            self._patch_nodes(node_patches.return_to_service)

    def _get_nodes(self) -> list[Obj]:
        nodes_by_name = {name: self._live.snapshot.get_node(name) for name in self._node_names}
        if deleted_names := [name for name, node in nodes_by_name.items() if node is None]:
            raise MaintenanceError(f"The node {format_truncated_list(deleted_names)} was deleted.")
        return list(filter(None, nodes_by_name.values()))

    def _patch_nodes(self, change: node_patches.NodeChange) -> None:
        client = self._client.with_timeout(max(self._state.limits.rollout_timeout, ROLLBACK_TIMEOUT_SECONDS))
        for node in node_patches.patch_nodes(client, self._get_nodes(), change):
            self._live.snapshot.put(node)

    def _add_drain_taints(self) -> None:
        untainted_names = [get_name(node) for node in self._get_nodes() if not _has_drain_taint(node)]
        self._patch_nodes(node_patches.add_drain_taint)
        for name in untainted_names:
            self._event_log.emit(EventType.TAINTED, f"{name} tainted NoSchedule; its pods keep running", node=name)

    def _add_decisions(self, decisions: list[Decision]) -> None:
        if decisions:
            self._scope.track(decision.workload for decision in decisions)
            self._live.start_watches(*WATCHED_RESOURCES)
            self._live.snapshot.request_read(ReadRequest(HEARTBEATS))
        self._state.snapshot = self._live.snapshot
        self._placement_taints.add(self._live.snapshot, decisions)
        self._reconciler.add_decisions(decisions)
        rules = self._state.policy.switchovers
        self._stoppable_leader_uids |= {
            get_uid(d.pod) for d in decisions if find_rule(rules, d.pod) and not d.switchover
        }

    def _reject_leaders(self) -> None:
        """Raise if a pod that is yet to be stopped has become a leader since the switchovers ran."""
        rules = self._state.policy.switchovers
        for eviction in (eviction for move in self._reconciler for eviction in move.pod_evictions if rules):
            is_exempt = eviction.phase in STOPPING or eviction.uid in self._stoppable_leader_uids
            if not is_exempt and (pod := self._live.snapshot.get_latest(eviction.pod)) and find_rule(rules, pod):
                raise MaintenanceError(
                    f"{get_full_name(pod)} became a leader during the drain, and was not stopped. "
                    "Run again to switch it over."
                )

    def _refresh_plan(self) -> list[Decision]:
        self._live.load(self._client.with_timeout(self._state.limits.rollout_timeout))
        decisions = self._reconciler.filter_unassigned(self._live.plan([self._node_names]))
        if any(decision.refuses for decision in decisions):
            refusal = plan_text.format_refusal(add_blame(self._client, decisions), self._state.policy)
            raise MaintenanceError(f"The cluster changed, and the drain can no longer continue safely:\n{refusal}")
        return decisions

    def _run_iteration(self, *, is_presurge: bool = False, wait_seconds: float = TICK_SECONDS) -> None:
        self._group.run_once(is_presurge=is_presurge, wait_seconds=wait_seconds, check_snapshot=self._reject_leaders)
        if failed_moves := self._reconciler.list_with_status(MoveStatus.FAILED):
            raise errors.build_move_error(self._client, failed_moves, self._live.api_error)
        self._placement_taints.remove_if_scheduled(self._reconciler)
        if self._on_scheduled and self._reconciler.are_surges_scheduled:
            self._on_scheduled()
            self._on_scheduled = None
        self._reapply_taint()

    def _run_until_empty(self) -> None:
        state, reconciler = self._state, self._reconciler
        cordons: list[Patch] | None = None
        remaining_replans, wait_seconds = _MAX_ROUNDS + len(list(reconciler)), 0.0
        while True:
            self._run_iteration(wait_seconds=wait_seconds)
            wait_seconds = TICK_SECONDS
            if outdated_moves := reconciler.list_with_status(MoveStatus.OUTDATED):
                if not (remaining_replans := remaining_replans - 1):
                    raise MaintenanceError(
                        f"{format_truncated_list(move.workload.full_name for move in outdated_moves)} "
                        "kept changing during the drain. Wait until the changes have stopped, then run again."
                    )
                self._add_decisions(self._refresh_plan())
                continue
            if cordons is None and not any(move.blocks_cordon for move in reconciler):
                cordons = [Patch(node, node_patches.cordon) for node in self._get_nodes() if not is_cordoned(node)]
                self._sender.send(cordons)
            if cordons is not None and not state.is_cordoned and all(patch.is_complete for patch in cordons):
                self._confirm_cordons(cordons)
                wait_seconds = 0
            if self._on_stopping and state.is_cordoned and reconciler.needs_no_capacity:
                self._on_stopping()
                self._on_stopping = None
            if state.is_cordoned and all(move.is_done for move in reconciler) and self._sender.is_idle:
                return
            if reconciler.is_overdue():
                api_error = self._live.api_error or next(
                    (str(patch.error) for patch in cordons or () if patch.error), ""
                )
                raise errors.build_drain_timeout_error(
                    self._client, list(reconciler), state.limits.drain_timeout, api_error
                )
            self._event_log.status = self._format_status

    def _format_status(self) -> str:
        pod_reasons = (
            f"{get_full_name(pod_eviction.pod)} {errors.describe_wait_reason(move, pod_eviction)}"
            for move, pod_eviction in errors.list_remaining_evictions(self._reconciler)
        )
        reasons = format_truncated_list(pod_reasons, 3, "; ")
        return f"waiting: {reasons}" if reasons else "waiting for the drain to finish"

    def _confirm_cordons(self, cordons: list[Patch]) -> None:
        for patch in cordons:
            if patch.error:
                raise patch.error
            self._event_log.emit(EventType.CORDONED, f"{get_name(patch.obj)} cordoned", node=get_name(patch.obj))
        self._state.is_cordoned = True

    def _reapply_taint(self) -> None:
        untainted_nodes = [node for node in self._get_nodes() if not _has_drain_taint(node) and not is_cordoned(node)]
        if untainted_nodes:
            self._taint_reapply_count += 1
            manager, name = find_last_other_manager(self._client, untainted_nodes[0]), get_name(untainted_nodes[0])
            removal_message = f"{manager} removed the drain taint from {name}"
            if self._taint_reapply_count > _MAX_TAINT_REAPPLIES:
                raise MaintenanceError(
                    f"{removal_message}. It was removed {self._taint_reapply_count} times "
                    f"(limit {_MAX_TAINT_REAPPLIES}). Stop that controller from removing taints, then run again."
                )
            self._event_log.emit(EventType.WARNING, f"{removal_message}; reapplying it", node=name)
            self._patch_nodes(node_patches.add_drain_taint)

    def _mark_drained_if_empty(self) -> bool:
        """Confirm with a list request that the nodes are empty, because the watch cache can be stale."""
        client, snapshot = self._client.with_timeout(self._state.limits.drain_timeout), self._live.snapshot
        if any(
            filter_pods_to_drain(client, self._state.policy, list_pods_on_node(client, name))
            for name in self._node_names
        ):
            return False
        deployments = (workload.get_latest(snapshot) for workload in self._scope.workloads if workload.deployment)
        # Also clean up restarts that an interrupted run began.
        build_patch = partial(build_cleanup_patch_for_nodes, self._node_names)
        map_in_parallel(lambda deployment: client.update(deployment, build_patch), filter(None, deployments))

        def build_drained_patch(node: Obj) -> Obj | None:
            if not is_cordoned(node):
                raise MaintenanceError(
                    f"{find_last_other_manager(client, node)} uncordoned {get_name(node)} during the drain. "
                    "Find out why, then run again."
                )
            return node_patches.mark_drained(node)

        self._patch_nodes(build_drained_patch)
        for name in self._node_names:
            self._event_log.emit(EventType.DRAINED, f"{name} is drained", node=name)
        return True

    @contextmanager
    def _roll_back_on_failure(self) -> Iterator[None]:
        """If the block fails, roll back the surges and node patches, and append the result to the error message."""
        try:
            try:
                yield
            finally:
                self._group.close()
        except LockLostError:
            raise
        except Exception as failure:
            cause = str(failure) if isinstance(failure, MaintenanceError) else f"Unexpected {failure!r}."
            for move in self._reconciler:
                if isinstance(move, Surge) and move.wait:
                    move.emit(EventType.SURGE_FAILED, "did not move: cancelled, because the drain failed")
            try:
                IncompleteChanges(self._client.with_timeout(ROLLBACK_TIMEOUT_SECONDS), only=self._node_names).roll_back(
                    self._session
                )
            except MaintenanceError as error:
                raise MaintenanceError(
                    f"{cause}\n{format_rollback_error(error, self._node_names)}", undone=False
                ) from failure
            moved_workloads = dict.fromkeys(
                move.workload.full_name
                for move in self._reconciler
                if move.list_in_phase(Phase.TERMINATING, Phase.DELETED)
            )
            outcome = (
                f"Rolled back the drain of {', '.join(self._node_names)}: "
                "unfinished surges are cancelled, and the node changes are reverted."
            )
            if moved_workloads:
                outcome += (
                    f" Pods of {format_truncated_list(moved_workloads)} were already evicted, and are not moved back."
                )
            raise MaintenanceError(f"{cause}\n{outcome}", undone=True) from failure


def _has_drain_taint(node: Obj) -> bool:
    taint = node_patches.get_node_state(node).taint
    return taint is not None and taint["key"] == DRAIN_TAINT["key"]
