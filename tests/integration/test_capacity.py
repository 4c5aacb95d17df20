"""A drain keeps as much capacity as a workload's own rollout, and does not disrupt other workloads."""

import json
import time
from datetime import datetime

import pytest

from tests.lab import App, wait_until
from tests.soak.invariants import is_node_drained


def test_capacity_and_quorum_are_kept_and_critical_pods_are_evicted_last(cluster, namespace, ansible):
    critical = {"priorityClassName": "system-node-critical"}
    cluster.deploy(
        namespace,
        App("web", on=[*["node-1"] * 7, "node-2"], replicas=8, startup=1, service=False),
        App("db", kind="StatefulSet", on=["node-1", "node-1", "node-2"], replicas=3, startup=2, service=False),
        App("client", on="node-1", pre_stop=12, service=False),
        App("helper", on="node-1", pod_spec=critical, service=False),
    )
    log = ansible.directory / "log"

    with cluster.track_min_ready(namespace) as min_ready:
        result = ansible.run_module("drain", {"nodes": "node-1", "log_file": log})

    assert not result["failed"] and is_node_drained(cluster, "node-1")
    assert min_ready["web"] >= 6 and (min_ready["db"], min_ready["client"], min_ready["helper"]) == (2, 1, 1)
    events = map(json.loads, log.read_text().splitlines())
    stops = {
        event["pod"].partition("-")[0]: datetime.fromisoformat(event["time"].removesuffix("Z")).timestamp()
        for event in events
        if event["type"] == "pod_stopping"
    }
    # The critical pod waits for the other pods' containers to exit, which precedes their deletion.
    assert stops["helper"] == max(stops.values()) > stops["client"] + 10


@pytest.mark.slow
def test_stateful_set_on_two_nodes_of_a_batch_is_evicted_one_pod_at_a_time(cluster, namespace, ansible):
    cluster.deploy(namespace, App("db", kind="StatefulSet", on=cluster.nodes, replicas=3, startup=2))
    with cluster.track_min_ready(namespace) as min_ready, cluster.send_traffic(namespace) as traffic:
        result = ansible.run_module("drain", {"nodes": "node-1, node-2", "max_unavailable": 2})
    assert (result["failed"], min_ready, traffic.failed) == (False, {"db": 2}, 0)


def test_preemption_is_predicted_and_reported_with_consent(cluster, namespace, ansible):
    allocatable = int(cluster.get_node("node-1")["status"]["allocatable"]["memory"].removesuffix("Ki"))
    large = {"container": {"resources": {"requests": {"memory": f"{allocatable * 6 // 10}Ki"}}}, "service": False}
    cluster.create(
        {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "high"}, "value": 9}
    )
    cluster.deploy(namespace, App("preemptible", on="node-2", **large))
    cluster.deploy(namespace, App("urgent", on="node-1", pod_spec={"priorityClassName": "high"}, **large))
    cluster.taint("node-3", "lab.invalid/reserved")
    audit = cluster.start_audit()

    refused = ansible.run_module("drain", {"nodes": "node-1"})
    assert (
        f"{namespace}/preemptible (Deployment on node-1), downtime: the replacement of {namespace}/urgent"
        in refused["msg"]
    )
    assert audit.list_writes() == []

    (row,) = ansible.run_module("drain", {"nodes": "node-1", "allow_downtime": f"{namespace}/preemptible"})["workloads"]
    assert [preempted_pod.partition("/")[2].partition("-")[0] for preempted_pod in row["preempted"]] == ["preemptible"]


def test_ready_pod_on_a_powered_off_node_does_not_count_as_available(cluster, namespace, ansible):
    spread_options = {"on": ["node-1", "node-2"], "replicas": 2, "service": False}
    cluster.deploy(namespace, App("db", kind="StatefulSet", **spread_options))
    cluster.power_off("node-2")
    time.sleep(15)
    audit = cluster.start_audit()

    result = ansible.run_module("drain", {"nodes": "node-1", "max_unavailable": 2})

    assert result["failed"] and "it is the only Ready pod" in result["msg"]
    assert audit.list_writes() == []


@pytest.mark.slow
def test_hard_spread_constraint_is_predicted_and_named_in_an_early_failure(cluster, namespace, ansible):
    spread = {"maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "DoNotSchedule"}
    constraints = {"topologySpreadConstraints": [{**spread, "labelSelector": {"matchLabels": {"app": "web"}}}]}
    cluster.deploy(
        namespace, App("web", on=cluster.nodes, replicas=12, pdb={"maxUnavailable": 1}, pod_spec=constraints)
    )

    with cluster.send_traffic(namespace) as traffic:
        run = ansible.run_maintenance("node-1")

    assert "its topologySpreadConstraints count the drained node" in run.output
    assert run.rc != 0 and "nodeTaintsPolicy: Honor" in run.message and "drain_timeout" not in run.message
    assert traffic.failed == 0
    wait_until(lambda: len(cluster.list_ready_pod_nodes(namespace, "web")) == 12, what="all pods to be Ready")
