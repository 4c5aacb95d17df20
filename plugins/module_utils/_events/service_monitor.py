"""Keeps the state of the tracked Services current for a whole session."""

from __future__ import annotations

import threading
import time
from contextlib import suppress
from copy import copy
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING

from .._errors import CancelledError, MaintenanceError
from .._kube.client import map_in_parallel
from .._kube.resources import ENDPOINT_SLICES
from .._kube.watcher import Query, wait_for_objects
from .._objects import Obj, get_namespace
from .service_tracker import ServiceTracker

if TYPE_CHECKING:
    from collections.abc import Iterable

    from .._cluster.snapshot import Snapshot
    from .._cluster.workload import Workload
    from .._kube.client import Client
    from .event_log import EventLog

_MAX_NAMESPACES = 10  # Above this count, one cluster-wide watch is cheaper.
_FINAL_READ_TIMEOUT_SECONDS = 3
_RETRY_SECONDS = 5
_IDLE_RATIO = 19  # Seconds of sleep per CPU second of an update, which limits that work to a twentieth of a core.


class ServiceMonitor(ServiceTracker):
    """Watches the EndpointSlices of the tracked Services in a thread, until `close`.

    The drain's watch cache runs only while pods move, and outages also begin during tasks, reboots and waits.
    """

    def __init__(self, client: Client, event_log: EventLog) -> None:
        super().__init__(event_log)
        self._client, self._closed = client, threading.Event()

    def track_workloads(self, snapshot: Snapshot, workloads: Iterable[Workload]) -> None:
        with self._lock:
            was_empty = not self._services
            super().track_workloads(snapshot, workloads)
            if was_empty and self._services:
                threading.Thread(target=self._watch_until_closed, daemon=True).start()

    def close(self) -> None:
        """Stop the watch, and read the final state directly, because the watch may lag."""
        client = self._client.with_timeout(_FINAL_READ_TIMEOUT_SECONDS)
        with self._lock, suppress(MaintenanceError):
            self._closed.set()
            listings = map_in_parallel(
                lambda query: client.list(query.resource, query.namespace, retry=False), self._build_queries()
            )
            self.update_endpoints(chain.from_iterable(listing.items for listing in listings))

    def _build_queries(self) -> list[Query]:
        namespaces = {get_namespace(tracked.service) for tracked in self._services.values()}
        if len(namespaces) > _MAX_NAMESPACES:
            return [Query(ENDPOINT_SLICES)]
        return [Query(ENDPOINT_SLICES, namespace) for namespace in sorted(namespaces)]

    def _watch_until_closed(self) -> None:
        client = copy(self._client)
        client.checkpoints = [*client.checkpoints, self._raise_if_closed]
        has_warned = False
        while not self._closed.is_set():
            with self._lock:
                queries, handle_changes = self._build_queries(), partial(self._handle_changes, len(self._services))
            try:
                wait_for_objects(client, queries, handle_changes, float("inf"))
            except MaintenanceError as error:
                if not (has_warned or self._closed.is_set()):
                    has_warned = True
                    self._event_log.warn(f"the report may omit outages, because EndpointSlices cannot be read: {error}")
                self._closed.wait(_RETRY_SECONDS)

    def _handle_changes(self, service_count: int, *slice_lists: list[Obj]) -> str:
        """Return "" to list again if Services were added, since their initial state may be newer than `slice_lists`."""
        start_cpu_time = time.thread_time()
        with self._lock:
            if self._closed.is_set() or len(self._services) != service_count:
                return ""
            self.update_endpoints(chain.from_iterable(slice_lists))
        self._closed.wait(_IDLE_RATIO * (time.thread_time() - start_cpu_time))
        return "the end of the run"

    def _raise_if_closed(self) -> None:
        if self._closed.is_set():
            raise CancelledError("The Service monitor was closed.")
