"""A run may be killed at any time. Evictions stop, no workload goes down, and the next run recovers."""

import json
import re
import signal
import threading
from dataclasses import replace

import pytest

from tests.lab import App, FaultProxy, is_ready, wait_until

NODES = ["node-1", "node-2"]
# If the next run comes late, a controller ends the surge and stops a pod without deregistering it. Hence `linger`.
APPS = [
    App("restarted", on="node-1", linger=3, pdb={"minAvailable": 1}),
    App("handed-off", on="node-1", linger=3),
    App("evicted", kind="StatefulSet", on=["node-1", "node-3"], replicas=2),
    App("presurged", on="node-2", linger=3),
]
ALL_AT_ONCE = {"maxSurge": "100%", "maxUnavailable": 0}
MAX_WRITES = {"never": 36, "always": 72}  # Of a drain, and of a cycle with reboots.


def expire_lock(cluster, run):
    """Wait for the run's processes to exit, and skip the wait for its lock to expire."""
    wait_until(lambda: not run.list_processes(), 30, "the dead run's processes to end")
    if lock := cluster.get_lease():
        cluster.patch("lease", lock["metadata"]["name"], {"spec": {"leaseDurationSeconds": 1}}, "kube-system")


@pytest.mark.parametrize(
    ("number", "group"),
    [
        pytest.param(signal.SIGINT, True, marks=pytest.mark.slow),
        pytest.param(signal.SIGTERM, False, marks=pytest.mark.slow),
        (signal.SIGKILL, False),
    ],
    ids=["ctrl-c", "cancel", "kill"],
)
def test_signal_stops_evictions_and_releases_the_lock(cluster, namespace, ansible, number, group):
    cluster.deploy(namespace, App("web", kind="StatefulSet", on=["node-1", "node-2"], replicas=2, service=False))
    node_states, pods = cluster.get_node_states(), {pod["metadata"]["uid"] for pod in cluster.list_pods(namespace)}
    with FaultProxy(cluster) as proxy:
        refusing = proxy.fail("POST .*/eviction", 429, times=float("inf"))
        run = ansible.run_maintenance("node-1", {"state": "maintained"}, kubeconfig=proxy.kubeconfig, background=True)
        wait_until(lambda: refusing.hits, what="an eviction")
        run.send_signal(number, group=group)
        assert run.wait().rc != 0
        if number != signal.SIGKILL:  # Only one case waits for the full Lease duration.
            expire_lock(cluster, run)
        proxy.clear_faults()
        assert ansible.run_maintenance("node-1", {"state": "restored"}).rc == 0
        assert not run.list_processes()
    assert {pod["metadata"]["uid"] for pod in cluster.list_pods(namespace)} == pods
    assert cluster.get_node_states() == node_states and cluster.get_lease() is None


def kill_after_write(cluster, ansible, nodes, variables, is_fatal, **options):
    """Kill a run just after the write for which `is_fatal`, given all so far, is true. False if the run ended first.

    Renewals of the lock and Events change nothing, and do not count.
    """
    writes, lock, kill_markers = [], threading.Lock(), []

    def on_write():
        with lock:
            while proxy.writes and not kill_markers:
                line = proxy.writes.pop(0)
                writes.extend([] if "/events" in line or line.startswith("PATCH /apis/coordination") else [line])
                if writes and is_fatal(writes):
                    run.kill_all()
                    run.process.wait()
                    kill_markers.append(len(proxy.requests))

    with FaultProxy(cluster) as proxy:
        proxy.call_after("^(POST|PATCH|DELETE) ", on_write, times=float("inf"))
        run = ansible.run_maintenance(nodes, variables, kubeconfig=proxy.kubeconfig, background=True, **options)
        if run.wait().rc == 0:
            return False
        assert run.rc == -signal.SIGKILL
        expire_lock(cluster, run)
        with lock:  # The proxy's thread may not have recorded the marker yet.
            later_requests = proxy.requests[kill_markers[0] :]
        assert not [line for line in later_requests if "/eviction" in line and "dryRun" not in line]
    return True


def kill_and_recover(cluster, namespace, ansible, is_fatal, *, resume, reboot="always"):
    """Return whether the run was killed."""
    nodes = NODES if reboot == "always" else NODES[:1]
    cluster.deploy(namespace, *(replace(app, manager="helm") for app in APPS))
    node_states, boot_ids, inventory = cluster.get_node_states(), cluster.get_boot_ids(), cluster.write_inventory()
    variables = {"reboot": reboot, "workload_strategies": {f"{namespace}/handed-off": "handoff"}}

    with cluster.track_min_ready(namespace) as min_ready, cluster.send_traffic(namespace) as traffic:
        was_killed = kill_after_write(cluster, ansible, nodes, variables, is_fatal, inventory=inventory)
        finished = {node: cluster.get_boot_id(node) for node in nodes if cluster.get_stage(node) == "done"}
        is_over = len(finished) == len(nodes) and cluster.get_lease() is None
        if resume and not is_over:
            assert ansible.run_maintenance(nodes, variables, inventory=inventory).rc == 0
        if not resume or reboot == "never":
            assert ansible.run_maintenance(nodes, {"state": "restored"}).rc == 0
        wait_until(
            lambda: len(cluster.list_pods(namespace)) == sum(app.replicas for app in APPS),
            what="the surge pods to be deleted",
        )

    assert (min(min_ready.values()), traffic.failed) == (1, 0), traffic.services
    assert cluster.list_rebooted_since(finished) == []
    assert not resume or reboot == "never" or cluster.list_rebooted_since(boot_ids) == nodes
    assert cluster.get_node_states() == node_states and cluster.get_lease() is None
    assert all(pod["metadata"].get("ownerReferences") for pod in cluster.list_pods(namespace))
    remaining_state = json.dumps(
        [
            [o["metadata"].get(k) for k in ("labels", "annotations")]
            for o in (*cluster.list_pods(namespace), *cluster.list("deployment", namespace))
        ]
    )
    assert "graceful-drain/" not in remaining_state and "argocd" not in remaining_state
    replica_sets = [
        (replica_set["metadata"]["labels"], replica_set["spec"])
        for replica_set in cluster.list("replicaset", namespace)
    ]
    assert "graceful-drain/" not in json.dumps(replica_sets)
    for app in APPS:
        spec = cluster.get(app.kind, app.name, namespace)["spec"]
        assert "minReadySeconds" not in spec
        assert cluster.apply(app.build_manifests(cluster.image)[0], namespace, manager="helm")["spec"] == spec
    return was_killed


@pytest.mark.slow
def test_killed_during_a_presurge_and_then_restored(cluster, namespace, ansible):
    def is_fatal(writes):
        return "/deployments/presurged" in writes[-1] and cluster.get_stage("node-2") is None

    assert kill_and_recover(cluster, namespace, ansible, is_fatal, resume=False)


@pytest.mark.slow
def test_killed_just_before_the_second_reboot_and_then_run_again(cluster, namespace, ansible):
    assert kill_and_recover(
        cluster, namespace, ansible, lambda _: cluster.get_stage("node-2") == "rebooting", resume=True
    )


@pytest.mark.parametrize(
    ("write_pattern", "resume"),
    [
        ("POST .*/leases", True),
        ("PATCH .*/nodes/", False),
        ("PATCH .*/deployments/restarted", True),
        ("PATCH .*/pods/handed-off[^/]*$", False),
        ("PATCH .*/pods/restarted.*/status", False),
        ("PATCH .*/pods/handed-off.*/status", False),
        ("PATCH .*/replicasets/", True),
        ("POST .*/pods/handed-off.*/eviction", True),
    ],
)
def test_killed_after_each_kind_of_write(cluster, namespace, ansible, write_pattern, resume):
    def is_fatal(writes):
        return re.match(write_pattern, writes[-1])

    assert kill_and_recover(cluster, namespace, ansible, is_fatal, resume=resume, reboot="never")


@pytest.mark.slow
def test_rollback_stops_new_pods_on_several_nodes_and_loses_no_request(cluster, namespace, ansible):
    singletons = [App(f"single-{number}", on="node-1", startup=2) for number in range(4)]
    cluster.deploy(namespace, App("web", on="node-1", replicas=4, startup=2, strategy=ALL_AT_ONCE), *singletons)
    old = {pod["metadata"]["uid"] for pod in cluster.list_pods(namespace)}

    def is_fatal(_writes):
        return len(cluster.list_pods(namespace)) == 2 * len(old) or "GracefulDrainWithdrawn" in str(
            cluster.list_pods(namespace)
        )

    with cluster.send_traffic(namespace, rate=20) as traffic:
        assert kill_after_write(cluster, ansible, "node-1", {"deregistration_delay": "1m"}, is_fatal)
        wait_until(lambda: sum(map(is_ready, cluster.list_pods(namespace))) == 2 * len(old), what="the new pods")
        assert {pod["spec"]["nodeName"] for pod in cluster.list_pods(namespace, "web")} == set(cluster.nodes)
        assert ansible.run_maintenance("node-1", {"state": "restored"}).rc == 0
        wait_until(
            lambda: {pod["metadata"]["uid"] for pod in cluster.list_pods(namespace)} == old, what="only the old pods"
        )
    assert traffic.failed == 0, traffic.services


@pytest.mark.slow
@pytest.mark.parametrize("resume", [True, False], ids=["run-again", "restored"])
@pytest.mark.parametrize(
    ("reboot", "number"),
    [(reboot, number + 1) for reboot, max_count in MAX_WRITES.items() for number in range(max_count)],
)
def test_killed_after_every_write(cluster, namespace, ansible, reboot, number, resume):
    was_killed = kill_and_recover(
        cluster, namespace, ansible, lambda writes: len(writes) == number, resume=resume, reboot=reboot
    )
    assert not (was_killed and number == MAX_WRITES[reboot]), "the run has more writes than are tried"
    if not was_killed and number < MAX_WRITES[reboot]:
        pytest.skip(f"the run has fewer than {number} writes")
