"""Invariants of every plan, checked against independent, naive implementations."""

import itertools
import math
from fractions import Fraction

from hypothesis import given, settings
from hypothesis import strategies as st

from plugins.module_utils._plan.decision import Pacing
from plugins.module_utils._plan.policy import Strategy
from tests.unit.plan_samples import (
    DRAINED_NODE,
    build_node,
    build_object,
    build_pdb,
    build_pod,
    build_requests_spec,
    build_volume_spec,
    build_workload,
    make_unready,
    plan_node,
)

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=400)
amounts = st.integers(0, 3) | st.sampled_from(["0%", "1%", "25%", "50%", "99%", "100%"])
rolling = st.fixed_dictionaries({"maxSurge": amounts, "maxUnavailable": amounts})
strategies = st.just({"type": "Recreate"}) | rolling.map(lambda limits: {"rollingUpdate": limits})
placements = st.lists(st.sampled_from([DRAINED_NODE, "node-2"]), max_size=3).map(lambda others: [DRAINED_NODE, *others])
limits = st.dictionaries(st.sampled_from(["minAvailable", "maxUnavailable"]), amounts, min_size=1, max_size=1)
policies = st.fixed_dictionaries(
    {
        "strategy": st.sampled_from([Strategy.AUTO, Strategy.RESTART, Strategy.HANDOFF]),
        "workload_strategies": st.dictionaries(st.just("shop/web"), st.sampled_from(Strategy)),
        "allow_downtime": st.sampled_from([(), ("*/*",)]),
    }
)


def resolve_amount(amount, total, rounding):
    return amount if isinstance(amount, int) else rounding(Fraction(int(amount[:-1]) * total, 100))


def compute_required_pods(limit, replicas):
    ((key, amount),) = limit.items()
    number = resolve_amount(amount, replicas, math.ceil)
    return number if key == "minAvailable" else max(replicas - number, 0)


def build_web_app(on, strategy, limit, paused=False, pod_spec=None):
    objects = build_workload("web", *on, spec={"strategy": strategy, "paused": paused}, pod_spec=pod_spec)
    return objects + (
        [build_pdb("web", len(on), max(len(on) - compute_required_pods(limit, len(on)), 0), **limit)] if limit else []
    )


@seeded
@given(placements, strategies, st.none() | limits, st.booleans(), policies)
def test_method_is_chosen_only_where_it_is_safe_and_can_finish(on, strategy, limit, paused, policy):
    update, choice = strategy.get("rollingUpdate"), policy["workload_strategies"].get("shop/web")
    surges = update is not None and resolve_amount(update["maxSurge"], len(on), math.ceil) > 0
    for decision in plan_node(*build_web_app(on, strategy, limit, paused), **policy):
        if decision.verdict == "restart":
            assert (len(on), paused, surges) == (1, False, True)
            assert resolve_amount(update["maxUnavailable"], 1, math.floor) == 0
        elif decision.verdict == "handoff":
            assert surges or choice is Strategy.HANDOFF
            assert not limit or len(on) + 1 > compute_required_pods(limit, len(on))
        elif decision.refuses:
            assert decision.to_row()["remedy"].startswith(("kubectl ", "-e node_maintenance_"))
        else:
            assert not limit or len(on) > compute_required_pods(limit, len(on))
            assert decision.outage == (len(on) == 1)
            assert decision.pacing is not Pacing.NONE or policy["allow_downtime"] or choice is Strategy.EVICT


@seeded
@given(
    st.sampled_from(["Deployment", "StatefulSet", "ReplicaSet", "Job"]),
    st.sampled_from([{"emptyDir": {}}, {"ephemeral": {}}, {"hostPath": {"path": "/data"}}]),
    placements,
    st.booleans(),
    policies,
)
def test_data_loss_is_allowed_only_by_its_option(kind, source, on, ready, policy):
    objects = build_workload("web", *on, kind=kind, pod_spec=build_volume_spec(source))
    objects = [obj if ready or obj["kind"] != "Pod" else make_unready(obj) for obj in objects]
    assert {decision.verdict for decision in plan_node(*objects, force=True, **policy)} == {"blocked"}


@seeded
@given(st.sampled_from(["Deployment", "StatefulSet"]), placements, strategies, st.booleans(), st.booleans())
def test_defaults_never_plan_an_outage(kind, on, strategy, alone, tied):
    objects = build_workload("web", *on, kind=kind, spec={"strategy": strategy})
    objects += [build_node(DRAINED_NODE), build_node("node-2", unschedulable=alone)]
    objects += [build_object("Service", "web", {"selector": objects[-3]["metadata"]["labels"]})] if tied else []
    for decision in plan_node(*objects):
        assert decision.refuses or not decision.outage
        if not decision.refuses and set(on) == {DRAINED_NODE}:
            assert not alone
            assert (decision.surges and not tied) or (len(on) > 1 and decision.pacing is not Pacing.NONE)


sizes = st.tuples(st.integers(0, 6), st.integers(0, 6))


@seeded
@given(st.lists(sizes, min_size=1, max_size=3), st.lists(st.tuples(sizes, st.booleans()), min_size=1, max_size=5))
def test_never_fits_is_reported_only_when_no_packing_exists(rooms, asks):
    objects = [build_node(DRAINED_NODE)]
    for index, (cpu, memory) in enumerate(rooms):
        objects.append(build_node(f"other-{index}", str(cpu), {"first": str(index == 0)}))
        objects.append(build_pod(f"filler-{index}", f"other-{index}", build_requests_spec(memory=f"{64 - memory}Gi")))
    for index, ((cpu, memory), is_constrained) in enumerate(asks):
        spec = {
            **build_requests_spec(cpu=str(cpu), memory=f"{memory}Gi"),
            "nodeSelector": {"first": "True"} if is_constrained else {},
        }
        objects += build_workload(f"web-{index}", pod_spec=spec)

    def can_pack(expected):
        return any(
            all(
                sum(
                    size[axis]
                    for (size, _is_constrained), node_index in zip(expected, assignments, strict=True)
                    if node_index == index
                )
                <= capacity[axis]
                for index, capacity in enumerate(rooms)
                for axis in (0, 1)
            )
            for assignments in itertools.product(
                *(range(1 if is_constrained else len(rooms)) for _size, is_constrained in expected)
            )
        )

    surging = []
    for request, decision in zip(asks, plan_node(*objects), strict=True):
        if decision.surges:
            assert can_pack([request])
            surging.append(request)
        else:
            assert not can_pack([*surging, request])
