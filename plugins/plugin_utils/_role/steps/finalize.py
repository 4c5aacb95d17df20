"""The end of a run: roll back incomplete changes, release the lock and compute the outcome."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ....module_utils._cycle import resuming
from ....module_utils._cycle.stages import get_progress
from ....module_utils._drain.rollback import ROLLBACK_TIMEOUT_SECONDS, IncompleteChanges, format_rollback_error
from ....module_utils._errors import LockLostError, MaintenanceError
from ....module_utils._plan.remediations import format_restore_command
from ....module_utils._read.nodes import read_nodes
from ....module_utils._state import node_patches
from ....module_utils._state.records import has_incomplete_drain
from ....module_utils._text import format_truncated_list, get_first_line
from ..options import TargetState
from ..rebalance import Rebalancer
from ..run import COMPLETED_STATUSES, NodeStatus
from ..service_outages import wait_for_final_endpoints
from .targets import is_last_serial_group

if TYPE_CHECKING:
    from ....module_utils._objects import Obj
    from ..run import Run
    from ..step_context import StepContext


def has_remaining_hosts(step: StepContext) -> bool:
    """Return True if other hosts of the play have yet to do their part of this run."""
    run, hosts = step.run, step.run.play_hosts
    if step.play.slides and not run.is_playbook:
        hosts.ended.add(step.play.host)
        expected_hosts = step.play.serial_group if run.is_stopped else hosts.all
        return bool(set(expected_hosts) - hosts.ended - hosts.lost)
    is_cycle = run.cycle.is_planned and not step.context.check_mode
    is_between_groups = not (is_last_serial_group(step) or run.is_stopped or run.cycle.window.in_progress)
    return is_cycle and is_between_groups and bool(run.pending)


def compute_outcome(run: Run, *, check_mode: bool, pauses: bool) -> str:
    """Return the outcome of `run`. Only `refused` and `failed` fail the playbook."""
    if run.failures:
        return "refused" if run.is_refused else "failed"
    if run.list_nodes_with_status(NodeStatus.BLOCKED, NodeStatus.DEFERRED, NodeStatus.ROLLED_BACK, NodeStatus.FAILED):
        return "failed"
    if check_mode:
        return "planned"
    if run.pending and run.state == TargetState.MAINTAINED:
        return "paused" if run.is_out_of_time and pauses else "failed"
    return run.state


def finalize_run(step: StepContext) -> Obj:
    """End the run unless it has ended or other hosts continue it. Return the inputs of on_failure_tasks."""
    run = step.run
    with step.shared.step_lock:
        if run.outcome or has_remaining_hosts(step):
            return {"file": ""}
        complete_cycle(step)
        conclude_run(step)
    hook = run.files.get("on_failure_tasks")
    has_failed = run.outcome in ("failed", "refused") and not step.context.check_mode
    stages = {
        node: run.stages.get(node) or run.statuses.get(node, NodeStatus.NOT_STARTED.value) for node in run.targets
    }
    return {"file": hook.path if hook and has_failed else "", "cause": run.message, "stages": stages}


def complete_cycle(step: StepContext) -> None:
    """Do the work that follows the last node of a cycle that has not failed."""
    run = step.run
    if run.outcome or run.failures or run.cycle.window.in_progress or not step.shared.holds_lock:
        return
    with step.record_failures_for():
        if not run.pending:
            Rebalancer(step.shared).run()
        wait_for_final_endpoints(step.shared)


def conclude_run(step: StepContext) -> None:
    """Roll back what is incomplete, release the lock, and set the run's outcome and message."""
    run, check_mode = step.run, step.context.check_mode
    step.fail_abandoned_nodes(run.cycle.window.in_progress)
    for node in run.pending if check_mode and not run.failures else ():
        run.set_node_status(node, NodeStatus.PLANNED)
    release_errors = _release_lock(step) if step.shared.may_hold_lock else []
    step.shared.release_lock()
    run.outcome = compute_outcome(run, check_mode=check_mode, pauses=step.params["on_max_duration"] == "pause")
    lines = [*list_failure_causes(step), *release_errors, *_format_next_steps(step)]
    run.message = step.context.mask_secrets("\n".join(lines))


def list_failure_causes(step: StepContext) -> list[str]:
    run = step.run
    lines = list(run.failures)
    if run.pending and run.state == TargetState.MAINTAINED and not lines:
        timeout_message = (
            f"max_duration={step.cycle.max_duration:g}s expired "
            f"before {format_truncated_list(run.pending)} could start."
        )
        lines.append(
            timeout_message
            if run.is_out_of_time
            else f"{format_truncated_list(run.pending)} did not start, as the play ended for their hosts."
        )
    if run.state == TargetState.MAINTAINED:
        lines += [
            f"{node} was deferred: {run.notes[node]}. Run the playbook for it from another machine."
            for node in run.list_nodes_with_status(NodeStatus.DEFERRED)
        ]
    return [*lines, *(["These nodes were skipped:", *run.refusals] if run.refusals else [])]


def _format_next_steps(step: StepContext) -> list[str]:
    run = step.run
    is_interrupted = run.state == TargetState.MAINTAINED and run.outcome in ("failed", "paused")
    if not (is_interrupted and run.has_changed) or step.context.check_mode:
        return []
    done = format_truncated_list(run.list_nodes_with_status(NodeStatus.DONE, NodeStatus.ALREADY_COMPLETED)) or "none"
    lines = [
        f"Done: {done}. Not done: {format_truncated_list(run.unfinished) or 'none'}.",
        "Run the same command again to continue.",
    ]
    if cordoned := run.still_cordoned:
        command = format_restore_command(cordoned)
        lines.insert(
            0, f"{format_truncated_list(cordoned)} stays cordoned. To return it to service as it is: {command}"
        )
    return lines


def record_stages(run: Run, nodes: dict[str, Obj]) -> None:
    present = {name: nodes[name] for name in run.targets if name in nodes}
    run.still_cordoned = [name for name, node in present.items() if node_patches.get_node_state(node).cordon]
    progress = {name: get_progress(node) for name, node in present.items()}
    run.stages = {
        name: node_progress.stage.value
        for name, node_progress in progress.items()
        if node_progress and node_progress.is_in_progress
    }


def _release_lock(step: StepContext) -> list[str]:
    """Roll back incomplete changes and save the history in the Lease. Return the error messages."""
    run, client = step.run, step.client.with_timeout(ROLLBACK_TIMEOUT_SECONDS)
    try:
        step.shared.presurges.cancel()
        session = step.get_locked_session(client)
        nodes = read_nodes(client)
        if run.unfinished or any(map(has_incomplete_drain, nodes.values())):
            IncompleteChanges(client).roll_back(session)
            nodes = read_nodes(client)
        record_stages(run, nodes)
        if run.state == TargetState.MAINTAINED:
            history = resuming.load_history(session.lock.lease, nodes)
            # Without a cause, a restore knows that a task file may still be running.
            causes = [] if step.shared.is_cancelled else list_failure_causes(step)
            cause = step.context.mask_secrets(get_first_line("\n".join(causes)))
            completed = set(run.list_nodes_with_status(*COMPLETED_STATUSES))
            session.lock.save(resuming.record_run_end(history, run.id, completed, cause).record, client)
    except LockLostError as loss:
        step.record_failure(loss)
    except MaintenanceError as error:
        run.failures = run.failures or ["The run could not release its lock."]
        return [format_rollback_error(error, run.unfinished or run.targets)]
    return []
