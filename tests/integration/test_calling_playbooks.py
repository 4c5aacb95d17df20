"""The examples for other projects, each called by a stand-in with that project's plays, groups and conditions.

Neither kubespray, k3s nor RKE2 is installed: where they would upgrade a host, the stand-in logs the node's state.
"""

import json

import pytest

from tests.lab import CHECKOUT, App
from tests.lab.control_plane_hosts import NO_KUBECONFIG, ControlPlaneHosts

EXAMPLES = CHECKOUT / "examples"
CONTROL_PLANE = {"node-role.kubernetes.io/control-plane": "true"}


@pytest.fixture
def hosts(cluster, namespace):
    with ControlPlaneHosts(cluster) as control_plane_hosts:
        yield control_plane_hosts


def write_yaml(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))
    return path


def write_inventory(cluster, groups, names=None):
    path = cluster.write_inventory(names)
    group_entries = {group: {"hosts": dict.fromkeys(members)} for group, members in groups.items()}
    return write_yaml(path, json.loads(path.read_text()) | group_entries)


def format_kubectl(cluster):
    return f"{cluster.provider.bin}/kubectl --kubeconfig {cluster.directory}/kubeconfig-inside --cache-dir /run/kube"


def build_upgrade_task(cluster, log):
    """Return a task that logs its machine and the nodes that are cordoned."""
    template = "{range .items[?(@.spec.unschedulable)]}{.metadata.name} {end}"
    command = f"echo $(hostname): $({format_kubectl(cluster)} get nodes -o 'jsonpath={template}') >>{log}"
    return {"name": "Upgrade", "ansible.builtin.raw": command}


def write_rke2_playbook(cluster, directory, log):
    """lablabs.rke2 includes one file for each host in turn, and that file includes each hook with run_once."""
    role, on_server = directory / "roles/rke2", {"delegate_to": "{{ groups.masters[0] }}", "run_once": True}
    own_drain = {"when": "rke2_drain_node_during_upgrade", **on_server}
    kubectl = format_kubectl(cluster)
    restart_tasks = [
        {"ansible.builtin.include_tasks": "{{ rke2_rolling_restart_pre_tasks_file }}", "run_once": True},
        {"ansible.builtin.raw": kubectl + " drain {{ rke2_node_name }} --ignore-daemonsets", **own_drain},
        build_upgrade_task(cluster, log),
        {"ansible.builtin.raw": kubectl + " uncordon {{ rke2_node_name }}", **own_drain},
        {"ansible.builtin.include_tasks": "{{ rke2_rolling_restart_post_tasks_file }}", "run_once": True},
    ]
    includes = [
        {
            "ansible.builtin.include_tasks": "restart.yml",
            "loop": f"{{{{ groups.{group} }}}}",
            "loop_control": {"loop_var": "current_host"},
            "when": "current_host == inventory_hostname",
        }
        for group in ("masters", "workers")
    ]
    defaults = {
        "rke2_node_name": "{{ inventory_hostname | lower }}",
        "rke2_servers_group_name": "masters",
        "rke2_drain_node_during_upgrade": False,
    }
    write_yaml(role / "tasks/restart.yml", restart_tasks)
    write_yaml(role / "tasks/main.yml", includes)
    write_yaml(role / "defaults/main.yml", defaults)
    hooks = {
        "rke2_rolling_restart_pre_tasks_file": str(EXAMPLES / "rke2/drain.yml"),
        "rke2_rolling_restart_post_tasks_file": str(EXAMPLES / "rke2/restore.yml"),
    }
    play = {"hosts": "all", "become": True, "gather_facts": False, "vars": hooks, "roles": ["rke2"]}
    return write_yaml(directory / "site.yml", [play])


def test_rke2_hooks_drain_only_their_node_and_a_refusal_stops_the_role(cluster, namespace, hosts, ansible):
    hosts.add_host("node-1", "/etc/rancher/rke2/rke2.yaml")
    cluster.deploy(namespace, App("unmanaged", kind="Pod", on="node-3", service=False))
    log, node_states = ansible.directory / "upgrades.log", cluster.get_node_states()
    inventory = write_inventory(cluster, {"masters": ["node-1"], "workers": ["node-3"]})
    playbook = write_rke2_playbook(cluster, ansible.directory, log)

    run = ansible.run_playbook(path=playbook, inventory=inventory, env=NO_KUBECONFIG)

    assert run.rc != 0 and "node-3 cannot be drained safely" in run.message
    assert log.read_text().splitlines() == ["node-1: node-1"]
    assert cluster.get_node_states() == node_states


@pytest.mark.slow
def test_rke2_hooks_work_around_the_drain_of_that_role(cluster, namespace, hosts, ansible):
    hosts.add_host("node-1", "/etc/rancher/rke2/rke2.yaml")
    cluster.deploy(namespace, App("web", on="node-2"))
    log, node_states = ansible.directory / "upgrades.log", cluster.get_node_states()
    inventory = write_inventory(cluster, {"masters": ["node-1"], "workers": ["node-2", "node-3"]})
    options = {"path": write_rke2_playbook(cluster, ansible.directory, log), "inventory": inventory}

    with cluster.send_traffic(namespace) as traffic:
        run = ansible.run_playbook({"rke2_drain_node_during_upgrade": True}, env=NO_KUBECONFIG, **options)

    assert run.rc == 0 and traffic.failed == 0
    assert sorted(log.read_text().splitlines()) == [f"{node}: {node}" for node in cluster.nodes]
    assert cluster.get_node_states() == node_states


@pytest.mark.slow
def test_kubespray_skips_its_own_drain_between_the_imported_files(cluster, namespace, hosts, ansible):
    """As in kubespray, the SSH arguments for the bastion are a role default, and not in the inventory."""
    cluster.patch("node", "node-1", {"metadata": {"labels": CONTROL_PLANE}})
    hosts.add_host("node-1", "/etc/kubernetes/admin.conf")
    cluster.deploy(namespace, App("web", on="node-2"))
    log, node_states, roles = ansible.directory / "upgrades.log", cluster.get_node_states(), ansible.directory / "roles"
    inventory = write_inventory(cluster, {"kube_control_plane": ["node-1"], "kube_node": cluster.nodes})
    content = json.loads(inventory.read_text())
    (ssh_arguments,) = {variables.pop("ansible_ssh_common_args") for variables in content["nodes"]["hosts"].values()}
    write_yaml(inventory, content)
    defaults = {
        "ansible_ssh_common_args": ssh_arguments,
        "kube_override_hostname": "{{ inventory_hostname }}",
        "kube_config_dir": "/etc/kubernetes",
    }
    node_command = format_kubectl(cluster) + " {} {{{{ kube_override_hostname }}}} {}"
    on_server = {"delegate_to": "{{ groups.kube_control_plane[0] }}"}
    own_drain = {"when": "'true' not in cordon.stdout", **on_server}
    upgrade_tasks = [
        {
            "ansible.builtin.raw": node_command.format("get node", "-o 'jsonpath={.spec.unschedulable}'"),
            "register": "cordon",
            **on_server,
        },
        {"name": "Own drain", "ansible.builtin.raw": node_command.format("drain", "--force"), **own_drain},
        build_upgrade_task(cluster, log),
        {"ansible.builtin.raw": node_command.format("uncordon", ""), **own_drain},
    ]
    write_yaml(roles / "kubespray_defaults/defaults/main.yml", defaults)
    write_yaml(roles / "upgrade/tasks/main.yml", upgrade_tasks)
    play = {
        "gather_facts": False,
        "any_errors_fatal": True,
        "pre_tasks": [{"ansible.builtin.import_tasks": str(EXAMPLES / "kubespray/drain.yml")}],
        "roles": ["kubespray_defaults", "upgrade"],
        "post_tasks": [{"ansible.builtin.import_tasks": str(EXAMPLES / "kubespray/restore.yml")}],
    }
    plays = [
        {"hosts": "kube_control_plane", "serial": 1, **play},
        {"hosts": "kube_node:!kube_control_plane", "serial": 2, **play},
    ]
    playbook = write_yaml(ansible.directory / "upgrade_cluster.yml", plays)

    with cluster.send_traffic(namespace) as traffic:
        run = ansible.run_playbook(path=playbook, args=["--become"], inventory=inventory, env=NO_KUBECONFIG)

    assert run.rc == 0 and traffic.failed == 0 and run.get_results("Own drain") == []
    assert sorted(log.read_text().splitlines()) == ["node-1: node-1", "node-2: node-2 node-3", "node-3: node-2 node-3"]
    assert cluster.get_node_states() == node_states


@pytest.mark.slow
def test_k3s_upgrade_and_reboot_with_hosts_that_are_named_by_address(cluster, namespace, hosts, ansible):
    """The stand-in role restarts the host's API server, as k3s_upgrade does."""
    for node in ("node-2", "node-3"):
        cluster.patch("node", node, {"metadata": {"labels": CONTROL_PLANE}})
        hosts.add_host(node)
    cluster.deploy(namespace, App("web", on="node-1"))
    names = {cluster.provider.get_ssh_variables(node)["ansible_host"]: node for node in cluster.nodes}
    agent, *servers = names
    inventory = write_inventory(cluster, {"server": servers, "agent": [agent]}, names)
    content = json.loads(inventory.read_text())
    for variables in content["nodes"]["hosts"].values():
        del variables["ansible_host"]
    write_yaml(inventory, content)
    log, boot_ids = ansible.directory / "upgrades.log", cluster.get_boot_ids()
    restart = "kill -KILL -$(cat /run/api.pid); sleep 5; nohup sh /var/lib/lab/services/api >/dev/null 2>&1 & sleep 1"
    restart_task = {"ansible.builtin.raw": restart, "when": "'server' in group_names and ansible_facts.hostname != ''"}
    write_yaml(ansible.directory / "roles/k3s_upgrade/tasks/main.yml", [build_upgrade_task(cluster, log), restart_task])
    options = {"inventory": inventory, "env": NO_KUBECONFIG}

    with cluster.send_traffic(namespace) as traffic:
        upgrade = ansible.run_playbook({"k3s_version": "v1.34.3+k3s1"}, path=EXAMPLES / "k3s/upgrade.yml", **options)
        assert upgrade.rc == 0 and cluster.list_rebooted_since(boot_ids) == []
        reboot = ansible.run_playbook(path=EXAMPLES / "k3s/reboot.yml", **options)

    assert log.read_text().splitlines() == [f"{node}: {node}" for node in ("node-2", "node-3", "node-1")]
    assert f"through {servers[1]} instead of {servers[0]}" in upgrade.output
    assert reboot.rc == 0 and cluster.list_rebooted_since(boot_ids) == cluster.nodes and traffic.failed == 0


def test_role_as_tasks_runs_with_its_handlers_and_resumes(cluster, ansible):
    role, log, failure = ansible.directory / "roles/os_patch", ansible.directory / "log", ansible.directory / "failure"
    check = {"ansible.builtin.raw": f"test ! -e {failure}-$(hostname)", "notify": "Upgrade", "changed_when": True}
    write_yaml(role / "tasks/main.yml", [check])
    write_yaml(role / "handlers/main.yml", [build_upgrade_task(cluster, log)])
    (failure := failure.with_name("failure-node-2")).touch()
    arguments, inventory = (["node-1", "node-2"], {"tasks": "os_patch"}), cluster.write_inventory()

    failed = ansible.run_maintenance(*arguments, inventory=inventory)
    failure.unlink()
    resumed = ansible.run_maintenance(*arguments, inventory=inventory)

    assert failed.statuses == {"node-1": "done", "node-2": "failed"}
    assert resumed.statuses == {"node-1": "done earlier", "node-2": "done"}
    assert log.read_text().splitlines() == ["node-1: node-1", "node-2: node-2"]


def test_check_mode_omits_hosts_that_skip_the_role_and_is_an_upper_bound_with_prepare_tasks(cluster, ansible):
    task = {
        "ansible.builtin.include_role": {"name": "graceful.k8s.node_maintenance"},
        "when": "inventory_hostname != 'node-1'",
    }
    variables = {"node_maintenance_prepare_tasks": cluster.create_task_file().path}

    run = ansible.run_tasks([task], variables, play={"hosts": "nodes"}, inventory=cluster.write_inventory(), check=True)

    assert run.rc == 0 and run.statuses == {"node-2": "planned", "node-3": "planned"}
    assert "this plan is an upper bound" in run.output
