"""The drain_plan_info module."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .._cycle import schedule
from .._inputs import parse_node_count
from .._kube import access
from .._output import build_result
from .._plan.output import plan_text
from .._read.field_managers import add_blame
from .._read.nodes import read_nodes, select_nodes
from .._read.snapshot_reader import SnapshotReader
from .module import Module, connect
from .options import PLAN_OPTIONS, parse_policy, parse_targets

if TYPE_CHECKING:
    from .._context import Context
    from .._objects import Obj


def run(params: Obj, context: Context) -> Obj:
    (node_names, selector), policy = parse_targets(params), parse_policy(params)
    client = connect(params, context)
    with access.explain_forbidden(client, access.PLAN_PERMISSIONS):
        nodes = read_nodes(client)
        targets = select_nodes(client, nodes, node_names, selector)
        batches = schedule.build_batches(
            nodes, targets, parse_node_count("max_unavailable", params["max_unavailable"], len(nodes))
        )
        reader = SnapshotReader(client, policy, targets)
        decisions = add_blame(client, reader.plan(reader.read(nodes), batches, returning=set(targets)))
    if context.check_mode:
        context.print_progress(plan_text.format_plan_table(decisions))
    blocked_nodes = sorted({decision.node for decision in decisions if decision.refuses})
    summary = {
        "nodes": targets,
        "drainable": not blocked_nodes,
        "blocked_nodes": blocked_nodes,
        "verdicts": plan_text.count_verdicts(decisions),
    }
    details = {"plan": [decision.to_row() for decision in decisions], "text": plan_text.format_plan_table(decisions)}
    return build_result(details, summary, params["dest"], context.check_mode)


MODULE = Module({**PLAN_OPTIONS, "dest": {"type": "path"}}, run)
