"""Decides whether a cycle runs as a sliding window or in batches."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ...module_utils._errors import PreconditionError
from ...module_utils._events.event_log import EventType
from ...module_utils._text import format_truncated_list

if TYPE_CHECKING:
    from ...module_utils._objects import Obj
    from .step_context import StepContext


def choose_sliding_window(step: StepContext, nodes: dict[str, Obj]) -> bool:
    """Return True if each node is to start as soon as a slot is free. A user's play decides by its strategy."""
    run, play = step.run, step.play
    size = min(step.session.options.resolve_max_unavailable(nodes), len(run.targets))
    play_hosts = set(play.hosts)
    hostless = [node for node in run.targets if run.hosts.get(node) not in play_hosts]
    if play.slides and hostless:
        raise PreconditionError(
            f"Under strategy host_pinned each node needs a host in the play, and {format_truncated_list(hostless)} "
            "has none. Add the host, or use strategy linear."
        )
    forks_fix = f"forks={play.forks} is below max_unavailable={size}; run with --forks {size} or more"
    if play.slides and play.forks < size:
        step.event_log.warn(f"only {play.forks} nodes are maintained at once, because {forks_fix}")
    if not (run.is_playbook and step.cycle.works_on_hosts):
        return play.slides
    reasons = [file.lockstep_reason for option, file in run.files.items() if option != "on_failure_tasks"]
    reasons += [f"{format_truncated_list(hostless, 3)} has no inventory host"] if hostless else []
    # In a batch, only the tasks need a fork. In a window, a node needs one from its admission to its recovery.
    reasons += [forks_fix] if play.forks < size else []
    if (reason := next(filter(None, reasons), "")) and size > 1:
        step.event_log.emit(EventType.PLANNED, f"using batches instead of a sliding window, because {reason}")
    return not reason
