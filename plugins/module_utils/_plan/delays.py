"""The delays that apply to a pod, given its Services and the drain options."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .._cluster.services import find_services, is_external_local, is_readiness_unproven, may_deregister
from .._objects import Obj

if TYPE_CHECKING:
    from .._cluster.snapshot import Snapshot
    from .policy import Policy


def get_pre_stop_seconds(policy: Policy, pod: Obj) -> float:
    """Return how long the preStop hooks of `pod` keep it serving after its eviction, capped by grace_period."""
    seconds: float = pod["derived"]["pre_stop_seconds"]
    return seconds if policy.grace_period is None else min(seconds, policy.grace_period)


def compute_delay_after_pre_stop(policy: Policy, pod: Obj) -> float:
    """Return the part of deregistration_delay that the preStop hooks of `pod` do not cover."""
    return max(policy.deregistration_delay - get_pre_stop_seconds(policy, pod), 0)


def compute_deregistration_seconds(snapshot: Snapshot, policy: Policy, pod: Obj) -> float:
    """Return how long `pod` must be NotReady before it is stopped."""
    return compute_delay_after_pre_stop(policy, pod) if may_deregister(snapshot, pod) else 0


def needs_load_balancer_delay(snapshot: Snapshot, policy: Policy, pod: Obj) -> bool:
    """Return True if a load balancer must deregister the node of `pod` before `pod` stops."""
    return policy.load_balancer_delay > 0 and any(map(is_external_local, find_services(snapshot, pod)))


def compute_settle_seconds(snapshot: Snapshot, policy: Policy, pod: Obj) -> float:
    """Return settle_time if no probe shows when `pod` accepts connections, else 0."""
    return policy.settle_time if is_readiness_unproven(snapshot, pod) else 0
