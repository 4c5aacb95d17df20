"""The resources that all steps of one run share."""

from __future__ import annotations

import json
import os
import threading
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

from ...module_utils._drain.session import Session
from ...module_utils._errors import CancelledError, MaintenanceError
from ...module_utils._events.event_log import EventLog, EventType
from ...module_utils._modules.module import connect
from ...module_utils._state.lease_lock import SHUTDOWN_ACTIVITY
from ...module_utils._text import format_truncated_list
from .kubeconfig_host.route import ApiRoute
from .notifications import send_event_notifications
from .options import CycleOptions, parse_cycle_options, parse_role_drain_options
from .presurge import PresurgeQueue

if TYPE_CHECKING:
    from collections.abc import Callable
    from pathlib import Path

    from ...module_utils._context import Context
    from ...module_utils._kube.access import Permission
    from ...module_utils._kube.client import Client
    from ...module_utils._objects import Obj
    from .kubeconfig_host.host_reader import KubeconfigHost
    from .run import Run

STEP_THREAD = "step"
_MAX_ROLLBACK_DELAY_SECONDS = 30


class RunContext(ExitStack):
    """A run with its options, its event log and its connection to the cluster."""

    def __init__(
        self,
        params: Obj,
        context: Context,
        run: Run,
        on_lock_change: Callable[[object], None],
        kubeconfig_hosts: list[KubeconfigHost],
        socket_directory: Path,
    ) -> None:
        super().__init__()
        self.kubeconfig_hosts, self._socket_directory = kubeconfig_hosts, socket_directory
        # With no *_proxy variable, requests asks macOS for its proxy settings, which can crash a forked process.
        os.environ["GRACEFUL_K8S_UNUSED_PROXY"] = "none"
        self.params, self.run, self._on_lock_change = params, run, on_lock_change
        self.context = replace(context, record_plan=lambda plan: run.plans.append(json.loads(json.dumps(plan))))
        # Guards run.cycle.window, and is notified whenever a waiting step may be able to continue.
        self.changed = threading.Condition()
        self.step_lock = threading.RLock()  # Serializes the steps that are about the whole run.
        self.is_cancelled = self.holds_lock = self._is_rolling_back = False
        try:
            self.event_log = self.enter_context(EventLog(self.context, params["log_file"]))
        except MaintenanceError as error:
            run.failures.append(context.mask_secrets(str(error)))
            run.is_refused, self.event_log = True, self.enter_context(EventLog(self.context))
        self.event_log.get_default_status = self._format_status
        self.notifier = self.enter_context(send_event_notifications(self))
        self.presurges = PresurgeQueue(self)

    @cached_property
    def cycle(self) -> CycleOptions:
        return parse_cycle_options(self.params)

    @cached_property
    def client(self) -> Client:
        """A client that still works after a cancel or the loss of the lock. Steps use that of the session."""
        client = self._connect_through_hosts() if self.kubeconfig_hosts else connect(self.params, self.context)
        self.run.server, self.run.context_name = client.server, client.context_name
        return client

    @cached_property
    def session(self) -> Session:
        options = parse_role_drain_options(self.params)
        session = self.enter_context(Session(self.client, self.context, options, self.event_log))
        session.client.checkpoints.append(self.raise_if_cancelled)
        return session

    @property
    def may_hold_lock(self) -> bool:
        """True in a cycle that has acquired the Lease, and in a drain or restore that holds it."""
        return self.holds_lock or ("session" in vars(self) and self.session.lock.is_held and not self.session.is_closed)

    def acquire_lock(self, permissions: list[Permission]) -> None:
        """Acquire the Lease until `release_lock`."""
        self.session.acquire_lock(permissions)
        self.holds_lock = True
        self._on_lock_change((self.params, dict(os.environ), self.kubeconfig_hosts))

    def release_lock(self) -> None:
        """Release the Lease, stop the watches and flush the Kubernetes Events."""
        if "session" in vars(self):
            self.session.close()
        self.holds_lock = False
        self._on_lock_change(None)

    def cancel(self) -> None:
        """Make every step raise CancelledError, at its next request or wait."""
        with self.changed:
            self.is_cancelled, self.event_log.fixed_status = True, SHUTDOWN_ACTIVITY
            self.changed.notify_all()

    def begin_rollback(self) -> None:
        """Allow requests again after `cancel`, except those of steps, and make the rollback fit into a minute."""
        self._is_rolling_back = True
        if self.may_hold_lock:
            options = self.session.options
            delay = min(options.policy.deregistration_delay, _MAX_ROLLBACK_DELAY_SECONDS)
            self.session.options = replace(options, policy=replace(options.policy, deregistration_delay=delay))

    def raise_if_cancelled(self) -> None:
        if self.is_cancelled and (not self._is_rolling_back or threading.current_thread().name == STEP_THREAD):
            raise CancelledError("The run was cancelled.")

    def _connect_through_hosts(self) -> Client:
        report = partial(self.event_log.emit, EventType.CONNECTED)
        route = ApiRoute(self.kubeconfig_hosts, self.params, self._socket_directory, report)
        self.callback(route.close)
        for host in self.kubeconfig_hosts:
            if host.problem:
                consequence = "is unreachable" if host.is_unreachable else "cannot be used"
                self.event_log.warn(f"kubeconfig_host: {host.name} {consequence}: {host.problem}")
        return route.connect(self.context.checkpoint)

    def _format_status(self) -> str:
        return f"maintaining {format_truncated_list(self.run.cycle.window.in_progress) or 'the nodes'}"
