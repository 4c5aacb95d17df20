"""Writes a run's report into a new directory."""

from __future__ import annotations

import importlib
import itertools
import json
import re
import shlex
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from ...module_utils._graph.errors import RenderError
from ...module_utils._graph.formats.data import to_data
from ...module_utils._graph.formats.dot import to_dot
from ...module_utils._graph.formats.svg import to_svg
from ...module_utils._output import write_private_file
from ...module_utils._text import sanitize_line
from .artifacts import build_artifacts
from .blame import Blame, build_blames, format_blames
from .formatting import compute_run_seconds
from .graphs import RunGraphs, build_run_graphs, format_tree
from .page import load_template, render_page
from .terminal import format_closing_text, format_summary

if TYPE_CHECKING:
    from pathlib import Path

    from ...module_utils._objects import Obj
    from .record import RunRecord

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Report:
    """The result of `write_report`, with the texts for the end of the playbook's output."""

    path: Path | None  # None if the report could not be written.
    error: str  # The reason why `path` is None, or "".
    headline: str
    closing_text: str
    report_location: str
    artifacts: Obj


def preload_renderers() -> None:
    """Compile the template and import pygraphviz while the run is waiting, so that `write_report` is faster."""
    with suppress(Exception):  # write_report gets the same error and reports it.
        load_template()
        importlib.import_module("pygraphviz")


def write_report(parent: Path, run: RunRecord) -> Report:
    """Write the report of `run` under `parent`. Errors go into Report.error, so they cannot hide the result."""
    run = replace(run, server=re.sub(r"//[^/]*@", "//", run.server))
    # The keys here and in _render_files are public, so they do not follow the attribute names.
    run_fields: Obj = {
        "outcome": run.outcome,
        "state": run.state,
        "server": run.server,
        "check_mode": run.check_mode,
        "started": run.started,
        "ended": run.ended,
        "ran_by": run.ran_by,
        "context": run.context,
        "still_cordoned": run.still_cordoned,
        "restore_command": run.restore_command,
    }
    summary = blame = tree = dot = error = ""
    blames: list[Blame] = []
    directory = None
    try:
        run_fields["seconds"] = compute_run_seconds(run)
        summary = format_summary(run)
        graphs = build_run_graphs(run)
        tree, dot = format_tree(graphs), to_dot(graphs.combined, graphs.highlights)
        blames = build_blames(run)
        blame = format_blames(blames)
        files = {"blame.txt": blame, "graph.dot": dot, **_render_files(run, run_fields, graphs, blames, tree)}
        files.update({"consent.yml": run.consent_file} if run.consent_file else {})
        directory = _create_report_directory(parent, run)
        for name, content in files.items():
            write_private_file(directory / name, content)
    except Exception as exception:
        directory, error = (
            None,
            sanitize_line(f"The report could not be written to {parent}: {_describe_error(exception)}"),
        )
    try:
        artifacts = build_artifacts(run, run_fields, summary, blame, tree, dot)
    except Exception as exception:
        artifacts = {"summary": run_fields, "plan": [], "blame": "", "graph": {}, "error": _describe_error(exception)}
    report_location = f"Report: {directory / 'report.html'}" if directory else error
    if directory and any(blocker["consents"] for row in run.plan if row["refuses"] for blocker in row["faults"]):
        consent_file = shlex.quote(str(directory / "consent.yml"))
        report_location = (
            "To accept the risks instead, review this file, delete the consents that you do not want, "
            f"and run again with: -e @{consent_file}\n{report_location}"
        )
    closing = format_closing_text(summary, blames)
    return Report(directory, error, summary.partition("\n")[0] or run.outcome, closing, report_location, artifacts)


def _render_files(run: RunRecord, run_fields: Obj, graphs: RunGraphs, blames: list[Blame], tree: str) -> dict[str, str]:
    files, svg_error = {}, ""
    try:
        files["graph.svg"] = to_svg(graphs.combined, graphs.highlights)
    except RenderError as error:
        svg_error = str(error)
    document = {
        "format_version": FORMAT_VERSION,
        **run_fields,
        "message": run.message,
        "variables": run.variables,
        "consents_used": run.consents_used,
        "nodes": run.nodes,
        "workloads": run.workloads,
        "services": run.services,
        "plan": run.plan,
        "events": run.events,
        "graph": {"before": to_data(graphs.before), "after": graphs.after and to_data(graphs.after)},
        "no_picture": svg_error,
    }
    return {
        **files,
        "report.json": json.dumps(document) + "\n",
        "report.html": render_page(run, graphs, blames, tree, svg_error),
    }


def _create_report_directory(parent: Path, run: RunRecord) -> Path:
    parent = parent.expanduser().absolute()
    parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    name = f"{re.sub(r'[^0-9T-]', '', run.started[:19])}Z-{run.outcome}"
    for number in itertools.count(1):
        directory = parent / (name if number == 1 else f"{name}-{number}")
        try:
            directory.mkdir(mode=0o700)
        except FileExistsError:
            continue
        break
    return directory


def _describe_error(exception: Exception) -> str:
    if isinstance(exception, OSError) and exception.strerror:
        return f"{exception.strerror}."
    return f"{type(exception).__name__}: {exception}"
