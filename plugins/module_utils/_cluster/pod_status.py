"""Determines from a pod's status why it is not Ready."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto
from typing import TYPE_CHECKING

from .._clock import parse_timestamp
from .._objects import Obj, get_condition, get_nested, get_node_name, is_healthy, is_ready

if TYPE_CHECKING:
    from .snapshot import Snapshot

# How long a container may stay in each waiting reason before the problem counts as permanent.
_TIMEOUT_SECONDS_BY_REASON = {
    "InvalidImageName": 0,
    "ErrImageNeverPull": 0,
    "CreateContainerConfigError": 20,
    "CreateContainerError": 20,
    "ErrImagePull": 30,
    "ImagePullBackOff": 30,
}
_SCHEDULING_TIMEOUT_SECONDS = 20
_CRASH_LOOP_RESTARTS = 3
_MAX_STARTUP_SECONDS = 300
_LONG_RUN_SECONDS = 600  # The kubelet also resets its crash backoff after a container has run this long.


class Cause(Enum):
    """The reason why a workload's replacement pod is not available yet."""

    NO_POD = auto()
    POD_REFUSED = auto()  # Admission or a quota rejected the pod's creation.
    AWAITS_SCHEDULER = auto()
    UNSCHEDULABLE = auto()
    TOPOLOGY_SPREAD = auto()
    VOLUME = auto()
    STARTING = auto()
    CONTAINER_FAILS = auto()  # An image error, a configuration error or a crash loop.
    NOT_READY = auto()
    SETTLING = auto()  # Ready, but not for long enough.
    NOT_AN_ENDPOINT = auto()
    NODE_LOST = auto()
    SAME_NODE = auto()
    OLD_POD_KEPT = auto()
    WRITE_REFUSED = auto()
    REVERTED = auto()
    ROLLOUT = auto()  # A rollout that the drain did not start must finish first.


@dataclass(frozen=True)
class PodProblem:
    """A problem with a pod or with a workload's move."""

    cause: Cause
    text: str
    timeout_seconds: float | None = None  # When the problem counts as permanent. None: it may resolve itself.


def find_pod_problem(pod: Obj) -> PodProblem | None:
    """Return the problem of the unready `pod`, or None if it is only starting or failing its probe."""
    scheduled = get_condition(pod, "PodScheduled")
    if scheduled.get("status") == "False":
        text = f"cannot be scheduled: {scheduled.get('message', scheduled.get('reason'))}"
        return PodProblem(Cause.UNSCHEDULABLE, text, _SCHEDULING_TIMEOUT_SECONDS)
    status = pod.get("status", {})
    for container in (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())):
        waiting = get_nested(container, "state", "waiting", default={})
        terminated = get_nested(container, "state", "terminated") or get_nested(container, "lastState", "terminated")
        if waiting.get("reason") in _TIMEOUT_SECONDS_BY_REASON:
            reason = "ImagePullBackOff" if waiting["reason"] == "ErrImagePull" else waiting["reason"]
            return PodProblem(
                Cause.CONTAINER_FAILS,
                f"is in {reason}: {waiting.get('message', '')}",
                _TIMEOUT_SECONDS_BY_REASON[reason],
            )
        if terminated and _is_crash_looping(pod, container, terminated):
            text = f"is in CrashLoopBackOff: {container['name']} ended with exit code {terminated['exitCode']}"
            timeout_seconds = 0 if container.get("restartCount", 0) >= _CRASH_LOOP_RESTARTS else None
            return PodProblem(Cause.CONTAINER_FAILS, f"{text} ({terminated.get('reason')})", timeout_seconds)
    return None


def is_blocked_by_topology_spread(pod: Obj) -> bool:
    """Return True if the scheduler reports a topology spread constraint as a reason why `pod` is Pending."""
    return "topology spread" in get_condition(pod, "PodScheduled").get("message", "")


def _is_crash_looping(pod: Obj, container: Obj, terminated: Obj) -> bool:
    """Return True if `container` is crashing now. Its lastState alone may describe an old crash."""
    if container.get("ready") or not (terminated["exitCode"] or container.get("restartCount")):
        return False
    running_since = get_nested(container, "state", "running", "startedAt")
    if not running_since:
        return True
    was_ready_since_start = (get_condition(pod, "Ready").get("lastTransitionTime") or "") > running_since
    started_at, finished_at = terminated.get("startedAt"), terminated.get("finishedAt")
    had_long_run = (
        bool(started_at and finished_at)
        and parse_timestamp(str(finished_at)) - parse_timestamp(str(started_at)) >= _LONG_RUN_SECONDS
    )
    return not (was_ready_since_start or had_long_run)


def is_persistently_unready(snapshot: Snapshot, pod: Obj) -> bool:
    """Return True if `pod` is unavailable and is not expected to become Ready by itself."""
    node = snapshot.get_node(get_node_name(pod))
    if node and not is_ready(node):
        return True
    if is_healthy(pod):
        return get_node_name(pod) in snapshot.stale_heartbeat_nodes
    unready_since = get_condition(pod, "Ready").get("lastTransitionTime")
    return bool(find_pod_problem(pod)) or (
        unready_since is not None and snapshot.now - parse_timestamp(unready_since) > _MAX_STARTUP_SECONDS
    )


def was_recently_ready(snapshot: Snapshot, pod: Obj) -> bool:
    """Return True if the unready `pod` was Ready since its containers started, so that its next probe may succeed."""
    containers = get_nested(pod, "status", "containerStatuses", default=())
    start_times = [get_nested(container, "state", "running", "startedAt") for container in containers]
    unready_since = get_condition(pod, "Ready").get("lastTransitionTime")
    if not (unready_since and start_times and all(start_times)):
        return False
    return unready_since > max(start_times) and not is_persistently_unready(snapshot, pod)


def is_broken(pod: Obj) -> bool:
    """Return True if `pod` stays unready until someone fixes it. An unschedulable pod does not count."""
    problem = find_pod_problem(pod)
    return problem is not None and problem.timeout_seconds is not None and problem.cause is not Cause.UNSCHEDULABLE
