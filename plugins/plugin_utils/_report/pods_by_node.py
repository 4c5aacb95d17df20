"""Builds the report's two pod tables: one row per node, and one row per workload."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ...module_utils._graph.model import OWNED_BY, RUNS_ON, Graph, Vertex
from ...module_utils._graph.traversal import build_adjacency, find_reachable, map_dependents, map_owners
from ...module_utils._objects import Obj, get_uid, is_finished, is_ready

if TYPE_CHECKING:
    from .graphs import RunGraphs
    from .record import RunRecord

NO_NODE = "(no node yet)"


@dataclass(frozen=True)
class PodView:
    """A pod in the report. `role` is its verdict if it is in the plan, else "new", "unready" or "sibling"."""

    workload: Vertex
    name: str
    owner: str
    node: str
    role: str
    deleting: bool


@dataclass(frozen=True)
class NodeRow:
    """The pods of the planned workloads on one node, by workload."""

    node: str
    is_target: bool
    before: dict[Vertex, list[PodView]]
    after: dict[Vertex, list[PodView]]


@dataclass(frozen=True)
class WorkloadRow:
    """A workload with its owners, its pods before and after the run, and their related objects."""

    workload: Vertex
    owners: list[Vertex]
    before: list[PodView]
    after: list[PodView]
    related: list[Vertex]


def build_pod_tables(run: RunRecord, graphs: RunGraphs) -> tuple[list[NodeRow], list[WorkloadRow]]:
    combined = graphs.combined
    dependents, owners_by_uid = map_dependents(combined), map_owners(combined)
    related_uids = build_adjacency(
        (edge.source, edge.target) for edge in combined.edges if edge.relation not in (OWNED_BY, RUNS_ON)
    )
    roles = {uid: "new" for uid in combined.vertices if uid not in graphs.before.vertices}
    roles |= {get_uid(obj): "unready" for obj in run.after if get_uid(obj) in roles and _is_unready(obj)}
    roles |= {row["uid"]: row["verdict"] for row in run.plan}
    descendants_by_workload = {uid: find_reachable([uid], dependents) for uid in graphs.workloads.values()}
    before = _group_pods_by_workload(graphs.before, descendants_by_workload, combined, roles)
    after = _group_pods_by_workload(graphs.after or Graph({}, []), descendants_by_workload, combined, roles)
    workload_rows = [
        WorkloadRow(
            combined.vertices[uid],
            [combined.vertices[owner] for owner in owners_by_uid.get(uid, ())],
            before[uid],
            after[uid],
            sorted(
                (combined.vertices[other] for other in find_reachable(descendants, related_uids) - descendants),
                key=lambda vertex: vertex[:3],
            ),
        )
        for uid, descendants in descendants_by_workload.items()
    ]
    node_rows = {node["name"]: NodeRow(node["name"], True, {}, {}) for node in run.nodes}
    for workload_row in workload_rows:
        for pod in sorted((*workload_row.before, *workload_row.after), key=lambda pod: pod.node):
            node_rows.setdefault(pod.node, NodeRow(pod.node, False, {}, {}))
        for pod in workload_row.before:
            node_rows[pod.node].before.setdefault(workload_row.workload, []).append(pod)
        for pod in workload_row.after:
            node_rows[pod.node].after.setdefault(workload_row.workload, []).append(pod)
    return sorted(node_rows.values(), key=lambda node_row: "" if node_row.is_target else node_row.node), workload_rows


def _is_unready(obj: Obj) -> bool:
    return obj["kind"] == "Pod" and "status" in obj and not is_ready(obj) and not is_finished(obj)


def _group_pods_by_workload(
    graph: Graph, descendants_by_workload: dict[str, set[str]], combined: Graph, roles: dict[str, str]
) -> dict[str, list[PodView]]:
    nodes = {edge.source: graph.vertices[edge.target].name for edge in graph.edges if edge.relation == RUNS_ON}
    owner = {edge.source: graph.vertices[edge.target] for edge in graph.edges if edge.relation == OWNED_BY}
    pods_by_workload: dict[str, list[PodView]] = defaultdict(list)
    for workload, descendants in descendants_by_workload.items():
        for uid in descendants:
            if (vertex := graph.vertices.get(uid)) and vertex.kind == "Pod":
                parent = f"{owner[uid].kind} {owner[uid].name}" if uid in owner else "no owner"
                node, role = nodes.get(uid, NO_NODE), roles.get(uid, "sibling")
                pods_by_workload[workload].append(
                    PodView(combined.vertices[workload], vertex.name, parent, node, role, vertex.deleting)
                )
        pods_by_workload[workload].sort(key=lambda pod: (pod.role == "sibling", pod.node, pod.name))
    return pods_by_workload
