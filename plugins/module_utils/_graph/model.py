"""The graph's types: objects are vertices, and the relations between them are edges."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

OWNED_BY = "owned_by"  # dependent to owner
RUNS_ON = "runs_on"  # pod to node
SERVED_BY = "served_by"  # pod to Service
PROTECTED_BY = "protected_by"  # pod to PodDisruptionBudget
SCALED_BY = "scaled_by"  # workload to HorizontalPodAutoscaler
MOUNTS = "mounts"  # pod to PersistentVolumeClaim
BOUND_TO = "bound_to"  # PersistentVolumeClaim to PersistentVolume
RELATIONS = (OWNED_BY, RUNS_ON, SERVED_BY, PROTECTED_BY, SCALED_BY, MOUNTS, BOUND_TO)

_SHORT_KINDS = {
    "PodDisruptionBudget": "PDB",
    "HorizontalPodAutoscaler": "HPA",
    "PersistentVolumeClaim": "PVC",
    "PersistentVolume": "PV",
}


def abbreviate_kind(kind: str) -> str:
    return _SHORT_KINDS.get(kind, kind)


class Vertex(NamedTuple):
    """An existing or referenced object. `missing` is None if it is referenced and its kind could not be read."""

    kind: str
    namespace: str
    name: str
    uid: str
    api_version: str
    missing: bool | None = False
    deleting: bool = False

    @property
    def full_name(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name

    @property
    def state(self) -> str:
        """The label "not read", "missing" or "being deleted", or "" for any other object."""
        if self.missing is None:
            return "not read"
        return "missing" if self.missing else "being deleted" if self.deleting else ""


class Edge(NamedTuple):
    """A relation from RELATIONS between the vertices with the UIDs `source` and `target`."""

    source: str
    target: str
    relation: str


class Highlight(NamedTuple):
    """A note and an optional colour to show on one vertex."""

    note: str
    colour: str = ""


@dataclass(frozen=True)
class Graph:
    """Objects by UID, and the relations between them. Both ends of every edge are among the vertices."""

    vertices: dict[str, Vertex]
    edges: list[Edge]
