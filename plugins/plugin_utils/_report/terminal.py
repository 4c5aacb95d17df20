"""Formats the summary at the end of a playbook's output."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ...module_utils._text import format_count, format_table, format_truncated_list, sanitize_line
from .formatting import (
    compute_run_seconds,
    format_duration,
    format_headline,
    format_outage,
    format_service_outages,
    format_status,
    sort_problems_first,
)

if TYPE_CHECKING:
    from .blame import Blame
    from .record import RunRecord

_MAX_ROWS = 30
_MAX_EXCERPTS = 3
_MAX_LINE_LENGTH = 200


def format_summary(run: RunRecord) -> str:
    """Return the headline and the node and workload tables. Problems come first, so that truncation keeps them."""
    parts = [sanitize_line(f"{format_headline(run)} in {format_duration(compute_run_seconds(run))}.")]
    if len(run.nodes) > 1 or any(node["status"] == "left cordoned" for node in run.nodes):
        nodes = run.nodes
        if len(nodes) > _MAX_ROWS:
            nodes = sorted(nodes, key=lambda node: node["status"] not in ("failed", "blocked", "put off", "undone"))
        rows = [
            (node["name"], format_status(node["status"]), "" if node["status"] == "blocked" else node["note"])
            for node in nodes
        ]
        parts.append(_truncate_lines(format_table(("NODE", "STATUS", "NOTE"), rows), _MAX_ROWS + 1))
    if run.workloads:
        sorted_workloads = sort_problems_first(run.workloads)
        workload_rows = [
            (
                *(workload.get(key) or "-" for key in ("workload", "method", "from")),
                format_truncated_list(workload.get("to") or ["-"], max_items=3),
                format_duration(workload.get("seconds")),
                format_outage(workload),
                format_status(workload["outcome"]) + (" (rebalance)" if workload.get("is_rebalance") else ""),
            )
            for workload in sorted_workloads
        ]
        header = ("WORKLOAD", "METHOD", "FROM", "TO", "DRAIN TIME", "OUTAGE", "OUTCOME")
        parts.append(_truncate_lines(format_table(header, workload_rows), _MAX_ROWS + 1))
    impact_lines = format_service_outages(run.services)
    impact_lines += [
        f"{row['workload']} preempted {format_truncated_list(row['preempted'])}."
        for row in run.workloads
        if row["preempted"]
    ]
    impact_lines += [
        f"{row['workload']} now runs another image under the same tag." for row in run.workloads if row["image_changed"]
    ]
    parts += [_truncate_lines("\n".join(map(sanitize_line, impact_lines)), _MAX_ROWS)] if impact_lines else []
    return "\n\n".join(parts)


def format_closing_text(summary: str, blames: list[Blame]) -> str:
    """Return `summary` and the YAML that blocks the drain. With more than _MAX_EXCERPTS objects, omit the YAML."""
    blocking_blames = [blame for blame in blames if blame.blocking_indexes]
    excerpts = [
        "\n".join(
            [
                f"Fields that block the drain in {blame.title}:",
                *(f"  {line[:_MAX_LINE_LENGTH]}" for line in blame.excerpt),
            ]
        )
        for blame in (blocking_blames if len(blocking_blames) <= _MAX_EXCERPTS else ())
    ]
    return "\n\n".join(filter(None, (summary, *excerpts)))


def _truncate_lines(text: str, max_lines: int) -> str:
    lines = text.splitlines()
    kept_lines = [
        line if len(line) <= _MAX_LINE_LENGTH else f"{line[: _MAX_LINE_LENGTH - 1]}…" for line in lines[:max_lines]
    ]
    if len(lines) > max_lines:
        kept_lines.append(f"… and {format_count(len(lines) - max_lines, 'more line')}; see the report")
    return "\n".join(kept_lines)
