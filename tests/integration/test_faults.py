"""A sample of the soak's faults. `make soak` runs them all, at every phase."""

import math

import pytest

from tests.lab import App, FaultProxy
from tests.soak import faults, invariants
from tests.soak.trial import build_target_app, run_trial

PAIR = App("pair", on=["node-1", "node-2"], replicas=2, kind="StatefulSet")


def inject_combined_faults(fault_context):
    faults.drop_responses(fault_context)
    faults.replace_taints(fault_context)
    faults.inject_5xx(fault_context)


@pytest.mark.parametrize(
    ("fault", "phase", "method"),
    [
        (faults.block_watches, "surge", "restart"),
        pytest.param(faults.expire_watches, "surge", "handoff", marks=pytest.mark.slow),
        (inject_combined_faults, "taint", "restart"),
        (faults.deploy_new_release, "surge", "restart"),
        pytest.param(faults.delete_deployment, "surge", "handoff", marks=pytest.mark.slow),
        pytest.param(faults.restart_api, "cordon", "handoff", marks=pytest.mark.slow),
        pytest.param(faults.freeze_api, "surge", "restart", marks=pytest.mark.slow),
    ],
)
def test_drain_completes_despite_fault(cluster, namespace, ansible, fault, phase, method):
    outcome = run_trial(cluster, namespace, ansible, [build_target_app(method), PAIR], fault, phase, timeout=90)
    assert (outcome.was_injected, outcome.status, outcome.problems) == (True, "drained", [])


@pytest.mark.slow
def test_persistent_api_outage_prints_the_command_that_completes_the_rollback(cluster, namespace, ansible):
    outcome = run_trial(
        cluster, namespace, ansible, [build_target_app("handoff")], faults.reject_connections, "surge", timeout=5
    )
    assert (outcome.status, outcome.problems) == ("rolled back by command", [])


def test_stopped_controller_manager_is_named(cluster, namespace, ansible):
    outcome = run_trial(
        cluster, namespace, ansible, [build_target_app("restart")], faults.pause_controller_manager, "taint", timeout=7
    )
    assert (outcome.status, outcome.problems, outcome.failed_requests) == ("rolled back", [], 0)
    assert "no new pod was created" in outcome.run.output
    assert "kube-controller-manager is stalled" in outcome.run.output


def test_drain_of_a_powered_off_node(cluster, namespace, ansible):
    cluster.deploy(
        namespace, App("web", on="node-1", pdb={"minAvailable": 1}, pod_spec={"terminationGracePeriodSeconds": 1})
    )
    cluster.power_off("node-1", mark_unready=True)
    timed_out_result = ansible.run_module("drain", {"nodes": "node-1", "drain_timeout": 4})
    assert timed_out_result["failed"]
    assert "terminating on a node that is not Ready; skip_wait_for_delete_timeout" in timed_out_result["msg"]
    assert invariants.is_node_unchanged(cluster, "node-1")
    assert not ansible.run_module("drain", {"nodes": "node-1", "skip_wait_for_delete_timeout": "1s"})["failed"]
    assert cluster.is_cordoned("node-1")


def test_retry_after_of_a_429_is_respected(cluster, namespace, ansible):
    with FaultProxy(cluster) as proxy:
        # A retry before Retry-After elapses gets a 400, which is not retried.
        fault_context = faults.FaultContext(cluster, namespace, proxy)
        early = []

        def reject_early_retries():
            early.append(proxy.fail("PATCH /api/v1/nodes/", 400, times=math.inf))
            fault_context.schedule_action(1.5, lambda: setattr(early[0], "times", 0))

        proxy.call_before("PATCH /api/v1/nodes/", reject_early_retries)
        throttle_rule = proxy.fail("PATCH /api/v1/nodes/", 429, retry_after=3)
        result = ansible.run_module("drain", {"nodes": "node-1"}, kubeconfig=proxy.kubeconfig)
    assert (result["failed"], throttle_rule.hits, early[0].hits) == (False, 1, 0)
