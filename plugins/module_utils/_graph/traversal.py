"""Graph traversal: owners, dependents, connected components and reachable subgraphs."""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING

from .model import OWNED_BY, Graph

if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping


def build_adjacency(pairs: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    """Group the (start, end) `pairs` into a map from each start to its ends."""
    adjacency = defaultdict(list)
    for start, end in pairs:
        adjacency[start].append(end)
    return dict(adjacency)


def map_owners(graph: Graph) -> dict[str, list[str]]:
    """Map each object's UID to the UIDs of its direct owners."""
    return build_adjacency((edge.source, edge.target) for edge in graph.edges if edge.relation == OWNED_BY)


def map_dependents(graph: Graph) -> dict[str, list[str]]:
    """Map each owner's UID to the UIDs of its direct dependents."""
    return build_adjacency((edge.target, edge.source) for edge in graph.edges if edge.relation == OWNED_BY)


def find_reachable(start_uids: Iterable[str], *adjacencies: Mapping[str, list[str]]) -> set[str]:
    """Return `start_uids` and every UID that is reachable from them through any of `adjacencies`."""
    visited = set(start_uids)
    pending = list(visited)
    while pending:
        uid = pending.pop()
        neighbours = {
            neighbour for adjacency in adjacencies for neighbour in adjacency.get(uid, ()) if neighbour not in visited
        }
        visited |= neighbours
        pending.extend(neighbours)
    return visited


def find_ownership_component(graph: Graph, uid: str) -> set[str]:
    """Return the UIDs connected to `uid` by ownership edges, followed in both directions."""
    return find_reachable([uid], map_owners(graph), map_dependents(graph))


def extract_reachable_subgraph(graph: Graph, uids: Iterable[str]) -> Graph:
    """Return the subgraph reachable from `uids`. No edge leads from a node to a pod, so a shared node adds no pods."""
    reachable_uids = find_reachable(uids, build_adjacency((edge.source, edge.target) for edge in graph.edges))
    return Graph(
        {uid: vertex for uid, vertex in graph.vertices.items() if uid in reachable_uids},
        [edge for edge in graph.edges if edge.source in reachable_uids],
    )
