"""The modules work wherever Ansible can run them, and name missing dependencies."""

import base64
import shlex

import pytest

from tests.lab import App, credentials
from tests.soak.invariants import is_node_drained, is_node_unchanged

ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"


@pytest.mark.slow
def test_module_defaults_apply_to_the_group_and_to_a_single_module(cluster, ansible):
    defaults = {
        "group/graceful.k8s.k8s": {"kubeconfig": cluster.kubeconfig},
        "graceful.k8s.drain": {"nodes": "node-1", "state": "restored"},
    }
    tasks = [
        {"graceful.k8s.drain": {}},
        {"graceful.k8s.drain_plan_info": {"nodes": "node-2"}},
        {"graceful.k8s.controllers_info": {"nodes": "node-2"}, "async": 120, "poll": 1},
    ]
    run = ansible.run_tasks(tasks, play={"module_defaults": defaults}, env={"K8S_AUTH_KUBECONFIG": None})
    assert [result["failed"] for result in run.get_results()] == [False] * 3
    assert run.get_results()[0]["nodes"] == ["node-1"]


def test_drain_delegated_over_ssh_with_a_pods_credentials(cluster, namespace, ansible):
    inventory = cluster.write_inventory(ansible_remote_tmp="/run/lab-ansible")
    cluster.deploy(namespace, App("web", on="node-1"))
    token = cluster.create_token(namespace, "job")
    cluster.run_kubectl(
        "create", "clusterrolebinding", "job", "--clusterrole=cluster-admin", f"--serviceaccount={namespace}:job"
    )
    files = {"token": token, "ca.crt": base64.b64decode(credentials.read_kubeconfig(cluster.kubeconfig)[1]).decode()}
    for name, content in files.items():
        cluster.run_ssh("node-3", f"mkdir -p {ACCOUNT} && printf %s {shlex.quote(content)} >{ACCOUNT}/{name}")
    address = cluster.get("service", "kubernetes", "default")["spec"]["clusterIP"]
    environment = {"KUBERNETES_SERVICE_HOST": address, "KUBERNETES_SERVICE_PORT": "443", "HOME": "/run/lab-ansible"}
    task = {"graceful.k8s.drain": {"nodes": "node-1"}, "delegate_to": "node-3", "environment": environment}
    audit = cluster.start_audit()
    run = ansible.run_tasks([task], inventory=inventory, args=["-vvvv"])
    cluster.run_ssh("node-3", f"rm -r {ACCOUNT}")
    assert (run.rc, run.result["changed"]) == (0, True)
    assert is_node_drained(cluster, "node-1")
    assert {request.user for request in audit.list_requests()} == {f"system:serviceaccount:{namespace}:job"}
    assert token not in run.output


def build_environment_without(ansible, *packages):
    """Return an environment in which the given modules cannot be imported."""
    directory = ansible.directory / "-".join(("without", *packages))
    directory.mkdir()
    for package in packages:
        (directory / f"{package}.py").write_text(
            f"raise ModuleNotFoundError('No module named {package}', name={package!r})"
        )
    return {"PYTHONPATH": directory}


@pytest.mark.slow
def test_missing_package_gets_ansibles_usual_message(cluster, ansible):
    format_import_error = "Failed to import the required Python library ({})".format
    no_client = build_environment_without(ansible, "kubernetes")
    assert (
        format_import_error("kubernetes")
        in ansible.run_module("drain_plan_info", {"nodes": "node-1"}, env=no_client)["msg"]
    )
    assert format_import_error("kubernetes") in ansible.run_maintenance("node-1", env=no_client).output

    others = build_environment_without(ansible, "jmespath", "pygraphviz", "apprise")
    assert (
        "pip install apprise" in ansible.run_maintenance("node-1", {"notify": "json://127.0.0.1"}, env=others).message
    )
    gated = ansible.run_maintenance(
        "node-1", {"state": "maintained", "gates": [{"kind": "Node", "condition": "a"}]}, env=others
    )
    assert format_import_error("jmespath") in gated.output
    assert is_node_unchanged(cluster, "node-1")


def test_without_pygraphviz_only_the_svg_is_omitted(cluster, namespace, ansible):
    cluster.deploy(namespace, App("web", on="node-1", service=False))
    assert (
        ansible.run_maintenance(
            "node-1", check=True, env=build_environment_without(ansible, "jmespath", "pygraphviz")
        ).rc
        == 0
    )
    written = {path.name for path in ansible.directory.glob("maintenance-reports/*/*")}
    assert written == {"report.html", "report.json", "graph.dot", "blame.txt", "consent.yml"}
