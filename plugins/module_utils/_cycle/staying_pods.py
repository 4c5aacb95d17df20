"""Decides which of the pods that stay on a rebooting node leave their Services, and when the reboot may begin."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .._cluster import services
from .._cluster.balancer_targets import is_excluded
from .._objects import Obj, get_name, get_namespace, get_uid, is_deregistered, is_healthy

if TYPE_CHECKING:
    from .._cluster.snapshot import Snapshot

# The kubelet marks a deregistered pod Ready every 10 s. These are seconds since it was deregistered again.
_WINDOW_START_SECONDS = 2  # Proxies have seen that the pod is out of service again.
_WINDOW_END_SECONDS = 5  # The reboot command still has time to arrive before the next reset.
_NO_RESET_SECONDS = 12  # The kubelet has stopped reporting.


def list_routed_pods(snapshot: Snapshot, node: Obj) -> list[Obj]:
    """Return the healthy pods on `node` to which a Service sends requests that another node could serve."""

    def is_routed(pod: Obj) -> bool:
        pod_services = services.find_services(snapshot, pod)
        # A Local traffic policy drops the requests that reach a node with no Ready pod.
        needs_local_pod = any(
            services.is_internal_local(service) or (services.is_external_local(service) and not is_excluded(node))
            for service in pod_services
        )
        # A DaemonSet's headless Service is typically for scraping each pod.
        return not needs_local_pod and not all(map(services.is_headless, pod_services))

    return [pod for pod in snapshot.list_pods_on_node(get_name(node)) if is_healthy(pod) and is_routed(pod)]


def select_pods_to_deregister(snapshot: Snapshot, node: Obj) -> list[Obj]:
    """Return the routed pods of `node`, except a Service's last endpoint, whose outage that would lengthen.

    A deregistered pod stays selected until the kubelet resets it. Its node may be off, so we never mark it Ready.
    """
    local_uids = set(map(get_uid, snapshot.list_pods_on_node(get_name(node))))

    def has_other_endpoints(pod: Obj) -> bool:
        endpoints = snapshot.get_ready_endpoints(get_namespace(pod))
        return all(
            endpoints.get(get_name(service), set()) - local_uids for service in services.find_services(snapshot, pod)
        )

    return [pod for pod in list_routed_pods(snapshot, node) if is_deregistered(pod) or has_other_endpoints(pod)]


class RebootWindow:
    """Finds the time between two resets by the kubelet. A node that stops just after a reset is still an endpoint."""

    def __init__(self, delay: float) -> None:
        self._delay = delay
        self._first_out_at: float | None = None
        self._out_since: float | None = None

    def record_state(self, now: float, *, is_out_of_service: bool) -> None:
        if not is_out_of_service:
            self._out_since = None
        elif self._out_since is None:
            self._out_since = now
            self._first_out_at = now if self._first_out_at is None else self._first_out_at

    def is_open(self, now: float) -> bool:
        if self._first_out_at is None or self._out_since is None or now - self._first_out_at < self._delay:
            return False
        seconds, follows_reset = now - self._out_since, self._out_since > self._first_out_at
        return (follows_reset and _WINDOW_START_SECONDS <= seconds <= _WINDOW_END_SECONDS) or (
            seconds >= _NO_RESET_SECONDS
        )
