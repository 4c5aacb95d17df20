"""Tells the operator how far a cycle has come and how long the rest will take."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

from ...module_utils._clock import format_current_time
from ...module_utils._cycle.window import estimate_seconds
from ...module_utils._text import format_count, format_truncated_list
from .._report.formatting import format_duration

if TYPE_CHECKING:
    from .step_context import StepContext


def format_estimate(step: StepContext) -> str:
    """Return the estimated time for the remaining nodes, or "" if no node has a recorded duration."""
    run, now = step.run, time.monotonic()
    with step.shared.changed:
        elapsed = {node: now - run.cycle.start_times[node] for node in run.cycle.window.in_progress}
        seconds = estimate_seconds(run.cycle.window, run.cycle.durations, elapsed, slides=run.cycle.slides)
    if not seconds:
        return ""
    will_soak = step.cycle.canary_count and not run.cycle.has_soaked and run.cycle.window.queue
    return f"about {format_duration(round(seconds + (step.cycle.soak_time if will_soak else 0)))}"


def report_progress(step: StepContext) -> None:
    run, in_progress = step.run, list(step.run.cycle.window.in_progress)
    if len(run.targets) < 2:
        return
    remaining_count, estimate = len(run.pending) - len(in_progress), format_estimate(step)
    parts = [
        f"{len(run.completed_nodes)} of {format_count(len(run.completed_nodes) + len(run.pending), 'node')} done",
        f"{len(in_progress)} in progress" + (f" ({format_truncated_list(in_progress, 5)})" if in_progress else ""),
        f"{remaining_count} left" + (estimate and f"; {estimate} remaining"),
    ]
    step.event_log.print_progress(f"{format_current_time()[11:19]} progress: {', '.join(parts)}")
