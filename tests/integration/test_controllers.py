"""controllers_info, and the drain's refusal to begin without the controllers that it needs."""

import pytest

from tests.integration.read_only import create_read_only_kubeconfig
from tests.integration.shapes import NODE, ONE, build_claim_options, create_hpa
from tests.lab import App, wait_until


def get_statuses(result):
    return result["controller_manager"]["status"], result["scheduler"]["status"]


def test_healthy_cluster_lists_required_controllers_without_watches(cluster, namespace, ansible):
    volume = build_claim_options("data", "ReadWriteMany")
    volume.pop("before")(cluster, namespace, "data")
    cluster.deploy(
        namespace,
        App("web", NODE, pdb=ONE),
        App("db", NODE, kind="StatefulSet", service=False, **volume),
        App("agent", kind="DaemonSet", service=False),
        App("report", NODE, kind="Job", service=False),
    )
    create_hpa(cluster, namespace, "web")
    cluster.run_kubectl("-n", namespace, "create", "cronjob", "nightly", "--image=none", "--schedule=0 0 29 2 *")
    uid = cluster.get("cronjob", "nightly", namespace)["metadata"]["uid"]
    owner = {"apiVersion": "batch/v1", "kind": "CronJob", "name": "nightly", "uid": uid, "controller": True}
    cluster.patch("job", "report", {"metadata": {"ownerReferences": [owner]}}, namespace)
    audit = cluster.start_audit()

    result = ansible.run_module("controllers_info", {"nodes": NODE})

    assert (get_statuses(result), result["stalled"], result["changed"]) == (("alive", "alive"), [], False)
    needed = ["Deployment", "ReplicaSet", "StatefulSet", "Job", "CronJob", "disruption", "EndpointSlice"]
    assert {entry["name"]: entry["needed"] for entry in result["controllers"]} == {
        **dict.fromkeys([*needed, "attach-detach", "HPA"], True),
        "DaemonSet": False,
    }
    assert {(entry["status"], entry["pods"], len(entry["lag"])) for entry in result["controllers"]} == {("alive", 1, 0)}
    assert {request.verb for request in audit.list_requests()} == {"get", "list"}


@pytest.mark.parametrize("component", ["controller-manager", pytest.param("scheduler", marks=pytest.mark.slow)])
def test_drain_does_not_begin_while_a_component_is_stalled(cluster, namespace, ansible, component):
    cluster.deploy(namespace, App("web", NODE))
    audit = cluster.start_audit()

    def list_stalled():
        return ansible.run_module("controllers_info", {"nodes": NODE})["stalled"]

    with cluster.pause_temporarily(component):
        (message,) = wait_until(list_stalled, what="the stall to show")
        result = ansible.run_module("drain", {"nodes": NODE})

    assert message.startswith(f"kube-{component}: its Lease has not been renewed")
    assert result["failed"]
    assert message in result["msg"]
    assert audit.list_writes() == []


@pytest.mark.slow
def test_without_leases_health_is_unknown_and_lag_alone_shows_a_stall(cluster, namespace, ansible):
    cluster.deploy(namespace, App("web", NODE))
    reader = create_read_only_kubeconfig(cluster, namespace)
    healthy_result = ansible.run_module("controllers_info", {"nodes": NODE}, kubeconfig=reader)
    with cluster.pause_temporarily("controller-manager"):
        generation = cluster.patch("deploy", "web", {"spec": {"minReadySeconds": 1}}, namespace)["metadata"][
            "generation"
        ]
        lagging = ansible.run_module("controllers_info", {"nodes": NODE}, kubeconfig=reader)

    assert (get_statuses(healthy_result), healthy_result["stalled"]) == (("unknown", "unknown"), [])
    (entry,) = [entry for entry in lagging["controllers"] if entry["status"] == "stalled"]
    name = f"{namespace}/web"
    assert entry["lag"] == [
        {"kind": "Deployment", "name": name, "generation": generation, "observed_generation": generation - 1}
    ]
    assert lagging["stalled"] == [f"the Deployment controller has not caught up with {name} in 10 s"]
