"""A drain or cycle that release 0.2 left incomplete is finished by a rerun, or rolled back by `state: restored`."""

import json
import re
import time
from datetime import datetime, timezone
from pathlib import Path

import pytest

from tests.lab import App, is_ready, wait_until
from tests.lab.api import merge_recursively
from tests.lab.machines import LOCK, RECORD

SAMPLES = json.loads(Path(__file__).with_name("states_of_0.2.json").read_text())
SAMPLE_REPORT = json.loads(Path(__file__).with_name("report_of_0.2.json").read_text())
FIELD_MANAGER = "graceful.k8s"
OWNER_MIN_READY_SECONDS = {"held": None, "held-min-ready": 2, "detached": None}
CYCLE_SAMPLE_IN_CI = "node-1 done, node-2 rebooting"


def get_record(patch):
    return json.loads(patch["metadata"]["annotations"][RECORD])


def update_record(patch, **values):
    record = merge_recursively(get_record(patch), values)
    return merge_recursively(patch, {"metadata": {"annotations": {RECORD: json.dumps(record)}}})


def refresh_timestamps(sample):
    """Date `sample` five minutes ago, so that it is within resume_within whenever the test runs."""
    seconds = int(time.time()) - 300
    timestamp = datetime.fromtimestamp(seconds, timezone.utc).strftime("%Y-%m-%dT%H:%M:%S")
    text = re.sub(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d", timestamp, json.dumps(sample))
    return json.loads(re.sub(r'(?<=excluded_at\\":)[\d.]+', str(seconds), text))


def create_expired_lease(cluster, annotations):
    metadata = {"name": LOCK, "namespace": "kube-system", "annotations": annotations}
    spec = {"holderIdentity": "a killed run", "leaseDurationSeconds": 1}
    cluster.create({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec})


def install_drain_sample(cluster, namespace):
    """Repeat the writes of the killed drain, with the identities of this cluster's objects in its records."""
    sample = refresh_timestamps(SAMPLES["drain"])
    create_expired_lease(cluster, {})
    cluster.patch("node", "node-1", sample["nodes"]["node-1"], manager=FIELD_MANAGER)
    for name, patch in sample["deployments"].items():
        deployment = cluster.get("deployment", name, namespace)["metadata"]
        pod = cluster.list_pods(namespace, name)[0]["metadata"]
        identities = {"uid": deployment["uid"], "pod": pod["name"], "pod_uid": pod["uid"]}
        restart_patch = update_record(patch, generation=deployment["generation"] + 1, **identities)
        cluster.patch("deployment", name, restart_patch, namespace, manager=FIELD_MANAGER)
    pod = cluster.list_pods(namespace, "detached")[0]["metadata"]
    detach_patch = update_record(
        sample["detached_pod"],
        uid=pod["uid"],
        template_hash=pod["labels"]["pod-template-hash"],
        replica_set=pod["ownerReferences"][0]["name"],
        replica_set_uid=pod["ownerReferences"][0]["uid"],
    )
    cluster.patch("pod", pod["name"], detach_patch, namespace, manager=FIELD_MANAGER)


@pytest.mark.parametrize("state", [pytest.param("drained", marks=pytest.mark.slow), "restored"])
def test_an_incomplete_drain_of_release_0_2_is_finished_or_restored(cluster, namespace, ansible, state):
    apps = [
        App(name, on="node-1", spec={"minReadySeconds": seconds}) for name, seconds in OWNER_MIN_READY_SECONDS.items()
    ]
    cluster.deploy(namespace, *apps)
    node_states = cluster.get_node_states()
    variables = {"state": state, "workload_strategies": {f"{namespace}/detached": "handoff"}}

    with cluster.send_traffic(namespace, rate=20) as traffic:
        install_drain_sample(cluster, namespace)
        wait_until(lambda: sum(map(is_ready, cluster.list_pods(namespace))) == 2 * len(apps), what="the surge pods")
        pod_uids = {pod["metadata"]["uid"] for pod in cluster.list_pods(namespace)}
        run = ansible.run_maintenance("node-1", variables)
        assert run.rc == 0
        wait_until(lambda: len(cluster.list_pods(namespace)) == len(apps), what="one pod per Deployment")

    assert traffic.failed == 0, traffic.services
    pods, deployments = cluster.list_pods(namespace), cluster.list("deployment", namespace)
    assert all(is_ready(pod) and pod["metadata"]["ownerReferences"] for pod in pods)
    assert {pod["metadata"]["uid"] for pod in pods} <= pod_uids, "a workload was moved a second time"
    min_ready_seconds = {obj["metadata"]["name"]: obj["spec"].get("minReadySeconds") for obj in deployments}
    assert min_ready_seconds == OWNER_MIN_READY_SECONDS
    for metadata in (obj["metadata"] for obj in (*pods, *deployments)):
        keys = [*metadata["labels"], *metadata.get("annotations", {})]
        assert [key for key in keys if key.startswith(("graceful-drain/", "argocd"))] == []
    assert cluster.get_lease() is None
    if state == "drained":
        assert run.statuses == {"node-1": "drained"} and cluster.is_cordoned("node-1")
        assert cluster.list_pods(namespace, node="node-1") == []
    else:
        assert cluster.get_node_states() == node_states


def install_cycle_sample(cluster, namespace, sample_name):
    """Write the sample's Nodes and Lease, with this cluster's boot IDs and workloads. Return each node's stage."""
    sample = refresh_timestamps(SAMPLES["cycles"][sample_name])
    cluster.deploy(namespace, App("web", on="node-3", replicas=2), App("agent", kind="DaemonSet"))
    web_identity = {"namespace": namespace, "uid": cluster.get("deployment", "web", namespace)["metadata"]["uid"]}
    agent_uid = cluster.get("daemonset", "agent", namespace)["metadata"]["uid"]
    for node, patch in sample["nodes"].items():
        progress = get_record(patch)["progress"]
        if progress:
            if "boot_id" in progress and progress["stage"] != "restored":  # The node has not rebooted yet.
                progress["boot_id"] = cluster.get_boot_id(node)
            if baseline := progress.get("baseline"):
                baseline["workloads"] = [workload | web_identity for workload in baseline["workloads"]]
                baseline["daemon_sets"] = [agent_uid]
        cluster.patch("node", node, update_record(patch, progress=progress), manager=FIELD_MANAGER)
    create_expired_lease(cluster, {RECORD: sample["lease"]})
    return {node: cluster.get_stage(node) for node in cluster.nodes}


@pytest.mark.parametrize("state", ["maintained", "restored"])
@pytest.mark.parametrize(
    "sample_name",
    [pytest.param(name, marks=[] if name == CYCLE_SAMPLE_IN_CI else [pytest.mark.slow]) for name in SAMPLES["cycles"]],
)
def test_an_incomplete_cycle_of_release_0_2_is_finished_or_restored(cluster, namespace, ansible, sample_name, state):
    node_states, boot_ids, task_file = cluster.get_node_states(), cluster.get_boot_ids(), cluster.create_task_file()
    stages = install_cycle_sample(cluster, namespace, sample_name)
    has_reboot = SAMPLES["cycles"][sample_name]["reboot"] == "always"
    nodes = ["node-1", "node-2"] if has_reboot else ["node-1"]
    variables = {"state": state}
    if state == "maintained":
        variables |= {"reboot": "always"} if has_reboot else {"reboot": "never", "tasks": task_file.path}
    elif stages["node-1"] == "patching":
        # The tasks may have been interrupted, so the first restore keeps the cordon.
        ansible.run_maintenance(nodes, variables)
        assert cluster.is_cordoned("node-1")

    run = ansible.run_maintenance(nodes, variables, inventory=cluster.write_inventory())

    assert run.rc == 0 and cluster.get_node_states() == node_states and cluster.get_lease() is None
    if state == "restored":
        assert cluster.list_rebooted_since(boot_ids) == []
        return
    assert run.statuses == {node: "done earlier" if stages[node] == "done" else "done" for node in nodes}
    expected_reboots = [node for node in nodes if has_reboot and stages[node] not in ("restored", "done")]
    assert cluster.list_rebooted_since(boot_ids) == expected_reboots
    # Release 0.2 identified a job with a task file differently, so such a cycle starts over.
    assert task_file.nodes == ([] if has_reboot else nodes)
    report = json.loads((run.report / "report.json").read_text())
    assert SAMPLE_REPORT["nodes"][0].keys() <= report["nodes"][-1].keys()
