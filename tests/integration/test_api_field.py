"""api_field_info against the oldest and the newest supported API server."""

import pytest

from tests.lab import Cluster, wait_until

FREE_FORM_SPEC = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
GADGETS = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "gadgets.example.com"},
    "spec": {
        "group": "example.com",
        "scope": "Cluster",
        "names": {"kind": "Gadget", "plural": "gadgets"},
        "versions": [
            {
                "name": "v1",
                "served": True,
                "storage": True,
                "schema": {"openAPIV3Schema": {"type": "object", "properties": {"spec": FREE_FORM_SPEC}}},
            }
        ],
    },
}
UNAVAILABLE_API = {
    "apiVersion": "apiregistration.k8s.io/v1",
    "kind": "APIService",
    "metadata": {"name": "v1.dead.example.com"},
    "spec": {
        "group": "dead.example.com",
        "version": "v1",
        "service": {"namespace": "default", "name": "absent"},
        "groupPriorityMinimum": 100,
        "versionPriority": 100,
    },
}
QUERIES = {
    "newer": ("svc", "spec.trafficDistribution"),
    "window": ("HorizontalPodAutoscaler", "spec.behavior.scaleDown.stabilizationWindowSeconds"),
    "typo": ("pdb", "spec.minAvailible"),
    "either": ("pdb", "spec.minAvailable"),
    "blamed": ("deploy", '.spec.template.spec.containers[name="a.b]"].args'),
    "label": ("Node", "metadata.labels.kubernetes.io/hostname"),
    "open": ("Gadget", "spec.anything"),
    "dead": ("Corpse", "spec"),
}


@pytest.mark.parametrize("version", [pytest.param("1.29", marks=pytest.mark.slow), "1.34"])
def test_result_follows_the_clusters_schema(version, monkeypatch):
    monkeypatch.setenv("LAB_KUBERNETES", version)
    with Cluster.launch(nodes=0, controllers=False) as cluster:
        cluster.create(GADGETS)
        cluster.create(UNAVAILABLE_API)
        wait_until(lambda: "apis/example.com/v1" in str(cluster.request("GET", "/openapi/v3")), 30, "the schema")
        tasks = [
            {"graceful.k8s.api_field_info": {"kind": kind, "field": field}, "ignore_errors": True}
            for kind, field in QUERIES.values()
        ]
        results = dict(zip(QUERIES, cluster.create_runner().run_tasks(tasks).get_results(), strict=True))

    assert results["newer"]["known"] == (version == "1.34")
    window = results["window"]
    assert (window["api_versions"], window["type"]) == (["autoscaling/v2"], "integer")
    assert "number of seconds" in window["description"]
    assert [version_result["known"] for version_result in window["versions"]] == [True, False]
    assert not results["typo"]["known"] and results["typo"]["nearest"][0] == "spec.minAvailable"
    types = [results[name]["type"] for name in ("either", "blamed", "label")]
    assert types == ["integer or string", "array of string", "string"]
    assert not results["open"]["known"] and results["open"]["versions"][0]["free_form"]
    assert results["dead"]["failed"] and "dead.example.com/v1 could not be read" in results["dead"]["msg"]
