"""Formatting that the HTML report and the terminal summary share."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

from ...module_utils._clock import parse_timestamp
from ...module_utils._text import format_count

if TYPE_CHECKING:
    from ...module_utils._objects import Obj
    from .record import RunRecord


def format_status(status: str) -> str:
    """Return the label for a node's `status` or a workload's outcome. report.json keeps the stored value."""
    return "rolled back" if status == "undone" else status


def compute_run_seconds(run: RunRecord) -> float:
    return round(parse_timestamp(run.ended) - parse_timestamp(run.started), 3)


def format_duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    if seconds < 59.95:
        return f"{max(seconds, 0.1):.1f} s".replace(".0 ", " ") if seconds > 0 else "0 s"
    minutes, remainder = divmod(round(seconds), 60)
    parts = (f"{minutes // 60} h", f"{minutes % 60} min") if minutes >= 60 else (f"{minutes} min", f"{remainder} s")
    return " ".join(part for part in parts if not part.startswith("0"))


def format_outage(workload: Obj) -> str:
    seconds = format_duration(workload.get("unready_seconds"))
    return f"{seconds} and counting" if workload.get("still_unready") else seconds


def has_outage(workload: Obj) -> bool:
    return bool(workload.get("outage_count") or workload.get("unready_seconds") or workload.get("still_unready"))


def format_service_outages(services: list[Obj]) -> list[str]:
    """Return a sentence for each of `services` that had an outage, starting with the open and the longest ones."""
    rows = sorted(filter(has_outage, services), key=lambda row: (not row["still_unready"], -row["unready_seconds"]))
    return [
        f"Service {row['service']} had no ready endpoint for {format_outage(row)}, "
        f"in {format_count(row['outage_count'], 'outage')}."
        for row in rows
    ]


def sort_problems_first(workloads: list[Obj]) -> list[Obj]:
    return sorted(workloads, key=lambda row: (row["outcome"] in ("moved", "evicted"), not has_outage(row)))


def format_headline(run: RunRecord) -> str:
    nodes = run.nodes[0]["name"] if len(run.nodes) == 1 else format_count(len(run.nodes), "node")
    subject = f" of {nodes}" if run.nodes else ""
    noun = {"restored": "Restore", "maintained": "Maintenance"}.get(run.state, "Drain")
    if run.outcome in ("refused", "failed", "planned", "paused"):
        return f"{noun}{subject} {run.outcome}"
    statuses = Counter(node["status"] for node in run.nodes)
    if statuses["left cordoned"] == len(run.nodes) > 0:
        return f"{nodes} left cordoned"
    exceptions = "".join(
        f", {statuses[status]} {status}" for status in ("not needed", "gone", "left cordoned") if statuses[status]
    )
    done_count = len(run.nodes) - sum(statuses[status] for status in ("not needed", "gone", "left cordoned"))
    return f"{run.outcome.capitalize()} {format_count(done_count, 'node') if exceptions else nodes}{exceptions}"
