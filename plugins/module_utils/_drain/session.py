"""The client, event log, lock and permission checks of a task that may write to the cluster."""

from __future__ import annotations

import threading
from contextlib import AbstractContextManager, ExitStack
from copy import copy
from dataclasses import dataclass
from typing import TYPE_CHECKING

from .._cluster import rollout
from .._events.event_log import EventLog, EventType
from .._events.kubernetes_events import EventRecorder
from .._events.service_monitor import ServiceMonitor
from .._inputs import parse_node_count
from .._kube import access
from .._kube import resources as kinds
from .._kube.access import Permission, build_permissions
from .._plan.decision import Decision, Verdict
from .._plan.delays import compute_deregistration_seconds
from .._plan.policy import Consent
from .._read.live_snapshot import WATCHED_RESOURCES
from .._state.lease_lock import LeaseLock
from .eviction import deregistration
from .loop import ControlLoop
from .methods import handoff, restart_patches

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    from .._cluster.snapshot import Snapshot
    from .._context import Context
    from .._kube.client import Client
    from .._objects import Obj
    from .._plan.policy import Policy
    from .state import Limits


@dataclass(frozen=True)
class DrainOptions:
    """The validated options of the drain module."""

    policy: Policy
    limits: Limits
    max_unavailable: str
    skips_blocked: bool
    lock_namespace: str
    log_file: str | None
    reason: str

    def resolve_max_unavailable(self, nodes: Mapping[str, Obj]) -> int:
        return parse_node_count("max_unavailable", self.max_unavailable, len(nodes))


class Session(ExitStack):
    """Holds the client, the event log, the Kubernetes Event recorder and the lock of one task or cycle."""

    def __init__(self, client: Client, context: Context, options: DrainOptions, event_log: EventLog) -> None:
        super().__init__()
        self.context, self.options, self.event_log = context, options, event_log
        # Events and the release of the lock use `client`, and so continue when a checkpoint stops all other requests.
        self.client = copy(client)
        self.client.checkpoints = list(client.checkpoints)
        self.service_monitor = ServiceMonitor(client, event_log)
        self.callback(self.service_monitor.close)
        self.loop = ControlLoop(self.client, event_log, options.policy, self.service_monitor)
        self.open_scope = self.loop.open_scope
        run_description = context.holder + (options.reason and f", for {options.reason}")
        if not context.check_mode:
            self.callback(EventRecorder(client, event_log, run_description).close)
        self.lock = LeaseLock(client, options.lock_namespace, context.holder)
        self.is_closed = False
        self.callback(setattr, self, "is_closed", True)

    def connect(self) -> None:
        """Log the API server's address, and wait for the lock of a killed run to expire."""
        if not self.context.check_mode:
            self.lock.read()
        if not self.lock.is_held:
            self.event_log.emit(EventType.CONNECTED, f"using the cluster at {self.client.server}")
        self.lock.wait_until_free(self.event_log)

    def list_base_permissions(self) -> list[Permission]:
        """Return the permissions that any change to a node requires."""
        watch_permissions = build_permissions("list watch", *WATCHED_RESOURCES)
        return [*access.PLAN_PERMISSIONS, *watch_permissions, Permission("patch", kinds.NODES), *self.lock.permissions]

    def list_all_drain_permissions(self) -> list[Permission]:
        """Return every permission that a drain may require, for use before its plan is known."""
        policy = self.options.policy
        required = [*restart_patches.list_permissions("", has_hold=True), handoff.build_permission("")]
        required.append(Permission("create", kinds.EVENTS))
        bypass_pdb_patterns = policy.consents.get(Consent.BYPASS_PDB, ())
        required += [Permission("create", kinds.PODS, "", "eviction")] if "*/*" not in bypass_pdb_patterns else []
        required += [Permission("delete", kinds.PODS)] if bypass_pdb_patterns else []
        required += [deregistration.build_permission("")] if policy.deregistration_delay else []
        return [*self.list_base_permissions(), *required]

    def list_plan_permissions(self, snapshot: Snapshot, decisions: Sequence[Decision]) -> list[Permission]:
        """Return the permissions required to execute `decisions`."""
        policy, required = self.options.policy, self.list_base_permissions()
        for decision in (decision for decision in decisions if decision.leaves):
            namespace = decision.workload.namespace
            if decision.verdict is Verdict.RESTART:
                has_hold = bool(decision.hold_seconds) or rollout.has_hold(decision.workload.obj or {})
                required += restart_patches.list_permissions(namespace, has_hold=has_hold)
            required += [handoff.build_permission(namespace)] if decision.verdict is Verdict.HANDOFF else []
            required += [Permission("create", kinds.EVENTS, namespace)] if decision.surges else []
            if policy.allows(Consent.BYPASS_PDB, decision.workload):
                required.append(Permission("delete", kinds.PODS, namespace))
            else:
                required.append(Permission("create", kinds.PODS, namespace, "eviction"))
            if not (decision.outage or decision.awaits) and compute_deregistration_seconds(
                snapshot, policy, decision.pod
            ):
                required.append(deregistration.build_permission(namespace))
        return list(dict.fromkeys(required))

    def explain_forbidden(self, *extra_permissions: Permission) -> AbstractContextManager[None]:
        """Return a context manager that converts a 403 response into an error listing all missing permissions."""
        required = (
            access.PLAN_PERMISSIONS
            if self.context.check_mode
            else [*self.list_all_drain_permissions(), *extra_permissions]
        )
        return access.explain_forbidden(self.client, required)

    def acquire_lock(self, required: list[Permission]) -> None:
        """Check the `required` permissions, and hold the lock until the session closes."""
        if not self.lock.is_held:
            access.require_permissions(self.client, required)
            self.lock.acquire()
            self._renew_in_thread()

    def _renew_in_thread(self) -> None:
        released, lost = threading.Event(), threading.Event()

        def renew_lock() -> None:
            self.lock.renew_until_released(lambda: self.event_log.activity, released.wait)
            if not released.is_set():
                lost.set()

        def check_lock() -> None:
            if lost.is_set():
                raise self.lock.build_lost_error()

        self.client.checkpoints.append(check_lock)
        self.callback(self.lock.release)
        self.callback(released.set)
        threading.Thread(target=renew_lock, daemon=True).start()
