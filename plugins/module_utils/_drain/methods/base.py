"""The base class of the methods that move a workload's pods off the draining nodes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import replace
from enum import Enum, auto
from typing import TYPE_CHECKING, ClassVar

from ..._cluster import rollout
from ..._cluster.pod_status import Cause, PodProblem, is_blocked_by_topology_spread, is_persistently_unready
from ..._cluster.workload import find_workload
from ..._events.event_log import EventType
from ..._objects import Obj, get_node_name, get_uid
from ..._plan.decision import Pacing
from ..._plan.delays import compute_deregistration_seconds, needs_load_balancer_delay
from ..._plan.policy import Consent
from ..._text import format_count
from ..pod_eviction import IN_PROGRESS_PHASES, Phase, PodEviction, WaitReason
from ..stop_requests import DryRunEviction, Evict, StopRequest
from .diagnosis import ReplacementWait, diagnose_replacements

if TYPE_CHECKING:
    from ..._plan.decision import Decision
    from ..state import DrainState

# These causes prevent a surge pod but do not indicate an unhealthy workload, so the drain continues without one.
_NO_SURGE_POD_CAUSES = (
    Cause.UNSCHEDULABLE,
    Cause.POD_REFUSED,
    Cause.VOLUME,
    Cause.SAME_NODE,
    Cause.WRITE_REFUSED,
    Cause.REVERTED,
)
_SPREAD_TIMEOUT_SECONDS = 20


class MoveStatus(Enum):
    """The lifecycle state of a move."""

    PENDING = auto()  # The move waits for the cordon, or for a slot under max_concurrent_surges.
    RUNNING = auto()
    OUTDATED = auto()  # The workload has changed, and its pods must be planned again.
    FAILED = auto()


class Move(ABC):
    """The pods of one workload that leave by one method. It queues each pod, and EvictionQueue stops it."""

    method: ClassVar[str] = "evict"
    first_phase: ClassVar[Phase] = Phase.HELD

    def __init__(self, drain: DrainState, decisions: list[Decision]) -> None:
        self.drain, self.workload, self.node = drain, decisions[0].workload, decisions[0].node
        self.pacing, self.group_minimum = decisions[0].pacing, decisions[0].group_minimum
        self.status = MoveStatus.PENDING
        self.failure: PodProblem | None = None
        self.wait: ReplacementWait | None = None  # Set while the move waits for a replacement.
        self.pod_evictions = [self._build_pod_eviction(decision) for decision in decisions]
        pods = self.workload.list_active_pods(drain.snapshot)
        self._initial_serving_count = sum(map(drain.is_alive, pods))
        self._persistently_unready_count = sum(is_persistently_unready(drain.snapshot, pod) for pod in pods)
        self._was_degraded = self._initial_serving_count < (self.workload.get_replicas(drain.snapshot) or 0) or bool(
            self.workload.deployment and rollout.is_rolling(self.workload.deployment)
        )
        self._spread_blocked_since: float | None = None

    @abstractmethod
    def reconcile(self) -> None:
        """Advance the move from the current snapshot, and queue the requests that are due."""

    @property
    def blocks_cordon(self) -> bool:
        return False

    @property
    def has_begun(self) -> bool:
        return self.status is not MoveStatus.PENDING

    @property
    def is_done(self) -> bool:
        return all(pod_eviction.phase is Phase.DELETED for pod_eviction in self.pod_evictions)

    @property
    def has_pods_serving(self) -> bool:
        """Whether any pod of the move is not yet terminating."""
        return len(self.list_in_phase(Phase.TERMINATING, Phase.DELETED)) < len(self.pod_evictions)

    @property
    def stops_surplus_pods(self) -> bool:
        """Whether the pods are surplus to their ReplicaSet when they stop, so that PDBs do not apply."""
        return False

    @property
    def uses_eviction_api(self) -> bool:
        """Whether its pods are stopped through the Eviction API, which consults their PDBs."""
        return not (self.stops_surplus_pods or self.drain.policy.allows(Consent.BYPASS_PDB, self.workload))

    def list_settling_pods(self) -> list[Obj]:
        """Return the new pods to keep deregistered until their settle_time has passed."""
        return []

    def build_check_request(self, pod: Obj, remaining_pods: list[Obj]) -> StopRequest:
        request_class = DryRunEviction if self.uses_eviction_api else StopRequest
        return request_class(pod, remaining_pods, any(map(self.drain.needs_heartbeat_check, remaining_pods)))

    def build_stop_request(self, pod: Obj, remaining_pods: list[Obj]) -> StopRequest:
        return Evict(pod, remaining_pods, **self.get_eviction_options(remaining_pods))

    def get_eviction_options(self, remaining_pods: list[Obj]) -> Obj:
        return {
            "checks_heartbeat": any(map(self.drain.needs_heartbeat_check, remaining_pods)),
            "grace_period": self.drain.policy.grace_period,
            "bypasses_pdb": self.drain.policy.allows(Consent.BYPASS_PDB, self.workload),
        }

    def get_event_node(self, pod: Obj) -> str:
        """Return the node under maintenance that an event about `pod` belongs to."""
        return get_node_name(pod)

    def list_in_phase(self, *phases: Phase) -> list[PodEviction]:
        return [pod_eviction for pod_eviction in self.pod_evictions if pod_eviction.phase in phases]

    def list_available_pods(self) -> list[Obj]:
        """Return the pods that count towards `compute_min_ready`: those of the workload, or of its group."""
        if self.group_minimum is None:
            return self.drain.list_available_pods(self.workload)
        snapshot, group = self.drain.snapshot, self.group_minimum.group
        workloads = dict.fromkeys(find_workload(snapshot, pod) for pod in group.list_members(snapshot))
        return [pod for workload in workloads for pod in self.drain.list_available_pods(workload) if group.matches(pod)]

    def compute_min_ready(self) -> int:
        """Return how many pods must stay available."""
        snapshot = self.drain.snapshot
        controller, replicas = self.workload.get_latest(snapshot), self.workload.get_replicas(snapshot)
        if self.pacing is Pacing.NONE or replicas == 0 or (self.workload.obj and controller is None):
            return 0
        if self.pacing is Pacing.GROUP and self.group_minimum:
            return self.group_minimum.min_ready
        if self.pacing is Pacing.KEEP_ONE or controller is None or replicas is None:
            return 1
        max_unavailable = rollout.get_max_unavailable(controller) if self.workload.deployment else 0
        if self.pacing is Pacing.ROLLOUT:
            return max(min(replicas - max_unavailable, self._initial_serving_count), 1)
        return max(replicas - max(max_unavailable, 1) - self._persistently_unready_count, 1)

    def emit(self, event_type: EventType, message: str, to_node: str | None = None) -> None:
        text = f"{self.workload.full_name} {message}"
        self.drain.event_log.emit(event_type, text, self.workload, node=self.node, method=self.method, to_node=to_node)

    def fail(self, problem: PodProblem) -> None:
        """Fail the move with `problem`. With on_timeout=proceed, evict its pods without a replacement instead."""
        self.failure, self.wait = problem, None
        self.emit(EventType.SURGE_FAILED, f"did not move: {problem.text}")
        if not self.drain.limits.proceeds_on_timeout:
            self.status = MoveStatus.FAILED
            return
        self.pacing = Pacing.NONE
        self.emit(EventType.DISRUPTION, "is evicted without a Ready replacement, because on_timeout=proceed")
        for pod_eviction in self.list_in_phase(Phase.AWAITED, Phase.HELD):
            pod_eviction.phase = Phase.QUEUED

    def track_replacement_wait(self, problem: PodProblem) -> ReplacementWait:
        self.wait = self.wait or ReplacementWait(self.drain)
        if self.wait.record_problem(problem):
            self.emit(EventType.SURGE_PROGRESS, self.format_progress(problem))
        return self.wait

    def format_progress(self, problem: PodProblem) -> str:
        return f"is waiting: {problem.text}"

    def track_capacity_wait(self, problem: PodProblem) -> None:
        """Wait for a replacement that only preserves capacity, and continue without it if it cannot be created.

        A replacement that starts and then crashes fails the move, because more evictions would cause an outage.
        """
        if problem.cause in _NO_SURGE_POD_CAUSES and self.list_in_phase(*IN_PROGRESS_PHASES - {Phase.DELETED}):
            problem = replace(problem, timeout_seconds=None)  # The old pod may still hold the resources that it needs.
        wait = self.track_replacement_wait(problem)
        if fatal_problem := wait.get_fatal_problem():
            self.skip_capacity_wait(fatal_problem, keeps_only_one=wait.has_timed_out)

    def skip_capacity_wait(self, problem: PodProblem, *, keeps_only_one: bool = False) -> None:
        """Lower the number of pods that must stay Ready, or fail if `problem` shows that new pods are broken."""
        if not (problem.cause in _NO_SURGE_POD_CAUSES or self._was_degraded or self.drain.limits.proceeds_on_timeout):
            self.fail(problem)
            return
        was_surging = self.pacing is Pacing.ROLLOUT
        self.pacing, self.wait = Pacing.STEPWISE if was_surging and not keeps_only_one else Pacing.KEEP_ONE, None
        text = (
            "cannot keep its capacity, and keeps at least "
            f"{format_count(self.compute_min_ready(), 'Ready pod')}: {problem.text}"
        )
        self.emit(EventType.SURGE_FAILED if was_surging else EventType.WARNING, text)
        for pod_eviction in self.list_in_phase(Phase.HELD):
            pod_eviction.phase = Phase.QUEUED

    def limit_eviction_rate(self) -> None:
        """Track the replacements of pods that were evicted without a surge, while the next eviction waits for them."""
        drain = self.drain
        wait_reasons = {pod_eviction.wait_reason for pod_eviction in self.list_in_phase(Phase.QUEUED)}
        if not wait_reasons & {WaitReason.CAPACITY, WaitReason.LAST_READY, WaitReason.PDB}:
            self.wait = None
            return
        available_uids = set(map(get_uid, drain.list_available_pods(self.workload)))
        old_uids = {pod_eviction.uid for pod_eviction in self.pod_evictions}
        pending_pods = [
            pod
            for pod in self.workload.list_active_pods(drain.snapshot)
            if get_uid(pod) not in available_uids | old_uids
            and (get_node_name(pod) not in drain.snapshot.stale_heartbeat_nodes)
        ]
        if WaitReason.CAPACITY in wait_reasons and not self.list_in_phase(
            Phase.CHECKING, Phase.APPROVED, Phase.STOP_REQUESTED
        ):
            problem = diagnose_replacements(drain, self.workload, pending_pods)
            # A StatefulSet recreates a pod only after its deletion, and reattaching a volume can be slow.
            is_expected = problem.cause is Cause.VOLUME or (
                problem.cause is Cause.NO_POD and self.list_in_phase(Phase.TERMINATING)
            )
            self.track_capacity_wait(replace(problem, timeout_seconds=None) if is_expected else problem)
        else:
            self.wait = None
            self._fail_if_spread_blocks(pending_pods)

    def _fail_if_spread_blocks(self, pending_pods: list[Obj]) -> None:
        blocked_pod = next(filter(is_blocked_by_topology_spread, pending_pods), None)
        if blocked_pod is None or self.list_in_phase(Phase.TERMINATING) or self.drain.has_autoscaler:
            self._spread_blocked_since = None
        elif self._spread_blocked_since is None:
            self._spread_blocked_since = self.drain.now
        elif self.drain.now - self._spread_blocked_since >= _SPREAD_TIMEOUT_SECONDS:
            problem = diagnose_replacements(self.drain, self.workload, [blocked_pod])
            self.failure, self.status = replace(problem, cause=Cause.TOPOLOGY_SPREAD), MoveStatus.FAILED
            self.emit(EventType.SURGE_FAILED, f"did not move: {problem.text}")

    def _build_pod_eviction(self, decision: Decision) -> PodEviction:
        snapshot, policy, pod = self.drain.snapshot, self.drain.policy, decision.pod
        if self.first_phase is Phase.AWAITED or decision.outage:
            return PodEviction(pod, self.first_phase, stop_order=decision.stop_order)
        awaits_balancer = decision.is_replaced and needs_load_balancer_delay(snapshot, policy, pod)
        return PodEviction(
            pod,
            self.first_phase,
            compute_deregistration_seconds(snapshot, policy, pod),
            awaits_balancer,
            decision.stop_order,
        )
