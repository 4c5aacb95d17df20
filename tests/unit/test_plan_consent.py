"""What needs consent, how it is given, and the file that gives it all at once."""

import shlex

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from plugins.module_utils._inputs import parse_workload_patterns
from plugins.module_utils._plan.output import plan_text
from plugins.module_utils._plan.output.consent_file import render_consent_file
from plugins.module_utils._plan.planner import plan_drain
from plugins.module_utils._plan.policy import Policy
from plugins.module_utils._selectors import parse_selector
from tests.unit.plan_samples import (
    DRAINED_NODE,
    build_node,
    build_object,
    build_owner_references,
    build_pdb,
    build_pod,
    build_policy,
    build_requests_spec,
    build_snapshot,
    build_volume_spec,
    build_workload,
    plan_node,
    plan_verdicts,
)

EMPTY_DIR = {"emptyDir": {}}
RECREATE = {"strategy": {"type": "Recreate"}}
SAFE = "cluster-autoscaler.kubernetes.io/safe-to-evict"
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)


def with_annotations(objects, annotations):
    objects[-1]["metadata"]["annotations"] = annotations
    return objects


@pytest.mark.parametrize(
    "path", ["/tmp", "/tmp/", "/var/tmp/x", "/run/app", "/var/run", "/var/cache/nginx", "/a/.cache"]
)
def test_volume_at_a_temporary_directory_is_scratch_and_the_plan_says_why(path):
    (decision,) = plan_node(*build_workload("web", pod_spec=build_volume_spec(EMPTY_DIR, mountPath=path)))
    assert decision.verdict == "restart"
    assert f"scratch volumes: data (at {path.rstrip('/')})" in decision.reason


@pytest.mark.parametrize("path", ["/data", "/var/lib/grafana", "/tmpdata", "/tmp/../data", "/var", "/", "/srv/tmp"])
def test_volume_outside_temporary_directories_is_data(path):
    assert plan_verdicts(*build_workload("web", pod_spec=build_volume_spec(EMPTY_DIR, mountPath=path))) == ["blocked"]


def test_one_mount_outside_the_temporary_directories_makes_it_data():
    spec = build_volume_spec(EMPTY_DIR, mountPath="/tmp")
    spec["initContainers"] = [{**build_volume_spec(EMPTY_DIR)["containers"][0], "name": "other"}]
    assert plan_verdicts(*build_workload("web", pod_spec=spec)) == ["restart"]
    spec["initContainers"][0]["restartPolicy"] = "Always"
    assert plan_verdicts(*build_workload("web", pod_spec=spec)) == ["blocked"]


def test_other_scratch_volume_types():
    injected = build_workload("web")
    injected[-1]["spec"].update(build_volume_spec(EMPTY_DIR))
    kinds = {
        "in memory": build_workload("web", pod_spec=build_volume_spec({"emptyDir": {"medium": "Memory"}})),
        "mounted read-only": build_workload("web", pod_spec=build_volume_spec(EMPTY_DIR, readOnly=True)),
        "mounted by no running container": build_workload("web", pod_spec={"volumes": [{"name": "data", **EMPTY_DIR}]}),
        "injected into the pod": injected,
        "declared safe to evict": with_annotations(
            build_workload("web", pod_spec=build_volume_spec(EMPTY_DIR)), {SAFE: "true"}
        ),
    }
    for reason, objects in kinds.items():
        (decision,) = plan_node(*objects)
        assert (decision.verdict, reason in decision.reason) == ("restart", True)


@pytest.mark.parametrize(("listed", "verdict"), [("logs, data", "restart"), ("logs", "blocked")])
def test_safe_to_evict_may_list_volumes(listed, verdict):
    objects = with_annotations(
        build_workload("web", pod_spec=build_volume_spec(EMPTY_DIR)), {f"{SAFE}-local-volumes": listed}
    )
    assert plan_verdicts(*objects) == [verdict]


def test_volume_just_removed_from_a_stateful_set_is_not_treated_as_injected():
    objects = build_workload("db", DRAINED_NODE, "node-2", kind="StatefulSet")
    objects[0]["status"]["updateRevision"] = "new"
    objects[1]["spec"].update(build_volume_spec(EMPTY_DIR))
    objects[1]["metadata"]["labels"] = {"app": "db", "controller-revision-hash": "old"}
    assert plan_verdicts(*objects) == ["blocked"]


def test_consent_is_by_workload_or_by_its_owners_annotation():
    data, annotations = build_volume_spec(EMPTY_DIR), {"graceful-drain/delete-emptydir-data": "true"}
    objects = [
        *build_workload("a", pod_spec=data),
        *build_workload("b", pod_spec=data),
        *build_workload("c", pod_spec=data, annotations=annotations),
    ]
    assert plan_verdicts(*objects, delete_emptydir_data=("shop/a",)) == ["restart", "blocked", "restart"]
    assert plan_verdicts(
        *build_workload("d", pod_spec=build_volume_spec({"hostPath": {"path": "/d"}}), annotations=annotations)
    ) == ["blocked"]


def test_rollout_is_one_workload_under_its_own_name():
    owner = build_owner_references(build_object("Rollout", "app", {}))
    canary = build_workload("app-new", kind="ReplicaSet", ownerReferences=owner)
    stable = build_workload("app-old", "node-2", "node-3", kind="ReplicaSet", ownerReferences=owner)
    (decision,) = plan_node(*canary, *stable)
    assert (decision.workload.full_name, decision.workload.kind, decision.verdict) == ("shop/app", "Rollout", "evict")
    assert not plan_node(*canary, allow_downtime=("shop/app",))[0].refuses
    assert plan_node(*canary, allow_downtime=("shop/app-new",))[0].refuses


def test_data_and_an_outage_are_named_together():
    (decision,) = plan_node(*build_workload("web", spec=RECREATE, pod_spec=build_volume_spec(EMPTY_DIR)))
    assert [blocker["consents"] for blocker in decision.to_row()["faults"]] == [
        ["delete_emptydir_data"],
        ["allow_downtime"],
    ]


def build_operator_pod(name="engine", kind="Database", **spec):
    return build_pod(
        name,
        DRAINED_NODE,
        spec,
        labels={"app": name},
        ownerReferences=build_owner_references(build_object(kind, name, {})),
    )


def test_pdb_over_an_operators_pod_is_waited_for_and_no_patch_is_offered():
    objects = [build_operator_pod(), build_pdb("engine", 1, minAvailable=1)]
    (refused,), (allowed,) = plan_node(*objects), plan_node(*objects, allow_downtime=True)
    assert "patch" not in plan_text.format_refusal([refused], Policy()) + allowed.to_row()["remedy"]
    assert (refused.refuses, allowed.refuses) == (True, False)
    assert "unless Database engine relaxes its PDB" in allowed.warnings[-1]


def test_pods_are_skipped_or_waited_for_by_label():
    chosen, runner = (parse_selector("", "app=engine"),), build_operator_pod(kind="Runner", restartPolicy="Never")
    assert plan_node(runner)[0].to_row()["remedy"] == "-e node_maintenance_wait_for_pods=app=engine"
    assert plan_verdicts(runner, wait_for_pods=chosen) == ["wait"]
    assert plan_verdicts(build_operator_pod(), skip_pods=chosen) == ["skip"]
    (rebooted,) = plan_node(build_operator_pod(), skip_pods=chosen, may_reboot=True)
    assert rebooted.warnings == ("it is down while the node reboots, with no other Ready pod",)


def test_pod_that_tolerates_every_taint_is_detected():
    (decision,) = plan_node(
        *build_workload("typha", DRAINED_NODE, "node-2", pod_spec={"tolerations": [{"operator": "Exists"}]})
    )
    assert any(warning.endswith("-e node_maintenance_skip_pods=app=typha") for warning in decision.warnings)


IGNORE = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}
FAIL = {"action": "FailJob", "onExitCodes": {"operator": "NotIn", "values": [0]}}


@pytest.mark.parametrize(
    ("rules", "limit", "options", "verdict"),
    [
        ([FAIL], 6, {}, "wait"),
        ([FAIL, IGNORE], 6, {}, "wait"),
        ([IGNORE, FAIL], 6, {}, "evict"),
        ([IGNORE], 0, {"disable_eviction": True}, "wait"),
    ],
)
def test_first_rule_of_a_pod_failure_policy_decides(rules, limit, options, verdict):
    spec = {"replicas": None, "backoffLimit": limit, "podFailurePolicy": {"rules": rules}}
    assert plan_verdicts(*build_workload("batch", kind="Job", spec=spec), **options) == [verdict]


@pytest.mark.parametrize(
    ("value", "verdict"), [("true", "blocked"), ("2h", "blocked"), ("30m", "restart"), ("x", "restart")]
)
def test_do_not_disrupt_may_be_a_duration(value, verdict):
    objects = with_annotations(build_workload("web"), {"karpenter.sh/do-not-disrupt": value})
    objects[-1]["status"]["startTime"] = "1970-01-01T00:00:00Z"
    snapshot = build_snapshot(objects)
    snapshot.now = 3600
    assert plan_drain(snapshot, Policy(), [[DRAINED_NODE]])[0].verdict == verdict


def test_resource_that_no_node_lists_is_left_to_its_extender():
    assert plan_verdicts(*build_workload("model", pod_spec=build_requests_spec(**{"example.org/gpumem": "1"}))) == [
        "restart"
    ]


def parse_consents(text):
    options = {name.removeprefix("node_maintenance_"): value for name, value in yaml.safe_load(text).items()}
    return {name: parse_workload_patterns(name, value) for name, value in options.items()}


shapes = st.fixed_dictionaries(
    {
        "kind": st.sampled_from(["Deployment", "StatefulSet", "ReplicaSet"]),
        "spec": st.sampled_from([{}, RECREATE, {"paused": True}]),
        "pod_spec": st.sampled_from(
            [None, build_volume_spec(EMPTY_DIR), build_volume_spec({"hostPath": {"path": "/d"}})]
        ),
    }
)
limits = st.sampled_from([None, {"minAvailable": 1}, {"maxUnavailable": 0}, {"minAvailable": 5}])


@seeded
@given(st.lists(st.tuples(shapes, st.integers(1, 2), limits), min_size=1, max_size=4), st.booleans())
def test_consent_file_is_sufficient_and_minimal(apps, is_only_node):
    objects = [
        build_node(DRAINED_NODE),
        build_pod("bare", DRAINED_NODE),
        *([] if is_only_node else [build_node("node-2")]),
    ]
    for number, (shape, replicas, limit) in enumerate(apps):
        objects += build_workload(f"app-{number}", *[DRAINED_NODE] * replicas, **shape)
        objects += [build_pdb(f"app-{number}", replicas, **limit)] if limit else []

    consents = parse_consents(render_consent_file(plan_node(*objects), Policy()))

    assert not any(decision.refuses for decision in plan_node(*objects, **consents))
    for name, patterns in consents.items():
        for pattern in patterns:
            reduced_consents = {**consents, name: tuple(other for other in patterns if other != pattern)}
            assert any(decision.refuses for decision in plan_node(*objects, **reduced_consents)), (name, pattern)


def test_consent_file_keeps_earlier_consents_and_names_uncovered_blockers():
    objects = [
        *build_workload("db", kind="StatefulSet"),
        *build_workload("odd", annotations={"graceful-drain/strategy": "x"}),
    ]
    text = render_consent_file(plan_node(*objects, allow_downtime=("dev/*",)), build_policy(allow_downtime=("dev/*",)))
    assert parse_consents(text) == {"allow_downtime": ("dev/*", "shop/db")}
    assert "No consent covers these" in text and "# - shop/odd: " in text


@seeded
@given(st.sampled_from(["db{{7*7}}", "{% raw %}", "a\nb: c", "\x1b[2J", "*", "x,y", "$(id)'"]) | st.text(min_size=1))
def test_owners_name_stays_text_and_consents_for_that_owner_alone(name):
    custom_pod = build_pod(
        "odd", DRAINED_NODE, ownerReferences=build_owner_references(build_object("Database", name, {}))
    )
    objects = [
        custom_pod,
        build_pod(
            "other", DRAINED_NODE, ownerReferences=build_owner_references(build_object("Database", "other-owner", {}))
        ),
    ]
    decision = plan_node(*objects)[0]

    pasted = shlex.split(decision.to_row()["remedy"])[1].partition("=")[2]

    assert not set(pasted) & set("{}\n\x1b*$' ")
    for consents in (
        {"allow_downtime": parse_workload_patterns("", pasted)},
        parse_consents(render_consent_file([decision], Policy())),
    ):
        assert [row.refuses for row in plan_node(*objects, **consents)] == [False, True]
    assert "\x1b" not in plan_text.format_refusal([decision], Policy())
    assert len(plan_text.format_refusal([decision], Policy()).splitlines()) == 2


def test_many_workloads_share_each_fix():
    objects = [
        obj for number in range(20) for obj in build_workload(f"app-{number}", pod_spec=build_volume_spec(EMPTY_DIR))
    ]
    text = plan_text.format_refusal(plan_node(*objects), Policy())
    assert (len(text.splitlines()), text.count("node_maintenance_delete_emptydir_data")) == (21, 1)
