"""What must hold before a node's pods move, and what its task files can rely on."""

import json
import signal

import pytest

from tests.lab import App

# Like sudo for a user without NOPASSWD: -n forbids the prompt, and Ansible passes -n when it has no password.
SUDO_SCRIPT = """#!/bin/sh
while [ "$1" != -u ]; do
  case $1 in
    -n) echo 'sudo: a password is required' >&2; exit 1 ;;
    -p) printf %s "$2" >&2; read -r password; [ "$password" = correct ] || exit 1 ;;
  esac
  shift
done
shift 2
exec "$@"
"""


def write_tasks(ansible, name, *tasks):
    path = ansible.directory / name
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(tasks))
    return path


def test_no_pod_moves_before_the_hook_of_its_node(cluster, namespace, ansible):
    cluster.deploy(namespace, App("web", on="node-2", service=False))
    hook, audit = cluster.create_task_file(delegated=True), cluster.start_audit()
    hook.inject_failure("node-2")
    variables = {"before_drain_tasks": hook.path, "reboot": "always"}

    run = ansible.run_maintenance(["node-1", "node-2"], variables, inventory=cluster.write_inventory())

    assert run.statuses == {"node-1": "done", "node-2": "blocked"}
    assert [write for write in audit.list_writes() if write.resource in ("deployments", "replicasets", "pods")] == []


def test_each_node_has_its_own_prepared_facts_also_when_it_is_resumed(cluster, ansible):
    is_first_run = "lookup('env', 'ATTEMPT') == '1'"
    facts = {
        "package": "for-{{ node_maintenance_node }}",
        "node_maintenance_needed": f"{{{{ {is_first_run} or node_maintenance_node == 'node-2' }}}}",
    }
    only_first_node = {"ansible.builtin.set_fact": {"flag": "set"}, "when": "node_maintenance_node == 'node-1'"}
    prepare = write_tasks(ansible, "prepare.yml", {"ansible.builtin.set_fact": facts}, only_first_node)
    install = {"name": "Install", "ansible.builtin.debug": {"msg": "{{ package }} {{ flag | default('unset') }}"}}
    task_file = cluster.create_task_file(install, delegated=True)
    nodes, variables = ["node-1", "node-2"], {"prepare_tasks": prepare, "tasks": task_file.path}
    task_file.block("node-1")
    interrupted = ansible.run_maintenance(nodes, variables, env={"ATTEMPT": "1"}, background=True)
    task_file.wait_for_start("node-1")
    interrupted.send_signal(signal.SIGINT)
    task_file.unblock("node-1")
    interrupted.wait()

    run = ansible.run_maintenance(nodes, variables, env={"ATTEMPT": "2"})

    assert run.statuses == {"node-1": "done", "node-2": "done"}
    assert [result["msg"] for result in run.get_results("Install")] == ["for-node-1 set", "for-node-2 unset"]


@pytest.mark.parametrize("option", ["reboot", pytest.param("tasks", marks=pytest.mark.slow)])
def test_missing_become_password_is_found_before_the_drain(cluster, ansible, option):
    sudo = ansible.directory / "sudo"
    sudo.write_text(SUDO_SCRIPT)
    sudo.chmod(0o755)
    inventory, audit = cluster.write_inventory(ansible_become_exe=str(sudo)), cluster.start_audit()
    task_file = cluster.create_task_file({"block": [{"ansible.builtin.raw": "true"}], "become": True})
    variables = {option: {"reboot": "always", "tasks": task_file.path}[option]}
    options = {"inventory": inventory, "env": {"ANSIBLE_BECOME_ALLOW_SAME_USER": "true"}}

    refused = ansible.run_maintenance("node-1", variables, **options)

    assert refused.rc != 0 and "become failed there" in refused.message and "Missing sudo password" in refused.message
    assert [write for write in audit.list_writes() if write.resource == "nodes"] == []
    assert (
        ansible.run_maintenance("node-1", variables, args=["-e", "ansible_become_password=correct"], **options).rc == 0
    )
