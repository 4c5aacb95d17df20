"""The cycle's pure core, driven through kills, reruns, and nodes that fail, join and are deleted.

The driver makes the calls that the role's steps make, in their order. FakeCluster tracks the nodes independently.
"""

import random
from dataclasses import replace

import pytest

from plugins.module_utils._clock import format_timestamp
from plugins.module_utils._cycle import guards, resuming, schedule
from plugins.module_utils._cycle.stages import (
    STILL_TO_DRAIN,
    Baseline,
    Guard,
    Stage,
    advance_stage,
    get_unfinished_progress,
)
from plugins.module_utils._state import node_patches
from plugins.module_utils._state.records import RECORD_ANNOTATION, encode_record
from tests.lab.api import merge_recursively
from tests.unit.plan_samples import build_node, build_pod

JOB, DAY = "tasks patch.yml, reboot always", 86400
CONTROL_PLANE_LABEL = "node-role.kubernetes.io/control-plane"


class WaitTimeout(Exception):
    """A wait has timed out."""


class Killed(Exception):
    pass


class FakeCluster:
    """The machines, their Node objects and the Lease. Between any two writes, anything may happen to them."""

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.now, self.lease, self.is_fault_free = 1_800_000_000, None, False
        self.limit, self.nodes = rng.randint(1, 3), {}
        self.powered_off, self.broken_etcd, self.reboots, self.finished = set(), set(), {}, set()
        for number in range(rng.choice([0, 1, 3])):
            self.add_node(f"plane-{number}", {CONTROL_PLANE_LABEL: ""})
        for number in range(rng.randint(1, 6)):
            self.add_node(f"worker-{number}", {"topology.kubernetes.io/zone": rng.choice("ab")})
        self.targets = list(self.nodes)

    def add_node(self, name, labels):
        machine = build_node(name, labels=labels)
        machine["metadata"]["creationTimestamp"] = format_timestamp(self.now)
        self.nodes[name] = merge_recursively(
            machine, {"status": {"nodeInfo": {"bootID": "0"}}, "derived": {"we_set_cordon": True}}
        )

    def is_control_plane(self, name):
        return CONTROL_PLANE_LABEL in self.nodes[name]["metadata"]["labels"]

    def set_power(self, name, *, on):
        (self.powered_off.discard if on else self.powered_off.add)(name)
        status = {"conditions": [{"type": "Ready", "status": str(on)}], "nodeInfo": {"bootID": self.get_boot_id(name)}}
        self.nodes[name] = merge_recursively(self.nodes[name], {"status": status})

    def get_boot_id(self, name):
        return str(self.reboots.get(name, 0))

    def list_pods(self, name):
        static = build_pod(f"etcd-{name}", name, annotations={"kubernetes.io/config.mirror": "x"})
        return [static] if self.is_control_plane(name) and name not in self.broken_etcd else []

    def get_control_plane_failures(self):
        return {name: ["etcd"] for name in self.broken_etcd}

    def advance_time(self):
        rng, self.now = self.rng, self.now + 10
        for name in [name for name in sorted(self.powered_off) if self.is_fault_free or rng.random() < 0.5]:
            self.set_power(name, on=True)
        self.broken_etcd = {name for name in sorted(self.broken_etcd) if not self.is_fault_free and rng.random() < 0.9}
        if self.is_fault_free:
            return
        name, draw = rng.choice(list(self.nodes)), rng.random()
        if draw < 0.04:
            self.set_power(name, on=False)
        elif draw < 0.06:
            self.add_node(f"new-{self.now}", {})
            self.set_power(f"new-{self.now}", on=False)
        elif draw < 0.07 and len(self.nodes) > 1 and not self.is_control_plane(name) and not self.is_unavailable(name):
            if not get_unfinished_progress(self.nodes[name]).is_in_progress:
                del self.nodes[name]
        elif draw < 0.13:
            raise Killed

    def is_unavailable(self, name):
        return name in self.powered_off or bool(self.nodes[name]["spec"].get("unschedulable"))

    def set_node_state(self, name, **state):
        self.nodes[name] = merge_recursively(self.nodes[name], node_patches.set_state(**state)(self.nodes[name]) or {})

    def drain_node(self, name):
        assert name not in self.finished, "a completed node is drained again"
        was_unavailable = self.is_unavailable(name)
        self.set_node_state(name, cordon=True, drained=True)
        assert was_unavailable or sum(map(self.is_unavailable, self.nodes)) <= self.limit, "the node budget is exceeded"

    def reboot(self, name):
        assert self.nodes[name]["spec"]["unschedulable"]
        if self.is_control_plane(name) and name not in self.powered_off:
            others = [other for other in self.nodes if other != name and self.is_control_plane(other)]
            assert not {*self.powered_off, *self.broken_etcd} & set(others), "two control-plane nodes are down"
            self.broken_etcd |= {name} if not self.is_fault_free and self.rng.random() < 0.3 else set()
        self.reboots[name] = self.reboots.get(name, 0) + 1
        self.nodes[name] = merge_recursively(
            self.nodes[name], {"status": {"conditions": [{"type": "Ready", "status": "False"}]}}
        )
        self.powered_off.add(name)


class Run:
    """One run of the role over the nodes that it is given."""

    def __init__(self, fake_cluster, number, targets):
        self.fake_cluster, self.id = fake_cluster, f"playbook-{number}.1"
        self.pending, self.completed = [name for name in targets if name in fake_cluster.nodes], set()

    def get_progress(self, name):
        return get_unfinished_progress(self.fake_cluster.nodes[name])

    def get_history(self):
        return resuming.load_history(self.fake_cluster.lease, self.fake_cluster.nodes)

    def save(self, history):
        self.fake_cluster.lease = {
            "kind": "Lease",
            "metadata": {"name": "lock", "annotations": {RECORD_ANNOTATION: encode_record(history.record)}},
        }

    def advance(self, name, stage, guard=None, state=None, **changes):
        origin = {"run": self.id, "job": JOB, "at": format_timestamp(self.fake_cluster.now)}
        progress = advance_stage(self.get_progress(name), stage, guard, **origin, **changes)
        self.fake_cluster.set_node_state(name, progress=progress.to_record(), **(state or {}))

    def wait(self, check):
        for _ in range(8):
            if not check():
                return
            self.fake_cluster.advance_time()
        raise WaitTimeout

    def execute(self):
        fake_cluster, history = self.fake_cluster, self.get_history()
        resumption = resuming.plan_resume(history, self.pending, [JOB], fake_cluster.now, 30 * DAY)
        assert not resumption.starting_over
        self.completed, self.pending = set(resumption.done), [n for n in self.pending if n not in resumption.done]
        for name in resumption.continued:
            fake_cluster.set_node_state(name, progress=replace(self.get_progress(name), run=self.id).to_record())
        self.save(resuming.register_run(history, resumption, self.pending, self.id, format_timestamp(fake_cluster.now)))
        try:
            while self.drop_deleted_nodes():
                self.run_batch(
                    schedule.build_batches(
                        fake_cluster.nodes,
                        self.pending,
                        fake_cluster.limit,
                        control_plane_failures=fake_cluster.get_control_plane_failures(),
                    )[0]
                )
        except WaitTimeout:
            pass
        self.save(resuming.record_run_end(self.get_history(), self.id, self.completed, ""))
        return not self.pending

    def drop_deleted_nodes(self):
        self.pending = [name for name in self.pending if name in self.fake_cluster.nodes]
        return self.pending

    def run_batch(self, batch):
        fake_cluster, admitted = self.fake_cluster, []

        def check_admission():
            present = [name for name in batch if name in fake_cluster.nodes]
            draining_nodes = [name for name in present if self.get_progress(name).stage in STILL_TO_DRAIN]
            allowed, wait_reason = guards.select_drainable_nodes(
                fake_cluster.nodes, draining_nodes, fake_cluster.limit, fake_cluster.get_control_plane_failures()
            )
            admitted[:] = [name for name in present if name in allowed or name not in draining_nodes]
            return "" if admitted else wait_reason

        self.wait(check_admission)
        draining_nodes = [name for name in admitted if self.get_progress(name).stage in STILL_TO_DRAIN]
        tolerated = len({*filter(fake_cluster.is_unavailable, fake_cluster.nodes), *draining_nodes})
        for name in draining_nodes:
            baseline = Baseline(static_pods=[f"shop/etcd-{name}"] if fake_cluster.list_pods(name) else [])
            earlier = self.get_progress(name).baseline or baseline
            self.advance(name, Stage.DRAINING, Guard.MAY_DRAIN, baseline=earlier.merge(baseline), tolerated=tolerated)
            fake_cluster.drain_node(name)
        for name in admitted:
            self.patch_node(name)
        for name in admitted:
            self.restore_node(name)

    def patch_node(self, name):
        fake_cluster = self.fake_cluster

        def check_shutdown():
            return guards.check_shutdown_allowed(
                name,
                fake_cluster.nodes,
                self.get_progress(name),
                fake_cluster.limit,
                fake_cluster.get_control_plane_failures(),
            )

        fake_cluster.advance_time()
        if self.get_progress(name).stage is Stage.DRAINING:
            self.wait(check_shutdown)
            self.advance(name, Stage.PATCHING, Guard.MAY_WORK, boot_id=fake_cluster.get_boot_id(name))
            fake_cluster.advance_time()
        progress = self.get_progress(name)
        if progress.stage in (Stage.PATCHING, Stage.REBOOTING) and progress.boot_id == fake_cluster.get_boot_id(name):
            self.wait(check_shutdown)
            self.advance(name, Stage.REBOOTING, Guard.MAY_REBOOT, boot_id=fake_cluster.get_boot_id(name))
            if not fake_cluster.is_fault_free and fake_cluster.rng.random() < 0.05:
                raise Killed
            fake_cluster.reboot(name)

    def restore_node(self, name):
        fake_cluster = self.fake_cluster
        if self.get_progress(name).stage is Stage.REBOOTING:
            expects_etcd = bool(self.get_progress(name).baseline.static_pods)
            self.wait(
                lambda: guards.check_node_ready(
                    fake_cluster.nodes[name],
                    self.get_progress(name),
                    fake_cluster.list_pods(name),
                    [],
                    None,
                    fake_cluster.now,
                )
            )
            assert name not in fake_cluster.powered_off and not (expects_etcd and name in fake_cluster.broken_etcd)
            self.advance(name, Stage.RESTORED, Guard.NODE_READY, node_patches.IN_SERVICE)
        fake_cluster.advance_time()
        self.advance(name, Stage.DONE, Guard.WORKLOADS_RECOVERED)
        fake_cluster.finished.add(name)
        self.pending.remove(name)
        self.completed.add(name)


@pytest.mark.parametrize("seeds", [range(start, start + 50) for start in range(0, 400, 50)], ids=str)
def test_every_node_is_rebooted_once_and_no_invariant_is_violated(seeds):
    for seed in seeds:
        fake_cluster = FakeCluster(seed)
        for number in range(12):
            fake_cluster.is_fault_free = number >= 10
            fake_cluster.rng.shuffle(fake_cluster.targets)
            try:
                if Run(fake_cluster, number, fake_cluster.targets).execute():
                    break
            except Killed:
                continue
        else:
            pytest.fail(f"seed {seed}: the cycle did not end even once the cluster was calm")
        remaining_nodes = [name for name in fake_cluster.targets if name in fake_cluster.nodes]
        assert {name: fake_cluster.reboots.get(name) for name in remaining_nodes} == dict.fromkeys(
            remaining_nodes, 1
        ), seed
        assert not [name for name in remaining_nodes if fake_cluster.nodes[name]["spec"].get("unschedulable")], seed
        assert resuming.load_history(fake_cluster.lease, fake_cluster.nodes).cycles == [], seed


def build_stable_cluster():
    fake_cluster = FakeCluster(0)
    fake_cluster.nodes, fake_cluster.is_fault_free, fake_cluster.limit = {}, True, 1
    for name in "abcd":
        fake_cluster.add_node(name, {})
    return fake_cluster


def run_and_stop_after(fake_cluster, number, targets, done):
    run = Run(fake_cluster, number, targets)
    run_batch = run.run_batch

    def run_batch_or_stop(batch):
        if len(run.completed) == done:
            raise WaitTimeout
        run_batch(batch)

    run.run_batch = run_batch_or_stop
    assert not run.execute()


def test_progress_survives_other_targets_and_another_cycle_and_ends_with_its_own():
    fake_cluster = build_stable_cluster()
    run_and_stop_after(fake_cluster, 1, "ab", done=1)
    assert Run(fake_cluster, 2, "d").execute()
    assert Run(fake_cluster, 3, "abc").execute()
    assert fake_cluster.reboots == dict.fromkeys("abcd", 1)
    fake_cluster.finished.clear()
    assert Run(fake_cluster, 4, "ab").execute()
    assert fake_cluster.reboots == {"a": 2, "b": 2, "c": 1, "d": 1}


@pytest.mark.parametrize(
    ("job", "elapsed_seconds", "expected_text"), [(JOB, 2 * DAY, "resume_within"), ("other", 0, "another job")]
)
def test_restarted_cycle_reports_the_reason(job, elapsed_seconds, expected_text):
    fake_cluster = build_stable_cluster()
    run_and_stop_after(fake_cluster, 1, "ab", done=1)
    resumption = resuming.plan_resume(
        resuming.load_history(fake_cluster.lease, fake_cluster.nodes),
        "ab",
        [job],
        fake_cluster.now + elapsed_seconds,
        DAY,
    )
    ((reason, nodes),) = resumption.starting_over.items()
    assert (expected_text in reason, nodes, resumption.done) == (True, ["a"], [])
