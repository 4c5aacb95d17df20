"""Watches resources, and reconnects when a connection fails or hangs."""

from __future__ import annotations

import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from queue import Empty, Queue
from typing import TYPE_CHECKING

from .._errors import MaintenanceError
from .._objects import Obj, get_uid
from .client import map_in_parallel
from .errors import Transient

if TYPE_CHECKING:
    from collections.abc import Callable

    from .client import Client
    from .resources import Resource


@dataclass(frozen=True)
class Query:
    """The resource, namespace and selectors of a list or watch request."""

    resource: Resource
    namespace: str | None = None
    labels: str = ""
    fields: str = ""


@dataclass(frozen=True)
class Change:
    """One event of a watch."""

    query: Query
    obj: Obj
    deleted: bool


class Watches:
    """Watches that share one queue. If `is_broken`, events may be lost: list again and create new watches."""

    def __init__(self, client: Client) -> None:
        self._client = client
        # Not a SimpleQueue: on Python 3.10 its get() can block forever after a short timeout expires.
        self._changes: Queue[Change | None] = Queue()
        self._closed = threading.Event()
        self.is_broken = False
        self.api_error = ""

    def start_watch(self, query: Query, version: str) -> None:
        threading.Thread(target=self._run, args=(query, version), daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    @property
    def has_changes(self) -> bool:
        return not self._changes.empty()

    def poll_changes(self, timeout: float) -> list[Change]:
        """Return all queued changes, waiting up to `timeout` seconds for the first."""
        changes = []
        with suppress(Empty):
            changes.append(self._changes.get(timeout=max(timeout, 0)))
            changes += [self._changes.get_nowait() for _ in range(self._changes.qsize())]
        return [change for change in changes if change]

    def _run(self, query: Query, version: str) -> None:
        while not self._closed.is_set():
            started_at, retry_delay = time.monotonic(), 0.0
            try:
                changes = self._client.watch(
                    query.resource, version, query.namespace, labels=query.labels, fields=query.fields
                )
                for event_type, obj in changes:
                    if self._closed.is_set():
                        return
                    version, self.api_error = obj["metadata"]["resourceVersion"], ""
                    if event_type != "BOOKMARK":
                        self._changes.put(Change(query, obj, event_type == "DELETED"))
            except Transient as error:
                self.api_error, retry_delay = str(error), error.retry_after
            except MaintenanceError:
                self._closed.wait(started_at + 0.5 - time.monotonic())
                self.is_broken = True
                self._changes.put(None)
                return
            self._closed.wait(max(retry_delay, started_at + 0.5 - time.monotonic()))


def wait_for_objects(client: Client, queries: list[Query], get_wait_reason: Callable[..., str], deadline: float) -> str:
    """Wait until `get_wait_reason` returns "". At `deadline`, return the current wait reason instead.

    `get_wait_reason` receives one list of objects for each of `queries`.
    """
    client = client.with_deadline(deadline)
    while True:
        listings = map_in_parallel(
            lambda query: client.list(query.resource, query.namespace, labels=query.labels, fields=query.fields),
            queries,
        )
        objects_by_query = {
            query: {get_uid(obj): obj for obj in listing.items}
            for query, listing in zip(queries, listings, strict=True)
        }
        watches, is_watching = Watches(client), False
        try:
            while not watches.is_broken:
                wait_reason = get_wait_reason(*(list(objects_by_query[query].values()) for query in queries))
                if not wait_reason or time.monotonic() >= deadline:
                    return f"{wait_reason} ({watches.api_error})" if wait_reason and watches.api_error else wait_reason
                if not is_watching:
                    is_watching = True
                    for query, listing in zip(queries, listings, strict=True):
                        watches.start_watch(query, listing.version)
                client.run_checkpoints()
                for change in watches.poll_changes(min(deadline - time.monotonic(), 0.5)):
                    objects_by_query[change.query][get_uid(change.obj)] = change.obj
                    if change.deleted:
                        del objects_by_query[change.query][get_uid(change.obj)]
        finally:
            watches.close()
