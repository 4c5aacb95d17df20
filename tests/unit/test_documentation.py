"""The option documentation and the examples match what the code accepts."""

import json
import os
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest
import yaml
from ansible.module_utils.common.arg_spec import ArgumentSpecValidator

from plugins.module_utils._modules.module import CONNECTION_SPEC
from plugins.plugin_utils._role.options import PREFIX, ROLE_OPTIONS
from tests.lab import CHECKOUT

MODULES = sorted(path.stem for path in (CHECKOUT / "plugins/modules").glob("*.py"))
ROLE_SPEC = {**CONNECTION_SPEC, **ROLE_OPTIONS, "node": {"type": "str"}}


def read(path):
    return yaml.safe_load((CHECKOUT / path).read_text())


@pytest.fixture(scope="module")
def manuals():
    command = [Path(sys.executable).with_name("ansible-doc"), "--json", *(f"graceful.k8s.{name}" for name in MODULES)]
    environment = {**os.environ, "ANSIBLE_COLLECTIONS_PATH": str(CHECKOUT / "playbooks/collections")}
    done = subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, check=True)
    return json.loads(done.stdout)


@pytest.fixture(scope="module")
def variables():
    return read("roles/node_maintenance/meta/argument_specs.yml")["argument_specs"]["main"]["options"]


def extract_option_contract(options):
    return {
        name: {
            **{key: option.get(key) for key in ("type", "elements", "default", "choices", "aliases")},
            "required": bool(option.get("required")),
            "options": extract_option_contract(option.get("options") or option.get("suboptions") or {}),
        }
        for name, option in options.items()
    }


@pytest.mark.parametrize("module", [name for name in MODULES if name != "maintenance_step"])
def test_module_documents_exactly_its_options(manuals, module):
    manual = manuals[f"graceful.k8s.{module}"]
    spec = import_module(f"plugins.module_utils._modules.{module}").MODULE.spec
    assert extract_option_contract(manual["doc"]["options"]) == extract_option_contract(spec)
    assert yaml.safe_load(manual["examples"])
    assert manual["return"]


def test_every_module_is_in_the_action_group():
    assert read("meta/runtime.yml")["action_groups"]["k8s"] == MODULES


def test_role_documents_exactly_its_variables(variables):
    assert set(variables) == {PREFIX + name for name in ROLE_SPEC}
    for name, option in ROLE_SPEC.items():
        documented = variables[PREFIX + name]
        assert documented.get("default") == option.get("default"), name
        assert extract_option_contract(documented.get("options", {})) == extract_option_contract(
            option.get("options", {})
        ), name
        terms = [f"V({choice})" for choice in option.get("choices", ())] + option.get("aliases", [])
        assert [term for term in terms if term not in str(documented["description"])] == [], name


@pytest.mark.parametrize("answer", ["", None, " false ", "2", 2, True, " a, b\r\nc "])
def test_role_validation_accepts_any_survey_answer(variables, answer):
    assert ArgumentSpecValidator(variables).validate(dict.fromkeys(variables, answer)).error_messages == []


def test_survey_asks_for_variables_and_choices_that_exist():
    for question in json.loads((CHECKOUT / "examples/awx/survey.json").read_text())["spec"]:
        option = ROLE_SPEC[question["variable"].removeprefix(PREFIX)]
        answers = question.get("choices", [])
        assert set(answers) <= set(option.get("choices", ["false", "true"]))
        assert "default" not in question, "AWX would write it over the template's and the inventory's value"
