"""Converts a run's events into bars on a time axis."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING

from ...module_utils._clock import format_timestamp, parse_timestamp
from .formatting import format_duration
from .graphs import WorkloadKey, get_workload_key

if TYPE_CHECKING:
    from ...module_utils._objects import Obj
    from .record import RunRecord

PHASES = {
    "tainted": "tainted",
    "cordoned": "cordoned",
    "empty": "drained",
    "tasks": "tasks",
    "reboot": "reboot",
    "surge": "new pod starting",
    "waiting": "waiting to evict",
    "stopping": "old pod stopping",
    "deregistered": "old pod removed from its Services",
    "outage": "no Ready pod",
    "service-outage": "no ready endpoint",
    "ready": "new pod Ready",
    "evicted": "evicted",
    "gone": "old pod deleted",
    "failure": "failed, disrupted or rolled back",
}
_NODE_PHASE_AFTER = {
    "fenced": "tainted",
    "cordoned": "cordoned",
    "drained": "empty",
    "tasks_started": "tasks",
    "tasks_done": "empty",
    "rebooted": "reboot",
    "node_ready": "empty",
    "restored": "",
    "left_cordoned": "",
    "undone": "",
    "node_done": "",
    "rebalance_done": "",
}
# For each workload phase, the event types that start it and those that end it. Later phases are drawn on top.
_WORKLOAD_PHASES = {
    "waiting": (("eviction_waiting",), ("withdrawn", "evicted", "pod_stopping", "pod_gone", "undone")),
    "surge": (("surge_started",), ("surge_ready", "surge_failed", "undone")),
    "deregistered": (("withdrawn",), ("evicted", "pod_stopping", "eviction_waiting", "undone")),
    "stopping": (("evicted", "pod_stopping"), ("pod_gone",)),
    "outage": (("outage_started",), ("outage_ended",)),
    "service-outage": (("service_down",), ("service_up",)),
}
_PER_POD_PHASES = ("waiting", "deregistered", "stopping")
_MARKER_BY_EVENT_TYPE = {"surge_ready": "ready", "evicted": "evicted", "pod_gone": "gone"}
_MARKER_BY_EVENT_TYPE |= dict.fromkeys(("surge_failed", "undone", "disruption", "failed"), "failure")
_TICK_INTERVALS_SECONDS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 86400)
_MAX_TICKS = 9

TimedEvent = tuple[float, "Obj"]  # seconds since the run began, and the event


@dataclass(frozen=True)
class Span:
    """A phase from `start` to `end`, in seconds since the run began. For a marker the two are equal."""

    phase: str
    start: float
    end: float
    detail: str = ""


@dataclass(frozen=True)
class Lane:
    """The row of one node, workload or Service."""

    label: str
    kind: str
    bars: list[Span]
    markers: list[Span]


@dataclass(frozen=True)
class Chart:
    """Lanes on one time axis."""

    title: str
    start: float
    end: float
    lanes: list[Lane]

    def to_percent(self, seconds: float) -> float:
        return round(100 * min(max((seconds - self.start) / max(self.end - self.start, 0.001), 0), 1), 2)

    @property
    def ticks(self) -> list[float]:
        interval = next(
            (interval for interval in _TICK_INTERVALS_SECONDS if (self.end - self.start) / interval <= _MAX_TICKS),
            86400,
        )
        numbers = range(int(self.start / interval), int(self.end / interval) + 1)
        return [number * interval for number in numbers if number * interval >= self.start]

    @property
    def phases(self) -> set[str]:
        return {span.phase for lane in self.lanes for span in (*lane.bars, *lane.markers) if span.start <= self.end}


@dataclass(frozen=True)
class Timeline:
    """A run's charts. Each node has a separate axis, because a long reboot would make short pod moves invisible."""

    start_time: float  # In seconds since the epoch.
    failures: list[Span]
    overview: Chart | None
    nodes: list[Chart]

    def format_time(self, seconds: float) -> str:
        return format_timestamp(self.start_time + seconds)[11:19]


def build_timeline(run: RunRecord) -> Timeline:
    start_time = parse_timestamp(run.started)
    events = sorted(
        ((parse_timestamp(event["time"]) - start_time, event) for event in run.events),
        key=lambda timed_event: timed_event[0],
    )
    end = max([parse_timestamp(run.ended) - start_time, *(seconds for seconds, _event in events)])
    events_by_node, workload_events_by_node = _group_events(events, run.plan)
    node_lanes, charts = [], []
    for node in dict.fromkeys([*(node["name"] for node in run.nodes), *events_by_node, *workload_events_by_node]):
        node_events = events_by_node.get(node, [])
        node_lane = Lane(node, "Node", _build_node_bars(node_events, end), _build_markers(node_events))
        lanes = [
            Lane(name, kind, _build_workload_bars(timed_events, end), _build_markers(timed_events))
            for (kind, name), timed_events in sorted(
                workload_events_by_node.get(node, {}).items(), key=lambda lane: lane[0][::-1]
            )
        ]
        lanes = [lane for lane in lanes if lane.bars or lane.markers]
        if node_lane.bars or lanes or any(event["type"] == "failed" for _seconds, event in node_events):
            node_lanes.append(node_lane)
        if lanes:
            times = [time for lane in lanes for span in (*lane.bars, *lane.markers) for time in (span.start, span.end)]
            times += [
                seconds
                for seconds, event in node_events
                if event["type"] in ("fenced", "cordoned", "drained")
                or (event["type"] == "failed" and run.state != "maintained")
            ]
            margin = max((max(times) - min(times)) * 0.03, 0.05)
            charts.append(Chart(node, max(min(times) - margin, 0), max(times) + margin, [node_lane, *lanes]))
    has_maintenance_phases = any(bar.phase in ("tasks", "reboot") for lane in node_lanes for bar in lane.bars)
    outage_lanes = _build_outage_lanes(events, end)
    # A node's chart has no lanes for Services.
    has_service_outage = any(lane.kind == "Service" for lane in outage_lanes)
    needs_overview = len(node_lanes) != len(charts) or len(charts) > 1 or has_maintenance_phases or has_service_outage
    failures = _build_markers([(seconds, event) for seconds, event in events if event["type"] == "failed"])
    return Timeline(
        start_time, failures, Chart("", 0, end, [*node_lanes, *outage_lanes]) if needs_overview else None, charts
    )


def _build_outage_lanes(events: list[TimedEvent], end: float) -> list[Lane]:
    """Return a lane for each workload and Service that had an outage, in the order in which the outages began."""
    outage_events: dict[WorkloadKey, list[TimedEvent]] = defaultdict(list)
    for seconds, event in events:
        if event["type"] in ("outage_started", "outage_ended") and event.get("workload"):
            outage_events[get_workload_key(event)].append((seconds, event))
        elif event["type"] in ("service_down", "service_up") and event.get("service"):
            outage_events["Service", event["service"]].append((seconds, event))
    return [
        Lane(name, kind, bars, [])
        for (kind, name), lane_events in outage_events.items()
        if (bars := _build_workload_bars(lane_events, end))
    ]


def _group_events(
    events: list[TimedEvent], plan: list[Obj]
) -> tuple[dict[str, list[TimedEvent]], dict[str, dict[WorkloadKey, list[TimedEvent]]]]:
    events_by_node: dict[str, list[TimedEvent]] = defaultdict(list)
    workload_events_by_node: dict[str, dict[WorkloadKey, list[TimedEvent]]] = defaultdict(lambda: defaultdict(list))
    last_node = {get_workload_key(row): row["node"] for row in reversed(plan)}
    suffix = ""  # Rebalancing gets its own charts, or a node's axis would span the rest of the run.
    for seconds, event in events:
        suffix = " (rebalance)" if event["type"] == "rebalance_started" else suffix
        if event.get("workload"):
            key = get_workload_key(event)
            last_node[key] = event.get("node") or last_node.get(key, "")
            workload_events_by_node[last_node[key] + suffix][key].append((seconds, event))
        elif event.get("node"):
            events_by_node[event["node"] + suffix].append((seconds, event))
    return events_by_node, workload_events_by_node


def _build_node_bars(events: list[TimedEvent], end: float) -> list[Span]:
    transitions = [(seconds, event["type"]) for seconds, event in events if event["type"] in _NODE_PHASE_AFTER]
    bars: list[Span] = []
    for (start, event_type), (stop, next_type) in pairwise([*transitions, (end, "")]):
        # The `rebooted` event marks the end of a reboot; no event marks its start.
        phase = "reboot" if next_type == "rebooted" and event_type != "tasks_started" else _NODE_PHASE_AFTER[event_type]
        since = bars.pop().start if bars and (bars[-1].phase, bars[-1].end) == (phase, start) else start
        if phase:
            bars.append(Span(phase, since, stop, format_duration(stop - since)))
    return bars


def _build_workload_bars(events: list[TimedEvent], end: float) -> list[Span]:
    bars = []
    for phase, (start_types, end_types) in _WORKLOAD_PHASES.items():
        open_since: dict[str, float] = {}
        for seconds, event in events:
            pod = event.get("pod") or "" if phase in _PER_POD_PHASES else ""
            if event["type"] in start_types:
                open_since.setdefault(pod, seconds)
            elif event["type"] in end_types:
                for closed_pod in [name for name in open_since if not pod or name in (pod, "")]:
                    start = open_since.pop(closed_pod)
                    bars.append(Span(phase, start, seconds, f"{format_duration(seconds - start)} {closed_pod}"))
        bars += [
            Span(phase, start, end, "had not ended when the run stopped watching") for start in open_since.values()
        ]
    return bars


def _build_markers(events: list[TimedEvent]) -> list[Span]:
    return [
        Span(_MARKER_BY_EVENT_TYPE[event["type"]], seconds, seconds, event.get("message", ""))
        for seconds, event in events
        if event["type"] in _MARKER_BY_EVENT_TYPE
    ]
