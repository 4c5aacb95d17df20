"""The reading modules against a real API server that holds up to 1,000 Nodes and 30,000 pods."""

import json
import os
import statistics
import subprocess
import time

from tests.lab import Cluster

from . import population

KUBECTL = "kubectl get pods -A -o json"
HEADER = ("", "seconds", "as a module", "peak MB", "API requests", "kubectl over ours")
ALL = {"selector": "kubernetes.io/hostname"}
CALLS = {
    "plan, one node of 110 pods": ("drain_plan_info", {"nodes": population.BUSY_NODE}),
    "plan, all nodes": ("drain_plan_info", {**ALL, "dest": "plan.json"}),
    "graph as JSON": ("graph_info", {"dest": "graph.json"}),
    "graph as DOT": ("graph_info", {"dest": "graph.dot"}),
    "graph of one node": ("graph_info", {"node": population.BUSY_NODE, "dest": "node.json"}),
    "blame of the Deployments": (
        "blame_info",
        {"kind": "Deployment", "label_selectors": ["blamed"], "dest": "blame.json"},
    ),
    "controllers, one node": ("controllers_info", {"nodes": population.BUSY_NODE}),
    "status, all nodes": ("maintenance_info", {}),
    "API field": ("api_field_info", {"kind": "hpa", "field": "spec.behavior"}),
    "drain --check, one node": ("drain", {"nodes": population.BUSY_NODE}),
}


def _measure_command(command, **options):
    """Return the duration in seconds and the peak memory in MB of the largest process of `command`."""
    started = time.monotonic()
    process = subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{command} failed")
    return time.monotonic() - started, usage.ru_maxrss / 1024


def _call(cluster, module, arguments, *, as_module):
    ansible = cluster.create_runner()
    # With `become`, even to the same user, the action ships the module and runs it, as it does on another host.
    task = {f"graceful.k8s.{module}": arguments, "check_mode": module == "drain"}
    if as_module:
        task.update({"become": True, "become_method": "su"})
    playbook = ansible.directory / "call.yml"
    playbook.write_text(json.dumps([{"hosts": "localhost", "gather_facts": False, "tasks": [task]}]))
    return _measure_command(
        [ansible.bin / "ansible-playbook", playbook], cwd=ansible.directory, env=ansible.build_environment()
    )


def measure_calls(cluster, runs, only=None):
    kubectl_command = [cluster.provider.bin / "kubectl", f"--kubeconfig={cluster.kubeconfig}", *KUBECTL.split()[1:]]
    samples = [_measure_command(kubectl_command) for _ in range(runs)]
    kubectl_seconds = statistics.median(seconds for seconds, _ in samples)
    yield KUBECTL, f"{kubectl_seconds:.1f}", "", f"{max(memory for _, memory in samples):.0f}", "", ""
    for title, (module, arguments) in CALLS.items():
        if only and module not in only:
            continue
        audit = cluster.start_audit()
        samples = [_call(cluster, module, arguments, as_module=False) for _ in range(runs)]
        requests = len(audit.list_requests()) // runs
        module_seconds, _ = _call(cluster, module, arguments, as_module=True)
        action_seconds = statistics.median(seconds for seconds, _ in samples)
        yield (
            title,
            f"{action_seconds:.1f}",
            f"{module_seconds:.1f}",
            f"{max(m for _, m in samples):.0f}",
            requests,
            f"{kubectl_seconds / action_seconds:.1f}x",
        )


def measure(runs):
    with Cluster.launch(nodes=0, controllers=False) as cluster:
        for first, last in ((0, 10), (10, 100)):
            population.populate_cluster(cluster, first, last)
            yield f"{last * 10} Nodes and {last * 300} pods", list(measure_calls(cluster, runs))
