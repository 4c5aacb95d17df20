"""The maintenance_info module."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .._cycle.status import build_status
from .._inputs import parse_names
from .._kube import access
from .._kube.resources import LEASES, NODES
from .._output import build_result
from .._read.nodes import read_nodes, select_nodes
from .._state.lease_lock import LEASE_NAME
from .module import Module, connect
from .options import LOCK_OPTIONS, TARGET_OPTIONS

if TYPE_CHECKING:
    from .._context import Context
    from .._kube.client import Client
    from .._objects import Obj


def read_status(client: Client, params: Obj) -> Obj:
    namespace = params["lock_namespace"].strip()
    with access.explain_forbidden(
        client, [access.Permission("list", NODES), access.Permission("get", LEASES, namespace, name=LEASE_NAME)]
    ):
        lease, nodes = client.find(LEASES, LEASE_NAME, namespace), read_nodes(client)
        node_names = select_nodes(
            client, nodes, parse_names(params["nodes"]), (params["selector"] or "").strip()
        ) or list(nodes)
    return build_status(lease, nodes, node_names, client.get_cluster_time())


def run(params: Obj, context: Context) -> Obj:
    status = read_status(connect(params, context), params)
    return build_result({"nodes": status.pop("nodes")}, status, None, context.check_mode)


MODULE = Module({**TARGET_OPTIONS, **LOCK_OPTIONS}, run)
