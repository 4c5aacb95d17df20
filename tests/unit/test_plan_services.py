"""The plan's predictions for capacity, Services and preempted pods."""

import pytest

from plugins.module_utils._cluster.trim import trim_object
from plugins.module_utils._plan.decision import Pacing
from plugins.module_utils._plan.delays import compute_deregistration_seconds, compute_settle_seconds
from plugins.module_utils._plan.planner import plan_drain
from plugins.module_utils._plan.policy import Policy
from tests.unit.plan_samples import (
    DRAINED_NODE,
    HOSTNAME,
    PROBED,
    build_node,
    build_pdb,
    build_pod,
    build_requests_spec,
    build_service,
    build_snapshot,
    build_workload,
    plan_node,
    plan_verdicts,
)

SEVEN_OF_EIGHT = (*[DRAINED_NODE] * 7, "node-2")


def plan_methods(*objects, **options):
    return {(decision.verdict.value, decision.pacing) for decision in plan_node(*objects, **options)}


def join_warnings(*objects, **options):
    return " ".join(warning for decision in plan_node(*objects, **options) for warning in decision.warnings)


def test_deployment_gets_surge_pods_only_if_its_rollout_requires_more_than_remain():
    assert plan_methods(*build_workload("web", *SEVEN_OF_EIGHT)) == {("handoff", Pacing.ROLLOUT)}
    assert plan_methods(*build_workload("web", DRAINED_NODE, DRAINED_NODE, *["node-2"] * 6)) == {
        ("evict", Pacing.STEPWISE)
    }
    assert plan_methods(*build_workload("web", *SEVEN_OF_EIGHT), keep_capacity=False) == {("evict", Pacing.KEEP_ONE)}


@pytest.mark.parametrize(
    ("options", "expected_text"),
    [
        ({"pod_spec": {"nodeSelector": {"pool": "none"}}}, "no other node can run it"),
        ({"pod_spec": {"tolerations": [{"operator": "Exists"}]}}, "allow a surge pod on this node"),
    ],
)
def test_without_capacity_for_a_surge_pod_the_plan_evicts_and_reports_it(options, expected_text):
    objects = build_workload("web", *SEVEN_OF_EIGHT, **options)
    assert set(plan_verdicts(*objects)) == {"evict"}
    assert "fewer Ready pods than its maxUnavailable requires" in join_warnings(
        *objects
    ) and expected_text in join_warnings(*objects)


def test_stateful_set_is_evicted_in_steps_unless_its_pdb_limits_evictions():
    objects = build_workload("db", DRAINED_NODE, DRAINED_NODE, "node-2", kind="StatefulSet")
    assert plan_methods(*objects) == {("evict", Pacing.STEPWISE)}
    assert plan_methods(*objects, build_pdb("db", 3, 2, maxUnavailable=2)) == {("evict", Pacing.KEEP_ONE)}


@pytest.mark.parametrize(
    ("hook", "seconds"),
    [
        (None, 5),
        ({"sleep": {"seconds": 2}}, 3),
        ({"exec": {"command": ["sleep", "15"]}}, 0),
        ({"exec": {"command": ["/bin/sh", "-c", "sleep 4; nginx -s quit"]}}, 1),
        ({"exec": {"command": ["/bin/sh", "-c", "nginx -s quit; sleep 30"]}}, 5),
        ({"httpGet": {"path": "/quit"}}, 5),
    ],
)
def test_only_a_hook_that_sleeps_first_shortens_the_delay(hook, seconds):
    hooked = trim_object(
        build_pod(
            "web", DRAINED_NODE, {"containers": [{**PROBED, "lifecycle": {"preStop": hook}}]}, labels={"app": "web"}
        )
    )
    assert compute_deregistration_seconds(build_snapshot([build_service("web")]), Policy(), hooked) == seconds


@pytest.mark.parametrize(
    "spec", [{"internalTrafficPolicy": "Local"}, {"externalTrafficPolicy": "Local"}, {"publishNotReadyAddresses": True}]
)
def test_pod_is_not_deregistered_if_that_drops_requests_or_has_no_effect(spec):
    served = trim_object(build_pod("web", DRAINED_NODE, labels={"app": "web"}))
    assert compute_deregistration_seconds(build_snapshot([build_service("web", **spec)]), Policy(), served) == 0


def test_restart_that_could_not_hold_its_old_pod_becomes_a_handoff():
    applied = [{"manager": "helm", "operation": "Apply", "fieldsV1": {"f:spec": {"f:minReadySeconds": {}}}}]
    for options in ({"managedFields": applied}, {"spec": {"progressDeadlineSeconds": 20}}):
        assert plan_verdicts(*build_workload("web", **options)) == ["restart"]
        assert plan_verdicts(*build_workload("web", **options), build_service("web")) == ["handoff"]


def test_risk_that_only_the_user_can_fix_is_a_warning():
    cloud = build_service("web")
    cloud["metadata"]["annotations"] = {"service.beta.kubernetes.io/aws-load-balancer-nlb-target-type": "ip"}
    gated = {"readinessGates": [{"conditionType": "target-health"}]}
    assert "readiness gate" in join_warnings(*build_workload("web"), cloud)
    assert "readiness gate" not in join_warnings(*build_workload("web", pod_spec=gated), cloud)
    assert "Ready before it listens" in join_warnings(
        *build_workload("web", pod_spec=build_requests_spec()), build_service("web")
    )


def build_full_cluster(*filler):
    urgent = {**build_requests_spec(cpu="1"), "priority": 10}
    return [build_node(DRAINED_NODE), build_node("node-2", "1"), *build_workload("urgent", pod_spec=urgent), *filler]


def test_only_pod_that_a_replacement_would_preempt_needs_consent():
    objects = build_full_cluster(*build_workload("preemptible", "node-2", pod_spec=build_requests_spec(cpu="1")))
    _own, preempted_pod = plan_node(*objects)
    assert (preempted_pod.workload.full_name, preempted_pod.verdict, preempted_pod.refuses) == (
        "shop/preemptible",
        "downtime",
        True,
    )
    assert "the replacement of shop/urgent fits only by preempting" in preempted_pod.reason
    assert not any(decision.refuses for decision in plan_node(*objects, allow_downtime=("shop/preemptible",)))


def test_preempting_a_replicated_pod_is_a_warning_and_a_placeholder_is_ignored():
    pair = build_workload("preemptible", "node-2", "node-3", pod_spec=build_requests_spec(cpu="1"))
    assert "preempting" in join_warnings(*build_full_cluster(build_node("node-3", "1"), *pair))
    assert not any(decision.refuses for decision in plan_node(*build_full_cluster(build_node("node-3", "1"), *pair)))
    placeholder = build_workload("placeholder", "node-2", pod_spec={**build_requests_spec(cpu="1"), "priority": -1})
    assert plan_verdicts(*build_full_cluster(*placeholder)) == ["restart"]


def test_pod_on_a_node_with_a_stale_heartbeat_does_not_count():
    snapshot = build_snapshot(build_workload("db", DRAINED_NODE, "node-2", kind="StatefulSet"))
    snapshot.stale_heartbeat_nodes = {"node-2"}
    (decision,) = plan_drain(snapshot, Policy(), [[DRAINED_NODE]])
    assert decision.refuses and "a node with a current heartbeat" in decision.reason


def test_service_whose_only_backend_is_a_daemon_set_pod_needs_consent_to_the_reboot():
    objects = [*build_workload("ingress", kind="DaemonSet"), build_service("ingress")]
    assert plan_verdicts(*objects) == ["skip"]
    (decision,) = plan_node(*objects, may_reboot=True)
    assert decision.refuses and "Service shop/ingress has no other ready endpoint" in decision.reason
    assert plan_verdicts(
        *build_workload("ingress", DRAINED_NODE, "node-2", kind="DaemonSet"), objects[-1], may_reboot=True
    ) == ["skip"]


def test_hard_spread_by_hostname_is_predicted():
    spread = {"maxSkew": 1, "topologyKey": HOSTNAME, "whenUnsatisfiable": "DoNotSchedule"}
    for constraint, is_warned in ((spread, True), ({**spread, "nodeTaintsPolicy": "Honor"}, False)):
        objects = build_workload(
            "web", DRAINED_NODE, "node-2", "node-3", pod_spec={"topologySpreadConstraints": [constraint]}
        )
        assert ("nodeTaintsPolicy" in join_warnings(*objects)) is is_warned


APP = {"name": "app", "ports": [{"name": "http", "containerPort": 8080}]}
PROXY = {"name": "istio-proxy", "readinessProbe": {"httpGet": {"port": 15021}}}
AWS_GATE = {"readinessGates": [{"conditionType": "target-health.elbv2.k8s.aws/k8s-shop-web"}]}
GKE_GATE = {"readinessGates": [{"conditionType": "cloud.google.com/load-balancer-neg-ready"}]}


@pytest.mark.parametrize(
    ("pod_spec", "target_port", "expected_seconds"),
    [
        ({"containers": [APP, PROXY]}, 8080, 10),
        ({"containers": [APP, PROXY]}, "http", 10),
        ({"containers": [PROXY, {"name": "app"}]}, 8080, 10),
        ({"containers": [PROBED, {**APP, "name": "frontend"}]}, 8080, 10),
        ({"containers": [{"name": "logs"}, {**APP, **PROBED}]}, "http", 0),
        ({"containers": [PROBED, {"name": "logs"}]}, 8080, 0),
        ({"containers": [APP, {"name": "health", "readinessProbe": {"tcpSocket": {"port": 8080}}}]}, 8080, 0),
        (
            {"containers": [{"name": "worker"}], "initContainers": [{**APP, **PROBED, "restartPolicy": "Always"}]},
            8080,
            0,
        ),
        ({"containers": [APP], **AWS_GATE}, 8080, 0),
        ({"containers": [APP], **GKE_GATE}, 8080, 0),
        ({"containers": [APP], "readinessGates": [{"conditionType": "example.org/other"}]}, 8080, 10),
    ],
)
def test_settle_time_applies_where_nothing_checks_the_target_port(pod_spec, target_port, expected_seconds):
    objects = [
        build_service("web", ports=[{"port": 80, "targetPort": target_port}]),
        *build_workload("web", pod_spec=pod_spec),
    ]
    assert compute_settle_seconds(build_snapshot(objects), Policy(), trim_object(objects[-1])) == expected_seconds
    assert ("Ready before it listens" in join_warnings(*objects)) is bool(expected_seconds)


@pytest.mark.parametrize(
    ("pod_spec", "setting"),
    [
        ({"hostNetwork": True}, "hostNetwork"),
        ({"containers": [{**PROBED, "ports": [{"containerPort": 8080, "hostPort": 80}]}]}, "hostPort 80"),
    ],
)
def test_plan_reports_a_host_address_change(pod_spec, setting):
    assert f"it uses {setting}, so its address changes" in join_warnings(*build_workload("proxy", pod_spec=pod_spec))
    assert join_warnings(*build_workload("proxy", kind="DaemonSet", pod_spec=pod_spec)) == ""


def build_sleeping_spec(seconds, **spec):
    containers = [{**PROBED, "lifecycle": {"preStop": {"sleep": {"seconds": seconds}}}}]
    return {"containers": containers, "terminationGracePeriodSeconds": 60, **spec}


def test_plan_names_the_delay_and_the_sleep_for_a_headless_service():
    headless = build_service("web", clusterIP="None")
    assert "deregistration_delay=35s would cover" in join_warnings(*build_workload("web"), headless)
    with_delay = join_warnings(*build_workload("web"), headless, deregistration_delay=40)
    assert "deregistration_delay=40s covers all but" in with_delay and "preStop sleep of 35 s" in with_delay
    assert join_warnings(*build_workload("web", pod_spec=build_sleeping_spec(35)), headless) == ""
    assert (
        join_warnings(*build_workload("web"), build_service("web", clusterIP="None", publishNotReadyAddresses=True))
        == ""
    )


@pytest.mark.parametrize("gate", [AWS_GATE, GKE_GATE])
def test_plan_names_the_sleep_for_a_balancer_on_pod_ips(gate):
    objects = [*build_workload("web", pod_spec=build_sleeping_spec(30, **gate)), build_service("web")]
    assert "preStop sleep of 60 s" in join_warnings(*objects, load_balancer_delay=60)
    assert join_warnings(*objects) == ""


@pytest.mark.parametrize(
    ("image", "is_affected"),
    [
        ("cilium/cilium:v1.17.18", True),
        ("registry.example:5000/cilium/cilium:v1.18.4@sha256:0123", True),
        ("cilium/cilium:v1.16.8-gke.3", True),
        ("cilium/cilium:v1.18.5", False),
        ("cilium/cilium:v1.18.10", False),
        ("cilium/cilium@sha256:0123", False),
    ],
)
def test_pod_is_not_marked_unready_where_cilium_would_reset_its_connections(image, is_affected):
    agent = build_workload(
        "cilium", kind="DaemonSet", pod_spec={"containers": [{"name": "cilium-agent", "image": image}]}
    )
    objects = [*agent, *build_workload("web")]
    web_pod, snapshot = trim_object(objects[-1]), build_snapshot([*objects, build_service("web")])
    assert compute_deregistration_seconds(snapshot, Policy(), web_pod) == (0 if is_affected else 5)
    assert ("Cilium before 1.18.5" in join_warnings(*objects, build_service("web"))) is is_affected
    headless_snapshot = build_snapshot([*objects, build_service("web", clusterIP="None")])
    assert compute_deregistration_seconds(headless_snapshot, Policy(), web_pod) == 5
