"""The base class of restart and handoff, which start a new pod while the old one still serves."""

from __future__ import annotations

from abc import abstractmethod
from typing import TYPE_CHECKING

from ..._cluster import services
from ..._cluster.pod_status import Cause, PodProblem
from ..._events.event_log import EventType
from ..._objects import Obj, get_node_name, get_uid, is_deleting, is_healthy
from ..._state.records import DRAIN_TAINT
from ..pod_eviction import Phase
from ..stop_requests import Evict
from .base import Move, MoveStatus
from .diagnosis import diagnose_replacements

if TYPE_CHECKING:
    from ..._plan.decision import Decision
    from ..requests import Request
    from ..state import DrainState

_MAX_MISSCHEDULED = 2


class Surge(Move):
    """A move that starts the replacements of a Deployment's pods before it stops those pods."""

    def __init__(self, drain: DrainState, decisions: list[Decision]) -> None:
        super().__init__(drain, decisions)
        pods = self.workload.list_active_pods(drain.snapshot)
        self.initial_uids = set(map(get_uid, pods))  # Any other pod is a replacement.
        self._initial_counts = (sum(map(is_healthy, pods)), len(pods))  # Ready and total.
        self._misscheduled_uids: set[str] = set()
        self._has_had_replacement = self._has_succeeded = self._is_disrupted = False

    @abstractmethod
    def begin(self) -> None:
        """Request the first replacement, or resume the surge of an interrupted run."""

    @abstractmethod
    def track_rollout(self, deployment: Obj) -> None:
        """Advance the running surge, given the latest version of `deployment`."""

    @property
    def is_required(self) -> bool:
        """Whether stopping the old pods without this surge would cause an outage."""
        return True

    @property
    def is_done(self) -> bool:
        return super().is_done and self.wait is None

    @property
    def blocks_cordon(self) -> bool:
        """Whether the cordon must wait for an available replacement. Some operators fail over on a cordon."""
        is_finished = self._has_had_replacement or self._has_succeeded or self.failure or self.is_done
        return not is_finished

    @property
    def is_scheduled(self) -> bool:
        """Whether the replacements requested so far have been scheduled."""
        new_pods = self.list_new_pods()
        return not self.blocks_cordon or (bool(new_pods) and all(map(get_node_name, new_pods)))

    def reconcile(self) -> None:
        if self.status is not MoveStatus.RUNNING or (self._has_succeeded and self.is_done):
            return
        deployment = self.workload.get_latest(self.drain.snapshot)
        if deployment is None or is_deleting(deployment):
            self.status = MoveStatus.OUTDATED
            self.emit(EventType.SURGE_PROGRESS, "was deleted, so there is nothing to move")
            return
        self._has_had_replacement = self._has_had_replacement or bool(self.list_replacements())
        if self._is_unreplaced(deployment):
            self._track_recovery()
        else:
            self.track_rollout(deployment)
        if self.wait:
            self._delete_misscheduled_pods()

    def _is_unreplaced(self, deployment: Obj) -> bool:
        """Return True if the old pods are stopping and no replacement is available yet."""
        is_finished = self.failure or (self._has_succeeded and self.wait is None)
        is_expected = self.is_required and deployment["spec"]["replicas"] and not is_finished
        return bool(is_expected) and not self.has_pods_serving and not self.list_replacements()

    def _track_recovery(self) -> None:
        if not self._is_disrupted and not self.workload.list_serving_pods(self.drain.snapshot):
            self._is_disrupted = True
            self.emit(
                EventType.DISRUPTION,
                "is down: another client stopped its pod before the replacement was Ready. "
                f"If that client is a descheduler, add {DRAIN_TAINT['key']} to its excludedTaints",
            )
        self.track_required_wait(self.diagnose_wait(None))

    def list_new_pods(self) -> list[Obj]:
        return [
            pod for pod in self.workload.list_active_pods(self.drain.snapshot) if get_uid(pod) not in self.initial_uids
        ]

    def list_replacements(self) -> list[Obj]:
        """Return the new pods that are available on other nodes."""
        available_pods = self.drain.list_available_pods(self.workload) if self.list_new_pods() else []
        return [
            pod
            for pod in available_pods
            if get_uid(pod) not in self.initial_uids and not self.drain.is_on_draining_node(pod)
        ]

    def list_settling_pods(self) -> list[Obj]:
        """Return the new pods within settle_time. Without a readiness probe, a pod is Ready before it listens."""
        drain = self.drain
        if self.status is not MoveStatus.RUNNING or not any(
            is_healthy(pod_eviction.pod) for pod_eviction in self.list_in_phase(Phase.HELD, Phase.QUEUED)
        ):
            return []
        settling_pods = (pod for pod in self.list_new_pods() if is_healthy(pod) and drain.is_settling(pod))
        return [pod for pod in settling_pods if services.may_deregister(drain.snapshot, pod)]

    def diagnose_wait(self, write: Request | None) -> PodProblem:
        """Return why no replacement is available. `write` is the request that starts the surge, if any."""
        if write and write.error:
            timeout_seconds = 0 if write.is_complete else None
            return PodProblem(Cause.WRITE_REFUSED, f"the {self.method} was refused: {write.error}", timeout_seconds)
        available_uids = set(map(get_uid, self.list_replacements()))
        return diagnose_replacements(
            self.drain, self.workload, (pod for pod in self.list_new_pods() if get_uid(pod) not in available_uids)
        )

    def track_required_wait(self, problem: PodProblem) -> None:
        """Record `problem` for a replacement that the old pod must wait for, and abort if it is fatal."""
        may_fail_early = not self.drain.limits.proceeds_on_timeout or problem.cause is Cause.WRITE_REFUSED
        if fatal_problem := self.track_replacement_wait(problem).get_fatal_problem(may_fail_early=may_fail_early):
            self.abort(fatal_problem)

    def abort(self, problem: PodProblem) -> None:
        self.fail(problem)

    def restore_initial_counts(self) -> None:
        """Reset the initial pod counts to those from before an interrupted run began this surge."""
        self._initial_counts = (len(self.initial_uids), len(self.initial_uids))

    def emit_start(self) -> None:
        ready_count, total_count = self._initial_counts
        self.emit(EventType.SURGE_STARTED, f"has {ready_count}/{total_count} pods Ready, {self.method} started")

    def mark_succeeded(self) -> None:
        self.wait = None
        if not self._has_succeeded:
            self._has_succeeded = True
            nodes = sorted({get_node_name(pod) for pod in self.list_replacements()})
            detail = f"replacement on {', '.join(nodes)}" if nodes else "no replacement is required"
            self.emit(EventType.SURGE_READY, f"{self._format_counts()}, {detail}", to_node=",".join(nodes))

    def format_progress(self, problem: PodProblem) -> str:
        return f"{self._format_counts()}, {problem.text}"

    def _format_counts(self) -> str:
        """Format the Ready and total pod counts, with the surge pods and before the surge."""
        (ready, total), new_pods = self._initial_counts, self.list_new_pods()
        return f"has {ready + sum(map(is_healthy, new_pods))}/{total + len(new_pods)} pods Ready (was {ready}/{total})"

    def _delete_misscheduled_pods(self) -> None:
        """Delete replacements that were scheduled on a draining node, so that the scheduler retries."""
        for pod in self.list_new_pods():
            if not self.drain.is_on_draining_node(pod) or (
                get_uid(pod) in self._misscheduled_uids and not is_healthy(pod)
            ):
                continue
            if is_healthy(pod) or len(self._misscheduled_uids) >= _MAX_MISSCHEDULED:
                text = f"its replacement was scheduled on the same node, {get_node_name(pod)}, despite the drain taint"
                self.abort(PodProblem(Cause.SAME_NODE, text))
                return
            self._misscheduled_uids.add(get_uid(pod))
            self.drain.send(Evict(pod, [], checks_heartbeat=False))
