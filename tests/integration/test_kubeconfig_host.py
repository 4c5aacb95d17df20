"""The role reaches the API server through the SSH of a control-plane host, and by no other path."""

import json
import os
import shlex
import shutil
import signal
import subprocess

import pytest

from tests.lab import App, credentials, wait_until
from tests.lab.control_plane_hosts import K3S_KUBECONFIG, NO_KUBECONFIG, ControlPlaneHosts, list_tunnel_processes

SERVERS = ["node-1", "node-2"]
CONTROL_PLANE = {"node-role.kubernetes.io/control-plane": "true"}
SSH_PORT = 2222


@pytest.fixture
def hosts(cluster, namespace):
    with ControlPlaneHosts(cluster) as control_plane_hosts:
        yield control_plane_hosts


def write_inventory(cluster, servers=SERVERS, **host_variables):
    """Write an inventory with the group `servers`. `host_variables` apply to its first host."""
    path = cluster.write_inventory()
    inventory = json.loads(path.read_text())
    inventory["nodes"]["hosts"][servers[0]].update(host_variables)
    path.write_text(json.dumps({**inventory, "servers": {"hosts": dict.fromkeys(servers)}}))
    return path


def start_maintenance(ansible, inventory, nodes, variables=None, *, env=None, **options):
    variables, env = {"kubeconfig_host": "servers", **(variables or {})}, NO_KUBECONFIG | (env or {})
    return ansible.run_maintenance(nodes, variables, inventory=inventory, env=env, background=True, **options)


def wait_for_lease_renewal(cluster):
    renew_time = cluster.get_lease()["spec"]["renewTime"]
    wait_until(lambda: cluster.get_lease()["spec"]["renewTime"] != renew_time, 60, "a renewal of the Lease")


def add_sshd(cluster, hosts, node, *settings):
    """Start a second sshd on SSH_PORT of `node`."""
    lines = [f"Port {SSH_PORT}", f"HostKey {cluster.directory}/ssh-host", "StrictModes no", "PidFile none", *settings]
    hosts.write_file(node, "/etc/lab/second_sshd_config", "\n".join(lines))
    hosts.add_service(node, "sshd", "/usr/sbin/sshd -D -f /etc/lab/second_sshd_config", SSH_PORT)


def test_servers_are_rebooted_through_each_other_and_only_while_the_others_are_ready(
    cluster, namespace, hosts, ansible
):
    for node in SERVERS:
        cluster.patch("node", node, {"metadata": {"labels": CONTROL_PLANE}})
        hosts.add_host(node)
    cluster.deploy(namespace, App("web", on="node-1"))
    inventory, boot_ids = write_inventory(cluster), cluster.get_boot_ids()

    hosts.stop_service("node-2", "api")
    refused = start_maintenance(ansible, inventory, "node-1").wait()
    assert refused.rc != 0 and not cluster.is_cordoned("node-1")
    assert "node-1 cannot be drained while node-2 (its API server" in refused.message
    hosts.start_service("node-2", "api", hosts.port)

    with hosts.disable_at_boot("node-1", "api"):
        environment = {"ANSIBLE_LOG_PATH": ansible.directory / "ansible.log"}
        run = start_maintenance(ansible, inventory, SERVERS, {"reboot": "always"}, args=["-vvvv"], env=environment)
        run.wait_for("waiting for the API server of node-1", 240)
        wait_for_lease_renewal(cluster)
    assert "reaching the API server through node-2 instead of node-1" in run.output
    assert cluster.is_cordoned("node-1") and not cluster.is_cordoned("node-2")
    assert list_tunnel_processes(run)
    hosts.start_service("node-1", "api", hosts.port)

    assert run.wait().rc == 0 and run.statuses == dict.fromkeys(SERVERS, "done")
    assert cluster.list_rebooted_since(boot_ids) == SERVERS and cluster.get_lease() is None
    assert "through node-1 instead of node-2" in run.output
    assert list_tunnel_processes(run) == []
    texts = [run.output, *(path.read_text(errors="replace") for path in ansible.directory.rglob("*") if path.is_file())]
    assert [value for value in hosts.secret_values if any(value in text for text in texts)] == []


@pytest.mark.parametrize(
    ("pattern", "expected_message"),
    [
        ("node-1", "CERTIFICATE_VERIFY_FAILED"),
        pytest.param("node-1, node-2", "have no CA certificate in common", marks=pytest.mark.slow),
        pytest.param("node-2", "set AllowTcpForwarding", marks=pytest.mark.slow),
        pytest.param("node-3", "node-3: there is no readable file /etc/kubernetes/admin.conf", marks=pytest.mark.slow),
        pytest.param("serverz", "'serverz' matches no host or group", marks=pytest.mark.slow),
    ],
)
def test_unusable_host_is_refused_with_the_cause(cluster, hosts, ansible, tmp_path, pattern, expected_message):
    hosts.add_host("node-1", ca_bundle=credentials.encode_ca_bundle(tmp_path))
    if "node-2" in pattern:
        hosts.add_host("node-2")
        add_sshd(
            cluster, hosts, "node-2", f"AuthorizedKeysFile {cluster.directory}/ssh-user.pub", "AllowTcpForwarding no"
        )
    inventory, audit = write_inventory(cluster, ["node-2"], ansible_port=SSH_PORT), cluster.start_audit()

    run = start_maintenance(ansible, inventory, "node-3", {"kubeconfig_host": pattern}).wait()

    assert run.rc != 0 and expected_message in run.message
    assert list_tunnel_processes(run) == [] and audit.list_writes() == []


@pytest.mark.slow
def test_delegated_role_names_kubeconfig_host(cluster, hosts, ansible):
    hosts.add_host("node-1")
    task = {"ansible.builtin.import_role": {"name": "graceful.k8s.node_maintenance"}, "delegate_to": "node-1"}
    variables = {"node_maintenance_state": "status", "node_maintenance_kubeconfig": K3S_KUBECONFIG}
    options = {"inventory": cluster.write_inventory(), "env": NO_KUBECONFIG, "play": {"connection": "local"}}

    failed = ansible.run_tasks([task], variables, **options)
    run = ansible.run_tasks([task], variables | {"node_maintenance_kubeconfig_host": "node-1"}, **options)

    assert failed.rc != 0 and "set node_maintenance_kubeconfig_host=node-1" in failed.output
    assert run.rc == 0 and "reaching the API server through node-1" in run.output


def test_no_tunnel_outlives_killed_processes(cluster, hosts, ansible):
    hosts.add_host("node-1")
    task_file = cluster.create_task_file()
    task_file.block("node-3")
    run = start_maintenance(ansible, write_inventory(cluster, ["node-1"]), "node-3", {"tasks": task_file.path})
    task_file.wait_for_start("node-3")
    (first_tunnel,) = list_tunnel_processes(run)

    os.kill(run.find_coordinator(), signal.SIGKILL)
    wait_until(lambda: first_tunnel not in list_tunnel_processes(run), 60, "the coordinator's tunnel to end")
    wait_until(lambda: list_tunnel_processes(run), 60, "a tunnel of the coordinator's parent")
    wait_for_lease_renewal(cluster)
    run.kill_all()

    task_file.unblock("node-3")
    wait_until(lambda: not list_tunnel_processes(run), 60, "the last tunnel to end")


@pytest.mark.slow
def test_run_waits_through_the_reboot_of_its_only_host(cluster, hosts, ansible):
    hosts.add_host("node-1", "/etc/kubernetes/admin.conf")
    cluster.set_reboot("node-1", 15)  # Longer than the Lease lasts.
    boot_ids = cluster.get_boot_ids()

    run = start_maintenance(ansible, write_inventory(cluster, ["node-1"]), "node-1", {"reboot": "always"}).wait()

    assert run.rc == 0 and run.statuses == {"node-1": "done"}
    assert cluster.list_rebooted_since(boot_ids) == ["node-1"] and cluster.get_lease() is None


@pytest.mark.slow
def test_failover_from_a_hung_host_to_one_that_was_off_at_the_start_and_rollback_after_a_cancel(
    cluster, namespace, hosts, ansible
):
    for node in SERVERS:
        hosts.add_host(node)
    cluster.deploy(namespace, App("web", on="node-3", ready_on=["node-3"]))
    node_states = cluster.get_node_states()
    cluster.power_off("node-2")
    run = start_maintenance(ansible, write_inventory(cluster), "node-3", {"max_unavailable": 3})
    run.wait_for("warning: kubeconfig_host: node-2")
    cluster.power_on("node-2")
    wait_until(lambda: len(cluster.list_pods(namespace)) == 2, 120, "the surge")

    hosts.stop_service("node-1", "api", "STOP")
    run.wait_for("through node-2 instead of node-1: .*timed out")
    wait_for_lease_renewal(cluster)
    run.send_signal(signal.SIGINT)

    wait_until(lambda: not run.list_processes(), 120, "the rollback")
    assert cluster.get_node_states() == node_states and cluster.get_lease() is None
    assert list_tunnel_processes(run) == []


@pytest.mark.slow
@pytest.mark.skipif(
    "LAB_ANSIBLE_BIN" in os.environ and not shutil.which("sshpass"), reason="ansible-core before 2.19 needs sshpass"
)
def test_user_port_password_jump_host_and_become_come_from_the_inventory(cluster, hosts, ansible):
    hosts.add_host("node-1")
    add_sshd(cluster, hosts, "node-1", "AuthenticationMethods password", "AllowUsers operator@198.18.0.13")
    ssh_hash, root_hash = (
        subprocess.check_output(["openssl", "passwd", "-6", password], text=True).strip()
        for password in ("ssh-s3cret", "root-s3cret")
    )
    shadow = f"root:{root_hash}:::::::\noperator:{ssh_hash}:::::::\n"
    cluster.run_ssh("node-1", "cp -p /etc/passwd /etc/shadow /etc/lab")
    hosts.callback(cluster.run_ssh, "node-1", "mv /etc/lab/passwd /etc/lab/shadow /etc")
    passwd = "root:x:0:0::/var/lib/root:/bin/sh\nsshd:*:100:65534::/:/bin/false\noperator:x:1000:1000::/:/bin/sh\n"
    for path, content in {"/etc/passwd": passwd, "/etc/shadow": shadow}.items():
        cluster.run_ssh("node-1", f"printf %s {shlex.quote(content)} >{path}")
    jump_host = cluster.provider.get_ssh_variables("node-3")
    ssh_config = ansible.directory / "ssh_config"
    jump_options = [word[2:].replace("=", " ", 1) for word in shlex.split(jump_host["ansible_ssh_common_args"])[2:]]
    jump_options += [f"HostName {jump_host['ansible_host']}", "User root", f"IdentityFile {cluster.directory}/ssh-user"]
    lines = ["Host jump", *jump_options, "Host *", f"UserKnownHostsFile {cluster.directory}/known_hosts"]
    ssh_config.write_text("\n".join(lines))
    inventory = write_inventory(
        cluster,
        ["node-1"],
        ansible_user="operator",
        ansible_port=SSH_PORT,
        ansible_password="ssh-s3cret",
        ansible_ssh_common_args=f"-F {ssh_config} -J jump",
        ansible_become_method="su",
        ansible_become_password="root-s3cret",
    )

    run = start_maintenance(ansible, inventory, "node-2", args=["-vvvv"], env={"ANSIBLE_DEBUG": "true"}).wait()

    assert run.rc == 0 and cluster.is_cordoned("node-2") and list_tunnel_processes(run) == []
    assert [value for value in (*hosts.secret_values, "ssh-s3cret") if value in run.output] == []


@pytest.mark.slow
def test_host_pinned_play_and_a_host_with_a_local_connection(cluster, hosts, ansible):
    hosts.add_host("node-1")
    task_file, inventory = cluster.create_task_file(), write_inventory(cluster, ["node-1"])
    role = {"ansible.builtin.include_role": {"name": "graceful.k8s.node_maintenance"}}
    variables = {"node_maintenance_kubeconfig_host": ["servers"], "node_maintenance_tasks": task_file.path}
    play, local = {"hosts": "nodes", "strategy": "host_pinned"}, {"kubeconfig_host": "localhost"}

    run = ansible.run_tasks([role], variables, play=play, inventory=inventory, env=NO_KUBECONFIG)
    plan = start_maintenance(
        ansible, inventory, "node-2", local | {"kubeconfig": cluster.kubeconfig}, check=True
    ).wait()

    assert run.rc == 0 and task_file.machines == cluster.nodes
    assert run.output.count("reaching the API server through node-1") == 1
    assert plan.rc == 0 and "reaching the API server through localhost" in plan.output
