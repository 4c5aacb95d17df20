"""The sliding window and its conflicts, driven with seeded fleets, durations and failures."""

import heapq
import random
from collections import Counter

import pytest

from plugins.module_utils._cycle import schedule
from plugins.module_utils._cycle.canaries import CanaryMonitor
from plugins.module_utils._cycle.conflicts import Allowance
from plugins.module_utils._cycle.window import Constraints, Window, estimate_seconds
from tests.lab.api import merge_recursively
from tests.unit.plan_samples import build_node, build_pod

CONTROL_PLANE_LABEL = "node-role.kubernetes.io/control-plane"
SEED_RANGES = [range(start, start + 100) for start in range(0, 400, 100)]


class Fleet:
    """Nodes in racks, with databases whose members are pinned to them."""

    def __init__(self, seed):
        rng = random.Random(seed)
        self.limit, self.canary_count = rng.randint(1, 6), rng.choice([0, 0, 1, 3])
        racks = "abc"[: rng.randint(1, 3)]
        self.labels = {f"worker-{number}": {"rack": rng.choice(racks)} for number in range(rng.randint(3, 25))}
        self.labels |= {f"plane-{number}": {CONTROL_PLANE_LABEL: ""} for number in range(rng.choice([0, 3]))}
        self.nodes = {name: build_node(name, labels=labels) for name, labels in self.labels.items()}
        self.durations = {name: rng.expovariate(1 / 60) for name in self.nodes}
        self.databases = [
            Allowance(f"db-{number}", rng.randint(1, 2), dict.fromkeys(rng.sample(sorted(self.nodes), 3), 1))
            for number in range(rng.randint(0, 4))
        ]
        groups = schedule.assign_groups(self.nodes, list(self.nodes), "rack")
        self.constraints = Constraints(self.limit, groups).with_allowances(self.databases)
        self.batches = schedule.build_batches(
            self.nodes,
            list(self.nodes),
            self.limit,
            constraints=self.constraints,
            topology_key="rack",
            canary_slots=self.canary_count,
        )

    def build_window(self, queue):
        return Window(self.constraints, list(queue), canary_count=self.canary_count)

    def assert_safe(self, nodes):
        assert len(nodes) <= self.limit
        assert len({str(self.labels[name]) for name in nodes}) == 1, "two failure domains are out"
        assert len(nodes) == 1 or CONTROL_PLANE_LABEL not in self.labels[nodes[0]]
        for database in self.databases:
            assert sum(name in database.pod_counts for name in nodes) <= database.max_pods

    def run_window(self, window):
        """Make the calls of the coordinator's admit and recover steps. Return the seconds and the start order."""
        now, end_times, started = 0, [], []
        while window.queue or end_times:
            if window.queue and not window.check_start(batch := window.queue[0]):
                window.start_nodes(batch)
                started += batch
                heapq.heappush(end_times, (now + self.durations[batch[0]], batch[0]))
                self.assert_safe([name for _time, name in end_times])
                assert len(started) <= self.canary_count or len(started) - len(end_times) >= self.canary_count
            else:
                now, name = heapq.heappop(end_times)
                window.remove_node(name, is_complete=True)
        return now, started


@pytest.mark.parametrize("seeds", SEED_RANGES, ids=str)
def test_batches_hold_each_node_once_and_no_conflict(seeds):
    for fleet in map(Fleet, seeds):
        assert Counter(name for batch in fleet.batches for name in batch) == Counter(list(fleet.nodes))
        for batch in fleet.batches:
            fleet.assert_safe(batch)


@pytest.mark.parametrize("seeds", SEED_RANGES, ids=str)
def test_window_is_safe_and_never_slower_than_batches(seeds):
    for seed in seeds:
        fleet = Fleet(seed)
        queue = schedule.split_batches(fleet.nodes, fleet.batches, fleet.constraints)
        estimate = estimate_seconds(fleet.build_window(queue), fleet.durations, {}, slides=True)
        seconds, started = fleet.run_window(fleet.build_window(queue))
        batch_seconds = sum(max(fleet.durations[name] for name in batch) for batch in fleet.batches)
        assert sorted(started) == sorted(fleet.nodes), seed
        assert seconds <= batch_seconds + 1e-6 and seconds == pytest.approx(estimate), seed


def test_estimate_uses_the_median_for_unknown_nodes_and_subtracts_elapsed_time():
    window = Window(Constraints(2), [["c"], ["d"]], in_progress=["a", "b"])
    assert estimate_seconds(window, {"a": 90, "b": 10, "c": 20}, {"a": 30, "b": 5}, slides=True) == 60
    assert estimate_seconds(window, {"a": 90, "b": 10, "c": 20}, {"a": 30, "b": 5}, slides=False) == 100
    assert estimate_seconds(window, {}, {}, slides=True) is None


NODE = merge_recursively(build_node("node-1"), {"status": {"nodeInfo": {"bootID": "first"}}})
NOT_READY = {"status": {"conditions": [{"type": "Ready", "status": "False"}]}}


@pytest.mark.parametrize(
    ("node_change", "pod_change", "expected_text"),
    [
        ({}, {}, ""),
        (NOT_READY, {}, "node-1 is not Ready"),
        ({"status": {"nodeInfo": {"bootID": "second"}}}, {}, "node-1 has rebooted again"),
        ({}, NOT_READY, "pod shop/agent on node-1 is no longer Ready"),
        ({}, {"status": {"containerStatuses": [{"restartCount": 1}]}}, "pod shop/agent on node-1 has restarted"),
        ({}, {**NOT_READY, "metadata": {"deletionTimestamp": "2027-01-01T00:00:00Z"}}, ""),
    ],
)
def test_canary_monitor_reports_what_changed_since_the_soak_began(node_change, pod_change, expected_text):
    monitor, pod = CanaryMonitor("node-1"), build_pod("agent", "node-1")
    assert monitor.check_health(NODE, [pod]) == ""
    problem = monitor.check_health(merge_recursively(NODE, node_change), [merge_recursively(pod, pod_change)])
    assert problem == expected_text
