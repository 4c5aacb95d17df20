"""The role inside a user's own play."""

import json

import pytest

ROLE = [{"ansible.builtin.include_role": {"name": "graceful.k8s.node_maintenance"}}]


def count_max_cordoned(audit):
    cordoned, max_count = set(), 0
    for write in audit.list_writes():
        if write.resource == "nodes" and write.code == 200 and "unschedulable" in write.body["spec"]:
            (cordoned.add if write.body["spec"]["unschedulable"] else cordoned.discard)(write.name)
            max_count = max(max_count, len(cordoned))
    return max_count


@pytest.mark.slow
def test_without_serial_hosts_run_in_batches_and_name_their_nodes(cluster, ansible):
    names = {"alpha": "node-3", "beta": "node-1", "gamma": "node-2"}
    inventory = cluster.write_inventory(names, aliases=list(names))
    content = json.loads(inventory.read_text())
    for host, node in names.items():
        content["nodes"]["hosts"][host]["node_maintenance_node"] = node
    inventory.write_text(json.dumps(content))
    task_file, audit, boot_ids = cluster.create_task_file(), cluster.start_audit(), cluster.get_boot_ids()

    run = ansible.run_tasks(
        ROLE, {"node_maintenance_tasks": task_file.path}, play={"hosts": "nodes"}, inventory=inventory
    )

    assert run.rc == 0
    assert task_file.nodes == task_file.machines == list(names.values())
    assert count_max_cordoned(audit) == 1
    assert cluster.list_rebooted_since(boot_ids) == []


@pytest.mark.slow
def test_serial_applies_below_max_unavailable_and_serial_groups_share_one_run(cluster, ansible):
    task_file, audit = cluster.create_task_file(), cluster.start_audit()
    variables = {"node_maintenance_tasks": task_file.path, "node_maintenance_max_unavailable": 3}
    run = ansible.run_tasks(ROLE, variables, play={"hosts": "nodes", "serial": 1}, inventory=cluster.write_inventory())
    assert run.rc == 0 and task_file.machines == cluster.nodes
    assert count_max_cordoned(audit) == 1
    assert [write.verb for write in audit.list_writes() if write.resource == "leases"].count("create") == 1
    assert run.output.count("Maintained 3 nodes") == 1


def test_max_unavailable_caps_serial_and_a_failure_stops_later_serial_groups(cluster, ansible):
    task_file, audit = cluster.create_task_file(), cluster.start_audit()
    task_file.inject_failure("node-2")
    play = {"hosts": "nodes", "serial": 2}
    run = ansible.run_tasks(
        ROLE, {"node_maintenance_tasks": task_file.path}, play=play, inventory=cluster.write_inventory()
    )
    assert run.rc != 0 and "Not done: node-2, node-3" in run.output
    assert task_file.machines == ["node-1", "node-2"]
    assert count_max_cordoned(audit) == 1


def test_play_on_localhost_delegates_to_the_hosts(cluster, ansible):
    task_file, boot_ids = cluster.create_task_file(), cluster.get_boot_ids()
    variables = {"nodes": "node-2", "tasks": task_file.path, "reboot": "always"}
    run = ansible.run_tasks(
        ROLE,
        {f"node_maintenance_{name}": value for name, value in variables.items()},
        inventory=cluster.write_inventory(),
    )
    assert run.rc == 0
    assert task_file.machines == cluster.list_rebooted_since(boot_ids) == ["node-2"]


def test_first_host_of_a_play_becomes_unreachable_during_its_tasks(cluster, ansible):
    task_file = cluster.create_task_file(
        {"ansible.builtin.set_fact": {"ansible_port": 1}}, {"ansible.builtin.raw": "true"}
    )
    variables = {"node_maintenance_tasks": task_file.path}
    run = ansible.run_tasks(ROLE, variables, play={"hosts": "nodes"}, inventory=cluster.write_inventory())
    assert run.rc != 0
    assert "Maintenance of node-1 did not finish" in run.output and "node-1 stays cordoned" in run.output
    assert task_file.nodes == ["node-1"] and not cluster.is_cordoned("node-2")
    assert not cluster.get_lease()["spec"].get("holderIdentity")


def test_non_linear_strategy_is_refused(cluster, ansible):
    task_file, audit = cluster.create_task_file(), cluster.start_audit()
    play = {"hosts": "nodes", "strategy": "free"}
    run = ansible.run_tasks(
        ROLE, {"node_maintenance_tasks": task_file.path}, play=play, inventory=cluster.write_inventory()
    )
    assert run.rc != 0 and "Use strategy linear" in run.output
    assert task_file.nodes == [] and audit.list_writes() == []
