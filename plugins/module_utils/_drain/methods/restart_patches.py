"""The patches that a rollout restart applies to a Deployment and its ReplicaSets.

If the old pod must be deregistered after the new pod is Ready, the restart also raises minReadySeconds. This is
called the hold. It is short, so the controller completes the restart if the run is killed.
"""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from ..._cluster import rollout
from ..._cluster.snapshot import get_replica_set
from ..._cluster.trim import trim_object
from ..._kube.access import Permission
from ..._kube.client import FIELD_MANAGER
from ..._kube.errors import ApiError
from ..._kube.resources import DEPLOYMENTS, REPLICA_SETS
from ..._objects import Obj, get_annotations, get_labels, get_nested, get_uid, is_healthy
from ..._state.records import (
    HOLD,
    MOVING_LABEL,
    RECORD_ANNOTATION,
    RESTARTED_AT,
    SCHEDULING_GATE,
    RestartRecord,
    encode_record,
    get_active_restart,
)
from ..requests import Patch

if TYPE_CHECKING:
    from collections.abc import Collection

    from ..._cluster.workload import Workload
    from ..._kube.client import Client
    from ..state import DrainState

_MIN_REMAINING_HOLD_SECONDS = 8


def list_permissions(namespace: str, *, has_hold: bool) -> list[Permission]:
    return [Permission("patch", resource, namespace) for resource in (DEPLOYMENTS, *[REPLICA_SETS] * has_hold)]


class RestartPatch(Patch):
    """A patch that then releases our ownership of minReadySeconds, so that a server-side apply does not conflict."""

    def send(self, client: Client) -> Obj | None:
        deployment = super().send(client)
        with suppress(ApiError):  # The patch itself has succeeded.
            return deployment and client.update(deployment, _release_hold_ownership)
        return deployment


def _release_hold_ownership(deployment: Obj) -> Obj | None:
    entries = deployment["metadata"].get("managedFields", [])
    for index, entry in enumerate(entries):
        spec = get_nested(entry, "fieldsV1", "f:spec", default={})
        if entry["manager"] == FIELD_MANAGER and "f:minReadySeconds" in spec:
            fields = {**entry["fieldsV1"], "f:spec": {key: spec[key] for key in spec.keys() - {"f:minReadySeconds"}}}
            fields = {key: value for key, value in fields.items() if value}
            return {
                "metadata": {"managedFields": [*entries[:index], {**entry, "fieldsV1": fields}, *entries[index + 1 :]]}
            }
    return None


def _build_template(restarted_at: str | None) -> Obj:
    return {"template": {"metadata": {"annotations": {RESTARTED_AT: restarted_at}}}}


def build_record_patch(deployment: Obj, record: RestartRecord, hold_seconds: int) -> Obj:
    """Return the patch that stores `record` for the next generation and, unless it is 0, sets `hold_seconds`."""
    encoded_record = encode_record(replace(record, generation=deployment["metadata"]["generation"] + 1))
    # `kubectl rollout undo` replaces the annotations and keeps the labels.
    labels = {MOVING_LABEL: "true", **({HOLD: str(hold_seconds)} if hold_seconds else {})}
    spec = {"minReadySeconds": hold_seconds} if hold_seconds else {}
    return {"metadata": {"annotations": {RECORD_ANNOTATION: encoded_record}, "labels": labels}, "spec": spec}


def build_restart_patch(deployment: Obj, record: RestartRecord, hold_seconds: int) -> Obj:
    patch = build_record_patch(deployment, record, hold_seconds)
    patch["spec"].update(_build_template(record.restarted_at))
    return patch


def build_cleanup_patch(deployment: Obj) -> Obj | None:
    """Return the patch that removes our record, our labels and our hold, or None if `deployment` has none."""
    if RECORD_ANNOTATION not in get_annotations(deployment) and MOVING_LABEL not in get_labels(deployment):
        return None
    metadata = {"annotations": {RECORD_ANNOTATION: None}, "labels": {MOVING_LABEL: None, HOLD: None}}
    is_adopted = HOLD in get_labels(deployment) and trim_object(deployment)["derived"]["min_ready_is_stated"]
    is_held = rollout.has_hold(deployment) and not is_adopted
    spec = {"minReadySeconds": rollout.get_min_ready_seconds(deployment) or None} if is_held else {}
    return {"metadata": metadata, "spec": spec}


def build_cleanup_patch_for_nodes(nodes: Collection[str], deployment: Obj) -> Obj | None:
    """Return the cleanup patch, or None if the active record of `deployment` is for a node outside `nodes`."""
    record = get_active_restart(deployment)
    return None if record and record.node not in nodes else build_cleanup_patch(deployment)


def revert_restart(deployment: Obj) -> Obj | None:
    """Return the cleanup patch. It also restores the pod template if `deployment` is unchanged since our restart."""
    patch = build_cleanup_patch(deployment)
    if patch and (record := get_active_restart(deployment)):
        patch["spec"].update(_build_template(record.previous))
    return patch


def get_extended_hold(drain: DrainState, deployment: Obj, new_pods: list[Obj]) -> int:
    """Return a longer minReadySeconds if the hold is about to expire for one of `new_pods`, and otherwise 0."""
    ready_seconds = max((drain.get_ready_seconds(pod) for pod in new_pods if is_healthy(pod)), default=0)
    current_seconds = get_nested(deployment, "spec", "minReadySeconds", default=0)
    extended_seconds = min(
        math.ceil(ready_seconds) + rollout.HOLD_MARGIN_SECONDS, rollout.get_max_hold_seconds(deployment)
    )
    is_expiring = rollout.has_hold(deployment) and current_seconds - ready_seconds < _MIN_REMAINING_HOLD_SECONDS
    return extended_seconds if is_expiring and extended_seconds > current_seconds else 0


class ReplicaSetPatch(Patch):
    """A patch that first reads the ReplicaSet, because the snapshot has no pod templates."""

    def send(self, client: Client) -> Obj | None:
        replica_set = client.refresh(self.obj)
        return replica_set and client.update(replica_set, self.change)


def build_gate_patch(replica_set: Obj, *, is_gated: bool) -> Obj | None:
    """Return the patch that adds SCHEDULING_GATE to the pod template of `replica_set`, or removes it."""
    gates = replica_set["spec"]["template"]["spec"].get("schedulingGates", [])
    if (SCHEDULING_GATE in gates) == is_gated:
        return None
    gates = [*gates, SCHEDULING_GATE] if is_gated else [gate for gate in gates if gate != SCHEDULING_GATE]
    return {
        "metadata": {"labels": {MOVING_LABEL: "true" if is_gated else None}},
        "spec": {"template": {"spec": {"schedulingGates": gates or None}}},
    }


def build_gate_write(replica_set: Obj | None, *, is_gated: bool) -> Patch | None:
    return ReplicaSetPatch(replica_set, partial(build_gate_patch, is_gated=is_gated)) if replica_set else None


def build_scale_down(drain: DrainState, workload: Workload, pod: Obj) -> list[Patch]:
    """Return the patch that makes `pod` surplus in its ReplicaSet, and removes the scheduling gate."""
    replica_set = get_replica_set(drain.snapshot, pod)
    siblings = (other for other in workload.list_active_pods(drain.snapshot) if get_uid(other) != get_uid(pod))
    replicas = sum(get_replica_set(drain.snapshot, other) is replica_set for other in siblings)
    return [ReplicaSetPatch(replica_set, partial(_limit_replicas, replicas))] if replica_set else []


def _limit_replicas(replicas: int, replica_set: Obj) -> Obj | None:
    patch = build_gate_patch(replica_set, is_gated=False) or {}
    if replica_set["spec"]["replicas"] > replicas:
        patch.setdefault("spec", {})["replicas"] = replicas
    return patch or None
