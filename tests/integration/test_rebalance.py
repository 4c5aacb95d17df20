"""A cycle over two workers ends with all pods on the first. It then spreads them again."""

import signal

import pytest

from tests.lab import App, wait_until

WORKERS = ["node-1", "node-2"]


def run_cycle(cluster, namespace, ansible, apps, **variables):
    cluster.deploy(namespace, *apps)
    cluster.taint("node-3", "node-role.kubernetes.io/control-plane")
    node_states = cluster.get_node_states()
    with cluster.send_traffic(namespace) as traffic:
        run = ansible.run_maintenance(WORKERS, {"state": "maintained", **variables})
    assert (run.rc, traffic.failed) == (0, 0), traffic.services
    assert cluster.get_node_states() == node_states and cluster.get_lease() is None
    return run


def test_replicas_are_spread_again_and_other_pods_stay(cluster, namespace, ansible):
    apps = [
        App("dns", on=WORKERS, replicas=2, strategy={"maxUnavailable": 1}, pdb={"minAvailable": 1}),
        App("no-surge", on=WORKERS, replicas=2, strategy={"maxSurge": 0, "maxUnavailable": 1}, service=False),
        App("single", on="node-2", service=False),
    ]
    run = run_cycle(cluster, namespace, ansible, apps)

    placements = [cluster.list_ready_pod_nodes(namespace, app.name) for app in apps]
    assert placements == [WORKERS, ["node-1", "node-1"], ["node-1"]]
    [row] = [row for row in run.summary["workloads"] if row["is_rebalance"]]
    assert (row["workload"], row["from"], row["to"], row["outcome"]) == (
        f"{namespace}/dns",
        "node-1",
        ["node-2"],
        "moved",
    )
    assert f"{namespace}/no-surge is less spread than before" in run.output


@pytest.mark.slow
def test_rebalance_false_leaves_the_pods_where_the_cycle_put_them(cluster, namespace, ansible):
    run = run_cycle(cluster, namespace, ansible, [App("web", on=WORKERS, replicas=2)], rebalance="false")
    assert cluster.list_ready_pod_nodes(namespace, "web") == ["node-1", "node-1"] and "rebalanc" not in run.output


@pytest.mark.slow
def test_replacement_that_never_becomes_ready_is_rolled_back_with_a_warning(cluster, namespace, ansible):
    cluster.run_ssh("node-1", "mkdir -p /run/app && touch /run/app/up")
    cluster.run_ssh("node-2", "mkdir -p /run/app && touch /run/app/up")
    app = App(
        "web",
        on=WORKERS,
        replicas=2,
        container={
            "readinessProbe": {"httpGet": None, "exec": {"command": ["test", "-e", "/app/up"]}},
            "volumeMounts": [{"name": "run", "mountPath": "/app", "readOnly": True}],
        },
        pod_spec={"volumes": [{"name": "run", "hostPath": {"path": "/run/app"}}]},
    )
    break_app = {"ansible.builtin.raw": "rm /run/app/up", "when": "node_maintenance_node == 'node-2'"}
    task_file = cluster.create_task_file(break_app)
    cluster.deploy(namespace, app)
    cluster.taint("node-3", "node-role.kubernetes.io/control-plane")
    node_states = cluster.get_node_states()

    variables = {"tasks": task_file.path, "rollout_timeout": 20, "on_timeout": "proceed"}
    run = ansible.run_maintenance(WORKERS, variables, inventory=cluster.write_inventory())

    assert run.rc == 0 and "is not rebalanced: the move was rolled back" in run.output
    assert cluster.list_ready_pod_nodes(namespace, "web") == ["node-1", "node-1"]
    assert cluster.get_node_states() == node_states
    assert all("pod-template-hash" in pod["metadata"]["labels"] for pod in cluster.list_pods(namespace))


@pytest.mark.slow
def test_replicas_return_to_all_three_nodes(cluster, namespace, ansible):
    term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "dns"}}}
    preference = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "podAffinityTerm": term}]}
    critical = {"affinity": {"podAntiAffinity": preference}, "priorityClassName": "system-cluster-critical"}
    apps = [App("dns", on=cluster.nodes, replicas=3, pod_spec=critical), App("web", on=cluster.nodes, replicas=6)]
    cluster.deploy(namespace, *apps)
    with cluster.send_traffic(namespace) as traffic:
        run = ansible.run_maintenance(cluster.nodes, {"state": "maintained"})
    assert (run.rc, traffic.failed) == (0, 0), traffic.services
    assert cluster.list_ready_pod_nodes(namespace, "dns") == cluster.nodes
    assert set(cluster.list_ready_pod_nodes(namespace, "web")) == set(cluster.nodes)
    assert "(rebalance)" in (run.report / "report.html").read_text()


@pytest.mark.slow
def test_cancel_during_a_rebalance_rolls_it_back(cluster, namespace, ansible):
    cluster.deploy(namespace, App("web", on=WORKERS, replicas=2, startup=4))
    cluster.taint("node-3", "node-role.kubernetes.io/control-plane")
    node_states = cluster.get_node_states()
    with cluster.send_traffic(namespace) as traffic:
        run = ansible.run_maintenance(WORKERS, {"state": "maintained"}, background=True)
        run.wait_for(f"rebalancing {namespace}/web", 180)
        wait_until(lambda: cluster.list_pods(namespace, node="node-2"), interval=0.05)
        run.send_signal(signal.SIGINT)
        wait_until(lambda: not run.list_processes(), 120, "the coordinator to end")
        wait_until(lambda: len(cluster.list_pods(namespace)) == 2)
    assert traffic.failed == 0 and cluster.get_node_states() == node_states
    assert all("pod-template-hash" in pod["metadata"]["labels"] for pod in cluster.list_pods(namespace))
    assert len(list(ansible.directory.rglob("report.json"))) == 1
