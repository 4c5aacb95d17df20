"""Builds the error of a drain that cannot finish: the cause, the field manager and the remediation."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .._cluster import pdb_status
from .._cluster.pod_status import Cause
from .._errors import MaintenanceError
from .._objects import Obj, get_full_name, get_node_name, is_ready
from .._plan import remediations
from .._plan.policy import Consent
from .._read import controllers
from .._read.field_managers import describe_field_manager, find_last_other_manager
from .._text import sanitize_line
from .methods.evict_or_wait import AwaitedExit
from .methods.restart import Restart
from .methods.surge import Surge
from .pod_eviction import Phase, PodEviction, WaitReason

if TYPE_CHECKING:
    from collections.abc import Iterable

    from .._kube.client import Client
    from .methods.base import Move

_CONTAINERS_PATH = ("spec", "template", "spec", "containers")
_CONTAINER_CAUSES = (Cause.CONTAINER_FAILS, Cause.NOT_READY, Cause.VOLUME, Cause.STARTING)
_CAUSES_BY_COMPONENT = {
    controllers.CONTROLLER_MANAGER: (Cause.NO_POD, Cause.OLD_POD_KEPT, Cause.NOT_AN_ENDPOINT, Cause.ROLLOUT),
    controllers.SCHEDULER: (Cause.AWAITS_SCHEDULER,),
}
_MAX_LISTED_PODS = 110


def _format_remediation(move: Move, cause: Cause, controller: Obj) -> str:
    edit_command = remediations.format_kubectl_command("edit", controller)
    if cause is Cause.TOPOLOGY_SPREAD:
        return f"set nodeTaintsPolicy: Honor, so that the topology spread ignores the drained node: {edit_command}"
    if cause is Cause.REVERTED and isinstance(move, Restart):
        annotate_command = remediations.format_annotate_command(controller, "handoff")
        return f"use a handoff, which does not modify the Deployment: {annotate_command}"
    if cause is Cause.SAME_NODE:
        return f"add the pod to skip_pods to leave it on the node, or narrow its tolerations: {edit_command}"
    if isinstance(move, Surge) and move.is_required:
        alternative = (
            f"to evict it without a surge, and accept the outage: "
            f"{remediations.format_annotate_command(controller, 'evict')}"
        )
    elif cause is Cause.ROLLOUT:
        status_command = remediations.format_kubectl_command("rollout status", controller)
        return f"run again after the rollout has finished: {status_command}"
    else:
        alternative = f"to continue with fewer Ready pods: {remediations.format_variable('keep_capacity', 'false')}"
    if cause is Cause.NOT_READY:
        return (
            f"raise rollout_timeout if the pod starts slowly. If it waits for the old pod's leader lease, {alternative}"
        )
    return f"correct the cause and run again; or, {alternative}"


def build_move_error(client: Client, failed_moves: list[Move], api_error: str) -> MaintenanceError:
    """Return the error for `failed_moves`. If `api_error` is set, send no request to the unreachable API server."""
    lines = ["A replacement pod did not become available:"]
    for move, problem in ((move, move.failure) for move in failed_moves if move.failure):
        controller, text = move.workload.obj, problem.text
        if problem.cause is Cause.REVERTED:
            reverted_object = controller if isinstance(move, Restart) else None
            text += f" by {find_last_other_manager(client, reverted_object or move.pod_evictions[0].pod)}"
        lines.append(sanitize_line(f"- {move.workload.full_name} ({move.method} from {move.node}): {text}"))
        if controller:
            needs_blame = not api_error and problem.cause in _CONTAINER_CAUSES
            if needs_blame and (blame := describe_field_manager(client, controller, _CONTAINERS_PATH)):
                lines.append(f"  blame: {blame}")
            lines.append(f"  fix: {_format_remediation(move, problem.cause, controller)}")
    causes = {move.failure.cause for move in failed_moves if move.failure}
    for component, component_causes in _CAUSES_BY_COMPONENT.items() if not api_error else ():
        if (
            causes.intersection(component_causes)
            and (health := controllers.check_component(client, component)).status == "stalled"
        ):
            lines.append(f"{component} is stalled: {health.detail}.")
    return MaintenanceError("\n".join(filter(None, [*lines, api_error])))


def describe_wait_reason(move: Move, pod_eviction: PodEviction) -> str:
    """Return why the pod of `pod_eviction` is still on its node, as text that follows the pod's name."""
    pod, metadata = pod_eviction.pod, pod_eviction.pod["metadata"]
    if pod_eviction.phase is Phase.TERMINATING:
        node = move.drain.snapshot.get_node(get_node_name(pod))
        if node and not is_ready(node):
            return (
                "is terminating on a node that is not Ready; skip_wait_for_delete_timeout stops the wait for such pods"
            )
        if metadata.get("finalizers"):
            return f"is terminating, held by the finalizer {', '.join(metadata['finalizers'])}"
        return f"is terminating, with a grace period of {metadata.get('deletionGracePeriodSeconds')} s"
    if pod_eviction.wait_reason:
        return pod_eviction.wait_message
    if move.wait:
        return f"waits for its replacement ({move.wait.problem.text})"
    if pod_eviction.phase is Phase.APPROVED:
        return f"waits for deregistration_delay={move.drain.policy.deregistration_delay:g}s before its eviction"
    return "is queued for eviction" if pod_eviction.phase in (Phase.QUEUED, Phase.CHECKING) else "is still running"


def list_remaining_evictions(moves: Iterable[Move]) -> list[tuple[Move, PodEviction]]:
    return [
        (move, pod_eviction)
        for move in moves
        for pod_eviction in move.pod_evictions
        if pod_eviction.phase is not Phase.DELETED
    ]


def build_drain_timeout_error(
    client: Client, moves: list[Move], timeout_seconds: float, api_error: str
) -> MaintenanceError:
    """Return the error that lists the pods of `moves` that remain, each with its wait reason."""

    def describe_pod(move: Move, pod_eviction: PodEviction) -> str:
        text = sanitize_line(f"{get_full_name(pod_eviction.pod)} {describe_wait_reason(move, pod_eviction)}")
        if pod_eviction.wait_reason is WaitReason.PDB and not api_error:
            for pdb in move.drain.snapshot.find_selecting(pdb_status.KIND, pod_eviction.pod)[:1]:
                blame = describe_field_manager(client, pdb, ("spec", pdb_status.get_limit_field(pdb)))
                text += f"; {blame}".rstrip("; ")
        if isinstance(move, AwaitedExit) and pod_eviction.phase is Phase.AWAITED:
            consent_variable = remediations.format_consent_variable(move.drain.policy, Consent.DOWNTIME, move.workload)
            text += "\n  fix: run again after the pod has finished, or raise drain_timeout."
            text += (
                f" To evict it instead, remove it from wait_for_pods if it is listed there, and add {consent_variable}"
            )
        return text

    remaining_evictions = list_remaining_evictions(moves)
    pod_list = "\n- ".join(describe_pod(*entry) for entry in remaining_evictions[:_MAX_LISTED_PODS])
    if len(remaining_evictions) > _MAX_LISTED_PODS:
        pod_list += f"\n... and {len(remaining_evictions) - _MAX_LISTED_PODS} more"
    heading = f"drain_timeout={timeout_seconds:g}s expired with pods still on the node:"
    return MaintenanceError(f"{heading}\n- {pod_list}\n{api_error}".rstrip())
