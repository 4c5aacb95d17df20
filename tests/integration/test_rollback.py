"""A drain that cannot finish reports the cause and rolls back its changes."""

import json
import signal

import pytest

from tests.lab import App, FaultProxy, wait_until
from tests.soak.invariants import (
    get_pod_uids,
    is_node_drained,
    is_node_unchanged,
    list_event_reasons,
    list_incomplete_changes,
)

HANDOFF = {"strategy": {"maxSurge": 1, "maxUnavailable": 1}}
NEVER_READY = {"on": "node-1", "ready_on": ["node-1"]}
RECORD = "graceful-drain/record"


def get_app_states(cluster, namespace, *apps):
    return [(cluster.get("deployment", app, namespace)["spec"], get_pod_uids(cluster, namespace, app)) for app in apps]


def test_replacement_that_never_becomes_ready_is_rolled_back(cluster, namespace, ansible):
    cluster.deploy(namespace, App("restarted", **NEVER_READY), App("handed", **NEVER_READY, **HANDOFF))
    before = get_app_states(cluster, namespace, "restarted", "handed")
    with cluster.send_traffic(namespace) as traffic:
        run = ansible.run_maintenance("node-1", {"rollout_timeout": "12s"})
        wait_until(lambda: get_app_states(cluster, namespace, "restarted", "handed") == before)
    assert (run.rc, traffic.failed) == (2, 0)
    assert is_node_unchanged(cluster, "node-1")
    last_screen = "\n".join(run.output.splitlines()[-24:])
    for fragment in (
        "rollout_timeout=12s",
        "Running but not Ready",
        "readiness probe fails",
        "leader lease",
        "strategy=evict",
    ):
        assert fragment in last_screen
    for name in ("restarted", "handed"):
        assert list_event_reasons(cluster, namespace, name) == ["GracefulDrainTriggered", "GracefulDrainTimeout"]
    assert run.stats["node_maintenance"]["summary"]["outcome"] == "failed"


def test_proceed_evicts_timed_out_pods_and_reports_the_disruption(cluster, namespace, ansible):
    cluster.deploy(namespace, App("restarted", **NEVER_READY), App("handed", **NEVER_READY, **HANDOFF))
    result = ansible.run_module("drain", {"nodes": "node-1", "rollout_timeout": 2, "on_timeout": "proceed"})
    assert not result["failed"]
    assert [(row["outcome"], row["still_unready"]) for row in result["workloads"]] == [("disrupted", True)] * 2
    assert is_node_drained(cluster, "node-1")
    assert list_event_reasons(cluster, namespace, "handed")[-1] == "GracefulDrainTimeout"


def test_pods_exceeding_the_drain_timeout_are_listed_with_their_causes(cluster, namespace, ansible):
    spread = {"on": ["node-1", "node-2"], "replicas": 2, "service": False}
    cluster.deploy(
        namespace,
        App("slow", linger=600, **spread),
        App("final", **spread),
        App("denied", **spread),
        App(
            "budgeted",
            on="node-1",
            replicas=3,
            pdb={"maxUnavailable": 1},
            ready_on=["node-1"],
            service=False,
            manager="helm",
        ),
    )
    for pod in cluster.list_pods(namespace, "final"):
        cluster.patch("pod", pod["metadata"]["name"], {"metadata": {"finalizers": ["lab.invalid/hold"]}}, namespace)
    with cluster.install_webhook(lambda request: "ask the operator" if request["name"].startswith("denied") else None):
        result = ansible.run_module("drain", {"nodes": "node-1", "drain_timeout": 6, "keep_capacity": False})
    assert (result["failed"], result["undone"]) == (True, True)
    causes = {
        line[2:].partition("/")[2].partition("-")[0]: line for line in result["msg"].splitlines() if line[0] == "-"
    }
    assert "grace period of 605 s" in causes["slow"]
    assert "finalizer lab.invalid/hold" in causes["final"]
    assert "webhook.lab.invalid" in causes["denied"]
    assert "ask the operator" in causes["denied"]
    assert f"PDB {namespace}/budgeted (maxUnavailable: 1); maxUnavailable: 1, set by helm" in causes["budgeted"]
    assert is_node_unchanged(cluster, "node-1")


def test_denied_eviction_is_retried_until_the_operator_moves_the_pod(cluster, namespace, ansible):
    cluster.deploy(namespace, App("db", kind="StatefulSet", on=["node-1", "node-2"], replicas=2, service=False))
    attempts = []
    with cluster.install_webhook(
        lambda request: attempts.append(request["name"]) or (429, "the operator will move it")
    ):
        run = ansible.start_module("drain", {"nodes": "node-1"})
        run.wait_for("the operator will move it")
        wait_until(lambda: len(attempts) >= 3)
        cluster.delete("pod", attempts[0], namespace)
        assert not run.wait().result["failed"]
    assert is_node_drained(cluster, "node-1")


def test_reverted_restart_names_the_field_manager_and_is_not_repeated(cluster, namespace, ansible):
    cluster.deploy(namespace, App("web", on="node-1", startup=8))
    before, audit = get_app_states(cluster, namespace, "web"), cluster.start_audit()
    run = ansible.start_module("drain", {"nodes": "node-1"})
    run.wait_for("restart started")
    reverted = {"metadata": {"labels": {"synced": "yes"}}, "spec": {"template": {"metadata": {"annotations": None}}}}
    cluster.patch("deployment", "web", reverted, namespace, manager="kustomize-controller")
    assert "reverted by kustomize-controller" in run.wait().result["msg"]
    assert "strategy=handoff" in run.result["msg"]
    wait_until(lambda: get_app_states(cluster, namespace, "web") == before)
    assert sum("restartedAt" in json.dumps(w.body.get("spec", {})) for w in audit.list_writes() if w.code == 200) == 1
    assert is_node_unchanged(cluster, "node-1")


@pytest.mark.parametrize("replicas", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_replacement_on_the_same_node_never_counts(cluster, namespace, ansible, replicas):
    preference = {
        "weight": 100,
        "preference": {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["node-1"]}]},
    }
    affinity = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [preference]}}
    for other in ("node-2", "node-3"):
        cluster.taint(other, "lab.invalid/avoid", "PreferNoSchedule")
    tolerant = {"tolerations": [{"operator": "Exists", "effect": "NoSchedule"}], "affinity": affinity}
    app_options = {"on": ["node-1", "node-2"], "replicas": replicas, "startup": 3 if replicas == 1 else 0}
    cluster.deploy(namespace, App("web", **app_options, pod_spec=tolerant))
    result = ansible.run_module("drain", {"nodes": "node-1"})
    assert result["failed"]
    assert "on the same node" in result["msg"]
    assert "GracefulDrainCompleted" not in list_event_reasons(cluster, namespace, "web")
    assert is_node_unchanged(cluster, "node-1")


def test_each_stalled_surge_reports_its_cause(cluster, namespace, ansible):
    """Each app is healthy on its current node, and only its replacement fails."""
    crashes = {"command": ["sh", "-c", "[ $NODE = node-1 ] || exit 7; : >/tmp/ready; exec httpd -f -p 8080 -h /tmp"]}
    mounts = {"volumeMounts": [{"name": "settings", "mountPath": "/settings"}]}
    volume = {"volumes": [{"name": "settings", "configMap": {"name": "settings"}}]}
    spread = {"maxSkew": 1, "topologyKey": "lab.invalid/rack", "whenUnsatisfiable": "DoNotSchedule"}
    cluster.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "settings"}}, namespace)
    app_options = {"on": "node-1", "service": False}
    cluster.deploy(
        namespace,
        App("crashing", container=crashes, **app_options),
        App("unmounted", container=mounts, pod_spec=volume, **app_options),
        App("roomless", pod_spec={"topologySpreadConstraints": [spread]}, **app_options),
        App("unadmitted", **app_options),
    )
    cluster.delete("configmap", "settings", namespace)

    def admit(request):
        return "no more of these" if request["object"]["metadata"]["labels"]["app"] == "unadmitted" else None

    with cluster.install_webhook(admit, "pods"):
        run = ansible.start_module("drain", {"nodes": "node-1", "rollout_timeout": "10m", "cluster_autoscaler": True})
        run.wait_for("crashing .* CrashLoopBackOff: app ended with exit code 7")
        run.wait_for('unmounted .* waits for a volume: .*"settings" not found')
        run.wait_for("roomless .* cannot be scheduled: 0/3 nodes are available.*topology spread")
        assert "no more of these, and waiting longer would not help" in run.wait(120).result["msg"]
    assert is_node_unchanged(cluster, "node-1")


def test_without_capacity_the_drain_waits_for_the_autoscaler(cluster, namespace, ansible):
    pool = {"lab.invalid/pool": "big"}
    cluster.patch("node", "node-1", {"metadata": {"labels": {**pool, "karpenter.sh/nodepool": "big"}}})
    cluster.deploy(namespace, App("web", on="node-1", pod_spec={"nodeSelector": pool}))
    timed_out_result = ansible.run_module("drain", {"nodes": "node-1", "rollout_timeout": 4})
    assert (
        "rollout_timeout=4s expired: replacement cannot be scheduled: 0/3 nodes are available"
        in timed_out_result["msg"]
    )
    assert is_node_unchanged(cluster, "node-1")
    run = ansible.start_module("drain", {"nodes": "node-1"})
    run.wait_for("cannot be scheduled")
    cluster.patch("node", "node-3", {"metadata": {"labels": pool}})
    assert not run.wait().result["failed"]
    assert cluster.list_ready_pod_nodes(namespace, "web") == ["node-3"]


@pytest.mark.slow
def test_image_that_cannot_be_pulled_fails_early(cluster, namespace, ansible):
    cluster.deploy(namespace, App("web", on="node-1", container={"imagePullPolicy": "IfNotPresent"}, **HANDOFF))
    cluster.patch("deployment", "web", {"spec": {"paused": True}}, namespace)
    replica_set = cluster.list("replicaset", namespace)[0]["metadata"]["name"]
    missing = [{"op": "replace", "path": "/spec/template/spec/containers/0/image", "value": "127.0.0.1:1/missing:1"}]
    cluster.patch("replicaset", replica_set, missing, namespace)
    result = ansible.run_module("drain", {"nodes": "node-1", "rollout_timeout": "10m"})
    assert "ImagePullBackOff" in result["msg"]
    assert "waiting longer would not help" in result["msg"]


def test_scale_up_during_the_surge_keeps_the_record_valid_for_rollback(cluster, namespace, ansible):
    cluster.deploy(namespace, App("web", **NEVER_READY))
    template = cluster.get("deployment", "web", namespace)["spec"]["template"]
    run = ansible.start_module("drain", {"nodes": "node-1"})
    run.wait_for("restart started")
    cluster.patch("deployment", "web", {"spec": {"replicas": 3}}, namespace, subresource="scale")

    def record_is_current():
        metadata = cluster.get("deployment", "web", namespace)["metadata"]
        return json.loads(metadata["annotations"][RECORD])["generation"] == metadata["generation"]

    wait_until(record_is_current)
    run.send_signal(signal.SIGKILL)
    assert ansible.run_module("drain", {"nodes": "node-1", "state": "restored"})["changed"]
    spec = cluster.get("deployment", "web", namespace)["spec"]
    assert (spec["template"], spec["replicas"]) == (template, 3)
    assert is_node_unchanged(cluster, "node-1")


@pytest.mark.slow
def test_record_restored_by_kubectl_rollout_undo_is_discarded(cluster, namespace, ansible):
    cluster.deploy(namespace, App("web", on="node-1"))
    assert not ansible.run_module("drain", {"nodes": "node-1"})["failed"]
    cluster.run_kubectl("-n", namespace, "set", "env", "deployment/web", "RELEASE=2")
    wait_until(lambda: len(cluster.list("replicaset", namespace)) == 3)
    cluster.run_kubectl("-n", namespace, "rollout", "undo", "deployment/web")
    stale = cluster.get("deployment", "web", namespace)
    assert RECORD in stale["metadata"]["annotations"]
    assert not ansible.run_module("drain", {"nodes": "node-1", "state": "restored"})["failed"]
    assert cluster.get("deployment", "web", namespace)["spec"] == stale["spec"]
    assert is_node_unchanged(cluster, "node-1")


@pytest.mark.slow
@pytest.mark.parametrize("next_node", ["node-1", "node-3"])
def test_next_run_recovers_the_detached_pods_of_a_killed_run(cluster, namespace, ansible, next_node):
    cluster.cordon("node-3")  # Its drain then only recovers the interrupted run.
    cluster.deploy(namespace, App("web", on="node-1", startup=2, **HANDOFF))
    with cluster.send_traffic(namespace) as traffic, FaultProxy(cluster) as proxy:
        proxy.call_after("PATCH .*/pods/", lambda: run.send_signal(signal.SIGKILL))
        run = ansible.start_module("drain", {"nodes": "node-1", "max_unavailable": 2}, kubeconfig=proxy.kubeconfig)
        run.wait()
        assert any(entry.startswith("pod web") for entry in list_incomplete_changes(cluster))
        assert not ansible.run_module("drain", {"nodes": next_node, "max_unavailable": 2})["failed"]
        wait_until(lambda: len(cluster.list_pods(namespace, "web")) == 1)
    assert traffic.failed == 0
    assert (is_node_drained if next_node == "node-1" else is_node_unchanged)(cluster, "node-1")
