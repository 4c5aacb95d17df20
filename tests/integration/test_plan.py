"""The complete plan, and the verdicts that depend on changes in a running cluster."""

import re
import shlex

import pytest

from tests.bench import population
from tests.integration.read_only import create_read_only_kubeconfig
from tests.integration.shapes import APART, NODE, ONE, create_hpa, set_operator_owner, wait_for_pdb_count
from tests.lab import App, is_ready, wait_until


def plan(ansible, **options):
    rows = ansible.run_module("drain_plan_info", {"nodes": NODE, **options})["plan"]
    return {row["workload"].partition("/")[2]: row for row in rows}


def list_evictions(audit):
    return [write.name for write in audit.list_writes() if write.resource == "pods/eviction"]


def test_blocker_on_the_second_node_is_reported_before_the_first_is_changed(cluster, namespace, ansible):
    cluster.deploy(
        namespace,
        App("web", NODE),
        App("db", "node-2", kind="StatefulSet", pdb=ONE, manager="helm"),
        App("legacy", "node-2", strategy="Recreate", manager="argocd-controller"),
        App("cache", "node-2", kind="ReplicaSet"),
    )
    reader, audit = create_read_only_kubeconfig(cluster, namespace), cluster.start_audit()

    result = ansible.run_module("drain_plan_info", {"nodes": cluster.nodes}, kubeconfig=reader)
    checked = ansible.run_maintenance(cluster.nodes, {"state": "maintained"}, check=True)
    refused = ansible.run_maintenance(cluster.nodes, {"state": "maintained"})

    assert (result["failed"], result["changed"], result["drainable"]) == (False, False, False)
    assert result["blocked_nodes"] == ["node-2"]
    rows = {row["workload"].partition("/")[2]: row for row in result["plan"]}
    assert rows["web"]["controller"] == f"Deployment {namespace}/web"
    assert rows["db"]["culprit"] == {"kind": "PodDisruptionBudget", "namespace": namespace, "name": "db"}
    assert re.fullmatch(r"minAvailable: 1, set by helm at or before \d{4}-\d\d-\d\d", rows["db"]["blame"])
    assert rows["legacy"]["blame"].startswith("type: Recreate, set by argocd-controller at or before ")
    assert re.search(r"NODE +WORKLOAD +KIND +PODS +VERDICT +REASON", checked.output)
    assert re.search(rf"node-1 +{namespace}/web +Deployment +1 +restart", checked.output)
    assert checked.output.count(f"- {namespace}/db (StatefulSet on node-2), blocked") == 1
    assert refused.rc != 0
    assert "set by helm at or before" in refused.output
    assert f"allow_downtime={namespace}/cache,{namespace}/legacy,{namespace}/db" in refused.output
    assert audit.list_writes() == []


def test_chart_that_owns_the_deployment_applies_unforced_after_the_drain(cluster, namespace, ansible):
    timestamp = {"kubectl.kubernetes.io/restartedAt": "2020-01-01T00:00:00Z"}
    apps = [App("plain", NODE, manager="helm"), App("stamped", NODE, manager="helm", pod_annotations=timestamp)]
    cluster.deploy(namespace, *apps)

    result = ansible.run_module("drain", {"nodes": NODE})

    assert {row["workload"]: row["method"] for row in result["workloads"]} == {
        f"{namespace}/plain": "restart",
        f"{namespace}/stamped": "handoff",
    }
    for app in apps:
        before = cluster.get("deploy", app.name, namespace)["spec"]
        assert cluster.apply(app.build_manifests(cluster.image)[0], namespace, manager="helm")["spec"] == before


def test_crash_looping_pod_under_an_unsatisfied_pdb_is_reported_as_preexisting(cluster, namespace, ansible):
    crashing = App("broken", NODE, pdb=ONE, service=False, container={"command": ["sh", "-c", "exit 3"]})
    cluster.deploy(namespace, crashing, wait=False)
    wait_until(lambda: "CrashLoopBackOff" in str(cluster.list_pods(namespace)), what="a crash loop")
    wait_for_pdb_count(cluster, namespace, "broken", 0)
    pod, audit = cluster.list_pods(namespace)[0]["metadata"]["name"], cluster.start_audit()

    refused = ansible.run_module("drain", {"nodes": NODE})

    (row,) = refused["plan"]
    assert (refused["failed"], row["verdict"], audit.list_writes()) == (True, "blocked", [])
    assert re.match(
        "already failing before the drain: .*CrashLoopBackOff.*exit code 3.*too few healthy pods", row["reason"]
    )

    cluster.run_kubectl(*shlex.split(row["remedy"])[1:])
    drained = ansible.run_module("drain", {"nodes": NODE})

    assert (drained["failed"], drained["plan"][0]["verdict"]) == (False, "evict")
    assert set(list_evictions(audit)) == {pod}
    assert "deployments" not in {write.resource for write in audit.list_writes()}


def test_terminating_namespace_a_rollout_a_job_and_a_busy_pdb_are_waited_for(cluster, namespace, ansible):
    terminating_namespace = f"{namespace}-ending"
    cluster.deploy(
        namespace,
        App("doomed", NODE, namespace=terminating_namespace, service=False),
        App("last-try", NODE, kind="Job", service=False, spec={"backoffLimit": 0}),
        App("rolling", NODE, pre_stop=5),
        App("guarded", (NODE, "node-2"), 2, pdb={"minAvailable": 2}, strategy={"maxUnavailable": 2}),
    )
    # A scheduling gate keeps new pods waiting until the test removes it.
    gated = {"spec": {"template": {"spec": {"schedulingGates": [{"name": "lab.invalid/wait"}]}}}}
    cluster.patch("deploy", "rolling", gated, namespace)
    with cluster.pause_temporarily("scheduler"):
        cluster.patch("deploy", "guarded", {"spec": {"replicas": 3}}, namespace)
        wait_until(lambda: len(cluster.list_pods(namespace, "guarded")) == 3, what="a third pod")
        (terminating_pod,) = cluster.list_pods(terminating_namespace)
        cluster.patch(
            "pod",
            terminating_pod["metadata"]["name"],
            {"metadata": {"finalizers": ["lab.invalid/hold"]}},
            terminating_namespace,
        )
        cluster.delete("ns", terminating_namespace)
        rows = plan(ansible)
        cluster.taint(NODE, "lab.invalid/full")

    assert {name: row["verdict"] for name, row in rows.items()} == dict.fromkeys(rows, "wait")
    assert "terminating" in rows["doomed"]["reason"]
    assert "rollout in progress" in rows["rolling"]["reason"]
    assert "would fail its Job (backoffLimit)" in rows["last-try"]["reason"]
    assert "until more of its pods are Ready" in rows["guarded"]["reason"]

    audit = cluster.start_audit()
    with cluster.send_traffic(namespace) as traffic:
        run = ansible.start_module("drain", {"nodes": NODE})
        wait_until(lambda: len(cluster.list_taint_keys(NODE)) == 2, what="the drain taint")
        for pod in cluster.list_pods(namespace, "rolling"):
            cluster.patch("pod", pod["metadata"]["name"], {"spec": {"schedulingGates": None}}, namespace)
        wait_until(lambda: cluster.is_cordoned(NODE), what="the cordon")
        cluster.patch(
            "pod", terminating_pod["metadata"]["name"], {"metadata": {"finalizers": None}}, terminating_namespace
        )
        cluster.delete("job", "last-try", namespace)
        result = run.wait().result

    assert (result["failed"], traffic.failed, cluster.list_pods(node=NODE)) == (False, 0, [])
    assert set(list_evictions(audit)) == {rows["guarded"]["pod"]}
    assert "deployments" not in {write.resource for write in audit.list_writes()}


def test_wait_for_jobs_lets_a_job_finish_and_enabled_annotation_limits_surging(cluster, namespace, ansible):
    script = "trap 'exit 1' TERM; until [ -s /signal/done ]; do sleep 0.2; done"
    signal = {"path": "done", "fieldRef": {"fieldPath": "metadata.annotations['done']"}}
    job = App(
        "batch",
        NODE,
        kind="Job",
        service=False,
        container={
            "command": ["sh", "-c", script],
            "readinessProbe": None,
            "volumeMounts": [{"name": "signal", "mountPath": "/signal"}],
        },
        pod_spec={"volumes": [{"name": "signal", "downwardAPI": {"items": [signal]}}]},
    )
    cluster.deploy(namespace, job, App("in", NODE, annotations={"example.org/surge": "true"}), App("out", NODE))
    (pod,) = cluster.list_pods(namespace, "batch")

    options = {"wait_for_jobs": True, "enabled_annotation": "example.org/surge", "drain_timeout": "2m"}
    run = ansible.start_module("drain", {"nodes": NODE, **options})
    wait_until(lambda: cluster.is_cordoned(NODE), what="the cordon")
    cluster.patch("pod", pod["metadata"]["name"], {"metadata": {"annotations": {"done": "yes"}}}, namespace)
    result = run.wait().result

    assert not result["failed"]
    verdicts = {row["workload"].partition("/")[2]: row["verdict"] for row in result["plan"]}
    assert verdicts == {"batch": "wait", "in": "restart", "out": "evict"}
    wait_until(lambda: cluster.get("job", "batch", namespace)["status"].get("succeeded"), what="the Job to succeed")
    assert "failed" not in cluster.get("job", "batch", namespace)["status"]


@pytest.mark.slow
def test_capacity_is_evaluated_for_all_surges_together(cluster, namespace, ansible):
    def build_memory_request(percent):
        allocatable = int(cluster.get_node(NODE)["status"]["allocatable"]["memory"].removesuffix("Ki"))
        return {"resources": {"requests": {"memory": f"{allocatable * percent // 100}Ki"}}}

    filler = App("filler", ("node-2", "node-3"), 2, service=False, container=build_memory_request(55))
    cluster.deploy(
        namespace, filler, *(App(name, NODE, container=build_memory_request(28)) for name in ("a", "b", "c"))
    )

    rows, autoscaler_rows = plan(ansible), plan(ansible, cluster_autoscaler=True)

    assert [row["verdict"] for row in rows.values()] == ["restart", "restart", "downtime"]
    assert re.search("insufficient memory on .* for all the replacements together", rows["c"]["reason"])
    assert autoscaler_rows["c"]["verdict"] == "restart"
    assert "depends on the cluster autoscaler" in autoscaler_rows["c"]["warnings"][0]

    with cluster.send_traffic(namespace, "a", "b") as traffic:
        result = ansible.run_module("drain", {"nodes": NODE, "allow_downtime": f"{namespace}/c"})

    assert (result["failed"], traffic.failed) == (False, 0)
    wait_until(lambda: "Insufficient memory" in str(cluster.list_pods(namespace, "c")), what="the scheduler to agree")

    cluster.cordon(NODE, False)
    wait_until(lambda: cluster.list_ready_pod_nodes(namespace, "c") == [NODE], what="the pod to return")
    cluster.patch("node", "node-2", {"metadata": {"labels": {"karpenter.sh/nodepool": "default"}}})
    assert plan(ansible)["c"]["verdict"] == "restart"


def test_hpa_scaling_during_the_surge_loses_no_request(cluster, namespace, ansible):
    apps = {"restart": 5, "handoff": 0}  # With no preStop sleep, a restart could not protect the added pods.
    cluster.deploy(namespace, *(App(name, NODE, pre_stop=seconds) for name, seconds in apps.items()))
    for name in apps:
        create_hpa(cluster, namespace, name)
    for node in cluster.nodes[1:]:  # The replacements stay Pending until the scale-up.
        cluster.taint(node, "lab.invalid/full")

    with cluster.send_traffic(namespace) as traffic:
        run = ansible.start_module("drain", {"nodes": NODE, "cluster_autoscaler": True})
        wait_until(lambda: len(cluster.list_pods(namespace)) == 4, what="both surges")
        for name in apps:
            cluster.patch("hpa", name, {"spec": {"minReplicas": 3}}, namespace)
        wait_until(lambda: {d["spec"]["replicas"] for d in cluster.list("deploy", namespace)} == {3}, what="the HPAs")
        for node in cluster.nodes[1:]:
            cluster.remove_taint(node, "lab.invalid/full")
        result = run.wait().result

    assert (result["failed"], traffic.failed, cluster.list_pods(node=NODE)) == (False, 0, [])
    assert [row["verdict"] for row in result["plan"]] == sorted(apps)
    assert [row["hpa"] for row in result["plan"]] == [
        {"name": name, "min": 1, "max": 3, "stabilization_window_seconds": 120} for name in sorted(apps)
    ]
    wait_until(lambda: [is_ready(pod) for pod in cluster.list_pods(namespace)] == [True] * 6, what="three pods each")


@pytest.mark.slow
def test_pdb_that_its_operator_loosens_at_the_cordon_is_waited_for(cluster, namespace, ansible):
    cluster.deploy(namespace, App("db", APART, 2, kind="StatefulSet", pdb={"maxUnavailable": 0}))
    set_operator_owner("pdb")(cluster, namespace, "db")

    with cluster.send_traffic(namespace) as traffic:
        run = ansible.start_module("drain", {"nodes": NODE})
        wait_until(lambda: cluster.is_cordoned(NODE), what="the cordon")
        cluster.patch("pdb", "db", {"spec": {"maxUnavailable": 1}}, namespace, manager="database-operator")
        result = run.wait().result

    assert (result["failed"], traffic.failed, result["plan"][0]["verdict"]) == (False, 0, "wait")
    assert "Database db may relax it" in result["plan"][0]["reason"]


@pytest.mark.slow
def test_in_a_large_cluster_a_drain_reads_capacity_from_the_api_servers_cache(api_only):
    population.populate_cluster(api_only, 0, 6)
    audit = api_only.start_audit()
    assert not api_only.create_runner().run_module("drain", {"nodes": population.BUSY_NODE}, check=True)["failed"]
    lists = [request.uri for request in audit.list_requests() if "spec.nodeName" in request.uri]
    assert len(lists) > 1 and all("resourceVersion=0" in uri for uri in lists)
