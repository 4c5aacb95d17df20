"""A cycle in a cluster that changes during the tasks, and the runs that follow an interrupted one."""

from tests.lab import App, wait_until
from tests.lab.machines import LOCK
from tests.lab.runner import CHECKOUT

POOL_CRD = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "pools.lab.invalid"},
    "spec": {
        "group": "lab.invalid",
        "scope": "Namespaced",
        "names": {"kind": "Pool", "plural": "pools"},
        "versions": [
            {
                "name": "v1",
                "served": True,
                "storage": True,
                "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}},
                "subresources": {"scale": {"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.n"}},
            }
        ],
    },
}


def kill_run(cluster, run):
    """Also shortens the Lease, so that the next run need not wait for it to expire."""
    run.kill_all()
    wait_until(lambda: run.rc is not None)
    cluster.patch("lease", LOCK, {"spec": {"leaseDurationSeconds": 1}}, "kube-system")


def test_recovery_follows_the_scale_of_a_custom_resource(cluster, namespace, ansible):
    cluster.create(POOL_CRD)
    manifest = {"apiVersion": "lab.invalid/v1", "kind": "Pool", "metadata": {"name": "pool"}, "spec": {"replicas": 2}}
    pool = wait_until(lambda: cluster.apply(manifest, namespace), what="the CRD", ignore=(KeyError,))
    owner = {"apiVersion": "lab.invalid/v1", "kind": "Pool", "name": "pool", "uid": pool["metadata"]["uid"]}
    cluster.deploy(namespace, *(App(f"pool-{n}", kind="Pod", on=f"node-{n}", service=False) for n in (1, 2)))
    for name in ("pool-1", "pool-2"):
        cluster.patch("pod", name, {"metadata": {"ownerReferences": [{**owner, "controller": True}]}}, namespace)
    cluster.run_kubectl("apply", "-f", str(CHECKOUT / "examples/rbac"))
    restricted = cluster.create_kubeconfig("kube-system", "node-maintenance")
    variables = {"state": "maintained", "recovery_timeout": 1}

    # No operator replaces the evicted pod.
    denied = ansible.run_maintenance("node-1", variables, kubeconfig=restricted)
    assert denied.rc != 0 and f"{namespace}/pool to have as many Ready pods as before" in denied.message
    assert "get on pools.lab.invalid and pools.lab.invalid/scale" in denied.message

    run = ansible.run_maintenance("node-1", {**variables, "recovery_timeout": 60}, background=True)
    run.wait_for(f"waiting for {namespace}/pool to have")
    cluster.patch("pool", "pool", {"spec": {"replicas": 1}}, namespace)
    assert run.wait().rc == 0 and run.statuses == {"node-1": "done"}


def test_completed_job_does_not_stop_the_cycle_and_a_new_warning_is_shown_once(cluster, namespace, ansible):
    def create_broken_daemon_set(name):
        cluster.deploy(namespace, App(name, kind="DaemonSet", service=False, ready_on=["node-3"]), wait=False)
        wait_until(lambda: len(cluster.list_pods(namespace, name)) == len(cluster.nodes))

    create_broken_daemon_set("early")
    task_file, boot_ids = cluster.create_task_file(), cluster.get_boot_ids()
    task_file.block("node-1")
    variables = {"tasks": task_file.path, "reboot": "if_required"}
    cluster.run_ssh("node-1", "touch /run/reboot-required")
    run = ansible.run_maintenance(["node-1", "node-2"], variables, inventory=cluster.write_inventory(), background=True)
    task_file.wait_for_start("node-1")
    pinned = {"container": {"command": ["true"]}, "pod_spec": {"nodeName": "node-1"}}
    cluster.deploy(namespace, App("scan", kind="Job", probe=False, service=False, **pinned), wait=False)
    create_broken_daemon_set("late")
    wait_until(lambda: cluster.get("job", "scan", namespace)["status"].get("succeeded"))
    task_file.unblock("node-1")

    assert run.wait().rc == 0 and cluster.list_rebooted_since(boot_ids) == ["node-1"]
    warnings = [line.text for line in run.lines if "warning:" in line.text and "not Ready before" in line.text]
    assert [(f"{namespace}/early" in text, f"{namespace}/late" in text) for text in warnings] == [
        (True, False),
        (False, True),
    ]


def test_rerun_after_a_kill_during_the_reboot_uses_the_rebooted_node(cluster, namespace, ansible):
    cluster.deploy(namespace, App("web", on="node-2", service=False))
    cluster.taint("node-3", "lab.invalid/full")
    task_file, nodes = cluster.create_task_file(delegated=True), ["node-1", "node-2"]
    variables = {"tasks": task_file.path, "reboot": "by_tasks", "surge_ahead": False}
    killed = ansible.run_maintenance(nodes, variables, background=True)
    killed.wait_for("waiting for node-1 to report a new boot ID", 120)
    kill_run(cluster, killed)
    cluster.power_off("node-1")
    cluster.power_on("node-1")

    task_file.inject_failure("node-2")  # Ends the run once node-2 is drained, which avoids a second reboot.
    run = ansible.run_maintenance(nodes, variables)
    assert run.statuses == {"node-1": "done", "node-2": "failed"} and "the disk is full" in run.message
    assert task_file.nodes == nodes and cluster.list_ready_pod_nodes(namespace, "web") == ["node-1"]


def test_restored_node_counts_as_unavailable_while_its_tasks_may_run_or_it_is_off(cluster, ansible):
    task_file = cluster.create_task_file(delegated=True)
    task_file.block("node-1")
    killed = ansible.run_maintenance("node-1", {"tasks": task_file.path}, background=True)
    task_file.wait_for_start("node-1")
    kill_run(cluster, killed)
    cluster.power_off("node-1")

    first = ansible.run_maintenance("node-1", {"state": "restored"}, background=True)
    first.wait_for("waiting for a heartbeat of node-1")
    cluster.set_ready("node", "node-1", None, "Unknown")
    assert first.wait().rc != 0 and "may still be running on its host" in first.message
    assert first.statuses == {"node-1": "left cordoned"} and cluster.is_cordoned("node-1")

    task_file.unblock("node-1")
    second = ansible.run_maintenance("node-1", {"state": "restored"})
    assert second.rc == 0 and "node-1 is not Ready, and counts against max_unavailable" in second.output
    assert not cluster.is_cordoned("node-1")
