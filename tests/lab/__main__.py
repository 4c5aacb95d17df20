"""Run a lab by hand. `eval "$(python -m tests.lab up)"` points pytest, kubectl and the collection at it."""

import argparse
import os
import shlex
from collections.abc import Callable
from pathlib import Path

from . import debian
from .cluster import Cluster, choose_provider
from .stateful.programs import install_databases


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tests.lab", description=__doc__)
    parser.add_argument("--dir", type=Path, default=os.environ.get("LAB_DIR"), help="the lab's directory (LAB_DIR)")
    commands = parser.add_subparsers(dest="command", required=True)
    up = commands.add_parser("up", help="start a lab that runs until `down`, and print its variables")
    up.add_argument("--nodes", type=int, default=3, help="0 for an API server without kubelets")
    commands.add_parser("fetch", help="download the Debian packages and the databases, and print their paths")
    commands.add_parser("down", help="remove the lab")
    commands.add_parser("reset", help="delete test workloads and restore the node state")
    commands.add_parser("inventory", help="write an inventory of the nodes and print its path")
    for name in ("power-off", "power-on"):
        commands.add_parser(name, help="change the power state of a node").add_argument("node")
    arguments = parser.parse_args()

    if arguments.command == "up":
        cluster = Cluster.launch(arguments.nodes, directory=arguments.dir, detach=True)
        variables = {"LAB_DIR": cluster.directory} | dict.fromkeys(
            ["KUBECONFIG", "K8S_AUTH_KUBECONFIG"], cluster.kubeconfig
        )
        for name, value in variables.items():
            print(f"export {name}={shlex.quote(str(value))}")
        print(f'export PATH={shlex.quote(str(cluster.provider.bin))}:"$PATH"')
    elif arguments.command == "fetch":
        if choose_provider() == "local":
            print(*(package_set.root for package_set in debian.PACKAGE_SETS), install_databases(), sep="\n")
    elif not arguments.dir or not (arguments.dir / "shape.json").exists():
        parser.error("name a running lab with --dir or LAB_DIR")
    else:
        cluster = Cluster.attach(arguments.dir)
        actions: dict[str, Callable[..., object]] = {
            "down": cluster.destroy,
            "reset": cluster.reset,
            "inventory": cluster.write_inventory,
            "power-off": cluster.power_off,
            "power-on": cluster.power_on,
        }
        action = actions[arguments.command]
        if result := (action(arguments.node) if "node" in arguments else action()):
            print(result)


if __name__ == "__main__":
    main()
