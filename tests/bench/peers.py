"""The same jobs done with kubectl and with kubernetes.core. Each takes the cluster, a namespace and the nodes."""

import os
import subprocess
import sys
from contextlib import suppress
from functools import cache

from tests.lab import CHECKOUT, is_ready, wait_until
from tests.lab.api import UNAVAILABLE

ANSIBLE_PACKAGE = "ansible==12.3.0"
POLL = {"retries": 600, "delay": 1}


@cache
def install_collections():
    """Install kubernetes.core, which is part of PyPI's `ansible` package."""
    directory = CHECKOUT / ".venv" / "peer"
    if not (directory / "ansible_collections").exists():
        install = [
            sys.executable,
            "-m",
            "pip",
            "install",
            "--quiet",
            "--no-deps",
            "--no-compile",
            "--target",
            directory,
        ]
        subprocess.run([*install, ANSIBLE_PACKAGE], check=True)
    return directory


def restart_through_api(cluster, namespace, nodes):
    """Restart with the minimum number of requests and no process startup, as a lower bound."""
    restarted = {"spec": {"template": {"metadata": {"annotations": {"kubectl.kubernetes.io/restartedAt": "now"}}}}}
    (node,) = nodes
    cluster.cordon(node)
    for deployment in cluster.list("deployment", namespace):
        cluster.patch("deployment", deployment["metadata"]["name"], restarted, namespace)
    any_pod = {"fieldSelector": f"spec.nodeName={node}", "limit": 1}
    wait_until(lambda: not cluster.request("GET", cluster.build_path("pod", "", namespace), **any_pod)["items"], 120)


def run_kubectl_drain(cluster, _namespace, nodes):
    cluster.run_kubectl("drain", *nodes, "--ignore-daemonsets", "--timeout=280s")


def run_kubectl_script(cluster, namespace, nodes, *, reboot=False):
    """Cordon, rollout restart, rollout status, drain."""
    for node in nodes:
        cluster.run_kubectl("cordon", node)
        scope = ("-n", namespace, f"--field-selector=spec.nodeName={node}")
        apps = cluster.run_kubectl("get", "pods", *scope, "-o=jsonpath={.items[*].metadata.labels.app}").split()
        deployments = [f"deployment/{app}" for app in dict.fromkeys(apps)]
        cluster.run_kubectl("-n", namespace, "rollout", "restart", *deployments)
        for deployment in deployments:
            cluster.run_kubectl("-n", namespace, "rollout", "status", deployment)
        cluster.run_kubectl("drain", node, "--ignore-daemonsets")
        if reboot:
            _reboot(cluster, node)
            cluster.run_kubectl("uncordon", node)


def _reboot(cluster, node):
    old_boot_id = cluster.get_boot_id(node)
    with suppress(subprocess.CalledProcessError):  # The connection may end with the node.
        cluster.run_ssh(node, "shutdown -r now")
    wait_until(
        lambda: cluster.get_boot_id(node) != old_boot_id and is_ready(cluster.get_node(node)),
        120,
        interval=1,
        ignore=UNAVAILABLE,
    )


def _build_core_task(module, arguments, **keywords):
    return {f"kubernetes.core.{module}": arguments, "delegate_to": "localhost", **keywords}


def _build_drain_task():
    return _build_core_task(
        "k8s_drain",
        {"name": "{{ node }}", "delete_options": {"ignore_daemonsets": True, "wait_timeout": 0, "wait_sleep": 1}},
    )


def _build_surge_tasks(namespace, batched):
    """Build tasks that loop over the Deployments, or with `batched` use the minimum number of module runs."""
    apps = "{{ pods.resources | map(attribute='metadata.labels.app') | unique }}"
    template = {"metadata": {"annotations": {"kubectl.kubernetes.io/restartedAt": "{{ now().isoformat() }}"}}}
    identity = {"api_version": "apps/v1", "kind": "Deployment", "namespace": namespace}
    on_node = {"kind": "Pod", "namespace": namespace, "field_selectors": ["spec.nodeName={{ node }}"]}
    initial_tasks = [
        _build_core_task("k8s_drain", {"name": "{{ node }}", "state": "cordon"}),
        _build_core_task("k8s_info", on_node, register="pods"),
    ]
    if batched:
        documents = (
            "{% for app in pods.resources | map(attribute='metadata.labels.app') | unique %}\n---\n"
            "{{ {'metadata': {'name': app}, 'spec': {'template': template}} | to_json }}\n{% endfor %}"
        )
        still_serving = "remaining.resources | rejectattr('metadata.deletionTimestamp', 'defined') | length == 0"
        return [
            *initial_tasks,
            _build_core_task(
                "k8s", {**identity, "state": "patched", "definition": documents}, vars={"template": template}
            ),
            _build_core_task("k8s_info", on_node, register="remaining", until=still_serving, **POLL),
        ]
    status = "rollout.resources[0].status"
    rolled_out = [
        f"{status}.observedGeneration == rollout.resources[0].metadata.generation",
        f"{status}.replicas == {status}.updatedReplicas | default(0) == {status}.availableReplicas | default(0)",
    ]
    named = {**identity, "name": "{{ item }}"}
    return [
        *initial_tasks,
        _build_core_task(
            "k8s", {**named, "state": "patched", "definition": {"spec": {"template": template}}}, loop=apps
        ),
        _build_core_task("k8s_info", named, loop=apps, register="rollout", until=rolled_out, **POLL),
    ]


def _build_reboot_tasks():
    node = {"kind": "Node", "name": "{{ node }}"}
    status = "after.resources[0].status"
    ready_conditions = [
        f"{status}.nodeInfo.bootID != before.resources[0].status.nodeInfo.bootID",
        f"{status}.conditions | selectattr('type', '==', 'Ready') | map(attribute='status') | first == 'True'",
    ]
    return [
        _build_core_task("k8s_info", node, register="before"),
        {"ansible.builtin.raw": "shutdown -r now", "ignore_unreachable": True, "failed_when": False},
        _build_core_task("k8s_info", node, register="after", until=ready_conditions, **POLL),
        _build_core_task("k8s_drain", {"name": "{{ node }}", "state": "uncordon"}),
    ]


def _run_play(cluster, nodes, tasks, serial=1, **options):
    play = {"hosts": list(nodes), "serial": serial, "vars": {"node": "{{ inventory_hostname }}"}}
    environment = {"ANSIBLE_COLLECTIONS_PATH": os.fspath(install_collections())}
    options = {"inventory": cluster.write_inventory(), **options}
    run = cluster.create_runner().run_tasks(tasks, play=play, env=environment, timeout=900, **options)
    if run.rc:
        raise RuntimeError(run.result.get("msg", run.output))


def run_core_playbook(cluster, namespace, nodes, *, reboot=None, batched=False):
    tasks = [*_build_surge_tasks(namespace, batched), _build_drain_task(), *(_build_reboot_tasks() if reboot else ())]
    if reboot == "if_required":
        check_task = {
            "ansible.builtin.raw": "test -e /run/reboot-required",
            "register": "reboot_check",
            "failed_when": False,
        }
        tasks = [check_task, {"block": tasks, "when": "reboot_check.rc == 0"}]
    _run_play(cluster, nodes, tasks)


def run_core_patch_playbook(cluster, nodes, command, **options):
    uncordon = _build_core_task("k8s_drain", {"name": "{{ node }}", "state": "uncordon"})
    _run_play(cluster, nodes, [_build_drain_task(), {"ansible.builtin.raw": command}, uncordon], **options)


def run_core_reboot_playbook(cluster, nodes):
    """Drain and reboot one node after the other. k8s_drain fails when a PDB refuses, so it is retried."""
    drain_task = {**_build_drain_task(), "register": "drain", "until": "drain is succeeded", **POLL}
    _run_play(cluster, nodes, [drain_task, *_build_reboot_tasks()])


def run_core_drain(cluster, _namespace, nodes):
    _run_play(cluster, nodes, [_build_drain_task()])
