"""A deregistered pod is stopped before the kubelet restores its readiness, even if its controller lags."""

import signal
import time
from functools import partial

import pytest

from tests.lab import App, FaultProxy, wait_until
from tests.lab.late_controllers import block_scale_downs, create_deployment_backlog
from tests.soak.invariants import is_node_drained, is_node_unchanged

RATE = 50
APPS = [App(f"web-{number}", on="node-1", pdb={"minAvailable": 1} if number % 2 else None) for number in range(16)]
BACKLOG = pytest.param(APPS, create_deployment_backlog, marks=[pytest.mark.slow, pytest.mark.alone], id="backlog")


def get_failed_requests(traffic):
    return {name: counts for name, counts in traffic.services.items() if counts.failed}


@pytest.mark.parametrize(
    ("apps", "delay_controller"), [pytest.param(APPS[:2], block_scale_downs, id="stalled"), BACKLOG]
)
def test_restarts_lose_no_request(cluster, namespace, ansible, apps, delay_controller):
    cluster.deploy(namespace, *apps)

    with delay_controller(cluster), cluster.send_traffic(namespace, rate=RATE) as traffic:
        run = ansible.run_maintenance("node-1")

    assert (run.rc, get_failed_requests(traffic)) == (0, {})
    assert is_node_drained(cluster, "node-1")
    assert len(cluster.list("event", namespace, fields="reason=Started")) == 2 * len(apps)  # No third pod has run.
    assert not any("minReadySeconds" in deployment["spec"] for deployment in cluster.list("deployment", namespace))


def test_pod_that_the_kubelet_marks_ready_just_before_its_eviction_is_deregistered_again(cluster, namespace, ansible):
    cluster.deploy(namespace, APPS[1], App("pair", on=["node-1", "node-2"], replicas=2, pdb={"maxUnavailable": 0}))
    (replica_set,) = cluster.list("replicaset", namespace, labels=f"app={APPS[1].name}")
    names = [pod["metadata"]["name"] for pod in cluster.list_pods(namespace, node="node-1")]

    def mark_ready(name):  # What the kubelet's status sync does.
        patch = '{"status": {"conditions": [{"type": "Ready", "status": "True", "reason": null}]}}'
        cluster.run_kubectl("patch", "pod", name, "-n", namespace, "--subresource=status", "-p", patch)
        time.sleep(1)  # The drain, the proxy and the PDB see the change.

    with FaultProxy(cluster) as proxy, cluster.send_traffic(namespace, rate=RATE) as traffic:
        for name in names:
            proxy.call_before(f"POST .*/{name}/eviction", partial(mark_ready, name))
        # A PDB counts a failed eviction for two minutes.
        run = ansible.run_maintenance("node-1", {"drain_timeout": "90s"}, kubeconfig=proxy.kubeconfig)

    assert (run.rc, get_failed_requests(traffic)) == (0, {})
    assert all(sum(f"/{name}/eviction" in line for line in proxy.writes) >= 2 for name in names)
    scaled_down = cluster.get("replicaset", replica_set["metadata"]["name"], namespace)
    assert scaled_down["spec"] == {**replica_set["spec"], "replicas": 0}
    assert scaled_down["metadata"]["labels"] == replica_set["metadata"]["labels"]


@pytest.mark.parametrize(
    ("apps", "delay_controller"), [pytest.param(APPS[:2], block_scale_downs, id="stalled"), BACKLOG]
)
def test_restart_rollbacks_lose_no_request(cluster, namespace, ansible, apps, delay_controller):
    cluster.deploy(namespace, *apps)
    before = {pod["metadata"]["uid"] for pod in cluster.list_pods(namespace)}

    with cluster.send_traffic(namespace, rate=RATE) as traffic:
        # The long delay makes the hold outlast the lock of the killed run.
        run = ansible.start_module("drain", {"nodes": "node-1", "deregistration_delay": "2m"})
        wait_until(lambda: len(cluster.list("deployment", namespace, labels="graceful-drain/moving")) == len(apps))
        run.send_signal(signal.SIGKILL)
        wait_until(lambda: all(len(cluster.list_ready_pod_nodes(namespace, app.name)) == 2 for app in apps))
        with delay_controller(cluster):
            restore = ansible.run_maintenance("node-1", {"state": "restored"})
        wait_until(lambda: {pod["metadata"]["uid"] for pod in cluster.list_pods(namespace)} == before)

    assert (restore.rc, get_failed_requests(traffic)) == (0, {})
    assert is_node_unchanged(cluster, "node-1")
    assert "waiting for the lock" not in restore.output.partition("restart rolled back")[2]
