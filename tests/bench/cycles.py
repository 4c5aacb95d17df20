"""Measures the cycle's overhead on Node objects without pods or kubelets, compared with release 0.2."""

import json
import statistics

from tests.lab import Cluster

from .releases import check_out_release

HEADER = ("", "nodes", "seconds", "API requests")
NOT_NEEDED = [{"ansible.builtin.set_fact": {"node_maintenance_needed": False}}]


def _build_cases(cluster, nodes):
    prepare, inventory = cluster.directory / "prepare.yml", cluster.directory / "hosts.json"
    prepare.write_text(json.dumps(NOT_NEEDED))
    inventory.write_text(json.dumps({"all": {"hosts": {node: {"ansible_connection": "local"} for node in nodes}}}))
    return {
        "a cycle": ({"state": "maintained"}, {}),
        "a cycle, release 0.2": ({"state": "maintained"}, check_out_release("e2909bc")),
        "no node needs it": ({"prepare_tasks": prepare}, {"inventory": inventory}),
        "no node needs it, no inventory": ({"prepare_tasks": prepare}, {}),
        "--check": ({"state": "maintained"}, {"check": True}),
        "the status": ({"state": "status"}, {}),
    }


def measure(runs):
    with Cluster.launch(nodes=0, controllers=False) as cluster:
        for size in (1, 10, 100):
            nodes = [f"node-{number}" for number in range(size)]
            for title, (variables, options) in _build_cases(cluster, nodes).items():
                seconds, requests = [], []
                for _ in range(runs):
                    for node in nodes:
                        cluster.delete("node", node)
                        cluster.add_fake_node(node)
                    audit = cluster.start_audit()
                    run = cluster.create_runner().run_maintenance(nodes, variables, timeout=900, **options)
                    if run.rc:
                        raise RuntimeError(run.output)
                    seconds.append(run.seconds)
                    requests.append(len(audit.list_requests()))
                yield title, size, f"{statistics.median(seconds):.1f}", f"{statistics.median(requests):.0f}"
