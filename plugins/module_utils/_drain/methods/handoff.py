"""Moves pods by detaching them from their ReplicaSet, which creates replacements while the old pods still serve."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from itertools import zip_longest
from typing import TYPE_CHECKING

from ..._cluster import rollout
from ..._cluster.pod_status import Cause, PodProblem
from ..._cluster.services import find_services
from ..._kube.access import Permission
from ..._kube.resources import PODS
from ..._objects import (
    Obj,
    get_annotations,
    get_controller_ref,
    get_labels,
    get_name,
    get_nested,
    get_uid,
    is_deleting,
    is_finished,
    is_healthy,
)
from ..._plan.decision import Pacing
from ..._state.records import (
    MOVING_LABEL,
    RECORD_ANNOTATION,
    TEMPLATE_HASH,
    HandoffRecord,
    decode_record,
    encode_record,
    get_active_handoff,
)
from ..pod_eviction import IN_PROGRESS_PHASES, STOPPING, Phase, PodEviction
from ..requests import Patch
from .base import MoveStatus
from .diagnosis import build_endpoint_problem
from .surge import Surge

if TYPE_CHECKING:
    from ..._cluster.snapshot import Snapshot
    from ..._plan.decision import Decision
    from ..state import DrainState

# A detached pod has no controller, so Argo CD with label tracking would consider it extraneous and prune it.
_ARGO_CD_OPT_OUTS = {
    "argocd.argoproj.io/compare-options": "IgnoreExtraneous",
    "argocd.argoproj.io/sync-options": "Prune=false",
}
_SURGE_POD_TIMEOUT_SECONDS = 5


def build_permission(namespace: str) -> Permission:
    return Permission("patch", PODS, namespace)


def _build_detach_patch(pod: Obj, *, for_capacity: bool) -> Obj | None:
    owner, template_hash = get_controller_ref(pod), get_labels(pod).get(TEMPLATE_HASH)
    if not owner or not template_hash or is_deleting(pod):
        return None
    previous_values = {key: get_annotations(pod).get(key) for key in _ARGO_CD_OPT_OUTS}
    record = HandoffRecord(get_uid(pod), template_hash, owner["name"], owner["uid"], for_capacity, previous_values)
    opt_outs = {
        key: ",".join(filter(None, (previous_values[key], option))) for key, option in _ARGO_CD_OPT_OUTS.items()
    }
    labels = {TEMPLATE_HASH: None, MOVING_LABEL: "true"}
    annotations, owners = (
        {**opt_outs, RECORD_ANNOTATION: encode_record(record)},
        _build_owners(pod, record.owner, record.owner),
    )
    return {"metadata": {"labels": labels, "annotations": annotations, "ownerReferences": owners}}


def _build_owners(pod: Obj, replica_set: Obj, owner: Obj) -> list[Obj]:
    """Return the ownerReferences of `pod` with `owner` instead of its ReplicaSet or its replacement."""
    references = pod["metadata"].get("ownerReferences", ())
    return [*(other for other in references if other["uid"] != replica_set["uid"] and other["kind"] != "Pod"), owner]


def set_owner(pod: Obj, replacement: Obj | None = None) -> Obj | None:
    """Return the patch by which a detached `pod` is garbage-collected with `replacement`, or else with its ReplicaSet.

    The owner is not a controller. The next deploy deletes a Ready replacement, but keeps an old ReplicaSet.
    """
    record = get_active_handoff(pod)
    if record is None or is_deleting(pod):
        return None
    owner = record.owner
    if replacement:
        owner = {"apiVersion": "v1", "kind": "Pod", "name": get_name(replacement), "uid": get_uid(replacement)}
    owners = _build_owners(pod, record.owner, owner)
    return None if owners == pod["metadata"].get("ownerReferences") else {"metadata": {"ownerReferences": owners}}


def build_reattach_patch(pod: Obj) -> Obj | None:
    """Return the patch that lets its ReplicaSet adopt the detached `pod`, and removes our label and annotations."""
    if MOVING_LABEL not in get_labels(pod) or is_deleting(pod):
        return None
    active_record, record = get_active_handoff(pod), decode_record(HandoffRecord, pod)
    labels = {MOVING_LABEL: None, **({TEMPLATE_HASH: active_record.template_hash} if active_record else {})}
    annotations = {**(record.annotations if record else {}), RECORD_ANNOTATION: None}
    return {
        "metadata": {"labels": labels, "annotations": annotations, **get_nested(set_owner(pod), "metadata", default={})}
    }


def _sort_by_creation_time(pods: list[Obj]) -> list[Obj]:
    return sorted(pods, key=lambda pod: pod["metadata"].get("creationTimestamp", ""))


def find_surplus_pods(snapshot: Snapshot, replica_set: Obj) -> list[Obj]:
    """Return the newest healthy pods that would exceed the replicas of `replica_set` after the reattachment."""
    pods = snapshot.list_dependents(get_uid(replica_set))
    healthy_pods = [pod for pod in pods if is_healthy(pod) and not is_finished(pod)]
    surplus_count = len(healthy_pods) - replica_set["spec"]["replicas"]
    return (
        _sort_by_creation_time([pod for pod in healthy_pods if not get_active_handoff(pod)])[-surplus_count:]
        if surplus_count > 0
        else []
    )


class Handoff(Surge):
    """Detaches a Deployment's pods, up to its maxSurge at a time.

    In a required handoff, each pod waits for its own replacement. In a handoff that only preserves capacity, a
    detached pod is evicted as soon as enough other pods are available.
    """

    method = "handoff"

    def __init__(self, drain: DrainState, decisions: list[Decision]) -> None:
        super().__init__(drain, decisions)
        self._for_capacity = self.pacing is Pacing.ROLLOUT
        self._detach_requests: dict[PodEviction, Patch | None] = {
            pod_eviction: None for pod_eviction in self.pod_evictions if get_active_handoff(pod_eviction.pod)
        }
        self._has_emitted_start = bool(self._detach_requests)
        self._replaced_count = 0
        self._owner_writes: dict[PodEviction, Patch] = {}
        if self._detach_requests:
            self.initial_uids -= set(map(get_uid, self._find_existing_replacements()))
            self.restore_initial_counts()

    def _find_existing_replacements(self) -> list[Obj]:
        """Return the replacements that an interrupted run's handoff created: the newest of the other pods."""
        old_uids = {pod_eviction.uid for pod_eviction in self.pod_evictions}
        other_pods = [
            pod for pod in self.workload.list_active_pods(self.drain.snapshot) if get_uid(pod) not in old_uids
        ]
        original_count = max((self.workload.get_replicas(self.drain.snapshot) or 0) - len(old_uids), 0)
        return _sort_by_creation_time(other_pods)[original_count:]

    @property
    def is_required(self) -> bool:
        return not self._for_capacity

    @property
    def blocks_cordon(self) -> bool:
        return super().blocks_cordon and not self._has_fallen_back

    @property
    def _has_fallen_back(self) -> bool:
        return self._for_capacity and self.pacing is not Pacing.ROLLOUT

    def begin(self) -> None:
        self.status = MoveStatus.RUNNING
        self.reconcile()

    def track_rollout(self, deployment: Obj) -> None:
        if self._has_fallen_back:
            self.limit_eviction_rate()
        elif not self.failure:
            self._detach_next_pods(deployment)
            self._verify_detached_pods()
        if self.status is MoveStatus.RUNNING and not (self.failure or self._has_fallen_back):
            self._track_replacements(deployment)

    def _detach_next_pods(self, deployment: Obj) -> None:
        max_surge = (
            max(rollout.get_max_surge(deployment), 1) if self.drain.policy.keep_capacity else len(self.pod_evictions)
        )
        # A deregistered pod does not count against maxSurge, like a pod in its preStop sleep during a rollout.
        surge_count = sum(
            pod_eviction.phase not in IN_PROGRESS_PHASES - {Phase.CHECKING} for pod_eviction in self._detach_requests
        )
        attached = [held for held in self.list_in_phase(Phase.HELD) if held not in self._detach_requests]
        for pod_eviction in attached[: max(max_surge - surge_count, 0)]:
            change = partial(_build_detach_patch, for_capacity=self._for_capacity)
            self._detach_requests[pod_eviction] = self.drain.send(Patch(pod_eviction.pod, change))

    def _list_detached(self) -> list[PodEviction]:
        return [
            pod_eviction
            for pod_eviction, write in self._detach_requests.items()
            if write is None or (write.is_complete and not write.error)
        ]

    def _verify_detached_pods(self) -> None:
        detached = self._list_detached()
        if detached and not self._has_emitted_start:
            self._has_emitted_start = True
            self.emit_start()
        if any(
            pod_eviction.phase in (Phase.HELD, Phase.QUEUED) and not get_active_handoff(pod_eviction.pod)
            for pod_eviction in detached
        ):
            self.abort(PodProblem(Cause.REVERTED, "the patch that detached its pod was reverted"))

    def _track_replacements(self, deployment: Obj) -> None:
        detached, replacements = self._list_detached(), self.list_replacements()
        serving_pods = [pod for pod in replacements if not self._find_missing_services(pod)]
        if len(serving_pods) > self._replaced_count:
            self._replaced_count, self.wait = len(serving_pods), None  # Each replacement has its own rollout_timeout.
        self._update_owners(detached, _sort_by_creation_time(serving_pods))
        detached_uids = {pod_eviction.uid for pod_eviction in self._detach_requests}
        remaining_count = sum(
            get_uid(pod) in self.initial_uids - detached_uids for pod in self.drain.list_available_pods(self.workload)
        )
        # After a scale-down, the ReplicaSet creates fewer replacements than there are detached pods.
        missing_count = min(len(self._detach_requests), deployment["spec"]["replicas"] - remaining_count) - len(
            serving_pods
        )
        held = [pod_eviction for pod_eviction in detached if pod_eviction.phase is Phase.HELD]
        in_flight_count = len(self._detach_requests) - len(detached)
        for pod_eviction in held if self._for_capacity else held[max(missing_count - in_flight_count, 0) :]:
            pod_eviction.phase = Phase.QUEUED
        if not self.list_in_phase(Phase.HELD, *([Phase.QUEUED] if self._for_capacity else [])):
            self.mark_succeeded()
        elif missing_count <= 0:
            self.wait = None
        elif self._for_capacity:
            problem = self._diagnose_replacements(replacements)
            has_scheduling_timeout = problem.cause is Cause.UNSCHEDULABLE and problem.timeout_seconds is not None
            self.track_capacity_wait(
                replace(problem, timeout_seconds=_SURGE_POD_TIMEOUT_SECONDS) if has_scheduling_timeout else problem
            )
        else:
            self.track_required_wait(self._diagnose_replacements(replacements))

    def _update_owners(self, detached: list[PodEviction], replacements: list[Obj]) -> None:
        for pod_eviction, replacement in zip_longest(detached, replacements[: len(detached)]):
            write, change = self._owner_writes.get(pod_eviction), partial(set_owner, replacement=replacement)
            is_writing = write and (write.error or not write.is_complete)
            if not is_writing and pod_eviction.phase not in STOPPING and change(pod_eviction.pod):
                self._owner_writes[pod_eviction] = self.drain.send(Patch(pod_eviction.pod, change))

    def _find_missing_services(self, replacement: Obj) -> list[str]:
        """Return the old pods' Services that do not select `replacement`, and so would have no endpoint."""
        if self._for_capacity:
            return []
        snapshot = self.drain.snapshot
        new_services = set(map(get_name, find_services(snapshot, replacement)))
        endpoints, old_uids = (
            snapshot.get_ready_endpoints(self.workload.namespace),
            {pod_eviction.uid for pod_eviction in self.pod_evictions},
        )
        old_services = {
            get_name(service)
            for pod_eviction in self.list_in_phase(Phase.HELD)
            for service in find_services(snapshot, pod_eviction.pod)
        }
        return sorted(
            name for name in old_services - new_services if endpoints.get(name) and endpoints[name] <= old_uids
        )

    def _diagnose_replacements(self, replacements: list[Obj]) -> PodProblem:
        for pod in replacements:
            if missing_services := self._find_missing_services(pod):
                return build_endpoint_problem(pod, missing_services)
        return self.diagnose_wait(
            next((write for write in self._detach_requests.values() if write and write.error), None)
        )

    def abort(self, problem: PodProblem) -> None:
        for write in filter(None, self._detach_requests.values()):
            write.should_retry = False
        if self._for_capacity:
            self.skip_capacity_wait(problem, keeps_only_one=True)
            return
        self.fail(problem)
        if self.drain.limits.proceeds_on_timeout and not self.list_new_pods():
            # Reattach the pods: if none has a controller, a PDB expects 0 pods and allows no eviction.
            for pod_eviction in self._list_detached():
                self.drain.send(Patch(pod_eviction.pod, build_reattach_patch))
