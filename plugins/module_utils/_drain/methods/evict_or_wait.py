"""The moves without a surge pod: evicting a pod, and waiting for it to exit or be replaced by a rollout."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..._cluster import rollout
from ..._cluster.pod_status import Cause, PodProblem
from ..._events.event_log import EventType
from ..._objects import get_node_name, get_uid, is_finished
from ..pod_eviction import Phase, WaitReason
from .base import Move, MoveStatus

if TYPE_CHECKING:
    from ..._plan.decision import Decision
    from ..state import DrainState


class EvictionMove(Move):
    """Evicts the pods once the node is cordoned, as fast as the workload's pacing allows."""

    def __init__(self, drain: DrainState, decisions: list[Decision]) -> None:
        super().__init__(drain, decisions)
        self._outage_reason = decisions[0].reason if decisions[0].outage else ""

    def reconcile(self) -> None:
        if self.status is MoveStatus.PENDING and self.drain.is_cordoned:
            self.status = MoveStatus.RUNNING
            if self._outage_reason:
                self.emit(EventType.DISRUPTION, f"goes down, with consent: {self._outage_reason}")
            for pod_eviction in self.list_in_phase(Phase.HELD):
                pod_eviction.phase = Phase.QUEUED
        elif self.status is MoveStatus.RUNNING and not self.group_minimum:  # A group waits for other workloads' pods.
            if self._is_deadlocked():
                self.status = MoveStatus.OUTDATED
            else:
                self.limit_eviction_rate()

    def _is_deadlocked(self) -> bool:
        """Return True if the last Ready pod waits for a pod that will never be created, and so needs a surge."""
        snapshot = self.drain.snapshot
        last_ready_uids = {
            queued.uid for queued in self.list_in_phase(Phase.QUEUED) if queued.wait_reason is WaitReason.LAST_READY
        }
        pods = self.workload.list_active_pods(snapshot) if last_ready_uids else []
        replicas = self.workload.get_replicas(snapshot)
        other_pods = [
            pod
            for pod in pods
            if get_uid(pod) not in last_ready_uids and get_node_name(pod) not in snapshot.stale_heartbeat_nodes
        ]
        return len(last_ready_uids) == 1 and not other_pods and replicas is not None and len(pods) >= replicas


class AwaitedExit(Move):
    """Waits for pods that finish by themselves, or that are being deleted."""

    first_phase = Phase.AWAITED

    def reconcile(self) -> None:
        self.status = MoveStatus.RUNNING
        for pod_eviction in self.list_in_phase(Phase.AWAITED):
            if is_finished(pod_eviction.pod):  # A finished pod stays on its node until it is deleted.
                pod_eviction.phase = Phase.QUEUED


class AwaitedRollout(Move):
    """Waits for a rollout that the drain did not start. Pods that remain after it are planned again."""

    first_phase = Phase.AWAITED

    @property
    def blocks_cordon(self) -> bool:
        return bool(self.list_in_phase(Phase.AWAITED))

    def reconcile(self) -> None:
        self.status, deployment = MoveStatus.RUNNING, self.workload.get_latest(self.drain.snapshot)
        if not self.list_in_phase(Phase.AWAITED):
            self.wait = None
        elif deployment is None or not rollout.is_rolling(deployment):
            self.status = MoveStatus.OUTDATED
        elif fatal_problem := self.track_replacement_wait(
            PodProblem(Cause.ROLLOUT, "a rollout that the drain did not start is still in progress")
        ).get_fatal_problem():
            self.fail(fatal_problem)
