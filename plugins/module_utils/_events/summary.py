"""Per-workload and per-Service results, derived from the event log."""

from __future__ import annotations

from collections import defaultdict

from .._clock import parse_timestamp
from .._objects import Obj
from .._text import format_table
from .event_log import EventType

_START_TYPES = (
    EventType.SURGE_STARTED,
    EventType.SURGE_READY,
    EventType.SURGE_FAILED,
    EventType.EVICTED,
    EventType.EVICTION_WAITING,
    EventType.ROLLED_BACK,
)
_END_TYPES = (*_START_TYPES, EventType.POD_GONE)
_SERVICE_TYPES = (EventType.SERVICE_TOUCHED, EventType.SERVICE_DOWN, EventType.SERVICE_UP)


def summarize_workloads(events: list[Obj]) -> list[Obj]:
    """Return one row for each pair of workload and draining node in `events`. Rebalancing has separate rows."""
    events_by_group: dict[tuple[str, str, str, bool], list[Obj]] = defaultdict(list)
    is_rebalance = False
    for event in events:
        is_rebalance = is_rebalance or event["type"] == EventType.REBALANCE_STARTED
        if "workload" in event and "node" in event:
            events_by_group[event["workload"], event["kind"], event["node"], is_rebalance].append(event)
    drained_nodes = {event["node"] for event in events if event["type"] == EventType.DRAINED}
    return [
        _build_workload_row(group_events, events[-1]["time"], is_drained=node in drained_nodes and not is_rebalance)
        | {"is_rebalance": is_rebalance}
        for (_workload, _kind, node, is_rebalance), group_events in events_by_group.items()
        if any(event["type"] in _START_TYPES for event in group_events)
    ]


def summarize_services(events: list[Obj]) -> list[Obj]:
    """Return one row for each Service in `events` that the run observed."""
    events_by_service: dict[str, list[Obj]] = defaultdict(list)
    for event in events:
        if event["type"] in _SERVICE_TYPES:
            events_by_service[event["service"]].append(event)
    return [
        {
            "service": name,
            **_measure_downtime(group_events, EventType.SERVICE_DOWN, EventType.SERVICE_UP, events[-1]["time"]),
        }
        for name, group_events in events_by_service.items()
    ]


def _measure_downtime(events: list[Obj], down_type: EventType, up_type: EventType, last_event_time: str) -> Obj:
    """Count and sum the intervals from `down_type` to `up_type`. An open interval ends at `last_event_time`."""
    seconds, down_since, outage_count = 0.0, None, 0
    for event in events:
        if event["type"] == down_type and down_since is None:
            down_since, outage_count = parse_timestamp(event["time"]), outage_count + 1
        elif event["type"] == up_type and down_since is not None:
            seconds, down_since = seconds + max(parse_timestamp(event["time"]) - down_since, 0), None
    seconds += 0 if down_since is None else max(parse_timestamp(last_event_time) - down_since, 0)
    return {"outage_count": outage_count, "unready_seconds": round(seconds, 1), "still_unready": down_since is not None}


def _derive_outcome(group_events: list[Obj], *, is_drained: bool) -> str:
    """Return the outcome of the last attempt in `group_events`; earlier ones may have been rolled back."""
    event_types = [event["type"] for event in group_events]
    start_indexes = [index for index, event_type in enumerate(event_types) if event_type == EventType.SURGE_STARTED]
    last_attempt_types = event_types[start_indexes[-1] :] if start_indexes else event_types
    if EventType.DISRUPTION in event_types:
        return "disrupted"
    outcome_types = [
        event_type
        for event_type in last_attempt_types
        if event_type in (EventType.ROLLED_BACK, EventType.SURGE_FAILED, EventType.EVICTED, EventType.SURGE_READY)
    ]
    if outcome_types and outcome_types[-1] in (EventType.ROLLED_BACK, EventType.SURGE_FAILED):
        return "undone"
    pending_pods = {
        event["pod"] for event in group_events if event["type"] in (EventType.EVICTION_WAITING, EventType.POD_STOPPING)
    }
    deleted_pods = {event["pod"] for event in group_events if event["type"] == EventType.POD_GONE}
    if pending_pods - deleted_pods and not is_drained:
        return "stuck"
    return "moved" if EventType.SURGE_READY in last_attempt_types else "evicted"


def _build_workload_row(group_events: list[Obj], last_event_time: str, *, is_drained: bool) -> Obj:
    def list_times(*event_types: EventType) -> list[float]:
        return [parse_timestamp(event["time"]) for event in group_events if event["type"] in event_types]

    methods = [event["method"] for event in group_events if "method" in event]
    return {
        "workload": group_events[0]["workload"],
        "kind": group_events[0]["kind"],
        "method": next((method for method in reversed(methods) if method != "evict"), "evict"),
        "from": group_events[0]["node"],
        "to": sorted({node for event in group_events for node in event.get("to_node", "").split(",") if node}),
        "seconds": round(max(list_times(*_END_TYPES)) - min(list_times(*_START_TYPES)), 1),
        "outcome": _derive_outcome(group_events, is_drained=is_drained),
        **_measure_downtime(group_events, EventType.OUTAGE_STARTED, EventType.OUTAGE_ENDED, last_event_time),
        "preempted": [event["victim"] for event in group_events if event["type"] == EventType.PREEMPTED],
        "image_changed": any(event["type"] == EventType.IMAGE_CHANGED for event in group_events),
    }


def format_workload_table(rows: list[Obj]) -> str:
    return format_table(
        ("WORKLOAD", "METHOD", "FROM", "TO", "SECONDS", "OUTCOME"),
        (
            (row["workload"], row["method"], row["from"], ",".join(row["to"]) or "-", row["seconds"], row["outcome"])
            for row in rows
        ),
    )
