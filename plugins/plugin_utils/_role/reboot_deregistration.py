"""Keeps the pods that stay on a node, such as a DaemonSet's, out of their Services from before its reboot."""

from __future__ import annotations

import threading
import time
from contextlib import closing
from typing import TYPE_CHECKING

from ...module_utils._cluster.snapshot import ReadRequest, Snapshot
from ...module_utils._cluster.workload import find_workload
from ...module_utils._cycle.staying_pods import RebootWindow, list_routed_pods, select_pods_to_deregister
from ...module_utils._drain.loop import MoveGroup
from ...module_utils._errors import LockLostError, MaintenanceError
from ...module_utils._events.event_log import EventType
from ...module_utils._kube import resources as kinds
from ...module_utils._objects import Obj, get_boot_id, get_full_name, get_name, get_namespace, get_uid, is_healthy
from ...module_utils._read.snapshot_reader import SnapshotReader
from ...module_utils._text import format_truncated_list

if TYPE_CHECKING:
    from .run_context import RunContext

_POLL_SECONDS = 0.1
_TIMEOUT_SECONDS = 45  # In addition to deregistration_delay.


class RebootDeregistration:
    """Deregisters the pods of one node in a thread, until the node has a new boot ID or its maintenance ends.

    The kubelet then restores their readiness.
    """

    def __init__(self, shared: RunContext, node: Obj) -> None:
        self._shared, self._node, self._name = shared, node, get_name(node)
        self._delay = shared.session.options.policy.deregistration_delay
        self._window = RebootWindow(self._delay)
        self._reported_uids: set[str] = set()
        self._may_reboot = self._has_warned = False
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def wait_for_delay(self) -> None:
        """Wait until the reboot would lose no request to these pods. Warn and return after a timeout."""
        shared, timeout = self._shared, self._delay + _TIMEOUT_SECONDS
        deadline = time.monotonic() + timeout
        while self._thread.is_alive() and not self._may_reboot:
            if time.monotonic() > deadline:
                self._warn(f"they did not stay out of their Services within {timeout:g}s")
                return
            shared.event_log.status = f"waiting for the pods on {self._name} to leave their Services"
            shared.session.client.sleep(_POLL_SECONDS)

    def _run(self) -> None:
        session = self._shared.session
        try:
            with session.open_scope([self._name]) as scope:
                live = scope.live
                live.load()
                scope.track(find_workload(live.snapshot, pod) for pod in live.snapshot.list_pods_on_node(self._name))
                live.start_watches(kinds.PODS, kinds.NODES, kinds.ENDPOINT_SLICES)
                with closing(MoveGroup(scope, session.options.policy, session.options.limits, ())) as group:
                    group.reconciler.list_staying_pods = lambda: self._select_pods(live.snapshot)
                    while self._awaits_reboot(live.snapshot):
                        group.run_once()
                        self._record_progress(group)
        except LockLostError:
            pass  # The node's step gets the same error.
        except MaintenanceError as error:
            self._warn(str(error))

    def _awaits_reboot(self, snapshot: Snapshot) -> bool:
        node, is_in_progress = snapshot.get_node(self._name), self._name in self._shared.run.cycle.window.in_progress
        return node is not None and is_in_progress and get_boot_id(node) == get_boot_id(self._node)

    def _select_pods(self, snapshot: Snapshot) -> list[Obj]:
        return select_pods_to_deregister(snapshot, self._node)

    def _record_progress(self, group: MoveGroup) -> None:
        state, deregistrations = group.state, group.reconciler.deregistrations
        pods = self._select_pods(state.snapshot)
        if new_pods := [pod for pod in pods if get_uid(pod) not in self._reported_uids]:
            self._reported_uids.update(map(get_uid, new_pods))
            names = format_truncated_list(map(get_full_name, new_pods))
            message = f"deregistering the pods that stay on {self._name} from their Services: {names}"
            state.event_log.emit(EventType.WAITING, message, node=self._name)
        refusals = [deregistrations.refusals.get(get_uid(pod)) for pod in pods]
        if any(refusals) and not self._has_warned:
            self._warn(f"one could not be marked NotReady: {next(filter(None, refusals))}")
        pods = [pod for pod, refusal in zip(pods, refusals, strict=True) if not refusal]
        if self._shared.cycle.role_reboots:
            is_out_of_service = all(deregistrations.is_deregistered_for(pod, 0) for pod in pods)
            self._window.record_state(state.now, is_out_of_service=is_out_of_service)
            self._may_reboot = not pods or self._window.is_open(state.now)
        else:  # The task file reboots at an unknown time.
            self._may_reboot = all(deregistrations.is_deregistered_for(pod, self._delay) for pod in pods)

    def _warn(self, cause: str) -> None:
        self._has_warned = True
        self._shared.event_log.warn(
            f"requests to the pods that stay on {self._name} may fail: {cause}", node=self._name
        )


def start_deregistration(shared: RunContext, node: Obj, pods: list[Obj]) -> RebootDeregistration | None:
    """Start to deregister `pods`, which stay on `node`. Return None if no Service routes to any of them."""
    session, policy = shared.session, shared.session.options.policy
    if not policy.deregistration_delay:
        return None
    snapshot = Snapshot(filter(is_healthy, pods))
    reads = {ReadRequest(kinds.SERVICES.kind, get_namespace(pod)) for pod in snapshot.list_all("Pod")}
    SnapshotReader(session.client, policy, ()).fetch(snapshot, reads)
    return RebootDeregistration(shared, node) if list_routed_pods(snapshot, node) else None
