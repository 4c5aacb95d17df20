"""A workload that is short of Ready pods, such as a degraded etcd, loses no further pod without consent."""

import json

import pytest

from tests.lab import ApiError, App, binaries, is_ready, wait_until
from tests.lab.local.provider import Local
from tests.soak.invariants import is_node_drained

START_ETCD = """\
ordinal=${POD_NAME##*-}
exec /opt/bin/etcd --name $POD_NAME --data-dir /tmp/etcd --heartbeat-interval 200 --election-timeout 2000 \
  --listen-client-urls http://0.0.0.0:2379 --advertise-client-urls http://127.0.0.1:2379 \
  --listen-peer-urls http://0.0.0.0:2380 --initial-cluster $MEMBERS \
  --initial-advertise-peer-urls $(echo $MEMBERS | cut -d, -f$((ordinal + 1)) | cut -d= -f2)
"""


def create_peer_service(cluster, namespace, pod_name):
    """Return the member's entry for --initial-cluster. The lab has no DNS, so it holds a ClusterIP."""
    selector = {"statefulset.kubernetes.io/pod-name": pod_name}
    spec = {"selector": selector, "ports": [{"port": 2380}], "publishNotReadyAddresses": True}
    manifest = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": pod_name}, "spec": spec}
    return f"{pod_name}=http://{cluster.create(manifest, namespace)['spec']['clusterIP']}:2380"


def deploy_etcd(cluster, namespace):
    """Start etcd-0 to etcd-2, one on each node. A recreated member has lost its data, and crashes."""
    members = ",".join(create_peer_service(cluster, namespace, f"etcd-{ordinal}") for ordinal in range(3))
    container = {
        "command": ["sh", "-c", START_ETCD],
        "env": [
            {"name": "MEMBERS", "value": members},
            {"name": "POD_NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
        ],
        "readinessProbe": {"httpGet": {"path": "/health", "port": 2379}},
        "volumeMounts": [{"name": "bin", "mountPath": "/opt/bin", "readOnly": True}],
    }
    pod_spec = {"volumes": [{"name": "bin", "hostPath": {"path": str(binaries.install_for_local())}}]}
    options = {"kind": "StatefulSet", "service": False, "container": container, "pod_spec": pod_spec}
    cluster.deploy(namespace, App("etcd", on=cluster.nodes, replicas=3, **options))


def test_degraded_etcd_keeps_its_quorum_unless_downtime_is_allowed(cluster, namespace, ansible):
    if not isinstance(cluster.provider, Local):
        pytest.skip("the pods mount the etcd binary of the local provider")
    deploy_etcd(cluster, namespace)
    member = cluster.get("pod", "etcd-0", namespace)
    node = member["spec"]["nodeName"]
    # The cordon waits for the replacement of this pod, which becomes Ready only when the test sets its condition.
    gate = {"readinessGates": [{"conditionType": "lab.invalid/ready"}]}
    cluster.deploy(namespace, App("slow", on=node, service=False, pod_spec=gate), wait=False)

    def release_slow_pods():
        ready_patch = {"status": {"conditions": [{"type": "lab.invalid/ready", "status": "True"}]}}
        for pod in cluster.list_pods(namespace, "slow"):
            patch = ["-n", namespace, "patch", "pod", pod["metadata"]["name"], "--subresource=status"]
            cluster.run_kubectl(*patch, "-p", json.dumps(ready_patch))

    def has_crashed():
        statuses = cluster.get("pod", "etcd-2", namespace)["status"]["containerStatuses"]
        return statuses[0]["restartCount"] > 0 and "running" not in statuses[0]["state"]

    release_slow_pods()
    wait_until(lambda: all(map(is_ready, cluster.list_pods(namespace))))

    interrupted = ansible.start_module("drain", {"nodes": node, "drain_timeout": 5})
    wait_until(lambda: len(cluster.list_pods(namespace, "slow")) == 2)
    cluster.delete("pod", "etcd-2", namespace, grace=1)
    wait_until(has_crashed, ignore=(KeyError, ApiError))
    release_slow_pods()
    message = interrupted.wait().result["msg"]
    assert (
        "drain_timeout" in message
        and "would leave 1 of 3 pods Ready, which is not a majority, because etcd-2" in message
    )

    audit = cluster.start_audit()
    refused = ansible.run_maintenance(node)
    assert refused.rc != 0 and f"{namespace}/etcd (StatefulSet on {node}), downtime" in refused.message
    assert "etcd-2 is in CrashLoopBackOff" in refused.message
    assert audit.list_writes() == []
    assert cluster.get("pod", "etcd-0", namespace)["metadata"]["uid"] == member["metadata"]["uid"]
    assert "OK" in cluster.run_kubectl(
        "-n", namespace, "exec", "etcd-0", "--", "/opt/bin/etcdctl", "put", "key", "value"
    )

    allowed = ansible.run_module("drain", {"nodes": node, "allow_downtime": f"{namespace}/etcd"})
    assert not allowed["failed"] and is_node_drained(cluster, node)


def test_singleton_that_fails_its_readiness_probe_still_needs_consent_or_a_surge(cluster, namespace, ansible):
    options = {"on": "node-1", "startup": 2}
    cluster.deploy(namespace, App("db", kind="StatefulSet", service=False, **options), App("web", **options))
    for pod in cluster.list_pods(namespace):
        cluster.run_kubectl("-n", namespace, "exec", pod["metadata"]["name"], "--", "sh", "-c", "rm /tmp/ready")
    wait_until(lambda: not any(map(is_ready, cluster.list_pods(namespace))))

    refused = ansible.run_module("drain", {"nodes": "node-1"})
    allowed = ansible.run_module("drain", {"nodes": "node-1", "allow_downtime": f"{namespace}/db"})

    assert refused["failed"] and f"{namespace}/db (StatefulSet on node-1), downtime" in refused["msg"]
    assert not allowed["failed"] and is_node_drained(cluster, "node-1")
    assert [row["verdict"] for row in allowed["plan"]] == ["downtime", "restart"]
