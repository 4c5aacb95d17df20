"""The exclusion label never leaves a load balancer without a node that reaches the Service's pods."""

import json
import time

from tests.lab import App, wait_until
from tests.lab.balancer import EXCLUSION, send_balanced_traffic
from tests.lab.machines import RECORD

BALANCER = {"type": "LoadBalancer"}
LOCAL_BALANCER = {**BALANCER, "externalTrafficPolicy": "Local"}


def exclude_nodes(cluster, *nodes):
    for node in nodes:
        cluster.patch("node", node, {"metadata": {"labels": {EXCLUSION: ""}}})


def get_record(cluster, node):
    return json.loads(cluster.get_node(node)["metadata"]["annotations"][RECORD])


def test_last_target_node_needs_consent_and_then_gets_no_label(cluster, namespace, ansible):
    cluster.deploy(namespace, App("web", on="node-2", service=BALANCER))
    exclude_nodes(cluster, "node-2", "node-3")
    task_file, inventory, audit = cluster.create_task_file(), cluster.write_inventory(), cluster.start_audit()
    variables = {"tasks": task_file.path, "load_balancer_delay": "1h"}

    refused = ansible.run_maintenance("node-1", variables, inventory=inventory)
    assert refused.rc != 0 and "no usable node besides node-1" in refused.message
    assert f"node_maintenance_allow_downtime={namespace}/web" in refused.message and audit.list_writes() == []
    assert "no usable node besides node-1" in (refused.report / "report.html").read_text()

    with send_balanced_traffic(cluster, namespace, "web", lag=1, rate=10) as traffic:
        run = ansible.run_maintenance(
            "node-1", {**variables, "allow_downtime": f"{namespace}/web"}, inventory=inventory
        )
    assert (run.rc, traffic.failed, task_file.nodes) == (0, 0, ["node-1"])
    assert not any(EXCLUSION in json.dumps(write.body) for write in audit.list_writes())


def test_pod_behind_a_local_balancer_is_replaced_on_a_target_node(cluster, namespace, ansible):
    """The scheduler prefers node-2, and the second replica is there already. The balancer does not use that node."""
    term = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": ["node-2"]}]}
    preference = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": term}]}
    options = {"pod_spec": {"affinity": {"nodeAffinity": preference}}, "strategy": {"maxUnavailable": 1}}
    cluster.deploy(namespace, App("web", on=["node-1", "node-2"], replicas=2, service=LOCAL_BALANCER, **options))
    exclude_nodes(cluster, "node-2")

    with send_balanced_traffic(cluster, namespace, "web", lag=2, rate=20) as traffic:
        run = ansible.run_maintenance("node-1", {"load_balancer_delay": "6s"})

    assert (run.rc, traffic.failed) == (0, 0), traffic.services
    assert sorted(cluster.list_ready_pod_nodes(namespace, "web")) == ["node-2", "node-3"]
    assert cluster.list_taint_keys("node-2") == []


def test_restored_node_is_a_target_again_before_a_later_run_excludes_the_other(cluster, namespace, ansible):
    cluster.deploy(namespace, App("web", on="node-3", service=BALANCER))
    exclude_nodes(cluster, "node-3")
    task_file, inventory, audit, delay = (
        cluster.create_task_file(),
        cluster.write_inventory(),
        cluster.start_audit(),
        12,
    )

    with send_balanced_traffic(cluster, namespace, "web", lag=2, rate=10) as traffic:
        first = ansible.run_maintenance(
            "node-1", {"tasks": task_file.path, "load_balancer_delay": "4s"}, inventory=inventory
        )
        second = ansible.run_maintenance(
            "node-2", {"tasks": task_file.path, "load_balancer_delay": delay}, inventory=inventory
        )

    assert (first.rc, second.rc, traffic.failed) == (0, 0, 0), traffic.services
    bodies = (write.body for write in audit.list_writes() if write.resource == "nodes")
    labelling = [body["metadata"] for body in bodies if body["metadata"].get("labels", {}).get(EXCLUSION)]
    excluded_at = json.loads(labelling[-1]["annotations"][RECORD])["excluded_at"]
    assert excluded_at >= get_record(cluster, "node-1")["included_at"] + delay


def test_no_task_runs_if_the_other_target_is_excluded_after_the_plan(cluster, namespace, ansible):
    cluster.deploy(namespace, App("web", on="node-3", service=BALANCER))
    exclude_nodes(cluster, "node-3")
    still_registering = json.dumps({"version": 2, "included_at": time.time() + 3600})
    cluster.patch("node", "node-2", {"metadata": {"annotations": {RECORD: still_registering}}})
    task_file = cluster.create_task_file()

    variables = {"tasks": task_file.path, "load_balancer_delay": "6s"}
    run = ansible.run_maintenance("node-1", variables, inventory=cluster.write_inventory(), background=True)
    wait_until(lambda: cluster.is_cordoned("node-1"))
    exclude_nodes(cluster, "node-2")

    assert run.wait().rc != 0 and f"Service {namespace}/web has no usable node besides node-1" in run.output
    assert task_file.nodes == [] and EXCLUSION not in cluster.get_node("node-1")["metadata"]["labels"]
