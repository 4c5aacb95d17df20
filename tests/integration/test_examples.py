"""Every module's EXAMPLES run as they are written."""

import ast

import yaml

from tests.lab import CHECKOUT, App


def load_examples(path):
    (text,) = (
        node.value.value for node in ast.parse(path.read_text()).body if ast.unparse(node).startswith("EXAMPLES")
    )
    return yaml.safe_load(text)


def test_examples_of_every_module_run(cluster, ansible):
    web = App("web", on="node-1", pdb={"minAvailable": 1})
    cluster.deploy("shop", web)
    cluster.patch("pdb", "web", {"metadata": {"labels": {"team": "checkout"}}}, "shop")
    playbooks = ansible.directory / ".lab"
    playbooks.mkdir()
    saved = cluster.run_kubectl("get", "deployment/web", "--namespace=shop", "--output=yaml", "--show-managed-fields")
    (playbooks / "web.yaml").write_text(saved)
    modules = sorted((CHECKOUT / "plugins/modules").glob("*.py"))
    run = ansible.run_tasks([task for path in modules for task in load_examples(path)])
    assert run.rc == 0
    assert [path.stem for path in modules if not run.get_results(f"graceful.k8s.{path.stem}")] == []
    assert all((playbooks / name).stat().st_size for name in ("pdbs.txt", "web.svg", "cluster.dot"))
