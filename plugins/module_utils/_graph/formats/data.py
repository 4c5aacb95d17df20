"""Serializes a graph for graph_info's return value and for report.json."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..._objects import Obj
    from ..model import Graph


def to_data(graph: Graph) -> Obj:
    # These keys are public, so they do not follow the attribute names.
    return {
        "vertices": [
            {
                "kind": vertex.kind,
                "namespace": vertex.namespace,
                "name": vertex.name,
                "uid": vertex.uid,
                "api_version": vertex.api_version,
                "missing": vertex.missing,
                "deleting": vertex.deleting,
            }
            for vertex in graph.vertices.values()
        ],
        "edges": [{"source": edge.source, "target": edge.target, "relation": edge.relation} for edge in graph.edges],
    }
