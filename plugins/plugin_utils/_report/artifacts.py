"""Builds the artifacts that AWX stores, since it discards a job's files."""

from __future__ import annotations

import json
from bisect import bisect_right
from itertools import accumulate
from typing import TYPE_CHECKING, TypeVar

from .formatting import has_outage, sort_problems_first
from .graphs import sort_by_severity

if TYPE_CHECKING:
    from ...module_utils._objects import Obj
    from .record import RunRecord

T = TypeVar("T")

# In characters of JSON, about 200,000 in total.
_MAX_SIZES = {
    "summary.message": 6_000,
    "summary.text": 14_000,
    "summary.nodes": 12_000,
    "summary.workloads": 23_000,
    "summary.services": 5_000,
    "consent": 15_000,
    "plan": 40_000,
    "blame": 30_000,
    "graph.tree": 15_000,
    "graph.dot": 37_000,
}


def build_artifacts(run: RunRecord, run_fields: Obj, summary: str, blame: str, tree: str, dot: str) -> Obj:
    """Return the artifacts, each part truncated to _MAX_SIZES and listed in `truncated` if it was.

    Each part is sorted with problems first, so that truncation removes the least important entries.
    """
    truncated = []

    def truncate_items(part: str, items: list[T]) -> list[T]:
        item_count = bisect_right(
            list(accumulate(len(json.dumps(item, default=str)) + 2 for item in items)), _MAX_SIZES[part]
        )
        if item_count < len(items):
            truncated.append(part)
        return items[:item_count]

    def truncate_text(part: str, full_text: str) -> str:
        lines = [line[:2000] for line in full_text.splitlines()]
        kept_lines = truncate_items(part, lines)
        return "\n".join(
            kept_lines
            if kept_lines == lines
            else [*kept_lines, f"… truncated: {len(lines) - len(kept_lines)} more lines"]
        )

    workloads = sort_problems_first(run.workloads)
    return {
        "summary": {
            **run_fields,
            "message": truncate_text("summary.message", run.message),
            "text": truncate_text("summary.text", summary),
            "nodes": truncate_items("summary.nodes", run.nodes),
            "workloads": truncate_items("summary.workloads", workloads),
            "services": truncate_items(
                "summary.services", sorted(run.services, key=lambda service: not has_outage(service))
            ),
        },
        "consent": truncate_text("consent", run.consent_file),
        "plan": truncate_items("plan", sort_by_severity(run.plan)),
        "blame": truncate_text("blame", blame),
        # A truncated DOT text is invalid, so it is included completely or not at all.
        "graph": {"tree": truncate_text("graph.tree", tree), "dot": "".join(truncate_items("graph.dot", [dot]))},
        "truncated": truncated,
    }
