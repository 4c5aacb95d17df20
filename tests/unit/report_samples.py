"""Sample runs for the report's tests. Objects and events are synthetic; the real planner and summary build the rows."""

from __future__ import annotations

import random
from dataclasses import replace
from datetime import datetime, timedelta, timezone

from plugins.module_utils._events import summary
from plugins.module_utils._plan.output import plan_text
from plugins.module_utils._plan.output.consent_file import render_consent_file
from plugins.module_utils._plan.planner import plan_drain
from plugins.module_utils._plan.policy import Policy
from plugins.plugin_utils._report.record import RunRecord
from tests.lab.api import merge_recursively
from tests.unit.plan_samples import PROBED, build_node, build_pdb, build_service, build_snapshot, build_workload

START = datetime(2026, 3, 9, 2, 0, tzinfo=timezone.utc)
PASSWORD = "hunter2-in-the-clear"
APPS = ("web", "cart", "checkout", "search", "payments-gateway", "mailer", "auth", "api", "images", "recommendations")
CONTAINER = {
    **PROBED,
    "args": [PASSWORD],
    "env": [{"name": "KEY", "value": PASSWORD}],
    "readinessProbe": {"httpGet": {"path": f"/ready?token={PASSWORD}"}},
}
MOUNTS = [{"name": "tmp", "mountPath": "/tmp"}, {"name": "store", "mountPath": "/data"}]
POD_SPEC_WITH_DATA = {
    "containers": [{**CONTAINER, "volumeMounts": MOUNTS}],
    "volumes": [{"name": mount["name"], "emptyDir": {}} for mount in MOUNTS],
}


def format_time(seconds):
    return (START + timedelta(seconds=seconds)).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def add_managed_fields(obj, manager):
    fields = {"f:spec": {f"f:{key}": {} for key in obj["spec"]}}
    entry = {"manager": manager, "operation": "Update", "time": "2026-03-02T10:15:00Z", "fieldsV1": fields}
    annotations = {"kubectl.kubernetes.io/last-applied-configuration": PASSWORD}
    return merge_recursively(obj, {"metadata": {"annotations": annotations, "managedFields": [entry]}})


def _make_planned_run(workloads, nodes, extra_nodes, transform_name, has_blocker):
    """Return the decisions and a run that has only a plan. With `has_blocker`, the last workload cannot be drained."""
    names = [transform_name(f"worker-{number + 1}") for number in range(nodes + extra_nodes)]
    objects = [
        *map(build_node, names),
        *build_workload("log-agent", *names, kind="DaemonSet"),
        build_service("unrelated"),
    ]
    for number in range(workloads * nodes):
        app = transform_name(APPS[number % len(APPS)] + (f"-{number // len(APPS)}" if number >= len(APPS) else ""))
        options = {"spec": {"paused": number % 4 == 3}, "pod_spec": {"containers": [CONTAINER]}}
        if has_blocker and number == workloads * nodes - 1:
            options = {"spec": {"strategy": {"type": "Recreate"}}, "pod_spec": POD_SPEC_WITH_DATA}
        objects += [
            *build_workload(app, names[number // workloads], **options),
            build_service(app),
            build_pdb(app, 1, 1, minAvailable=0),
        ]
    decisions = plan_drain(build_snapshot(objects), Policy(), [[target] for target in names[:nodes]])
    run = RunRecord(
        "drained",
        "",
        "drained",
        "https://k8s.test:6443",
        False,
        format_time(0),
        format_time(0.4),
        transform_name("operator@host"),
    )
    kinds_to_blame = ("Node", "Deployment", "PodDisruptionBudget")
    return decisions, replace(
        run,
        variables={"nodes": names[:nodes]},
        nodes=[{"name": target, "status": "drained", "note": ""} for target in names[:nodes]],
        plan=[decision.to_row() for decision in decisions],
        before=objects,
        blamed=[add_managed_fields(obj, transform_name("helm")) for obj in objects if obj["kind"] in kinds_to_blame],
    )


def make_refused_run(workloads=12, nodes=1, extra_nodes=2, transform_name=lambda plain: plain):
    decisions, run = _make_planned_run(workloads, nodes, extra_nodes, transform_name, has_blocker=True)
    run.nodes[-1]["status"] = "blocked"
    message, consents = plan_text.format_refusal(decisions, Policy()), render_consent_file(decisions, Policy())
    return replace(run, outcome="refused", message=message, consent_file=consents)


def make_drained_run(workloads=12, nodes=1, extra_nodes=2, reboot=0, transform_name=lambda plain: plain):
    """`workloads` singletons leave each of `nodes` nodes. `transform_name` is applied to every object name."""
    decisions, run = _make_planned_run(workloads, nodes, extra_nodes, transform_name, has_blocker=False)
    rng, clock = random.Random(1), 0.3
    destination_nodes = [obj["metadata"]["name"] for obj in run.before if obj["kind"] == "Node"][nodes:]
    evicted_uids = {decision.pod["metadata"]["uid"] for decision in decisions if decision.leaves}
    run.after.extend(obj for obj in run.before if obj["metadata"]["uid"] not in evicted_uids)
    for target in (entry["name"] for entry in run.nodes):
        start_time = max(clock - reboot, 0.3)
        run.events.append(
            {"time": format_time(start_time), "type": "fenced", "node": target, "message": f"{target} tainted"}
        )
        ready_times = [
            (decision, start_time + rng.uniform(2.5, 5))
            for decision in decisions
            if decision.leaves and decision.node == target
        ]
        clock = max(clock, *(ready for _decision, ready in ready_times)) + 0.1
        for decision, ready in ready_times:
            _add_move_events(
                run,
                decision,
                rng.choice(destination_nodes),
                (start_time + 0.1, ready, clock + 0.05, clock + rng.uniform(1.5, 2.6)),
            )
        steps = {"cordoned": 0, "drained": 2.7}
        if reboot:
            steps |= {"tasks_started": 3, "tasks_done": 12, "rebooted": 12 + reboot, "node_ready": 14 + reboot}
            steps |= {"restored": 15 + reboot}
        run.events.extend(
            {"time": format_time(clock + offset), "type": step, "node": target, "message": step}
            for step, offset in steps.items()
        )
        clock += max(steps.values()) + 0.1
    state = "maintained" if reboot else "drained"
    return _add_summaries(replace(run, outcome=state, state=state, ended=format_time(clock)), run.events)


def _add_move_events(run, decision, to_node, times):
    old_pod_name, moved_workload = decision.pod["metadata"]["name"], decision.workload
    run.after.append(
        merge_recursively(
            decision.pod,
            {"metadata": {"name": f"{old_pod_name}-new", "uid": f"{old_pod_name}-new"}, "spec": {"nodeName": to_node}},
        )
    )
    event_fields = {
        "workload": moved_workload.full_name,
        "kind": moved_workload.kind,
        "method": decision.verdict.value,
        "node": decision.node,
    }
    run.events.append(
        {
            "time": format_time(times[0]),
            "type": "service_touched",
            "service": moved_workload.full_name,
            "message": old_pod_name,
        }
    )
    for step, time in zip(("surge_started", "surge_ready", "evicted", "pod_gone"), times, strict=True):
        run.events.append(
            {
                **event_fields,
                "time": format_time(time),
                "type": step,
                "message": old_pod_name,
                "pod": old_pod_name,
                "to_node": to_node,
            }
        )


def _add_summaries(run, events):
    events = sorted(events, key=lambda event: event["time"])
    return replace(
        run, events=events, workloads=summary.summarize_workloads(events), services=summary.summarize_services(events)
    )


def make_failed_run(**options):
    """The only pod of shop/web is deleted, and its replacement never becomes Ready."""
    run = make_drained_run(**options)
    event_fields = {"workload": "shop/web", "kind": "Deployment", "node": "worker-1", "message": "failure"}
    events = [event for event in run.events if event.get("workload") != "shop/web" or event["type"] == "surge_started"]
    events += [
        {**event_fields, "type": "outage_started", "time": format_time(3.6)},
        {**event_fields, "type": "surge_failed", "time": format_time(7.8)},
    ]
    events += [{"type": "failed", "time": format_time(7.8), "message": "shop/web did not get Ready."}]
    next(obj for obj in run.after if obj["metadata"]["name"] == "web-0-new")["status"] = {"phase": "Pending"}
    run = replace(run, outcome="failed", message="shop/web did not get Ready.", ended=format_time(8))
    return _add_summaries(run, [event for event in events if event["type"] != "drained"])
