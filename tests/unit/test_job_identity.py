"""Two runs have the same job identity only if they do the same to a node."""

import pytest
from ansible.module_utils.common.arg_spec import ArgumentSpecValidator
from ansible.parsing.dataloader import DataLoader

from plugins.plugin_utils._role import job_identity, task_files
from plugins.plugin_utils._role.options import ROLE_OPTIONS, parse_cycle_options
from tests.lab import CHECKOUT


@pytest.fixture(autouse=True)
def _fast_hash(monkeypatch):
    monkeypatch.setattr(job_identity, "_HASH_ITERATIONS", 1)


def build_identity(variables=None, run_id="run.1", **options):
    params = ArgumentSpecValidator(ROLE_OPTIONS).validate({"tasks": "kernel/main.yml", **options}).validated_parameters
    paths = {option: params[option] for option in job_identity.IDENTIFYING_FILES if params[option]}
    user_variables = job_identity.serialize_user_variables(variables or {})
    return job_identity.identify_job(parse_cycle_options(params), paths, user_variables, run_id)


def test_paths_the_reboot_mode_and_the_variables_each_identify_a_job():
    identities = [
        build_identity(),
        build_identity(tasks="openssl/main.yml"),
        build_identity(prepare_tasks="download.yml"),
        build_identity(reboot="always"),
        build_identity({"version": "1"}),
        build_identity({"version": "2"}),
        build_identity({"version": {"major": [1], 2: None}}),
        build_identity({"awx_version": "2"}),
        build_identity({"ansible_core_version": "2"}),
    ]
    assert len(set(identities)) == len(identities)


def test_order_and_variables_of_the_role_of_awx_and_of_the_connection_do_not_count():
    ignored = (
        *("node_maintenance_nodes", "node_maintenance", "awx_job_id", "tower_job_launch_type", "awx_user_name"),
        *("awx_project_revision", "awx_schedule_id", "awx_workflow_job_id", "awx_execution_node"),
        *("ansible_become_password", "ansible_user"),
    )
    first, second = {"a": {"x": 1, "y": 2}, "b": 2}, {"b": 2, "a": {"y": 2, "x": 1}, **dict.fromkeys(ignored, 7)}
    assert build_identity(first) == build_identity(second, run_id="other.1")


def test_maintenance_id_replaces_the_paths_and_the_variables():
    first = build_identity({"version": "{{ lookup('env', 'VERSION') }}"}, maintenance_id="CHG-1")
    assert first == build_identity(tasks="moved.yml", maintenance_id="CHG-1") == "maintenance_id CHG-1, reboot never"
    assert first != build_identity(maintenance_id="CHG-2")


@pytest.mark.parametrize("template", ["{{ lookup('env', 'V') }}", "{{ q('file', 'v') }}", "{{ 9 | random }}"])
def test_template_whose_value_may_change_never_matches_another_run(template):
    variables = {"packages": [{"version": template}]}
    assert build_identity(variables, run_id="first.1") != build_identity(variables, run_id="second.1")


def test_secret_is_neither_shown_nor_decrypted():
    undecryptable = DataLoader().load("password: !vault |\n  $ANSIBLE_VAULT;1.1;AES256\n  6162\n")
    assert build_identity(undecryptable) == build_identity(undecryptable) != build_identity()
    assert "hunter2" not in build_identity({"password": "hunter2"})


def test_path_is_relative_only_in_the_collection_and_in_an_ansible_runner_project(tmp_path, monkeypatch):
    path = str(tmp_path / "tasks/patch.yml")
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("AWX_ISOLATED_DATA_DIR", raising=False)
    assert task_files.get_stable_path(path) == path
    assert task_files.get_stable_path(str(CHECKOUT / "examples/tasks/apt.yml")) == "graceful.k8s:examples/tasks/apt.yml"
    monkeypatch.setenv("AWX_ISOLATED_DATA_DIR", "/runner/artifacts/7")
    assert task_files.get_stable_path(path) == "tasks/patch.yml"
