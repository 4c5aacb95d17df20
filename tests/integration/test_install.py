"""Installed as users install it, away from the checkout, the collection drains a node."""

import json
import subprocess

import pytest

from tests.lab import App
from tests.lab.runner import copy_checkout
from tests.soak.invariants import is_node_drained

REPOSITORY = "https://lab.invalid/graceful.k8s"


@pytest.mark.parametrize("source", ["package", pytest.param("git", marks=pytest.mark.slow)])
def test_installed_playbook_drains_a_node(cluster, namespace, ansible, source):
    environment = {**ansible.build_environment(), "ANSIBLE_COLLECTIONS_PATH": str(ansible.directory / "collections")}
    clone = copy_checkout(ansible.directory / "clone")

    def run(*command, **variables):
        subprocess.run(command, cwd=clone, env=environment | variables, stdin=subprocess.DEVNULL, check=True)

    if source == "package":
        run("scripts/build", COLLECTION_REPOSITORY=REPOSITORY)
        (origin,) = clone.glob("graceful-k8s-*.tar.gz")
    else:
        run("git", "init", "--quiet")
        run("git", "add", ".")
        run("git", "-c", "user.name=lab", "-c", "user.email=lab@lab.invalid", "commit", "--quiet", "--message=All")
        origin = f"git+file://{clone}"
    run("ansible-galaxy", "collection", "install", origin)
    clone.rename(ansible.directory / "gone")
    installed = ansible.directory / "collections/ansible_collections/graceful/k8s"
    shipped = ["requirements.txt", "examples/rbac/plan.yml", "tests", "scripts", "playbooks/collections"]
    assert [(installed / path).exists() for path in shipped] == [True, True, False, False, False]
    manifest = json.loads((installed / "MANIFEST.json").read_text())["collection_info"]
    assert manifest["repository"] == (REPOSITORY if source == "package" else None)

    cluster.deploy(namespace, App("web", on="node-1"))
    assert ansible.run_maintenance("node-1", path="graceful.k8s.node_maintenance", env=environment).rc == 0
    assert cluster.list_ready_pod_nodes(namespace, "web") in (["node-2"], ["node-3"])
    assert is_node_drained(cluster, "node-1")
    assert list(ansible.directory.glob("maintenance-reports/*/report.html"))
