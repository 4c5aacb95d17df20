"""A run writes only while no other run can hold its lock."""

import math
import time

import pytest

from tests.lab import App, FaultProxy, wait_until
from tests.lab.machines import LOCK

LEASE_REQUEST = f"/leases/{LOCK}"


@pytest.mark.parametrize(
    "is_taken_over", [True, pytest.param(False, marks=pytest.mark.slow)], ids=["taken-over", "not-taken-over"]
)
def test_drain_writes_nothing_while_it_cannot_renew(cluster, namespace, ansible, is_taken_over):
    cluster.deploy(namespace, App("web", kind="StatefulSet", on=["node-1", "node-2"], replicas=2, service=False))
    [pod] = cluster.list_pods(namespace, node="node-1")
    with FaultProxy(cluster) as proxy:
        denial = proxy.fail("POST .*/eviction", 429, times=math.inf)
        run = ansible.start_module("drain", {"nodes": "node-1"}, kubeconfig=proxy.kubeconfig)
        wait_until(lambda: denial.hits, what="an eviction")
        proxy.fail_permanently(f"PATCH .*{LEASE_REQUEST}")
        # Only a write past the renew deadline reads the Lease.
        lease_reads = proxy.call_before(f"GET .*{LEASE_REQUEST}", lambda: None, times=math.inf)
        wait_until(lambda: lease_reads.hits, what="the renew deadline")
        audit, denial.times = cluster.start_audit(), 0
        wait_until(lambda: lease_reads.hits >= 3, what="retries of the eviction")
        if is_taken_over:
            cluster.patch("lease", LOCK, {"spec": {"holderIdentity": "another run"}}, "kube-system")
        assert [write for write in audit.list_writes() if write.resource in ("pods", "nodes")] == []
        proxy.clear_faults()
        result = run.wait().result

    is_evicted = pod["metadata"]["uid"] not in {other["metadata"]["uid"] for other in cluster.list_pods(namespace)}
    assert (result["failed"], is_evicted) == (is_taken_over, not is_taken_over)
    if is_taken_over:
        assert "lost its lock to another run" in result["msg"]
        assert cluster.get_lease()["spec"]["holderIdentity"] == "another run"


@pytest.mark.slow
def test_concurrent_writes_past_the_renew_deadline_share_one_renewal(cluster, namespace, ansible):
    apps = [App(f"web-{number}", on="node-1", service=False) for number in range(6)]
    cluster.deploy(namespace, *apps)
    with FaultProxy(cluster) as proxy:
        proxy.fail_permanently(f"PATCH .*({LEASE_REQUEST}|/deployments/)")
        run = ansible.start_module("drain", {"nodes": "node-1"}, kubeconfig=proxy.kubeconfig)
        wait_until(lambda: any("/deployments/" in line and "PATCH" in line for line in proxy.requests), 90, "a restart")
        lease_reads = proxy.call_before(f"GET .*{LEASE_REQUEST}", lambda: None, times=math.inf)
        wait_until(lambda: lease_reads.hits, what="the renew deadline")
        audit = cluster.start_audit()
        proxy.clear_faults()
        proxy.call_before(f"PATCH .*{LEASE_REQUEST}", lambda: time.sleep(1), times=len(apps))
        assert not run.wait().result["failed"]
    conflicts = [write for write in audit.list_writes() if write.resource == "leases" and write.code == 409]
    assert len(conflicts) <= 2  # With the periodic renewal.
