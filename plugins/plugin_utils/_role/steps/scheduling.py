"""Schedules a cycle: load earlier progress, plan all nodes, acquire the lock and build the batches."""

from __future__ import annotations

import math
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ....module_utils._clock import format_timestamp
from ....module_utils._cluster.services import has_load_balancer
from ....module_utils._cycle import conflicts, resuming
from ....module_utils._cycle import schedule as scheduler
from ....module_utils._cycle.node_budget import is_control_plane
from ....module_utils._cycle.node_order import sort_by_disruption
from ....module_utils._cycle.spread import collect_initial_counts
from ....module_utils._cycle.stages import STILL_TO_DRAIN, Progress, Stage, get_unfinished_progress, start_over
from ....module_utils._cycle.window import Constraints
from ....module_utils._drain import admission, operations
from ....module_utils._errors import PreconditionError
from ....module_utils._events.event_log import EventType
from ....module_utils._kube import access
from ....module_utils._kube import resources as kinds
from ....module_utils._kube.errors import Forbidden
from ....module_utils._objects import Obj, get_boot_id
from ....module_utils._read.nodes import read_control_plane_failures, read_nodes
from ....module_utils._state import node_patches
from ....module_utils._text import format_count, format_truncated_list
from ..gates import find_failing_gate, list_gate_permissions
from ..options import RebootMode
from ..progress import format_estimate
from ..run import COMPLETED_STATUSES, NodeStatus
from ..service_outages import track_planned_services
from .targets import list_pending_in_serial_group

if TYPE_CHECKING:
    from ....module_utils._plan.decision import Decision
    from ..step_context import StepContext

_MIN_BATCHES_PER_ROUND = 10
_MAX_ROUNDS = 10
_MAX_BATCHES_SHOWN = 20
_MAX_REGROUPINGS = 10


def _list_cycle_permissions(step: StepContext) -> list[access.Permission]:
    watching = access.build_permissions("list watch", kinds.DAEMON_SETS, kinds.ATTACHMENTS)
    return [*watching, *list_gate_permissions(step.client, step.cycle.gates)]


def _acquire_lock(step: StepContext) -> None:
    step.shared.acquire_lock([*step.session.list_all_drain_permissions(), *_list_cycle_permissions(step)])


def load_previous_progress(step: StepContext, nodes: dict[str, Obj]) -> dict[str, Obj]:
    """Recover an interrupted run and report which progress is resumed. Return the updated `nodes`."""
    session = step.session
    with session.explain_forbidden(*_list_cycle_permissions(step)):
        session.connect()
        if step.context.check_mode:
            with suppress(Forbidden):  # A role that only plans need not read the Lease.
                session.lock.read()
        continued = [name for name in step.run.targets if get_unfinished_progress(nodes[name]).stage is Stage.DRAINING]
        nodes = operations.recover_interrupted_run(session, nodes, lambda: _acquire_lock(step), continued) or nodes
    resumption = _plan_resume(step, resuming.load_history(session.lock.lease, nodes))
    if resumption.done or resumption.continued:
        began = min(cycle.started for cycle in resumption.cycles)
        completed_note = (
            f"; already completed: {format_truncated_list(resumption.done)} (set resume_within=0 to repeat them)"
            if resumption.done
            else ""
        )
        step.event_log.emit(EventType.PLANNED, f"continuing the run of {began}{completed_note}")
    for reason, names in resumption.starting_over.items():
        step.event_log.warn(
            f"starting over on {format_truncated_list(names)}, where an earlier run made progress: {reason}"
        )
    return nodes


def _plan_resume(step: StepContext, history: resuming.History) -> resuming.ResumePlan:
    run, cycle = step.run, step.cycle
    tasks = Path(run.files["tasks"].path).read_bytes() if "tasks" in cycle.files else b""
    v1_job = resuming.format_v1_job(resuming.compute_v1_fingerprint(run.targets, cycle.reboot.value, tasks))
    jobs = [run.cycle.job, v1_job] if run.cycle.accepts_v1_job else [run.cycle.job]
    resumption = resuming.plan_resume(history, run.targets, jobs, step.client.get_cluster_time(), cycle.resume_within)
    for node in sorted(set(resumption.done).intersection(run.pending), key=lambda name: history.progress[name].at):
        step.skip_node(node, NodeStatus.ALREADY_COMPLETED, f"at {history.progress[node].at}")
    return resumption


def schedule_nodes(step: StepContext) -> Obj:
    """Plan the cycle if that has not been done, and return the window's hosts or the next round of batches.

    A linear play cannot wait for a slot, and Ansible evaluates a loop's items once. Rounds let its schedule follow
    the cluster, and limit the number of tasks that are skipped after a failure.
    """
    run, cycle = step.run, step.run.cycle
    with step.shared.step_lock:
        if not (run.is_stopped or (cycle.slides and cycle.is_planned)):
            _fill_queue(step)
        if run.is_stopped or not step.shared.holds_lock:
            return {"batches": [], "window_hosts": []}
    if step.play.slides:
        return {"batches": [], "window_hosts": [step.play.host]}
    if cycle.slides:  # With localhost in its play, the playbook continues even if all other hosts are lost.
        return {"batches": [], "window_hosts": [*(run.hosts[node] for (node,) in cycle.window.queue), "localhost"]}
    size = max(_MIN_BATCHES_PER_ROUND, math.ceil(len(run.targets) / _MAX_ROUNDS))
    batches = cycle.window.queue[:size]
    return {
        "batches": [{"nodes": batch, "hosts": _list_batch_hosts(step, batch)} for batch in batches],
        "window_hosts": [],
    }


def _fill_queue(step: StepContext) -> None:
    run, cycle = step.run, step.run.cycle
    step.fail_abandoned_nodes(cycle.window.in_progress)
    if cycle.is_planned:
        step.get_locked_session()
    nodes = read_nodes(step.client)
    skip_deleted_nodes(step, run.pending, nodes)
    if not cycle.is_planned:
        nodes = _start_cycle(step, nodes)
    if step.shared.holds_lock and not run.is_stopped:
        resumed = _find_resumed(step, nodes) if cycle.has_deferred_plan and not cycle.slides else []
        if not (resumed or cycle.slides):
            plan_remaining_nodes(step)
        queue = _build_queue(
            step, nodes, run.pending if cycle.slides else resumed or list_pending_in_serial_group(step)
        )
        with step.shared.changed:  # Under host_pinned, prepare_tasks may have ruled out a node meanwhile.
            cycle.window.queue = [batch for batch in queue if batch[0] not in run.statuses]


def plan_remaining_nodes(step: StepContext) -> None:
    """Plan the nodes that were left out of the first plan because resumed nodes had to be finished first."""
    if step.run.cycle.has_deferred_plan:
        step.run.cycle.has_deferred_plan, nodes = False, read_nodes(step.client)
        _plan_drains(step, nodes, [name for name in step.run.pending if name in nodes])


def _list_batch_hosts(step: StepContext, batch: list[str]) -> list[str]:
    return [step.play.serial_group[0], *step.assign_nodes_to_hosts(batch)]


def _build_queue(step: StepContext, nodes: dict[str, Obj], pending: list[str]) -> list[list[str]]:
    """Return `pending` in batches, which in a sliding window have one node each."""
    if not step.run.cycle.slides:
        return _build_batches(step, nodes, pending)
    if not step.play.slides:
        return scheduler.split_batches(nodes, _build_batches(step, nodes, pending), step.run.cycle.window.constraints)
    # Ansible starts the hosts in the order of the play, and a host that waits keeps its fork.
    host_indexes = {host: index for index, host in enumerate(step.play.hosts)}
    ordered = sorted(pending, key=lambda name: host_indexes[step.run.hosts[name]])
    roles = [is_control_plane(nodes[name]) for name in ordered]
    if step.cycle.order is scheduler.Order.CONTROL_PLANE_FIRST and roles != sorted(roles, reverse=True):
        raise PreconditionError(
            "Under strategy host_pinned the nodes go in the order of the play's hosts, so order=control_plane_first "
            "needs the control-plane hosts first in `hosts`."
        )
    return [[name] for name in ordered]


def _build_batches(step: StepContext, nodes: dict[str, Obj], pending: list[str]) -> list[list[str]]:
    window = step.run.cycle.window
    return scheduler.build_batches(
        nodes,
        pending,
        step.session.options.resolve_max_unavailable(nodes),
        step.cycle.order,
        read_control_plane_failures(step.client, nodes, pending),
        constraints=window.constraints,
        topology_key=step.cycle.topology_key,
        canary_slots=window.canary_slots,
    )


def skip_deleted_nodes(step: StepContext, names: list[str], nodes: dict[str, Obj]) -> None:
    for name in names:
        if name not in nodes:
            step.skip_node(name, NodeStatus.DELETED, "deleted from the cluster before its drain")


def skip_blocked_node(step: StepContext, node: str, decisions: list[Decision]) -> None:
    local_decision = next((decision for decision in decisions if decision.hosts_this_run), None)
    first = local_decision or decisions[0]
    step.skip_node(
        node,
        NodeStatus.DEFERRED if local_decision else NodeStatus.BLOCKED,
        f"{first.workload.full_name}: {first.reason}",
    )


def admit_or_skip_nodes(step: StepContext, plan: admission.Admission, *, is_first: bool) -> None:
    """Skip the nodes that `plan` blocks, or raise if on_blocked does not allow that."""
    admission.report_plan(step.session, plan, step.run.reported_warnings, is_first=is_first)
    for node, decisions in plan.blocked.items():
        skip_blocked_node(step, node, decisions)
    admission.require_admission(step.session, plan)
    track_planned_services(step.shared, plan, is_first=is_first)
    if is_first and step.cycle.rebalance_enabled:
        for workload, counts in collect_initial_counts(plan.live.snapshot, plan.decisions).items():
            step.run.cycle.initial_pod_counts.setdefault(workload, counts)
    if not all(map(plan.is_deferred, plan.blocked)):
        step.run.refusals.append(plan.refusal)


def _find_local_node(nodes: dict[str, Obj]) -> str | None:
    """Return the node that has this machine's boot ID. Return None if several do, as container nodes share a kernel."""
    with suppress(OSError):
        boot_id = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        matching_nodes = [name for name, node in nodes.items() if get_boot_id(node) == boot_id]
        return matching_nodes[0] if len(matching_nodes) == 1 else None
    return None


def _start_cycle(step: StepContext, nodes: dict[str, Obj]) -> dict[str, Obj]:
    """Plan all nodes before any change, then acquire the lock and record the cycle in the Lease."""
    run, session = step.run, step.session
    with session.explain_forbidden(*_list_cycle_permissions(step)):
        with suppress(Forbidden) if step.context.check_mode else nullcontext():
            session.lock.read()
        if not step.context.check_mode:
            session.lock.wait_until_free(step.event_log)
        history = resuming.load_history(session.lock.lease, nodes)
        resumption = _plan_resume(step, history)
        starting_over = {name for names in resumption.starting_over.values() for name in names}
        pending = set(run.pending)
        stages = {
            name: start_over(progress) if name in starting_over else progress
            for name, progress in history.progress.items()
            if progress.is_in_progress and name in pending
        }
        _plan_all_nodes(step, {name: _copy_with_progress(node, stages.get(name)) for name, node in nodes.items()})
    run.cycle.is_planned = True
    to_do = run.unfinished
    registered = resuming.register_run(
        history, resumption, to_do, run.id, format_timestamp(step.client.get_cluster_time())
    )
    has_work = bool(run.pending)
    run.has_changed = run.has_changed or has_work
    unfinished_cycles = resuming.record_run_end(
        registered, run.id, run.list_nodes_with_status(*COMPLETED_STATUSES), ""
    ).cycles
    if step.context.check_mode or not (has_work or len(unfinished_cycles) < len(history.cycles)):
        return nodes
    _acquire_lock(step)
    taken_over = {name: replace(progress, run=run.id, job=run.cycle.job) for name, progress in stages.items()}
    operations.save_history(session, replace(registered, converted={**registered.converted, **taken_over}), nodes)
    if has_work:
        step.event_log.emit(
            EventType.STARTED, f"maintaining {format_count(len(run.pending), 'node')}: {session.options.reason}"
        )
    return read_nodes(step.client) if taken_over else nodes


def _copy_with_progress(node: Obj, progress: Progress | None) -> Obj:
    """Return a copy of `node` with `progress` in its annotations."""
    patch = progress and node_patches.set_state(progress=progress.to_record())(node)
    if not patch:
        return node
    annotations = {**node["metadata"]["annotations"], **patch["metadata"]["annotations"]}
    return {**node, "metadata": {**node["metadata"], "annotations": annotations}}


def _find_resumed(step: StepContext, nodes: dict[str, Obj]) -> list[str]:
    names = step.run.pending if step.run.cycle.slides else list_pending_in_serial_group(step)
    return [name for name in names if get_unfinished_progress(nodes[name]).is_in_progress]


def _plan_drains(step: StepContext, nodes: dict[str, Obj], names: list[str]) -> None:
    """Plan each of `names` alone, and record which of them must not be out of service together."""
    # A node past the patching stage is not drained again, so its pods cannot block the plan.
    to_drain = [name for name in names if get_unfinished_progress(nodes[name]).stage in STILL_TO_DRAIN]
    if not to_drain:
        return
    window, returning = step.run.cycle.window, set(names) - set(to_drain)
    plan = admission.plan_batches(step.session, nodes, [[name] for name in to_drain], also_returning=returning)
    admit_or_skip_nodes(step, plan, is_first=True)
    if (step.params["selector"] or "").strip():  # A list of nodes or hosts is the user's order.
        step.run.targets = sort_by_disruption(nodes, step.run.targets, plan.decisions, step.cycle.max_duration)
    if window.constraints.max_nodes == 1:
        return
    keep_capacity = step.session.options.policy.keep_capacity
    allowances = conflicts.find_allowances(plan.live.snapshot, plan.decisions, keep_capacity=keep_capacity)
    admitted_nodes = set(plan.nodes)
    ordered_nodes = [name for name in step.run.targets if name in admitted_nodes]
    for _attempt in range(_MAX_REGROUPINGS):
        window.constraints = window.constraints.with_allowances(allowances)
        batches = [batch for batch in _build_batches(step, nodes, ordered_nodes) if len(batch) > 1]
        decisions = plan.live.plan(batches, set(names) - plan.blocked.keys())
        if not (allowances := conflicts.find_harmful_batches(batches, plan.decisions, decisions)):
            return
    window.constraints = replace(window.constraints, max_nodes=1)


def _plan_all_nodes(step: StepContext, nodes: dict[str, Obj]) -> None:
    run, client = step.run, step.client
    if step.cycle.reboot is not RebootMode.NEVER and (local_node := _find_local_node(nodes)) in run.pending:
        step.skip_node(str(local_node), NodeStatus.DEFERRED, "this job runs on it, and would end with the reboot")
    if not run.pending:
        return
    # An unavailable resumed node lacks its capacity and pods, which would block the other nodes' plan.
    resumed = [] if step.context.check_mode else _find_resumed(step, nodes)
    run.cycle.has_deferred_plan = 0 < len(resumed) < len(run.pending)
    limit = step.session.options.resolve_max_unavailable(nodes)
    run.cycle.window.constraints = Constraints(
        limit, scheduler.assign_groups(nodes, run.pending, step.cycle.topology_key)
    )
    run.cycle.durations = {
        name: seconds
        for name in run.targets
        if name in nodes and (seconds := node_patches.get_node_state(nodes[name]).duration_seconds)
    }
    _plan_drains(step, nodes, resumed or run.pending)
    batches, queue = _build_batches(step, nodes, run.pending), _build_queue(step, nodes, run.pending)
    control_plane_failures = read_control_plane_failures(client, nodes, run.pending)
    if budget_error := scheduler.check_schedule_feasible(
        nodes, batches, limit, control_plane_failures, client.get_cluster_time()
    ):
        raise PreconditionError(f"{budget_error} No node was touched.")
    if gate_error := find_failing_gate(client, step.cycle.gates):
        step.event_log.warn(f"the first node has to wait for {gate_error}")
    if step.cycle.takes_nodes_down and step.session.options.policy.load_balancer_delay:
        run.cycle.has_load_balancer = bool(
            client.list(kinds.SERVICES, transform=lambda s: {} if has_load_balancer(s) else None).items
        )
    if step.context.check_mode:
        _report_order(step, queue)


def _report_order(step: StepContext, queue: list[list[str]]) -> None:
    cycle = step.run.cycle
    cycle.window.queue = queue
    shown = (f"{number}. {', '.join(batch)}" for number, batch in enumerate(queue, 1))
    title = f"order, up to {cycle.window.constraints.max_nodes} at once" if cycle.slides else "batches"
    step.event_log.emit(EventType.PLANNED, f"{title}: {format_truncated_list(shown, _MAX_BATCHES_SHOWN, '  ')}")
    if estimate := format_estimate(step):
        step.event_log.emit(EventType.PLANNED, f"estimated duration: {estimate}")
