"""ResourceClaims, on an API server alone: the lab has no DRA driver that could start such a pod."""

import json

import pytest

from tests.integration.shapes import build_manifest
from tests.lab import App

DEVICE_REQUEST = {"devices": {"requests": [{"name": "gpu", "exactly": {"deviceClassName": "gpu"}}]}}


def create_owned(cluster, obj, namespace, owner):
    reference = {key: owner[key] for key in ("apiVersion", "kind")} | {"controller": True}
    obj["metadata"]["ownerReferences"] = [reference | {key: owner["metadata"][key] for key in ("name", "uid")}]
    return cluster.create(obj, namespace)


def test_singleton_whose_claim_is_allocated_on_its_node_gets_no_surge(api_only):
    if "resource.k8s.io/v1" not in api_only.run_kubectl("api-versions").split():
        pytest.skip("needs Kubernetes 1.34")
    namespace = api_only.create_namespace()

    def set_status(kind, name, status):
        patch = json.dumps({"status": status})
        api_only.run_kubectl("-n", namespace, "patch", kind, name, "--subresource=status", "--type=merge", "-p", patch)

    for node in ("node-1", "node-2"):
        api_only.add_fake_node(node)
    this_node = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["node-1"]}]}
    for name, allocation in {"local": {"nodeSelector": {"nodeSelectorTerms": [this_node]}}, "network": {}}.items():
        api_only.create(build_manifest("resource.k8s.io/v1", "ResourceClaim", name, DEVICE_REQUEST), namespace)
        device = {"request": "gpu", "driver": "gpu.lab.invalid", "pool": "pool", "device": name}
        set_status("resourceclaim", name, {"allocation": {"devices": {"results": [device]}, **allocation}})
        options = {"on": "node-1", "pod_spec": {"resourceClaims": [{"name": "gpu", "resourceClaimName": name}]}}
        deployment, replica_set, pod = (
            App(name, kind=kind, **options).build_manifests("none")[0] for kind in ("Deployment", "ReplicaSet", "Pod")
        )
        owner = create_owned(api_only, replica_set, namespace, api_only.create(deployment, namespace))
        create_owned(api_only, pod, namespace, owner)
        set_status("deployment", name, {"observedGeneration": 1, "replicas": 1, "updatedReplicas": 1})
        set_status("pod", name, {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]})

    rows = api_only.create_runner().run_module("drain_plan_info", {"nodes": "node-1"})["plan"]

    assert {row["pod"]: row["verdict"] for row in rows} == {"local": "downtime", "network": "restart"}
    assert f"ResourceClaim {namespace}/local" in rows[0]["reason"]
