"""Which Services a run observes, how their outages are counted, and which of them stop a cycle."""

from pathlib import Path

import pytest

from plugins.module_utils._cluster.workload import Workload
from plugins.module_utils._context import Context
from plugins.module_utils._events.event_log import EventLog
from plugins.module_utils._events.service_tracker import ServiceTracker
from plugins.module_utils._events.summary import summarize_services
from plugins.plugin_utils._report.formatting import format_service_outages
from plugins.plugin_utils._role.run import CycleState
from plugins.plugin_utils._role.service_outages import has_outage_consent, is_expected_to_run
from tests.unit.plan_samples import build_object, build_policy, build_service, build_snapshot, build_workload


def build_slice(service, *ready_pods):
    endpoints = [{"targetRef": {"uid": f"Pod/{name}"}, "conditions": {"ready": True}} for name in ready_pods]
    labels = {"kubernetes.io/service-name": service}
    return {**build_object("EndpointSlice", service, {}, labels=labels), "endpoints": endpoints}


def start_tracker(controller, *objects):
    event_log = EventLog(Context(check_mode=False, temp_directory=Path()))
    tracker, snapshot = ServiceTracker(event_log), build_snapshot([controller, *objects])
    tracker.track_workloads(snapshot, [Workload.from_object(snapshot.get_latest(controller))])
    return tracker, event_log


def count_outages(event_log):
    return {row["service"]: (row["outage_count"], row["still_unready"]) for row in summarize_services(event_log.events)}


def test_each_outage_is_counted_once():
    tracker, event_log = start_tracker(*build_workload("web"), build_service("web"), build_slice("web", "web-0"))
    for ready_pods in ([], [], ["web-1"], ["web-1", "web-2"], []):
        tracker.update_endpoints([build_slice("web", *ready_pods)])
    assert count_outages(event_log) == {"shop/web": (2, True)}
    assert len(tracker.list_down_services()) == 1


def test_promotion_empties_a_service_that_selects_no_pod_on_the_drained_node():
    objects = build_workload("db", "node-1", "node-2", kind="StatefulSet")
    objects[-1]["metadata"]["labels"] = {"app": "db", "role": "replica"}
    replicas = build_service("db", "replicas", {"app": "db", "role": "replica"})
    tracker, event_log = start_tracker(*objects, replicas, build_slice("replicas", "db-1"))
    tracker.update_endpoints([build_slice("replicas")])
    assert count_outages(event_log) == {"shop/replicas": (1, True)}


def test_service_without_a_selector_is_tracked_only_if_it_lists_a_pod_of_the_workload():
    services = [build_object("Service", name, {}) for name in ("primary", "external")]
    slices = [build_slice("primary", "db-0"), build_slice("external", "other")]
    _tracker, event_log = start_tracker(*build_workload("db", kind="StatefulSet"), *services, *slices)
    assert count_outages(event_log) == {"shop/primary": (0, False)}


def test_service_that_was_down_initially_never_blocks_but_its_later_outage_is_reported():
    tracker, event_log = start_tracker(*build_workload("web"), build_service("web"), build_slice("web"))
    assert count_outages(event_log) == {} and tracker.list_down_services() == []
    tracker.update_endpoints([build_slice("web", "web-0")])
    tracker.update_endpoints([build_slice("web")])
    assert count_outages(event_log) == {"shop/web": (1, True)} and tracker.list_down_services() == []


def test_deleted_service_has_no_outage():
    tracker, event_log = start_tracker(*build_workload("web"), build_service("web"), build_slice("web", "web-0"))
    tracker.update_endpoints([])
    assert count_outages(event_log) == {"shop/web": (0, False)}


def test_reboot_and_the_restart_of_the_pod_are_one_outage():
    tracker, event_log = start_tracker(*build_workload("web"), build_service("web"), build_slice("web", "web-0"))
    tracker.set_unreachable(["shop/web"], is_unreachable=True)
    for ready_pods in (["web-0"], []):
        tracker.update_endpoints([build_slice("web", *ready_pods)])
    tracker.set_unreachable(["shop/web"], is_unreachable=False)
    assert count_outages(event_log) == {"shop/web": (1, True)}
    tracker.update_endpoints([build_slice("web", "web-0")])
    assert count_outages(event_log) == {"shop/web": (1, False)}


@pytest.mark.parametrize(
    ("patterns", "expected"), [((), False), (("shop/other",), False), (("shop/web",), True), (("shop/front",), True)]
)
def test_consent_may_name_the_workload_or_the_service(patterns, expected):
    tracker, _ = start_tracker(*build_workload("web"), build_service("web", "front"), build_slice("front", "web-0"))
    tracker.update_endpoints([build_slice("front")])
    [tracked] = tracker.list_down_services()
    assert has_outage_consent(tracked, build_policy(allow_downtime=patterns), CycleState()) is expected
    assert has_outage_consent(tracked, build_policy(), CycleState(consented_workloads=tracked.workloads))


def test_workload_that_is_scaled_to_zero_or_deleted_is_not_expected_to_run():
    [running, *_], [idle, *_] = build_workload("web"), build_workload("web", spec={"replicas": 0})
    workload = Workload.from_object(running)
    snapshots = (build_snapshot(objects) for objects in ([running], [idle], []))
    assert [is_expected_to_run(snapshot, workload) for snapshot in snapshots] == [True, False, False]


def test_summary_lists_open_outages_first_with_count_and_duration():
    keys = ("service", "outage_count", "unready_seconds", "still_unready")
    rows = [("shop/a", 0, 0, False), ("shop/b", 2, 90, False), ("shop/c", 1, 3, True)]
    assert format_service_outages([dict(zip(keys, row, strict=True)) for row in rows]) == [
        "Service shop/c had no ready endpoint for 3 s and counting, in 1 outage.",
        "Service shop/b had no ready endpoint for 1 min 30 s, in 2 outages.",
    ]
