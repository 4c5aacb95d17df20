"""Which pods are deregistered for a reboot, and when the reboot may begin."""

import pytest

from plugins.module_utils._cluster.balancer_targets import EXCLUSION_LABEL
from plugins.module_utils._cycle.staying_pods import RebootWindow, select_pods_to_deregister
from plugins.module_utils._objects import DEREGISTERED_REASON
from tests.unit.plan_samples import build_node, build_service, build_snapshot, build_workload
from tests.unit.test_service_outages import build_slice

BOTH_PODS = ("edge-0", "edge-1")
EXTERNAL_LOCAL = {"type": "LoadBalancer", "externalTrafficPolicy": "Local"}


def select_pod_names(spec, ready_pods=BOTH_PODS, node_labels=None, status=None):
    objects = build_workload("edge", "node-1", "node-2", kind="DaemonSet")
    objects[1]["status"] = status or objects[1]["status"]
    snapshot = build_snapshot([*objects, build_service("edge", **spec), build_slice("edge", *ready_pods)])
    pods = select_pods_to_deregister(snapshot, build_node("node-1", labels=node_labels))
    return [pod["metadata"]["name"] for pod in pods]


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ({}, ["edge-0"]),
        ({"selector": {"app": "other"}}, []),
        ({"clusterIP": "None"}, []),
        ({"publishNotReadyAddresses": True}, []),
        ({"internalTrafficPolicy": "Local"}, []),
        (EXTERNAL_LOCAL, []),
    ],
)
def test_pod_is_deregistered_only_if_another_node_can_take_its_requests(spec, expected):
    assert select_pod_names(spec) == expected


def test_pod_behind_a_local_balancer_is_deregistered_once_its_node_is_excluded():
    assert select_pod_names(EXTERNAL_LOCAL, node_labels={EXCLUSION_LABEL: "true"}) == ["edge-0"]


def test_last_endpoint_is_not_deregistered_and_not_marked_ready():
    assert select_pod_names({}, ready_pods=["edge-0"]) == []
    deregistered = {"conditions": [{"type": "Ready", "status": "False", "reason": DEREGISTERED_REASON}]}
    assert select_pod_names({}, ready_pods=[], status=deregistered) == ["edge-0"]


def list_open_seconds(delay, reset_seconds, duration):
    window, open_seconds = RebootWindow(delay), []
    for now in range(duration):
        window.record_state(now, is_out_of_service=now not in reset_seconds)
        open_seconds += [now] if window.is_open(now) else []
    return open_seconds


def test_reboot_begins_after_the_delay_and_between_two_resets():
    assert list_open_seconds(5, {7, 17}, 27) == [10, 11, 12, 13, 20, 21, 22, 23]
    assert list_open_seconds(15, {7, 17}, 27) == [20, 21, 22, 23]


def test_reboot_does_not_wait_for_a_kubelet_that_has_stopped():
    assert list_open_seconds(5, set(), 14) == [12, 13]
