"""The checks between a node's stages. Each check_* function returns an error, or "" if it passes."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .._clock import parse_timestamp
from .._cluster.workload import Workload
from .._objects import (
    Obj,
    get_boot_id,
    get_condition,
    get_controller_ref,
    get_full_name,
    get_name,
    get_nested,
    get_uid,
    is_cordoned,
    is_deleting,
    is_ready,
    is_static,
)
from .._plan.scheduling.node_filters import find_exclusion_reason
from .._state.records import OWN_TAINT_KEYS
from .._text import format_truncated_list
from . import node_budget
from .stages import Baseline, Progress, Stage

if TYPE_CHECKING:
    from collections.abc import Collection, Iterable, Mapping, Sequence

    from .._cluster.snapshot import Snapshot
    from .._plan.decision import Decision
    from .node_budget import ControlPlaneFailures

# The DaemonSet controller makes its pods tolerate these.
_NODE_CONDITIONS = (
    *("not-ready", "unreachable", "unschedulable", "network-unavailable"),
    *("disk-pressure", "memory-pressure", "pid-pressure"),
)
_IGNORED_TAINTS = (*(f"node.kubernetes.io/{name}" for name in _NODE_CONDITIONS), *OWN_TAINT_KEYS)
_STABLE_SECONDS = 5  # A container that crashes soon after its start is Ready for a moment each time.
_HEARTBEAT_PERIOD_SECONDS = 10
_STATUS_DELAY_SECONDS = 5
_SHUTDOWN_SECONDS = 3  # A kubelet may still report just after the command that ends it.
_ID_LENGTH = 12


def select_drainable_nodes(
    nodes: Mapping[str, Obj],
    batch: Sequence[str],
    limit: int,
    control_plane_failures: ControlPlaneFailures,
    in_progress: Sequence[str] = (),
) -> tuple[list[str], str]:
    """Return the longest prefix of `batch` that fits the node budget beside `in_progress`, or an error."""
    budget_error = ""
    for size in range(len(batch), 0, -1):
        names = [*batch[:size], *in_progress]
        if not (budget_error := node_budget.check_node_budget(nodes, names, limit, control_plane_failures)):
            return list(batch[:size]), ""
    return [], budget_error


def check_node_empty(node: Obj, pods_to_leave: list[Obj]) -> str:
    """Return an error if `node` is not cordoned or has `pods_to_leave`. Part of MAY_WORK and MAY_REBOOT."""
    if not is_cordoned(node):
        return f"{get_name(node)} was uncordoned after its drain"
    return (
        f"{get_name(node)} has pods again ({format_truncated_list(map(get_full_name, pods_to_leave))})"
        if pods_to_leave
        else ""
    )


def check_shutdown_allowed(
    name: str, nodes: Mapping[str, Obj], progress: Progress, limit: int, control_plane_failures: ControlPlaneFailures
) -> str:
    """Return an error if stopping node `name` exceeds `limit` or risks control-plane quorum."""
    if budget_error := node_budget.check_control_plane(nodes, [name], control_plane_failures):
        return budget_error
    unavailable = [other for other, node in nodes.items() if node_budget.is_unavailable(node)]
    if len(unavailable) > max(limit, progress.tolerated):
        others = node_budget.describe_unavailable(nodes, (other for other in unavailable if other != name))
        return f"{len(unavailable)} nodes are unavailable, counting {others}, and max_unavailable is {limit}."
    return ""


def list_container_ids(pods: Iterable[Obj]) -> list[str]:
    statuses = (status for pod in pods for status in get_nested(pod, "status", "containerStatuses", default=[]))
    return [status["containerID"].rpartition("/")[2][:_ID_LENGTH] for status in statuses if status.get("containerID")]


def build_baseline(snapshot: Snapshot, decisions: Sequence[Decision]) -> Baseline:
    """Record what is healthy before a drain, from the `decisions` for one node."""
    displaced = {d.workload for d in decisions if d.leaves and d.is_replaced}
    healthy = [d.pod for d in decisions if not d.leaves and is_ready(d.pod) and d.pod["spec"]["nodeName"] == d.node]
    owners = filter(None, map(get_controller_ref, healthy))
    return Baseline(
        workloads=[
            {
                "uid": w.uid,
                "kind": w.kind,
                "namespace": w.namespace,
                "name": w.name,
                "is_built_in": w.obj is not None,
                "ready": len(w.list_serving_pods(snapshot)),
            }
            for w in displaced
        ],
        daemon_sets=sorted({owner["uid"] for owner in owners if owner["kind"] == "DaemonSet"}),
        static_pods=sorted(get_full_name(pod) for pod in healthy if is_static(pod)),
        emptied_services=sorted({name for decision in decisions for name in decision.emptied_services}),
    )


def select_conclusive_heartbeat(heartbeat_times: Collection[float], now: float) -> float:
    """Return the latest of a node's `heartbeat_times`, or the previous one while the node's status may be outdated.

    A kubelet that has just started sends a heartbeat, off its usual period, before it reports the new boot ID.
    """
    *earlier, latest = sorted(heartbeat_times)
    is_off_period = bool(earlier) and abs(latest - earlier[-1] - _HEARTBEAT_PERIOD_SECONDS) > 1
    return earlier[-1] if is_off_period and now < latest + _STATUS_DELAY_SECONDS else latest


def check_node_ready(
    node: Obj, progress: Progress, pods: list[Obj], daemon_sets: Sequence[Obj], heartbeat: float | None, now: float
) -> str:
    """Return a wait reason until `node` and the DaemonSet and static pods of its baseline are Ready.

    A powered-off node and its pods stay Ready for a while. So require a new boot ID with new containers, or a
    `heartbeat` after the tasks ended. `heartbeat` is None if it is not needed or cannot be read.
    """
    name, has_rebooted = get_name(node), get_boot_id(node) != progress.boot_id
    if progress.stage is Stage.REBOOTING and not has_rebooted:
        return f"{name} to report a new boot ID"
    if not has_rebooted and heartbeat is not None and heartbeat < parse_timestamp(progress.at) + _SHUTDOWN_SECONDS:
        return f"a heartbeat of {name}, to confirm that it is still up"
    if not is_ready(node):
        return f"{name} to become Ready"
    stale = set(progress.containers if has_rebooted else ())
    running = [pod for pod in pods if is_ready(pod) and stale.isdisjoint(list_container_ids([pod]))]
    owners, baseline = {get_nested(get_controller_ref(pod), "uid") for pod in running}, progress.baseline
    missing = [
        get_full_name(daemon_set)
        for daemon_set in daemon_sets
        if (baseline is None or get_uid(daemon_set) in baseline.daemon_sets)
        and get_uid(daemon_set) not in owners
        and _should_run_on(daemon_set, node)
    ]
    if missing:
        return f"the DaemonSet {format_truncated_list(sorted(missing))} to be Ready on {name}"
    stable_pods = {get_full_name(pod) for pod in running if now - _get_ready_time(pod) >= _STABLE_SECONDS}
    expected = baseline.static_pods if baseline else [get_full_name(pod) for pod in pods if is_static(pod)]
    missing = sorted(set(expected) - stable_pods)
    return f"the static pod {format_truncated_list(missing)} to be Ready on {name}" if missing else ""


def _get_ready_time(pod: Obj) -> float:
    started = (
        get_nested(status, "state", "running", "startedAt") for status in pod["status"].get("containerStatuses", ())
    )
    return max(
        map(parse_timestamp, filter(None, [get_condition(pod, "Ready").get("lastTransitionTime"), *started])), default=0
    )


def _should_run_on(daemon_set: Obj, node: Obj) -> bool:
    spec = daemon_set["spec"]["template"]["spec"]
    is_pinned_elsewhere = spec.get("nodeName", get_name(node)) != get_name(node)
    return not (is_deleting(daemon_set) or is_pinned_elsewhere or find_exclusion_reason(node, spec, _IGNORED_TAINTS))


def collect_displaced_workloads(baselines: Iterable[Baseline]) -> dict[Workload, int]:
    """Return the workloads of `baselines`, each with its Ready pod count before the drain."""
    ready_counts: dict[Workload, int] = {}
    for entry in (entry for baseline in baselines for entry in baseline.workloads):
        identity = {key: entry[key] for key in ("uid", "namespace", "name")}
        controller = {"kind": entry["kind"], "metadata": identity} if entry["is_built_in"] else None
        workload = Workload(entry["uid"], entry["kind"], entry["namespace"], entry["name"], controller)
        ready_counts[workload] = max(entry["ready"], ready_counts.get(workload, 0))
    return ready_counts


def check_recovery(
    snapshot: Snapshot, ready_before: Mapping[Workload, int], scales: Mapping[Workload, int] | None = None
) -> str:
    """Return a wait reason until each workload has its `ready_before` count, or its desired replicas if fewer.

    `scales` has the desired replicas of custom resources, which `snapshot` does not hold.
    """

    def is_below_baseline(workload: Workload) -> bool:
        if workload.obj and workload.get_latest(snapshot) is None:
            return False
        desired, before = _get_desired_replicas(snapshot, workload, scales or {}), ready_before[workload]
        return len(workload.list_serving_pods(snapshot)) < min(before, before if desired is None else desired)

    unrecovered = sorted(workload.full_name for workload in ready_before if is_below_baseline(workload))
    return f"{format_truncated_list(unrecovered)} to have as many Ready pods as before" if unrecovered else ""


def _get_desired_replicas(snapshot: Snapshot, workload: Workload, scales: Mapping[Workload, int]) -> int | None:
    if workload.obj:
        return workload.get_replicas(snapshot)
    # An Argo Rollout's ReplicaSets show its scale without any permission on the custom resource.
    counts = [obj["spec"]["replicas"] for obj in snapshot.list_dependents(workload.uid) if obj["kind"] == "ReplicaSet"]
    return scales.get(workload, sum(counts) if counts else None)
