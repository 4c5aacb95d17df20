"""Tests of the lab: it runs a real cluster, detects outages and cleans up."""

import json
import subprocess
import sys
import time
from pathlib import Path

import pytest
import urllib3

from tests.lab import CHECKOUT, Api, ApiError, App, ConnectProxy, FaultProxy, credentials, is_ready, wait_until


@pytest.mark.slow
def test_kubectl_drain_of_a_singleton_loses_requests(cluster, namespace):
    cluster.deploy(namespace, App("web", on="node-1", startup=3, linger=1), App("bystander", on="node-2"))
    audit = cluster.start_audit()
    with cluster.send_traffic(namespace) as traffic:
        cluster.run_kubectl("drain", "node-1", "--ignore-daemonsets", "--pod-selector=app", "--dry-run=server")
        assert audit.list_writes("kubectl") == []
        cluster.run_kubectl("drain", "node-1", "--ignore-daemonsets", "--pod-selector=app")
        wait_until(lambda: cluster.list_ready_pod_nodes(namespace, "web"))
    assert traffic["web"].failed > 0
    assert traffic["bystander"].failed == 0 < traffic["bystander"].sent
    assert [write.resource for write in audit.list_writes("kubectl")] == ["nodes", "pods/eviction"]


@pytest.mark.slow
def test_every_app_kind_starts_on_its_node_and_reset_removes_it(cluster, namespace):
    kinds = ["StatefulSet", "ReplicaSet", "Job", "Pod"]
    cluster.deploy(
        namespace,
        App("pair", on=["node-1", "node-3"], replicas=2, pdb={"minAvailable": 1}),
        App("tolerant", on="node-3", pod_spec={"tolerations": [{"operator": "Exists"}]}),
        App("agent", kind="DaemonSet"),
        *(App(kind.lower(), kind=kind, on="node-2") for kind in kinds),
    )
    assert cluster.list_ready_pod_nodes(namespace, "pair") == ["node-1", "node-3"]
    assert cluster.list_ready_pod_nodes(namespace, "tolerant") == ["node-3"]
    assert cluster.list_ready_pod_nodes(namespace, "agent") == cluster.nodes
    assert [cluster.list_ready_pod_nodes(namespace, kind.lower()) for kind in kinds] == [["node-2"]] * len(kinds)
    assert cluster.get("deployment", "pair", namespace)["metadata"]["uid"] in cluster.get_ownership_graph()

    cluster.cordon("node-1")
    cluster.taint("node-2", "example.com/mark")
    cluster.add_fake_node("ghost")
    cluster.reset()
    assert cluster.list_pods(namespace) == []
    assert (cluster.is_cordoned("node-1"), cluster.list_taint_keys("node-2"), cluster.find("node", "ghost")) == (
        False,
        [],
        None,
    )


def test_power_cycle_gives_a_new_boot_id(cluster, namespace):
    before = cluster.get_boot_id("node-2")
    cluster.power_off("node-2", mark_unready=True)
    assert not is_ready(cluster.get_node("node-2"))
    cluster.power_on("node-2")
    assert cluster.get_boot_id("node-2") != before


def test_ansible_reboots_the_node_and_nothing_else(cluster, ansible):
    inventory = cluster.write_inventory()
    machine = Path("/proc/sys/kernel/random/boot_id").read_text()
    before = {node: cluster.get_boot_id(node) for node in cluster.nodes}
    cluster.run_ssh("node-3", "touch /run/lab-mark /etc/lab-mark")
    run = ansible.run_tasks([{"ansible.builtin.reboot": {}}], play={"hosts": "node-3"}, inventory=inventory)
    assert run.result["rebooted"]
    cluster.wait_for_boot("node-3", before["node-3"])
    assert [node for node in cluster.nodes if cluster.get_boot_id(node) != before[node]] == ["node-3"]
    assert cluster.run_ssh("node-3", "find /run /etc -maxdepth 1 -name lab-mark -print -delete") == "/etc/lab-mark\n"
    assert Path("/proc/sys/kernel/random/boot_id").read_text() == machine


def test_api_server_calls_a_webhook_in_the_test(cluster, namespace):
    settings = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "settings"}}
    with (
        cluster.install_webhook(lambda request: "not today" if request["name"] == "settings" else None, "configmaps"),
        pytest.raises(ApiError, match="not today"),
    ):
        cluster.create(settings, namespace)
    cluster.create(settings, namespace)


def test_fault_proxy_fails_drops_freezes_and_refuses(cluster, namespace):
    with FaultProxy(cluster) as proxy:
        api = Api(proxy.kubeconfig)
        settings = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "settings"}}
        proxy.fail("POST .*/configmaps", 429, retry_after=1)
        proxy.drop_response()
        with pytest.raises(ApiError, match="429"):
            api.create(settings, namespace)
        assert not cluster.find("configmap", "settings", namespace)
        with pytest.raises(urllib3.exceptions.ProtocolError):
            api.create(settings, namespace)
        assert cluster.find("configmap", "settings", namespace)

        proxy.call_after_write(1, lambda: proxy.freeze(0.5))
        start_time = time.monotonic()
        api.delete("configmap", "settings", namespace)
        assert time.monotonic() - start_time >= 0.5
        assert [write.split()[0] for write in proxy.writes] == ["POST", "DELETE"]

        proxy.reject_connections()
        with pytest.raises(urllib3.exceptions.MaxRetryError, match="refused"):
            api.list("node")
        proxy.clear_faults()
        assert api.list("node")


def test_fault_proxy_blocks_and_expires_a_watch_through_a_tunnel(cluster, namespace):
    with FaultProxy(cluster) as proxy, ConnectProxy() as tunnel:
        token = credentials.read_kubeconfig(proxy.kubeconfig)[2].get("token", "")
        pool = urllib3.ProxyManager(
            tunnel.url, ssl_context=credentials.create_client_context(proxy.kubeconfig), timeout=30
        )
        url = f"{proxy.server}{cluster.build_path('serviceaccounts', '', namespace)}?watch=true"
        chunks = pool.request("GET", url, headers={"Authorization": f"Bearer {token}"}, preload_content=False).stream()
        assert json.loads(next(chunks))["type"] == "ADDED"
        assert proxy.block_watches() == 1
        cluster.create_token(namespace, "unheard")
        time.sleep(1)
        proxy.expire_watches()
        assert [json.loads(chunk)["object"]["code"] for chunk in chunks] == [410]
        assert len(tunnel.connections) == 1


@pytest.mark.slow
def test_reboot_can_stop_the_api_server(cluster, namespace):
    before = cluster.get_boot_id("node-1")
    cluster.set_reboot("node-1", 3, with_apiserver=True)
    cluster.run_ssh("node-1", "reboot")
    wait_until(lambda: "ok" not in cluster.run_kubectl("get", "--raw=/livez", check=False).split())
    cluster.wait_for_boot("node-1", before)
    cluster.restart("controller-manager")
    cluster.restart("scheduler")
    cluster.deploy(namespace, App("web", on="node-1"))


@pytest.mark.slow
@pytest.mark.parametrize("nodes", [0, 1])
def test_lab_is_removed_when_its_owner_is_killed(nodes):
    script = f"from tests.lab import Cluster; print(Cluster.launch({nodes}).directory, flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], cwd=CHECKOUT, text=True, **pipes) as owner:
        directory = Path(owner.stdout.readline().strip())
        assert (directory / "kubeconfig").exists()
        owner.kill()
    wait_until(lambda: not directory.exists())
