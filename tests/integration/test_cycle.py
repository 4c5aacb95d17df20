"""The cycle on real nodes: tasks, reboots, and the state after a failure."""

import json

import pytest

from tests.lab import App, wait_until

DRAIN_TAINT = "status-taint.cluster-autoscaler.kubernetes.io/graceful-drain"
SCALE_DOWN = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
NO_BALANCER = "node.kubernetes.io/exclude-from-external-load-balancers"


def get_last_screen(run):
    return "\n".join([line.text for line in run.lines if line.text][-24:])


@pytest.mark.slow
def test_three_nodes_are_patched_and_rebooted_without_a_lost_request(cluster, namespace, ansible):
    cluster.deploy(
        namespace,
        App("first", on="node-1", pdb={"minAvailable": 1}),
        App("second", on="node-2"),
        App("spread", on=["node-1", "node-3"], replicas=2),
        App("agent", kind="DaemonSet", service=False),
    )
    cluster.patch("node", "node-1", {"metadata": {"annotations": {SCALE_DOWN: "false"}}})
    cluster.patch("node", "node-2", {"metadata": {"labels": {NO_BALANCER: ""}}})
    node_states, boot_ids, task_file, audit = (
        cluster.get_node_states(),
        cluster.get_boot_ids(),
        cluster.create_task_file(),
        cluster.start_audit(),
    )
    by_name_short_name_and_address = {"node-1": "node-1", "node-2.lab.invalid": "node-2", "rack-7": "node-3"}
    inventory = cluster.write_inventory(by_name_short_name_and_address, aliases=["node-1", "node-2.lab.invalid"])
    task_file.block("node-1")

    with cluster.send_traffic(namespace) as traffic:
        variables = {"tasks": task_file.path, "reboot": "always"}
        run = ansible.run_maintenance(cluster.nodes, variables, inventory=inventory, background=True)
        task_file.wait_for_start("node-1")
        drained_state = cluster.get_node_states()["node-1"]
        assert drained_state["cordoned"] and NO_BALANCER in drained_state["labels"]
        assert (
            drained_state["annotations"][SCALE_DOWN]
            == drained_state["annotations"]["karpenter.sh/do-not-disrupt"]
            == "true"
        )
        wait_until(lambda: cluster.list_ready_pod_nodes(namespace, "second") == ["node-3"], what="the presurge")
        assert not cluster.is_cordoned("node-2")
        assert cluster.list_taint_keys("node-2")[0].startswith(DRAIN_TAINT) and cluster.list_taint_keys("node-3") == []
        task_file.unblock("node-1")
        run.wait()

    assert run.rc == 0
    assert traffic.failed == 0
    assert task_file.nodes == task_file.machines == cluster.list_rebooted_since(boot_ids) == cluster.nodes
    assert any("PreferNoSchedule" in json.dumps(write.body) for write in audit.list_writes())
    assert cluster.get_node_states() == node_states
    assert cluster.get_lease() is None
    assert run.statuses == dict.fromkeys(cluster.nodes, "done")


def test_if_required_reboots_only_nodes_that_require_it(cluster, ansible):
    red_hat = "/usr/local/bin/needs-restarting"
    cluster.run_ssh("node-1", "touch /run/reboot-required")
    cluster.run_ssh(
        "node-3", f"printf '#!/bin/sh\\necho Reboot is required; exit 1\\n' >{red_hat} && chmod +x {red_hat}"
    )
    boot_ids = cluster.get_boot_ids()
    try:
        variables = {"reboot": "if_required", "max_unavailable": "100%"}
        run = ansible.run_maintenance(cluster.nodes, variables, inventory=cluster.write_inventory())
    finally:
        cluster.run_ssh("node-3", f"rm {red_hat}")
    assert run.rc == 0
    assert cluster.list_rebooted_since(boot_ids) == ["node-1", "node-3"]
    assert run.statuses["node-2"] == "not needed" and "node-2 cordoned" not in run.output


def test_node_without_a_host_gets_no_task_and_no_reboot_on_the_controller(cluster, ansible):
    task_file, audit = cluster.create_task_file(), cluster.start_audit()
    refused = ansible.run_maintenance("node-1", {"reboot": "always"})
    assert refused.rc != 0 and "No inventory host matches node-1" in refused.output
    assert audit.list_writes() == []

    run = ansible.run_maintenance("node-1", {"tasks": task_file.path})
    assert run.rc != 0 and "give the task a delegate_to" in get_last_screen(run)
    assert task_file.nodes == []


def test_failed_tasks_stop_the_cycle_and_a_rerun_resumes_it(cluster, namespace, ansible):
    cluster.deploy(namespace, App("web", on="node-3", ready_on=["node-3"]))
    old_pods = [pod["metadata"]["name"] for pod in cluster.list_pods(namespace, "web")]
    node_states, boot_ids, task_file, inventory = (
        cluster.get_node_states(),
        cluster.get_boot_ids(),
        cluster.create_task_file(),
        cluster.write_inventory(),
    )
    variables = {"tasks": task_file.path, "reboot": "always"}
    task_file.inject_failure("node-2")

    with cluster.send_traffic(namespace) as traffic:
        run = ansible.run_maintenance(cluster.nodes, variables, inventory=inventory)
        wait_until(lambda: [pod["metadata"]["name"] for pod in cluster.list_pods(namespace, "web")] == old_pods)
    assert run.rc != 0 and traffic.failed == 0
    assert run.statuses == {"node-1": "done", "node-2": "failed", "node-3": "not started"}
    for fragment in ("Patch", "the disk is full", "node-2 stays cordoned", "Run the same command again"):
        assert fragment in get_last_screen(run)
    assert "node-3 tainted" in run.output and cluster.get_node_states()["node-3"] == node_states["node-3"]
    assert cluster.is_cordoned("node-2") and cluster.list_rebooted_since(boot_ids) == ["node-1"]

    cluster.delete("deployment", "web", namespace)
    wait_until(lambda: not cluster.list_pods(namespace))
    task_file.clear_failure("node-2")
    boot_ids = cluster.get_boot_ids()
    rerun = ansible.run_maintenance(cluster.nodes, variables, inventory=inventory)
    assert rerun.rc == 0
    assert rerun.statuses == {"node-1": "done earlier", "node-2": "done", "node-3": "done"}
    assert cluster.list_rebooted_since(boot_ids) == ["node-2", "node-3"]
    assert cluster.get_node_states() == node_states and cluster.get_lease() is None


def test_host_that_becomes_unreachable_stays_cordoned_and_is_reported(cluster, ansible):
    unreachable_task = {"ansible.builtin.set_fact": {"ansible_port": 1}}
    task_file, node_states = (
        cluster.create_task_file(unreachable_task, {"ansible.builtin.raw": "true"}),
        cluster.get_node_states(),
    )
    run = ansible.run_maintenance(["node-1", "node-2"], {"tasks": task_file.path}, inventory=cluster.write_inventory())
    assert run.rc != 0
    assert "node-1 became unreachable" in get_last_screen(run)
    assert run.statuses == {"node-1": "failed", "node-2": "not started"}
    assert cluster.is_cordoned("node-1") and cluster.get_node_states()["node-2"] == node_states["node-2"]


def test_reboot_command_that_fails_leaves_the_node_cordoned(cluster, ansible):
    cluster.run_ssh("node-1", "cp /usr/sbin/shutdown /run/shutdown; printf '#!/bin/sh\\nexit 1\\n' >/usr/sbin/shutdown")
    try:
        run = ansible.run_maintenance(["node-1", "node-2"], {"reboot": "always"}, inventory=cluster.write_inventory())
    finally:
        cluster.run_ssh("node-1", "cp /run/shutdown /usr/sbin/shutdown")
    assert run.rc != 0 and "Maintenance of node-1 failed: Reboot" in get_last_screen(run)
    assert run.statuses == {"node-1": "failed", "node-2": "not started"}
    assert cluster.is_cordoned("node-1")


def test_tasks_that_did_not_reboot_the_node_run_again_next_time(cluster, ansible):
    task_file = cluster.create_task_file(delegated=True)
    for _ in range(2):
        run = ansible.run_maintenance("node-1", {"tasks": task_file.path, "reboot": "by_tasks", "reboot_timeout": 1})
        assert run.rc != 0 and "node-1 to report a new boot ID" in get_last_screen(run)
    assert task_file.nodes == ["node-1", "node-1"] and cluster.is_cordoned("node-1")


def test_check_mode_and_invalid_input_run_no_task_and_write_nothing(cluster, namespace, ansible):
    cluster.deploy(namespace, App("web", on="node-1"))
    task_file, audit, inventory = cluster.create_task_file(), cluster.start_audit(), cluster.write_inventory()
    variables = {"tasks": task_file.path, "reboot": "always"}

    checked = ansible.run_maintenance(cluster.nodes, variables, inventory=inventory, check=True)
    assert checked.rc == 0 and f"{namespace}/web" in checked.output
    assert checked.statuses == dict.fromkeys(cluster.nodes, "planned")

    some_pods = ansible.run_maintenance("node-1", {**variables, "pod_selector": "app=web"}, inventory=inventory)
    assert some_pods.rc != 0 and "pod_selector would leave pods" in some_pods.output

    limited = ansible.run_maintenance("node-1", variables, inventory=inventory, args=["--limit", "node-2"])
    assert limited.rc != 0 and "--limit leaves out localhost, node-1" in limited.output

    assert task_file.nodes == [] and audit.list_writes() == []
    assert "order, up to 1 at once: 1. node-1  2. node-2  3. node-3" in checked.output
