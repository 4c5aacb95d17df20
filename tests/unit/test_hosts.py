"""Matching inventory hosts to Nodes."""

import pytest

from plugins.module_utils._errors import MaintenanceError
from plugins.plugin_utils._role.inventory import Host, match_hosts


def build_nodes(*names, **addresses):
    return {name: {"status": {"addresses": [{"address": a} for a in addresses.get(name, ())]}} for name in names}


@pytest.mark.parametrize(
    ("node", "host"),
    [
        ("a", Host("a")),
        ("a", Host("A")),
        ("a.cloud.internal", Host("a")),
        ("a", Host("a.example.com")),
        ("a", Host("10.0.0.1")),
        ("a", Host("rack-7", address="10.0.0.1")),
        ("a", Host("rack-7", node="a")),
    ],
)
def test_host_is_found(node, host):
    assert match_hosts(build_nodes(node, "b", a=["10.0.0.1"]), [host, Host("other")], [node]) == {node: host.name}


def test_variable_takes_precedence_over_every_name():
    assert match_hosts(build_nodes("a", "b"), [Host("a", node="b"), Host("b")], ["a", "b"]) == {"b": "a"}


def test_address_takes_precedence_over_a_short_name():
    hosts = [Host("a.old.example"), Host("new", address="10.0.0.1")]
    assert match_hosts(build_nodes("a", a=["10.0.0.1"]), hosts, ["a"]) == {"a": "new"}


def test_address_has_no_short_name():
    assert match_hosts(build_nodes("10.0.0.1"), [Host("10.0.0.2")], ["10.0.0.1"]) == {}


@pytest.mark.parametrize(
    ("names", "hosts"),
    [
        (["a.east", "a.west"], [Host("a")]),
        (["a"], [Host("a.east"), Host("a.west")]),
        (["a"], [Host("x", node="a"), Host("y", node="a")]),
    ],
)
def test_ambiguity_is_rejected_only_if_it_affects_the_run(names, hosts):
    with pytest.raises(MaintenanceError, match="Set node_maintenance_node"):
        match_hosts(build_nodes(*names), hosts, names[:1])
    assert match_hosts(build_nodes(*names, "b"), [*hosts, Host("b")], ["b"]) == {"b": "b"}
