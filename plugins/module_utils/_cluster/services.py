"""Interprets the Services that select a pod, to determine how it can be stopped without failed requests."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .._objects import Obj, get_annotations, get_priority
from .cilium import has_affected_cilium

if TYPE_CHECKING:
    from .snapshot import Snapshot

POD_NAME_LABEL = "statefulset.kubernetes.io/pod-name"
_BALANCER_GATES = (
    "target-health.elbv2.k8s.aws/",
    "target-health.alb.ingress.k8s.aws/",
    "cloud.google.com/load-balancer-neg-ready",
)
_MIN_CRITICAL_PRIORITY = 2_000_000_000  # system-cluster-critical


def find_services(snapshot: Snapshot, pod: Obj) -> list[Obj]:
    """Return the Services that send requests to `pod` while it is Ready, and to other pods when it is not."""
    return [
        service
        for service in snapshot.find_selecting("Service", pod)
        if not service["spec"].get("publishNotReadyAddresses")
        and service["spec"].get("type") != "ExternalName"
        and POD_NAME_LABEL not in service["spec"]["selector"]
    ]


def is_headless(service: Obj) -> bool:
    return bool(service["spec"].get("clusterIP") == "None")


def is_external_local(service: Obj) -> bool:
    """Return True if external requests to `service` reach only the pods on the node that receives them."""
    return bool(service["spec"].get("externalTrafficPolicy") == "Local")


def is_internal_local(service: Obj) -> bool:
    return bool(service["spec"].get("internalTrafficPolicy") == "Local")


def is_local(service: Obj) -> bool:
    return is_external_local(service) or is_internal_local(service)


def has_load_balancer(service: Obj) -> bool:
    return service["spec"].get("type") == "LoadBalancer" or is_external_local(service)


def has_node_balancer(service: Obj) -> bool:
    """Return True if `service` has a load balancer that honours the nodes' exclusion label."""
    return service["spec"].get("type") == "LoadBalancer" and not _has_aws_ip_targets(service)


def has_pod_ip_targets(service: Obj) -> bool:
    """Return True if a cloud load balancer of `service` sends requests directly to pod IPs, bypassing kube-proxy."""
    return _has_aws_ip_targets(service) or "cloud.google.com/neg-status" in get_annotations(service)


def _has_aws_ip_targets(service: Obj) -> bool:
    return any(
        key.endswith(("target-type", "balancer-type")) and value in ("ip", "nlb-ip")
        for key, value in get_annotations(service).items()
    )


def may_deregister(snapshot: Snapshot, pod: Obj) -> bool:
    """Return True if `pod` has Services and can be marked NotReady without dropping their requests."""
    services = find_services(snapshot, pod)
    return bool(services) and not any(map(is_local, services)) and not is_reset_when_unready(snapshot, services)


def is_reset_when_unready(snapshot: Snapshot, services: list[Obj]) -> bool:
    """Return True if marking a pod NotReady resets its open connections through `services`.

    Connections through a headless Service bypass the proxy and are not reset.
    """
    return has_affected_cilium(snapshot) and not all(map(is_headless, services))


def is_readiness_unproven(snapshot: Snapshot, pod: Obj) -> bool:
    """Return True if `pod` can be Ready before a port that one of its Services targets accepts connections."""
    return not has_balancer_gate(pod) and not all(
        pod["derived"]["probes"].covers(port.get("targetPort") or port.get("port"))
        for service in find_services(snapshot, pod)
        for port in service["spec"].get("ports") or [{}]
    )


def has_balancer_gate(pod: Obj) -> bool:
    """Return True if a load balancer targets the pod's IP, and its health check decides when `pod` becomes Ready."""
    return any(gate["conditionType"].startswith(_BALANCER_GATES) for gate in pod["spec"].get("readinessGates", ()))


def get_eviction_rank(pod: Obj) -> int:
    """Return the eviction order of `pod`: ordinary, then cluster-critical, then node-critical."""
    return get_priority(pod) if get_priority(pod) >= _MIN_CRITICAL_PRIORITY else 0
