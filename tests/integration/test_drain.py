"""A node is drained with no failed request, and then restored."""

import json

from tests.integration.shapes import build_volume_options
from tests.lab import App, FaultProxy, wait_until
from tests.soak.invariants import get_pod_uids, is_node_drained, is_node_unchanged, list_event_reasons

DATA = build_volume_options({"emptyDir": {}})


def test_playbook_moves_everything_with_no_failed_request(cluster, namespace, ansible):
    cluster.deploy(
        namespace,
        App("guarded", on="node-1", pdb={"minAvailable": 1}, startup=2),
        App("single", on="node-1", startup=2, container={"args": ["hunter2"]}, manager="helm"),
        App("pair", on="node-1", replicas=2, startup=1, strategy={"maxSurge": 0, "maxUnavailable": 1}),
        App("agent", kind="DaemonSet", service=False, **DATA),
    )
    agents, log, audit = get_pod_uids(cluster, namespace, "agent"), ansible.directory / "log", cluster.start_audit()
    checked = ansible.run_maintenance("node-1", check=True)
    assert (checked.rc, audit.list_writes()) == (0, [])
    assert "restart" in checked.output

    with cluster.send_traffic(namespace) as traffic:
        run = ansible.run_playbook(
            args=["-e", "node_maintenance_nodes=node-1", "-e", f"node_maintenance_log_file={log}"]
        )
    assert (run.rc, traffic.failed) == (0, 0)
    assert is_node_drained(cluster, "node-1")
    assert get_pod_uids(cluster, namespace, "agent") == agents
    assert run.wait_for(rf"{namespace}/single has 2/2 pods Ready \(was 1/1\), replacement on node-[23]")
    assert list_event_reasons(cluster, namespace, "guarded") == ["GracefulDrainTriggered", "GracefulDrainCompleted"]
    types = [json.loads(line)["type"] for line in log.read_text().splitlines()]
    steps = ["connected", "planned", "fenced", "surge_started", "surge_ready", "cordoned", "evicted", "drained"]
    assert [step for step in dict.fromkeys(types) if step in steps] == steps
    evictions = [
        request
        for request in audit.list_writes()
        if (request.resource, request.namespace) == ("pods/eviction", namespace)
    ]
    evicted = [request.name for request in evictions if request.code == 201]
    assert [name[:4] for name in evicted if name.startswith("pair")] == ["pair", "pair"]
    assert {request.name.partition("-")[0] for request in evictions} == {"guarded", "single", "pair"}
    assert all(request.body["deleteOptions"]["preconditions"]["uid"] for request in evictions)
    reports = sorted((ansible.directory / "maintenance-reports").iterdir())
    report = json.loads((reports[-1] / "report.json").read_text())
    workload_rows = [row for row in report["workloads"] if row["workload"].startswith(namespace)]
    moves = {row["workload"].partition("/")[2]: (row["method"], row["unready_seconds"]) for row in workload_rows}
    assert moves == {"guarded": ("restart", 0), "single": ("restart", 0), "pair": ("evict", 0)}
    assert {path.name for path in reports[-1].iterdir()} == {
        "report.html",
        "report.json",
        "graph.dot",
        "graph.svg",
        "blame.txt",
    }
    written = "".join(path.read_text() for path in (log, *reports[-1].iterdir()))
    assert "helm (Apply" in written
    assert "hunter2" not in written + run.output + json.dumps(run.stats)
    assert (len(reports), reports[-1].stat().st_mode & 0o777) == (2, 0o700)

    audit = cluster.start_audit()
    rerun = ansible.run_maintenance("node-1")
    assert (rerun.rc, audit.list_writes()) == (0, [])
    assert "changed=0" in rerun.output
    assert ansible.run_maintenance("node-1", {"state": "restored"}).rc == 0
    assert is_node_unchanged(cluster, "node-1")
    assert not cluster.find("lease", "graceful-node-maintenance", "kube-system")


def test_bad_input_is_refused_with_its_cause_before_any_write(cluster, ansible):
    cases = {
        "No node is named": {},
        "There is no node 'node1'": {"nodes": "node1"},
        "Nearest: node-1": {"nodes": "nod-1"},
        "rollout_timeout: 'soon'": {"nodes": "node-1", "rollout_timeout": "soon"},
        "allow_downtime: 'web'": {"nodes": "node-1", "allow_downtime": "web"},
        "pod_selector: 'a in'": {"nodes": "node-1", "pod_selector": "a in"},
        "log_file: cannot write": {"nodes": "node-1", "log_file": "/no/such/log"},
        "max_unavailable is 1": {"nodes": "node-1,\r\n node-2"},
    }
    audit = cluster.start_audit()
    run = ansible.run_tasks([{"graceful.k8s.drain": options, "ignore_errors": True} for options in cases.values()])
    for cause, result in zip(cases, run.get_results(), strict=True):
        assert result["failed"]
        assert cause in result["msg"]
    assert "No node is named" in ansible.run_playbook().output
    assert "a space ends a value" in ansible.run_playbook(args=["-e", "node_maintenance_nodes=node-1, node-2"]).output
    assert audit.list_writes() == []


def test_foreign_cordon_is_preserved(cluster, namespace, ansible):
    cluster.deploy(namespace, App("web", on="node-1"))
    cluster.cordon("node-1")
    cluster.taint("node-1", "lab.invalid/theirs")
    calls = [{"graceful.k8s.drain": {"nodes": "node-1", "state": state}} for state in ("drained", "restored")]
    assert ansible.run_tasks(calls).rc == 0
    assert is_node_drained(cluster, "node-1")
    assert cluster.list_taint_keys("node-1") == ["lab.invalid/theirs"]

    cluster.cordon("node-1", False)
    assert ansible.run_tasks(calls[:1]).rc == 0
    cluster.run_kubectl("uncordon", "node-1")
    cluster.run_kubectl("cordon", "node-1")
    assert ansible.run_tasks(calls[1:]).rc == 0
    assert cluster.is_cordoned("node-1")


def test_pdb_allows_eviction_only_after_another_pod_is_moved(cluster, namespace, ansible):
    team = {"team": "blue"}
    cluster.deploy(namespace, App("a", kind="StatefulSet", on=["node-1", "node-2"], replicas=2, labels=team))
    cluster.deploy(
        namespace, App("z", on="node-1", labels=team, ready_on=["node-2", "node-3"], service=False), wait=False
    )
    spec = {"minAvailable": 2, "selector": {"matchLabels": team}}
    cluster.create(
        {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "blue"}, "spec": spec},
        namespace,
    )
    wait_until(lambda: cluster.get("pdb", "blue", namespace)["status"]["expectedPods"] == 3)
    wait_until(lambda: cluster.list_pods(namespace, "z")[0]["status"]["phase"] == "Running")
    with cluster.send_traffic(namespace) as traffic:
        result = ansible.run_module("drain", {"nodes": "node-1"})
    assert {row["pod"][0]: row["verdict"] for row in result["plan"] if row["namespace"] == namespace} == {
        "a": "wait",
        "z": "evict",
    }
    assert (result["failed"], traffic.failed) == (False, 0)
    assert is_node_drained(cluster, "node-1")


def test_stateful_pods_are_tracked_by_uid_and_one_500_is_retried(cluster, namespace, ansible):
    cluster.deploy(namespace, App("db", kind="StatefulSet", on="node-1", replicas=2))
    old, audit = get_pod_uids(cluster, namespace, "db"), cluster.start_audit()
    with FaultProxy(cluster) as proxy, cluster.send_traffic(namespace) as traffic:
        error_rule = proxy.fail("POST .*/eviction", 500)
        result = ansible.run_module("drain", {"nodes": "node-1"}, kubeconfig=proxy.kubeconfig)
    assert (result["failed"], error_rule.hits, traffic.failed) == (False, 1, 0)
    evicted = [
        r.body["deleteOptions"]["preconditions"]["uid"] for r in audit.list_writes() if r.resource == "pods/eviction"
    ]
    assert set(evicted) == old
    assert is_node_drained(cluster, "node-1")


def test_kubectl_flags_have_equivalent_options(cluster, namespace, ansible):
    chosen = {"labels": {"go": "now"}, "service": False, "on": "node-1"}
    cluster.deploy(
        namespace,
        App("bare", kind="Pod", linger=600, **chosen),
        App("held", kind="StatefulSet", pdb={"maxUnavailable": 0}, **chosen, **DATA),
        App("stays", on="node-1", service=False),
    )
    flags = {"force": True, "delete_emptydir_data": True, "disable_eviction": True, "grace_period": "1s"}
    options = {"nodes": "node-1", "pod_selector": "go=now", "allow_downtime": f"{namespace}/held", "drain_timeout": 60}
    audit = cluster.start_audit()
    result = ansible.run_module("drain", {**options, **flags})
    assert not result["failed"]
    assert [pod["metadata"]["labels"]["app"] for pod in cluster.list_pods(namespace, node="node-1")] == ["stays"]
    deletes = [
        (r.name, r.body["gracePeriodSeconds"])
        for r in audit.list_writes()
        if (r.verb, r.resource) == ("delete", "pods")
    ]
    assert sorted(deletes) == [("bare", 1), ("held-0", 1)]
    assert {row["workload"]: row["outcome"] for row in result["workloads"]}[f"{namespace}/held"] == "disrupted"


def test_surges_are_queued_and_waiting_uses_only_watches(cluster, namespace, ansible):
    cluster.deploy(namespace, *(App(name, on="node-1", startup=2, service=False) for name in ("a", "b")))
    log, audit = ansible.directory / "log", cluster.start_audit()
    assert not ansible.run_module("drain", {"nodes": "node-1", "max_concurrent_surges": "1", "log_file": log})["failed"]
    types = [json.loads(line)["type"] for line in log.read_text().splitlines()]
    assert [kind for kind in types if kind in ("surge_started", "surge_ready")] == ["surge_started", "surge_ready"] * 2
    requests = [request for request in audit.list_requests() if request.resource != "leases"]
    patches = [
        index for index, request in enumerate(requests) if (request.verb, request.resource) == ("patch", "deployments")
    ]
    assert {request.verb for request in requests[patches[0] : patches[1]]} <= {"patch", "create", "watch"}


def test_two_nodes_drained_together_keep_a_ready_pod_between_them(cluster, namespace, ansible):
    cluster.deploy(namespace, App("pair", on=["node-1", "node-2"], replicas=2), App("single", on="node-1"))
    with cluster.send_traffic(namespace) as traffic:
        result = ansible.run_module("drain", {"nodes": "node-1, node-2", "max_unavailable": "67%"})
    assert (result["failed"], traffic.failed) == (False, 0)
    assert {node for row in result["workloads"] for node in row["to"]} == {"node-3"}
