"""The start of a run: check the variables, then drain, restore or show the status, or set up a cycle."""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from ....module_utils._cycle.stages import get_unfinished_progress
from ....module_utils._drain import operations
from ....module_utils._errors import MaintenanceError, PreconditionError
from ....module_utils._events.event_log import EventType
from ....module_utils._inputs import parse_names
from ....module_utils._modules.maintenance_info import read_status
from ....module_utils._modules.options import is_empty_list, parse_targets
from ....module_utils._text import format_truncated_list
from ..._report.writer import preload_renderers
from .. import notifications
from ..job_identity import IDENTIFYING_FILES, find_volatile_variables, identify_job
from ..kubeconfig_host.validation import validate_connection_options
from ..options import (
    NODE_FILES,
    PREFIX,
    TargetState,
    mask_variables,
    parse_role_drain_options,
    reject_ignored_options,
)
from ..run import NodeStatus
from ..strategy import choose_sliding_window
from ..task_files import get_stable_path
from . import drain, scheduling, switchover
from .prepare import needs_preparation
from .targets import check_limit, choose_targets, list_pending_in_serial_group, list_target_hosts

if TYPE_CHECKING:
    from ....module_utils._objects import Obj
    from ..step_context import StepContext


def begin_run(step: StepContext) -> Obj:
    """Start the run, or let a later host or serial group join it."""
    run, state = step.run, TargetState(step.run.state)
    is_first = not run.play_hosts.begun
    run.play_hosts.begun.update(step.play.requesting_hosts, step.play.skipped_hosts)
    if is_first:
        run.play_hosts.all, run.is_playbook = step.play.hosts, step.request["is_playbook"] is True
        if run.is_playbook and "localhost" not in step.play.hosts:
            return _refuse_limit(step)
        _validate_input(step)
    if run.is_stopped:
        return {"state": "stopped"}
    if state is TargetState.STATUS:
        run.status = read_status(step.client, step.params)
        step.event_log.print_progress(run.status["text"])
    elif is_empty_list(step.params["nodes"]) and not step.params["selector"]:
        return {"state": "stopped"}
    elif state is not TargetState.MAINTAINED:
        _drain_or_restore(step, state)
    else:
        if is_first:
            nodes = choose_targets(step)
            if run.is_playbook and check_limit(step):
                return _refuse_limit(step)
            _set_up_cycle(step, nodes)
        return _describe_cycle(step)
    return {"state": state.value, "changed": run.has_changed}


def drain_after_switchovers(step: StepContext) -> Obj:
    """Repeat the drain that requested switchovers: that of a batch, or that of state drained."""
    if step.run.state == TargetState.MAINTAINED:
        return drain.drain_batch(step)
    if not step.run.is_stopped:
        _drain_or_restore(step, TargetState.DRAINED)
    return {"changed": step.run.has_changed}


def _refuse_limit(step: StepContext) -> Obj:
    """Fail this task, since the plays that would report the run may have no host."""
    with suppress(MaintenanceError):
        if step.run.state == TargetState.MAINTAINED and not step.run.targets:
            choose_targets(step)
    step.run.outcome, step.run.is_reported = "refused", True
    return {"failed": True, "msg": check_limit(step)}


def _validate_input(step: StepContext) -> None:
    """Validate the role's variables and task files before any request to the cluster."""
    run, params, strategy = step.run, step.params, step.play.strategy
    run.variables = dict.fromkeys(step.request["given"], "(not validated)")
    try:
        if step.request["problem"]:
            raise MaintenanceError(step.request["problem"])
        step.play.reject_unknown_variables()
        reject_ignored_options(params)
        validate_connection_options(params, step.shared.kubeconfig_hosts)
        if strategy == "free" or (step.play.slides and run.state != TargetState.MAINTAINED):
            raise MaintenanceError(
                f"Strategy {strategy} cannot be used with state {run.state}. "
                "Use strategy linear, or host_pinned with state maintained."
            )
        rules = parse_role_drain_options(params).policy.switchovers
        notifications.validate_urls(params["notify"])
        options = () if run.state == TargetState.STATUS else (*NODE_FILES, "on_failure_tasks")
        files = {option: step.play.load_task_file(option, params[option]) for option in options if params[option]}
        for tasks in dict.fromkeys(rule.tasks for rule in rules if options):
            files[switchover.get_file_key(tasks)] = step.play.load_task_file("switchovers", tasks)
        if run.state != TargetState.STATUS and not list_target_hosts(step):
            parse_targets(params)
    except MaintenanceError as error:
        raise PreconditionError(str(error)) from None
    if step.play.delegate_host not in ("", "localhost", "127.0.0.1") and not step.shared.kubeconfig_hosts:
        step.event_log.warn(
            "despite delegate_to, the role reads the kubeconfig and connects to the API server on the controller. "
            f"To do both on that host, set {PREFIX}kubeconfig_host={step.play.delegate_host}"
        )
    run.files = files
    run.variables = {name: mask_variables(params[name], name, step.context.mask_secrets) for name in run.variables}


def _drain_or_restore(step: StepContext, state: TargetState) -> None:
    run, result = step.run, operations.OperationResult()
    if not run.targets and list_target_hosts(step):
        choose_targets(step)
    named, selector = (tuple(run.targets), None) if run.targets else parse_targets(step.params)
    run.targets = list(named)
    failure = None
    try:
        if state is TargetState.DRAINED:
            on_start = partial(switchover.request_switchovers, step)
            operations.drain_nodes(step.session, named, selector, result, on_start, preload_renderers)
        else:
            operations.restore_nodes(step.session, named, selector, result)
    except MaintenanceError as error:
        failure = error
    finally:
        run.targets = result.targets or run.targets
    run.has_changed |= result.changed
    finished = {
        event["node"] for event in step.event_log.events if event["type"] in (EventType.DRAINED, EventType.RESTORED)
    }
    success = NodeStatus.PLANNED if step.context.check_mode else NodeStatus(state.value)
    for node in run.targets:
        if node in result.blocked:
            scheduling.skip_blocked_node(step, node, result.blocked[node])
        elif node in result.left_cordoned:
            run.set_node_status(node, NodeStatus.LEFT_CORDONED, result.left_cordoned[node])
        elif failure is None or node in finished:
            run.set_node_status(node, success)
    if failure:
        step.record_failure(failure, run.pending if "undone" in failure.result else ())
    step.shared.release_lock()


def _set_up_cycle(step: StepContext, nodes: dict[str, Obj]) -> None:
    run = step.run
    if step.cycle.role_reboots and (hostless := [node for node in run.targets if node not in run.hosts]):
        raise PreconditionError(
            f"No inventory host matches {format_truncated_list(hostless)}, so it cannot be rebooted. Add the host "
            "(with node_maintenance_node set to the Node's name, if the two differ), or use reboot by_tasks."
        )
    if step.context.check_mode and "prepare_tasks" in step.cycle.files:
        step.event_log.warn(
            "this plan is an upper bound: --check does not run prepare_tasks, which may find that a node needs nothing"
        )
    run.cycle.slides = choose_sliding_window(step, nodes)
    run.cycle.job = _compute_job_identity(step)
    run.cycle.window.canary_count = step.cycle.canary_count
    nodes = scheduling.load_previous_progress(step, nodes)
    run.cycle.nodes_to_prepare = {
        name: get_unfinished_progress(nodes[name]).is_in_progress
        for name in run.pending
        if name in nodes and needs_preparation(step.cycle, nodes[name])
    }


def _describe_cycle(step: StepContext) -> Obj:
    """Return the variables with which the task files run the cycle for the requesting hosts."""
    run, play = step.run, step.play
    if play.slides:
        names = [node for node, host in run.hosts.items() if host == play.host and node not in run.statuses]
        if unknown := set(parse_names(step.request["params"]["nodes"])) - set(run.targets):
            raise PreconditionError(
                f"{play.host} names the node {format_truncated_list(sorted(unknown))}, unlike the first host. Under "
                "strategy host_pinned, leave node_maintenance_nodes undefined or give all hosts the same value."
            )
    else:
        names = list_pending_in_serial_group(step)
    to_prepare = run.cycle.nodes_to_prepare
    jobs = [
        (host, {**job, "is_resumed": to_prepare[job["node"]]})
        for host, host_jobs in step.assign_nodes_to_hosts(name for name in names if name in to_prepare).items()
        for job in host_jobs
    ]
    host_jobs = {host: job for host, job in jobs if job["host"] == host}
    node_files = {option: file for option, file in run.files.items() if option in NODE_FILES}
    paths = {} if step.context.check_mode else {option: file.path for option, file in node_files.items()}
    batch_hosts = list(run.hosts.values()) if step.cycle.works_on_hosts and run.is_playbook else []
    return {
        "state": run.state,
        "own_jobs": host_jobs,
        "other_jobs": [job for host, job in jobs if job["host"] != host],
        "files": {option: paths.get(option, "") for option in NODE_FILES},
        "needs_become": step.cycle.role_reboots or any(file.uses_become for file in node_files.values()),
        "has_node_without_host": bool(step.cycle.files) and any(node not in run.hosts for node in names),
        "linear_hosts": ["localhost", *(host_jobs if run.cycle.slides else batch_hosts)],
    }


def _compute_job_identity(step: StepContext) -> str:
    cycle, variables = step.cycle, step.play.serialize_user_variables()
    if cycle.files and not cycle.maintenance_id and (volatile := find_volatile_variables(variables)):
        step.event_log.warn(
            f"a rerun will start over on every node, because the extra variable {format_truncated_list(volatile)} "
            "may have another value then. To resume instead, set node_maintenance_id."
        )
    step.run.cycle.accepts_v1_job = not variables  # Format 1 did not record the variables.
    files = step.run.files
    paths = {
        option: get_stable_path(files[option].role_path or files[option].path)
        for option in IDENTIFYING_FILES
        if option in files
    }
    return identify_job(cycle, paths, variables, step.run.id)
