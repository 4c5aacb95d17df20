"""The role's last steps: write the report, print the outcome and fail the affected hosts."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from ....module_utils._clock import format_current_time
from ....module_utils._cluster.snapshot import Snapshot
from ....module_utils._cluster.workload import find_workload
from ....module_utils._errors import MaintenanceError
from ....module_utils._events import summary
from ....module_utils._events.event_log import EventType
from ....module_utils._objects import Obj, get_uid
from ....module_utils._plan.policy import Policy
from ....module_utils._plan.remediations import format_restore_command
from ....module_utils._read.field_managers import read_full_objects
from ....module_utils._read.snapshot_reader import SnapshotReader
from ..._report.formatting import format_service_outages
from ..._report.record import RunRecord
from ..._report.writer import Report, write_report
from ..notifications import notify_run_end
from ..options import TargetState
from ..run import COMPLETED_STATUSES, NodeStatus
from .finalize import complete_cycle, conclude_run, has_remaining_hosts

if TYPE_CHECKING:
    from ..step_context import StepContext

_MAX_BLAMED = 1000
_READ_TIMEOUT_SECONDS = 10
_REBOOT_FIELDS = ("rebooted", "kernel_before", "kernel_after", "kubelet_before", "kubelet_after")


def report_run(step: StepContext) -> Obj:
    """End the run and write its report, unless that has been done or other hosts continue it."""
    run = step.run
    with step.shared.step_lock:
        if run.is_reported or (has_remaining_hosts(step) and not run.outcome):
            return {"blamed_hosts": _list_failed_hosts(step)}
        complete_cycle(step)
        return _conclude_and_report(step)


def report_cancelled_run(step: StepContext) -> None:
    """End a run whose playbook has exited, or whose coordinator has received a signal."""
    run = step.run
    with step.shared.step_lock:
        if run.is_reported:
            return
        if not run.outcome:
            # The coordinator cannot tell a signal from a failed task elsewhere in the play.
            run.failures.append("The playbook ended before this run was complete. Ansible's output shows why.")
            run.is_refused = False
            for node in list(run.cycle.window.in_progress):
                step.end_node(node, NodeStatus.FAILED, "the playbook ended during its maintenance")
        _conclude_and_report(step)


def _conclude_and_report(step: StepContext) -> Obj:
    try:
        if not step.run.outcome:
            conclude_run(step)
        return _write_result(step)
    finally:
        step.run.is_reported = True
        step.shared.close()


def _write_result(step: StepContext) -> Obj:
    run = step.run
    has_failed = run.outcome in ("failed", "refused")
    if run.state == TargetState.STATUS and not has_failed:
        artifacts = {"summary": {**run.status, "outcome": run.outcome}}
        return {**_build_role_result(step, None, artifacts), "status": run.status}
    events = list(step.event_log.events)
    needs_report = (
        run.has_changed or run.list_nodes_with_status(NodeStatus.NOT_NEEDED, NodeStatus.LEFT_CORDONED) or run.message
    )
    written = _write_run_report(step, events) if needs_report else None
    report_location = written.report_location if written else ""
    step.event_log.emit(EventType.ENDED, run.message or run.outcome, outcome=run.outcome)
    outages = format_service_outages(summary.summarize_services(events))
    notify_run_end(step.shared, written.headline if written else "There was nothing to do.", report_location, outages)
    if written is None:
        brief = {"outcome": run.outcome, "state": run.state, "message": "There was nothing to do."}
        step.event_log.print_progress(brief["message"])
        return _build_role_result(step, None, {"summary": brief, "plan": [], "blame": "", "graph": {}})
    log_warnings = dict.fromkeys(event["message"] for event in events if event.get("option") == "log_file")
    paragraphs = filter(None, (written.closing_text, run.message, *log_warnings, report_location))
    step.event_log.print_progress("\n" + "\n\n".join(paragraphs))
    return _build_role_result(step, written.path, written.artifacts) | {
        "changed": step.context.check_mode and run.has_changed
    }


def _list_failed_hosts(step: StepContext) -> list[str]:
    run = step.run
    has_failed = run.outcome in ("failed", "refused")
    if step.play.slides:  # Later tasks of the play must not run on a host whose node was left out.
        statuses = (run.statuses.get(node) for node, host in run.hosts.items() if host == step.play.host)
        is_left_out = bool(run.failures) and any(status not in COMPLETED_STATUSES for status in statuses)
        return [step.play.host] if has_failed or is_left_out else []
    failed_nodes = run.list_nodes_with_status(NodeStatus.FAILED, NodeStatus.ROLLED_BACK, NodeStatus.BLOCKED)
    blamed_hosts = {run.hosts.get(node) for node in failed_nodes} - run.play_hosts.lost
    hosts = (
        run.play_hosts.all if run.is_playbook and run.hosts and step.cycle.works_on_hosts else step.play.serial_group
    )
    return ([host for host in hosts if host in blamed_hosts] or step.play.serial_group[:1]) if has_failed else []


def _build_role_result(step: StepContext, path: Path | None, artifacts: Obj) -> Obj:
    return {
        "outcome": step.run.outcome,
        "path": path and str(path),
        "artifacts": artifacts,
        "blamed_hosts": _list_failed_hosts(step),
        "ansible_stats": {"data": {"node_maintenance": artifacts}, "per_host": False, "aggregate": False},
    }


def fail_run(step: StepContext) -> Obj:
    """Fail with a short message: Ansible prints it twice, and report_run has printed the full cause."""
    where = "see above" if step.run.is_reported else "the cause follows at the end of the play"
    return {"failed": True, "msg": f"The maintenance {'was refused' if step.run.is_refused else 'failed'}; {where}."}


def _write_run_report(step: StepContext, events: list[Obj]) -> Report:
    run, plans = step.run, step.run.plans
    rows: dict[str, Obj] = {}
    for row in (row for plan in plans for row in plan["rows"]):
        if row["uid"] not in rows or row["refuses"]:
            rows[row["uid"]] = row
    before = Snapshot(obj for plan in reversed(plans) for obj in plan["objects"])
    after, blamed = _read_final_objects(step, before, list(rows.values())) if plans else ([], [])
    reboots = {event["node"]: event for event in events if event["type"] == EventType.NODE_READY}
    cordoned = run.still_cordoned or run.list_nodes_with_status(NodeStatus.DRAINED)
    record = RunRecord(
        outcome=run.outcome,
        message=run.message,
        state=run.state,
        server=run.server,
        check_mode=step.context.check_mode,
        started=run.started,
        ended=format_current_time(),
        ran_by=step.context.holder,
        context=run.context_name,
        variables=run.variables,
        consents_used=[
            {"consent": consent, "workload": name}
            for consent, name in sorted({(c, w) for plan in plans for c, w in plan["consents_used"]})
        ],
        still_cordoned=cordoned,
        restore_command=format_restore_command(cordoned) if cordoned else "",
        nodes=[
            {
                "name": name,
                "status": run.statuses.get(name, NodeStatus.NOT_STARTED.value),
                "note": run.notes.get(name, ""),
                "stage": run.stages.get(name),
                **{key: reboots.get(name, {}).get(key) for key in _REBOOT_FIELDS},
            }
            for name in run.targets
        ],
        plan=list(rows.values()),
        events=events,
        workloads=summary.summarize_workloads(events),
        services=summary.summarize_services(events),
        consent_file=next((plan["consent_file"] for plan in reversed(plans) if plan["consent_file"]), ""),
        before=before.list_all(),
        after=after,
        blamed=blamed,
    )
    return write_report(Path(step.params["report_dir"]), record)


def _read_final_objects(step: StepContext, before: Snapshot, rows: list[Obj]) -> tuple[list[Obj], list[Obj]]:
    """Return the workloads' current objects and the full objects for blame. Both are empty if a read fails."""
    pods = [pod for row in rows if (pod := before.get("Pod", row["namespace"], row["pod"]))]
    workloads = {find_workload(before, pod) for pod in pods}
    blocking_objects = [before.get(**fault["culprit"]) for row in rows for fault in row["faults"] if fault["culprit"]]
    pdbs = [pdb for pod in pods for pdb in before.find_selecting("PodDisruptionBudget", pod)]
    untouched = set(step.run.list_nodes_with_status(NodeStatus.NOT_NEEDED, NodeStatus.DELETED))
    touched = [name for name in step.run.targets if name not in untouched]
    subjects = [*blocking_objects, *map(before.get_node, touched), *(workload.obj for workload in workloads), *pdbs]
    distinct = list({get_uid(obj): obj for obj in subjects if obj}.values())
    after: list[Obj] = []
    with suppress(MaintenanceError):
        client = step.shared.client.with_timeout(_READ_TIMEOUT_SECONDS)
        if step.run.has_changed and not step.context.check_mode and pods:
            after = SnapshotReader(client, Policy(), touched).read(extra_workloads=workloads).list_all()
            after += before.list_all("Service", "PersistentVolumeClaim", "PersistentVolume")
        blamed = read_full_objects(client, distinct[:_MAX_BLAMED])
        return list({get_uid(obj): obj for obj in after}.values()), list(blamed.values())
    return [], []
