"""Switchover rules, and the shipped task files on real Patroni and Redis Sentinel."""

import json

import pytest

from tests.lab import App, wait_until
from tests.lab.stateful import Etcd, Patroni, RedisSentinel, deploy_stores, send_writes

PATRONI_RULE = {"selector": Patroni.leader_selector, "tasks": "examples/tasks/patroni-switchover.yml"}
REDIS_RULE = {"selector": RedisSentinel.leader_selector, "tasks": "examples/tasks/redis-sentinel-switchover.yml"}


def build_kubectl_environment(cluster, ansible):
    """Return the environment with the lab's kubectl on PATH."""
    return {"PATH": f"{cluster.provider.bin}:{ansible.build_environment()['PATH']}"}


def list_pod_uids(cluster, namespace):
    return [pod["metadata"]["uid"] for pod in cluster.list_pods(namespace)]


def create_service(cluster, namespace, name, selector):
    spec = {"selector": selector, "ports": [{"port": 80}]}
    cluster.create({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec}, namespace)


def assert_refused(cluster, namespace, ansible, rules, cause):
    """Check that a drain of node-1 fails with `cause`, and changes no pod and no node."""
    pod_uids, node_states = list_pod_uids(cluster, namespace), cluster.get_node_states()
    arguments = ["--extra-vars", "patroni_retries=1 redis_retries=1"]
    run = ansible.run_maintenance(
        "node-1", {"switchovers": rules}, args=arguments, env=build_kubectl_environment(cluster, ansible)
    )
    assert (run.rc, run.summary["outcome"]) == (2, "refused")
    assert cause in run.message
    assert (list_pod_uids(cluster, namespace), cluster.get_node_states()) == (pod_uids, node_states)


def test_patroni_is_switched_over_once_and_never_to_a_stale_replica(cluster, namespace, ansible):
    postgres = Patroni(cluster, namespace, ["node-1", "node-2"])
    deploy_stores(postgres)
    with send_writes(postgres) as writes:
        postgres.break_replication()
        assert_refused(cluster, namespace, ansible, [PATRONI_RULE], "postgres-1 is not replicating")
        postgres.repair_replication()

        with postgres.suspend_replay("postgres-1"):
            postgres.run_sql("create table filler as select generate_series(1, 50000)")
            assert_refused(cluster, namespace, ansible, [PATRONI_RULE], "bytes behind")
        assert postgres.get_leader() == "postgres-0"

        variables = {"switchovers": [PATRONI_RULE], "tasks": cluster.create_task_file().path}
        run = ansible.run_maintenance(
            ["node-2", "node-1"],
            variables,
            inventory=cluster.write_inventory(),
            env=build_kubectl_environment(cluster, ansible),
            timeout=600,
        )
    assert run.rc == 0
    assert run.statuses == {"node-1": "done", "node-2": "done"}
    assert postgres.get_leader() == "postgres-1"
    assert (writes["postgres"].lost, writes["postgres"].leader_changes) == (0, 1)


@pytest.mark.slow
def test_redis_is_switched_over_under_a_leader_only_pdb_and_never_to_a_stale_replica(cluster, namespace, ansible):
    redis = RedisSentinel(cluster, namespace, ["node-1", "node-2"])
    deploy_stores(redis)
    leader_only = {"selector": {"matchLabels": {"role": "master"}}, "maxUnavailable": None, "minAvailable": 1}
    cluster.patch("pdb", "redis", {"spec": leader_only}, namespace)
    # Otherwise a slow run would find the paused replica marked as down, and be refused with another message.
    redis.run_command("redis-0", "-p", "26379", "SENTINEL", "SET", "mymaster", "down-after-milliseconds", "600000")
    with send_writes(redis) as writes:
        redis.run_command("redis-1", "CLIENT", "PAUSE", "600000", "WRITE")  # It also pauses the replication stream.
        assert_refused(cluster, namespace, ansible, [REDIS_RULE], "is behind")
        redis.run_command("redis-1", "CLIENT", "UNPAUSE")

        redis.break_replication()
        assert_refused(cluster, namespace, ansible, [REDIS_RULE], "is not replicating")
        redis.repair_replication()

        run = ansible.run_maintenance(
            "node-1", {"switchovers": [REDIS_RULE]}, env=build_kubectl_environment(cluster, ansible)
        )
    assert run.rc == 0
    assert run.statuses == {"node-1": "drained"}
    assert redis.get_leader() == "redis-1"
    assert writes["redis"].lost == 0


def test_a_pod_is_stopped_only_after_its_label_and_endpoint_have_moved(cluster, namespace, ansible):
    cluster.deploy(namespace, App("db", on=cluster.nodes, replicas=3, kind="StatefulSet", pdb={"maxUnavailable": 1}))
    create_service(cluster, namespace, "primary", {"role": "primary"})
    pods = {pod["spec"]["nodeName"]: pod for pod in cluster.list_pods(namespace)}
    names = {node: pod["metadata"]["name"] for node, pod in pods.items()}
    pod_uids, node_states = list_pod_uids(cluster, namespace), cluster.get_node_states()

    def set_leader(leader_node):
        for node, name in names.items():
            labels = {"role": "primary" if node == leader_node else "replica"}
            cluster.patch("pod", name, {"metadata": {"labels": labels}}, namespace)

    def build_label_task(pod, role):
        arguments = f"['-n', {pod}.namespace, 'label', '--overwrite', 'pod', {pod}.name, 'role={role}']"
        return {"ansible.builtin.command": {"argv": f"{{{{ node_maintenance_kubectl + {arguments} }}}}"}}

    tasks = [
        build_label_task("node_maintenance_leader", "replica"),
        build_label_task("node_maintenance_candidates[0]", "primary"),
        {
            "name": "Show",
            "ansible.builtin.debug": {"msg": "{{ [node_maintenance_leader] + node_maintenance_candidates }}"},
        },
    ]
    (ansible.directory / "relabel.yml").write_text(json.dumps(tasks))
    variables = {"switchovers": [{"namespace": namespace, "selector": "role=primary", "tasks": "relabel.yml"}]}
    environment = build_kubectl_environment(cluster, ansible)

    # The pod becomes the leader while it is being deregistered.
    set_leader("node-1")
    run = ansible.run_maintenance("node-2", {**variables, "deregistration_delay": "10m"}, background=True)
    run.wait_for("node-2 cordoned")
    set_leader("node-2")
    assert run.wait().rc == 2
    assert f"{names['node-2']} became a leader during the drain" in run.message
    assert (list_pod_uids(cluster, namespace), cluster.get_node_states()) == (pod_uids, node_states)

    # The label moves, but an endpoint that the application writes itself does not.
    wait_until(lambda: cluster.list_ready_pod_nodes(namespace, "db") == cluster.nodes, 60, "all pods to be Ready")
    create_service(cluster, namespace, "own", None)
    endpoint_slice = {
        "apiVersion": "discovery.k8s.io/v1",
        "kind": "EndpointSlice",
        "metadata": {"name": "own", "labels": {"kubernetes.io/service-name": "own"}},
        "addressType": "IPv4",
        "endpoints": [{"addresses": [pods["node-2"]["status"]["podIP"]]}],
    }
    cluster.create(endpoint_slice, namespace)
    run = ansible.run_maintenance("node-2", {**variables, "rollout_timeout": "10s"}, env=environment)
    assert run.rc == 2
    assert "rollout_timeout=10s expired while waiting for the endpoint of Service own" in run.message
    assert (list_pod_uids(cluster, namespace), cluster.get_node_states()) == (pod_uids, node_states)

    # Both move, in a linear play whose first host is not the leader's.
    cluster.delete("service", "own", namespace)
    set_leader("node-2")
    task_file = cluster.create_task_file()
    variables |= {"nodes": "node-2", "tasks": task_file.path}
    run = ansible.run_tasks(
        [{"ansible.builtin.include_role": {"name": "graceful.k8s.node_maintenance"}}],
        {f"node_maintenance_{name}": value for name, value in variables.items()},
        play={"hosts": "node-1,node-2"},
        inventory=cluster.write_inventory(),
        env=environment,
    )
    assert run.rc == 0
    assert task_file.machines == ["node-2"]
    [result] = run.get_results("Show")
    assert [(pod["name"], pod["namespace"], pod["ip"], pod["node"]) for pod in result["msg"]] == [
        (names[node], namespace, pods[node]["status"]["podIP"], node)
        for node in ["node-2", *sorted(["node-1", "node-3"], key=names.get)]
    ]
    assert pods["node-2"]["metadata"]["uid"] not in list_pod_uids(cluster, namespace)


@pytest.mark.slow
def test_rebooting_all_nodes_costs_one_switchover_and_no_row(cluster, namespace, ansible):
    stores = Patroni(cluster, namespace, ["node-1", "node-2"]), Etcd(cluster, namespace, cluster.nodes)
    deploy_stores(*stores)
    variables = {"selector": "kubernetes.io/os=linux", "switchovers": [PATRONI_RULE], "reboot": "always"}
    environment, boot_ids = build_kubectl_environment(cluster, ansible), cluster.get_boot_ids()
    with send_writes(*stores) as writes:
        run = ansible.run_maintenance("", variables, inventory=cluster.write_inventory(), env=environment, timeout=900)
    assert run.rc == 0
    assert cluster.list_rebooted_since(boot_ids) == cluster.nodes
    assert (writes["postgres"].leader_changes, writes["postgres"].lost, writes["etcd"].lost) == (1, 0, 0)
