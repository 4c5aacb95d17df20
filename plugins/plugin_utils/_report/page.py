"""Renders report.html, a single file with no scripts and no external resources."""

from __future__ import annotations

from collections import Counter
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from jinja2 import ChainableUndefined, Environment, FileSystemLoader, Template

from ...module_utils._graph.model import abbreviate_kind
from ...module_utils._text import format_count, format_truncated_list
from .blame import Blame, get_blocking_object_key
from .formatting import (
    compute_run_seconds,
    format_duration,
    format_headline,
    format_outage,
    format_status,
    has_outage,
    sort_problems_first,
)
from .graphs import NEW_COLOUR, VERDICT_COLOURS, get_workload_key, sort_by_severity
from .pods_by_node import build_pod_tables
from .timeline import PHASES, build_timeline

if TYPE_CHECKING:
    from ...module_utils._objects import Obj
    from .graphs import RunGraphs
    from .record import RunRecord

_TEMPLATE_DIRECTORY = Path(__file__).parent
_STATUSES_BY_SEVERITY = {
    "good": ("drained", "restored", "maintained", "done", "done earlier", "not needed", "moved", "evicted"),
    "bad": ("refused", "failed", "blocked", "stuck", "disrupted"),
    "warn": ("put off", "undone", "paused", "left cordoned"),
    "info": ("planned",),
}
_SEVERITY_BY_STATUS = {status: severity for severity, statuses in _STATUSES_BY_SEVERITY.items() for status in statuses}


@cache
def load_template() -> Template:
    environment = Environment(
        loader=FileSystemLoader(_TEMPLATE_DIRECTORY),
        autoescape=True,
        undefined=ChainableUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        optimized=False,  # Compiling the template costs more than running it.
    )
    environment.filters.update(
        duration=format_duration,
        outage=format_outage,
        short_kind=abbreviate_kind,
        shortlist=format_truncated_list,
        count=format_count,
    )
    environment.filters["blocking_object_key"] = get_blocking_object_key
    environment.filters["status_label"] = format_status
    environment.filters["severity"] = lambda status: _SEVERITY_BY_STATUS.get(status, "plain")
    return environment.get_template("page.html.j2")


def render_page(run: RunRecord, graphs: RunGraphs, blames: list[Blame], tree: str, svg_error: str) -> str:
    node_rows, workload_rows = build_pod_tables(run, graphs)
    plan = _group_equal_rows(run.plan)
    return load_template().render(
        style=(_TEMPLATE_DIRECTORY / "page.css").read_text(encoding="utf-8"),
        colours={**VERDICT_COLOURS, "new": NEW_COLOUR, "unready": VERDICT_COLOURS["blocked"]},
        run=run,
        headline=format_headline(run),
        figures=_build_key_figures(run),
        refusals=[rows for rows in plan if rows[0].get("refuses")],
        workloads=sort_problems_first(run.workloads),
        timeline=build_timeline(run),
        phases=PHASES,
        node_rows=node_rows,
        workload_rows=workload_rows,
        roles={pod.role for workload_row in workload_rows for pod in (*workload_row.before, *workload_row.after)},
        has_after=graphs.after is not None,
        tree=tree,
        svg_error=svg_error,
        plan=plan,
        blames=blames,
        blocking_blames={blame.key: blame for blame in blames if blame.is_blocking},
    )


def _group_equal_rows(plan: list[Obj]) -> list[list[Obj]]:
    """Group the rows of `plan` that have the same workload, verdict and explanation."""
    groups: dict[tuple[object, ...], list[Obj]] = {}
    for row in sort_by_severity(plan):
        shared_values = (row.get(key) for key in ("verdict", "refuses", "outage", "reason", "remedy", "blame"))
        groups.setdefault((*get_workload_key(row), *shared_values, *(row.get("warnings") or ())), []).append(row)
    return list(groups.values())


def _build_key_figures(run: RunRecord) -> list[tuple[str, str, str]]:
    """Return the value, caption and severity of each figure under the headline."""
    figures = []
    if len(run.nodes) > 1:
        done_count = sum(_SEVERITY_BY_STATUS.get(node["status"]) == "good" for node in run.nodes)
        done_figure = (f"{done_count} of {len(run.nodes)}", "nodes done", "")
        figures.append((str(len(run.nodes)), "nodes", "") if run.check_mode else done_figure)
    if blocking_count := sum(bool(row.get("refuses")) for row in run.plan):
        figures.append(
            (str(blocking_count), "pod blocks the drain" if blocking_count == 1 else "pods block the drain", "bad")
        )
    if run.workloads:
        figures += _build_outcome_figures(run.workloads)
        outages = [workload for workload in run.workloads if has_outage(workload)]
        max_outage = format_duration(max((workload.get("unready_seconds") or 0 for workload in outages), default=0))
        caption = "longest outage (no Ready pod)" if outages else "with no Ready pod"
        figures.append((max_outage, caption, "bad" if outages else "good"))
    if run.services:
        services_down = [service for service in run.services if has_outage(service)]
        max_outage = format_duration(max((service["unready_seconds"] for service in services_down), default=0))
        caption = "longest Service outage (no ready endpoint)" if services_down else "with no ready endpoint"
        figures.append((max_outage, caption, "bad" if services_down else "good"))
    if run.plan and not run.workloads and run.outcome in ("planned", "refused"):
        verdicts = Counter(row["verdict"] for row in run.plan if not row.get("refuses"))
        figures.append((str(verdicts.total() - verdicts["skip"]), "can be drained", ""))
        figures.append((str(verdicts["skip"]), "skipped", ""))
    return [*figures, (format_duration(compute_run_seconds(run)), "total run time", "")]


def _build_outcome_figures(workloads: list[Obj]) -> list[tuple[str, str, str]]:
    """Return one figure per outcome. A workload that left several nodes counts once, under its worst outcome."""
    worst_outcomes = {get_workload_key(row): row["outcome"] for row in reversed(sort_problems_first(workloads))}
    return [
        (
            str(workload_count),
            f"{'workload' if workload_count == 1 else 'workloads'} {format_status(outcome)}",
            "bad" if _SEVERITY_BY_STATUS.get(outcome) == "bad" else "",
        )
        for outcome, workload_count in sorted(Counter(worst_outcomes.values()).items())
    ]
