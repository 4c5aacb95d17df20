"""Waits for the node budget, and checks that a node can be shut down safely."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, TypeVar

from ...module_utils._cycle import guards
from ...module_utils._cycle.stages import Stage, get_unfinished_progress
from ...module_utils._errors import LockLostError, MaintenanceError
from ...module_utils._kube import resources as kinds
from ...module_utils._kube.watcher import Query, wait_for_objects
from ...module_utils._objects import Obj, get_boot_id, get_name, is_cordoned, is_finished
from ...module_utils._read.nodes import filter_pods_to_drain, list_pods_on_node, read_control_plane_failures
from ...module_utils._state import node_patches
from .options import RebootMode
from .reboot_deregistration import start_deregistration

if TYPE_CHECKING:
    from collections.abc import Callable, Collection

    from ...module_utils._cycle.node_budget import ControlPlaneFailures
    from .step_context import StepContext

T = TypeVar("T")
_CONTROL_PLANE_CACHE_SECONDS = 2
_RETRY_SECONDS = 1


def list_other_nodes_out(step: StepContext) -> list[str]:
    """Return the nodes that other steps have begun to drain and have not restored yet."""
    return [name for name in step.other_nodes if step.run.stages.get(name, Stage.RESTORED) != Stage.RESTORED]


def retry_while_others_are_out(step: StepContext, wait: Callable[[], T]) -> T:
    """Call `wait`. Its timeout does not count while other nodes of this run are out, since they may be the cause."""
    while True:
        had_other_nodes = bool(list_other_nodes_out(step))
        try:
            return wait()
        except MaintenanceError as error:
            if isinstance(error, LockLostError) or not (had_other_nodes or list_other_nodes_out(step)):
                raise
        step.client.sleep(_RETRY_SECONDS)


def wait_for_node_budget(
    step: StepContext,
    node_names: Collection[str],
    check_budget: Callable[[dict[str, Obj], int, ControlPlaneFailures], str],
) -> tuple[dict[str, Obj], str]:
    """Wait until `check_budget(nodes, max_unavailable, control_plane_failures)` returns "".

    Return the nodes, and an error message if recovery_timeout expired.
    """
    nodes: dict[str, Obj] = {}
    control_plane_failures: ControlPlaneFailures = {}
    read_at, deadline = float("-inf"), time.monotonic() + step.cycle.recovery_timeout

    def get_wait_reason(listed: list[Obj]) -> str:
        nonlocal nodes, control_plane_failures, read_at
        nodes = {get_name(node): node for node in listed}
        if time.monotonic() - read_at > _CONTROL_PLANE_CACHE_SECONDS:
            control_plane_failures, read_at = (
                read_control_plane_failures(step.client.with_deadline(deadline), nodes, node_names),
                time.monotonic(),
            )
        if check_error := check_budget(
            nodes, step.session.options.resolve_max_unavailable(nodes), control_plane_failures
        ):
            step.event_log.report_wait_reason(f"the other nodes: {check_error}")
        return check_error

    wait_reason = wait_for_objects(step.client, [Query(kinds.NODES)], get_wait_reason, deadline)
    return nodes, wait_reason and f"recovery_timeout={step.cycle.recovery_timeout:g}s expired: {wait_reason}"


def require_shutdown_allowed(step: StepContext, name: str, host_boot_id: str | None = None) -> tuple[Obj, list[Obj]]:
    """Raise unless node `name` is empty and can be shut down. Return the current Node and its pods.

    If a reboot is certain, by the role on the host with `host_boot_id` or by the tasks, deregister those pods first.
    """
    node, pods = _wait_until_shutdown_allowed(step, name, host_boot_id)
    is_reboot_certain = host_boot_id is not None or step.cycle.reboot is RebootMode.BY_TASKS
    if not (is_reboot_certain and (deregistration := start_deregistration(step.shared, node, pods))):
        return node, pods
    step.run.cycle.deregistrations[name] = deregistration
    deregistration.wait_for_delay()
    return _wait_until_shutdown_allowed(step, name, host_boot_id)


def _wait_until_shutdown_allowed(step: StepContext, name: str, host_boot_id: str | None) -> tuple[Obj, list[Obj]]:

    def check_shutdown(nodes: dict[str, Obj], limit: int, control_plane_failures: ControlPlaneFailures) -> str:
        if name not in nodes or not is_cordoned(nodes[name]):
            return ""
        if host_boot_id and get_boot_id(nodes[name]) != host_boot_id:
            return f"{name} was rebooted by its tasks, but has not reported the new boot ID."
        return guards.check_shutdown_allowed(
            name, nodes, get_unfinished_progress(nodes[name]), limit, control_plane_failures
        )

    nodes, wait_reason = wait_for_node_budget(step, [name], check_shutdown)
    if wait_reason or name not in nodes:
        raise MaintenanceError(
            f"Maintenance of {name} stopped before the reboot: {wait_reason or 'the node was deleted.'}"
        )
    return require_node_empty(step, nodes[name])


def require_node_empty(step: StepContext, node: Obj) -> tuple[Obj, list[Obj]]:
    pods = list_pods_on_node(step.client, get_name(node))
    unfinished_pods = [pod for pod in pods if not is_finished(pod)]  # A Job with spec.nodeName ignores the cordon.
    if check_error := guards.check_node_empty(
        node, filter_pods_to_drain(step.client, step.session.options.policy, unfinished_pods)
    ):
        if get_unfinished_progress(node).stage is Stage.REBOOTING:  # Otherwise the next run would fail here too.
            node = step.advance_stage(node, Stage.DRAINING)
        if not is_cordoned(node):
            node_patches.patch_nodes(step.client, [node], node_patches.return_to_service)
        raise MaintenanceError(f"{check_error}, so its maintenance stopped.")
    return node, pods
