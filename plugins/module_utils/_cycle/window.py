"""Decides when each node of a cycle may start, and estimates how long the remaining ones will take."""

from __future__ import annotations

import heapq
import statistics
from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from .._text import format_truncated_list

if TYPE_CHECKING:
    from collections.abc import Collection, Iterable, Mapping, Sequence

    from .conflicts import Allowance

RESUMED_GROUP = "resumed"  # These nodes are out of service already, and may need each other to recover.


@dataclass(frozen=True)
class Constraints:
    """Which nodes may be out of service together."""

    max_nodes: int = 1
    groups: Mapping[str, str] = field(default_factory=dict)  # By node. Only nodes of one group overlap.
    allowances: Mapping[str, Sequence[Allowance]] = field(default_factory=dict)  # By node.

    def with_allowances(self, allowances: Iterable[Allowance]) -> Constraints:
        by_node = defaultdict(list, {node: list(existing) for node, existing in self.allowances.items()})
        for allowance in allowances:
            for node in allowance.pod_counts:
                by_node[node].append(allowance)
        return replace(self, allowances=dict(by_node))

    def check_overlap(self, node: str, others: Collection[str]) -> str:
        """Return why `node` may not be out of service together with `others`, or "" if it may."""
        if all(self.groups.get(name) == RESUMED_GROUP for name in (node, *others)):
            return ""
        if len(others) >= self.max_nodes:
            return "a free slot"
        if any(self.groups.get(other) != self.groups.get(node) for other in others):
            return f"{format_truncated_list(others)} to finish"
        for allowance in self.allowances.get(node, ()):
            if allowance.is_exceeded_by([*others, node]):
                sharing_nodes = (other for other in others if other in allowance.pod_counts)
                return f"{format_truncated_list(sharing_nodes)} to finish, because of {allowance.subject}"
        return ""

    def has_shared_allowance(self, node: str, others: Collection[str]) -> bool:
        return any(other in allowance.pod_counts for allowance in self.allowances.get(node, ()) for other in others)


@dataclass
class Window:
    """The nodes in progress and the queue of batches. A sliding window has batches of one node.

    Batches start strictly in order. So no node starts later than it would if each batch waited for the previous one.
    """

    constraints: Constraints = field(default_factory=Constraints)
    queue: list[list[str]] = field(default_factory=list)
    in_progress: list[str] = field(default_factory=list)
    canary_count: int = 0
    completed_count: int = 0  # Includes the nodes that an earlier run of this cycle completed.

    @property
    def canary_slots(self) -> int | None:
        """How many more canaries may start, or None once enough nodes are complete."""
        if self.completed_count >= self.canary_count:
            return None
        return max(self.canary_count - self.completed_count - len(self.in_progress), 0)

    def check_start(self, batch: Sequence[str]) -> str:
        """Return what `batch` has to wait for, or "" if it may start."""
        if self.queue[:1] != [batch]:
            return "the nodes before it"
        if self.canary_slots == 0 and self.constraints.groups.get(batch[0]) != RESUMED_GROUP:
            return "the canaries to finish"
        return self.constraints.check_overlap(batch[0], self.in_progress) if self.in_progress else ""

    def start_nodes(self, nodes: Iterable[str]) -> None:
        """Replace the first batch of the queue by those of its `nodes` that were admitted."""
        del self.queue[0]
        self.in_progress += nodes

    def remove_node(self, node: str, *, is_complete: bool = False) -> None:
        self.completed_count += is_complete
        if node in self.in_progress:
            self.in_progress.remove(node)
        elif [node] in self.queue:
            self.queue.remove([node])


def estimate_seconds(
    window: Window, durations: Mapping[str, float], elapsed: Mapping[str, float], *, slides: bool
) -> float | None:
    """Simulate `window` to its end. Return None if `durations`, by node, is empty.

    A node without a duration gets the median. `elapsed` has the seconds that the nodes in progress have taken so far.
    """
    if not durations:
        return None
    median = statistics.median(durations.values())
    window = replace(window, queue=list(window.queue), in_progress=list(window.in_progress))
    end_times = [(max(durations.get(node, median) - elapsed.get(node, 0), 0), node) for node in window.in_progress]
    heapq.heapify(end_times)
    now = 0.0
    while window.queue or end_times:
        if window.queue and not (end_times and (not slides or window.check_start(window.queue[0]))):
            batch = window.queue[0]
            window.start_nodes(batch)
            for node in batch:
                heapq.heappush(end_times, (now + durations.get(node, median), node))
        else:
            now, node = heapq.heappop(end_times)
            window.remove_node(node, is_complete=True)
    return now
