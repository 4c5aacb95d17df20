"""A run does only what its input requests, and reports its result accurately."""

import json
from pathlib import Path

import pytest

from tests.lab import wait_until

ROLE = [{"ansible.builtin.include_role": {"name": "graceful.k8s.node_maintenance"}}]
SURVIVED = [{"block": ROLE, "rescue": [{"ansible.builtin.debug": {"msg": "refused"}}]}]


def write_task_file(ansible, name, *tasks):
    path = ansible.directory / name
    path.write_text(json.dumps(tasks))
    return path


def test_empty_list_does_nothing_and_a_blank_never_means_all_hosts(cluster, ansible):
    audit, options = cluster.start_audit(), {"play": {"hosts": "nodes"}, "inventory": cluster.write_inventory()}

    empty = ansible.run_tasks(ROLE, {"node_maintenance_nodes": [], "node_maintenance_reboot": "always"}, **options)
    blank = ansible.run_tasks(ROLE, {"node_maintenance_nodes": " ", "node_maintenance_reboot": "always"}, **options)

    assert empty.rc == 0 and "There was nothing to do." in empty.output
    assert blank.rc != 0 and "No node is named" in blank.message
    assert audit.list_writes() == []


def test_ineffective_or_unrunnable_input_is_rejected_before_any_request(cluster, ansible):
    valid_file = write_task_file(ansible, "good.yml", {"ansible.builtin.debug": {}})
    unknown = write_task_file(ansible, "unknown.yml", {"ansible.builtin.aptt": {}})
    nested = write_task_file(ansible, "nested.yml", {"block": [{"ansible.builtin.import_tasks": "unknown.yml"}]})
    end_host_file = write_task_file(ansible, "ending.yml", {"ansible.builtin.meta": "end_host"})
    cases = [
        ({"status": "restored"}, "Did you mean node_maintenance_state?"),
        ({"timeout": "30m"}, "There is no variable node_maintenance_timeout"),
        ({"tasks": valid_file, "state": "drained"}, "State drained would ignore node_maintenance_tasks"),
        ({"tasks": unknown}, "ansible.builtin.aptt"),
        ({"before_drain_tasks": nested}, "ansible.builtin.aptt"),
        ({"tasks": end_host_file}, "meta: end_host"),
        ({"tasks": "absent.yml"}, "there is no file absent.yml"),
        ({"reboot": "maybe"}, "must be one of"),
        ({"deregistration_delay": "20 apples"}, "is not a duration"),
        ({"notify": "nonsense://hunter2"}, "URL 1 of 1 is not a valid Apprise URL"),
    ]
    plays = [
        {"hosts": "localhost", "gather_facts": False, "tasks": SURVIVED, "check_mode": position % 2 == 1}
        | {
            "vars": {
                f"node_maintenance_{name}": str(value) for name, value in {"nodes": "node-1", **case_variables}.items()
            }
        }
        for position, (case_variables, _fragment) in enumerate(cases)
    ]
    audit = cluster.start_audit()

    run = ansible.run_playbook(path=write_task_file(ansible, "plays.yml", *plays))

    for (_variables, fragment), result in zip(cases, run.get_results("Report the result"), strict=True):
        assert fragment in result["artifacts"]["summary"]["message"]
        assert result["blamed_hosts"] and result["path"]
    assert audit.list_requests() == [] and "hunter2" not in run.output


@pytest.mark.parametrize("meta_action", ["end_play", pytest.param("end_host", marks=pytest.mark.slow)])
def test_task_file_that_ends_the_play_unexpectedly_fails_with_a_report(cluster, ansible, meta_action):
    hidden = write_task_file(ansible, "ending.yml", {"ansible.builtin.meta": meta_action})
    task_file = cluster.create_task_file({"ansible.builtin.include_tasks": f"{{{{ '{hidden}' }}}}"})

    run = ansible.run_maintenance(["node-1", "node-2"], {"tasks": task_file.path}, inventory=cluster.write_inventory())

    assert run.rc != 0 and run.statuses == {"node-1": "failed", "node-2": "not started"}
    assert run.summary["still_cordoned"] == ["node-1"] and (run.report / "report.html").exists()


def test_mistyped_prefix_is_refused_before_any_write(cluster, ansible):
    audit = cluster.start_audit()

    run = ansible.run_maintenance("node-1", args=["-e", "node-maintenance-state=restored"])

    assert run.rc != 0 and "Did you mean node_maintenance_state?" in run.message
    assert audit.list_writes() == []


def test_report_contains_only_validated_values(cluster, ansible):
    secret = "S3CRET"
    text_gate = f"prometheus=https://127.0.0.1:1 query=ALERTS bearer_token={secret}"
    invalid_gates = [
        [{"prometheus": "https://127.0.0.1:1", "query": "ALERTS", "token": secret}],
        json.dumps([{"prometheus": "https://127.0.0.1:1", "query": "ALERTS", "bearer_token": secret}]),
        f"bearer_token=Bearer {secret}==",
        [[secret]],
    ]
    role = {"ansible.builtin.include_role": {"name": "graceful.k8s.node_maintenance", "rolespec_validate": False}}
    tasks = [
        {"block": [role], "rescue": [{"ansible.builtin.debug": {}}], "vars": {"node_maintenance_gates": gates}}
        for gates in (*invalid_gates, text_gate)
    ]

    run = ansible.run_tasks(
        tasks, {"node_maintenance_nodes": "node-1", "node_maintenance_state": "maintained"}, check=True
    )

    *refused, accepted = (
        json.loads(Path(result["path"], "report.json").read_text()) for result in run.get_results("Report the result")
    )
    assert [report["variables"]["gates"] for report in refused] == ["(not validated)"] * len(invalid_gates)
    assert "Unknown keys: token." in refused[0]["message"]
    assert accepted["variables"]["gates"][0]["query"] == "ALERTS"
    files = [path for path in ansible.directory.glob("maintenance-reports/**/*") if path.is_file()]
    assert [path for path in files if secret.encode() in path.read_bytes()] == []
    assert secret not in run.output


@pytest.mark.slow
def test_host_failure_in_a_localhost_play_writes_a_report(cluster, ansible):
    unreachable_task = {
        "ansible.builtin.raw": "true",
        "vars": {"ansible_port": 1, "ansible_ssh_args": "-oControlMaster=no"},
    }
    variables = {
        "node_maintenance_nodes": "node-1",
        "node_maintenance_tasks": cluster.create_task_file(unreachable_task).path,
    }

    assert ansible.run_tasks(ROLE, variables, inventory=cluster.write_inventory()).rc != 0

    (written,) = wait_until(lambda: list(ansible.directory.glob("maintenance-reports/*/report.html")), 30, "the report")
    report = json.loads(written.with_suffix(".json").read_text())
    assert (report["outcome"], report["still_cordoned"]) == ("failed", ["node-1"])


@pytest.mark.slow
def test_full_log_disk_and_foreign_cordon_are_reported_accurately(cluster, ansible):
    full = ansible.run_maintenance("node-1", {"log_file": "/dev/full"})
    assert (full.rc, full.summary["outcome"]) == (0, "drained") and cluster.is_cordoned("node-1")
    assert "log_file /dev/full is incomplete: No space left on device" in full.output

    cluster.run_kubectl("cordon", "node-2")
    run = ansible.run_maintenance(["node-1", "node-2"], {"state": "restored"})
    assert run.statuses == {"node-1": "restored", "node-2": "left cordoned"}
    expected = "node-2 is left cordoned: it was not cordoned by graceful.k8s (unschedulable: true, set by kubectl"
    assert expected in run.output
