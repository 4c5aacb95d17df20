"""The steps that handle the result of the user's task files."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ....module_utils._cycle import guards
from ....module_utils._cycle.stages import Guard, Stage, get_unfinished_progress
from ....module_utils._errors import MaintenanceError, PreconditionError
from ....module_utils._events.event_log import EventType
from ....module_utils._kube.resources import NODES
from .. import node_checks
from ..host_probe import ProbeResult
from ..options import RebootMode
from .drain import record_emptied_services
from .prepare import skip_or_fail_node

if TYPE_CHECKING:
    from ....module_utils._objects import Obj
    from ..step_context import StepContext


def handle_tasks_done(step: StepContext) -> Obj:
    """Advance the node's stage and return whether the role must reboot it, after checking that this is safe."""
    name, host, cycle = step.job["node"], step.job["host"], step.cycle
    checks_reboot = cycle.reboot is RebootMode.IF_REQUIRED
    probe = step.play.probe_host(checks_reboot=checks_reboot) if cycle.role_reboots else ProbeResult()
    client = step.client.with_timeout(cycle.reboot_timeout)  # A reboot by the tasks may have taken the only API server.
    step.event_log.status = "waiting for the API server"
    step.get_locked_session(client)
    node = client.get(NODES, name)
    is_resumed = get_unfinished_progress(node).stage is Stage.REBOOTING
    if cycle.role_reboots and not probe.boot_id:
        raise MaintenanceError(f"Maintenance of {name} did not finish: {host} became unreachable: {probe.problem}")
    if cycle.reboot is RebootMode.IF_REQUIRED and probe.needs_reboot is None and not is_resumed:
        raise MaintenanceError(
            f"reboot=if_required: the check failed on {name}: {probe.problem}. "
            "Set node_maintenance_reboot_required_command."
        )
    if not is_resumed and cycle.runs_tasks_while_drained:
        step.event_log.emit(EventType.TASKS_DONE, f"{name}: tasks completed", quiet=True, node=name)
    reboots = is_resumed or cycle.reboot is RebootMode.ALWAYS or (cycle.role_reboots and bool(probe.needs_reboot))
    if reboots:
        node, pods = node_checks.require_shutdown_allowed(step, name, probe.boot_id)
        containers = guards.list_container_ids(pods)
        node = step.advance_stage(node, Stage.REBOOTING, Guard.MAY_REBOOT, boot_id=probe.boot_id, containers=containers)
        record_emptied_services(step, get_unfinished_progress(node), is_up=False)
    elif cycle.reboot is RebootMode.BY_TASKS:  # The guard was passed before the tasks.
        step.advance_stage(node, Stage.REBOOTING, Guard.MAY_REBOOT)
    else:
        step.advance_stage(node, Stage.PATCHED)
    return {"reboot": reboots}


def reboot_node(step: StepContext) -> Obj:
    """Send the reboot command right after a check of the Lease, since the playbook may have been suspended."""
    if deregistration := step.run.cycle.deregistrations.get(step.job["node"]):
        deregistration.wait_for_delay()  # The kubelet's next reset may have come close since the previous step.
    step.get_locked_session()
    if error := step.play.reboot_host():
        raise MaintenanceError(f"Maintenance of {step.job['node']} failed: Reboot the node: {error}")
    return {"changed": True}


def handle_tasks_failed(step: StepContext) -> Obj:
    """Record the failure of a user's task or handler."""
    job, option, cause = step.request.get("job"), step.request["file"], step.play.describe_task_failure()
    if job is None:
        step.event_log.warn(f"on_failure_tasks failed too: {cause}")
    elif option == "prepare_tasks":
        skip_or_fail_node(step, job["node"], PreconditionError(f"prepare_tasks failed on {job['node']}: {cause}"))
    elif option == "before_drain_tasks":
        raise PreconditionError(f"before_drain_tasks failed on {job['node']}, so it was not drained: {cause}")
    elif option == "after_restore_tasks":
        raise MaintenanceError(f"after_restore_tasks failed on {job['node']}, which is back in service: {cause}")
    else:
        raise MaintenanceError(f"Maintenance of {job['node']} failed: {cause}")
    return {}
