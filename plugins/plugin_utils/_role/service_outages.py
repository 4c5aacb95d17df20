"""Stops a cycle from continuing while a Service is down without consent."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

from ...module_utils._cluster.snapshot import ReadRequest
from ...module_utils._errors import MaintenanceError
from ...module_utils._kube.resources import ENDPOINT_SLICES
from ...module_utils._objects import get_full_name
from ...module_utils._plan.policy import Consent
from ...module_utils._plan.rules.balancer_outages import has_downtime_consent
from ...module_utils._read.snapshot_reader import SnapshotReader
from ...module_utils._text import format_truncated_list

if TYPE_CHECKING:
    from collections.abc import Callable

    from ...module_utils._cluster.snapshot import Snapshot
    from ...module_utils._cluster.workload import Workload
    from ...module_utils._drain.admission import Admission
    from ...module_utils._events.service_tracker import TrackedService
    from ...module_utils._plan.policy import Policy
    from .run import CycleState
    from .run_context import RunContext

_POLL_SECONDS = 0.2
_RECHECK_SECONDS = 5
_ENDPOINT_LAG_SECONDS = 5


def track_planned_services(shared: RunContext, plan: Admission, *, is_first: bool) -> None:
    """Record the outages that `plan` accepts. With `is_first`, start to observe the Services of all its pods."""
    session, cycle, snapshot = shared.session, shared.run.cycle, plan.live.snapshot
    cycle.consented_workloads.update(decision.workload for decision in plan.decisions if decision.outage)
    cycle.consented_services.update(name for decision in plan.decisions for name in decision.emptied_services)
    if is_first and not shared.context.check_mode:
        workloads = {decision.workload for decision in plan.decisions}
        namespaces = {workload.namespace for workload in workloads}
        SnapshotReader(session.client, session.options.policy, ()).fetch(
            snapshot,
            [ReadRequest(ENDPOINT_SLICES.kind, name) for name in namespaces if snapshot.list_cached("Service", name)],
        )
        session.service_monitor.track_workloads(snapshot, workloads)


def has_outage_consent(tracked: TrackedService, policy: Policy, cycle: CycleState) -> bool:
    return (
        get_full_name(tracked.service) in cycle.consented_services
        or has_downtime_consent(policy, tracked.service)
        or not cycle.consented_workloads.isdisjoint(tracked.workloads)
        or any(policy.allows(Consent.DOWNTIME, workload) for workload in tracked.workloads)
    )


def is_expected_to_run(snapshot: Snapshot, workload: Workload) -> bool:
    """Return False if `workload` was deleted, was scaled to zero, or has completed."""
    if workload.kind in ("DaemonSet", "Node"):  # `snapshot` does not have their pods.
        return workload.obj is None or workload.get_latest(snapshot) is not None
    return bool(workload.get_replicas(snapshot) or workload.list_active_pods(snapshot))


def list_blocking_services(shared: RunContext) -> list[str]:
    """Return the Services that went down during the run without consent, and whose pods are expected to run."""
    session, cycle = shared.session, shared.run.cycle
    policy, monitor = session.options.policy, session.service_monitor
    services = [tracked for tracked in monitor.list_down_services() if not has_outage_consent(tracked, policy, cycle)]
    if not services:
        return []
    workloads = {workload for tracked in services for workload in tracked.workloads}
    snapshot = SnapshotReader(session.client, policy, ()).read(cycle.nodes, workloads)
    return sorted(
        get_full_name(tracked.service)
        for tracked in services
        if any(is_expected_to_run(snapshot, workload) for workload in tracked.workloads)
        and snapshot.get_latest(tracked.service)
    )


def wait_for_services(shared: RunContext, must_stop: Callable[[], bool]) -> None:
    """Wait until no Service blocks the cycle, or `must_stop` returns True. Raise once recovery_timeout has expired."""
    timeout = shared.cycle.recovery_timeout
    deadline = time.monotonic() + timeout
    while not must_stop() and (names := list_blocking_services(shared)):
        reason = f"Service {format_truncated_list(names)} to have a ready endpoint again"
        if time.monotonic() >= deadline:
            raise MaintenanceError(
                f"recovery_timeout={timeout:g}s expired while waiting for {reason}. It went down during this run, "
                "and allow_downtime does not cover it. Repair it first: a rerun does not wait for a Service that is "
                "already down."
            )
        shared.event_log.report_wait_reason(reason)
        _wait_until_up(shared, set(names), min(_RECHECK_SECONDS, deadline - time.monotonic()))


def wait_for_final_endpoints(shared: RunContext) -> None:
    """Let the EndpointSlices catch up with the last Ready pods, so that the report does not show an open outage."""
    _wait_until_up(shared, _get_down_names(shared), _ENDPOINT_LAG_SECONDS)


def _get_down_names(shared: RunContext) -> set[str]:
    return {get_full_name(tracked.service) for tracked in shared.session.service_monitor.list_down_services()}


def _wait_until_up(shared: RunContext, names: set[str], timeout: float) -> None:
    deadline = time.monotonic() + timeout
    while names & _get_down_names(shared) and time.monotonic() < deadline:
        shared.session.client.sleep(_POLL_SECONDS)
