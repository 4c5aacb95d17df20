"""`make demo`: the same shop drained twice under load, first by kubectl and then by the playbook."""

import subprocess
import sys
from collections.abc import Callable

from .apps import App
from .binaries import get_cache_directory
from .cluster import Cluster
from .runner import CHECKOUT, PLAYBOOK
from .traffic import Traffic
from .waiting import wait_until

NAMESPACE = "shop"


def build_shop_apps(node: str) -> list[App]:
    return [
        App("storefront", on=node, startup=3),
        App("checkout", on=node, startup=4, server="python"),
        App("catalog", on=node, replicas=2, startup=2),
        App("search", on=[node, "node-3"], replicas=2, startup=2, pdb={"minAvailable": 1}),
        App("log-agent", kind="DaemonSet", service=False),
    ]


def drain_with_kubectl(cluster: Cluster, node: str) -> None:
    print(f"$ kubectl drain {node} --ignore-daemonsets", flush=True)
    print(cluster.run_kubectl("drain", node, "--ignore-daemonsets"), flush=True)


def drain_with_playbook(cluster: Cluster, node: str) -> None:
    arguments = [str(PLAYBOOK.relative_to(CHECKOUT)), "-e", f"node_maintenance_nodes={node}"]
    print("$ ansible-playbook", *arguments, flush=True)
    ansible = cluster.create_runner()
    if subprocess.call([ansible.bin / "ansible-playbook", *arguments], cwd=CHECKOUT, env=ansible.build_environment()):
        sys.exit("The playbook failed.")


def measure_drain(cluster: Cluster, node: str, drain: Callable[[Cluster, str], None]) -> Traffic:
    cluster.reset()
    apps = build_shop_apps(node)
    print(f"\nDeploying the shop on {node}, then sending 50 requests a second to each Service.", flush=True)
    cluster.deploy(NAMESPACE, *apps)
    with cluster.send_traffic(NAMESPACE, rate=50) as traffic:
        drain(cluster, node)
        # kubectl returns before the outage that it caused is over.
        wait_until(lambda: all(len(cluster.list_ready_pod_nodes(NAMESPACE, app.name)) >= app.replicas for app in apps))
    return traffic


def main() -> None:
    print(f"Starting a cluster of three nodes. Its programs are cached in {get_cache_directory()}.", flush=True)
    with Cluster.launch(ssh=False) as cluster:
        plain = measure_drain(cluster, "node-1", drain_with_kubectl)
        graceful = measure_drain(cluster, "node-2", drain_with_playbook)
    rows = [(name, plain[name], graceful[name]) for name in plain.services] + [("total", plain, graceful)]
    print(f"\n{'Failed requests':<18}{'kubectl drain':>16}{'graceful.k8s':>16}")
    for name, *columns in rows:
        print(f"{name:<18}" + "".join(f"{counts.failed} of {counts.sent}".rjust(16) for counts in columns))
    print("\nThe playbook's report is in maintenance-reports/.")
    if graceful.failed:
        sys.exit("Requests failed during the graceful drain.")


if __name__ == "__main__":
    main()
