"""The inputs and outputs of the drain logic: the cluster snapshot, the current time, and the queued requests."""

from __future__ import annotations

import time
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeVar

from .._clock import parse_timestamp
from .._cluster import rollout, services
from .._cluster.snapshot import HEARTBEATS
from .._cluster.workload import is_serving
from .._objects import Obj, get_condition, get_name, get_namespace, get_node_name, get_uid, is_ready
from .._plan.delays import compute_settle_seconds
from .._plan.rules.pod_context import has_autoscaler
from .requests import Request

if TYPE_CHECKING:
    from collections.abc import Callable

    from .._cluster.snapshot import Snapshot
    from .._cluster.workload import Workload
    from .._events.event_log import EventLog
    from .._plan.policy import Policy

RequestT = TypeVar("RequestT", bound=Request)


@dataclass(frozen=True)
class Limits:
    """The concurrency limit and the timeouts of a drain, in seconds."""

    max_concurrent_surges: int = 20
    rollout_timeout: float = 300
    drain_timeout: float = 600
    proceeds_on_timeout: bool = False  # If True, evict a workload's pods even if its replacement fails.


@dataclass
class DrainState:
    """The state that the moves of one drain share. The control loop updates it in each iteration."""

    snapshot: Snapshot
    policy: Policy
    limits: Limits
    event_log: EventLog
    draining_nodes: frozenset[str]
    now: float = 0  # Seconds on the monotonic clock.
    cluster_time: Callable[[], float] = time.time  # The API server's clock, for timestamps in writes.
    is_cordoned: bool = False
    outbox: list[Request] = field(default_factory=list)

    def send(self, request: RequestT) -> RequestT:
        """Queue `request` for the control loop to send, and return it."""
        self.outbox.append(request)
        return request

    def pop_requests(self) -> list[Request]:
        requests, self.outbox = self.outbox, []
        return requests

    def is_on_draining_node(self, pod: Obj) -> bool:
        return get_node_name(pod) in self.draining_nodes

    @property
    def has_autoscaler(self) -> bool:
        return has_autoscaler(self.snapshot, self.policy)

    def is_alive(self, pod: Obj) -> bool:
        """Return True if `pod` is healthy and its node's heartbeat is not stale."""
        return is_serving(self.snapshot, pod) and get_node_name(pod) not in self.snapshot.stale_heartbeat_nodes

    def needs_heartbeat_check(self, remaining_pod: Obj | None) -> bool:
        """Return True if a request that depends on `remaining_pod` must first read the Lease of that pod's node."""
        return remaining_pod is not None and self.snapshot.get_fact(HEARTBEATS)

    def get_ready_seconds(self, pod: Obj) -> float:
        return self.snapshot.now - parse_timestamp(get_condition(pod, "Ready")["lastTransitionTime"])

    def is_settling(self, pod: Obj) -> bool:
        """Return True if the Ready `pod` has no readiness probe and is still within its settle time."""
        settle_seconds = compute_settle_seconds(self.snapshot, self.policy, pod)
        return settle_seconds > 0 and self.get_ready_seconds(pod) <= settle_seconds

    def find_missing_endpoints(self, pod: Obj) -> list[str]:
        """Return the names of the Services that select `pod` but do not list it as a ready endpoint."""
        endpoints = self.snapshot.get_ready_endpoints(get_namespace(pod))
        service_names = map(get_name, services.find_services(self.snapshot, pod))
        return [name for name in service_names if name in endpoints and get_uid(pod) not in endpoints[name]]

    def is_ready_endpoint(self, pod: Obj) -> bool:
        """Return True if a Service sends requests to `pod`. Peer Services that publish unready pods do not count."""
        endpoints = self.snapshot.get_ready_endpoints(get_namespace(pod))
        service_names = map(get_name, services.find_services(self.snapshot, pod))
        return any(get_uid(pod) in endpoints.get(name, ()) for name in service_names)

    def list_available_pods(self, workload: Workload) -> list[Obj]:
        """Return the pods of `workload` that are Ready endpoints and past minReadySeconds and their settle time."""
        min_ready_seconds = rollout.get_min_ready_seconds(workload.obj)
        return [
            pod
            for pod in workload.list_active_pods(self.snapshot)
            if is_ready(pod)
            and self.is_alive(pod)
            and (not min_ready_seconds or self.get_ready_seconds(pod) > min_ready_seconds)
            and not self.is_settling(pod)
            and not self.find_missing_endpoints(pod)
        ]
