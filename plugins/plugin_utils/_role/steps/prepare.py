"""Checks before any change: whether each node needs maintenance, and whether its host requires a reboot."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from ansible.module_utils.parsing.convert_bool import boolean

from ....module_utils._cycle.stages import Stage, get_unfinished_progress
from ....module_utils._errors import MaintenanceError, PreconditionError
from ....module_utils._objects import get_boot_id
from ..host_probe import ProbeResult
from ..options import PREFIX, RebootMode
from ..run import NodeStatus

if TYPE_CHECKING:
    from ....module_utils._objects import Obj
    from ..options import CycleOptions
    from ..step_context import StepContext


def needs_preparation(cycle: CycleOptions, node: Obj) -> bool:
    """Return True if prepare.yml must run for `node`. A resumed node needs the facts that it sets."""
    progress = get_unfinished_progress(node)
    if not progress.is_in_progress:
        return "prepare_tasks" in cycle.files or cycle.reboot is RebootMode.IF_REQUIRED
    may_be_down = progress.stage is Stage.REBOOTING and get_boot_id(node) == progress.boot_id
    return "prepare_tasks" in cycle.files and not may_be_down


def parse_needed(value: object) -> bool | RebootMode | None:
    """Parse node_maintenance_needed into True, False or IF_REQUIRED. Return None if it is unset."""
    text = str(value).strip().lower()
    if value is None or not text or isinstance(value, Mapping):  # A mapping is the result for an earlier node.
        return None
    try:
        return RebootMode.IF_REQUIRED if text == RebootMode.IF_REQUIRED else bool(boolean(text))
    except TypeError:
        raise PreconditionError(f"{PREFIX}needed must be true, false or if_required, not {value!r}.") from None


def record_prepare_result(step: StepContext) -> Obj:
    node, host = step.job["node"], step.job["host"]
    if node in step.run.statuses or step.job["is_resumed"]:  # A resumed node has to be finished.
        return {}
    has_prepared = "prepare_tasks" in step.cycle.files and not step.context.check_mode
    need = parse_needed(step.play.get_needed_fact()) if has_prepared else None
    if need is False or (need is RebootMode.IF_REQUIRED and step.cycle.reboot is RebootMode.NEVER):
        step.skip_node(node, NodeStatus.NOT_NEEDED, "by prepare_tasks")
    elif RebootMode.IF_REQUIRED in (need, step.cycle.reboot):
        probe = step.play.probe_host(checks_reboot=True) if host else ProbeResult()
        if probe.needs_reboot is None:
            _handle_unknown_reboot_status(step, node, host, probe)
        elif not probe.needs_reboot and (need is RebootMode.IF_REQUIRED or (need is None and not _may_have_work(step))):
            step.skip_node(node, NodeStatus.NOT_NEEDED, "no reboot is required")
    return {}


def _may_have_work(step: StepContext) -> bool:
    """Return True if `tasks` is set, or check mode skipped prepare_tasks, which might have requested maintenance."""
    return "tasks" in step.cycle.files or (step.context.check_mode and "prepare_tasks" in step.cycle.files)


def _handle_unknown_reboot_status(step: StepContext, node: str, host: str, probe: ProbeResult) -> None:
    if probe.boot_id:
        message = (
            f"reboot=if_required: the check failed on {host}: {probe.problem}. "
            f"Install the missing command in prepare_tasks, or set {PREFIX}reboot_required_command."
        )
    else:
        message = f"Cannot reach {host}, the host of {node}: {probe.problem}"
    if step.context.check_mode and (not probe.boot_id or "prepare_tasks" in step.cycle.files):
        step.event_log.warn(message)
    else:
        skip_or_fail_node(step, node, PreconditionError(message))


def skip_or_fail_node(step: StepContext, node: str, failure: MaintenanceError) -> None:
    """Skip the unchanged `node` if on_blocked=skip. Otherwise record `failure`, which stops the run."""
    if step.params["on_blocked"] == "skip":
        step.skip_node(node, NodeStatus.BLOCKED, str(failure))
        step.run.refusals.append(f"- {node}: {failure}")
    else:
        step.record_failure(failure, [node])
