"""Real drains under load: this collection compared with other tools, on one cluster.

Unless a title says otherwise, each app is nginx that takes 3 s to start and has a preStop sleep of 5 s.
"""

import random
import statistics
import time
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial

from tests.lab import App, Cluster, wait_until

from . import peers
from .releases import check_out_release

COLLECTION = "graceful.k8s"
FIVE_NODES = [f"node-{number}" for number in range(1, 6)]


@dataclass(frozen=True)
class Benchmark:
    title: str
    apps: list
    contenders: dict
    nodes: tuple = ("node-1",)
    cluster_size: int = 3
    rate: int = 10
    reboot_required_nodes: tuple = ()


def run_playbook(cluster, _namespace, nodes, release=None, **variables):
    options = {"inventory": cluster.write_inventory()} if "reboot" in variables else {}
    options |= check_out_release(release) if release else {}
    run = cluster.create_runner().run_maintenance(list(nodes), variables, timeout=900, **options)
    if run.rc:
        raise RuntimeError(run.output)


def run_module(cluster, _namespace, nodes):
    if (result := cluster.create_runner().run_module("drain", {"nodes": list(nodes)}))["failed"]:
        raise RuntimeError(result["msg"])


def build_singletons(number, **options):
    return [App(f"app-{index}", on="node-1", **{"startup": 3, "pre_stop": 5, **options}) for index in range(number)]


SURGING = {
    COLLECTION: run_playbook,
    "our module": run_module,
    "floor": peers.restart_through_api,
    "kubectl script": peers.run_kubectl_script,
    "kubernetes.core": peers.run_core_playbook,
    "kubernetes.core, batched": partial(peers.run_core_playbook, batched=True),
}
EVICTING = {
    COLLECTION: run_playbook,
    "ours, keep_capacity false": partial(run_playbook, keep_capacity=False),
    "kubectl drain": peers.run_kubectl_drain,
    "k8s_drain": peers.run_core_drain,
}
FLEET = [App(f"app-{index}", on=FIVE_NODES[index % 5], startup=10, pre_stop=5) for index in range(15)]
BENCHMARKS = {
    "singletons": Benchmark("12 singletons with PDBs", build_singletons(12, pdb={"minAvailable": 1}), SURGING),
    "budget": Benchmark(
        "8 replicas, PDB maxUnavailable 1, 10 s start-up",
        [App("app", on="node-1", replicas=8, startup=10, pre_stop=5, pdb={"maxUnavailable": 1})],
        EVICTING,
    ),
    "fleet": Benchmark(
        "5 nodes of 3 singletons, 10 s start-up, 10 s reboot",
        FLEET,
        {
            COLLECTION: partial(run_playbook, reboot="always"),
            "release 0.2": partial(run_playbook, reboot="always", release="e2909bc"),
            "kubectl script": partial(peers.run_kubectl_script, reboot=True),
            "kubernetes.core": partial(peers.run_core_playbook, reboot="always"),
        },
        tuple(FIVE_NODES),
        5,
    ),
    "needed": Benchmark(
        "The same 5 nodes, of which one needs a reboot",
        FLEET,
        {
            COLLECTION: partial(run_playbook, reboot="if_required"),
            "kubernetes.core": partial(peers.run_core_playbook, reboot="if_required"),
        },
        tuple(FIVE_NODES),
        5,
        reboot_required_nodes=("node-3",),
    ),
    "hookless": Benchmark(
        "4 singletons with no preStop hook, nginx and Python, 50 requests a second",
        [App(f"app-{n}", on="node-1", startup=3, server=("nginx", "python")[n % 2]) for n in range(4)],
        {
            COLLECTION: run_playbook,
            "ours, no delay": partial(run_playbook, deregistration_delay=0),
            "kubectl script": peers.run_kubectl_script,
            "kubernetes.core": peers.run_core_playbook,
            "kubectl drain": peers.run_kubectl_drain,
        },
        rate=50,
    ),
    "one": Benchmark("1 singleton", build_singletons(1), {**SURGING, "kubectl drain": peers.run_kubectl_drain}),
    "many": Benchmark("40 singletons", build_singletons(40), SURGING),
    "many_hookless": Benchmark(
        "40 singletons with no preStop hook",
        build_singletons(40, pre_stop=0),
        {COLLECTION: run_playbook, "kubectl script": peers.run_kubectl_script},
    ),
    "pairs": Benchmark(
        "6 pairs spread over two nodes, no PDB",
        [App(f"app-{index}", on=["node-1", "node-2"], replicas=2, startup=3, pre_stop=5) for index in range(6)],
        EVICTING,
    ),
}


def _run_once(cluster, benchmark, contender):
    cluster.reset()
    namespace = cluster.create_namespace()
    for node in cluster.nodes:
        cluster.set_reboot(node, 10)
    for node in benchmark.reboot_required_nodes:
        cluster.run_ssh(node, "touch /run/reboot-required")
    cluster.deploy(namespace, *benchmark.apps)
    # Lets the controllers' rate limiters refill, and randomizes the offset from the kubelet's 10 s sync.
    time.sleep(random.uniform(3, 13))
    audit = cluster.start_audit()
    with (
        cluster.send_traffic(namespace, rate=benchmark.rate) as traffic,
        _track_ready_pods(cluster, namespace, benchmark) as min_ready,
    ):
        started = time.monotonic()
        try:
            contender(cluster, namespace, benchmark.nodes)
        except RuntimeError as error:
            return {"error": str(error).strip().splitlines()[-1].rpartition("due to: ")[2][:60]}
        seconds = time.monotonic() - started
        wait_until(
            lambda: all(
                len(cluster.list_ready_pod_nodes(namespace, app.name)) >= app.replicas for app in benchmark.apps
            )
        )
    events = cluster.list("event", namespace, fields="reason=Started")  # A gated pod is created, but never runs.
    return {
        "seconds": seconds,
        "failed": traffic.failed,
        "sent": traffic.sent,
        "requests": len(audit.list_requests("")),
        "moves": len(events) / sum(app.replicas for app in benchmark.apps) - 1,
        "min_ready": min(min_ready.values(), default=None),
    }


def _track_ready_pods(cluster, namespace, benchmark):
    """Track Ready pods only for replicated apps: polling costs CPU, and failed requests cover singletons."""
    return cluster.track_min_ready(namespace) if benchmark.apps[0].replicas > 1 else nullcontext({})


def measure(benchmark, runs, only=None):
    """Yield one row per contender. Runs are interleaved, so that load variations affect all equally."""
    contenders = {name: run for name, run in benchmark.contenders.items() if not only or name in only}
    samples = {name: [] for name in contenders}
    with Cluster.launch(benchmark.cluster_size) as cluster:
        for _ in range(runs):
            for name, contender in contenders.items():
                samples[name].append(_run_once(cluster, benchmark, contender))
    medians = {
        name: statistics.median(sample["seconds"] for sample in results)
        for name, results in samples.items()
        if all("seconds" in sample for sample in results)
    }
    for name, results in samples.items():
        if name not in medians:
            yield (
                name,
                "fails: " + next(sample["error"] for sample in results if "error" in sample),
                *[""] * 6,
            )
            continue
        times = sorted(sample["seconds"] for sample in results)
        yield (
            name,
            f"{medians[name]:.1f} ({times[0]:.1f}-{times[-1]:.1f})",
            f"{statistics.mean(times):.1f}",
            f"{medians[name] / medians[COLLECTION]:.2f}x" if COLLECTION in medians else "",
            f"{sum(sample['failed'] for sample in results)} of {sum(sample['sent'] for sample in results)}",
            f"{statistics.median(sample['requests'] for sample in results):.0f}",
            f"{statistics.median(sample['moves'] for sample in results):.2f}" if len(benchmark.nodes) > 1 else "",
            "" if results[0]["min_ready"] is None else min(sample["min_ready"] for sample in results),
        )


HEADER = ("", "seconds", "mean", "over ours", "failed requests", "API requests", "moves per pod", "min Ready")
