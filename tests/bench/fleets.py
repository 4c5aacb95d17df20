"""Measures large fleets. Their Nodes have no kubelet and no pods, and their hosts share the sshd of one real node."""

import json
import random
import statistics
import time
from contextlib import contextmanager

from tests.lab import Cluster

from . import peers
from .releases import check_out_release

WINDOW_HEADER = ("seed", "floor", "graceful.k8s", "kubernetes.core", "ratio")
START_HEADER = ("", "hosts", "seconds to the first node")
NODE_COUNT, WINDOW_SIZE, MEAN_TASK_SECONDS = 30, 10, 20
FORKS = ["--forks", str(WINDOW_SIZE)]


@contextmanager
def _launch_cluster():
    with Cluster.launch(nodes=1) as cluster:
        cluster.pause("controller-manager")  # It would mark the Nodes without a kubelet NotReady.
        yield cluster


def _create_fleet(cluster, host_variables):
    """Create a Node and an inventory host for each item of `host_variables`, and return the inventory."""
    ssh_variables, boot_id = cluster.provider.get_ssh_variables("node-1"), cluster.get_boot_id("node-1")
    # Each host gets its own SSH connection, although all have one address.
    address = f"-oHostName={ssh_variables.pop('ansible_host')}"
    for name in host_variables:
        if not cluster.find("node", name):
            cluster.add_fake_node(name, status={"nodeInfo": {"bootID": boot_id}})
    group = {"hosts": host_variables, "vars": {**ssh_variables, "ansible_ssh_extra_args": address}}
    path = cluster.directory / "fleet.json"
    path.write_text(json.dumps({"nodes": group}))
    return path


def _write_task_file(cluster, command):
    path = cluster.directory / "patch.yml"
    path.write_text(json.dumps([{"ansible.builtin.raw": command}]))
    return path


def _compute_floor(durations):
    """Return the seconds that the tasks alone need in a window that takes the nodes in order."""
    end_times = [0.0] * WINDOW_SIZE
    for seconds in durations:
        end_times[end_times.index(min(end_times))] += seconds
    return max(end_times)


def measure_window(runs):
    """Yield one row per seed. The task of each host takes an exponentially distributed time."""
    command = "sleep {{ task_seconds }}"
    with _launch_cluster() as cluster:
        for seed in range(1, runs + 1):
            rng = random.Random(seed)
            durations = {f"host-{n:02}": round(rng.expovariate(1 / MEAN_TASK_SECONDS), 1) for n in range(NODE_COUNT)}
            inventory = _create_fleet(cluster, {name: {"task_seconds": value} for name, value in durations.items()})
            variables = {"tasks": _write_task_file(cluster, command), "max_unavailable": WINDOW_SIZE}
            options = {"inventory": inventory, "args": FORKS}
            run = cluster.create_runner().run_maintenance(list(durations), variables, timeout=900, **options)
            if run.rc:
                raise RuntimeError(run.output)
            start_time = time.monotonic()
            peers.run_core_patch_playbook(cluster, list(durations), command, serial=WINDOW_SIZE, **options)
            peer_seconds = time.monotonic() - start_time
            all_seconds = (_compute_floor(durations.values()), run.seconds, peer_seconds)
            yield seed, *(f"{seconds:.1f}" for seconds in all_seconds), f"{peer_seconds / run.seconds:.2f}x"


def measure_start(runs):
    """Yield the time from the start of the playbook to the first cordon, with Ansible's default of 5 forks."""
    cases = [("graceful.k8s", 300, {}), ("release 0.2", 300, check_out_release("e2909bc")), ("graceful.k8s", 1000, {})]
    with _launch_cluster() as cluster:
        for title, host_count, options in cases:
            names = [f"host-{number:04}" for number in range(host_count)]
            inventory, samples = _create_fleet(cluster, {name: {} for name in names}), []
            variables = {"tasks": _write_task_file(cluster, "sleep 60")}
            for _ in range(runs):
                run = cluster.create_runner().run_maintenance(
                    names, variables, inventory=inventory, background=True, **options
                )
                samples.append(run.wait_for(f"{names[0]} cordoned", 1800).seconds)
                run.kill_all()
                cluster.delete("lease", cluster.get_lease()["metadata"]["name"], "kube-system")
                cluster.delete("node", names[0])
                _create_fleet(cluster, {name: {} for name in names})
            yield title, host_count, f"{statistics.median(samples):.1f}"
