"""The sliding window, the order of conflicting nodes, and canaries."""

import pytest

from tests.lab import App, FaultProxy

ROLE = [{"ansible.builtin.include_role": {"name": "graceful.k8s.node_maintenance"}}]


def start_cycle(cluster, ansible, variables, *, is_own_play=False, **options):
    options = {"inventory": cluster.write_inventory(), "background": True, **options}
    if not is_own_play:
        return ansible.run_maintenance(cluster.nodes, variables, **options)
    prefixed = {f"node_maintenance_{name}": value for name, value in variables.items()}
    return ansible.run_tasks(ROLE, prefixed, play={"hosts": "nodes", "strategy": "host_pinned"}, **options)


@pytest.mark.parametrize(
    "is_own_play", [False, pytest.param(True, marks=pytest.mark.slow)], ids=["playbook", "host_pinned"]
)
def test_next_node_starts_while_a_slow_one_is_still_out(cluster, namespace, ansible, is_own_play):
    cluster.deploy(namespace, App("shared", on=["node-1", "node-2"], replicas=2), App("single", on="node-3"))
    task_file, node_states = cluster.create_task_file(), cluster.get_node_states()
    task_file.block("node-1", "node-2")
    with cluster.send_traffic(namespace) as traffic:
        run = start_cycle(cluster, ansible, {"tasks": task_file.path, "max_unavailable": 2}, is_own_play=is_own_play)
        task_file.wait_for_start("node-1", "node-2")
        assert cluster.get_node_states()["node-1"]["conditions"] == ["Drained", "MaintenanceInProgress"]
        assert not cluster.is_cordoned("node-3")
        task_file.unblock("node-2")
        run.wait_for(r"progress: 2 of 3 nodes done, 1 in progress \(node-1\), 0 left", 120)
        assert cluster.is_cordoned("node-1")
        task_file.unblock("node-1")
        run.wait()
    assert run.rc == 0 and traffic.failed == 0
    assert run.statuses == dict.fromkeys(cluster.nodes, "done")
    assert cluster.get_node_states() == node_states and cluster.get_lease() is None


@pytest.mark.parametrize(
    "is_own_play", [pytest.param(False, marks=pytest.mark.slow), True], ids=["playbook", "host_pinned"]
)
def test_unreachable_host_stops_the_window_and_lets_the_other_node_finish(cluster, ansible, is_own_play):
    lose_host = {"ansible.builtin.set_fact": {"ansible_port": 1}, "when": "node_maintenance_node == 'node-1'"}
    task_file = cluster.create_task_file(lose_host, {"ansible.builtin.raw": "true"})
    task_file.block("node-1", "node-2")
    run = start_cycle(cluster, ansible, {"tasks": task_file.path, "max_unavailable": 2}, is_own_play=is_own_play)
    task_file.wait_for_start("node-1", "node-2")
    task_file.unblock("node-1")
    run.wait_for("node-1 became unreachable")
    task_file.unblock("node-2")
    assert run.wait().rc != 0
    assert run.statuses == {"node-1": "failed", "node-2": "done", "node-3": "not started"}


def test_task_file_with_run_once_runs_in_batches(cluster, ansible):
    task_file = cluster.create_task_file({"name": "Once", "ansible.builtin.debug": {}, "run_once": True})
    run = start_cycle(cluster, ansible, {"tasks": task_file.path, "max_unavailable": 2}).wait()
    assert run.rc == 0 and "using batches instead of a sliding window" in run.output
    assert sorted(task_file.nodes) == cluster.nodes and len(run.get_results("Once")) == 2


def test_check_mode_prints_the_order_by_failure_domain_and_what_limits_the_window(cluster, ansible):
    for node, rack in zip(cluster.nodes, "aba", strict=True):
        cluster.patch("node", node, {"metadata": {"labels": {"rack": rack}}})
    variables = {"reboot": "always", "max_unavailable": 3, "topology_key": "rack"}
    sliding = start_cycle(cluster, ansible, variables, check=True).wait()
    assert "order, up to 3 at once: 1. node-1  2. node-3  3. node-2" in sliding.output
    batched = start_cycle(cluster, ansible, variables, check=True, args=["--forks", "2"]).wait()
    assert "forks=2 is below max_unavailable=3" in batched.output
    assert "batches: 1. node-1, node-3  2. node-2" in batched.output


def test_pinned_members_of_one_pdb_are_never_out_together(cluster, namespace, ansible):
    term = {"labelSelector": {"matchLabels": {"app": "db"}}, "topologyKey": "kubernetes.io/hostname"}
    one_per_node = {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}
    cluster.deploy(
        namespace, App("db", kind="StatefulSet", replicas=3, pdb={"maxUnavailable": 1}, pod_spec=one_per_node)
    )
    task_file = cluster.create_task_file()
    with cluster.track_min_ready(namespace) as min_ready:
        variables = {"tasks": task_file.path, "max_unavailable": 2, "deregistration_delay": 0}
        run = ansible.run_maintenance(["node-1", "node-2"], variables, inventory=cluster.write_inventory())
    assert run.rc == 0 and min(min_ready.values()) == 2
    assert f"node-1 to finish, because of PDB {namespace}/db" in run.output


def test_failed_soak_stops_the_cycle_and_a_rerun_soaks_again(cluster, ansible):
    cluster.patch("node", "node-3", {"metadata": {"labels": {"go": "yes"}}})
    gate = {"kind": "Node", "name": "node-3", "condition": "metadata.labels.go == 'yes'"}
    task_file = cluster.create_task_file()
    variables = {"tasks": task_file.path, "max_unavailable": 3, "canary_count": 1, "gates": [gate]}

    run = start_cycle(cluster, ansible, {**variables, "soak_time": "5m"})
    run.wait_for("waiting for soak_time=300s on node-1")
    cluster.patch("node", "node-3", {"metadata": {"labels": {"go": "no"}}})
    assert run.wait().rc != 0 and "The canary soak failed" in run.message
    assert task_file.nodes == ["node-1"]

    cluster.patch("node", "node-3", {"metadata": {"labels": {"go": "yes"}}})
    assert "estimated duration: about" in start_cycle(cluster, ansible, variables, check=True).wait().output
    task_file.block("node-2", "node-3")
    rerun = start_cycle(cluster, ansible, {**variables, "soak_time": 3})
    task_file.wait_for_start("node-2", "node-3")
    task_file.unblock("node-2", "node-3")
    assert rerun.wait().rc == 0 and rerun.statuses["node-1"] == "done earlier"
    assert rerun.output.index("waiting for soak_time=3s on node-1") < rerun.output.index("node-2 cordoned")


def test_nodes_are_maintained_without_permission_for_their_conditions(cluster, ansible):
    node_states = cluster.get_node_states()
    with FaultProxy(cluster) as proxy:
        denial = proxy.fail("PATCH .*/nodes/.*/status", 403, times=float("inf"))
        run = ansible.run_maintenance("node-1", {"state": "maintained"}, kubeconfig=proxy.kubeconfig)
    assert run.rc == 0 and denial.hits == 1
    assert cluster.get_node_states() == node_states
