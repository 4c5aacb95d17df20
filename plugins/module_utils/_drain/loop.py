"""The control loop of drains and rollbacks: applies cluster changes, runs the reconcilers, and sends their requests."""

from __future__ import annotations

import threading
import time
from contextlib import contextmanager
from typing import TYPE_CHECKING

from .._read.heartbeats import has_stale_heartbeat
from .._read.live_snapshot import LiveSnapshot
from .methods.base import MoveStatus
from .pod_eviction import Phase
from .reconciler import DrainReconciler
from .requests import Request, RequestSender
from .state import DrainState

if TYPE_CHECKING:
    from collections.abc import Callable, Collection, Iterable, Iterator

    from .._cluster.workload import Workload
    from .._events.event_log import EventLog
    from .._events.service_monitor import ServiceMonitor
    from .._kube.client import Client
    from .._objects import Obj
    from .._plan.policy import Policy
    from .state import Limits

_POLL_SECONDS = 0.01
TICK_SECONDS = 0.1
_IDLE_RATIO = 9  # Seconds of sleep per CPU second of reconciling, which limits that work to a tenth of a core.
_HEARTBEAT_RECHECK_DELAY_SECONDS = 2


class _HeartbeatRecheck(Request):
    """Finds which of `nodes` no longer have a stale heartbeat."""

    def __init__(self, nodes: set[str]) -> None:
        super().__init__(should_retry=False)
        self.nodes, self.recovered_nodes = nodes, set[str]()

    def send(self, client: Client) -> None:
        client.sleep(_HEARTBEAT_RECHECK_DELAY_SECONDS)
        self.recovered_nodes = {node for node in self.nodes if not has_stale_heartbeat(client, node)}


class ControlLoop:
    """The watch cache that all concurrent drains, rollbacks and waits of one session share.

    Each has a Scope and a thread. A thread holds `lock` for its whole scope, except while it waits for changes. So its
    decisions never race with those of another scope, and they account for that scope's evictions.
    """

    def __init__(self, client: Client, event_log: EventLog, policy: Policy, service_monitor: ServiceMonitor) -> None:
        self.client, self.event_log, self._policy, self.service_monitor = client, event_log, policy, service_monitor
        self.lock = threading.Condition()
        self.live = LiveSnapshot(client, policy)
        self.reconcilers: list[DrainReconciler] = []
        self.placement_nodes: dict[object, list[Obj]] = {}  # The nodes that each drain's PlacementTaints needs.
        self._scopes: list[Scope] = []

    @contextmanager
    def open_scope(self, nodes: Collection[str], workloads: Iterable[Workload] = ()) -> Iterator[Scope]:
        """Include `nodes` and `workloads` in the next read. The watches stop when the last scope closes."""
        with self.lock:
            self._scopes.append(scope := Scope(self, nodes))
            self.live.nodes = [name for other in self._scopes for name in other.nodes]
            scope.track(workloads)
            try:
                yield scope
            finally:
                self._scopes.remove(scope)
                self.live.nodes = [name for other in self._scopes for name in other.nodes]
                self.live.tracked = {workload for other in self._scopes for workload in other.workloads}
                if not self._scopes:
                    self.live.close()
                    self.live = LiveSnapshot(self.client, self._policy)


class Scope:
    """The nodes and workloads that one operation needs from the shared cache."""

    def __init__(self, loop: ControlLoop, nodes: Collection[str]) -> None:
        self.loop, self.live, self.nodes = loop, loop.live, nodes
        self.workloads: set[Workload] = set()

    def track(self, workloads: Iterable[Workload]) -> None:
        self.workloads.update(workloads)
        self.live.tracked |= self.workloads

    def wait_for_changes(
        self, timeout: float, idle_seconds: float = 0, is_ready: Callable[[], bool] = lambda: False
    ) -> None:
        """Let other scopes run for `idle_seconds`, and then until the cluster changes or `is_ready()` is True."""
        live, change_count, start_time = self.live, self.live.change_count, time.monotonic()
        while (elapsed := time.monotonic() - start_time) < timeout:
            self.loop.lock.wait(_POLL_SECONDS)
            if elapsed >= idle_seconds and (live.has_changes or live.change_count != change_count or is_ready()):
                break
        live.apply_changes()


class MoveGroup:
    """The moves that empty `nodes`, or that roll back their drain. They succeed or fail together."""

    def __init__(self, scope: Scope, policy: Policy, limits: Limits, nodes: Collection[str]) -> None:
        self._scope, self._live, loop = scope, scope.live, scope.loop
        self.state = DrainState(scope.live.snapshot, policy, limits, loop.event_log, frozenset(nodes), time.monotonic())
        self.state.cluster_time = loop.client.get_cluster_time
        self.reconciler = DrainReconciler(self.state, loop.reconcilers)
        self.sender = RequestSender(loop.client, scope.live)
        self._recheck: _HeartbeatRecheck | None = None
        self._idle_until = 0.0
        loop.reconcilers.append(self.reconciler)

    def run_once(
        self,
        *,
        is_presurge: bool = False,
        wait_seconds: float = TICK_SECONDS,
        check_snapshot: Callable[[], None] = lambda: None,
    ) -> None:
        """Wait up to `wait_seconds` for a change, reconcile, and send the queued requests unless a move has failed.

        `check_snapshot` sees each change before the reconciler does, and raises to prevent further requests.
        """
        state = self.state
        self._scope.wait_for_changes(
            wait_seconds, self._idle_until - time.monotonic(), lambda: self.sender.has_responses
        )
        self.sender.collect_responses()
        state.snapshot, state.now = self._live.snapshot, time.monotonic()
        self._scope.loop.service_monitor.track_workloads(state.snapshot, self._scope.workloads)
        check_snapshot()
        self._recheck_heartbeats()
        start_cpu_time = time.thread_time()
        self.reconciler.reconcile(is_presurge=is_presurge)
        self._idle_until = state.now + _IDLE_RATIO * (time.thread_time() - start_cpu_time)
        if not self.reconciler.list_with_status(MoveStatus.FAILED):
            self.sender.send(state.pop_requests())

    def close(self) -> None:
        """Wait for the requests in flight. Afterwards, other groups no longer count these moves."""
        self.sender.close()
        self._scope.loop.reconcilers.remove(self.reconciler)

    def _recheck_heartbeats(self) -> None:
        stale_nodes, recheck = self._live.snapshot.stale_heartbeat_nodes, self._recheck
        if recheck and recheck.is_complete:
            stale_nodes -= recheck.recovered_nodes
            self._recheck = None
        elif (
            recheck is None
            and stale_nodes
            and any(move.list_in_phase(Phase.HELD, Phase.QUEUED) for move in self.reconciler)
        ):
            self._recheck = self.state.send(_HeartbeatRecheck(set(stale_nodes)))
