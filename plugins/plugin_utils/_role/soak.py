"""Watches the canaries and the gates for soak_time, before any other node starts."""

from __future__ import annotations

import time
from dataclasses import replace
from typing import TYPE_CHECKING

from ...module_utils._cycle import guards
from ...module_utils._cycle.canaries import CanaryMonitor
from ...module_utils._cycle.stages import Baseline, Progress, get_progress
from ...module_utils._errors import MaintenanceError
from ...module_utils._kube import resources as kinds
from ...module_utils._objects import get_boot_id
from ...module_utils._read.heartbeats import has_stale_heartbeat
from ...module_utils._read.nodes import list_pods_on_node
from ...module_utils._text import format_truncated_list
from .gates import find_failing_gate

if TYPE_CHECKING:
    from .step_context import StepContext

_POLL_SECONDS = 2


def soak_canaries(step: StepContext) -> None:
    """Once the canaries are complete, raise unless they stay healthy and the gates open. Each run soaks once."""
    run, cycle = step.run, step.cycle
    if run.cycle.has_soaked or not cycle.canary_count or run.cycle.window.canary_slots is not None:
        return
    names = run.completed_nodes[: cycle.canary_count]
    monitors, deadline = list(map(CanaryMonitor, names)), time.monotonic() + cycle.soak_time
    step.event_log.report_wait_reason(f"soak_time={cycle.soak_time:g}s on {format_truncated_list(names)}")
    while run.may_start_node(cycle.max_duration):
        is_last_check = time.monotonic() >= deadline
        problems = (_check_canary(step, monitor, is_last_check=is_last_check) for monitor in monitors)
        if problem := next(filter(None, problems), "") or _check_gates(step):
            raise MaintenanceError(
                f"The canary soak failed, so no further node started: {problem}. "
                "A rerun soaks again; set node_maintenance_canary_count=0 to continue without it."
            )
        if is_last_check:
            run.cycle.has_soaked = True
            return
        step.client.sleep(min(_POLL_SECONDS, deadline - time.monotonic()))


def _check_gates(step: StepContext) -> str:
    error = find_failing_gate(step.client, step.cycle.gates)
    return error and f"{error} is closed"


def _check_canary(step: StepContext, monitor: CanaryMonitor, *, is_last_check: bool) -> str:
    client, name = step.client, monitor.name
    node, pods = client.find(kinds.NODES, name), list_pods_on_node(client, name)
    if (problem := monitor.check_health(node, pods)) or node is None or not is_last_check:
        return problem
    if has_stale_heartbeat(client, name):
        return f"{name} has stopped sending heartbeats"
    # What was broken before the soak began, as in a rerun, shows only against the node's baseline.
    progress = get_progress(node) or Progress()
    progress = replace(progress, boot_id=get_boot_id(node), baseline=progress.baseline or Baseline())
    daemon_sets = client.list(kinds.DAEMON_SETS).items
    wait_reason = guards.check_node_ready(node, progress, pods, daemon_sets, None, client.get_cluster_time())
    return wait_reason and f"expected {wait_reason}"
