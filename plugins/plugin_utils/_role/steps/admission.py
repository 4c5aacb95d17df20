"""Starts a batch: waits for a slot, the canaries, the gates and the node budget, then confirms the hosts."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

from ....module_utils._cycle import guards
from ....module_utils._cycle.node_budget import is_unavailable
from ....module_utils._cycle.stages import STILL_TO_DRAIN, Stage, get_unfinished_progress
from ....module_utils._drain import operations
from ....module_utils._errors import MaintenanceError, PreconditionError
from ....module_utils._kube import resources as kinds
from ....module_utils._objects import Obj, get_boot_id, get_name
from ....module_utils._text import format_truncated_list
from .. import node_checks
from ..gates import wait_for_gates
from ..host_probe import ProbeResult
from ..progress import report_progress
from ..service_outages import wait_for_services
from ..soak import soak_canaries
from .report import report_run
from .scheduling import plan_remaining_nodes, skip_deleted_nodes

if TYPE_CHECKING:
    from ....module_utils._cycle.node_budget import ControlPlaneFailures
    from ..step_context import StepContext


def admit_batch(step: StepContext) -> Obj:
    """Start the requested batch, or under host_pinned the node of the requesting host. Return the admitted nodes."""
    run, play = step.run, step.play
    if play.slides:
        batch = [node for node, host in run.hosts.items() if host == play.host]
    else:
        batch = step.request["batch"]
        step.fail_abandoned_nodes(run.cycle.window.in_progress)
    nodes = _start_batch(step, batch) if _wait_for_slot(step, batch) else {}
    return {"nodes": list(nodes), "jobs": step.assign_nodes_to_hosts(nodes if step.cycle.works_on_hosts else ())}


def _wait_for_slot(step: StepContext, batch: list[str]) -> bool:
    """Return True once `batch` is next and fits beside the nodes in progress, or False if it will not start."""
    window, changed = step.run.cycle.window, step.shared.changed
    with changed:
        while batch in window.queue and not step.run.is_stopped:
            step.shared.raise_if_cancelled()
            wait_reason = window.check_start(batch)
            if not (wait_reason and step.play.slides):
                return not wait_reason
            if batch == window.queue[0] and len(window.in_progress) < window.constraints.max_nodes:
                step.event_log.report_wait_reason(f"{wait_reason}, before {batch[0]} starts", batch[0])
            changed.wait()
    return False


def _start_batch(step: StepContext, batch: list[str]) -> dict[str, Obj]:
    """Return the Nodes of `batch` that may start now. Until then it stays first in the queue, so no other starts."""
    run, window = step.run, step.run.cycle.window
    if not run.may_start_node(step.cycle.max_duration):
        return _stop_admissions(step)
    step.get_locked_session()
    batch_nodes = list(filter(None, (step.client.find(kinds.NODES, name) for name in batch)))
    is_resumed = all(get_unfinished_progress(node).is_in_progress for node in batch_nodes)
    if not is_resumed:
        plan_remaining_nodes(step)
        soak_canaries(step)
    # Nodes that are already out may be what fails the gates, or what a Service needs.
    if not all(is_unavailable(node) or get_unfinished_progress(node).stage is Stage.RESTORED for node in batch_nodes):
        node_checks.retry_while_others_are_out(
            step, lambda: wait_for_gates(step.client, step.event_log, step.cycle.gates, lambda: run.is_stopped)
        )
        node_checks.retry_while_others_are_out(step, lambda: wait_for_services(step.shared, lambda: run.is_stopped))
    candidates = [name for name in batch if name not in run.statuses][: None if is_resumed else window.canary_slots]
    nodes, admitted = node_checks.retry_while_others_are_out(step, lambda: _wait_for_budget(step, candidates))
    operations.require_no_other_run(step.session, nodes)
    if not run.may_start_node(step.cycle.max_duration):
        return _stop_admissions(step)
    with step.shared.changed:
        if window.queue[:1] != [batch]:  # The plan has blocked its node, or its host has left the play.
            return {}
        window.start_nodes(admitted)
        if any(name in nodes and name not in (*admitted, *run.statuses) for name in batch):
            window.queue.clear()  # The next round schedules the remaining nodes for the current node budget.
        run.cycle.nodes = nodes
        for name in admitted:
            run.cycle.start_times[name] = time.monotonic()
            if (stage := get_unfinished_progress(nodes[name]).stage) not in STILL_TO_DRAIN:
                run.stages[name] = stage.value
        step.shared.changed.notify_all()
    skip_deleted_nodes(step, batch, nodes)
    if len(window.in_progress) == len(admitted) and not window.completed_count:
        report_progress(step)
    return {name: nodes[name] for name in admitted}


def _stop_admissions(step: StepContext) -> dict[str, Obj]:
    with step.shared.changed:
        step.shared.changed.notify_all()
    return {}


def _wait_for_budget(step: StepContext, batch: list[str]) -> tuple[dict[str, Obj], list[str]]:
    """Return all Nodes and those of `batch` that fit the node budget, once at least one does."""
    admitted: list[str] = []

    def check_admission(nodes: dict[str, Obj], limit: int, control_plane_failures: ControlPlaneFailures) -> str:
        nonlocal admitted
        present = [name for name in batch if name in nodes]
        draining = [name for name in present if get_unfinished_progress(nodes[name]).stage in STILL_TO_DRAIN]
        others = [name for name in step.other_nodes if name in nodes]  # They count even before their cordon.
        allowed, error = guards.select_drainable_nodes(nodes, draining, limit, control_plane_failures, others)
        admitted = [name for name in present if name in allowed or name not in draining]
        return "" if admitted or step.run.is_stopped else error

    nodes, wait_reason = node_checks.wait_for_node_budget(step, batch, check_admission)
    if wait_reason:
        raise MaintenanceError(f"{format_truncated_list(batch)} was not drained: {wait_reason}")
    return nodes, admitted


def confirm_host(step: StepContext) -> Obj:
    """Probe the node's host if it has one. Return the job of before_drain_tasks if that is to run."""
    name, host = step.job["node"], step.job["host"]
    node, probe = step.run.cycle.nodes[name], step.play.probe_host() if host else ProbeResult()
    step.run.cycle.host_boot_ids[name] = probe.boot_id
    if get_unfinished_progress(node).stage not in STILL_TO_DRAIN:
        return {}
    if host:
        _require_matching_host(node, host, probe)
    return {"hook_job": step.job} if "before_drain_tasks" in step.cycle.files else {}


def _require_matching_host(node: Obj, host: str, probe: ProbeResult) -> None:
    name = get_name(node)
    if not probe.boot_id:
        raise PreconditionError(
            f"Cannot reach {host}, the host of {name}, or become failed there, so that node was not drained: "
            f"{probe.problem}"
        )
    if probe.boot_id != get_boot_id(node):
        raise PreconditionError(
            f"The host {host} is not the node {name}: its boot ID is {probe.boot_id} and the Node's "
            f"{get_boot_id(node)}. Neither was touched. Set node_maintenance_node on the right host."
        )


def handle_ended_hosts(step: StepContext) -> Obj:
    """Fail the nodes of the hosts for which a host_pinned play has ended, since other hosts wait for their slots."""
    run, hosts = step.run, set(step.request["hosts"])
    if run.outcome or step.play.key != run.play_hosts.window_play_key:
        return {}
    run.play_hosts.ended |= hosts
    nodes = [node for node, host in run.hosts.items() if host in hosts and node not in run.statuses]
    step.fail_abandoned_nodes(node for node in nodes if node in run.cycle.window.in_progress or not run.is_stopped)
    if not run.is_playbook and set(run.play_hosts.all) <= run.play_hosts.ended | run.play_hosts.lost:
        report_run(step)  # No host is left to request it.
    return {}
