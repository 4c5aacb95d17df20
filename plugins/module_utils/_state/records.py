"""The labels, annotations and taints that a run sets, and the records from which a later run resumes or rolls back.

A record is JSON in the annotation RECORD_ANNOTATION. Every release must read the records of all earlier releases.
"""

from __future__ import annotations

import json
from dataclasses import dataclass, field, fields, is_dataclass
from typing import TYPE_CHECKING, TypeVar

from .._errors import MaintenanceError
from .._objects import Obj, get_annotations, get_full_name, get_labels, get_nested, get_uid, is_cordoned

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

FORMAT_VERSION = 3
RECORD_ANNOTATION = "graceful-drain/record"
ACTIVITY_ANNOTATION = "graceful-drain/activity"  # On the Lease: the holder's current step or wait reason.
MOVING_LABEL = "graceful-drain/moving"  # Lets a later run select the objects that an interrupted run changed.
HOLD = "graceful-drain/min-ready-seconds"  # A label with the minReadySeconds that our restart has set.
SCHEDULING_GATE = {"name": "graceful-drain/scale-down"}  # On an old ReplicaSet, while a restart evicts its pod.
STRATEGY_ANNOTATION = "graceful-drain/strategy"
RESTARTED_AT = "kubectl.kubernetes.io/restartedAt"
TEMPLATE_HASH = "pod-template-hash"
# The cluster autoscaler copies taints with any other prefix into its template for new nodes.
DRAIN_TAINT = {"key": "status-taint.cluster-autoscaler.kubernetes.io/graceful-drain", "effect": "NoSchedule"}
SOFT_TAINT = {"key": "status-taint.cluster-autoscaler.kubernetes.io/graceful-drain-later", "effect": "PreferNoSchedule"}
KARPENTER_LABELS = ("karpenter.sh/nodepool", "karpenter.sh/provisioner-name")
OWN_TAINT_KEYS = (DRAIN_TAINT["key"], SOFT_TAINT["key"])


def store_as(key: str) -> dict[str, str]:
    """Return the metadata that stores a dataclass field under the JSON `key`. A released key must never change."""
    return {"key": key}


@dataclass(frozen=True)
class NodeRecord:
    """Stored on a Node: our changes, the values that they replaced, and the node's maintenance progress."""

    cordoned: bool = field(default=False, metadata=store_as("cordoned"))  # True if we set the cordon.
    drained: bool = field(default=False, metadata=store_as("drained"))
    # The original value of each annotation and label that we set, or None if the key was absent.
    annotations: dict[str, str | None] = field(default_factory=dict, metadata=store_as("annotations"))
    labels: dict[str, str | None] = field(default_factory=dict, metadata=store_as("labels"))
    # When we added the load balancer exclusion label, on the API server's clock.
    excluded_at: float | None = field(default=None, metadata=store_as("excluded_at"))
    progress: Obj | None = field(default=None, metadata=store_as("progress"))  # A serialized Progress.
    maintained_at: str | None = field(default=None, metadata=store_as("maintained_at"))
    # How long the last complete maintenance took.
    duration_seconds: int | None = field(default=None, metadata=store_as("duration_seconds"))
    # When we last removed the load balancer exclusion label, on the API server's clock.
    included_at: float | None = field(default=None, metadata=store_as("included_at"))

    @property
    def has_changes(self) -> bool:
        return bool(self.cordoned or self.annotations or self.labels)


@dataclass(frozen=True)
class RestartRecord:
    """Stored on a Deployment that we restarted: the pod to replace, and the values that the restart replaced."""

    uid: str = field(metadata=store_as("uid"))
    generation: int = field(metadata=store_as("generation"))
    node: str = field(metadata=store_as("node"))
    pod: str = field(metadata=store_as("pod"))
    pod_uid: str = field(metadata=store_as("pod_uid"))
    restarted_at: str = field(metadata=store_as("restarted_at"))
    previous: str | None = field(metadata=store_as("previous"))  # The original restartedAt annotation.
    # Only format 2 sets these two: the minReadySeconds that we set, and its original value.
    hold_seconds: int | None = field(default=None, metadata=store_as("hold_seconds"))
    min_ready_seconds: int | None = field(default=None, metadata=store_as("min_ready_seconds"))


@dataclass(frozen=True)
class HandoffRecord:
    """Stored on a pod that we detached: its ReplicaSet, and the values that detaching it replaced."""

    uid: str = field(metadata=store_as("uid"))
    template_hash: str = field(metadata=store_as("template_hash"))
    replica_set: str = field(metadata=store_as("replica_set"))
    replica_set_uid: str = field(metadata=store_as("replica_set_uid"))
    # True if the handoff only preserves capacity: evicting the pod would cause no outage.
    for_capacity: bool = field(default=False, metadata=store_as("for_capacity"))
    annotations: dict[str, str | None] = field(default_factory=dict, metadata=store_as("annotations"))

    @property
    def owner(self) -> Obj:
        return {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": self.replica_set, "uid": self.replica_set_uid}


@dataclass(frozen=True)
class LeaseRecord:
    """Stored on the Lease: the unfinished cycles, each a serialized Cycle."""

    cycles: list[Obj] = field(default_factory=list, metadata=store_as("cycles"))


@dataclass(frozen=True)
class LeaseRecordV1:
    """Stored on the Lease in format 1: one cycle, with the stages of all its nodes."""

    fingerprint: str = field(metadata=store_as("fingerprint"))
    started: str = field(metadata=store_as("started"))
    size: int = field(metadata=store_as("size"))
    stages: dict[str, str] = field(default_factory=dict, metadata=store_as("stages"))
    boot_ids: dict[str, str] = field(default_factory=dict, metadata=store_as("boot_ids"))


AnnotationRecordT = TypeVar("AnnotationRecordT", NodeRecord, RestartRecord, HandoffRecord, LeaseRecord, LeaseRecordV1)
DataclassT = TypeVar("DataclassT", bound="DataclassInstance")


def serialize(record: DataclassInstance) -> Obj:
    """Convert the dataclass `record`, and any dataclass field of it, to a dict with the `store_as` keys."""
    values = {record_field.metadata["key"]: getattr(record, record_field.name) for record_field in fields(record)}
    return {key: serialize(value) if is_dataclass(type(value)) else value for key, value in values.items()}


def deserialize(record_class: type[DataclassT], values: Obj) -> DataclassT:
    """Build `record_class` from `values`, ignoring keys that a later release has added."""
    field_names = {record_field.metadata["key"]: record_field.name for record_field in fields(record_class)}
    return record_class(**{name: values[key] for key, name in field_names.items() if key in values})


def encode_record(record: AnnotationRecordT) -> str:
    return json.dumps({"version": FORMAT_VERSION, **serialize(record)}, separators=(",", ":"))


def decode_record(record_class: type[AnnotationRecordT], obj: Obj) -> AnnotationRecordT | None:
    """Return the record of `obj` as a `record_class`, or None if the annotation is absent or malformed."""
    text = get_annotations(obj).get(RECORD_ANNOTATION)
    if text is None:
        return None
    try:
        values = json.loads(text)
        if (version := values.pop("version")) > FORMAT_VERSION:
            raise MaintenanceError(
                f"{obj['kind']} {get_full_name(obj)} has a record from a newer graceful.k8s: its annotation "
                f"{RECORD_ANNOTATION} has version={version}, and this release reads up to version={FORMAT_VERSION}. "
                "Upgrade the collection."
            )
        return deserialize(record_class, values)
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        return None


def get_active_restart(deployment: Obj) -> RestartRecord | None:
    """Return the record of `deployment` for its current generation. `kubectl rollout undo` restores stale records."""
    record = decode_record(RestartRecord, deployment)
    current_identity = (get_uid(deployment), deployment["metadata"]["generation"])
    return record if record and (record.uid, record.generation) == current_identity else None


def get_active_handoff(pod: Obj) -> HandoffRecord | None:
    """Return the record of `pod` if it names that pod and the pod is still detached."""
    record = decode_record(HandoffRecord, pod)
    return record if record and record.uid == get_uid(pod) and TEMPLATE_HASH not in get_labels(pod) else None


def has_own_cordon(node: Obj) -> bool:
    """Return True if we cordoned `node` and are still the field manager of spec.unschedulable."""
    record = decode_record(NodeRecord, node)
    return bool(record and record.cordoned and is_cordoned(node) and node["derived"]["we_set_cordon"])


def has_own_taint(node: Obj) -> bool:
    return any(taint["key"] in OWN_TAINT_KEYS for taint in get_nested(node, "spec", "taints", default=[]))


def has_incomplete_drain(node: Obj) -> bool:
    """Return True if `node` has taints or other changes from a drain that did not complete."""
    record = decode_record(NodeRecord, node)
    return has_own_taint(node) or bool(record and record.has_changes and not record.drained)
