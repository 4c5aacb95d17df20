"""Implements the drain module's two states: drained and restored."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from .._cycle import node_budget, resuming
from .._cycle.stages import get_unfinished_progress
from .._errors import MaintenanceError, PreconditionError
from .._events.event_log import EventType
from .._kube.errors import Forbidden
from .._objects import Obj, get_name, is_cordoned, is_ready
from .._read.field_managers import describe_field_manager
from .._read.nodes import read_control_plane_failures, read_nodes, select_nodes
from .._state import node_conditions, node_patches
from .._state.lease_lock import LeaseLock
from .._state.records import has_incomplete_drain, has_own_cordon
from .._text import format_truncated_list
from . import admission, restore_checks
from .engine import DrainEngine
from .eviction import deregistration
from .rollback import IncompleteChanges

if TYPE_CHECKING:
    from collections.abc import Callable, Collection, Mapping, Sequence

    from .._plan.decision import Decision
    from .loop import Scope
    from .session import Session


@dataclass
class OperationResult:
    """The result of a drain or restore. It is updated during the operation, so that it is available after a failure."""

    targets: list[str] = field(default_factory=list)
    decisions: list[Decision] = field(default_factory=list)
    blocked: dict[str, list[Decision]] = field(default_factory=dict)
    left_cordoned: dict[str, str] = field(default_factory=dict)  # Why each node stays cordoned, by node name.
    changed: bool = False


def require_no_other_run(session: Session, nodes: Mapping[str, Obj]) -> None:
    """Raise PreconditionError if a running cycle with another lock_namespace has one of `nodes` in progress."""
    namespaces = {
        progress.lock_namespace for progress in map(get_unfinished_progress, nodes.values()) if progress.is_in_progress
    }
    for namespace in sorted(filter(None, namespaces - {session.options.lock_namespace})):
        lock = LeaseLock(session.client, namespace, session.context.holder)
        with suppress(Forbidden):
            lock.read()
        if not session.context.check_mode:
            lock.wait_until_free(session.event_log)


def recover_interrupted_run(
    session: Session, nodes: dict[str, Obj], acquire_lock: Callable[[], None], excluded_nodes: Collection[str] = ()
) -> dict[str, Obj] | None:
    """Roll back the incomplete changes of an interrupted run, except on `excluded_nodes`.

    Return the nodes as read after the rollback, or None if there was no run to recover.
    """
    lock = session.lock
    require_no_other_run(session, nodes)
    if (
        session.context.check_mode
        or lock.is_held
        or not (lock.is_held_by_other or any(map(has_incomplete_drain, nodes.values())))
    ):
        return None
    acquire_lock()
    IncompleteChanges(session.client, excluded_nodes=excluded_nodes).roll_back(session)
    return read_nodes(session.client)


def _require_node_budget(session: Session, nodes: dict[str, Obj], targets: Sequence[str]) -> None:
    control_plane_failures = read_control_plane_failures(session.client, nodes, targets)
    if budget_error := node_budget.check_node_budget(
        nodes, targets, session.options.resolve_max_unavailable(nodes), control_plane_failures
    ):
        raise PreconditionError(f"{budget_error} Nothing was changed.")


def _plan_drain(session: Session, scope: Scope, nodes: dict[str, Obj], result: OperationResult) -> admission.Admission:
    _require_node_budget(session, nodes, result.targets)
    plan = admission.plan_batches(session, nodes, [result.targets], scope, follows=not session.context.check_mode)
    result.decisions, result.blocked = plan.planned, plan.blocked
    admission.report_plan(session, plan)
    admission.require_admission(session, plan)
    if not plan.nodes:
        raise PreconditionError(
            f"{format_truncated_list(result.targets)} cannot be drained safely, "
            f"so no pod there was evicted:\n{plan.refusal}"
        )
    return plan


def drain_nodes(
    session: Session,
    node_names: Sequence[str],
    selector: str | None,
    result: OperationResult,
    on_start: Callable[[admission.Admission], None] = lambda _plan: None,
    on_stopping: Callable[[], None] | None = None,
) -> None:
    """Drain the nodes. `on_start` is called with the lock held, before the first change."""
    client, check_mode = session.client, session.context.check_mode
    with session.explain_forbidden():
        session.connect()
        nodes = read_nodes(client)
        targets = result.targets = select_nodes(client, nodes, node_names, selector)
        recovered_nodes = recover_interrupted_run(
            session, nodes, lambda: session.acquire_lock(session.list_all_drain_permissions()), targets
        )
    nodes, result.changed = recovered_nodes or nodes, bool(recovered_nodes)
    with session.open_scope(targets) as scope:
        try:
            with session.explain_forbidden():
                plan = _plan_drain(session, scope, nodes, result)
        except MaintenanceError:
            if recovered_nodes:
                IncompleteChanges(client).roll_back(session)
            raise
        has_pods = any(decision.leaves for decision in plan.decisions)
        if has_pods or any(has_incomplete_drain(nodes[name]) or not is_cordoned(nodes[name]) for name in plan.nodes):
            if not check_mode:
                session.acquire_lock(session.list_plan_permissions(plan.live.snapshot, plan.decisions))
                # Another run may have drained nodes between our first read and acquiring the lock.
                _require_node_budget(session, read_nodes(client), plan.nodes)
                on_start(plan)
            result.changed = True
            if not check_mode:
                DrainEngine(session, scope, plan.nodes).run(plan.decisions, on_stopping)
    if plan.blocked:
        if recovered_nodes:
            IncompleteChanges(client).roll_back(session)
        verb = "would be" if check_mode else "is"
        raise MaintenanceError(
            f"{format_truncated_list(plan.nodes)} {verb} drained, but "
            f"not {format_truncated_list(plan.blocked)}:\n{plan.refusal}"
        )


def restore_nodes(session: Session, node_names: Sequence[str], selector: str | None, result: OperationResult) -> None:
    client = session.client
    with session.explain_forbidden():
        session.connect()
        nodes = read_nodes(client)
        targets = result.targets = select_nodes(client, nodes, node_names, selector)
        require_no_other_run(session, nodes)
        incomplete_changes = IncompleteChanges(client, include_stale_records=True)
    history = resuming.load_history(session.lock.lease, nodes)
    # A completed node's progress is cleared only while its cycle is unfinished.
    names_to_clear = {
        name
        for name in targets
        if name in history.progress and (history.progress[name].is_in_progress or history.find_cycle(name))
    }
    new_history = resuming.remove_nodes(history, names_to_clear)
    changes = {
        name: node_patches.restore if name in names_to_clear else node_patches.return_to_service for name in targets
    }
    nodes_to_patch = [
        nodes[name]
        for name in targets
        if changes[name](nodes[name]) or node_conditions.has_stale_condition(nodes[name])
    ]
    cordon_reasons: dict[str, str] = {}
    result.changed = bool(
        nodes_to_patch or incomplete_changes or new_history != history or session.lock.is_held_by_other
    )
    if result.changed and not session.context.check_mode:
        required_permissions = session.list_base_permissions()
        if incomplete_changes.pods or incomplete_changes.deployments:
            # The rollback proceeds even without the permission to deregister pods.
            required_permissions = [
                permission
                for permission in session.list_all_drain_permissions()
                if permission != deregistration.build_permission("")
            ]
        session.acquire_lock(required_permissions)
        incomplete_changes.roll_back(session)
        cordon_reasons = restore_checks.find_interrupted_tasks(history, nodes_to_patch)
        # Clear only the progress, so that the next restore uncordons the node.
        changes.update(dict.fromkeys(cordon_reasons, node_patches.set_state(progress=None)))
        heartbeat_failures = restore_checks.wait_for_heartbeats(session, nodes_to_patch)
        changes.update(dict.fromkeys(heartbeat_failures, lambda _node: None))
        result.left_cordoned.update(cordon_reasons := {**cordon_reasons, **heartbeat_failures})
        new_history = resuming.remove_nodes(history, names_to_clear - heartbeat_failures.keys())
        for node in node_patches.patch_nodes(
            client, nodes_to_patch, lambda node: changes[get_name(node)](node), must_exist=False
        ):
            if node_patches.return_to_service(nodes[get_name(node)]) and not is_cordoned(node):
                report_restored(session, node)
            nodes[get_name(node)] = node
        if new_history != history:
            save_history(session, new_history, nodes)
    for name in targets:
        if is_cordoned(nodes[name]) and not has_own_cordon(nodes[name]):
            result.left_cordoned[name] = report_restored(session, nodes[name])
    if cordon_reasons:
        lines = (
            f"{name} stays cordoned and counts against max_unavailable: {reason}."
            for name, reason in cordon_reasons.items()
        )
        raise MaintenanceError("\n".join(lines))


def save_history(session: Session, history: resuming.History, nodes: Mapping[str, Obj]) -> None:
    """Write `history` to the Lease. Progress converted from a format 1 Lease is first written to `nodes`."""

    def build_progress_patch(node: Obj) -> Obj | None:
        progress = history.converted[get_name(node)]
        completion_fields = {} if progress.is_in_progress else {"maintained_at": progress.at}
        return node_patches.set_state(progress=progress.to_record(), **completion_fields)(node)

    node_patches.patch_nodes(
        session.client, (nodes[name] for name in history.converted), build_progress_patch, must_exist=False
    )
    session.lock.save(history.record)


def report_restored(session: Session, node: Obj) -> str:
    """Emit the result of restoring `node`. Return the reason if it is still cordoned, otherwise ""."""
    name = get_name(node)
    if not is_cordoned(node):
        session.event_log.emit(EventType.RESTORED, f"{name} is restored", node=name)
        if not is_ready(node):
            session.event_log.warn(f"{name} is not Ready, and counts against max_unavailable until it is", node=name)
        return ""
    field_manager = describe_field_manager(session.client, node, ("spec", "unschedulable"))
    reason = f"it was not cordoned by graceful.k8s ({field_manager})"
    session.event_log.emit(EventType.LEFT_CORDONED, f"{name} is left cordoned: {reason}", node=name)
    return reason
