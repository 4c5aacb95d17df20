"""Deregistration and eviction of pods, tested with scripted snapshots."""

import random

import pytest

from plugins.module_utils._drain.methods.base import MoveStatus
from plugins.module_utils._drain.stop_requests import RemainingPodNotReadyError
from plugins.module_utils._kube.errors import ApiError, Forbidden, Transient
from plugins.module_utils._objects import is_ready
from tests.unit.drain_script import DrainScript, build_ready_status, describe_request
from tests.unit.plan_samples import DRAINED_NODE, PROBED, build_pdb, build_service, build_workload

BY_THE_PDB = Transient("Cannot evict pod as it would violate the pod's disruption budget.", 429)


def build_stateful_set(*on, name="db", **options):
    return build_workload(name, *on, kind="StatefulSet", **options)


def build_pair_script(**options):
    return DrainScript(*build_stateful_set(DRAINED_NODE, "node-2"), build_service("db"), **options)


def test_pod_is_dry_run_evicted_then_deregistered_then_evicted_after_the_delay():
    script = build_pair_script()
    assert script.run() == ["DryRunEviction db-0", "mark_not_ready db-0"]
    assert script.run(4.9) == []
    assert script.run(0.2) == ["Evict db-0"]


def test_pod_is_evicted_immediately_without_a_delay_or_a_service():
    assert build_pair_script(deregistration_delay=0).run() == ["Evict db-0"]
    assert DrainScript(*build_stateful_set(DRAINED_NODE, "node-2")).run() == ["Evict db-0"]


def test_delay_restarts_when_the_kubelet_restores_readiness():
    script = build_pair_script()
    script.run()
    script.run(3)
    script.set_status("db-0", build_ready_status())
    assert script.run() == ["mark_not_ready db-0"]
    assert script.run(4) == []
    assert script.run(1.1) == ["Evict db-0"]


def test_peer_service_that_publishes_unready_addresses_does_not_block_the_eviction():
    script = DrainScript(
        *build_stateful_set(DRAINED_NODE, "node-2"),
        build_service("db"),
        build_service("db", "peers", publishNotReadyAddresses=True),
    )
    script.run()
    assert script.run(5.1) == ["Evict db-0"]


def test_pod_is_not_stopped_while_it_is_a_ready_endpoint():
    script = build_pair_script()
    script.has_endpoint_controller = False
    script.run()
    assert script.run(8) == []
    script.has_endpoint_controller = True
    script.put_object(script.get_pod("db-0"))
    assert script.run() == script.run(4) == []  # Proxies have only now learned of it.
    assert script.run(1.1) == ["Evict db-0"]


def test_pod_is_not_marked_again_while_its_eviction_is_in_flight():
    script = build_pair_script()
    script.run()
    assert script.advance_time(5.1) == ["Evict db-0"]
    script.set_status("db-0", build_ready_status())
    assert script.advance_time() == []


def test_delays_of_different_workloads_run_concurrently():
    script = DrainScript(
        *build_stateful_set(DRAINED_NODE, "node-2"),
        *build_stateful_set(DRAINED_NODE, "node-2", name="mq"),
        build_service("db"),
        build_service("mq"),
    )
    script.run()
    assert script.run(5.1) == ["Evict db-0", "Evict mq-0"]


def test_readiness_is_restored_when_the_remaining_pod_fails_during_the_delay():
    script = build_pair_script()
    script.run()
    script.set_status("db-1", build_ready_status(status="False"))
    assert script.run(1) == ["restore_readiness db-0"]
    assert script.run(10) == []


def test_unready_remaining_pod_blocks_the_eviction():
    script = build_pair_script(deregistration_delay=0)
    assert script.advance_time() == ["Evict db-0"]
    assert script.pending_requests[0].remaining_pods[0]["metadata"]["name"] == "db-1"
    script.complete_request("Evict db-0", RemainingPodNotReadyError(["node-2"]))
    assert script.run(1) == script.run(10) == []


def test_deregistrations_never_exceed_the_pdb():
    script = DrainScript(
        *build_stateful_set(DRAINED_NODE, DRAINED_NODE, DRAINED_NODE, "node-2"),
        build_service("db"),
        build_pdb("db", 4, 1, maxUnavailable=1),
    )
    assert script.run() == ["DryRunEviction db-0", "mark_not_ready db-0"]
    assert script.run(5.1) == ["Evict db-0"]


def test_readiness_is_restored_when_the_pdb_keeps_denying_the_eviction():
    script = DrainScript(
        *build_stateful_set(DRAINED_NODE, "node-2"), build_service("db"), build_pdb("db", 2, 1, maxUnavailable=1)
    )
    script.run()
    for seconds in (5.1, 1, 1):
        assert script.advance_time(seconds) == ["Evict db-0"]
        script.complete_request("Evict db-0", BY_THE_PDB)
        last_requests = script.advance_time()
    assert last_requests == ["restore_readiness db-0"]


def test_webhook_guarded_pod_is_not_deregistered_and_gets_a_real_eviction():
    script, denial = build_pair_script(), ApiError('admission webhook "db" denied the request', 429)
    script.advance_time()
    script.complete_request("DryRunEviction db-0", denial)
    assert script.advance_time() == ["Evict db-0"]
    script.complete_request("Evict db-0", denial)
    assert script.advance_time() == [] and is_ready(script.get_pod("db-0"))


def test_forbidden_deregistration_evicts_with_a_warning():
    script = build_pair_script()
    script.advance_time()
    script.complete_request("DryRunEviction db-0")
    script.advance_time()
    script.complete_request("mark_not_ready db-0", Forbidden("no", 403))
    assert script.run() == ["Evict db-0"]
    assert "could not be marked NotReady" in script.list_messages("warning")[0]


def test_hanging_write_blocks_no_other_workload():
    script = DrainScript(
        *build_stateful_set(DRAINED_NODE, "node-2"),
        *build_stateful_set(DRAINED_NODE, "node-2", name="mq"),
        build_service("db"),
        build_service("mq"),
    )
    script.advance_time()
    script.complete_request("DryRunEviction mq-0")
    assert script.advance_time() == ["mark_not_ready mq-0"]
    script.complete_request("mark_not_ready mq-0")
    script.advance_time()
    assert script.advance_time(5.1) == ["Evict mq-0"]


def test_stateful_set_pod_is_evicted_only_after_the_previous_one_is_ready():
    objects = build_stateful_set(DRAINED_NODE, DRAINED_NODE, "node-2")
    script = DrainScript(*objects)
    assert script.run() == ["Evict db-0"]
    script.remove_pod("db-0")
    script.add_pod("db-0", objects[1], status=build_ready_status(status="False"))
    assert script.run(30) == []
    script.set_status("db-0", build_ready_status(30))
    assert script.run() == ["Evict db-1"]


def test_without_keep_capacity_pods_are_evicted_together():
    objects = build_stateful_set(DRAINED_NODE, DRAINED_NODE, "node-2", "node-2", "node-3")
    assert DrainScript(*objects, keep_capacity=False).run() == ["Evict db-0", "Evict db-1"]


def test_unschedulable_replacement_ends_the_wait_and_is_logged():
    objects = build_stateful_set(DRAINED_NODE, DRAINED_NODE, "node-2", "node-2", "node-3")
    script = DrainScript(*objects)
    script.run()
    script.remove_pod("db-0")
    pending = {"phase": "Pending", "conditions": [{"type": "PodScheduled", "status": "False", "message": "no room"}]}
    script.add_pod("db-0", objects[1], on="", status=pending)
    assert script.run() == []
    assert script.run(21) == ["Evict db-1"]
    assert "cannot keep its capacity" in script.list_messages("warning")[0]


def test_replacement_that_crashes_stops_the_drain_before_the_next_pod():
    objects = build_stateful_set(DRAINED_NODE, DRAINED_NODE, "node-2")
    script = DrainScript(*objects)
    script.run()
    script.remove_pod("db-0")
    crashing = [{"name": "app", "restartCount": 3, "lastState": {"terminated": {"exitCode": 1}}}]
    script.add_pod("db-0", objects[1], status={**build_ready_status(status="False"), "containerStatuses": crashing})
    assert script.run(1) == []
    assert script.reconciler.list_with_status(MoveStatus.FAILED)


def test_critical_pods_are_evicted_last():
    critical = {"priority": 2_000_001_000, "containers": [PROBED]}
    script = DrainScript(
        *build_stateful_set(DRAINED_NODE, "node-2"),
        *build_stateful_set(DRAINED_NODE, "node-2", name="agent", pod_spec=critical),
    )
    assert script.run() == ["Evict db-0"]
    script.remove_pod("db-0")
    assert script.run() == ["Evict agent-0"]


@pytest.mark.parametrize("seed", range(30))
def test_pdb_and_delays_are_respected_for_any_order_of_responses_and_resets(seed):
    rng, objects = random.Random(seed), build_stateful_set(*[DRAINED_NODE] * 4, "node-2")
    allowed = rng.randint(1, 3)
    script = DrainScript(*objects, build_service("db"), build_pdb("db", 5, allowed, maxUnavailable=allowed))
    last_ready, starting = {}, []
    for _ in range(1500):
        script.advance_time(0.2)
        for request in [request for request in script.pending_requests if rng.random() < 0.5]:
            description = describe_request(request)
            script.complete_request(description)
            if description.startswith("Evict") and not is_ready(script.get_pod(name := description.split()[1])):
                assert script.state.now - last_ready[name] >= 5
                script.remove_pod(name)
                starting.append(f"{name}-again")
        pods = {name: pod for (kind, name), pod in script.objects.items() if kind == "Pod"}
        last_ready |= {name: script.state.now for name, pod in pods.items() if is_ready(pod)}
        assert sum(map(is_ready, pods.values())) >= 5 - allowed
        if starting and rng.random() < 0.1:
            script.add_pod(starting.pop(), objects[1])
        if rng.random() < 0.01 and not script.pending_requests:
            script.set_status(rng.choice(list(pods)), build_ready_status())
        if all(move.is_done for move in script.reconciler):
            return
    pytest.fail("the pods never left")


@pytest.mark.parametrize(
    "objects",
    [
        build_stateful_set(DRAINED_NODE, "node-2"),
        build_stateful_set(DRAINED_NODE, "node-2", "node-3"),
        [*build_stateful_set(DRAINED_NODE, "node-2", "node-3"), build_pdb("db", 3, allowed=1, maxUnavailable=1)],
    ],
    ids=["last pod", "quorum", "pdb"],
)
def test_concurrent_drains_count_each_others_evictions(objects):
    script = DrainScript(*objects, build_service("db"))
    script.add_concurrent_drain("node-2")
    assert script.run() == ["DryRunEviction db-0", "mark_not_ready db-0"]
    assert script.run(5.1) == ["Evict db-0"]
