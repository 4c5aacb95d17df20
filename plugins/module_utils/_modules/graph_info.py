"""The graph_info module: returns the ownership graph of a cluster, with the objects that pods depend on."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from .._errors import MaintenanceError
from .._graph.errors import GraphTooLargeError
from .._graph.formats.data import to_data
from .._graph.formats.dot import to_dot
from .._graph.formats.mermaid import to_mermaid
from .._graph.formats.svg import MAX_VERTICES, to_svg
from .._graph.formats.tree import to_tree
from .._graph.model import RELATIONS, Graph
from .._graph.readers.graph_reader import GraphReader
from .._graph.readers.scopes import (
    read_cluster_graph,
    read_namespace_graph,
    read_node_graph,
    read_object_graph,
    read_uid_graph,
)
from .._kube.discovery import Discovery, discover_resources
from .._memory import disable_gc
from .._output import build_result
from .module import Module, connect

if TYPE_CHECKING:
    from collections.abc import Callable

    from .._context import Context
    from .._objects import Obj

_FORMAT_BY_SUFFIX = {
    ".dot": "dot",
    ".gv": "dot",
    ".mmd": "mermaid",
    ".mermaid": "mermaid",
    ".json": "json",
    ".svg": "svg",
    ".txt": "tree",
}
_FORMATTERS: dict[str, Callable[[Graph], str]] = {"dot": to_dot, "mermaid": to_mermaid, "svg": to_svg}
_SCOPE_OPTIONS = ("namespace", "node", "uid", "kind", "name")

OPTIONS: Obj = {
    **{option: {"type": "str"} for option in (*_SCOPE_OPTIONS, "api_version")},
    "relations": {"type": "list", "elements": "str", "choices": list(RELATIONS), "default": list(RELATIONS)},
    "exclude_kinds": {"type": "list", "elements": "str", "default": []},
    "format": {"type": "str", "choices": ["dot", "mermaid", "json", "svg", "tree"]},
    "dest": {"type": "path"},
}


def run(params: Obj, context: Context) -> Obj:
    dest = params["dest"]
    output_format = params["format"] or (_infer_format(dest) if dest else "json")
    client = connect(params, context)
    discovery = discover_resources(client)
    excluded = [discovery.resolve(kind) for kind in params["exclude_kinds"] or ()]
    relations = RELATIONS if params["relations"] is None else params["relations"]
    reader = GraphReader(client, discovery, relations, ((resource.group, resource.kind) for resource in excluded))
    with disable_gc():
        try:
            graph = _read_graph(reader, discovery, params, has_size_limit=output_format in ("svg", "mermaid"))
            content = _FORMATTERS[output_format](graph) if output_format in _FORMATTERS else None
        except GraphTooLargeError as error:
            raise MaintenanceError(
                f"{error} Narrow it with namespace, node, kind and name, or exclude_kinds, or write DOT or JSON."
            ) from None
        details = {**to_data(graph), "tree": to_tree(graph)}
        if output_format == "tree":
            content = details["tree"] + "\n"
        if content is not None and not dest:
            details["content"] = content
        summary = {"vertex_count": len(graph.vertices), "edge_count": len(graph.edges), "gaps": reader.gaps}
        return build_result(details, summary, dest, context.check_mode, content)


def _infer_format(dest: str) -> str:
    if (suffix := Path(dest).suffix.lower()) not in _FORMAT_BY_SUFFIX:
        raise MaintenanceError(
            f"Cannot infer the format of dest={dest}. Set format, or use one of these suffixes: "
            f"{', '.join(_FORMAT_BY_SUFFIX)}."
        )
    return _FORMAT_BY_SUFFIX[suffix]


def _read_graph(reader: GraphReader, discovery: Discovery, params: Obj, *, has_size_limit: bool) -> Graph:
    namespace, node, uid, kind, name = ((params[option] or "").strip() for option in _SCOPE_OPTIONS)
    if bool(kind) != bool(name):
        raise MaintenanceError(f"kind and name must both be set and not be empty; got kind={kind!r}, name={name!r}.")
    if kind:
        resource = discovery.resolve(kind, params["api_version"])
        return read_object_graph(reader, (resource.group, resource.kind), namespace, name)
    if uid:
        return read_uid_graph(reader, uid, namespace)
    if node:
        return read_node_graph(reader, node, namespace)
    # In these scopes every listed object becomes a vertex, so the size limit can be enforced while listing.
    reader.max_objects = MAX_VERTICES if has_size_limit else None
    return read_namespace_graph(reader, namespace) if namespace else read_cluster_graph(reader)


MODULE = Module(OPTIONS, run, {"mutually_exclusive": [("node", "uid", "kind")]})
