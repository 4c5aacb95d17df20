"""Matches inventory hosts to Nodes. The boot ID confirms each match before the drain."""

from __future__ import annotations

import ipaddress
from collections import defaultdict
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ...module_utils._errors import MaintenanceError
from ...module_utils._objects import Obj, get_nested
from ...module_utils._text import format_truncated_list

if TYPE_CHECKING:
    from collections.abc import Collection, Iterable, Mapping


@dataclass(frozen=True)
class Host:
    """An inventory host. `node` is its own node_maintenance_node."""

    name: str
    address: str = ""
    node: str = ""


def _strip_domain(name: str) -> str:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return name.lower().partition(".")[0]
    return name


def _build_host_keys(host: Host) -> list[set[str]]:
    """Return the match keys of `host`, from the most to the least reliable."""
    if host.node:
        return [{host.node}, set(), set(), set()]
    return [set(), {host.name.lower()}, {host.name.lower(), host.address.lower()} - {""}, {_strip_domain(host.name)}]


def _build_node_keys(name: str, node: Obj) -> list[set[str]]:
    addresses = {entry["address"].lower() for entry in get_nested(node, "status", "addresses", default=[])}
    return [{name}, {name}, {name, *addresses}, {_strip_domain(name)}]


def match_hosts(nodes: Mapping[str, Obj], hosts: Iterable[Host], targets: Collection[str]) -> dict[str, str]:
    """Map node names to host names. Raise if an ambiguous match involves `targets`; omit other ambiguous matches."""
    free_nodes = {name: _build_node_keys(name, node) for name, node in nodes.items()}
    free_hosts = {host.name: _build_host_keys(host) for host in hosts}
    matched = {}
    for tier in range(4):
        by_key: dict[str, set[str]] = defaultdict(set)
        for host, keys in free_hosts.items():
            for key in keys[tier]:
                by_key[key].add(host)
        hosts_of = {
            name: {host for key in keys[tier] for host in by_key.get(key, ())} for name, keys in free_nodes.items()
        }
        nodes_of: dict[str, set[str]] = defaultdict(set)
        for name, candidate_hosts in hosts_of.items():
            for host in candidate_hosts:
                nodes_of[host].add(name)
        for name, candidate_hosts in hosts_of.items():
            candidate_nodes = {other for host in candidate_hosts for other in nodes_of[host]}
            if len(candidate_hosts) == len(candidate_nodes) == 1:
                matched[name] = min(candidate_hosts)
            elif candidate_hosts and any(one in targets for one in (*candidate_nodes, *candidate_hosts)):
                raise MaintenanceError(
                    f"Cannot pair the hosts {format_truncated_list(sorted(candidate_hosts))} "
                    f"with the nodes {format_truncated_list(sorted(candidate_nodes))}. "
                    "Set node_maintenance_node on the right host to the Node's name."
                )
            if candidate_hosts:
                del free_nodes[name]
        free_hosts = {host: keys for host, keys in free_hosts.items() if host not in nodes_of}
    return matched
