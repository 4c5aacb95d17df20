"""Builds the graphs of the objects that a run affected, before and after the run."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from ...module_utils._graph.build import build_graph
from ...module_utils._graph.formats.tree import to_tree
from ...module_utils._graph.model import Graph, Highlight
from ...module_utils._graph.references import iter_references, parse_group_kind
from ...module_utils._graph.traversal import extract_reachable_subgraph, find_reachable, map_dependents, map_owners
from ...module_utils._objects import Obj

if TYPE_CHECKING:
    from .record import RunRecord

# In descending severity, which is also the order of the report's rows.
VERDICT_COLOURS = {
    "blocked": "#cf222e",
    "downtime": "#d9620f",
    "restart": "#0969da",
    "handoff": "#8250df",
    "evict": "#0e8a8a",
    "wait": "#b08800",
    "skip": "#8c959f",
}
NEW_COLOUR = "#1a7f37"

WorkloadKey = tuple[str, str]


@dataclass(frozen=True)
class RunGraphs:
    """A run's graphs. `combined` merges `before` and `after`; `workloads` maps a WorkloadKey to a vertex UID."""

    before: Graph
    after: Graph | None
    combined: Graph
    highlights: dict[str, Highlight]
    workloads: dict[WorkloadKey, str]


def get_workload_key(row: Obj) -> WorkloadKey:
    return row.get("kind", ""), row["workload"]


def sort_by_severity(plan: list[Obj]) -> list[Obj]:
    rank = {verdict: index for index, verdict in enumerate(VERDICT_COLOURS)}
    return sorted(plan, key=lambda row: (not row.get("refuses"), rank.get(row["verdict"], 0), row["workload"]))


def build_run_graphs(run: RunRecord) -> RunGraphs:
    before, after = _build_partial_graph(run.before), _build_partial_graph(run.after) if run.after else None
    full_graph = _merge_graphs(before, after) if after else before
    owners = map_owners(full_graph)
    planned_rows = [row for row in sort_by_severity(run.plan) if row["uid"] in full_graph.vertices]
    workloads = {get_workload_key(row): _find_workload_uid(full_graph, owners, row) for row in planned_rows}
    # Omit the siblings of skipped pods, such as a DaemonSet's pods on every other node.
    moving_workloads = {workloads[get_workload_key(row)] for row in planned_rows if row["verdict"] != "skip"}
    descendants = find_reachable(moving_workloads, map_dependents(full_graph))
    pods = {uid for uid in descendants if full_graph.vertices[uid].kind == "Pod"} | {row["uid"] for row in planned_rows}
    before = extract_reachable_subgraph(before, pods)
    after = extract_reachable_subgraph(after, pods) if after else None
    combined = _merge_graphs(before, after) if after else before
    highlights = {
        uid: Highlight("new", NEW_COLOUR)
        for uid in combined.vertices
        if uid not in before.vertices and uid in descendants
    }
    deleted_pods = pods - after.vertices.keys() if after else set()
    highlights.update({uid: Highlight("gone") for uid in deleted_pods})
    for row in planned_rows:
        note = row["verdict"] + (", gone" if row["uid"] in deleted_pods else "")
        highlights[row["uid"]] = Highlight(note, VERDICT_COLOURS.get(row["verdict"], ""))
    return RunGraphs(before, after, combined, highlights, workloads)


def format_tree(graphs: RunGraphs) -> str:
    """Return the ownership tree of the run, with the planned workloads first."""
    owners = map_owners(graphs.combined)
    first_roots = [uid for workload in graphs.workloads.values() for uid in sorted(find_reachable([workload], owners))]
    return to_tree(graphs.combined, graphs.highlights, first_roots)


def _build_partial_graph(objects: list[Obj]) -> Graph:
    # A run reads only some objects, so an absent one is marked as not read instead of missing.
    referenced_kinds = {
        parse_group_kind(reference.api_version, reference.kind) for obj in objects for reference in iter_references(obj)
    }
    return build_graph((obj for obj in objects if obj["kind"] != "Secret"), unread=referenced_kinds)


def _merge_graphs(before: Graph, after: Graph) -> Graph:
    return Graph({**before.vertices, **after.vertices}, sorted({*before.edges, *after.edges}))


def _find_workload_uid(graph: Graph, owners: dict[str, list[str]], row: Obj) -> str:
    ancestors = (graph.vertices[uid] for uid in find_reachable([row["uid"]], owners))
    matching_uids = (vertex.uid for vertex in ancestors if (vertex.kind, vertex.full_name) == get_workload_key(row))
    return next(matching_uids, str(row["uid"]))
