"""Formats a graph as an indented tree of owners and dependents."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..._text import sanitize_line
from ..model import OWNED_BY, RUNS_ON, Graph, Highlight, Vertex, abbreviate_kind
from ..traversal import map_dependents, map_owners

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Mapping

_MAX_INDENT = 120


def to_tree(graph: Graph, highlights: Mapping[str, Highlight] | None = None, first_roots: Iterable[str] = ()) -> str:
    """Format each object once, under its first owner and followed by its other relations.

    The trees of `first_roots` come first.
    """
    highlights = highlights or {}
    dependents, owners, related_titles = map_dependents(graph), map_owners(graph), _map_related_titles(graph)
    referenced_uids = {edge.target for edge in graph.edges if edge.relation != OWNED_BY}
    roots = [
        uid
        for uid in (*first_roots, *graph.vertices)
        if uid not in owners and (uid in dependents or uid in related_titles or uid not in referenced_uids)
    ]
    visited: set[str] = set()

    def iter_tree_lines(root: str) -> Iterator[str]:
        pending = [(root, "", "", "")]
        while pending:
            uid, branch, indent, namespace = pending.pop()
            vertex = graph.vertices[uid]
            if uid in visited:
                yield f"{branch}{_format_title(vertex, namespace)}  (see above)"
                continue
            visited.add(uid)
            note = f"[{sanitize_line(highlights[uid].note)}]" if uid in highlights else ""
            yield branch + "  ".join(
                filter(None, (_format_title(vertex, namespace), note, ", ".join(related_titles.get(uid, ()))))
            )
            indent = indent[:_MAX_INDENT]
            children = sorted(dependents.get(uid, ()), key=lambda child: graph.vertices[child][:4], reverse=True)
            for index, child in enumerate(children):
                connector, child_indent = ("├─ ", "│  ") if index else ("└─ ", "   ")
                pending.append((child, indent + connector, indent + child_indent, vertex.namespace))

    # An ownership cycle has no root, so every owner that is still unvisited also starts a tree.
    return "\n".join(line for root in (*roots, *dependents) if root not in visited for line in iter_tree_lines(root))


def _format_title(vertex: Vertex, namespace: str) -> str:
    name = vertex.name if vertex.namespace == namespace else vertex.full_name
    state = f" ({vertex.state})" if vertex.state else ""
    return sanitize_line(f"{abbreviate_kind(vertex.kind)} {name}{state}")


def _map_related_titles(graph: Graph) -> dict[str, list[str]]:
    """Map each UID to the titles of its edges' targets, except owners. A pod's node comes first."""
    titles_by_uid: dict[str, list[str]] = {}
    for source, target, relation in graph.edges:
        if relation != OWNED_BY:
            title = _format_title(graph.vertices[target], graph.vertices[source].namespace)
            titles_by_uid.setdefault(source, []).append(
                f"on {title.removeprefix('Node ')}" if relation == RUNS_ON else title
            )
    return {uid: sorted(titles, key=lambda title: (title[:3] != "on ", title)) for uid, titles in titles_by_uid.items()}
