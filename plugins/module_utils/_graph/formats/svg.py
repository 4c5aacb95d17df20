"""Renders a graph as SVG with the Graphviz library that pygraphviz's wheel includes."""

from __future__ import annotations

import os
from contextlib import contextmanager
from typing import TYPE_CHECKING

from ..errors import GraphTooLargeError, RenderError
from ..model import RUNS_ON, Graph, Highlight
from .dot import to_dot

if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping

MAX_VERTICES = 1000
MAX_EDGES = 2000
# Limit the layout iterations, so that a dense graph renders quickly.
_LAYOUT_LIMITS = {"mclimit": "0.3", "nslimit": "2", "nslimit1": "2"}


def to_svg(graph: Graph, highlights: Mapping[str, Highlight] | None = None) -> str:
    if len(graph.vertices) > MAX_VERTICES or len(graph.edges) > MAX_EDGES:
        raise GraphTooLargeError(
            f"A graph of {len(graph.vertices)} objects and {len(graph.edges)} edges is too large for SVG; "
            f"the limits are {MAX_VERTICES} objects and {MAX_EDGES} edges."
        )
    try:
        import pygraphviz
    except ImportError as error:
        raise RenderError(f"SVG output needs pygraphviz 2 or later: pip install pygraphviz ({error}).") from None
    # AGraph(string=...) would parse a name that ends in "charset=" as the encoding of the DOT text.
    graphviz_graph = pygraphviz.AGraph().from_string(to_dot(*_replace_nodes_with_notes(graph, highlights or {})))
    graphviz_graph.graph_attr.update(_LAYOUT_LIMITS)
    try:
        with _suppress_stderr():
            return str(graphviz_graph.draw(format="svg", prog="dot").decode())
    except (OSError, ValueError) as error:
        raise RenderError(f"Graphviz could not render the graph: {error}") from None


@contextmanager
def _suppress_stderr() -> Iterator[None]:
    """Discard stderr. The wheel's Fontconfig prints a warning from C for each system setting that it does not know."""
    original_descriptor = os.dup(2)
    try:
        with open(os.devnull, "wb") as null_device:
            os.dup2(null_device.fileno(), 2)
        yield
    finally:
        os.dup2(original_descriptor, 2)
        os.close(original_descriptor)


def _replace_nodes_with_notes(graph: Graph, highlights: Mapping[str, Highlight]) -> tuple[Graph, dict[str, Highlight]]:
    """Replace runs_on edges with a note on each pod, because edges to shared nodes would cross the whole image."""
    notes, edges, nodes = dict(highlights), [], set()
    for edge in graph.edges:
        if edge.relation != RUNS_ON:
            edges.append(edge)
            continue
        nodes.add(edge.target)
        node, highlight = graph.vertices[edge.target], notes.get(edge.source, Highlight(""))
        parts = (f"on {node.name}", node.state and f"node {node.state}", highlight.note)
        notes[edge.source] = highlight._replace(note=", ".join(filter(None, parts)))
    nodes -= {uid for edge in edges for uid in (edge.source, edge.target)}
    return Graph({uid: vertex for uid, vertex in graph.vertices.items() if uid not in nodes}, edges), notes
