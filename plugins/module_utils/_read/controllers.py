"""Checks that the controllers that a drain depends on are running."""

from __future__ import annotations

import time
from collections import defaultdict
from dataclasses import dataclass
from typing import TYPE_CHECKING

from .._clock import parse_timestamp
from .._cluster import pdb_status
from .._cluster.snapshot import get_owner_ref
from .._kube.client import map_in_parallel
from .._kube.errors import Forbidden
from .._kube.resources import LEASES
from .._objects import Obj, get_claim_names, get_full_name, get_nested

if TYPE_CHECKING:
    from collections.abc import Iterator

    from .._cluster.snapshot import Snapshot
    from .._kube.client import Client
    from .._plan.decision import Decision

CONTROLLER_MANAGER, SCHEDULER = "kube-controller-manager", "kube-scheduler"
_CATCH_UP_SECONDS = 10
_KINDS_WITH_OBSERVED_GENERATION = ("Deployment", "ReplicaSet", "StatefulSet", "DaemonSet", "disruption")


@dataclass(frozen=True)
class ComponentHealth:
    """The health of a control-plane component. `status` is alive, stalled or unknown."""

    name: str
    status: str
    detail: str


def check_component(client: Client, name: str) -> ComponentHealth:
    """Check the leader election Lease of `name`. An old renewTime may be clock skew, so poll for a renewal."""
    try:
        lease = client.find(LEASES, name, "kube-system")
    except Forbidden:
        return ComponentHealth(name, "unknown", "RBAC does not allow get on its Lease in kube-system")
    renew_time = get_nested(lease, "spec", "renewTime")
    if not renew_time:
        return ComponentHealth(name, "unknown", "it has no Lease in kube-system")
    lease_duration = get_nested(lease, "spec", "leaseDurationSeconds", default=15)
    max_age = 5 if lease_duration <= 120 else lease_duration / 4  # Renewal is every 2 s, except for long leases.
    deadline = time.monotonic() + max_age
    is_fresh = abs(client.get_cluster_time() - parse_timestamp(renew_time)) <= max_age
    while not is_fresh and time.monotonic() < deadline:
        client.sleep(0.5)
        is_fresh = get_nested(client.find(LEASES, name, "kube-system"), "spec", "renewTime") != renew_time
    if is_fresh:
        return ComponentHealth(name, "alive", f"{get_nested(lease, 'spec', 'holderIdentity')} renews its Lease")
    return ComponentHealth(name, "stalled", f"its Lease has not been renewed since {renew_time}")


def _iter_required_controllers(snapshot: Snapshot, decision: Decision) -> Iterator[tuple[str, Obj | None]]:
    """Yield each controller that the pod of `decision` depends on, with the object that it reconciles, if any."""
    pod, workload = decision.pod, decision.workload
    if workload.obj and workload.kind != "Pod":
        yield workload.obj["kind"], workload.obj
    if workload.deployment:
        yield "ReplicaSet", snapshot.get("ReplicaSet", workload.namespace, get_nested(get_owner_ref(pod), "name"))
    if get_nested(workload.operator, "kind") == "CronJob":
        yield "CronJob", None
    for pdb in snapshot.find_selecting(pdb_status.KIND, pod):
        yield "disruption", None if pdb_status.get_sync_failure(pdb) else pdb
    if snapshot.find_selecting("Service", pod):
        yield "EndpointSlice", None
    if get_claim_names(pod):
        yield "attach-detach", None
    if decision.hpa:
        yield "HPA", snapshot.get("HorizontalPodAutoscaler", workload.namespace, decision.hpa["name"])


def _get_observed_generation(obj: Obj) -> int:
    default_generation = obj["metadata"].get("generation", 0) if obj["kind"] == "HorizontalPodAutoscaler" else 0
    return int(get_nested(obj, "status", "observedGeneration", default=default_generation))


def _wait_for_observed_generation(client: Client, obj: Obj) -> bool:
    """Return whether the observedGeneration of `obj` advances. Poll, since the plan's RBAC role cannot watch."""
    deadline = time.monotonic() + _CATCH_UP_SECONDS
    while (latest := client.refresh(obj)) and _get_observed_generation(latest) == _get_observed_generation(obj):
        if time.monotonic() > deadline:
            return False
        client.sleep(0.25)
    return True


def check_controllers(client: Client, snapshot: Snapshot, decisions: list[Decision]) -> Obj:
    pods_by_controller: dict[str, set[str]] = defaultdict(set)
    lagging: dict[str, dict[str, Obj]] = defaultdict(dict)
    required_controllers: set[str] = set()
    for decision in decisions:
        for name, obj in _iter_required_controllers(snapshot, decision):
            pods_by_controller[name].add(get_full_name(decision.pod))
            if decision.leaves:
                required_controllers.add(name)
            if obj and obj["kind"] != "Job" and _get_observed_generation(obj) < obj["metadata"].get("generation", 0):
                lagging[name][get_full_name(obj)] = obj
    manager, scheduler = map_in_parallel(lambda name: check_component(client, name), (CONTROLLER_MANAGER, SCHEDULER))

    def get_status(name: str) -> str:
        if manager.status == "stalled" or not lagging[name] or name not in _KINDS_WITH_OBSERVED_GENERATION:
            return manager.status
        # A single object can lag while its controller is healthy, so progress on any of the sample is enough.
        progress = map_in_parallel(
            lambda obj: _wait_for_observed_generation(client, obj), list(lagging[name].values())[:5]
        )
        return "alive" if any(progress) else "stalled"

    names = sorted(pods_by_controller)
    controllers: list[Obj] = [
        {
            "name": name,
            "status": status,
            "needed": name in required_controllers,
            "pods": len(pods_by_controller[name]),
            "lag": [
                {
                    "kind": obj["kind"],
                    "name": key,
                    "generation": obj["metadata"]["generation"],
                    "observed_generation": _get_observed_generation(obj),
                }
                for key, obj in lagging[name].items()
            ],
        }
        for name, status in zip(names, map_in_parallel(get_status, names), strict=True)
    ]
    stalled = [f"{health.name}: {health.detail}" for health in (manager, scheduler) if health.status == "stalled"]
    stalled += [
        f"the {entry['name']} controller has not caught up with {entry['lag'][0]['name']} in {_CATCH_UP_SECONDS} s"
        for entry in controllers
        if entry["needed"] and entry["status"] == "stalled" and manager.status != "stalled"
    ]
    # A pod owned by an operator needs no built-in controller, but its replacement needs the scheduler.
    needs_scheduler = any(decision.leaves and decision.workload.kind != "Pod" for decision in decisions)
    return {
        "controller_manager": {"status": manager.status, "detail": manager.detail},
        "scheduler": {"status": scheduler.status, "detail": scheduler.detail},
        "controllers": controllers,
        "stalled": stalled if required_controllers or needs_scheduler else [],
    }
