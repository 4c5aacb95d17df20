"""Which of a pod's ports have a probe that shows when they accept connections."""

from __future__ import annotations

from typing import NamedTuple

from .._objects import Obj, get_annotations, get_nested

_PROBES = ("readinessProbe", "startupProbe")
_MESH_PROXIES = ("istio-proxy", "linkerd-proxy", "kuma-sidecar", "consul-dataplane")


class ProbeCoverage(NamedTuple):
    """The probed and unprobed ports, by number and name. An undeclared number belongs to the main container."""

    probed_ports: tuple[int | str, ...]
    unprobed_ports: tuple[int | str, ...]
    is_main_container_probed: bool

    def covers(self, target_port: int | str | None) -> bool:
        """Return True if `target_port` is probed, or is a name that the pod lacks and so receives no requests."""
        if target_port in self.probed_ports:
            return True
        return target_port not in self.unprobed_ports and (
            isinstance(target_port, str) or self.is_main_container_probed
        )


def get_probe_coverage(pod: Obj) -> ProbeCoverage:
    sidecars = (
        container for container in pod["spec"].get("initContainers", ()) if container.get("restartPolicy") == "Always"
    )
    probed: set[int | str] = set()
    unprobed: set[int | str] = set()
    for container in (*pod["spec"]["containers"], *sidecars):
        declared_ports = (port.get(key) for port in container.get("ports", ()) for key in ("containerPort", "name"))
        (probed if _has_probe(container) else unprobed).update(filter(None, declared_ports))
        probe_ports = (
            get_nested(container, probe, handler, "port")
            for probe in _PROBES
            for handler in ("httpGet", "tcpSocket", "grpc")
        )
        probed.update(filter(None, probe_ports))
    return ProbeCoverage(tuple(probed), tuple(unprobed), _has_probe(_get_main_container(pod)))


def _has_probe(container: Obj) -> bool:
    return any(probe in container for probe in _PROBES)


def _get_main_container(pod: Obj) -> Obj:
    """Return the container that kubectl defaults to, unless that is an injected proxy."""
    containers: list[Obj] = pod["spec"]["containers"]
    default_name = get_annotations(pod).get("kubectl.kubernetes.io/default-container")
    return min(
        containers,
        key=lambda container: (container.get("name") in _MESH_PROXIES, container.get("name") != default_name),
    )
