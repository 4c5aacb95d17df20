"""Failure scenarios known from other tools, each with its expected result."""

from datetime import datetime

import pytest

from tests.lab import App, is_ready, wait_until

CONTROL_PLANE = {"node-role.kubernetes.io/control-plane": ""}
STORAGE_CRD = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "cephclusters.lab.invalid"},
    "spec": {
        "group": "lab.invalid",
        "scope": "Namespaced",
        "names": {"kind": "CephCluster", "plural": "cephclusters"},
        "versions": [
            {
                "name": "v1",
                "served": True,
                "storage": True,
                "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}},
            }
        ],
    },
}


def test_pod_exceeds_the_drain_timeout(cluster, namespace, ansible):
    cluster.deploy(namespace, App("slow", on=["node-1", "node-2"], replicas=2, linger=300))
    task_file, boot_ids = cluster.create_task_file(), cluster.get_boot_ids()
    variables = {"tasks": task_file.path, "reboot": "always", "drain_timeout": 2}
    run = ansible.run_maintenance(["node-1", "node-3"], variables, inventory=cluster.write_inventory())
    assert run.rc != 0
    assert cluster.list_pods(namespace, node="node-1")[0]["metadata"]["name"] in run.message
    assert task_file.nodes == [] and cluster.list_rebooted_since(boot_ids) == []


def test_blocker_is_on_the_second_node_of_three(cluster, namespace, ansible):
    cluster.deploy(namespace, App("bare", kind="Pod", on="node-2", service=False))
    audit = cluster.start_audit()
    run = ansible.run_maintenance(cluster.nodes, {"reboot": "always"}, inventory=cluster.write_inventory())
    assert run.rc != 0 and f"{namespace}/bare" in run.message
    assert run.statuses == {"node-1": "not started", "node-2": "blocked", "node-3": "not started"}
    assert audit.list_writes() == []


@pytest.mark.slow
def test_storage_is_still_recovering_from_the_previous_node(cluster, namespace, ansible):
    def set_health(health):
        ceph = {"apiVersion": "lab.invalid/v1", "kind": "CephCluster", "metadata": {"name": "ceph"}}
        return cluster.apply({**ceph, "status": {"ceph": {"health": health}}}, namespace)

    cluster.create(STORAGE_CRD)
    cluster.deploy(namespace, App("osd", kind="StatefulSet", on=["node-2", "node-3"], replicas=2))
    wait_until(lambda: set_health("HEALTH_OK"), what="the CRD", ignore=(KeyError,))
    task_file, node_states = cluster.create_task_file(delegated=True), cluster.get_node_states()
    task_file.block("node-1")
    gate = {"kind": "CephCluster", "namespace": namespace, "condition": "status.ceph.health == 'HEALTH_OK'"}
    run = ansible.run_maintenance(["node-1", "node-2"], {"tasks": task_file.path, "gates": [gate]}, background=True)
    task_file.wait_for_start("node-1")
    set_health("HEALTH_WARN")
    task_file.unblock("node-1")

    run.wait_for("waiting for the gate on CephCluster")
    assert not cluster.is_cordoned("node-1") and cluster.get_node_states()["node-2"] == node_states["node-2"]
    pdb = App("osd", service=False, pdb={"maxUnavailable": 0}).build_manifests(cluster.image)[-1]
    cluster.create(pdb, namespace)
    wait_until(lambda: cluster.get("pdb", "osd", namespace)["status"]["currentHealthy"] == 2)
    set_health("HEALTH_OK")

    assert run.wait().rc != 0 and f"{namespace}/osd" in run.message
    assert run.statuses == {"node-1": "done", "node-2": "blocked"}


def test_node_reports_ready_with_its_old_boot_id_during_a_long_reboot(cluster, ansible):
    def is_lease_renewed_past_duration():
        spec = cluster.get_lease()["spec"]
        acquired, renewed = (datetime.fromisoformat(spec[key][:19]) for key in ("acquireTime", "renewTime"))
        return (renewed - acquired).total_seconds() > spec["leaseDurationSeconds"]

    task_file = cluster.create_task_file(delegated=True)
    task_file.block("node-1")
    run = ansible.run_maintenance("node-1", {"tasks": task_file.path, "reboot": "by_tasks"}, background=True)
    task_file.wait_for_start("node-1")
    cluster.power_off("node-1")
    task_file.unblock("node-1")
    run.wait_for("waiting for node-1 to report a new boot ID")
    assert is_ready(cluster.get_node("node-1"))

    concurrent_run = ansible.run_maintenance("node-1", {"state": "restored"})
    assert concurrent_run.rc != 0 and cluster.get_lease()["spec"]["holderIdentity"] in concurrent_run.message
    wait_until(is_lease_renewed_past_duration)
    assert cluster.is_cordoned("node-1")

    cluster.power_on("node-1")
    assert run.wait().rc == 0 and not cluster.is_cordoned("node-1")


def test_node_is_ready_but_its_network_agent_is_not(cluster, namespace, ansible):
    cluster.run_ssh("node-1", "mkdir -p /run/agent && touch /run/agent/up")  # A reboot empties /run.
    probe = {"httpGet": None, "exec": {"command": ["test", "-e", "/agent/up"]}}
    agent = App(
        "agent",
        kind="DaemonSet",
        service=False,
        container={"readinessProbe": probe, "volumeMounts": [{"name": "run", "mountPath": "/agent"}]},
        pod_spec={
            "nodeSelector": {"kubernetes.io/hostname": "node-1"},
            "volumes": [{"name": "run", "hostPath": {"path": "/run/agent", "type": "DirectoryOrCreate"}}],
        },
    )
    cluster.deploy(namespace, agent)
    run = ansible.run_maintenance("node-1", {"reboot": "always"}, inventory=cluster.write_inventory(), background=True)
    run.wait_for(f"waiting for the DaemonSet {namespace}/agent", 120)
    wait_until(lambda: not cluster.list_ready_pod_nodes(namespace, "agent"))
    assert cluster.is_cordoned("node-1")
    cluster.run_ssh("node-1", "mkdir -p /run/agent && touch /run/agent/up")
    assert run.wait().rc == 0 and not cluster.is_cordoned("node-1")


def test_pod_is_deleted_but_its_volume_attachment_remains(cluster, ansible):
    spec = {"attacher": "csi.lab.invalid", "nodeName": "node-1", "source": {"persistentVolumeName": "data"}}
    cluster.create(
        {"apiVersion": "storage.k8s.io/v1", "kind": "VolumeAttachment", "metadata": {"name": "data"}, "spec": spec}
    )
    task_file = cluster.create_task_file(delegated=True)
    bounded = ansible.run_maintenance(
        ["node-1", "node-2"], {"tasks": task_file.path, "detach_timeout": 2, "max_unavailable": 2}
    )
    assert bounded.statuses == {"node-1": "failed", "node-2": "done"}
    assert bounded.rc != 0 and "the volume data to detach from node-1" in bounded.message

    run = ansible.run_maintenance("node-1", {"tasks": task_file.path}, background=True)
    run.wait_for("waiting for the volume data")
    assert task_file.nodes == ["node-2"]
    cluster.delete("volumeattachment", "data")
    assert run.wait().rc == 0 and task_file.nodes == ["node-2", "node-1"]


@pytest.mark.slow
def test_admin_had_cordoned_the_node_before_the_run(cluster, ansible):
    cluster.cordon("node-1")
    task_file, node_states = cluster.create_task_file(delegated=True), cluster.get_node_states()
    run = ansible.run_maintenance("node-1", {"tasks": task_file.path})
    assert run.rc == 0 and task_file.nodes == ["node-1"]
    assert cluster.is_cordoned("node-1") and cluster.get_node_states() == node_states


def test_node_is_uncordoned_or_gets_a_pod_between_drain_and_reboot(cluster, namespace, ansible):
    boot_ids, inventory = cluster.get_boot_ids(), cluster.write_inventory()
    interferences = {
        "was uncordoned after its drain": lambda: cluster.cordon("node-1", False),
        f"has pods again ({namespace}/late)": lambda: cluster.deploy(
            namespace, App("late", kind="Pod", on="node-1", service=False), wait=False
        ),
    }
    for fragment, interfere in interferences.items():
        task_file = cluster.create_task_file()
        task_file.block("node-1")
        run = ansible.run_maintenance(
            "node-1", {"tasks": task_file.path, "reboot": "always"}, inventory=inventory, background=True
        )
        task_file.wait_for_start("node-1")
        interfere()
        task_file.unblock("node-1")
        assert run.wait().rc != 0 and fragment in run.message
        assert run.get_results("Reboot the node") == [] and cluster.list_rebooted_since(boot_ids) == []


def test_lock_of_a_terminated_holder_expires(cluster, ansible):
    spec = {"holderIdentity": "kim@laptop", "leaseDurationSeconds": 2, "renewTime": "2099-01-01T00:00:00.000000Z"}
    metadata = {"name": "graceful-node-maintenance", "namespace": "kube-system"}
    cluster.create({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec})
    run = ansible.run_maintenance("node-1", {"state": "maintained"})
    assert run.rc == 0 and "waiting for the lock of kim@laptop to expire" in run.output
    assert cluster.get_lease() is None


def test_only_api_server_is_on_the_rebooted_node(cluster, ansible):
    cluster.patch("node", "node-1", {"metadata": {"labels": CONTROL_PLANE}})
    cluster.set_reboot("node-1", 3, with_apiserver=True)
    task_file, node_states, boot_ids = cluster.create_task_file(), cluster.get_node_states(), cluster.get_boot_ids()
    cluster.run_ssh("node-1", "touch /run/reboot-required")
    variables = {"tasks": task_file.path, "reboot": "if_required", "max_unavailable": 2}
    run = ansible.run_maintenance(["node-1", "node-2"], variables, inventory=cluster.write_inventory())
    assert run.rc == 0
    assert task_file.nodes == ["node-2", "node-1"] and run.output.index("node-2: done") < run.output.index(
        "node-1 cordoned"
    )
    assert cluster.list_rebooted_since(boot_ids) == ["node-1"]
    assert cluster.get_node_states() == node_states and cluster.get_lease() is None


def test_one_of_three_control_plane_nodes_is_already_down(cluster, ansible):
    for node in ("node-1", "node-2"):
        cluster.patch("node", node, {"metadata": {"labels": CONTROL_PLANE}})
    cluster.add_fake_node("plane-3", ready=False, labels=CONTROL_PLANE)
    audit = cluster.start_audit()
    run = ansible.run_maintenance("node-1", {"state": "maintained", "max_unavailable": 3})
    assert run.rc != 0 and "node-1 cannot be drained while plane-3 is down" in run.message
    assert audit.list_writes() == []


def test_two_control_plane_nodes_never_share_a_batch(cluster, ansible):
    planes, task_file = ["node-1", "node-2"], cluster.create_task_file(delegated=True)
    for node in planes:
        cluster.patch("node", node, {"metadata": {"labels": CONTROL_PLANE}})
    assert "only one may be unavailable at a time" in ansible.run_maintenance(planes, {"max_unavailable": 3}).output
    audit = cluster.start_audit()
    assert ansible.run_maintenance(planes, {"max_unavailable": 3, "tasks": task_file.path}).rc == 0
    specs = [(w.name, w.body["spec"]) for w in audit.list_writes() if (w.resource, w.code) == ("nodes", 200)]
    cordons = [(name, spec["unschedulable"]) for name, spec in specs if "unschedulable" in spec]
    assert cordons == [("node-1", True), ("node-1", None), ("node-2", True), ("node-2", None)]


@pytest.mark.slow
def test_inventory_has_a_short_name_and_the_node_a_cloud_name(cluster, ansible):
    node, task_file = "worker-1.eu-west-1.compute.internal", cluster.create_task_file()
    cluster.add_fake_node(node, status={"nodeInfo": {"bootID": cluster.get_boot_id("node-1")}})

    def run_on_machine(machine):
        inventory = cluster.write_inventory(
            {"worker-1": machine}, aliases=["worker-1"], ansible_ssh_args="-oControlMaster=no"
        )
        return ansible.run_maintenance(node, {"tasks": task_file.path}, inventory=inventory)

    assert run_on_machine("node-1").rc == 0
    audit = cluster.start_audit()
    assert f"The host worker-1 is not the node {node}" in run_on_machine("node-2").message
    cluster.add_fake_node("worker-1.us-east-1.compute.internal")
    assert "Cannot pair the hosts worker-1" in run_on_machine("node-1").message
    assert (task_file.nodes, task_file.machines) == ([node], ["node-1"])
    assert {write.resource for write in audit.list_writes()} == {"leases"}


def test_pod_of_the_job_itself_or_of_awx_runs_on_the_node(cluster, namespace, ansible):
    job = App("automation-job-7", kind="Pod", on="node-1", service=False, labels={"ansible-awx-job-id": "7"})
    web = App("awx-web", on="node-3", service=False, labels={"app.kubernetes.io/managed-by": "awx-operator"})
    cluster.deploy(namespace, job, web)
    task_file, awx = (
        cluster.create_task_file(delegated=True),
        {"JOB_ID": "7", "AWX_PRIVATE_DATA_DIR": str(ansible.directory)},
    )
    run = ansible.run_maintenance(cluster.nodes, {"tasks": task_file.path, "force": True}, env=awx)
    assert run.rc != 0 and "node-1 was deferred" in run.message and "runs the playbook" in run.message
    assert run.statuses == {"node-1": "put off", "node-2": "done", "node-3": "put off"}
    assert "part of AWX" in run.message
    assert cluster.list_ready_pod_nodes(namespace, job.name) == ["node-1"]


@pytest.mark.slow
def test_keepalive_lines_prevent_the_job_idle_timeout(cluster, ansible):
    task_file = cluster.create_task_file(delegated=True)
    task_file.block("node-1")
    run = ansible.run_maintenance("node-1", {"tasks": task_file.path}, background=True)
    task_file.wait_for_start("node-1")
    run.wait_for("still maintaining node-1")
    task_file.unblock("node-1")
    assert run.wait().rc == 0
