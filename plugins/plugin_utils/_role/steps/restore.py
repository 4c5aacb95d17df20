"""The steps of a batch after the reboot: wait for Ready, restore the nodes and wait for their workloads."""

from __future__ import annotations

import time
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from ....module_utils._clock import format_current_time, parse_timestamp
from ....module_utils._cycle import guards
from ....module_utils._cycle.node_budget import is_control_plane
from ....module_utils._cycle.stages import Guard, Progress, Stage, get_unfinished_progress
from ....module_utils._cycle.window import RESUMED_GROUP
from ....module_utils._drain.operations import report_restored
from ....module_utils._errors import MaintenanceError
from ....module_utils._events import summary
from ....module_utils._events.event_log import EventType
from ....module_utils._kube import resources as kinds
from ....module_utils._kube.errors import Forbidden, Transient
from ....module_utils._kube.watcher import Query, wait_for_objects
from ....module_utils._objects import Obj, get_boot_id, get_condition, get_last_write_time, get_name
from ....module_utils._plan.remediations import format_restore_command
from ....module_utils._read import heartbeats
from ....module_utils._read.api_servers import check_api_server
from ....module_utils._read.scales import ScaleReader
from ....module_utils._state import node_patches
from ..gates import find_failing_gate, wait_for_gates
from ..node_checks import list_other_nodes_out, retry_while_others_are_out
from ..options import RebootMode
from ..progress import report_progress
from ..run import NodeStatus
from ..service_outages import list_blocking_services, wait_for_services
from .drain import get_versions, record_emptied_services
from .targets import list_pending_in_serial_group

if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence

    from ....module_utils._cluster.snapshot import Snapshot
    from ....module_utils._cluster.workload import Workload
    from ..step_context import StepContext


def restore_batch(step: StepContext) -> Obj:
    """Restore each node once it is Ready, and return the jobs of after_restore_tasks."""
    run, deadline = step.run, time.monotonic() + step.cycle.reboot_timeout
    if step.batch:
        step.get_locked_session(step.client.with_deadline(deadline))
    for name in step.batch:
        with step.record_failures_for(name):
            _restore_node(step, name, deadline)
    # The hook must also revert before_drain_tasks on the nodes that stayed in service or were rolled back.
    in_service = [
        name
        for name in step.request["batch"]
        if name in step.batch or (name in run.cycle.hooked_nodes and run.statuses.get(name) != NodeStatus.FAILED)
    ]
    has_hook = "after_restore_tasks" in step.cycle.files
    return {"jobs": step.assign_nodes_to_hosts(in_service if has_hook else ()), "changed": bool(step.batch)}


def _restore_node(step: StepContext, name: str, deadline: float) -> None:
    node = step.client.with_deadline(deadline).get(kinds.NODES, name)
    progress = get_unfinished_progress(node)
    if progress.stage is Stage.RESTORED:
        return
    if progress.stage not in (Stage.PATCHED, Stage.REBOOTING) or step.run.hosts.get(name) in step.run.play_hosts.lost:
        step.fail_abandoned_nodes([name])
        return
    node = _wait_for_node_ready(step, name, progress, deadline)
    changes: Obj = {"rebooted": get_boot_id(node) != progress.boot_id}
    for part, version in get_versions(node).items():
        changes |= {f"{part}_before": progress.versions.get(part), f"{part}_after": version}
    step.event_log.emit(
        EventType.NODE_READY, f"{name} and its DaemonSet and static pods are Ready", node=name, **changes
    )
    if progress.stage is Stage.REBOOTING:
        record_emptied_services(step, progress, is_up=True)
    node = step.advance_stage(node, Stage.RESTORED, Guard.NODE_READY, marks=node_patches.IN_SERVICE, containers=[])
    step.run.notes[name] = report_restored(step.session, node)


def _wait_for_node_ready(step: StepContext, name: str, progress: Progress, deadline: float) -> Obj:
    client, has_rebooted = step.client, False
    latest: Obj = {}
    heartbeat_times: set[float] = set()
    has_several_members = sum(map(is_control_plane, step.run.cycle.nodes.values())) > 1
    needs_heartbeat = progress.stage is Stage.PATCHED and step.cycle.runs_tasks_while_drained

    def read_heartbeat_time() -> float | None:
        try:
            lease = client.with_timeout(1).find(kinds.LEASES, name, heartbeats.NAMESPACE) if needs_heartbeat else None
        except Forbidden:
            return None
        except Transient:
            return 0
        if lease is None:
            return None
        heartbeat_times.add(get_last_write_time(lease))
        return guards.select_conclusive_heartbeat(heartbeat_times, client.get_cluster_time())

    def get_wait_reason(nodes: list[Obj], pods: list[Obj], daemon_sets: Sequence[Obj] = ()) -> str:
        nonlocal latest, has_rebooted
        if not nodes:
            return f"{name} to join the cluster again"
        latest = nodes[0]
        if not has_rebooted and get_boot_id(latest) != progress.boot_id:
            has_rebooted = True
            step.event_log.emit(EventType.REBOOTED, f"{name} has rebooted", node=name)
        wait_reason = guards.check_node_ready(
            latest, progress, pods, daemon_sets, read_heartbeat_time(), client.get_cluster_time()
        )
        if wait_reason or not has_several_members:  # A sole API server has just answered.
            return wait_reason
        problem = check_api_server(client.with_deadline(deadline), latest, pods)
        return problem and f"the API server of {name} to be ready ({problem})"

    queries = [Query(kinds.NODES, fields=f"metadata.name={name}"), Query(kinds.PODS, fields=f"spec.nodeName={name}")]
    queries += [Query(kinds.DAEMON_SETS)] if progress.baseline is None or progress.baseline.daemon_sets else []
    if wait_reason := wait_for_objects(
        client, queries, step.event_log.wrap_wait_reason(get_wait_reason, name), deadline
    ):
        if latest and not has_rebooted and step.cycle.reboot is RebootMode.BY_TASKS:
            # Otherwise the next run would skip the tasks and wait for a reboot that never happens.
            with suppress(MaintenanceError):
                step.advance_stage(latest, Stage.DRAINING)
        raise MaintenanceError(
            f"reboot_timeout={step.cycle.reboot_timeout:g}s expired while waiting for {wait_reason}."
        )
    if get_unfinished_progress(latest).stage is not progress.stage:  # The tasks recreated the Node without its record.
        (latest,) = node_patches.patch_nodes(client, [latest], node_patches.set_state(progress=progress.to_record()))
    return latest


def recover_batch(step: StepContext) -> Obj:
    """Wait for the workloads, Services and gates. After a failure, check once: they may need the failed node."""
    run = step.run
    if step.batch:
        step.get_locked_session()
    nodes = {name: step.client.get(kinds.NODES, name) for name in step.batch}
    baselines = filter(None, (get_unfinished_progress(node).baseline for node in nodes.values()))
    workloads = guards.collect_displaced_workloads(baselines)
    if nodes and _wait_for_workloads(step, workloads) and _wait_for_services(step) and _wait_for_gates(step):
        for node in nodes.values():
            _complete_node(step, node)
        report_progress(step)
    for name in step.batch:
        step.end_node(name, NodeStatus.FAILED, "back in service, but a workload, Service or gate has not recovered")
    has_more = not (run.is_stopped or run.cycle.slides) and bool(list_pending_in_serial_group(step))
    return {"changed": bool(nodes), "has_more": has_more}


def _complete_node(step: StepContext, node: Obj) -> None:
    name, cycle, baseline = get_name(node), step.run.cycle, get_unfinished_progress(node).baseline
    if cycle.window.constraints.groups.get(name) != RESUMED_GROUP:  # A resumed node took only part of the time.
        cycle.durations[name] = max(round(time.monotonic() - cycle.start_times[name]), 1)
    # A later run that soaks this canary needs to know what was healthy on it.
    is_canary = cycle.window.canary_slots is not None
    step.advance_stage(
        node,
        Stage.DONE,
        Guard.WORKLOADS_RECOVERED,
        marks={"duration_seconds": cycle.durations.get(name)},
        baseline=replace(baseline, workloads=[]) if baseline and is_canary else None,
    )
    step.event_log.emit(EventType.NODE_DONE, f"{name} is done", quiet=True, node=name)
    step.end_node(name, NodeStatus.DONE, step.run.notes.get(name, ""))


def _wait_for_services(step: StepContext) -> bool:
    failures = step.run.failures
    retry_while_others_are_out(step, lambda: wait_for_services(step.shared, lambda: bool(failures)))
    return not (failures and list_blocking_services(step.shared))


def _wait_for_gates(step: StepContext) -> bool:
    gates, failures = step.cycle.gates, step.run.failures
    retry_while_others_are_out(step, lambda: wait_for_gates(step.client, step.event_log, gates, lambda: bool(failures)))
    return not (failures and find_failing_gate(step.client, gates))


def _wait_for_workloads(step: StepContext, ready_before: dict[Workload, int]) -> bool:
    if not ready_before:
        return True
    seconds, scales = step.cycle.recovery_timeout, ScaleReader(step.client)
    constraints, deadline = step.run.cycle.window.constraints, time.monotonic() + seconds

    def find_wait_reason() -> str:
        snapshot = scope.live.snapshot
        scales.refresh(
            [w for w, ready in ready_before.items() if not w.obj and len(w.list_serving_pods(snapshot)) < ready]
        )
        return guards.check_recovery(snapshot, ready_before, scales.replicas)

    with step.session.open_scope((), ready_before) as scope:
        scope.live.load()
        while wait_reason := find_wait_reason():
            if any(constraints.has_shared_allowance(name, list_other_nodes_out(step)) for name in step.batch):
                deadline = time.monotonic() + seconds  # Some of the pods return only with that other node.
            elif step.run.failures:
                return False
            if time.monotonic() > deadline:
                hints = "".join(
                    f"\nThe replica count of {workload.kind} {workload.full_name} is unknown: {error}. "
                    f"If it was scaled down or deleted, end the wait with: {format_restore_command(step.batch)}"
                    for workload, error in scales.errors.items()
                )
                raise MaintenanceError(f"recovery_timeout={seconds:g}s expired while waiting for {wait_reason}.{hints}")
            step.event_log.report_wait_reason(wait_reason)
            scope.live.start_watches(kinds.PODS, kinds.NODES, kinds.DEPLOYMENTS, kinds.REPLICA_SETS)
            scope.wait_for_changes(0.5)
        _end_outages(step, scope.live.snapshot, ready_before)
    return True


def _end_outages(step: StepContext, snapshot: Snapshot, workloads: Iterable[Workload]) -> None:
    """End each open outage at its pod's Ready transition time, because no watch ran during the reboot."""
    events = list(step.event_log.events)
    down = {
        (row["kind"], row["workload"]): row["from"]
        for row in summary.summarize_workloads(events)
        if row["still_unready"]
    }

    def get_ready_time(pod: Obj) -> float:
        return parse_timestamp(get_condition(pod, "Ready")["lastTransitionTime"])

    for workload in workloads:
        node = down.get((workload.kind, workload.full_name))
        if node and (pods := workload.list_serving_pods(snapshot)):
            when = format_current_time(ago=max(snapshot.now - min(map(get_ready_time, pods)), 0))
            message = f"{workload.full_name} has a Ready pod again"
            step.event_log.emit(EventType.OUTAGE_ENDED, message, workload, node=node, time=when)
