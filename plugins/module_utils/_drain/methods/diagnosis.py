"""Diagnoses why a replacement pod is not available, and decides when to stop waiting for it."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import TYPE_CHECKING

from ..._cluster.pod_status import Cause, PodProblem, find_pod_problem
from ..._objects import Obj, get_condition, get_nested, get_node_name, get_uid, is_healthy

if TYPE_CHECKING:
    from collections.abc import Iterable

    from ..._cluster.workload import Workload
    from ..state import DrainState

# A probe's message can quote its command or output, so only these parts of it are repeated.
_PROBE_RESULT = re.compile(r"statuscode: \d+|connection refused|context deadline exceeded|timed out|no route to host")
_NO_POD_TIMEOUT_SECONDS = 60
_REFUSAL_TIMEOUT_SECONDS = 10
_QUOTA_TIMEOUT_SECONDS = 45  # Our other surges release quota as their old pods are deleted.
_MULTI_ATTACH_TIMEOUT_SECONDS = 30
NO_POD = PodProblem(Cause.NO_POD, "no new pod was created", _NO_POD_TIMEOUT_SECONDS)


def diagnose_replacements(drain: DrainState, workload: Workload, unavailable_pods: Iterable[Obj]) -> PodProblem:
    """Return a problem of `unavailable_pods`, preferring one with a timeout. If empty, return why no pod exists."""
    problems = [_diagnose_pod(drain, pod) for pod in unavailable_pods]
    return (
        min(problems, key=lambda problem: problem.timeout_seconds is None)
        if problems
        else _diagnose_missing_pod(drain, workload)
    )


def _diagnose_pod(drain: DrainState, pod: Obj) -> PodProblem:
    subject = f"replacement on {get_node_name(pod)}" if get_node_name(pod) else "replacement"
    if problem := find_pod_problem(pod):
        may_gain_capacity = problem.cause is Cause.UNSCHEDULABLE and (
            get_nested(pod, "status", "nominatedNodeName") or drain.has_autoscaler
        )
        return PodProblem(
            problem.cause, f"{subject} {problem.text}", None if may_gain_capacity else problem.timeout_seconds
        )
    if is_healthy(pod):
        if not drain.is_alive(pod):
            return PodProblem(Cause.NODE_LOST, f"{subject} is unavailable: that node has a stale heartbeat")
        if drain.is_settling(pod):
            return PodProblem(Cause.SETTLING, f"{subject} has no readiness probe, and waits for settle_time")
        if missing_services := drain.find_missing_endpoints(pod):
            return build_endpoint_problem(pod, missing_services)
        return PodProblem(Cause.SETTLING, f"{subject} is Ready, but not yet for minReadySeconds")
    node = drain.snapshot.get_node(get_node_name(pod))
    if node and get_condition(node, "Ready").get("status") != "True":
        return PodProblem(Cause.NODE_LOST, f"{subject} is unavailable: that node is not Ready")
    problem = _diagnose_starting_pod(pod, drain.snapshot.warnings.get(get_uid(pod), {}))
    return replace(problem, text=f"{subject} {problem.text}")


def build_endpoint_problem(pod: Obj, services: list[str]) -> PodProblem:
    text = f"replacement on {get_node_name(pod)} is not a ready endpoint of Service {', '.join(services)}"
    return PodProblem(Cause.NOT_AN_ENDPOINT, text)


def _diagnose_starting_pod(pod: Obj, warning: Obj) -> PodProblem:
    reason, message = warning.get("reason"), warning.get("message", "")
    if get_nested(pod, "status", "phase") == "Running":
        detail = "".join(f" ({probe_result})" for probe_result in _PROBE_RESULT.findall(message)[:1])
        probe_failure = (
            f": its {message.split()[0].lower()} probe fails{detail}" if reason == "Unhealthy" and message else ""
        )
        return PodProblem(Cause.NOT_READY, f"is Running but not Ready{probe_failure}")
    if reason in ("FailedAttachVolume", "FailedMount", "FailedMapVolume"):
        timeout_seconds = _MULTI_ATTACH_TIMEOUT_SECONDS if "Multi-Attach" in message else None
        return PodProblem(Cause.VOLUME, f"waits for a volume: {message}", timeout_seconds)
    if reason == "FailedCreatePodSandBox":
        return PodProblem(Cause.STARTING, f"cannot start: {message}")
    if get_node_name(pod):
        return PodProblem(Cause.STARTING, "is starting")
    return PodProblem(Cause.AWAITS_SCHEDULER, "waits for the scheduler")


def _diagnose_missing_pod(drain: DrainState, workload: Workload) -> PodProblem:
    for replica_set in drain.snapshot.list_dependents(workload.uid):
        if message := get_condition(replica_set, "ReplicaFailure").get("message"):
            timeout_seconds = _QUOTA_TIMEOUT_SECONDS if "exceeded quota" in message else _REFUSAL_TIMEOUT_SECONDS
            is_persistent = "failed calling webhook" not in message
            return PodProblem(
                Cause.POD_REFUSED, f"the replacement was refused: {message}", timeout_seconds if is_persistent else None
            )
    return NO_POD


class ReplacementWait:
    """Tracks the duration of one wait for a replacement, and of its current problem."""

    _REPORT_AFTER_SECONDS = 5  # Shorter problems are a normal part of pod startup.
    _STABLE_SECONDS = 1

    def __init__(self, drain: DrainState) -> None:
        self._drain = drain
        self._started_at = self._problem_since = self._changed_at = drain.now
        self._reported_problem: PodProblem | None = None
        self.problem = NO_POD

    def record_problem(self, problem: PodProblem) -> bool:
        """Store `problem` as the latest diagnosis. Return True once, when it has lasted long enough to report."""
        now = self._drain.now
        if problem.timeout_seconds != self.problem.timeout_seconds:
            self._problem_since = now
        if problem != self.problem:
            self.problem, self._changed_at = problem, now
        is_reportable = (
            now - self._started_at > self._REPORT_AFTER_SECONDS and now - self._changed_at > self._STABLE_SECONDS
        )
        if is_reportable and problem != self._reported_problem:
            self._reported_problem = problem
            return True
        return False

    @property
    def has_timed_out(self) -> bool:
        return self._drain.now - self._started_at >= self._drain.limits.rollout_timeout

    def get_fatal_problem(self, *, may_fail_early: bool = True) -> PodProblem | None:
        """Return the current problem if rollout_timeout has expired or, with `may_fail_early`, its own timeout has."""
        problem = self.problem
        if self.has_timed_out:
            return replace(
                problem, text=f"rollout_timeout={self._drain.limits.rollout_timeout:g}s expired: {problem.text}"
            )
        if (
            may_fail_early
            and problem.timeout_seconds is not None
            and self._drain.now - self._problem_since >= problem.timeout_seconds
        ):
            return replace(problem, text=f"{problem.text}, and waiting longer would not help")
        return None
