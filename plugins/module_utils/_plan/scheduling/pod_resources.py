"""Computes the resources, host ports and quota that a pod requires."""

from __future__ import annotations

from collections import Counter
from functools import lru_cache

from ..._objects import Obj, get_nested

Amounts = Counter[str]
_Quantities = tuple[tuple[str, str], ...]


@lru_cache(maxsize=4096)
def parse_quantity(text: str) -> int:
    """Parse the quantity `text` into thousandths, so that sums are exact."""
    from kubernetes.utils.quantity import parse_quantity

    return int(parse_quantity(text) * 1000)


def parse_amounts(quantities: Obj | None) -> Amounts:
    return Counter({name: parse_quantity(value) for name, value in (quantities or {}).items()})


def compute_pod_resources(pod: Obj, field: str = "requests") -> Amounts:
    """Return the effective resources of `pod` as the scheduler sums them, plus one pod slot.

    `field` is "requests" or "limits". The result is cached and must not be modified.
    """
    spec = pod["spec"]

    def get_quantities(spec_or_container: Obj) -> _Quantities:
        return tuple(get_nested(spec_or_container, "resources", field, default={}).items())

    init_containers = tuple(
        (get_quantities(container), container.get("restartPolicy") == "Always")
        for container in spec.get("initContainers", ())
    )
    return _sum_resources(
        init_containers,
        tuple(map(get_quantities, spec["containers"])),
        get_quantities(spec),
        tuple(spec.get("overhead", {}).items()),
    )


@lru_cache(maxsize=4096)
def _sum_resources(
    init_containers: tuple[tuple[_Quantities, bool], ...],
    containers: tuple[_Quantities, ...],
    pod_level: _Quantities,
    overhead: _Quantities,
) -> Amounts:
    running: Amounts = Counter()
    peak: Amounts = Counter()
    for init_container, is_sidecar in init_containers:
        requested = parse_amounts(dict(init_container))
        peak |= running + requested
        if is_sidecar:
            running += requested
    for container in containers:
        running += parse_amounts(dict(container))
    total = Counter({**(running | peak), **parse_amounts(dict(pod_level)), "pods": parse_quantity("1")})
    return total + parse_amounts(dict(overhead))


def get_host_ports(pod: Obj) -> set[tuple[int, str, str]]:
    ports = (port for container in pod["spec"]["containers"] for port in container.get("ports", ()))
    return {(port["hostPort"], port.get("protocol", "TCP"), port.get("hostIP") or "0.0.0.0") for port in ports}


def has_port_conflict(first: set[tuple[int, str, str]], second: set[tuple[int, str, str]]) -> bool:
    return any(a[:2] == b[:2] and (a[2] == b[2] or "0.0.0.0" in (a[2], b[2])) for a in first for b in second)


def find_quota_shortfall(quota: Obj, pod: Obj) -> dict[str, str]:
    """Return the limits of `quota` that a second copy of `pod` would exceed, each with a sufficient value."""
    if quota["spec"].get("scopes") or quota["spec"].get("scopeSelector"):
        return {}  # Scopes are not evaluated, and the quota may not apply to this pod.
    requests, limits = compute_pod_resources(pod), compute_pod_resources(pod, "limits")
    used = parse_amounts(get_nested(quota, "status", "used"))
    required_limits = {}
    for name, hard in parse_amounts(get_nested(quota, "status", "hard")).items():
        resource = name.removeprefix("count/").removeprefix("requests.")
        requested = limits[name.removeprefix("limits.")] if name.startswith("limits.") else requests[resource]
        if requested and (total := used[name] + requested) > hard:
            required_limits[name] = f"{total}m" if total % 1000 else str(total // 1000)
    return required_limits
