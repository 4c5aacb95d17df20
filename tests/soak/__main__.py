"""`make soak`: seeded rounds of a random workload mix, a fault and a phase, each checked against the invariants."""

import argparse
import random
import sys
import traceback
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from queue import Empty, SimpleQueue

from tests.lab import App, Cluster

from . import faults
from .faults import NODE
from .trial import STRATEGIES, build_target_app, run_trial

BACKGROUND_APPS = [
    App("min-available", on=NODE, server="python", pdb={"minAvailable": 1}),
    App("handoff", on=NODE, spec={"minReadySeconds": 1}, strategy={"maxSurge": 1, "maxUnavailable": 1}),
    App("no-disruptions", on=[NODE, "node-2"], replicas=2, pdb={"maxUnavailable": 0}),
    App("max-unavailable", on=NODE, replicas=2, pdb={"maxUnavailable": 1}),
    App("store", on=NODE, replicas=2, kind="StatefulSet", server="python"),
    App("agent", kind="DaemonSet", service=False),
    App("unmovable", on=NODE, ready_on=[NODE]),
]
PAIR = App(
    "pair", on=[NODE, "node-2"], replicas=2, kind="StatefulSet"
)  # In every round, so that there is an eviction phase.


def choose_trial(seed, number):
    """Choose the apps, fault and phase of round `number`. Faults are round-robin; the rest is random."""
    rng = random.Random(f"{seed}/{number}")
    fault = list(faults.FAULTS.values())[number % len(faults.FAULTS)]
    phases = [*faults.PHASES, *["start"] * (fault is faults.power_off_target_node)]
    background_apps = rng.sample(BACKGROUND_APPS[:-1], rng.randint(0, 2)) + BACKGROUND_APPS[-1:] * (rng.random() < 0.1)
    web = build_target_app(rng.choice(list(STRATEGIES)), pdb=rng.choice([None, {"minAvailable": 1}]))
    return [web, PAIR, *background_apps], fault, rng.choice(phases)


def run_worker(seed, rounds, timeout):
    status_counts = Counter()
    with Cluster.launch() as cluster:
        while True:
            try:
                number = rounds.get_nowait()
            except Empty:
                return status_counts
            apps, fault, phase = choose_trial(seed, number)
            title = f"round {number}: {fault.__name__} at {phase}, {' '.join(app.name for app in apps)}"
            ansible = cluster.create_runner()
            try:
                outcome = run_trial(cluster, cluster.create_namespace(), ansible, apps, fault, phase, timeout)
                status, problems = outcome.status, outcome.problems
                status_counts["fault not injected"] += not outcome.was_injected
                summary = f"{status}, {outcome.failed_requests} failed requests"
            except Exception:
                status = summary = "error"
                problems = [traceback.format_exc()]
            status_counts["FAILED" if problems else status] += 1
            details = "".join(f"\n  FAILED: {problem}" for problem in problems)
            output = "".join(f"\n{run.output}" for run in ansible.runs) if problems else ""
            print(f"{title}: {summary}{details}{output}", flush=True)
            ansible.close()
            cluster.reset()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--only", type=int, nargs="+", help="repeat just these rounds")
    parser.add_argument("--labs", type=int, default=3, help="number of parallel clusters")
    parser.add_argument("--timeout", type=int, default=30, help="rollout_timeout and drain_timeout, in seconds")
    options = parser.parse_args()
    rounds = SimpleQueue()
    for number in options.only or range(options.rounds):
        rounds.put(number)
    with ThreadPoolExecutor(options.labs) as pool:
        labs = [pool.submit(run_worker, options.seed, rounds, options.timeout) for _ in range(options.labs)]
        status_counts = sum((lab.result() for lab in labs), Counter())
    print(", ".join(f"{number} {status}" for status, number in status_counts.most_common()))
    sys.exit(bool(status_counts["FAILED"]))


if __name__ == "__main__":
    main()
