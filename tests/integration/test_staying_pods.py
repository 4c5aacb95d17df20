"""A DaemonSet has a pod on each node behind one Service, and a node reboots."""

import time

import pytest

from tests.lab import App, is_ready, wait_until


def test_reboot_loses_no_request_to_a_daemon_set(cluster, namespace, ansible):
    cluster.deploy(namespace, App("ingress", kind="DaemonSet"))
    cluster.set_reboot("node-1", 5)
    [old_pod] = cluster.list_pods(namespace, node="node-1")

    with cluster.send_traffic(namespace) as traffic:
        run = ansible.run_maintenance("node-1", {"reboot": "always"}, inventory=cluster.write_inventory())

    assert (run.rc, traffic.failed) == (0, 0), traffic.services
    assert f"from their Services: {namespace}/{old_pod['metadata']['name']}" in run.output
    assert cluster.list_ready_pod_nodes(namespace, "ingress") == cluster.nodes
    assert [row["outage_count"] for row in run.summary["services"]] == [0]


@pytest.mark.slow
def test_pod_stays_deregistered_until_the_tasks_reboot_its_node(cluster, namespace, ansible):
    def get_pod():
        [pod] = cluster.list_pods(namespace, node="node-1")
        return pod

    def is_marked_again():
        pod = get_pod()
        return pod["metadata"]["resourceVersion"] != marked_version and not is_ready(pod)

    cluster.deploy(namespace, App("ingress", kind="DaemonSet"))
    task_file = cluster.create_task_file(delegated=True)
    task_file.block("node-1")

    with cluster.send_traffic(namespace) as traffic:
        run = ansible.run_maintenance("node-1", {"tasks": task_file.path, "reboot": "by_tasks"}, background=True)
        task_file.wait_for_start("node-1")
        marked_version = wait_until(lambda: not is_ready(pod := get_pod()) and pod)["metadata"]["resourceVersion"]
        wait_until(is_marked_again, what="the kubelet's reset to be undone", interval=0.1)
        time.sleep(3)  # Between two resets. A reboot in the instant after one is a documented limit.
        cluster.power_off("node-1")
        task_file.unblock("node-1")
        run.wait_for("waiting for node-1 to report a new boot ID")
        cluster.power_on("node-1")
        run.wait()

    assert (run.rc, traffic.failed) == (0, 0), traffic.services
    assert cluster.list_ready_pod_nodes(namespace, "ingress") == cluster.nodes


@pytest.mark.slow
def test_without_deregistration_delay_the_reboot_does_lose_requests(cluster, namespace, ansible):
    cluster.deploy(namespace, App("ingress", kind="DaemonSet"))
    cluster.set_reboot("node-1", 15)
    with cluster.send_traffic(namespace) as traffic:
        variables = {"reboot": "always", "deregistration_delay": 0}
        assert ansible.run_maintenance("node-1", variables, inventory=cluster.write_inventory()).rc == 0
    assert traffic.failed > 0


@pytest.mark.slow
def test_pod_returns_to_its_service_after_failed_tasks(cluster, namespace, ansible):
    cluster.deploy(namespace, App("ingress", kind="DaemonSet"))
    task_file = cluster.create_task_file(delegated=True)
    task_file.inject_failure("node-1")
    run = ansible.run_maintenance("node-1", {"tasks": task_file.path, "reboot": "by_tasks"})
    assert run.rc != 0 and "deregistering the pods that stay on node-1" in run.output
    wait_until(lambda: cluster.list_ready_pod_nodes(namespace, "ingress") == cluster.nodes)
