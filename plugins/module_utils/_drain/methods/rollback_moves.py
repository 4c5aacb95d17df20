"""The moves that roll back a surge: they deregister and evict the new pods, and keep the old pods."""

from __future__ import annotations

from abc import abstractmethod
from typing import TYPE_CHECKING

from ..._cluster.snapshot import get_owner_ref, get_replica_set
from ..._events.event_log import EventType
from ..._objects import Obj, get_full_name, get_labels, get_nested, get_node_name, get_uid, is_deleting, is_healthy
from ..._plan.decision import Decision, Pacing, Verdict
from ..._plan.delays import compute_deregistration_seconds
from ..._state.records import MOVING_LABEL, RestartRecord, get_active_restart
from ..pod_eviction import STOPPING, Phase, PodEviction
from ..requests import Patch
from ..stop_requests import EvictSurplus, StopRequest
from . import handoff, restart_patches
from .base import Move, MoveStatus

if TYPE_CHECKING:
    from ..._cluster.workload import Workload
    from ..state import DrainState


class Rollback(Move):
    """Rolls back the surge of `old_pods`. Its pod evictions are for the healthy pods that the surge added."""

    def __init__(self, drain: DrainState, workload: Workload, old_pods: list[Obj], new_pods: list[Obj]) -> None:
        old_pod = old_pods[0]
        super().__init__(
            drain, [Decision(old_pod, workload, get_node_name(old_pod), Verdict.EVICT, "", pacing=Pacing.KEEP_ONE)]
        )
        self.old_pods = old_pods
        self.pod_evictions = [
            PodEviction(pod, Phase.HELD, compute_deregistration_seconds(drain.snapshot, drain.policy, pod))
            for pod in new_pods
        ]
        self.status = MoveStatus.RUNNING
        self._writes: list[Patch] = []
        self._is_done = False

    @abstractmethod
    def build_writes(self) -> list[Patch]:
        """Return the writes that are due. No pod is queued for eviction until the list is empty."""

    @abstractmethod
    def emit_result(self) -> None:
        """Report that the rollback is complete."""

    @property
    def stops_surplus_pods(self) -> bool:
        return True

    @property
    def is_done(self) -> bool:
        return self._is_done

    def get_event_node(self, _pod: Obj) -> str:
        return self.node

    def can_stop_pods(self) -> bool:
        new_uids = {pod_eviction.uid for pod_eviction in self.pod_evictions}
        return any(get_uid(pod) not in new_uids for pod in self.drain.list_available_pods(self.workload))

    def reconcile(self) -> None:
        if self._is_done or not all(write.is_complete for write in self._writes):
            return
        if error := next((write.error for write in self._writes if write.error), None):
            raise error
        self._writes = [self.drain.send(write) for write in self.build_writes()]
        if self._writes:
            return
        if not (
            self.has_pods_serving
            or any(self.drain.is_ready_endpoint(pod_eviction.pod) for pod_eviction in self.pod_evictions)
        ):
            self._is_done = True
            self.emit_result()
        for pod_eviction in self.list_in_phase(Phase.HELD) if self.can_stop_pods() else ():
            pod_eviction.phase = Phase.QUEUED


class RestartRollback(Rollback):
    """Restores the pod template of a restarted Deployment, unless only its new pod works."""

    method = "restart"

    def __init__(self, drain: DrainState, workload: Workload, old_pod: Obj, record: RestartRecord) -> None:
        new_pods = [
            pod for pod in workload.list_serving_pods(drain.snapshot) if get_owner_ref(pod) != get_owner_ref(old_pod)
        ]
        super().__init__(drain, workload, [old_pod], new_pods)
        self._record = record

    def build_stop_request(self, pod: Obj, remaining_pods: list[Obj]) -> StopRequest:
        deployment = self.workload.get_latest(self.drain.snapshot)
        writes = [Patch(deployment, restart_patches.revert_restart)] if deployment else []
        writes += restart_patches.build_scale_down(self.drain, self.workload, pod)
        return EvictSurplus(
            pod, remaining_pods, **self.get_eviction_options(remaining_pods), deployment=deployment, writes=writes
        )

    def _is_reverted(self) -> bool:
        deployment = self.workload.get_latest(self.drain.snapshot)
        return deployment is not None and deployment["derived"]["restarted_at"] == self._record.previous

    def _can_keep_pod(self, old_pod: Obj) -> bool:
        is_stopping = (
            is_deleting(old_pod) or get_nested(get_replica_set(self.drain.snapshot, old_pod), "spec", "replicas") == 0
        )
        return not is_stopping and (self.drain.is_alive(old_pod) or not self.pod_evictions)

    def build_writes(self) -> list[Patch]:
        snapshot = self.drain.snapshot
        deployment, old_pod = self.workload.get_latest(snapshot), snapshot.get_latest(self.old_pods[0])
        if deployment is None or not restart_patches.build_cleanup_patch(deployment):
            self.pod_evictions = self.pod_evictions if self._is_reverted() else []
            return []
        if not (old_pod and self._can_keep_pod(old_pod) and get_active_restart(deployment)):
            self.pod_evictions = []
            return [Patch(deployment, restart_patches.build_cleanup_patch)]
        if not self.has_pods_serving:
            return [Patch(deployment, restart_patches.revert_restart)]
        # If the hold expired now, the controller would stop the old pod while the new one is deregistered.
        hold_seconds = restart_patches.get_extended_hold(
            self.drain, deployment, [pod_eviction.pod for pod_eviction in self.pod_evictions]
        )

        def extend_hold(latest: Obj) -> Obj | None:
            return (
                restart_patches.build_record_patch(latest, self._record, hold_seconds)
                if get_active_restart(latest)
                else None
            )

        return [restart_patches.RestartPatch(deployment, extend_hold)] if hold_seconds else []

    def emit_result(self) -> None:
        if self._is_reverted():
            message = f"restart rolled back: {self.workload.full_name} keeps its old pod"
            self.drain.event_log.emit(EventType.ROLLED_BACK, message, self.workload, node=self.node, method=self.method)
        else:
            self.emit(EventType.SURGE_READY, "had already moved")


class HandoffRollback(Rollback):
    """Reattaches the detached pods of one ReplicaSet, each after the eviction of its replacement."""

    method = "handoff"

    def __init__(self, drain: DrainState, workload: Workload, old_pods: list[Obj]) -> None:
        replica_set = get_replica_set(drain.snapshot, old_pods[0])
        surplus_pods = handoff.find_surplus_pods(drain.snapshot, replica_set) if replica_set else []
        super().__init__(drain, workload, old_pods, surplus_pods)
        self._old_pods_by_uid = dict(zip(map(get_uid, surplus_pods), old_pods, strict=False))  # By surplus pod.
        self._is_scaled_to_zero = get_nested(replica_set, "spec", "replicas") == 0
        self.pod_evictions += [PodEviction(pod, Phase.AWAITED) for pod in old_pods if self._is_scaled_to_zero]

    def build_stop_request(self, pod: Obj, remaining_pods: list[Obj]) -> StopRequest:
        # Reattach at once. A pod that the ReplicaSet creates meanwhile must be deleted before it is Ready.
        old_pod = self._old_pods_by_uid.get(get_uid(pod))
        latest = old_pod and self.drain.snapshot.get_latest(old_pod)
        writes = [Patch(latest, handoff.build_reattach_patch)] if latest else []
        return EvictSurplus(pod, remaining_pods, **self.get_eviction_options(remaining_pods), writes=writes)

    def can_stop_pods(self) -> bool:
        # A ReplicaSet deletes its unready pods first, and cannot tell a deregistered pod from those.
        replica_set = get_replica_set(self.drain.snapshot, self.old_pods[0])
        pods = (
            pod
            for pod in self.workload.list_active_pods(self.drain.snapshot)
            if get_replica_set(self.drain.snapshot, pod) is replica_set
        )
        return super().can_stop_pods() and all(map(is_healthy, pods))

    def build_writes(self) -> list[Patch]:
        latest_pods = filter(None, map(self.drain.snapshot.get_latest, self.old_pods))
        detached = [pod for pod in latest_pods if MOVING_LABEL in get_labels(pod) and not is_deleting(pod)]
        kept_uids = {
            get_uid(old_pod)
            for eviction in self.pod_evictions
            if (eviction.request or eviction.phase not in STOPPING)
            and (old_pod := self._old_pods_by_uid.get(eviction.uid))
        }
        writes = []
        for pod in detached:
            # A pod that its replacement owns would be garbage-collected with it.
            change = handoff.set_owner if get_uid(pod) in kept_uids else handoff.build_reattach_patch
            if change(pod):
                writes.append(Patch(pod, change))
        return writes

    def emit_result(self) -> None:
        detail = ", which was scaled to 0 and will delete it" if self._is_scaled_to_zero else ""
        for pod in self.old_pods:
            message = f"handoff rolled back: {get_full_name(pod)} is reattached to its ReplicaSet{detail}"
            self.drain.event_log.emit(
                EventType.ROLLED_BACK, message, self.workload, node=get_node_name(pod), method=self.method
            )
