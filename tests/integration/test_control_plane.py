"""Nodes that run static pods, as a control plane does, and a cluster that changes while the cycle runs."""

import pytest

from tests.lab import App, wait_until

CONTROL_PLANE = {"node-role.kubernetes.io/control-plane": ""}
# Crashes at its start while its node has the file /var/lib/lab/broken.
ETCD = App(
    "etcd",
    container={
        "command": ["sh", "-c", "trap exit TERM; [ ! -e /lab/broken ] && sleep infinity & wait $!"],
        "volumeMounts": [{"name": "lab", "mountPath": "/lab", "readOnly": True}],
    },
    pod_spec={"volumes": [{"name": "lab", "hostPath": {"path": "/var/lib/lab"}}]},
    probe=False,
)


def make_control_plane(cluster, namespace, *nodes):
    for node in nodes:
        cluster.patch("node", node, {"metadata": {"labels": CONTROL_PLANE}})
        cluster.add_static_pod(node, namespace, ETCD)


def test_etcd_that_crashes_after_the_reboot_stops_this_run_and_the_next(cluster, namespace, ansible):
    control_plane_nodes, broken = ["node-1", "node-2"], cluster.provider.get_node_directory("node-1") / "broken"
    make_control_plane(cluster, namespace, *control_plane_nodes)
    boot_ids, inventory = cluster.get_boot_ids(), cluster.write_inventory()
    broken.touch()
    try:
        run = ansible.run_maintenance(
            control_plane_nodes, {"reboot": "always", "reboot_timeout": 30}, inventory=inventory
        )
        rerun = ansible.run_maintenance(
            control_plane_nodes, {"reboot": "always", "reboot_timeout": 2}, inventory=inventory
        )
    finally:
        broken.unlink()

    for stopped in (run, rerun):
        assert stopped.rc != 0 and f"the static pod {namespace}/etcd-node-1 to be Ready" in stopped.message
        assert stopped.statuses == {"node-1": "failed", "node-2": "not started"}
    assert cluster.list_rebooted_since(boot_ids) == ["node-1"] and cluster.is_cordoned("node-1")


@pytest.mark.slow
def test_healthy_control_plane_is_rebooted_member_by_member(cluster, namespace, ansible):
    make_control_plane(cluster, namespace, *cluster.nodes)
    boot_ids = cluster.get_boot_ids()
    run = ansible.run_maintenance(
        cluster.nodes, {"reboot": "always", "max_unavailable": 3}, inventory=cluster.write_inventory()
    )
    assert run.rc == 0 and cluster.list_rebooted_since(boot_ids) == cluster.nodes
    assert run.output.index("node-1 is up") < run.output.index("node-2 cordoned")


def test_node_is_not_rebooted_once_another_control_plane_node_has_gone_down(cluster, ansible):
    cluster.patch("node", "node-1", {"metadata": {"labels": CONTROL_PLANE}})
    cluster.add_fake_node("plane-2", labels=CONTROL_PLANE)
    task_file, boot_ids = cluster.create_task_file(), cluster.get_boot_ids()
    task_file.block("node-1")
    variables = {"tasks": task_file.path, "reboot": "always", "max_unavailable": 3, "recovery_timeout": 2}
    run = ansible.run_maintenance("node-1", variables, inventory=cluster.write_inventory(), background=True)
    task_file.wait_for_start("node-1")
    cluster.set_ready("node", "plane-2", None, "False")
    task_file.unblock("node-1")

    assert run.wait().rc != 0 and "node-1 cannot be drained while plane-2 is down" in run.message
    assert cluster.list_rebooted_since(boot_ids) == []


def test_deleted_node_is_skipped_and_joining_node_is_waited_for(cluster, ansible):
    cluster.add_fake_node("spot")
    task_file = cluster.create_task_file(delegated=True)
    task_file.block("node-1")
    run = ansible.run_maintenance(["node-1", "spot", "node-2"], {"tasks": task_file.path}, background=True)
    task_file.wait_for_start("node-1")
    cluster.delete("node", "spot")
    cluster.add_fake_node("joining", ready=False)
    task_file.unblock("node-1")

    run.wait_for(r"waiting for the other nodes: .*joining \(not Ready\)")
    assert not cluster.is_cordoned("node-2")
    cluster.delete("node", "joining")

    assert run.wait().rc == 0 and run.statuses == {"node-1": "done", "spot": "gone", "node-2": "done"}


def test_previously_unhealthy_daemon_set_is_a_warning(cluster, namespace, ansible):
    cluster.deploy(namespace, App("agent", kind="DaemonSet", service=False, ready_on=["node-3"]), wait=False)
    wait_until(lambda: cluster.list_pods(namespace, node="node-1"))
    run = ansible.run_maintenance("node-1", {"state": "maintained", "reboot_timeout": 20})
    assert run.rc == 0 and f"{namespace}/agent: it is not Ready before the maintenance" in run.output


def test_node_rebooted_by_its_tasks_is_not_done_until_ready(cluster, ansible):
    task_file = cluster.create_task_file(delegated=True)
    task_file.block("node-1")
    run = ansible.run_maintenance(["node-1", "node-2"], {"tasks": task_file.path}, background=True)
    task_file.wait_for_start("node-1")
    cluster.power_off("node-1")
    task_file.unblock("node-1")

    run.wait_for("waiting for a heartbeat of node-1")
    assert cluster.is_cordoned("node-1") and task_file.nodes == ["node-1"]
    cluster.power_on("node-1")

    assert run.wait().rc == 0
    assert [node["rebooted"] for node in run.summary["nodes"]] == [True, False]
