"""Builds the maintenance status from the Lease and the Nodes."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .._objects import Obj, get_annotations, get_last_write_time, get_nested, is_cordoned
from .._plan.remediations import format_restore_command
from .._secrets import mask_secrets
from .._state.records import ACTIVITY_ANNOTATION, NodeRecord, decode_record, has_incomplete_drain, has_own_cordon
from .._text import format_table, sanitize_line
from .resuming import load_history
from .stages import Progress, Stage

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

_MAX_ROWS = 50


def build_status(lease: Obj | None, nodes: Mapping[str, Obj], shown: Sequence[str], now: float) -> Obj:
    """Return the result of maintenance_info, with a row for each node in `shown`."""
    history, holder = load_history(lease, nodes), get_nested(lease, "spec", "holderIdentity", default="")
    pending = {node for cycle in history.cycles for node in history.list_pending_nodes(cycle)}
    rows = [
        _build_node_row(name, nodes[name], history.progress.get(name), is_pending=name in pending) for name in shown
    ]
    held = [row["name"] for row in rows if row["cordoned_by_us"] or has_incomplete_drain(nodes[row["name"]])]
    latest = max(history.progress.values(), key=lambda progress: progress.at, default=Progress())
    cycle = history.cycles[-1] if history.cycles else None
    if lease and holder and now - get_last_write_time(lease) <= lease["spec"].get("leaseDurationSeconds", 0):
        state, stopped_because = "running", ""
    elif holder:
        state, stopped_because = "unfinished", "it was cancelled or killed"
    elif cycle:
        state, stopped_because = "unfinished", cycle.stopped_because
    else:
        state, stopped_because = "drained" if held else "idle", ""
    status = {
        "state": state,
        "holder": holder or latest.by,
        "since": cycle.started if cycle else get_nested(lease, "spec", "acquireTime", default=latest.at),
        # Earlier releases stored these two unmasked.
        "waiting_for": mask_secrets(get_annotations(lease).get(ACTIVITY_ANNOTATION, "")) if lease and holder else "",
        "stopped_because": mask_secrets(stopped_because),
        "job": latest.job,
        "nodes": rows,
        "restore_command": format_restore_command(held) if held and state != "running" else "",
    }
    status["next"] = _describe_next_step(status, has_cycle=cycle is not None)
    return {**status, "text": _format_status(status)}


def _build_node_row(name: str, node: Obj, progress: Progress | None, *, is_pending: bool) -> Obj:
    record, by, since = decode_record(NodeRecord, node) or NodeRecord(), "", ""
    if progress and progress.is_in_progress:
        stage, by, since = progress.stage.value, progress.by, progress.at
    elif record.drained and is_cordoned(node):
        stage = "drained"
    elif is_pending:
        stage = Stage.WAITING.value
    elif has_incomplete_drain(node):
        stage = Stage.DRAINING.value
    else:
        stage, by, since = (progress.stage.value, progress.by, progress.at) if progress else ("", "", "")
    return {
        "name": name,
        "stage": stage,
        "by": by,
        "since": since,
        "cordoned": is_cordoned(node),
        "cordoned_by_us": has_own_cordon(node),
        "last_maintained": record.maintained_at or "",
    }


def _describe_next_step(status: Obj, *, has_cycle: bool) -> str:
    if status["state"] == "running":
        return "Wait for the run, or cancel it."
    restore_hint = (
        status["restore_command"] and f"To return the nodes to service as they are: {status['restore_command']}"
    )
    if status["state"] == "unfinished":
        job = f" ({status['job']})" if has_cycle and status["job"] else ""
        return f"Run the same command again to continue{job}. {restore_hint}".strip()
    return str(restore_hint or "Nothing is left to do.")


def _format_status(status: Obj) -> str:
    who, is_running = f"{status['holder']}, since {status['since']}", status["state"] == "running"
    last = status["holder"] and f" The last was by {status['holder']}, at {status['since']}."
    headlines = {
        "running": f"A run is in progress: {who}.",
        "unfinished": f"A run is unfinished: {who}.",
        "drained": "No run is in progress, and some nodes are drained.",
        "idle": f"No run is in progress.{last}",
    }
    lines = [
        headlines[status["state"]],
        status["waiting_for"] and f"{'Now' if is_running else 'Last'}: {status['waiting_for']}",
        status["stopped_because"] and f"It stopped because: {status['stopped_because']}",
    ]
    return "\n".join(
        [*map(sanitize_line, filter(None, lines)), _format_node_table(status["nodes"]), sanitize_line(status["next"])]
    )


def _format_node_table(rows: list[Obj]) -> str:
    sorted_rows = sorted(rows, key=lambda row: row["stage"] in ("", Stage.DONE.value))
    cells = [
        (
            row["name"],
            row["stage"] or "-",
            row["since"] or "-",
            "yes" if row["cordoned"] else "no",
            row["last_maintained"] or "never",
        )
        for row in sorted_rows[:_MAX_ROWS]
    ]
    rest = f"\n... and {len(rows) - _MAX_ROWS} more" if len(rows) > _MAX_ROWS else ""
    return format_table(("NODE", "STAGE", "SINCE", "CORDONED", "LAST MAINTAINED"), cells) + rest
