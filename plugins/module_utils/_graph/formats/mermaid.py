"""Formats a graph as a Mermaid flowchart."""

from __future__ import annotations

import re

from ..._text import sanitize_line
from ..errors import GraphTooLargeError
from ..model import OWNED_BY, Graph

# Mermaid's defaults for maxEdges and maxTextSize. A diagram cannot override them.
_MAX_EDGES = 500
_MAX_CHARACTERS = 50_000
_SPECIAL_CHARACTER = re.compile(r"[^A-Za-z0-9 ./-]")


def to_mermaid(graph: Graph) -> str:
    identifiers = {uid: f"v{index}" for index, uid in enumerate(graph.vertices)}
    lines = ["flowchart RL"]
    for uid, vertex in graph.vertices.items():
        label = "<br>".join(_escape_label(part) for part in (vertex.kind, vertex.full_name, vertex.state) if part)
        lines.append(f'  {identifiers[uid]}["{label}"]')
    for source, target, relation in graph.edges:
        arrow = "-->" if relation == OWNED_BY else f"-.->|{relation}|"
        lines.append(f"  {identifiers[source]} {arrow} {identifiers[target]}")
    text = "\n".join(lines) + "\n"
    if len(graph.edges) > _MAX_EDGES or len(text) > _MAX_CHARACTERS:
        raise GraphTooLargeError(
            f"A flowchart of {len(graph.vertices)} objects and {len(graph.edges)} edges is too large for Mermaid, "
            f"which draws up to {_MAX_EDGES} edges and {_MAX_CHARACTERS} characters."
        )
    return text


def _escape_label(text: str) -> str:
    return _SPECIAL_CHARACTER.sub(lambda match: f"#{ord(match[0])};", sanitize_line(text))
