"""Emits an event whenever a Service that the run touches loses its last ready endpoint, or has one again."""

from __future__ import annotations

import threading
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from .._cluster.services import find_services
from .._cluster.snapshot import Snapshot
from .._objects import Obj, get_full_name, get_labels, get_name, get_namespace, get_uid
from .event_log import EventType

if TYPE_CHECKING:
    from collections.abc import Iterable

    from .._cluster.workload import Workload
    from .event_log import EventLog


def find_workload_services(snapshot: Snapshot, workload: Workload) -> list[Obj]:
    """Return the Services of all pods of `workload`, since a promotion can empty one that selects no evicted pod."""
    if workload.kind == "Service":  # The plan has a row for a Service that loses its last load balancer target.
        return list(filter(None, [snapshot.get("Service", workload.namespace, workload.name)]))
    pods = workload.list_active_pods(snapshot)
    distinct_pods = {frozenset(get_labels(pod).items()): pod for pod in pods}
    services = {get_uid(service): service for pod in distinct_pods.values() for service in find_services(snapshot, pod)}
    endpoints, pod_uids = snapshot.get_ready_endpoints(workload.namespace), set(map(get_uid, pods))
    # An application can write the endpoints of a Service without a selector itself.
    selectorless_services = (
        service
        for service in snapshot.list_cached("Service", workload.namespace)
        if not service["spec"].get("selector") and not pod_uids.isdisjoint(endpoints.get(get_name(service), ()))
    )
    return [*services.values(), *selectorless_services]


@dataclass
class TrackedService:
    """The observed state of one Service."""

    service: Obj
    was_up_initially: bool
    has_ready_endpoint: bool
    is_unreachable: bool = False  # Its endpoints are on a rebooting node, where they are still listed as ready.
    is_up: bool | None = None  # As last emitted. None until it has had a ready endpoint.
    workloads: set[Workload] = field(default_factory=set)


class ServiceTracker:
    """The state of the Services that a run touches. It sends no request, and threads may share it."""

    def __init__(self, event_log: EventLog) -> None:
        self._event_log, self._lock = event_log, threading.RLock()
        self._services: dict[str, TrackedService] = {}
        self._workloads: set[Workload] = set()

    def track_workloads(self, snapshot: Snapshot, workloads: Iterable[Workload]) -> None:
        """Track the Services of `workloads`. The EndpointSlices in `snapshot` give their initial state."""
        with self._lock:
            for workload in sorted(set(workloads) - self._workloads, key=lambda workload: workload.full_name):
                self._workloads.add(workload)
                for service in find_workload_services(snapshot, workload):
                    is_up = bool(snapshot.get_ready_endpoints(workload.namespace).get(get_name(service)))
                    tracked = self._services.setdefault(get_full_name(service), TrackedService(service, is_up, is_up))
                    tracked.workloads.add(workload)
                    self._emit_change(tracked)

    def set_unreachable(self, names: Iterable[str], *, is_unreachable: bool) -> None:
        """Count the Services in `names` as down whatever their EndpointSlices say, or stop doing so."""
        with self._lock:
            for tracked in filter(None, map(self._services.get, names)):
                tracked.is_unreachable = is_unreachable
                self._emit_change(tracked)

    def list_down_services(self) -> list[TrackedService]:
        """Return the Services that are down now, and were up when their tracking began."""
        with self._lock:
            return [tracked for tracked in self._services.values() if tracked.was_up_initially and not tracked.is_up]

    def update_endpoints(self, endpoint_slices: Iterable[Obj]) -> None:
        """Emit the changes that `endpoint_slices` show. A Service that has none was deleted, which is no outage."""
        snapshot = Snapshot(endpoint_slices)
        with self._lock:
            for tracked in self._services.values():
                endpoints = snapshot.get_ready_endpoints(get_namespace(tracked.service))
                if (ready_uids := endpoints.get(get_name(tracked.service))) is not None:
                    tracked.has_ready_endpoint = bool(ready_uids)
                    self._emit_change(tracked)

    def _emit_change(self, tracked: TrackedService) -> None:
        name, is_up = get_full_name(tracked.service), tracked.has_ready_endpoint and not tracked.is_unreachable
        if is_up == bool(tracked.is_up):
            return
        if tracked.is_up is None:
            self._event_log.emit(EventType.SERVICE_TOUCHED, f"Service {name} is watched", service=name)
        elif is_up:
            self._event_log.emit(EventType.SERVICE_UP, f"Service {name} has a ready endpoint again", service=name)
        else:
            self._event_log.emit(EventType.SERVICE_DOWN, f"Service {name} has no ready endpoint", service=name)
        tracked.is_up = is_up
