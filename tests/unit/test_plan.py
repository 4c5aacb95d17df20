"""The planner's rules, where a real cluster would be slow to set up or cannot have the situation."""

import shlex
import sys

import pytest

from plugins.module_utils._cluster.pod_status import find_pod_problem
from plugins.module_utils._cluster.snapshot import UNHEALTHY_POLICY, ReadRequest
from plugins.module_utils._plan.output import plan_text
from plugins.module_utils._plan.planner import plan_drain
from plugins.module_utils._plan.policy import Policy, Strategy
from plugins.module_utils._plan.scheduling.pod_resources import compute_pod_resources
from tests.unit.plan_samples import (
    DRAINED_NODE,
    HOSTNAME,
    REQUIRED,
    build_node,
    build_object,
    build_owner_references,
    build_pdb,
    build_pod,
    build_requests_spec,
    build_snapshot,
    build_volume_spec,
    build_workload,
    make_unready,
    plan_node,
    plan_verdicts,
)

CLAIM = {"persistentVolumeClaim": {"claimName": "data"}}
CSI = {"csi": {"driver": "disk"}}
CRASHED = {"lastState": {"terminated": {"exitCode": 1}}, "restartCount": 5}
RECREATE = {"strategy": {"type": "Recreate"}}


def build_claim(modes, source):
    return [
        build_object("PersistentVolumeClaim", "data", {"accessModes": modes, "volumeName": "volume"}),
        build_object("PersistentVolume", "volume", {"accessModes": modes, **source}),
    ]


@pytest.mark.parametrize(
    ("modes", "source", "read_only", "verdict"),
    [
        (["ReadWriteOnce"], CSI, True, "downtime"),
        (["ReadWriteOnce"], {"nfs": {}}, True, "restart"),
        (["ReadWriteOnce"], {"nfs": {}}, False, "downtime"),
        (["ReadWriteMany"], CSI, False, "restart"),
        (["ReadOnlyMany"], CSI, False, "restart"),
        (["ReadWriteOnce", "ReadOnlyMany"], CSI, True, "restart"),
        (["ReadWriteOnce", "ReadOnlyMany"], CSI, False, "downtime"),
        (["ReadWriteOncePod"], {"nfs": {}}, True, "downtime"),
        (["ReadWriteMany"], {"hostPath": {"path": "/data"}}, False, "blocked"),
    ],
)
def test_verdicts_for_volume_claims(modes, source, read_only, verdict):
    assert plan_verdicts(
        *build_workload("db", pod_spec=build_volume_spec(CLAIM, readOnly=read_only)), *build_claim(modes, source)
    ) == [verdict]


def test_driver_without_attachment_allows_an_explicit_handoff():
    objects = [*build_workload("db", pod_spec=build_volume_spec(CLAIM)), *build_claim(["ReadWriteOnce"], CSI)]
    chosen = {"workload_strategies": {"shop/db": Strategy.HANDOFF}}
    assert plan_verdicts(*objects, **chosen) == ["downtime"]
    assert plan_verdicts(*objects, build_object("CSIDriver", "disk", {"attachRequired": False}), **chosen) == [
        "handoff"
    ]


@pytest.mark.parametrize(
    ("source", "spec", "verdict"),
    [
        ({"iscsi": {"lun": 0}}, {}, "downtime"),
        ({"rbd": {"readOnly": True}}, {}, "restart"),
        ({"nfs": {"path": "/"}}, {}, "restart"),
        ({"nfs": {"path": "/"}}, {"paused": True}, "downtime"),
        ({"hostPath": {"path": "/run/socket", "type": "Socket"}}, {}, "restart"),
        ({"ephemeral": {}}, {}, "blocked"),
        ({"secret": {"secretName": "key"}}, {"paused": True}, "handoff"),
    ],
)
def test_verdicts_for_inline_volumes(source, spec, verdict):
    assert plan_verdicts(*build_workload("db", spec=spec, pod_spec=build_volume_spec(source))) == [verdict]


def test_everything_that_needs_consent_is_named_at_once():
    spec = build_volume_spec({"hostPath": {"path": "/data"}})
    spec["volumes"].append({"name": "store", "emptyDir": {}})
    spec["containers"][0]["volumeMounts"].append({"name": "store", "mountPath": "/store"})
    (decision,) = plan_node(build_pod("bare", DRAINED_NODE, spec, annotations={"karpenter.sh/do-not-disrupt": "true"}))
    options = ["allow_downtime", "force", "delete_emptydir_data", "abandon_hostpath_data"]
    assert shlex.split(decision.to_row()["remedy"])[1::2] == [f"node_maintenance_{name}=shop/bare" for name in options]


@pytest.mark.parametrize("strategy", list(Strategy))
def test_no_strategy_is_consent_to_do_not_disrupt(strategy):
    objects = build_workload("web")
    objects[-1]["metadata"]["annotations"] = {"karpenter.sh/do-not-disrupt": "true"}
    assert plan_verdicts(*objects, workload_strategies={"*/*": strategy}) == ["blocked"]


def test_remediation_keeps_the_existing_option_values():
    (stateful,) = plan_node(*build_workload("db", kind="StatefulSet"), allow_downtime=("dev/*",))
    (listed,) = plan_node(*build_workload("db", spec=RECREATE), workload_strategies={"shop/*": Strategy.AUTO})
    assert shlex.split(stateful.to_row()["remedy"]) == ["-e", "node_maintenance_allow_downtime=dev/*,shop/db"]
    assert (
        shlex.split(listed.to_row()["remedy"])[1] == "node_maintenance_workload_strategies=shop/*=auto,shop/db=handoff"
    )


def test_run_wide_strategy():
    writer = [*build_workload("b-writer", pod_spec=build_volume_spec(CLAIM)), *build_claim(["ReadWriteMany"], CSI)]
    owned = build_workload("e-owned", ownerReferences=build_owner_references(build_object("Database", "db", {})))
    objects = [
        *build_workload("a"),
        *writer,
        *build_workload("c", spec=RECREATE),
        *build_workload("d", spec={"paused": True}),
        *owned,
    ]
    assert plan_verdicts(*objects, strategy=Strategy.HANDOFF) == [
        "handoff",
        "restart",
        "downtime",
        "handoff",
        "handoff",
    ]
    assert plan_verdicts(*objects, strategy=Strategy.RESTART) == [
        "restart",
        "restart",
        "downtime",
        "downtime",
        "restart",
    ]


def test_pattern_precedence_follows_specificity():
    policy = Policy(
        workload_strategies={"shop/we*b*": Strategy.EVICT, "shop/web": Strategy.HANDOFF, "*/*": Strategy.AUTO}
    )
    strategies = [policy.get_strategy(name) for name in ("shop/web", "shop/web2", "shop/db")]
    assert strategies == [Strategy.HANDOFF, Strategy.EVICT, Strategy.AUTO]


def test_ready_pods_count_and_not_replicas():
    *objects, sibling = build_workload("web", DRAINED_NODE, "node-2")
    nodes_with_one_down = [build_node(DRAINED_NODE), {**build_node("node-2"), "status": {}}, build_node("node-3")]
    assert plan_verdicts(*objects, sibling, keep_capacity=False) == ["evict"]
    assert plan_verdicts(*objects, sibling, *nodes_with_one_down, keep_capacity=False) == ["handoff"]
    assert plan_verdicts(*objects, make_unready(sibling), keep_capacity=False) == ["handoff"]


def test_only_stateless_pod_in_a_role_gets_a_warning():
    objects = build_workload("db", DRAINED_NODE, "node-2", kind="ReplicaSet")
    objects[1]["metadata"]["labels"] = {"app": "db", "role": "primary"}
    selectors = {"any": {"app": "db"}, "primary": {"app": "db", "role": "primary"}}
    (decision,) = plan_node(
        *objects, *(build_object("Service", name, {"selector": strategies}) for name, strategies in selectors.items())
    )
    (warning,) = decision.warnings
    assert warning.startswith("every ready endpoint of Service shop/primary is being drained")


def test_workload_scaled_to_zero_is_waited_for():
    assert plan_verdicts(*build_workload("web", spec={"replicas": 0})) == ["wait"]


def test_stalled_rollout_is_never_restarted():
    objects = build_workload("web")
    stalled = {"type": "Progressing", "reason": "ProgressDeadlineExceeded"}
    objects[0]["status"].update(replicas=2, conditions=[stalled])
    assert plan_verdicts(*objects) == ["blocked"]
    assert plan_verdicts(*objects, allow_downtime=("*/*",)) == ["handoff"]


def test_terminating_namespace_is_waited_for_even_with_finished_pods():
    finished = {**build_pod("done", DRAINED_NODE), "status": {"phase": "Succeeded"}}
    namespace = build_object("Namespace", "shop", {}, deletionTimestamp="2020-01-01T00:00:00Z")
    assert plan_verdicts(finished, *build_workload("web"), namespace) == ["wait", "wait"]


@pytest.mark.parametrize(
    ("spec", "pods", "verdict"),
    [
        ({"backoffLimit": 1}, 1, "evict"),
        ({"backoffLimit": 1}, 2, "wait"),
        ({"backoffLimit": 2**31 - 1, "backoffLimitPerIndex": 0}, 1, "wait"),
        (
            {
                "backoffLimit": 0,
                "podFailurePolicy": {
                    "rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]
                },
            },
            1,
            "evict",
        ),
    ],
)
def test_job_is_evicted_only_if_it_tolerates_eviction(spec, pods, verdict):
    assert (
        plan_verdicts(*build_workload("batch", *[DRAINED_NODE] * pods, kind="Job", spec={**spec, "replicas": None}))
        == [verdict] * pods
    )


def test_pdb_waits_for_a_pod_that_is_not_created_yet():
    *objects, _missing = build_workload("db", DRAINED_NODE, "node-2", "node-3", kind="StatefulSet")
    assert plan_verdicts(*objects, build_pdb("db", 2, minAvailable=2)) == ["wait"]


def test_pdb_over_bare_pods_is_fixed_with_a_count():
    bare = build_pod("bare", DRAINED_NODE, labels={"app": "bare"})
    (decision,) = plan_node(bare, build_pdb("bare", 0, healthy=1, maxUnavailable=1), force=True)
    assert decision.verdict == "blocked"
    assert '{"minAvailable":0,"maxUnavailable":null}' in decision.to_row()["remedy"]


def test_widest_of_overlapping_pdbs_is_kept():
    pdbs = [build_pdb("web", size, name=name, minAvailable=1) for name, size in (("a", 1), ("b", 9), ("c", 1))]
    assert plan_node(*build_workload("web"), *pdbs)[0].to_row()["remedy"] == "kubectl -n shop delete pdb a c"
    assert plan_verdicts(*build_workload("web"), *pdbs, disable_eviction=True) == ["restart"]


@pytest.mark.parametrize(("known", "remediation"), [(True, UNHEALTHY_POLICY), (False, "delete pod web-0")])
def test_remediation_names_no_field_that_the_cluster_lacks(known, remediation):
    *objects, broken = build_workload("web")
    snapshot = build_snapshot(
        [*objects, make_unready(broken, **CRASHED), build_pdb("web", 1, healthy=0, minAvailable=1)]
    )
    snapshot.facts[UNHEALTHY_POLICY] = known
    (decision,) = plan_drain(snapshot, Policy(), [[DRAINED_NODE]])
    assert decision.verdict == "blocked"
    assert remediation in decision.to_row()["remedy"]


def test_old_crash_is_no_crash_loop():
    running = {"running": {"startedAt": "2020-01-02T00:00:00Z"}}
    after_a_day = {"exitCode": 255, "startedAt": "2020-01-01T00:00:00Z", "finishedAt": "2020-01-02T00:00:00Z"}
    rebooted = make_unready(
        build_pod("a", DRAINED_NODE), state=running, lastState={"terminated": after_a_day}, restartCount=5
    )
    failing_probe = make_unready(build_pod("b", DRAINED_NODE), state=running, **CRASHED)
    assert "CrashLoopBackOff" in find_pod_problem(failing_probe).text
    failing_probe["status"]["conditions"] = [
        {"type": "Ready", "status": "False", "lastTransitionTime": "2020-02-01T00:00:00Z"}
    ]
    assert (find_pod_problem(rebooted), find_pod_problem(failing_probe)) == (None, None)


def test_requests_add_up_as_in_the_scheduler():
    def build_container(cpu, **more):
        return {"resources": {"requests": {"cpu": cpu, "memory": "0"}}, **more}

    inits = [build_container("1", restartPolicy="Always"), build_container("3")]
    spec = {
        "initContainers": inits,
        "containers": [build_container("500m"), build_container("1")],
        "overhead": {"cpu": "100m"},
    }
    assert compute_pod_resources(build_pod("a", DRAINED_NODE, spec)) == {"cpu": 4100, "pods": 1000}


def test_capacity_that_preemption_would_free_counts():
    full = [
        build_node(DRAINED_NODE),
        build_node("node-2", "1"),
        build_pod("filler", "node-2", build_requests_spec(cpu="1")),
    ]
    urgent = {**build_requests_spec(cpu="1"), "priority": 10}
    assert plan_verdicts(*full, *build_workload("web", pod_spec=build_requests_spec(cpu="1"))) == ["downtime"]
    assert plan_verdicts(*full, *build_workload("web", pod_spec=urgent))[0] == "restart"
    assert plan_verdicts(*full, *build_workload("web", pod_spec={**urgent, "preemptionPolicy": "Never"})) == [
        "downtime"
    ]


def test_autoscaler_cannot_help_a_pod_that_names_its_host():
    assert plan_verdicts(
        *build_workload("web", pod_spec={"nodeSelector": {"pool": "new"}}), cluster_autoscaler=True
    ) == ["restart"]
    for pinned in ({"nodeSelector": {HOSTNAME: DRAINED_NODE}}, {"nodeName": DRAINED_NODE}):
        assert plan_verdicts(*build_workload("web", pod_spec=pinned), cluster_autoscaler=True) == ["downtime"]


def test_pod_affinity_restricts_nodes_only_if_its_target_does_not_move():
    term = {"topologyKey": "zone", "labelSelector": {"matchLabels": {"app": "db"}}}
    web = build_workload("web", pod_spec={"affinity": {"podAffinity": {REQUIRED: [term]}}})
    nodes = [build_node(DRAINED_NODE, labels={"zone": "a"}), build_node("node-2", labels={"zone": "b"})]
    closed = build_node("node-3", labels={"zone": "a"}, unschedulable=True)
    assert plan_verdicts(*web, *nodes, closed, *build_workload("db", "node-3")) == ["downtime"]
    assert plan_verdicts(*web, *nodes, closed, *build_workload("db", DRAINED_NODE)) == ["restart", "restart"]


def test_node_with_unread_pods_gets_a_read_request_and_is_not_excluded():
    snapshot = build_snapshot(build_workload("web", pod_spec=build_requests_spec(cpu="1")))
    snapshot.completed_reads.remove(ReadRequest("Pod"))
    assert plan_drain(snapshot, Policy(), [[DRAINED_NODE]])[0].verdict == "restart"
    assert ReadRequest("Pod", node="node-2") in snapshot.pending_reads


def test_refusal_names_each_workload_once():
    pinned = {"nodeSelector": {HOSTNAME: DRAINED_NODE}}
    text = plan_text.format_refusal(
        plan_node(
            *build_workload("a", DRAINED_NODE, DRAINED_NODE, pod_spec=pinned), *build_workload("b", spec=RECREATE)
        ),
        Policy(),
    )
    assert [line.split()[1] for line in text.splitlines() if line.startswith("- ")] == ["shop/a", "shop/b"]
    assert text.endswith("-e node_maintenance_allow_downtime=shop/a,shop/b")


def build_fleet(size):
    """Full nodes first, a workload on every node, and singletons with pod anti-affinity to themselves."""
    names = [f"node-{number}" for number in range(size)]
    objects = [build_node(name, "1" if number < size * 0.8 else "64") for number, name in enumerate(names)]
    objects += [*build_workload("wide", *names * 3), build_pdb("wide", size * 3, minAvailable="100%")]
    for name in names:
        term = {"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": {"app": name}}}
        spec = {**build_requests_spec(cpu="1"), "affinity": {"podAntiAffinity": {REQUIRED: [term]}}}
        objects += build_workload(name, name, pod_spec=spec)
    return build_snapshot(objects), names


@pytest.mark.parametrize("together", [False, True], ids=["one node per batch", "half the nodes in one batch"])
def test_planning_cost_is_linear_in_cluster_size(together):
    def count_calls(size):
        snapshot, names = build_fleet(size)
        call_count = 0

        def count(*_event):
            nonlocal call_count
            call_count += 1

        sys.setprofile(count)
        try:
            plan_drain(snapshot, Policy(), [names[: size // 2]] if together else [[name] for name in names])
        finally:
            sys.setprofile(None)
        return call_count

    assert count_calls(200) < count_calls(50) * 4 * 1.3
