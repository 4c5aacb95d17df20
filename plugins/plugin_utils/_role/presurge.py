"""Presurge: restarts the next batch's single-replica workloads during this batch, preferably onto completed nodes."""

from __future__ import annotations

import threading
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from ...module_utils._cluster import services
from ...module_utils._drain import admission
from ...module_utils._drain.engine import DrainEngine
from ...module_utils._errors import LockLostError, MaintenanceError
from ...module_utils._objects import is_cordoned, is_deleting
from ...module_utils._plan.decision import Verdict
from ...module_utils._plan.delays import needs_load_balancer_delay
from ...module_utils._read.nodes import filter_pods_to_drain, list_pods_on_node, read_nodes
from ...module_utils._text import format_truncated_list, get_first_line
from .gates import find_failing_gate
from .options import RebootMode
from .run import NodeStatus
from .service_outages import list_blocking_services
from .soft_taints import apply_soft_taints

if TYPE_CHECKING:
    from collections.abc import Callable, Collection

    from ...module_utils._drain.session import Session
    from ...module_utils._plan.decision import Decision
    from .run import Run
    from .run_context import RunContext

_SHORT_BATCH_SECONDS = 20  # Short tasks, and the heartbeat that follows them.


class PresurgeQueue:
    """Runs the presurges of the next batches one after the other, in a thread."""

    def __init__(self, shared: RunContext) -> None:
        self._shared, self._changed = shared, threading.Condition()
        self._queue: list[list[str]] = []
        self._current: list[str] = []
        self._start_time = 0.0
        self._is_running = self._is_cancelled = False

    def request_next(self) -> None:
        """Queue one batch for each in progress, and one more if an earlier surge took longer than a batch."""
        run, cycle = self._shared.run, self._shared.cycle
        window = run.cycle.window
        # The next node's hook may refuse, or prepare its pods for the move.
        if "before_drain_tasks" in cycle.files or window.canary_slots is not None:
            return
        if not (cycle.presurge_enabled and cycle.takes_nodes_down and run.may_start_node(cycle.max_duration)):
            return
        # With no completed node to move to, a short wait for this batch avoids moving the pods twice.
        may_be_quick = cycle.reboot in (RebootMode.NEVER, RebootMode.IF_REQUIRED) and cycle.runs_tasks_while_drained
        delay = _SHORT_BATCH_SECONDS if may_be_quick and not _has_finished_node(run) else 0
        count = len(window.in_progress) if run.cycle.slides else 1
        count += run.cycle.has_waited_for_presurge and _has_finished_node(run)
        with self._changed:
            self._queue, self._start_time = window.queue[:count], time.monotonic() + delay
            if self._queue and not self._is_running:
                self._is_running = True
                threading.Thread(target=self._process_queue, daemon=True).start()

    def cancel(self, nodes: Collection[str] | None = None) -> None:
        """Cancel the presurge of `nodes` (all if None) and wait for it to stop. Started restarts continue."""

        def is_selected(batch: list[str]) -> bool:
            return any(nodes is None or name in nodes for name in batch)

        with self._changed:
            if any(map(is_selected, self._queue)):
                self._queue = []
            self._is_cancelled |= is_selected(self._current)
            self._changed.notify_all()
            self._changed.wait_for(lambda: not is_selected(self._current))

    def _process_queue(self) -> None:
        while batch := self._pop_batch():
            is_empty = False
            with suppress(Exception):  # The batch's drain hits the same error and reports it.
                is_empty = _run_presurge(self._shared, batch, lambda: self._is_cancelled)
            self._shared.event_log.clear_status()
            with self._changed:
                self._current = []
                if not is_empty:  # Later batches must not take the capacity that this one still needs.
                    self._queue = []
                self._changed.notify_all()

    def _pop_batch(self) -> list[str]:
        with self._changed:
            self._changed.wait_for(lambda: not self._queue, self._start_time - time.monotonic())
            run = self._shared.run
            self._queue = [batch for batch in self._queue if batch in run.cycle.window.queue and not run.is_stopped]
            self._current, self._is_cancelled = self._queue.pop(0) if self._queue else [], False
            self._is_running = bool(self._current)
            return self._current


def _has_finished_node(run: Run) -> bool:
    return bool(run.list_nodes_with_status(NodeStatus.DONE, NodeStatus.ALREADY_COMPLETED, NodeStatus.NOT_NEEDED))


def _has_running_pods(session: Session, nodes: Collection[str]) -> bool:
    """Return True if `nodes` have a pod to drain that is not terminating yet."""
    client, policy = session.client, session.options.policy
    return not all(
        is_deleting(pod)
        for name in nodes
        for pod in filter_pods_to_drain(client, policy, list_pods_on_node(client, name))
    )


def _run_presurge(shared: RunContext, batch: list[str], must_stop: Callable[[], bool]) -> bool:
    """Restart the singletons on `batch`. Return True if its nodes have no running pod left to drain."""
    session = shared.session
    if not _has_running_pods(session, batch):
        return True
    try:
        nodes = read_nodes(session.client)
        names = [name for name in batch if name in nodes and not is_cordoned(nodes[name])]
        if not names or find_failing_gate(session.client, shared.cycle.gates) or list_blocking_services(shared):
            return False
        with session.open_scope(names) as scope:
            plan = admission.plan_batches(session, nodes, [names], scope, follows=True)
            restarts = [decision for decision in plan.decisions if _may_presurge(session, plan, decision)]
            if not restarts or plan.blocked or must_stop():
                return False
            with apply_soft_taints(shared.run, scope, nodes, restarts) as remove_taints:
                DrainEngine(session, scope, names, on_scheduled=remove_taints).run_presurge(restarts, must_stop)
        return not _has_running_pods(session, names)
    except LockLostError:
        return False
    except MaintenanceError as failure:
        nodes_text, cause = format_truncated_list(batch), get_first_line(failure)
        session.event_log.warn(f"surge_ahead failed for {nodes_text}; the drain will move the pods instead: {cause}")
        return False


def _may_presurge(session: Session, plan: admission.Admission, decision: Decision) -> bool:
    """Return True for a restart, unless the pod is critical, or needs a switchover or load_balancer_delay."""
    is_balanced = needs_load_balancer_delay(plan.live.snapshot, session.options.policy, decision.pod)
    return decision.verdict is Verdict.RESTART and not (
        services.get_eviction_rank(decision.pod) or decision.switchover or is_balanced
    )
