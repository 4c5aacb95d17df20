"""The parts of the lab that only kind needs, as far as they can be tested without it."""

from tests.lab.kind import _run
from tests.lab.resetting import list_test_objects

BASELINE = {"deployments/kube-system/coredns", "replicasets/kube-system/coredns-1", "nodes//node-1"}


def make(namespace, name, owner=None, **more):
    references = [dict(zip(("kind", "name"), owner.split("/"), strict=True))] if owner else []
    return {"metadata": {"namespace": namespace, "name": name, "ownerReferences": references, **more}}


def list_test_object_names(objects):
    return [
        f"{obj['metadata']['namespace']}/{obj['metadata']['name']}"
        for _kind, obj in list_test_objects(objects, BASELINE)
    ]


def test_reset_keeps_a_restarted_system_deployment_and_deletes_a_test_deployment():
    namespaces = ("kube-system", "test")
    objects = {
        "deployments": [make(namespace, "coredns") for namespace in namespaces],
        "replicasets": [make(namespace, "coredns-2", "Deployment/coredns") for namespace in namespaces],
        "pods": [
            *(make(namespace, "coredns-2-a", "ReplicaSet/coredns-2") for namespace in namespaces),
            make("kube-system", "coredns-1-b", "ReplicaSet/coredns-1"),
            make("kube-system", "orphan"),
        ],
    }
    assert list_test_object_names(objects) == [
        "test/coredns",
        "test/coredns-2",
        "test/coredns-2-a",
        "kube-system/orphan",
    ]


def test_only_workloads_are_kept_for_their_owner_and_no_namespace_is_deleted_twice():
    objects = {
        "pv": [make("", "disk", "Node/node-1")],
        "namespaces": [make("", "going", deletionTimestamp="2026-03-02T10:00:00Z"), make("", "test")],
    }
    assert list_test_object_names(objects) == ["/disk", "/test"]


def test_command_output_is_redirected_to_stderr(capfd):
    _run("echo", "Image is up to date")
    assert capfd.readouterr() == ("", "Image is up to date\n")
