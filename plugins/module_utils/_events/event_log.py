"""The event stream from which progress lines, the log file, Kubernetes Events and the report are derived."""

from __future__ import annotations

import json
import os
import threading
import time
from contextlib import contextmanager
from enum import Enum, auto
from typing import TYPE_CHECKING, Any

from .._clock import format_current_time
from .._errors import MaintenanceError
from .._text import sanitize_line

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from .._cluster.workload import Workload
    from .._context import Context
    from .._objects import Obj

KEEPALIVE_SECONDS = 20


class EventType(str, Enum):
    """The event types. docs/reports.md describes when each is emitted."""

    @staticmethod
    def _generate_next_value_(name: str, start: int, count: int, last_values: list[Any]) -> str:
        return name.lower()

    CONNECTED = auto()
    PLANNED = auto()
    STARTED = auto()
    WARNING = auto()
    WAITING = auto()
    STAGE = auto()
    SKIPPED = "passed_over"
    TAINTED = "fenced"
    EXCLUDED = auto()
    SWITCHOVER_STARTED = auto()
    SWITCHOVER_DONE = auto()
    SURGE_STARTED = auto()
    SURGE_PROGRESS = auto()
    SURGE_READY = auto()
    SURGE_FAILED = auto()
    CORDONED = auto()
    EVICTION_WAITING = auto()
    DEREGISTERED = "withdrawn"
    EVICTED = auto()
    REPLACED = auto()
    POD_STOPPING = auto()
    POD_GONE = auto()
    OUTAGE_STARTED = auto()
    OUTAGE_ENDED = auto()
    SERVICE_TOUCHED = auto()
    SERVICE_DOWN = auto()
    SERVICE_UP = auto()
    PREEMPTED = auto()
    IMAGE_CHANGED = auto()
    DISRUPTION = auto()
    ROLLED_BACK = "undone"
    DRAINED = auto()
    TASKS_STARTED = auto()
    TASKS_DONE = auto()
    REBOOTED = auto()
    NODE_READY = auto()
    RESTORED = auto()
    LEFT_CORDONED = auto()
    NODE_DONE = auto()
    REBALANCE_STARTED = auto()
    REBALANCE_DONE = auto()
    FAILED = auto()
    ENDED = auto()


_LOG_ONLY_TYPES = (
    EventType.POD_STOPPING,
    EventType.POD_GONE,
    EventType.REPLACED,
    EventType.DEREGISTERED,
    EventType.SERVICE_TOUCHED,
    EventType.ENDED,
)


class EventLog:
    """Sends each event, with secrets masked, to the terminal, the log file and the listeners.

    As a context manager, it also prints `status` as a keepalive line and exits the task if the playbook has exited.
    """

    def __init__(self, context: Context, log_file: str | None = None) -> None:
        self.events: list[Obj] = []
        self.get_default_status: Callable[[], str] = lambda: "working"
        self.fixed_status = ""  # If set, it replaces the status of every thread.
        self._statuses: dict[int, str | Callable[[], str]] = {}  # By thread.
        self.listeners: list[Callable[[Obj, Workload | None], None]] = []
        self._context, self._log_file = context, log_file
        self._lock = threading.RLock()
        self._closed = threading.Event()
        self._last_output_time = time.monotonic()
        try:
            self._log_descriptor = (
                os.open(log_file, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600) if log_file else None
            )
        except OSError as error:
            raise MaintenanceError(f"log_file: cannot write to {log_file}: {error.strerror}.") from None

    def __enter__(self) -> EventLog:
        threading.Thread(target=self._print_keepalives, daemon=True).start()
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def close(self) -> None:
        with self._lock:
            self._closed.set()
            self._close_log()

    @property
    def status(self) -> str | Callable[[], str]:
        """What the calling thread is doing or waiting for."""
        return self._statuses.get(threading.get_ident(), "")

    @status.setter
    def status(self, status: str | Callable[[], str]) -> None:
        self._statuses[threading.get_ident()] = status

    def clear_status(self) -> None:
        self._statuses.pop(threading.get_ident(), None)

    @property
    def activity(self) -> str:
        statuses = (status if isinstance(status, str) else status() for status in list(self._statuses.values()))
        text = self.fixed_status or "; ".join(dict.fromkeys(filter(None, statuses))) or self.get_default_status()
        return self._context.mask_secrets(text)

    def emit(
        self,
        event_type: EventType,
        message: str,
        workload: Workload | None = None,
        /,
        *,
        quiet: bool = False,
        **fields: Any,
    ) -> None:
        """Record an event with `message` and `fields`. With `quiet`, print no progress line for it."""
        if workload:
            fields.update(workload=workload.full_name, kind=workload.kind)
        with self._lock:
            event = {
                "time": format_current_time(),
                "type": event_type.value,
                "message": sanitize_line(self._context.mask_secrets(message)),
            }
            event.update({key: value for key, value in fields.items() if value is not None})
            self.events.append(event)
            if not quiet and event_type not in _LOG_ONLY_TYPES:
                self.print_progress(f"{event['time'][11:19]} {event['message']}")
            self._append_to_log(event)
        for listener in self.listeners:
            listener(event, workload)

    def print_progress(self, text: str) -> None:
        self._last_output_time = time.monotonic()
        self._context.print_progress(self._context.mask_secrets(text))

    def warn(self, message: str, **fields: Any) -> None:
        self.emit(EventType.WARNING, f"warning: {message}", **fields)

    @contextmanager
    def override_status(self, status: str) -> Iterator[None]:
        """Set `status` for the duration of the block, then restore the previous status."""
        previous_status, self.status = self.status, status
        try:
            yield
        finally:
            self.status = previous_status

    def report_wait_reason(self, reason: str, node: str | None = None) -> None:
        """Set the status to "waiting for `reason`" and emit it, unless `reason` is empty or unchanged."""
        if reason and f"waiting for {reason}" != self.status:
            self.status = f"waiting for {reason}"
            self.emit(EventType.WAITING, self.status, node=node)

    def wrap_wait_reason(self, get_wait_reason: Callable[..., str], node: str | None = None) -> Callable[..., str]:
        """Return a wrapper of `get_wait_reason` that reports each new reason it returns."""

        def report_reason(*objects: object) -> str:
            self.report_wait_reason(reason := get_wait_reason(*objects), node)
            return reason

        return report_reason

    def _append_to_log(self, event: Obj) -> None:
        try:
            if self._log_descriptor is not None:
                os.write(self._log_descriptor, json.dumps(event).encode() + b"\n")
        except OSError as error:
            self._close_log()
            self.warn(f"log_file {self._log_file} is incomplete: {error.strerror}", option="log_file")

    def _close_log(self) -> None:
        if self._log_descriptor is not None:
            os.close(self._log_descriptor)
            self._log_descriptor = None

    def _print_keepalives(self) -> None:
        while not self._closed.wait(0.1):
            self._context.checkpoint()
            if time.monotonic() - self._last_output_time > KEEPALIVE_SECONDS:
                self.emit(EventType.WAITING, f"still {self.activity}")
