"""Advances all the moves of one drain. This module never blocks, reads the clock or sends a request."""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING

from .._objects import get_uid
from .._plan.decision import AwaitedEvent, Decision, Verdict
from .eviction.deregistration import Deregistrations
from .eviction.eviction_queue import EvictionQueue
from .eviction.load_balancers import LoadBalancerExclusion
from .methods.base import Move, MoveStatus
from .methods.evict_or_wait import AwaitedExit, AwaitedRollout, EvictionMove
from .methods.handoff import Handoff
from .methods.restart import Restart
from .methods.surge import Surge
from .observer import WorkloadObserver

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator, Sequence

    from .._objects import Obj
    from .methods.rollback_moves import Rollback
    from .state import DrainState


def _select_move_class(decision: Decision) -> type[Move]:
    if decision.surges:
        return Restart if decision.verdict is Verdict.RESTART else Handoff
    if decision.awaits:
        return AwaitedRollout if decision.awaits is AwaitedEvent.ROLLOUT else AwaitedExit
    return EvictionMove


class DrainReconciler:
    """Converts the decisions of a plan into moves, and queues the API requests that execute them."""

    def __init__(self, drain: DrainState, all_reconcilers: Sequence[DrainReconciler] = ()) -> None:
        """`all_reconcilers` is the changing list of concurrent drains, which share the workloads and the limits."""
        self._drain, self._all_reconcilers = drain, all_reconcilers
        self._moves: list[Move] = []
        self.deregistrations = Deregistrations(drain)
        self.list_staying_pods: Callable[[], list[Obj]] = list  # They are deregistered for a reboot, but not evicted.
        self._observer = WorkloadObserver(drain)
        self.load_balancers = LoadBalancerExclusion(drain)
        self._evictions = EvictionQueue(drain, self.deregistrations, self.load_balancers)
        self._deadline: float | None = None
        self._was_cordoned = False

    def __iter__(self) -> Iterator[Move]:
        return iter(self._moves)

    @property
    def are_surges_scheduled(self) -> bool:
        """True if the replacement pods of every running, required surge are scheduled."""
        return all(
            move.is_scheduled
            for move in self.list_with_status(MoveStatus.RUNNING)
            if isinstance(move, Surge) and move.is_required
        )

    @property
    def has_pods_serving(self) -> bool:
        return any(move.has_pods_serving for move in self._moves if move.status is not MoveStatus.OUTDATED)

    @property
    def needs_no_capacity(self) -> bool:
        """True if only terminating pods of Deployments remain, whose replacements already exist."""
        return all(move.is_done or (move.workload.deployment and not move.has_pods_serving) for move in self._moves)

    def list_with_status(self, status: MoveStatus) -> list[Move]:
        return [move for move in self._moves if move.status is status]

    def filter_unassigned(self, decisions: Iterable[Decision]) -> list[Decision]:
        """Return the `decisions` whose pod must leave its node and belongs to no current move."""
        current_moves = (move for move in self._moves if move.status is not MoveStatus.OUTDATED)
        assigned_uids = {pod_eviction.uid for move in current_moves for pod_eviction in move.pod_evictions}
        return [decision for decision in decisions if decision.leaves and get_uid(decision.pod) not in assigned_uids]

    def add_decisions(self, decisions: Iterable[Decision]) -> None:
        """Create moves for `decisions`, and discard the outdated moves."""
        groups: dict[tuple[object, ...], list[Decision]] = defaultdict(list)
        for decision in decisions:
            groups[decision.workload, _select_move_class(decision), decision.pacing, decision.outage].append(decision)
            self._observer.track_workload(decision.workload, decision.pod, decision.group_minimum)
            self.adopt_deregistered_pods(
                decision.workload.list_active_pods(self._drain.snapshot) if decision.surges else [decision.pod]
            )
        self._moves = [move for move in self._moves if move.status is not MoveStatus.OUTDATED]
        self._deadline = None
        self._moves += [_select_move_class(group[0])(self._drain, group) for group in groups.values()]

    def add_rollbacks(self, rollbacks: list[Rollback]) -> None:
        self._moves += rollbacks
        for rollback in rollbacks:
            self.adopt_deregistered_pods(rollback.workload.list_active_pods(self._drain.snapshot))
            for pod in rollback.old_pods:
                self._observer.track_workload(rollback.workload, pod)

    def adopt_deregistered_pods(self, pods: Iterable[Obj]) -> None:
        """Take over those of `pods` that an earlier run deregistered, and that no concurrent drain is stopping."""
        peers = self._list_peers()
        self.deregistrations.adopt(
            pod for pod in pods if not any(peer.deregistrations.is_tracking(pod) for peer in peers)
        )

    def _list_peers(self) -> list[DrainReconciler]:
        return [reconciler for reconciler in self._all_reconcilers if reconciler is not self]

    def is_overdue(self) -> bool:
        """Return True once drain_timeout has expired.

        The timeout restarts with new decisions, at the cordon, and while a move waits for a replacement.
        It is extended by the deregistration and load balancer delays.
        """
        drain = self._drain
        is_waiting = any(move.wait or (drain.is_cordoned and not move.has_begun) for move in self._moves)
        if is_waiting or self._deadline is None or drain.is_cordoned != self._was_cordoned:
            has_load_balancer = any(
                eviction.awaits_load_balancer for move in self._moves for eviction in move.pod_evictions
            )
            delays = (sum(eviction.deregistration_seconds for eviction in move.pod_evictions) for move in self._moves)
            extra_seconds = max(delays, default=0) + (2 * drain.policy.load_balancer_delay if has_load_balancer else 0)
            self._deadline = drain.now + drain.limits.drain_timeout + extra_seconds
            self._was_cordoned = drain.is_cordoned
        return drain.now > self._deadline

    def reconcile(self, *, is_presurge: bool = False) -> None:
        """Advance every move by one step. With `is_presurge`, the nodes stay in their load balancers."""
        self._observer.emit_changes()
        self._evictions.observe(self._moves)
        for move in self._moves:
            if move.status in (MoveStatus.PENDING, MoveStatus.RUNNING):
                move.reconcile()
        if self.list_with_status(MoveStatus.FAILED):
            return
        peers = self._list_peers()
        peer_moves = [move for peer in peers for move in peer if move.status is not MoveStatus.OUTDATED]
        self._begin_surges(sum(isinstance(move, Surge) and move.wait is not None for move in peer_moves))
        running_moves = self.list_with_status(MoveStatus.RUNNING)
        if not is_presurge:
            self.load_balancers.reconcile(
                self._moves, {name for peer in peers for name in peer.load_balancers.excluded_nodes}
            )
        self._evictions.reconcile([move for move in self._moves if move.status is not MoveStatus.OUTDATED], peer_moves)
        settling_pods = [pod for move in running_moves for pod in move.list_settling_pods()]
        self.deregistrations.reconcile(
            [*self._evictions.list_pods_to_deregister(running_moves), *settling_pods, *self.list_staying_pods()],
            {eviction.uid for move in self._moves for eviction in move.pod_evictions if eviction.request},
        )

    def _begin_surges(self, peer_surge_count: int) -> None:
        """Start up to max_concurrent_surges surges.

        Optional surges wait until the required ones are scheduled, so that they cannot use up the capacity.
        """
        surges = [move for move in self._moves if isinstance(move, Surge)]
        free_slots = (
            self._drain.limits.max_concurrent_surges
            - peer_surge_count
            - sum(surge.wait is not None for surge in surges)
        )
        for surge in sorted(
            (surge for surge in surges if not surge.has_begun), key=lambda surge: not surge.is_required
        ):
            if free_slots <= 0 or not (
                surge.is_required or all(other.is_scheduled for other in surges if other.is_required)
            ):
                return
            free_slots -= 1
            surge.begin()
