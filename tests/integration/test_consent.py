"""A typical cluster drains, or lists the required consents, which one variables file grants."""

import shlex

import pytest

from tests.integration.shapes import set_operator_owner, wait_for_pdb_count
from tests.lab import App, wait_until
from tests.soak.invariants import is_node_drained, is_node_unchanged, list_workload_pods

HERE = {"on": "node-1", "service": False}


def with_empty_dir(path, **source):
    return {
        "pod_spec": {"volumes": [{"name": "data", "emptyDir": source}]},
        "container": {"volumeMounts": [{"name": "data", "mountPath": path}]},
    }


def test_scratch_volumes_need_no_consent_and_one_file_grants_the_others(cluster, namespace, ansible):
    probe = {"readinessProbe": {"httpGet": {"path": "/ready?token=hunter2"}}}
    cluster.deploy(
        namespace,
        App("tmp", **HERE, **with_empty_dir("/tmp")),
        App("memory", **HERE, **with_empty_dir("/data", medium="Memory")),
        App("meshed", **HERE, **with_empty_dir("/etc/proxy")),
        App(
            "owner-agrees",
            **HERE,
            **with_empty_dir("/data"),
            annotations={"graceful-drain/delete-emptydir-data": "true"},
        ),
        App("both", **HERE, **with_empty_dir("/data"), strategy="Recreate"),
        App("odd", kind="Pod", **HERE, container=probe),
        App("probed", **HERE, container=probe, strategy="Recreate"),
    )
    # As after a sidecar's injection, the pod has a volume that its template lacks.
    cluster.patch("deployment", "meshed", {"spec": {"paused": True}}, namespace)
    (replica_set,) = cluster.list("replicaset", namespace, labels="app=meshed")
    paths = ("/spec/template/spec/volumes", "/spec/template/spec/containers/0/volumeMounts")
    cluster.patch(
        "replicaset", replica_set["metadata"]["name"], [{"op": "remove", "path": path} for path in paths], namespace
    )
    owner = {
        "apiVersion": "lab.invalid/v1",
        "kind": "Unknown",
        "name": "db{{7*7}}\n\x1b[2J",
        "uid": "1",
        "controller": True,
    }
    cluster.patch("pod", "odd", {"metadata": {"ownerReferences": [owner]}}, namespace)
    audit = cluster.start_audit()

    refused = ansible.run_maintenance("node-1")

    assert (refused.summary["outcome"], audit.list_writes()) == ("refused", [])
    plan = refused.stats["node_maintenance"]["plan"]
    consents = {
        row["pod"].partition("-")[0]: [c for f in row["faults"] for c in f["consents"]]
        for row in plan
        if row["refuses"]
    }
    assert consents == {
        "both": ["delete_emptydir_data", "allow_downtime"],
        "odd": ["allow_downtime"],
        "probed": ["allow_downtime"],
    }
    assert refused.output.count("node_maintenance_allow_downtime=") == 1 and "\x1b" not in refused.output
    assert "hunter2" not in refused.output + str(refused.stats) + "".join(
        f.read_text() for f in refused.report.iterdir()
    )

    pasted = [
        word
        for line in refused.message.splitlines()
        if line.startswith("to ")
        for word in shlex.split(line.partition(": ")[2])
    ]
    assert ansible.run_maintenance("node-1", args=pasted, check=True).rc == 0
    run = ansible.run_maintenance("node-1", args=["-e", f"@{refused.report}/consent.yml"])
    assert run.rc == 0 and is_node_drained(cluster, "node-1")
    assert f"<code>delete_emptydir_data</code> for {namespace}/both" in (run.report / "report.html").read_text()


def test_operator_pdb_is_waited_for_and_pods_are_skipped_or_waited_for_by_label(cluster, namespace, ansible):
    finishes = {"command": ["sh", "-c", "trap 'exit 1' TERM; until [ -e /signal/done ]; do sleep 0.2; done"]}
    signal = {"volumes": [{"name": "signal", "hostPath": {"path": "/run/lab"}}], "restartPolicy": "Never"}
    mounts = {"volumeMounts": [{"name": "signal", "mountPath": "/signal", "readOnly": True}]}
    cluster.deploy(
        namespace,
        App("engine", kind="Pod", pdb={"minAvailable": 1}, **HERE),
        App("per-node", kind="Pod", **HERE),
        App("runner", kind="Pod", probe=False, container={**finishes, **mounts}, pod_spec=signal, **HERE),
        App(
            "typha",
            on=["node-1", "node-2"],
            replicas=2,
            service=False,
            pod_spec={"tolerations": [{"operator": "Exists"}]},
        ),
    )
    for name in ("engine", "per-node", "runner"):
        set_operator_owner("pod")(cluster, namespace, name)

    checked = ansible.run_maintenance("node-1", {"state": "maintained"}, check=True)
    assert "-e node_maintenance_skip_pods=app=typha" in checked.output
    assert "-e node_maintenance_wait_for_pods=app=runner" in checked.output
    assert "patch pdb" not in checked.output

    variables = {
        "skip_pods": ["app=typha", "app=per-node"],
        "wait_for_pods": "app=runner",
        "allow_downtime": f"{namespace}/engine",
    }
    audit = cluster.start_audit()
    run = ansible.run_maintenance("node-1", variables, background=True)
    run.wait_for("waits for PDB")
    cluster.delete("pdb", "engine", namespace)
    run.wait_for("engine evicted")
    assert cluster.get("pod", "runner", namespace)["status"]["phase"] == "Running"
    try:
        cluster.run_ssh("node-1", "touch /run/lab/done")
        assert run.wait().rc == 0
    finally:
        cluster.run_ssh("node-1", "rm /run/lab/done")
    assert sorted(name[:5] for name in list_workload_pods(cluster, "node-1")) == ["per-n", "typha"]
    assert {write.name for write in audit.list_writes() if write.resource.startswith("pods")} == {"engine", "runner"}

    cycle = ansible.run_maintenance("node-1", {"state": "maintained", "skip_pods": variables["skip_pods"]})
    assert cycle.rc == 0 and is_node_unchanged(cluster, "node-1") and len(list_workload_pods(cluster, "node-1")) == 2


def test_job_exceeding_drain_timeout_is_a_warning_and_the_failure_lists_moved_pods(cluster, namespace, ansible):
    cluster.deploy(namespace, App("batch", kind="Job", spec={"backoffLimit": 0}, **HERE), App("web", **HERE))

    run = ansible.run_maintenance("node-1", {"drain_timeout": 3})

    assert "it must finish within drain_timeout" in run.output
    assert run.rc != 0 and f"Pods of {namespace}/web were already evicted" in run.message
    assert f"if it is listed there, and add -e node_maintenance_allow_downtime={namespace}/batch" in run.message


@pytest.mark.slow
def test_single_node_workaround_does_not_change_the_pdb(cluster, namespace, ansible):
    cluster.deploy(namespace, App("web", replicas=2, pdb={"minAvailable": 1}, **HERE))
    for node in cluster.nodes[1:]:
        cluster.taint(node, "lab.invalid/absent")
    pdb_spec = cluster.get("pdb", "web", namespace)["spec"]

    refused = ansible.run_maintenance("node-1", {"allow_downtime": True})
    assert refused.rc != 0 and "patch pdb" not in refused.output
    run = ansible.run_maintenance(
        "node-1", {"allow_downtime": True, "state": "maintained"}, args=["-e", f"@{refused.report}/consent.yml"]
    )

    assert run.rc == 0 and cluster.get("pdb", "web", namespace)["spec"] == pdb_spec
    wait_for_pdb_count(cluster, namespace, "web", 2)
    wait_until(lambda: cluster.list_ready_pod_nodes(namespace, "web") == ["node-1"] * 2)
