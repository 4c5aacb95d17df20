"""Removes pods from their Services while they still serve, by setting their Ready condition to False.

The kubelet resets the condition at each status sync, every 10 s, so a killed run leaves no pod deregistered.
A running drain sets it to False again immediately.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..._kube.access import Permission
from ..._kube.errors import Transient
from ..._kube.resources import PODS
from ..._objects import DEREGISTERED_REASON, Obj, get_uid, is_deleting, is_deregistered, is_ready
from ..requests import Patch

if TYPE_CHECKING:
    from collections.abc import Collection, Iterable

    from ..._kube.errors import ApiError
    from ..state import DrainState

_UNINTERRUPTED_SECONDS = 5  # Long enough for proxies to update, and shorter than the kubelet's sync period.
_CONDITION_MESSAGE = "graceful.k8s is moving this pod"


def build_permission(namespace: str) -> Permission:
    workaround = (
        "Or set deregistration_delay and settle_time to 0, and stop pods while they are still in their Services."
    )
    return Permission("patch", PODS, namespace, "status", workaround=workaround)


def _build_conditions_patch(status: str, reason: str | None) -> Obj:
    # Keep lastTransitionTime, so that minReadySeconds does not start again when readiness is restored.
    fields = {"status": status, "reason": reason, "message": reason and _CONDITION_MESSAGE}
    return {
        "status": {
            "conditions": [{"type": condition_type, **fields} for condition_type in ("Ready", "ContainersReady")]
        }
    }


def mark_not_ready(pod: Obj) -> Obj | None:
    return _build_conditions_patch("False", DEREGISTERED_REASON) if is_ready(pod) else None


def restore_readiness(pod: Obj) -> Obj | None:
    return _build_conditions_patch("True", None) if is_deregistered(pod) else None


class Deregistrations:
    """Keeps exactly the requested pods deregistered, and tracks how long each has been NotReady."""

    def __init__(self, drain: DrainState) -> None:
        self._drain = drain
        self._pods: dict[str, Obj] = {}
        self._requests: dict[str, Patch] = {}
        self._first_marked_at: dict[str, float] = {}
        self._out_of_service_since: dict[str, float] = {}
        self.refusals: dict[str, ApiError] = {}

    @property
    def is_busy(self) -> bool:
        return bool(self._first_marked_at or self._requests)

    def is_tracking(self, pod: Obj) -> bool:
        return get_uid(pod) in self._pods

    def adopt(self, pods: Iterable[Obj]) -> None:
        """Track those of `pods` that an earlier run deregistered."""
        self._pods.update({get_uid(pod): pod for pod in pods if is_deregistered(pod)})

    def reconcile(self, pods: Iterable[Obj], evicting_uids: Collection[str]) -> None:
        """Mark `pods` NotReady, and restore the readiness of every other tracked pod.

        `evicting_uids` have an eviction in flight, and are left alone. The API server ignores the resourceVersion
        precondition for a NotReady pod under a PDB, so marking it again would hide a reset by the kubelet.
        """
        requested_pods = {get_uid(pod): pod for pod in pods}
        self._pods.update(requested_pods)
        for uid, tracked_pod in list(self._pods.items()):
            pod, request = self._drain.snapshot.get_latest(tracked_pod), self._requests.get(uid)
            if pod is None or is_deleting(pod):
                self._remove_pod_state(uid)
            elif uid not in evicting_uids and (request is None or request.is_complete):
                self._requests.pop(uid, None)
                if request and request.error and not isinstance(request.error, Transient):
                    self.refusals[uid] = request.error
                self._reconcile_pod(pod, should_deregister=uid in requested_pods)

    def is_deregistered_for(self, pod: Obj, delay: float) -> bool:
        """Return True if `pod` was first marked `delay` seconds ago, and has not been a ready endpoint recently."""
        uid, now = get_uid(pod), self._drain.now
        return (
            uid in self._out_of_service_since
            and is_deregistered(pod)
            and not self._drain.is_ready_endpoint(pod)
            and now - self._first_marked_at[uid] >= delay
            and now - self._out_of_service_since[uid] >= min(delay, _UNINTERRUPTED_SECONDS)
        )

    def _reconcile_pod(self, pod: Obj, *, should_deregister: bool) -> None:
        uid = get_uid(pod)
        if should_deregister and is_deregistered(pod):
            self._first_marked_at.setdefault(uid, self._drain.now)
            if self._drain.is_ready_endpoint(pod):  # The EndpointSlice controller can lag by seconds.
                self._out_of_service_since.pop(uid, None)
            else:
                self._out_of_service_since.setdefault(uid, self._drain.now)
            return
        self._out_of_service_since.pop(uid, None)
        if not should_deregister:
            self._first_marked_at.pop(uid, None)
        change = mark_not_ready if should_deregister else restore_readiness
        if uid not in self.refusals and change(pod):
            self._requests[uid] = self._drain.send(Patch(pod, change, "status"))
        elif not should_deregister:
            self._remove_pod_state(uid)

    def _remove_pod_state(self, uid: str) -> None:
        for by_uid in (self._pods, self._requests, self._first_marked_at, self._out_of_service_since):
            by_uid.pop(uid, None)
