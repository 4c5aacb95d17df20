"""requirements.txt names what the plugins import."""

import ast
import sys
from importlib.metadata import packages_distributions

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.lab import CHECKOUT

# Users have Ansible already, and install apprise only if they want notifications. Only mypy imports _typeshed.
NOT_REQUIRED = {"ansible", "apprise", "_typeshed"}


def list_imported_packages():
    for path in (CHECKOUT / "plugins").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module.partition(".")[0]


def test_requirements_are_exactly_what_the_plugins_import():
    lines = (CHECKOUT / "requirements.txt").read_text().splitlines()
    declared = {canonicalize_name(Requirement(line).name) for line in lines if not line.startswith("#")}
    distributions = packages_distributions()
    imported = set(list_imported_packages()) - sys.stdlib_module_names - NOT_REQUIRED
    assert {canonicalize_name(distributions[package][0]) for package in imported} == declared
