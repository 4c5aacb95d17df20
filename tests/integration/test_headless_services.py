"""Clients that cache a headless Service's addresses lose no request with the settings that the plan names."""

import time

import pytest

from tests.lab import App, wait_until
from tests.lab.traffic import send_traffic

DNS_TTL_SECONDS = 30
OPTIONS = {
    "on": ["node-1", "node-2"],
    "replicas": 2,
    "kind": "StatefulSet",
    "service": False,
    "pod_spec": {"terminationGracePeriodSeconds": 60},
    "container": {
        "command": ["sh", "-c", "trap 'exit 0' TERM; hostname >/tmp/index.html; httpd -f -p 80 -h /tmp & wait"],
        "readinessProbe": {"httpGet": {"path": "/", "port": 80}},
    },
}


def resolve_addresses(cluster, namespace):
    """The addresses that cluster DNS would return for the namespace's Services."""
    endpoints = (
        endpoint
        for endpoint_slice in cluster.list("endpointslices", namespace)
        for endpoint in endpoint_slice["endpoints"] or ()
    )
    return {endpoint["addresses"][0] for endpoint in endpoints if endpoint["conditions"]["ready"]}


@pytest.mark.slow
def test_address_cached_before_its_removal_responds_for_the_ttl(cluster, namespace, ansible):
    cluster.deploy(namespace, App("hookless", **OPTIONS), App("sleeping", pre_stop=35, **OPTIONS))
    for name in ("hookless", "sleeping"):
        cluster.create(App(name, service={"clusterIP": "None"}).build_manifests("")[1], namespace)
    pods = cluster.list_pods(namespace, node="node-1")
    cached = {pod["metadata"]["labels"]["app"]: pod["status"]["podIP"] for pod in pods}
    wait_until(lambda: set(cached.values()) <= resolve_addresses(cluster, namespace))
    plan = ansible.run_module("drain_plan_info", {"nodes": "node-1"})["plan"]
    warnings = {row["workload"]: " ".join(row["warnings"]) for row in plan}
    assert "deregistration_delay=35s" in warnings[f"{namespace}/hookless"] and not warnings[f"{namespace}/sleeping"]

    with send_traffic(cluster, cached) as requests:
        run = ansible.run_maintenance("node-1", {"deregistration_delay": "35s"}, background=True)
        wait_until(lambda: resolve_addresses(cluster, namespace).isdisjoint(cached.values()))
        time.sleep(DNS_TTL_SECONDS)

    assert (run.wait().rc, requests.failed) == (0, 0), requests.services
