"""Fleet safety: the node budget, gates, the maintenance window, and the limits of presurge."""

from pathlib import Path

import pytest

from tests.lab import App, wait_until


@pytest.mark.slow
def test_two_nodes_are_maintained_in_parallel_and_shared_workloads_keep_serving(cluster, namespace, ansible):
    pair = ["node-1", "node-2"]
    cluster.deploy(namespace, App("shared", on=pair, replicas=2), App("single", on="node-2"))
    task_file, boot_ids = cluster.create_task_file(), cluster.get_boot_ids()
    task_file.block(*pair)
    task_file.inject_failure("node-1")
    with cluster.send_traffic(namespace) as traffic:
        variables = {"tasks": task_file.path, "reboot": "always", "max_unavailable": "2"}
        run = ansible.run_maintenance(pair, variables, inventory=cluster.write_inventory(), background=True)
        task_file.wait_for_start(*pair)
        assert {pod["spec"]["nodeName"] for pod in cluster.list_pods(namespace)} == {"node-3"}
        task_file.unblock(*pair)
        run.wait()
    assert run.rc != 0 and traffic.failed == 0
    assert run.statuses == {"node-1": "failed", "node-2": "done"}
    assert cluster.list_rebooted_since(boot_ids) == ["node-2"]
    assert cluster.is_cordoned("node-1") and not cluster.is_cordoned("node-2")


def test_cycle_waits_for_a_displaced_workload_and_reports_its_whole_outage(cluster, namespace, ansible):
    cluster.deploy(namespace, App("db", kind="StatefulSet", on="node-1", startup=3, service=False))
    run = ansible.run_maintenance("node-1", {"state": "maintained", "allow_downtime": True})
    assert run.rc == 0 and len(cluster.list_ready_pod_nodes(namespace, "db")) == 1
    [row] = run.summary["workloads"]
    assert (row["outcome"], row["still_unready"], row["unready_seconds"] > 0) == ("disrupted", False, True)


def test_unavailable_node_consumes_the_node_budget(cluster, ansible):
    cluster.add_fake_node("broken", status={"conditions": [{"type": "Ready", "status": "Unknown"}]})
    audit = cluster.start_audit()
    run = ansible.run_maintenance("node-1", {"state": "maintained"})
    assert run.rc != 0 and "broken (not Ready)" in run.output and "max_unavailable is 1" in run.output
    assert audit.list_writes() == []


def test_on_blocked_skip_maintains_other_nodes_and_fails_at_the_end(cluster, namespace, ansible):
    cluster.deploy(namespace, App("bare", kind="Pod", on="node-1", service=False))
    task_file, node_states = cluster.create_task_file(delegated=True), cluster.get_node_states()
    run = ansible.run_maintenance(["node-1", "node-2"], {"tasks": task_file.path, "on_blocked": "skip"})
    assert run.rc != 0 and f"{namespace}/bare" in run.message
    assert run.statuses == {"node-1": "blocked", "node-2": "done"}
    assert task_file.nodes == ["node-2"] and cluster.get_node_states() == node_states


def test_failing_gate_blocks_the_first_node_and_the_presurge(cluster, namespace, ansible):
    cluster.deploy(namespace, App("web", on="node-2"))
    task_file, node_states = cluster.create_task_file(delegated=True), cluster.get_node_states()
    gate = {"kind": "Node", "name": "node-1", "condition": "metadata.labels.go == 'yes' && !(spec.unschedulable)"}
    nodes = ["node-1", "node-2"]

    blocked_run = ansible.run_maintenance(nodes, {"tasks": task_file.path, "gates": [{**gate, "timeout": 1}]})
    assert blocked_run.rc != 0 and "expired while waiting for the gate on Node node-1" in blocked_run.output
    assert task_file.nodes == [] and cluster.get_node_states() == node_states

    cluster.patch("node", "node-1", {"metadata": {"labels": {"go": "yes"}}})
    task_file.inject_failure("node-1")
    ansible.run_maintenance(nodes, {"tasks": task_file.path, "gates": [gate]})
    assert task_file.nodes == ["node-1"]
    assert cluster.get("deployment", "web", namespace)["metadata"]["generation"] == 1


def test_no_node_or_presurge_starts_after_max_duration(cluster, namespace, ansible):
    slow_app = App("slow", on=["node-1", "node-3"], replicas=2, linger=15, kind="StatefulSet")
    cluster.deploy(namespace, slow_app, App("web", on="node-2"))
    run = ansible.run_maintenance(["node-1", "node-2"], {"state": "maintained", "max_duration": 15})
    assert run.rc != 0 and "max_duration=15s expired before node-2 could start" in run.output
    assert run.statuses == {"node-1": "done", "node-2": "not started"}
    assert cluster.get("deployment", "web", namespace)["metadata"]["generation"] == 1


@pytest.mark.slow
def test_without_capacity_for_a_presurge_the_next_node_waits_for_its_batch(cluster, namespace, ansible):
    cluster.deploy(namespace, App("web", on="node-2"))
    cluster.taint("node-3", "lab.invalid/full")
    task_file, node_states = cluster.create_task_file(delegated=True), cluster.get_node_states()
    task_file.block("node-1")
    with cluster.send_traffic(namespace) as traffic:
        # With an autoscaler the plan cannot rule the surge out, so it is tried.
        variables = {"tasks": task_file.path, "cluster_autoscaler": True}
        run = ansible.run_maintenance(["node-1", "node-2"], variables, background=True)
        task_file.wait_for_start("node-1")
        assert cluster.get_node_states()["node-2"] == node_states["node-2"]
        wait_until(lambda: len(cluster.list_pods(namespace)) == 1, what="the replacement to be deleted")
        task_file.unblock("node-1")
        run.wait()
    assert run.rc == 0 and traffic.failed == 0
    assert cluster.list_ready_pod_nodes(namespace, "web") == ["node-1"]
    assert [row["outcome"] for row in run.summary["workloads"]] == ["moved"]


def test_node_that_runs_the_playbook_is_deferred(cluster, ansible):
    if cluster.provider.spec.provider != "local":
        pytest.skip("the nodes of kind all have one boot ID")
    boot_id = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    cluster.add_fake_node("controller", status={"nodeInfo": {"bootID": boot_id}})
    task_file = cluster.create_task_file(delegated=True)
    run = ansible.run_maintenance("controller", {"tasks": task_file.path, "reboot": "by_tasks", "reboot_timeout": 1})
    assert run.rc != 0 and "controller was deferred: this job runs on it" in run.output
    assert task_file.nodes == [] and not cluster.is_cordoned("controller")


def test_run_whose_lock_is_deleted_reboots_nothing(cluster, ansible):
    task_file, boot_ids = cluster.create_task_file(), cluster.get_boot_ids()
    task_file.block("node-1")
    variables = {"tasks": task_file.path, "reboot": "always"}
    run = ansible.run_maintenance(["node-1", "node-2"], variables, inventory=cluster.write_inventory(), background=True)
    task_file.wait_for_start("node-1")
    cluster.delete("lease", cluster.get_lease()["metadata"]["name"], "kube-system")
    task_file.unblock("node-1")
    assert run.wait().rc != 0 and "lost its lock" in run.output
    assert task_file.nodes == ["node-1"] and cluster.list_rebooted_since(boot_ids) == []
