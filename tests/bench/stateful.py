"""Reboots every node under a stateful stack, and counts what its clients notice. Each seed is one placement."""

import random
import sys
import time

from tests.lab import Cluster
from tests.lab.stateful import Etcd, Patroni, SqliteApp, deploy_stores, send_writes, wait_for_writes

from . import peers
from .drains import COLLECTION

TITLE = "4 nodes with Patroni, etcd and two SQLite apps, 5 s reboot"
HEADER = (
    *("", "seed", "result", "seconds", "primary changes", "etcd elections", "outages, movable app"),
    *("failed writes", "of postgres/etcd/movable", "failed, pinned app", "lost writes"),
)
NODE_COUNT, REBOOT_SECONDS = 4, 5
BROKEN = ", replication broken"


def _run_collection(cluster, namespace):
    runner = cluster.create_runner()
    variables = {
        "selector": "kubernetes.io/os=linux",
        "reboot": "always",
        "allow_downtime": [f"{namespace}/movable", f"{namespace}/pinned"],
        "switchovers": [{"selector": Patroni.leader_selector, "tasks": "examples/tasks/patroni-switchover.yml"}],
    }
    environment = {"PATH": f"{cluster.provider.bin}:{runner.build_environment()['PATH']}"}
    run = runner.run_maintenance("", variables, inventory=cluster.write_inventory(), env=environment, timeout=900)
    if run.rc and "is not replicating" not in run.output:
        raise RuntimeError(run.output)
    return "refuses the switchover" if run.rc else "done"


def _run_peer(cluster, _namespace):
    peers.run_core_reboot_playbook(cluster, cluster.nodes)
    return "done"


CONTENDERS = {COLLECTION: _run_collection, "kubernetes.core": _run_peer}


def _run_once(cluster, contender, seed, breaks_replication):
    cluster.reset()
    namespace, rng = cluster.create_namespace(), random.Random(seed)
    for node in cluster.nodes:
        cluster.set_reboot(node, REBOOT_SECONDS)
    postgres = Patroni(cluster, namespace, rng.sample(cluster.nodes, 2))
    stores = [
        postgres,
        Etcd(cluster, namespace, rng.sample(cluster.nodes, 3)),
        SqliteApp(cluster, namespace, "movable", rng.choice(cluster.nodes), is_pinned=False),
        SqliteApp(cluster, namespace, "pinned", rng.choice(cluster.nodes), is_pinned=True),
    ]
    deploy_stores(*stores)
    if breaks_replication:
        postgres.break_replication()
    with send_writes(*stores) as writes:
        start_time = time.monotonic()
        result = contender(cluster, namespace)
        seconds = time.monotonic() - start_time
        wait_for_writes(*stores)  # The peer's playbook ends before the last node's pods are back.
    counted = [writes[name] for name in ("postgres", "etcd", "movable")]
    return (
        result,
        f"{seconds:.1f}",
        writes["postgres"].leader_changes,
        writes["etcd"].leader_changes,
        writes["movable"].outages,
        f"{sum(counts.failed for counts in counted)} of {sum(counts.sent for counts in counted)}",
        "/".join(str(counts.failed) for counts in counted),
        writes["pinned"].failed,
        sum(counts.lost for counts in writes.values()),
    )


def measure(runs, only=None):
    """Yield one row per seed and contender, and then one per contender with the first seed and broken replication."""
    cases = [*((seed, "") for seed in range(1, runs + 1)), (1, BROKEN)]
    with Cluster.launch(NODE_COUNT) as cluster:
        for seed, suffix in cases:
            for name, contender in CONTENDERS.items():
                if not only or name + suffix in only:
                    row = (name + suffix, seed, *_run_once(cluster, contender, seed, suffix == BROKEN))
                    print(*row, sep=" | ", file=sys.stderr, flush=True)  # The table follows only after many minutes.
                    yield row
