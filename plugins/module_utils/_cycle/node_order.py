"""Orders the nodes of a selector so that each pod is disrupted as few times as possible."""

from __future__ import annotations

import math
from collections import defaultdict
from enum import IntEnum
from typing import TYPE_CHECKING

from .._clock import parse_timestamp
from .._state.records import NodeRecord, decode_record

if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping, Sequence

    from .._objects import Obj
    from .._plan.decision import Decision


class RepeatCost(IntEnum):
    """The cost of disrupting a pod twice, as happens if it leaves its node before any node is finished."""

    NONE = 0
    STATELESS_MOVE = 1
    PINNED_OUTAGE = 2  # It cannot repeat, but the first node should show whether the tasks work without an outage.
    STATEFUL_MOVE = 3
    OUTAGE = 4
    LEADER_CHANGE = 5


def get_repeat_cost(decision: Decision) -> RepeatCost:
    if decision.is_leader:
        return RepeatCost.LEADER_CHANGE
    if not decision.moves:
        return RepeatCost.PINNED_OUTAGE if decision.outage else RepeatCost.NONE
    if decision.outage:
        return RepeatCost.OUTAGE
    return RepeatCost.STATEFUL_MOVE if decision.workload.kind == "StatefulSet" else RepeatCost.STATELESS_MOVE


def sort_by_disruption(
    nodes: Mapping[str, Obj], names: Sequence[str], decisions: Iterable[Decision], max_duration: float
) -> list[str]:
    """Sort `names` by their highest RepeatCost. Equal nodes keep their order.

    With a finite `max_duration`, the nodes that earlier runs did not reach go first, so that none is starved.
    """
    costs: dict[str, RepeatCost] = defaultdict(lambda: RepeatCost.NONE)
    for decision in decisions:
        costs[decision.node] = max(costs[decision.node], get_repeat_cost(decision))
    run_times = _estimate_run_times(nodes, names, max_duration) if math.isfinite(max_duration) else {}
    return sorted(names, key=lambda name: (run_times.get(name, -math.inf), costs[name]))


def _estimate_run_times(nodes: Mapping[str, Obj], names: Iterable[str], max_duration: float) -> dict[str, float]:
    """Return when the run that last maintained each node began. One run starts its nodes within `max_duration`."""
    start_times = {
        name: parse_timestamp(record.maintained_at) - (record.duration_seconds or 0)
        for name in names
        if name in nodes and (record := decode_record(NodeRecord, nodes[name])) and record.maintained_at
    }
    run_times, run_time = {}, -math.inf
    for name in sorted(start_times, key=start_times.__getitem__):
        if start_times[name] - run_time > max_duration:
            run_time = start_times[name]
        run_times[name] = run_time
    return run_times
