"""Which pods are leaders, and their verdicts."""

import pytest

from plugins.module_utils._cluster import leaders
from plugins.module_utils._cluster.leaders import SwitchoverRule
from plugins.module_utils._plan.output.plan_text import format_refusal
from plugins.module_utils._selectors import parse_selector
from tests.unit.plan_samples import (
    build_object,
    build_owner_references,
    build_pdb,
    build_pod,
    build_policy,
    build_service,
    build_snapshot,
    build_volume_spec,
    build_workload,
    make_unready,
    plan_node,
    plan_verdicts,
)

PRIMARY = {"app": "db", "role": "primary"}
RULE = SwitchoverRule(parse_selector("switchovers", "role=primary"), "shop", "switchover.yml")


def add_labels(pod, labels):
    pod["metadata"]["labels"] = {**pod["metadata"]["labels"], **labels}


def build_database(*values, key="role"):
    """Return a StatefulSet, a pod for each of `values` on node-1, node-2 and so on, and a Service for each value."""
    controller, *pods = build_workload("db", *(f"node-{index + 1}" for index in range(len(values))), kind="StatefulSet")
    for pod, value in zip(pods, values, strict=True):
        add_labels(pod, {key: value})
    services = [build_service("db", f"db-{value}", {"app": "db", key: value}) for value in dict.fromkeys(values)]
    return [controller, *pods, *services]


def build_operator_database(*roles):
    """Return pods that a custom resource owns directly, with a Service for each role and for each instance."""
    owners = build_owner_references(build_object("Database", "db", {}))
    objects = [build_service("db", f"db-{role}", {"app": "db", "role": role}) for role in dict.fromkeys(roles)]
    for number, role in enumerate(roles, 1):
        name, labels = f"db-{number}", {"app": "db", "role": role, "instance": f"db-{number}", "id": str(number)}
        spec = build_volume_spec({"persistentVolumeClaim": {"claimName": name}})
        objects += [
            build_pod(name, f"node-{number}", spec, labels=labels, ownerReferences=owners),
            build_service("db", name, {"instance": name}),
            build_service("db", f"id-{number}", {"id": str(number)}),
        ]
    return objects


def build_primary_pdb():
    return build_pdb("db", 1, minAvailable=1, selector={"matchLabels": PRIMARY})


@pytest.mark.parametrize(
    ("key", "leader_value", "follower_value"),
    [
        ("role", "primary", "replica"),
        ("spilo-role", "master", "replica"),
        ("role", "standby_leader", "standby"),
        ("role", "main", "hotStandby"),
        ("vault-active", "true", "false"),
        ("example.org/is-standby", "false", "true"),
    ],
)
def test_of_two_pods_with_a_service_each_only_the_leader_is_refused(key, leader_value, follower_value):
    (leader,) = plan_node(*build_database(leader_value, follower_value, key=key))
    assert (leader.verdict, leader.refuses, leader.fails_over) == ("downtime", True, True)
    (follower,) = plan_node(*build_database(follower_value, leader_value, key=key))
    assert (follower.verdict, follower.is_leader) == ("evict", False)


def test_refusal_offers_the_rule_before_the_consent():
    refusal = format_refusal(plan_node(*build_database("primary", "replica")), build_policy())
    rule = '{"namespace": "shop", "selector": "app=db,role=primary", "tasks": "FILE"} to node_maintenance_switchovers'
    assert "Service shop/db-primary selects only this pod" in refusal
    assert refusal.index(rule) < refusal.index("-e node_maintenance_allow_downtime=shop/db")


@pytest.mark.parametrize("options", [{"allow_downtime": ("shop/db",)}, {"exclude_namespaces": ("shop",)}])
def test_consent_allows_the_failover_and_keeps_the_pacing(options):
    (decision,) = plan_node(*build_database("primary", "replica"), **options)
    assert (decision.refuses, decision.outage, decision.fails_over, decision.switchover) == (False, True, True, None)
    assert decision.pacing.name == "STEPWISE"


@pytest.mark.parametrize("pdbs", [[], [build_primary_pdb()], [build_pdb("db", 2, 1, maxUnavailable=1)]])
def test_rule_covers_the_leader_even_with_consent(pdbs):
    for options in ({}, {"allow_downtime": True}):
        (decision,) = plan_node(*build_database("primary", "replica"), *pdbs, switchovers=(RULE,), **options)
        assert (decision.verdict, decision.outage, decision.switchover) == ("evict", False, RULE)
        assert decision.warnings == ()


def test_rule_lifts_only_the_pdb_that_selects_the_role():
    objects = build_database("primary", "replica")
    (refused,) = plan_node(*objects, build_primary_pdb())
    assert refused.verdict == "blocked" and "switchovers" in refused.blockers[0].remediation
    assert plan_verdicts(*objects, build_pdb("db", 2, maxUnavailable=0), switchovers=(RULE,)) == ["blocked"]


def test_rule_decides_which_pod_leads_and_applies_only_in_its_namespace():
    assert plan_verdicts(*build_database("beta", "primary")) == ["downtime"]
    assert plan_verdicts(*build_database("beta", "primary"), switchovers=(RULE,)) == ["evict"]
    without_services = build_database("primary", "replica")[:3]
    assert plan_node(*without_services, switchovers=(RULE,))[0].switchover == RULE
    assert not plan_node(*without_services, switchovers=(SwitchoverRule(RULE.selector, "other"),))[0].is_leader


def test_rule_without_a_ready_candidate_does_not_cover_the_leader():
    objects = build_database("primary", "replica")
    make_unready(objects[2])
    (decision,) = plan_node(*objects, switchovers=(RULE,))
    assert (decision.refuses, decision.switchover) == (True, None)


def test_candidates_are_the_ready_siblings_on_live_nodes():
    objects = build_database("primary", "replica", "replica", "replica")
    make_unready(objects[2])
    snapshot = build_snapshot(objects)
    snapshot.stale_heartbeat_nodes = {"node-3"}
    leader = snapshot.get("Pod", "shop", "db-0")
    leadership = leaders.find_leadership(snapshot, leader)
    assert leadership.labels == {"role": "primary"}
    assert [service["metadata"]["name"] for service in leadership.services] == ["db-primary"]
    assert [pod["metadata"]["name"] for pod in leaders.list_candidates(snapshot, leader)] == ["db-3"]


@pytest.mark.parametrize(
    ("key", "values"),
    [
        ("statefulset.kubernetes.io/pod-name", ("db-0", "db-1")),
        ("apps.kubernetes.io/pod-index", ("0", "1")),
        ("controller-revision-hash", ("db-5d8f", "db-77c9")),
        ("node", ("node-1", "node-2")),
        ("role", ("primary", "primary")),
    ],
)
def test_per_pod_services_and_shared_roles_make_no_leader(key, values):
    assert plan_verdicts(*build_database(*values, key=key)) == ["evict"]


def test_label_that_overrides_the_template_is_a_role():
    objects = build_database("primary", "replica")
    objects[0]["spec"]["template"]["metadata"] = {"labels": {"app": "db", "role": "replica"}}
    assert plan_verdicts(*objects) == ["downtime"]


def test_leader_behind_a_selectorless_service_is_recognised():
    objects, service = build_database("primary", "replica")[:3], build_object("Service", "db", {"type": "ClusterIP"})
    assert plan_verdicts(*objects) == ["evict"]
    (decision,) = plan_node(*objects, service)
    assert decision.refuses and '"selector": "app=db,role=primary"' in decision.blockers[0].remediation
    assert plan_verdicts(*build_database("replica", "primary")[:3], service) == ["evict"]


def test_operator_covers_its_leader_only_while_its_pdb_holds_the_pod():
    objects = build_operator_database("primary", "replica")
    (decision,) = plan_node(*objects, build_primary_pdb())
    assert (decision.verdict, decision.refuses, decision.is_leader) == ("wait", False, True)
    assert plan_verdicts(*objects) == ["downtime"]
    assert plan_verdicts(*objects, build_primary_pdb(), disable_eviction=True) == ["downtime"]
    assert plan_verdicts(*build_operator_database("replica", "primary"), build_primary_pdb()) == ["evict"]


def test_blue_and_green_deployments_have_no_leader():
    claim = build_volume_spec({"persistentVolumeClaim": {"claimName": "shared"}}, readOnly=True)
    objects = [*build_workload("blue", pod_spec=claim), *build_workload("green", "node-2", pod_spec=claim)]
    (decision,) = plan_node(*objects, build_service("blue", "web"))
    assert not (decision.is_leader or decision.refuses)
