"""The steps of a batch before the user's tasks: admit its nodes, drain them and enter the patching stage."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

from ....module_utils._cluster.trim import trim_object
from ....module_utils._cycle import guards, node_budget
from ....module_utils._cycle.node_budget import is_unavailable
from ....module_utils._cycle.stages import STILL_TO_DRAIN, Guard, Progress, Stage, get_unfinished_progress
from ....module_utils._drain import admission
from ....module_utils._drain.engine import DrainEngine
from ....module_utils._drain.node_exclusion import wait_for_exclusion
from ....module_utils._drain.rollback import IncompleteChanges
from ....module_utils._errors import MaintenanceError, PreconditionError
from ....module_utils._events.event_log import EventType
from ....module_utils._kube import resources as kinds
from ....module_utils._kube.watcher import Query, wait_for_objects
from ....module_utils._objects import (
    Obj,
    get_boot_id,
    get_claim_names,
    get_full_name,
    get_name,
    get_namespace,
    get_nested,
)
from ....module_utils._plan.decision import AwaitedEvent, Verdict
from ....module_utils._read.nodes import filter_pods_to_drain, list_pods_on_node
from ....module_utils._state import node_patches
from ....module_utils._text import format_truncated_list
from .. import node_checks
from ..options import RebootMode
from ..run import NodeStatus
from ..soft_taints import apply_soft_taints
from .scheduling import admit_or_skip_nodes, skip_deleted_nodes
from .switchover import request_switchovers

if TYPE_CHECKING:
    from ....module_utils._cycle.node_budget import ControlPlaneFailures
    from ....module_utils._drain.loop import Scope
    from ..step_context import StepContext


def drain_batch(step: StepContext) -> Obj:
    """Drain the batch, and return the jobs of the nodes that have tasks to run or a reboot to make."""
    run, nodes = step.run, dict(step.run.cycle.nodes)
    if "before_drain_tasks" in step.cycle.files and step.batch:
        run.cycle.hooked_nodes.update(_list_nodes_to_drain(step, nodes))
        nodes = _recheck_node_budget(step)
    elif run.failures:
        _return_to_queue(step)
    draining = _list_nodes_to_drain(step, nodes)
    unrebooted = [name for name in step.batch if _has_missed_reboot(step, nodes[name])]
    drained: list[str] = []
    if draining:
        step.shared.presurges.cancel(draining)
        try:
            drained = _run_drain(step, nodes, draining)
        except MaintenanceError as failure:
            _roll_back_stages(step, [name for name in draining if name in step.batch], failure)
    for name in drained:
        with step.record_failures_for(name):
            _enter_patching_stage(step, nodes[name])
    to_patch = [name for name in drained if name in step.batch and step.cycle.takes_nodes_down]
    jobs = step.assign_nodes_to_hosts([*to_patch, *unrebooted])
    for job in (job for host_jobs in jobs.values() for job in host_jobs):
        job["runs_tasks"] = job["node"] in to_patch and step.cycle.runs_tasks_while_drained
    return {"jobs": jobs, "changed": bool(drained)}


def _list_nodes_to_drain(step: StepContext, nodes: dict[str, Obj]) -> list[str]:
    return [
        name for name in step.batch if name in nodes and get_unfinished_progress(nodes[name]).stage in STILL_TO_DRAIN
    ]


def _return_to_queue(step: StepContext) -> None:
    """Leave the batch as not started, because the run has stopped since its admission."""
    with step.shared.changed:
        for name in step.batch:
            step.run.cycle.window.remove_node(name)


def _recheck_node_budget(step: StepContext) -> dict[str, Obj]:
    """Return all Nodes once the batch fits the node budget, which may have changed during before_drain_tasks."""
    step.get_locked_session()

    def check_budget(nodes: dict[str, Obj], limit: int, control_plane_failures: ControlPlaneFailures) -> str:
        return node_budget.check_node_budget(nodes, _list_nodes_to_drain(step, nodes), limit, control_plane_failures)

    nodes, wait_reason = node_checks.wait_for_node_budget(step, step.batch, check_budget)
    if wait_reason:
        raise PreconditionError(f"{format_truncated_list(step.batch)} was not drained: {wait_reason}")
    skip_deleted_nodes(step, step.batch, nodes)
    return nodes


def _has_missed_reboot(step: StepContext, node: Obj) -> bool:
    """Return True if an earlier run saved the rebooting stage but ended before it sent the reboot command."""
    progress, boot_id = get_unfinished_progress(node), step.run.cycle.host_boot_ids.get(get_name(node))
    return progress.stage is Stage.REBOOTING and step.cycle.role_reboots and boot_id == progress.boot_id


def _run_drain(step: StepContext, nodes: dict[str, Obj], draining: list[str]) -> list[str]:
    """Drain those of `draining` that the plan allows, update them in `nodes`, and return their names."""
    session, policy = step.session, step.session.options.policy
    while True:
        has_pods = any(filter_pods_to_drain(step.client, policy, list_pods_on_node(step.client, n)) for n in draining)
        with session.open_scope(draining) as scope:
            trimmed_nodes = {name: trim_object(node) for name, node in nodes.items()}
            plan = admission.plan_batches(session, trimmed_nodes, [draining], scope, follows=has_pods)
            started_nodes = [name for name in step.other_nodes if name in step.run.stages]
            if not (plan.blocked and started_nodes):
                return _drain_planned_nodes(step, nodes, plan, scope)
        _wait_for_any_node(step, started_nodes, draining[0])
        if step.run.is_stopped:
            _return_to_queue(step)
            return []


def _wait_for_any_node(step: StepContext, names: list[str], blocked_node: str) -> None:
    """Wait until one of `names` has ended. The plan of `blocked_node` may only lack their capacity or their pods."""
    reason = f"{format_truncated_list(names)} to finish, because {blocked_node} cannot be drained safely until then"
    step.event_log.report_wait_reason(reason, blocked_node)
    with step.shared.changed:
        while set(names) <= set(step.other_nodes):
            step.shared.raise_if_cancelled()
            step.shared.changed.wait()


def _drain_planned_nodes(
    step: StepContext, nodes: dict[str, Obj], plan: admission.Admission, scope: Scope
) -> list[str]:
    session = step.session
    is_presurged = any(node_patches.get_node_state(nodes[name]).no_scale_down for name in plan.nodes)
    if is_presurged and any(d.awaits is AwaitedEvent.DELETION or d.verdict is Verdict.RESTART for d in plan.decisions):
        step.run.cycle.has_waited_for_presurge = True
    try:
        admit_or_skip_nodes(step, plan, is_first=False)
    finally:
        if plan.blocked:
            IncompleteChanges(step.client, only=plan.blocked).roll_back(session)
    request_switchovers(step, plan)
    unavailable = {name for name, node in nodes.items() if is_unavailable(node)}
    for name in plan.nodes:
        node = plan.live.snapshot.get_node(name) or nodes[name]
        before = get_unfinished_progress(node)
        baseline = guards.build_baseline(plan.live.snapshot, [d for d in plan.decisions if d.node == name])
        saved = step.advance_stage(
            node,
            Stage.DRAINING,
            Guard.MAY_DRAIN,
            baseline=before.baseline.merge(baseline) if before.baseline else baseline,
            versions=before.versions or get_versions(node),
            tolerated=len(unavailable | set(plan.nodes)),
        )
        plan.live.snapshot.put(saved)
    if plan.nodes:
        steered_decisions = plan.decisions if step.cycle.presurge_enabled else []
        with apply_soft_taints(step.run, scope, nodes, steered_decisions) as remove_taints:
            DrainEngine(session, scope, plan.nodes, on_scheduled=remove_taints).run(
                plan.decisions, step.shared.presurges.request_next
            )
    nodes.update({name: plan.live.snapshot.get_node(name) or nodes[name] for name in plan.nodes})
    return plan.nodes


def get_versions(node: Obj) -> dict[str, str]:
    info = get_nested(node, "status", "nodeInfo", default={})
    return {"kernel": info.get("kernelVersion", ""), "kubelet": info.get("kubeletVersion", "")}


def _roll_back_stages(step: StepContext, names: list[str], failure: MaintenanceError) -> None:
    """Record `failure` for `names`. Reset the stage of a rolled-back node, unless an earlier run drained it."""
    step.record_failure(failure, names)
    for name in names if failure.result.get("undone") else ():
        node = step.client.find(kinds.NODES, name)
        if node and node_patches.get_node_state(node).drained:
            step.run.set_node_status(name, NodeStatus.FAILED, step.run.notes[name])
        elif node and get_unfinished_progress(node).stage is Stage.DRAINING:
            step.advance_stage(node, Stage.WAITING)


def _enter_patching_stage(step: StepContext, node: Obj) -> None:
    name, cycle = get_name(node), step.cycle
    _wait_for_volume_detach(step, name)
    node_checks.retry_while_others_are_out(
        step,
        lambda: wait_for_exclusion(step.session, node, step.batch, has_load_balancer=step.run.cycle.has_load_balancer),
    )
    # A task file may reboot the node, so check now. The role's own reboot has a separate check.
    node, pods = node_checks.require_shutdown_allowed(step, name) if cycle.runs_tasks_while_drained else (node, [])
    node = step.advance_stage(
        node, Stage.PATCHING, Guard.MAY_WORK, boot_id=get_boot_id(node), containers=guards.list_container_ids(pods)
    )
    if cycle.runs_tasks_while_drained:
        step.event_log.emit(
            EventType.TASKS_STARTED, f"{name} is cordoned and empty: starting its tasks", quiet=True, node=name
        )
    if cycle.reboot is RebootMode.BY_TASKS:
        record_emptied_services(step, get_unfinished_progress(node), is_up=False)
    if not cycle.takes_nodes_down:
        step.advance_stage(node, Stage.PATCHED)


def record_emptied_services(step: StepContext, progress: Progress, *, is_up: bool) -> None:
    """Record the outage or recovery of Services with all endpoints on the node. Their pods stay Ready in a reboot."""
    if progress.baseline:
        step.session.service_monitor.set_unreachable(progress.baseline.emptied_services, is_unreachable=not is_up)


def _wait_for_volume_detach(step: StepContext, node: str) -> None:
    client, seconds = step.client, step.cycle.detach_timeout
    in_use: set[str] | None = None

    def get_wait_reason(attachments: list[Obj]) -> str:
        nonlocal in_use
        node_attachments = [attachment for attachment in attachments if attachment["spec"]["nodeName"] == node]
        if (
            node_attachments and in_use is None
        ):  # The volumes of a pod that stays, such as a DaemonSet's, stay attached.
            claims = (
                client.find(kinds.CLAIMS, name, get_namespace(pod))
                for pod in list_pods_on_node(client, node)
                for name in get_claim_names(pod)
            )
            in_use = {get_nested(claim, "spec", "volumeName") for claim in claims}
        volumes = {
            get_nested(attachment, "spec", "source", "persistentVolumeName", default=get_full_name(attachment))
            for attachment in node_attachments
        }
        wait_reason = sorted(volumes - (in_use or set()))
        return f"the volume {format_truncated_list(wait_reason)} to detach from {node}" if wait_reason else ""

    announced = step.event_log.wrap_wait_reason(get_wait_reason, node)
    if wait_reason := wait_for_objects(client, [Query(kinds.ATTACHMENTS)], announced, time.monotonic() + seconds):
        raise MaintenanceError(
            f"detach_timeout={seconds:g}s expired while waiting for {wait_reason}. Check its VolumeAttachment."
        )
