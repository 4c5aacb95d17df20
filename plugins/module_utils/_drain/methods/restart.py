"""Moves a singleton by a rollout restart.

With a hold (a raised minReadySeconds), the drain deregisters and stops the old pod. Without one, the Deployment
controller stops it.
"""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from ..._clock import format_current_time
from ..._cluster import rollout
from ..._cluster.pod_status import Cause, PodProblem
from ..._cluster.snapshot import get_replica_set
from ..._cluster.trim import trim_object
from ..._events.event_log import EventType
from ..._objects import Obj, get_name
from ..._state.records import RestartRecord, get_active_restart
from ..pod_eviction import Phase
from ..requests import Patch
from ..stop_requests import EvictSurplus, StopRequest
from . import restart_patches as patches
from .base import MoveStatus
from .surge import Surge

if TYPE_CHECKING:
    from ..._plan.decision import Decision
    from ..state import DrainState


class Restart(Surge):
    """Restarts a one-replica Deployment."""

    method = "restart"

    def __init__(self, drain: DrainState, decisions: list[Decision]) -> None:
        super().__init__(drain, decisions)
        (self._old_eviction,) = self.pod_evictions
        self._deployment = self.workload.get_latest(drain.snapshot) or self.workload.obj or {}
        record = get_active_restart(self._deployment)
        self._adopted_record = record if record and record.pod_uid == self._old_eviction.uid else None
        self._record = self._adopted_record or RestartRecord(
            uid=self.workload.uid,
            generation=0,  # Set with each write.
            node=self.node,
            pod=get_name(self._old_eviction.pod),
            pod_uid=self._old_eviction.uid,
            restarted_at=format_current_time(),
            previous=self._deployment["derived"]["restarted_at"],
        )
        self._hold_seconds = decisions[0].hold_seconds
        self._has_hold = rollout.has_hold(self._deployment) if self._adopted_record else bool(self._hold_seconds)
        self._restart_request: Patch | None = None
        self._record_request: Patch | None = None
        self._is_written = self._is_superseded = False
        if not self._has_hold:
            self._old_eviction.phase = Phase.AWAITED
            self._old_eviction.deregistration_seconds, self._old_eviction.awaits_load_balancer = 0, False

    @property
    def stops_surplus_pods(self) -> bool:
        return self.failure is None

    @property
    def is_done(self) -> bool:
        deployment = self.workload.get_latest(self.drain.snapshot)
        has_record = self._is_written and deployment and self._build_cleanup_patch(deployment)
        is_refused = bool(self._record_request and self._record_request.is_complete and self._record_request.error)
        return super().is_done and (not has_record or is_refused)

    def build_stop_request(self, pod: Obj, remaining_pods: list[Obj]) -> StopRequest:
        if self.failure:
            return super().build_stop_request(pod, remaining_pods)
        deployment = self.workload.get_latest(self.drain.snapshot)
        replica_set = get_replica_set(self.drain.snapshot, pod)
        return EvictSurplus(
            pod,
            remaining_pods,
            **self.get_eviction_options(remaining_pods),
            deployment=deployment,
            writes=patches.build_scale_down(self.drain, self.workload, pod),
            gate=patches.build_gate_write(replica_set, is_gated=True),
            ungate=patches.build_gate_write(replica_set, is_gated=False),
        )

    def begin(self) -> None:
        self.status = MoveStatus.RUNNING
        if self._adopted_record:
            self.initial_uids, self._is_written = {self._old_eviction.uid}, True
            self.restore_initial_counts()
        else:
            self._restart_request = self.drain.send(patches.RestartPatch(self._deployment, self._build_restart_patch))
        self.track_replacement_wait(self.diagnose_wait(self._restart_request))

    def _build_restart_patch(self, latest: Obj) -> Obj | None:
        is_unchanged = latest["metadata"]["generation"] == self._deployment["metadata"]["generation"]
        return patches.build_restart_patch(latest, self._record, self._hold_seconds) if is_unchanged else None

    def track_rollout(self, deployment: Obj) -> None:
        write = self._restart_request
        if not self._is_written and write and write.is_complete and not write.error:
            self._is_written = bool(write.result) and self._has_own_restarted_at(write.result or {})
            if not self._is_written:
                self.status = MoveStatus.OUTDATED
                return
            self.emit_start()
        if self._is_written:
            self._update_record(deployment)
        if self.failure or self.status is not MoveStatus.RUNNING:
            return
        is_replaced = bool(self.list_replacements()) or deployment["spec"]["replicas"] == 0
        if is_replaced and self._old_eviction.phase is not Phase.AWAITED:
            self.mark_succeeded()
            if self._old_eviction.phase is Phase.HELD:
                self._old_eviction.phase = Phase.QUEUED
        elif is_replaced:
            self.track_required_wait(
                PodProblem(Cause.OLD_POD_KEPT, "the replacement is available, but the old pod is not stopping")
            )
        elif self.has_pods_serving:
            self.track_required_wait(self.diagnose_wait(write))

    def abort(self, problem: PodProblem) -> None:
        if self._restart_request:
            self._restart_request.should_retry = False
        super().abort(problem)

    def _has_own_restarted_at(self, deployment: Obj) -> bool:
        return bool(trim_object(deployment)["derived"]["restarted_at"] == self._record.restarted_at)

    def _is_template_unchanged(self, deployment: Obj) -> bool:
        """Return True if the pod template of `deployment` has not changed since our restart."""
        is_same = trim_object(deployment)["derived"]["template"] == self._deployment["derived"]["template"]
        return bool(is_same) and self._has_own_restarted_at(deployment)

    def _update_record(self, deployment: Obj) -> None:
        """Keep the record and the hold current while the old pod runs, remove both afterwards, and detect reverts."""
        is_writing = bool(self._record_request and (self._record_request.error or not self._record_request.is_complete))
        if not self.has_pods_serving:
            if not is_writing and self._build_cleanup_patch(deployment):
                self._record_request = self.drain.send(Patch(deployment, self._build_cleanup_patch))
        elif self.failure:
            return
        elif self._is_reverted(deployment["derived"]):
            self.abort(PodProblem(Cause.REVERTED, "our restart was reverted"))
        elif not self._is_template_unchanged(deployment):
            if not self._is_superseded:
                self._is_superseded = True
                self.emit(EventType.SURGE_PROGRESS, "was redeployed by another client; that rollout replaces the pod")
        elif self._has_hold and not rollout.has_hold(deployment):
            # The controller would stop the old pod while it is still a ready endpoint.
            self.abort(PodProblem(Cause.REVERTED, "the minReadySeconds that keeps its old pod was reverted"))
        elif not is_writing:
            hold_seconds = patches.get_extended_hold(self.drain, deployment, self.list_new_pods())
            if hold_seconds or not get_active_restart(deployment):
                change = partial(self._build_record_patch, deployment["metadata"]["generation"], hold_seconds)
                self._record_request = self.drain.send(patches.RestartPatch(deployment, change))

    def _build_cleanup_patch(self, deployment: Obj) -> Obj | None:
        """Return None if a concurrent drain has restarted `deployment` again, to move our replacement pod."""
        return patches.build_cleanup_patch_for_nodes([self.node], deployment)

    def _is_reverted(self, derived: Obj) -> bool:
        original_values = (self._record.previous, self._deployment["derived"]["template"])
        return (derived["restarted_at"], derived["template"]) == original_values

    def _build_record_patch(self, generation: int, hold_seconds: int, latest: Obj) -> Obj | None:
        """Return the patch that renews the record, or None if `latest` is no longer at `generation`.

        A record is valid for one generation, and any change to the spec, such as scaling, increments it.
        """
        is_unchanged = latest["metadata"]["generation"] == generation
        return patches.build_record_patch(latest, self._record, hold_seconds) if is_unchanged else None
