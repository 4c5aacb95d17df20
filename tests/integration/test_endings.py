"""However a cycle ends, no node is taken down without the lock, and the operator gets a report."""

import json
import os
import signal

import pytest

from tests.lab import App, wait_until
from tests.lab.machines import LOCK
from tests.lab.monitoring import Receiver


def start_blocked_cycle(cluster, ansible, nodes=("node-1", "node-2"), **variables):
    """Return a run whose task file waits on node-1, and that task file."""
    task_file = cluster.create_task_file()
    task_file.block("node-1")
    variables = {"tasks": task_file.path, "reboot": "always", **variables}
    run = ansible.run_maintenance(nodes, variables, inventory=cluster.write_inventory(), background=True)
    task_file.wait_for_start("node-1")
    return run, task_file


def read_report(ansible):
    [path] = {path.resolve() for path in ansible.directory.rglob("report.json")}
    return json.loads(path.read_text())


@pytest.mark.parametrize(
    ("number", "group"),
    [(signal.SIGINT, True), (signal.SIGTERM, False), pytest.param(signal.SIGHUP, True, marks=pytest.mark.slow)],
    ids=["ctrl-c", "sigterm", "sighup"],
)
def test_signal_rolls_back_the_surge_keeps_the_cordon_and_reports(cluster, namespace, ansible, number, group):
    cluster.deploy(namespace, App("web", on="node-2", ready_on=["node-2"]))
    node_states, template = cluster.get_node_states(), cluster.get("deployment", "web", namespace)["spec"]["template"]
    with Receiver() as webhook, cluster.send_traffic(namespace) as traffic:
        run, task_file = start_blocked_cycle(cluster, ansible, notify=webhook.url.replace("http", "json"))
        wait_until(lambda: len(cluster.list_pods(namespace)) == 2, what="the presurge")
        run.send_signal(number, group=group)
        wait_until(lambda: any(post["type"] == "failure" for post in webhook.posted), 60, "the notification")
        task_file.unblock("node-1")
        wait_until(lambda: not run.list_processes(), what="the processes to end")

    assert run.wait().rc != 0 and traffic.failed == 0
    assert cluster.get("deployment", "web", namespace)["spec"]["template"] == template
    assert cluster.is_cordoned("node-1") and cluster.get_node_states()["node-2"] == node_states["node-2"]
    assert not cluster.get_lease()["spec"].get("holderIdentity")
    report = read_report(ansible)
    assert (report["outcome"], report["still_cordoned"]) == ("failed", ["node-1"])


def test_suspended_run_does_not_reboot_a_node_that_another_run_has_finished(cluster, ansible):
    suspended, task_file = start_blocked_cycle(cluster, ansible)
    process_ids = [int(process.name) for process in suspended.list_processes()]
    for process_id in process_ids:
        os.kill(process_id, signal.SIGSTOP)
    cluster.patch("lease", LOCK, {"spec": {"leaseDurationSeconds": 1}}, "kube-system")
    task_file.unblock("node-1")
    variables = {"tasks": task_file.path, "reboot": "always"}
    assert ansible.run_maintenance("node-1", variables, inventory=cluster.write_inventory()).rc == 0
    boot_ids, audit = cluster.get_boot_ids(), cluster.start_audit()

    for process_id in process_ids:
        os.kill(process_id, signal.SIGCONT)

    assert suspended.wait().rc != 0 and "lost its lock" in suspended.output
    assert cluster.list_rebooted_since(boot_ids) == [] and "node-2" not in task_file.nodes
    assert [write for write in audit.list_writes() if write.resource.startswith(("nodes", "pods"))] == []


def test_no_other_run_starts_while_a_task_outlives_its_coordinator(cluster, ansible):
    boot_ids = cluster.get_boot_ids()
    run, task_file = start_blocked_cycle(cluster, ansible)
    os.kill(run.find_coordinator(), signal.SIGKILL)

    for lock_namespace in ("kube-system", "default"):
        variables = {"tasks": task_file.path, "lock_namespace": lock_namespace}
        other = ansible.run_maintenance("node-1", variables, inventory=cluster.write_inventory())
        assert other.rc != 0 and "Another run is in progress" in other.message

    task_file.unblock("node-1")
    assert run.wait().rc != 0 and "The coordinator process of this run has exited" in run.output
    assert task_file.nodes == ["node-1"] and cluster.list_rebooted_since(boot_ids) == []


def test_failure_in_post_tasks_is_reported_without_an_invented_cause(cluster, ansible):
    task_file = cluster.create_task_file()
    play = {
        "hosts": "nodes",
        "serial": 1,
        "roles": ["graceful.k8s.node_maintenance"],
        "post_tasks": [{"ansible.builtin.fail": {"msg": "the smoke test failed"}}],
    }
    variables = {"node_maintenance_tasks": task_file.path}
    run = ansible.run_tasks([], variables, play=play, inventory=cluster.write_inventory())
    wait_until(lambda: not run.list_processes(), what="the coordinator to end")

    assert run.rc != 0 and task_file.nodes == ["node-1"]
    report = read_report(ansible)
    assert "Ansible's output shows why" in report["message"] and "cancelled" not in report["message"]
    assert [node["status"] for node in report["nodes"]] == ["done", "not started", "not started"]
    assert not cluster.get_lease()["spec"].get("holderIdentity")
