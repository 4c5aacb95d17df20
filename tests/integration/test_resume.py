"""A rerun of the same command resumes the cycle and skips no wait."""

import json
from datetime import datetime, timezone
from pathlib import Path

import pytest

from tests.lab import App, wait_until
from tests.lab.machines import LOCK, RECORD

STORED_CYCLES = json.loads(Path(__file__).with_name("cycles_of_0.1.json").read_text())


def test_rerun_repeats_an_interrupted_recovery_or_gate_wait(cluster, namespace, ansible):
    cluster.deploy(
        namespace,
        App(
            "db", kind="StatefulSet", on=["node-1", "node-3"], replicas=2, service=False, ready_on=["node-1", "node-3"]
        ),
    )
    cluster.taint("node-3", "lab.invalid/full")
    cluster.patch("node", "node-3", {"metadata": {"labels": {"go": "yes"}}})
    gate = {"kind": "Node", "name": "node-3", "condition": "metadata.labels.go == 'yes'", "timeout": 1}
    variables, nodes = {"state": "maintained", "recovery_timeout": 2, "gates": [gate]}, ["node-1", "node-2"]

    for _ in range(2):
        run = ansible.run_maintenance(nodes, variables)
        assert run.rc != 0 and f"waiting for {namespace}/db to have as many Ready pods as before" in run.message
        assert run.statuses == {"node-1": "failed", "node-2": "not started"} and not cluster.is_cordoned("node-1")

    cluster.delete("statefulset", "db", namespace)
    cluster.patch("node", "node-3", {"metadata": {"labels": {"go": "no"}}})
    assert "waiting for the gate on Node node-3" in ansible.run_maintenance(nodes, variables).message
    assert (cluster.get_stage("node-1"), cluster.get_stage("node-2")) == ("restored", None)

    cluster.patch("node", "node-3", {"metadata": {"labels": {"go": "yes"}}})
    wait_until(lambda: not cluster.list_pods(namespace))
    last_run = ansible.run_maintenance(nodes, variables)
    assert last_run.rc == 0 and "node-1 cordoned" not in last_run.output


@pytest.mark.slow
def test_progress_survives_changed_nodes_a_fixed_file_and_another_cycle_and_a_restart_is_reported(cluster, ansible):
    task_file, nodes = cluster.create_task_file(delegated=True), ["node-1", "node-2"]
    task_file.inject_failure("node-2")

    def run_cycle(nodes, **variables):
        return ansible.run_maintenance(nodes, {"tasks": task_file.path, "max_unavailable": 2, **variables})

    assert run_cycle(nodes).statuses == {"node-1": "done", "node-2": "failed"}
    assert run_cycle("node-3", tasks=None, state="maintained").rc == 0
    task_file.path.write_text(task_file.path.read_text().replace("Patch", "Upgrade"))
    assert run_cycle(cluster.nodes).statuses["node-1"] == "done earlier"

    restarted_run = run_cycle(nodes, resume_within="1s")
    assert "starting over on node-1, node-2" in restarted_run.output and "resume_within" in restarted_run.output
    task_file.clear_failure("node-2")
    assert run_cycle(cluster.nodes).rc == 0 and cluster.get_lease() is None


@pytest.mark.slow
def test_playbook_of_two_plays_continues_in_the_second(cluster, ansible):
    task_file = cluster.create_task_file()
    task_file.inject_failure("node-2")
    playbook = ansible.directory / "site.yml"
    common = {
        "gather_facts": False,
        "roles": ["graceful.k8s.node_maintenance"],
        "vars": {"node_maintenance_tasks": str(task_file.path)},
    }
    playbook.write_text(json.dumps([{"hosts": hosts, **common} for hosts in ("node-1", "node-3:node-2")]))
    inventory = cluster.write_inventory()

    failed = ansible.run_playbook(path=playbook, inventory=inventory)
    recap = {line.split()[0]: "failed=1" in line for line in failed.output.splitlines() if " : ok=" in line}
    assert recap == {"node-1": False, "node-2": True, "node-3": False}

    task_file.clear_failure("node-2")
    assert ansible.run_playbook(path=playbook, inventory=inventory).rc == 0
    assert task_file.nodes == ["node-1", "node-3", "node-2", "node-2"] and cluster.get_lease() is None


def test_only_the_same_job_skips_completed_nodes(cluster, ansible):
    task_file, hook = cluster.create_task_file(delegated=True), cluster.create_task_file(delegated=True)
    hook.inject_failure("node-2")

    def launch(job_id, file, version):
        """Like AWX, with a new copy of the project and new variables each time. Return the status of node-1."""
        ansible.directory = ansible.directory / f"launch-{job_id}"
        (ansible.directory / file).parent.mkdir(parents=True)
        (ansible.directory / file).write_text(task_file.path.read_text())
        options = {"args": ["-e", f"version={version} awx_job_id={job_id}"], "env": {"AWX_ISOLATED_DATA_DIR": job_id}}
        variables = {"tasks": file, "before_drain_tasks": hook.path}
        return ansible.run_maintenance(["node-1", "node-2"], variables, **options).statuses["node-1"]

    assert launch(1, "kernel/main.yml", "1.0-first") == "done"
    assert launch(2, "kernel/main.yml", "1.0-first") == "done earlier"
    assert launch(3, "openssl/main.yml", "1.0-first") == "done"
    assert launch(4, "openssl/main.yml", "2.0-second") == "done"
    assert task_file.nodes.count("node-1") == 3
    assert "2.0-second" not in json.dumps([cluster.get_node("node-1"), cluster.get_lease()])


@pytest.mark.slow
def test_job_that_was_recorded_by_file_name_starts_over_and_maintenance_id_resumes(cluster, ansible):
    node_states, task_file, nodes = (
        cluster.get_node_states(),
        cluster.create_task_file(delegated=True),
        ["node-1", "node-2"],
    )
    variables = {"tasks": task_file.path, "max_unavailable": 2}
    task_file.inject_failure("node-2")
    assert ansible.run_maintenance(nodes, variables).statuses == {"node-1": "done", "node-2": "failed"}
    for node in nodes:
        record = json.loads(cluster.get_node(node)["metadata"]["annotations"][RECORD])
        record["progress"]["job"] = "tasks tasks.yml, reboot never"
        cluster.patch("node", node, {"metadata": {"annotations": {RECORD: json.dumps(record)}}}, manager="graceful.k8s")

    task_file.clear_failure("node-2")
    task_file.inject_failure("node-3")
    variables = {"tasks": task_file.path}
    restarted = ansible.run_maintenance(
        cluster.nodes, {**variables, "maintenance_id": "CHG-1"}, args=["-e", "version=1"]
    )
    task_file.clear_failure("node-3")
    resumed = ansible.run_maintenance(cluster.nodes, {**variables, "id": "CHG-1"}, args=["-e", "version=2"])

    assert "starting over on node-1, node-2" in restarted.output
    assert restarted.statuses == {"node-1": "done", "node-2": "done", "node-3": "failed"}
    assert resumed.statuses == {"node-1": "done earlier", "node-2": "done earlier", "node-3": "done"}
    assert cluster.get_node_states() == node_states and cluster.get_lease() is None


def restore_released_state(cluster, sample):
    """Only the time changes, and the boot ID of a node that is still cordoned: that one has yet to reboot."""
    for node, patch in sample["nodes"].items():
        cluster.patch("node", node, patch, manager="graceful.k8s")
    record = {**json.loads(sample["lease"]), "started": datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%S.000Z")}
    record["boot_ids"].update(
        {node: cluster.get_boot_id(node) for node in record["boot_ids"] if node in sample["nodes"]}
    )
    metadata = {"name": LOCK, "namespace": "kube-system", "annotations": {RECORD: json.dumps(record)}}
    spec = {"holderIdentity": "a killed run", "leaseDurationSeconds": 1}
    cluster.create({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec})
    return record["stages"]


@pytest.mark.parametrize(
    ("name", "resumes"),
    [
        pytest.param(name, resumes, marks=[] if name == "node-1 done, node-2 rebooting" else [pytest.mark.slow])
        for name in STORED_CYCLES["samples"]
        for resumes in (True, False)
    ],
)
def test_cycle_that_release_0_1_left_half_done_is_finished_or_restored(cluster, ansible, name, resumes):
    node_states, boot_ids, nodes, tasks = (
        cluster.get_node_states(),
        cluster.get_boot_ids(),
        ["node-1", "node-2"],
        ansible.directory / "tasks.yml",
    )
    tasks.write_text(STORED_CYCLES["task_file"])
    sample = STORED_CYCLES["samples"][name]
    stages, reboots = restore_released_state(cluster, sample), resumes and sample["reboot"] == "always"

    variables = {"tasks": tasks, "reboot": sample["reboot"]} if resumes else {"state": "restored"}
    run = ansible.run_maintenance(nodes, variables, inventory=cluster.write_inventory())

    assert run.rc == 0 and cluster.get_node_states() == node_states and cluster.get_lease() is None
    not_rebooted_yet = [node for node in nodes if node not in stages or node in sample["nodes"]]
    assert cluster.list_rebooted_since(boot_ids) == (not_rebooted_yet if reboots else [])
    patched = [node for node in nodes if f"patching {node}" in run.output]
    assert patched == [node for node in nodes if resumes and stages.get(node) not in ("patched", "rebooting", "done")]
