"""The drain module."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .._drain import operations
from .._drain.session import Session
from .._errors import MaintenanceError
from .._events import summary
from .._events.event_log import EventLog, EventType
from .._output import build_result
from .._plan.output.plan_text import count_verdicts
from .module import Module, connect
from .options import DRAIN_OPTIONS, parse_drain_options, parse_targets

if TYPE_CHECKING:
    from .._context import Context
    from .._objects import Obj


def run(params: Obj, context: Context) -> Obj:
    options, (node_names, selector) = parse_drain_options(params), parse_targets(params)
    result, failure_result = operations.OperationResult(), {}
    with EventLog(context, options.log_file) as event_log:
        try:
            if node_names or selector:
                with Session(connect(params, context), context, options, event_log) as session:
                    run_operation = operations.drain_nodes if params["state"] == "drained" else operations.restore_nodes
                    run_operation(session, node_names, selector, result)
        except MaintenanceError as error:
            event_log.emit(EventType.FAILED, str(error), quiet=True)
            failure_result = {**error.result, "failed": True, "msg": str(error)}
    if moves := summary.summarize_workloads(event_log.events):
        context.print_progress(summary.format_workload_table(moves))
    rows = [decision.to_row() for decision in result.decisions]
    details = {"plan": rows, "workloads": moves, "services": summary.summarize_services(event_log.events)}
    result_summary = {"nodes": result.targets, "verdicts": count_verdicts(result.decisions)}
    return {
        **build_result(details, result_summary, None, context.check_mode),
        "changed": result.changed,
        **failure_result,
    }


MODULE = Module(DRAIN_OPTIONS, run)
