"""A lab with apps and traffic that lasts across the steps of a molecule scenario.

python -m tests.lab.scenario create|count|destroy DIRECTORY

DIRECTORY gets `lab`, a link to the lab's own directory with its kubeconfig, and with `create --ssh` an inventory.json.
Only the local provider has SSH: on any other, `create --ssh` starts nothing, and the scenario skips its steps.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from .apps import App
from .cluster import Cluster, choose_provider
from .runner import CHECKOUT
from .waiting import wait_until

NAMESPACE = "shop"
APPS = [
    App("web", on="node-1", startup=2),
    App("checkout", on="node-1", startup=2, pdb={"minAvailable": 1}),
    App("catalog", on="node-1", replicas=2),
    App("search", on="node-2"),
    App("log-agent", kind="DaemonSet", service=False),
]
# Molecule cannot run its destroy step if it is killed, so the lab ends by itself.
LIFETIME = 1800


def create(directory: Path, ssh: bool) -> None:
    """Start a background process that owns the lab and sends the requests."""
    destroy(directory)
    if ssh and choose_provider() != "local":
        print("Skipped: only the nodes of the local provider can reboot.")
        return
    directory.mkdir(parents=True)
    log = directory / "log"
    with log.open("w") as output:
        command = [sys.executable, "-m", __spec__.name, "run", directory, *["--ssh"] * ssh]
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        owner_process = subprocess.Popen(command, cwd=CHECKOUT, start_new_session=True, **streams)
    wait_until(lambda: (directory / "sending").exists() or owner_process.poll() is not None, 900, "the lab")
    if owner_process.returncode is not None:
        sys.exit(log.read_text())


def run_lab(directory: Path, ssh: bool) -> None:
    with Cluster.launch() as cluster:
        (directory / "lab").symlink_to(cluster.directory)
        if ssh:
            shutil.copy(cluster.write_inventory(), directory / "inventory.json")
        (directory / "boot-ids.json").write_text(json.dumps(cluster.get_boot_ids()))
        cluster.deploy(NAMESPACE, *APPS)
        with cluster.send_traffic(NAMESPACE) as traffic:
            (directory / "sending").touch()
            wait_until(lambda: not (directory / "sending").exists(), LIFETIME, "the scenario to end")
        failures = {name: counts.failures for name, counts in traffic.services.items() if counts.failed}
        (directory / "partial").write_text(
            json.dumps({"sent": traffic.sent, "failed": traffic.failed, "failures": failures})
        )
        os.replace(directory / "partial", directory / "traffic.json")
        wait_until(lambda: not (directory / "traffic.json").exists(), LIFETIME, "the destroy step")


def report_traffic(directory: Path) -> None:
    """Stop the requests, and print their counts and the state of each node as JSON."""
    (directory / "sending").unlink(missing_ok=True)
    wait_until((directory / "traffic.json").exists, 90, "the request counts")
    cluster = Cluster.attach(directory / "lab")
    rebooted = cluster.list_rebooted_since(json.loads((directory / "boot-ids.json").read_text()))
    nodes = {
        node: {
            "cordoned": cluster.is_cordoned(node),
            "taints": cluster.list_taint_keys(node),
            "rebooted": node in rebooted,
            "apps": sorted(pod["metadata"]["labels"]["app"] for pod in cluster.list_pods(NAMESPACE, node=node)),
        }
        for node in cluster.nodes
    }
    print(json.dumps({"requests": json.loads((directory / "traffic.json").read_text()), "nodes": nodes}))


def destroy(directory: Path) -> None:
    if (directory / "lab").exists():
        Cluster.attach(directory / "lab").destroy()
    shutil.rmtree(directory, ignore_errors=True)  # This also stops the background process.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=["create", "run", "count", "destroy"])
    parser.add_argument("directory", type=Path)
    parser.add_argument("--ssh", action="store_true")
    arguments = parser.parse_args()
    directory = arguments.directory.absolute()
    if directory.exists() and not (directory / "log").exists():
        parser.error(f"{directory} is not a scenario's directory")
    if arguments.step in ("create", "run"):
        {"create": create, "run": run_lab}[arguments.step](directory, arguments.ssh)
    else:
        {"count": report_traffic, "destroy": destroy}[arguments.step](directory)


if __name__ == "__main__":
    main()
