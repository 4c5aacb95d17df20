"""The order in which a node's pods stop, and what the plan reports about the disruptions to expect."""

import yaml

from plugins.module_utils._plan.output.consent_file import render_consent_file
from plugins.module_utils._plan.output.plan_text import format_expected_disruptions, format_plan_table
from plugins.module_utils._plan.planner import plan_drain
from tests.unit.drain_script import DrainScript
from tests.unit.plan_samples import (
    DRAINED_NODE,
    HOSTNAME,
    build_pdb,
    build_policy,
    build_snapshot,
    build_workload,
    plan_node,
)
from tests.unit.test_evictions import BY_THE_PDB
from tests.unit.test_leaders import RULE, build_database, build_operator_database, build_primary_pdb

PINNED = {"nodeSelector": {HOSTNAME: DRAINED_NODE}}


def build_pinned_singleton():
    return build_workload("notes", kind="StatefulSet", pod_spec=PINNED)


def test_movable_pods_stop_first_then_the_leader_and_then_a_pinned_singleton():
    web = build_workload("web", DRAINED_NODE, "node-2", kind="StatefulSet")
    script = DrainScript(*build_pinned_singleton(), *build_database("primary", "replica"), *web, allow_downtime=True)
    for name in ("web-0", "db-0", "notes-0"):
        assert script.run(60) == [f"Evict {name}"]
        script.remove_pod(name)


def test_pinned_pod_does_not_wait_for_a_pod_that_an_operator_holds():
    objects = [*build_operator_database("engine", "engine"), build_pdb("db", 2, minAvailable=2)]
    script = DrainScript(*build_pinned_singleton(), *objects, allow_downtime=True)
    (description,) = script.advance_time()
    assert description.endswith(" db-1")
    script.complete_request(description, BY_THE_PDB)
    script.advance_time()
    assert "Evict notes-0" in script.run()


def test_check_lists_outages_failovers_and_switchovers():
    objects = [*build_database("primary", "replica"), *build_pinned_singleton()]
    objects += build_workload("wiki", "node-2", kind="StatefulSet")
    decisions = plan_drain(build_snapshot(objects), build_policy(allow_downtime=True), [[DRAINED_NODE], ["node-2"]])
    headline, _header, *rows = (" ".join(line.split()) for line in format_expected_disruptions(decisions).splitlines())
    assert headline == "expected: 2 outages, 1 failover"
    assert rows[:2] == [
        "outage shop/notes node-1 until the node is back",
        "outage shop/wiki node-2 until its replacement is Ready",
    ]
    assert rows[2].startswith("failover shop/db node-1")
    by_rule = plan_node(*build_database("primary", "replica"), switchovers=(RULE,))
    assert format_expected_disruptions(by_rule).startswith("expected: 1 switchover\n")
    by_operator = plan_node(*build_operator_database("primary", "replica"), build_primary_pdb())
    assert format_expected_disruptions(by_operator).endswith("by its operator")


def test_check_promises_no_outage_only_for_an_accepted_plan():
    assert format_expected_disruptions(plan_node(*build_workload("web"))) == "expected: no outage and no failover"
    assert format_expected_disruptions(plan_node(*build_pinned_singleton())) == ""


def test_plan_and_consent_file_report_that_allow_downtime_overrides_do_not_disrupt():
    objects = build_workload("web")
    objects[-1]["metadata"]["annotations"] = {"karpenter.sh/do-not-disrupt": "true"}
    for options, expected_text in (
        ({}, "karpenter.sh/do-not-disrupt, which allow_downtime overrides"),
        ({"allow_downtime": True}, "allow_downtime overrides its annotation karpenter.sh/do-not-disrupt"),
    ):
        decisions = plan_node(*objects, **options)
        consent_file = render_consent_file(decisions, build_policy(**options))
        assert expected_text in format_plan_table(decisions) and expected_text in consent_file
        assert bool(yaml.safe_load(consent_file)) == decisions[0].refuses
