"""Formats a graph in Graphviz's DOT language."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING

from ..._text import sanitize_line
from ..model import OWNED_BY, Graph, Highlight, Vertex

if TYPE_CHECKING:
    from collections.abc import Mapping

_HEADER = """digraph kubernetes {
  graph [rankdir=RL, nodesep=0.15, ranksep=0.5, pad=0.2];
  node [shape=box, style="rounded,filled", fillcolor="#f6f8fa", color="#8c959f", fontname=Helvetica, fontsize=10];
  edge [color="#57606a", arrowsize=0.6];"""
# Graphviz expands backslash escapes and HTML entities in a label, and copies characters that XML forbids into an SVG.
_LABEL_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;", "\ufffe": " ", "\uffff": " "})
_NO_HIGHLIGHT = Highlight("")


def to_dot(graph: Graph, highlights: Mapping[str, Highlight] | None = None) -> str:
    highlights = highlights or {}
    identifiers = {uid: json.dumps(uid) for uid in graph.vertices}
    lines = [_HEADER]
    for uid, vertex in graph.vertices.items():
        lines.append(f"  {identifiers[uid]} [{_format_vertex_attributes(vertex, highlights.get(uid, _NO_HIGHLIGHT))}];")
    for source, target, relation in graph.edges:
        style = "" if relation == OWNED_BY else ', style=dashed, color="#8c959f"'
        lines.append(f"  {identifiers[source]} -> {identifiers[target]} [class={relation}{style}];")
    return "\n".join([*lines, "}\n"])


def _format_vertex_attributes(vertex: Vertex, highlight: Highlight) -> str:
    parts = (vertex.kind, vertex.full_name, vertex.state, highlight.note)
    label = "\\n".join(sanitize_line(part).translate(_LABEL_ESCAPES) for part in parts if part)
    outline = ', style="rounded,dashed"' if vertex.state and not highlight.colour else ""
    fill = f', color="{highlight.colour}", fillcolor="{highlight.colour}26"' if highlight.colour else ""
    return f'label="{label}"{outline}{fill}'
