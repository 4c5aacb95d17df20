"""Approves, deregisters and stops each queued pod as soon as that is safe."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..._cluster import pdb_status, services
from ..._cluster.quorum import find_quorum_risk, select_majority
from ..._events.event_log import EventType
from ..._kube.errors import ApiError, Conflict, NotFound, Transient
from ..._objects import (
    Obj,
    get_full_name,
    get_name,
    get_uid,
    is_deleting,
    is_deregistered,
    is_healthy,
    is_ready,
)
from ..._plan.policy import Consent
from ..._plan.rules.chain import find_skip_reason
from ..._text import format_count
from ..methods.evict_or_wait import EvictionMove
from ..methods.surge import Surge
from ..pod_eviction import IN_PROGRESS_PHASES, Phase, PodEviction, WaitReason
from ..stop_requests import DryRunEviction, Evict, RemainingPodNotReadyError
from .disruption_counter import DisruptionCounter
from .eviction_order import EvictionOrder

if TYPE_CHECKING:
    from collections.abc import Sequence

    from ..methods.base import Move
    from ..state import DrainState
    from .deregistration import Deregistrations
    from .load_balancers import LoadBalancerExclusion

_MAX_BACKOFF_SECONDS = 5
_MAX_REFUSALS_WHILE_DEREGISTERED = 3  # A PDB's status lags behind the previous eviction.


class EvictionQueue:
    """Stops pods as fast as eviction order, load balancers, workload capacity, quorum and PDBs allow."""

    def __init__(self, drain: DrainState, deregistrations: Deregistrations, balancers: LoadBalancerExclusion) -> None:
        self._drain, self._deregistrations, self._balancers = drain, deregistrations, balancers
        self._attempted_pdb_uids: set[str] = set()
        self._in_progress_uids: set[str] = set()
        self._available_pods: dict[Move, list[Obj]] = {}

    def observe(self, moves: Sequence[Move]) -> None:
        """Update each pod eviction of `moves` from the snapshot and from the response to its last request."""
        drain = self._drain
        for move in moves:
            for pod_eviction in move.pod_evictions:
                if pod_eviction.phase is Phase.DELETED:
                    continue
                latest = drain.snapshot.get_latest(pod_eviction.pod)
                pod_eviction.pod = latest or pod_eviction.pod
                if pod_eviction.request and pod_eviction.request.is_complete:
                    self._handle_response(move, pod_eviction, pod_eviction.request.error)
                if pod_eviction.request:
                    continue  # Wait for the response, so that the eviction is logged before the termination.
                if pod_eviction.phase is not Phase.TERMINATING and (latest is None or is_deleting(latest)):
                    pod_eviction.phase, pod_eviction.wait_reason = Phase.TERMINATING, None
                    self._emit(EventType.POD_STOPPING, move, pod_eviction, "is stopping")
                if latest is None:
                    self._emit(EventType.POD_GONE, move, pod_eviction, "was deleted")
                if latest is None or find_skip_reason(latest, drain.policy, drain.snapshot.now):
                    pod_eviction.phase = Phase.DELETED

    def reconcile(self, moves: Sequence[Move], peer_moves: Sequence[Move] = ()) -> None:
        """Advance the evictions of `moves`. Those of `peer_moves`, from concurrent drains, count as disruptions too."""
        own_evictions = [(move, pod_eviction) for move in moves for pod_eviction in move.pod_evictions]
        pod_evictions = own_evictions + [(move, eviction) for move in peer_moves for eviction in move.pod_evictions]
        self._in_progress_uids = {
            pod_eviction.uid for _move, pod_eviction in pod_evictions if pod_eviction.phase in IN_PROGRESS_PHASES
        }
        self._available_pods = {}
        # A restart stops its old pod regardless of the PDB, so that pod must not count as healthy for other evictions.
        surplus_uids = {
            pod_eviction.uid for move, pod_eviction in pod_evictions if move.stops_surplus_pods and move.has_begun
        }
        uncounted_pods = [
            pod_eviction.pod
            for move, pod_eviction in pod_evictions
            if pod_eviction.phase in IN_PROGRESS_PHASES - {Phase.DELETED}
            and move.uses_eviction_api
            and is_ready(pod_eviction.pod)
        ]
        disruption_counter = DisruptionCounter(
            self._drain.snapshot, self._in_progress_uids | surplus_uids, uncounted_pods
        )
        order = EvictionOrder(self._drain.snapshot, (pod_eviction for _move, pod_eviction in own_evictions))
        for move, pod_eviction in own_evictions:
            is_due = pod_eviction.request is None and self._drain.now >= pod_eviction.not_before
            if pod_eviction.phase is Phase.QUEUED and is_due:
                self._try_approve(move, pod_eviction, disruption_counter, order)
            if pod_eviction.phase is Phase.APPROVED and pod_eviction.request is None:
                self._request_stop(move, pod_eviction, disruption_counter)

    def list_pods_to_deregister(self, moves: Sequence[Move]) -> list[Obj]:
        return [
            pod_eviction.pod
            for move in moves
            for pod_eviction in move.list_in_phase(Phase.APPROVED, Phase.STOP_REQUESTED)
            if self._get_deregistration_seconds(move, pod_eviction)
        ]

    def _list_remaining_pods(self, move: Move, pod_eviction: PodEviction) -> list[Obj]:
        """Return the available pods that remain after `pod_eviction`, with those on draining nodes last."""
        if move not in self._available_pods:
            self._available_pods[move] = sorted(move.list_available_pods(), key=self._drain.is_on_draining_node)
        return [
            pod
            for pod in self._available_pods[move]
            if get_uid(pod) not in self._in_progress_uids and get_uid(pod) != pod_eviction.uid
        ]

    def _select_pods_to_verify(self, move: Move, pod_eviction: PodEviction) -> list[Obj]:
        """Return the pods that the request rereads first: one remaining pod, or a majority under the quorum rule."""
        if not (move.compute_min_ready() and is_healthy(pod_eviction.pod)):
            return []
        snapshot, remaining_pods = self._drain.snapshot, self._list_remaining_pods(move, pod_eviction)
        if move.group_minimum:
            return remaining_pods[: move.group_minimum.min_ready]
        if not self._is_quorum_enforced(move, pod_eviction.pod):
            return remaining_pods[:1]
        # The quorum rule also counts Ready members that are not yet available, such as within minReadySeconds.
        candidates = {
            get_uid(pod): pod
            for pod in (*remaining_pods, *move.workload.list_active_pods(snapshot))
            if get_uid(pod) not in self._in_progress_uids and get_uid(pod) != pod_eviction.uid
        }
        return select_majority(snapshot, move.workload, candidates.values()) or remaining_pods[:1]

    def _is_quorum_enforced(self, move: Move, pod: Obj) -> bool:
        """Return True if `pod` belongs to a StatefulSet, and neither a PDB nor allow_downtime replaces the rule."""
        has_consent = self._drain.policy.allows(Consent.DOWNTIME, move.workload)
        return move.workload.kind == "StatefulSet" and not has_consent and not self._find_pdb(move, pod)

    def _get_deregistration_seconds(self, move: Move, pod_eviction: PodEviction) -> float:
        """Return the pod's deregistration delay, or 0 for a Service's last endpoint, whose outage it would lengthen."""
        pod, snapshot = pod_eviction.pod, self._drain.snapshot
        if (
            not pod_eviction.deregistration_seconds
            or not is_healthy(pod)
            or pod_eviction.uid in self._deregistrations.refusals
        ):
            return 0
        endpoints = snapshot.get_ready_endpoints(move.workload.namespace)
        endpoint_sets = (
            endpoints.get(get_name(service), set()) - self._in_progress_uids
            for service in services.find_services(snapshot, pod)
        )
        has_other_endpoints = all(uids - {pod_eviction.uid} for uids in endpoint_sets)
        return pod_eviction.deregistration_seconds if has_other_endpoints else 0

    def _find_pdb(self, move: Move, pod: Obj) -> Obj | None:
        if not move.uses_eviction_api or pdb_status.is_exempt(pod):
            return None
        return next(iter(self._drain.snapshot.find_selecting(pdb_status.KIND, pod)), None)

    def _defer_for_availability(self, move: Move, pod_eviction: PodEviction) -> bool:
        """Defer `pod_eviction`, and return True, if it would leave too few Ready pods or risk a quorum."""
        min_ready = move.compute_min_ready()
        if not min_ready or not is_healthy(pod_eviction.pod):
            return False
        remaining_count = len(self._list_remaining_pods(move, pod_eviction))
        if remaining_count and self._defer_for_quorum(move, pod_eviction, lacks_capacity=remaining_count < min_ready):
            return True
        if remaining_count >= min_ready:
            return False
        if min_ready == 1:
            self._defer_eviction(
                move,
                pod_eviction,
                WaitReason.LAST_READY,
                "is the last Ready pod of its workload, and waits for another",
            )
        else:
            self._defer_eviction(
                move, pod_eviction, WaitReason.CAPACITY, f"waits until {format_count(min_ready, 'other pod')} are Ready"
            )
        return True

    def _defer_for_quorum(self, move: Move, pod_eviction: PodEviction, *, lacks_capacity: bool) -> bool:
        """Defer `pod_eviction`, and return True, if it risks the quorum of a StatefulSet that has no PDB."""
        if not self._is_quorum_enforced(move, pod_eviction.pod):
            return False
        evicted_names = {get_name(other.pod) for other in move.list_in_phase(*IN_PROGRESS_PHASES)}
        risk = find_quorum_risk(
            self._drain.snapshot, move.workload, pod_eviction.pod, self._in_progress_uids, evicted_names
        )
        # Prefer WaitReason.CAPACITY for members that we evicted: it fails early if their replacements are broken.
        if risk is None or (lacks_capacity and risk.member_names <= evicted_names):
            return False
        self._defer_eviction(move, pod_eviction, WaitReason.QUORUM, f"is not evicted: {risk.reason}")
        return True

    def _try_approve(
        self,
        move: Move,
        pod_eviction: PodEviction,
        disruption_counter: DisruptionCounter,
        order: EvictionOrder,
    ) -> None:
        pod = pod_eviction.pod
        if wait_message := order.check_order(pod_eviction):
            self._defer_eviction(move, pod_eviction, WaitReason.ORDER, wait_message)
            return
        if self._defer_for_availability(move, pod_eviction):
            return
        if self._balancers.may_route_to(move, pod_eviction) and not self._must_evict_first(move):
            self._defer_eviction(
                move, pod_eviction, WaitReason.LOAD_BALANCER, "waits for the load balancers to route to other nodes"
            )
            return
        pdb = self._find_pdb(move, pod)
        if pdb and not (
            disruption_counter.allows_disruption(pdb) if is_healthy(pod) else pdb_status.allows_unready_eviction(pdb)
        ):
            self._defer_eviction(move, pod_eviction, WaitReason.PDB, f"waits for {pdb_status.describe_pdb(pdb)}")
            # Attempt one eviction anyway: some operators move a pod only when they see an eviction request.
            if (
                get_uid(pdb) in self._attempted_pdb_uids
                or pdb_status.get_disruptions_allowed(pdb)
                or isinstance(move, Surge)
            ):
                return
        else:
            pod_eviction.wait_reason = None
        if pdb:
            self._attempted_pdb_uids.add(get_uid(pdb))
            disruption_counter.record_disruption(pdb, pod)
        self._in_progress_uids.add(pod_eviction.uid)
        if self._get_deregistration_seconds(move, pod_eviction):
            pod_eviction.phase = Phase.CHECKING
            pod_eviction.request = self._drain.send(
                move.build_check_request(pod, self._select_pods_to_verify(move, pod_eviction))
            )
        else:
            pod_eviction.phase = Phase.STOP_REQUESTED
            pod_eviction.request = self._drain.send(
                move.build_stop_request(pod, self._select_pods_to_verify(move, pod_eviction))
            )

    def _must_evict_first(self, move: Move) -> bool:
        """Return True if `move` has no surge and no pod on another node, so only an eviction can add a target."""
        pods = move.workload.list_active_pods(self._drain.snapshot)
        are_all_on_draining_nodes = all(map(self._drain.is_on_draining_node, pods))
        is_evicting = bool(move.list_in_phase(*IN_PROGRESS_PHASES))
        return isinstance(move, EvictionMove) and are_all_on_draining_nodes and not is_evicting

    def _request_stop(self, move: Move, pod_eviction: PodEviction, disruption_counter: DisruptionCounter) -> None:
        """Stop the approved pod after its deregistration delay, or requeue it if its eviction has become unsafe."""
        pod, pdb = pod_eviction.pod, self._find_pdb(move, pod_eviction.pod)
        if pdb and is_healthy(pod) and disruption_counter.is_violated(pdb):
            self._defer_eviction(move, pod_eviction, WaitReason.PDB, f"waits for {pdb_status.describe_pdb(pdb)}")
        elif not self._defer_for_availability(move, pod_eviction):
            delay = self._get_deregistration_seconds(move, pod_eviction)
            is_delay_over = not delay or self._deregistrations.is_deregistered_for(pod, delay)
            if is_delay_over and self._drain.now >= pod_eviction.not_before:
                if refusal := self._deregistrations.refusals.get(pod_eviction.uid):
                    self._emit(
                        EventType.WARNING,
                        move,
                        pod_eviction,
                        f"could not be marked NotReady, so requests to it may fail: {refusal}",
                    )
                pod_eviction.phase = Phase.STOP_REQUESTED
                pod_eviction.request = self._drain.send(
                    move.build_stop_request(pod, self._select_pods_to_verify(move, pod_eviction))
                )

    def _handle_response(self, move: Move, pod_eviction: PodEviction, error: ApiError | None) -> None:
        request, pod_eviction.request = pod_eviction.request, None
        if error is None and pod_eviction.phase is Phase.CHECKING and not isinstance(request, Evict):
            pod_eviction.phase, pod_eviction.wait_reason = Phase.APPROVED, None
            self._emit(EventType.DEREGISTERED, move, pod_eviction, "is being deregistered from its Services")
        elif error is None:
            pod_eviction.phase, pod_eviction.wait_reason, pod_eviction.refusal_count = Phase.STOP_REQUESTED, None, 0
            self._emit(EventType.EVICTED, move, pod_eviction, "evicted")
        elif isinstance(request, DryRunEviction) and (
            error.is_from_webhook or self._is_repeated_pdb_refusal(pod_eviction, error)
        ):
            # An operator ignores dry runs. It refuses the real eviction too, but then moves the pod.
            pod_eviction.request = self._drain.send(move.build_stop_request(pod_eviction.pod, request.remaining_pods))
        else:
            # After a reset by the kubelet the pod stays approved: its PDB may have counted the failed eviction already.
            was_marked = isinstance(request, Evict) and is_deregistered(request.pod)
            was_approved = was_marked and pod_eviction.phase is Phase.STOP_REQUESTED
            self._handle_refusal(move, pod_eviction, error, was_approved=was_approved)

    @staticmethod
    def _is_repeated_pdb_refusal(pod_eviction: PodEviction, error: ApiError) -> bool:
        return error.is_from_pdb and pod_eviction.wait_reason is WaitReason.PDB

    def _handle_refusal(self, move: Move, pod_eviction: PodEviction, error: ApiError, *, was_approved: bool) -> None:
        drain, pdb = self._drain, self._find_pdb(move, pod_eviction.pod)
        pod_eviction.refusal_count += 1
        pod_eviction.phase = Phase.QUEUED
        pod_eviction.not_before = drain.now + max(
            error.retry_after, min(0.125 * 2 ** min(pod_eviction.refusal_count, 9), _MAX_BACKOFF_SECONDS)
        )
        if isinstance(error, RemainingPodNotReadyError):
            drain.snapshot.stale_heartbeat_nodes.update(error.stale_heartbeat_nodes)
        elif pdb and error.is_from_pdb:
            pod_eviction.not_before = drain.now + min(0.1 * pod_eviction.refusal_count, 1)
            if was_approved and pod_eviction.refusal_count < _MAX_REFUSALS_WHILE_DEREGISTERED:
                pod_eviction.phase = Phase.APPROVED
            else:
                self._defer_eviction(move, pod_eviction, WaitReason.PDB, f"waits for {pdb_status.describe_pdb(pdb)}")
        elif isinstance(error, (NotFound, Conflict)) and not error.is_from_webhook:
            # The pod was deleted, or the kubelet marked it Ready again. The watch will show which.
            pod_eviction.phase, pod_eviction.refusal_count = Phase.APPROVED if was_approved else Phase.QUEUED, 0
        else:
            self._defer_eviction(move, pod_eviction, WaitReason.REFUSED, f"was not stopped: {error}")
            if was_approved and not error.is_from_webhook and isinstance(error, Transient):
                pod_eviction.phase = Phase.APPROVED  # The server may have processed the request.

    def _defer_eviction(self, move: Move, pod_eviction: PodEviction, wait_reason: WaitReason, text: str) -> None:
        pod_eviction.phase, pod_eviction.wait_reason = Phase.QUEUED, wait_reason
        if text != pod_eviction.wait_message:
            pod_eviction.wait_message = text
            self._emit(EventType.EVICTION_WAITING, move, pod_eviction, text)

    def _emit(self, event_type: EventType, move: Move, pod_eviction: PodEviction, message: str) -> None:
        pod = pod_eviction.pod
        self._drain.event_log.emit(
            event_type,
            f"{get_full_name(pod)} {message}",
            move.workload,
            node=move.get_event_node(pod),
            pod=get_name(pod),
        )
