"""Makes the scheduler prefer finished nodes, with a PreferNoSchedule taint on the nodes that are still waiting."""

from __future__ import annotations

import time
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from ...module_utils._cycle.placement import plan_placement
from ...module_utils._errors import MaintenanceError
from ...module_utils._objects import get_name, get_resource_version
from ...module_utils._state import node_patches

if TYPE_CHECKING:
    from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

    from ...module_utils._drain.loop import Scope
    from ...module_utils._kube.client import Client
    from ...module_utils._objects import Obj
    from ...module_utils._plan.decision import Decision
    from .run import Run

_MAX_TAINTED_NODES = 100  # Each costs two writes per batch.
_PLACEMENT_TIMEOUT_SECONDS = 10


@contextmanager
def apply_soft_taints(
    run: Run, scope: Scope, nodes: Mapping[str, Obj], decisions: Sequence[Decision]
) -> Iterator[Callable[[], None] | None]:
    """Taint the waiting nodes. If only surges in `decisions` need that, yield a function that ends it early.

    Concurrent drains share the taints, so each is removed by its last user. The lock of `scope` serializes them.
    """
    client, user_counts = scope.loop.client, run.cycle.soft_taint_users
    placement = plan_placement(scope.live.snapshot, decisions, nodes, set(run.unfinished))
    if placement is None:
        yield None
        return
    waiting = placement.list_nodes_to_avoid(_list_waiting_nodes(run, scope.nodes))
    names = [name for name in waiting[:_MAX_TAINTED_NODES] if name in nodes]

    def remove_taints() -> None:
        user_counts.subtract(names)
        unused_nodes = [nodes[name] for name in names if not user_counts[name]]
        names.clear()
        _patch_nodes(run, client, unused_nodes, node_patches.remove_soft_taint)

    _patch_nodes(run, client, [nodes[name] for name in names], node_patches.add_soft_taint)
    user_counts.update(names)
    try:
        yield None if placement.pod_counts else remove_taints
        # A StatefulSet creates a replacement only after the deletion that ends the drain.
        deadline = time.monotonic() + _PLACEMENT_TIMEOUT_SECONDS
        while names and not placement.is_complete(scope.live.snapshot) and time.monotonic() < deadline:
            scope.wait_for_changes(deadline - time.monotonic())
    finally:
        with suppress(MaintenanceError):  # finalize_run rolls back any remaining taint.
            remove_taints()


def _list_waiting_nodes(run: Run, batch: Collection[str]) -> list[str]:
    """Return the nodes outside `batch` whose drain is still to come, in the order of the queue."""
    batch_indexes = {node: index for index, names in enumerate(list(run.cycle.window.queue)) for node in names}
    in_progress = set(run.cycle.window.in_progress)
    return sorted(
        set(run.pending) - {*batch, *list(run.stages)},
        key=lambda node: (batch_indexes.get(node, -1 if node in in_progress else len(batch_indexes)), node),
    )


def _patch_nodes(run: Run, client: Client, nodes: list[Obj], change: node_patches.NodeChange) -> None:
    """Patch the latest known version of each node, because a stale one could show the change as made already."""
    responses = run.cycle.soft_taint_responses
    latest_nodes = [max(node, responses.get(get_name(node), node), key=get_resource_version) for node in nodes]
    for node in node_patches.patch_nodes(client, latest_nodes, change, must_exist=False):
        responses[get_name(node)] = node
