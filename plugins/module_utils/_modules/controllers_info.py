"""The controllers_info module."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .._inputs import parse_names
from .._kube import access
from .._plan.policy import Policy
from .._read import controllers
from .._read.nodes import read_nodes, select_nodes
from .._read.snapshot_reader import SnapshotReader
from .module import Module, connect
from .options import TARGET_OPTIONS

if TYPE_CHECKING:
    from .._context import Context
    from .._objects import Obj


def run(params: Obj, context: Context) -> Obj:
    client = connect(params, context)
    with access.explain_forbidden(client, access.PLAN_PERMISSIONS):
        nodes = read_nodes(client)
        targets = select_nodes(client, nodes, parse_names(params["nodes"]), params["selector"])
        reader = SnapshotReader(client, Policy(), targets)
        snapshot = reader.read(nodes)
        decisions = reader.plan(snapshot, [[target] for target in targets])
        return controllers.check_controllers(client, snapshot, decisions)


MODULE = Module(TARGET_OPTIONS, run)
