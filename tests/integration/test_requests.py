"""Servers that stop listening at SIGTERM lose no request, however they are moved."""

import json
from datetime import datetime

import pytest
import yaml

from tests.lab import CHECKOUT, App, wait_until
from tests.lab.balancer import send_balanced_traffic
from tests.soak.invariants import is_node_drained, is_node_unchanged

RATE = 50
METHODS = {
    "restart": {"on": "node-1"},
    "handoff": {"on": "node-1", "strategy": {"maxSurge": 1, "maxUnavailable": 1}},
    "evict": {"on": ["node-1", "node-2"], "replicas": 2, "kind": "StatefulSet"},
}
HOOKLESS = [
    App(f"{server}-{method}", server=server, manager="helm", **options)
    for server in ("nginx", "python")
    for method, options in METHODS.items()
]


@pytest.mark.parametrize("move", [1, *(pytest.param(move, marks=pytest.mark.slow) for move in range(2, 21))])
def test_nginx_and_python_lose_no_request_with_any_method(cluster, namespace, ansible, move):
    cluster.deploy(namespace, *HOOKLESS)
    audit = cluster.start_audit()

    with cluster.send_traffic(namespace, rate=RATE) as traffic:
        run = ansible.run_maintenance("node-1")

    assert (run.rc, {name: counts for name, counts in traffic.services.items() if counts.failed}) == (0, {})
    assert is_node_drained(cluster, "node-1")
    methods = {row["workload"].partition("/")[2]: row["method"] for row in run.summary["workloads"]}
    assert methods == {app.name: app.name.partition("-")[2] for app in HOOKLESS}
    assert [row["unready_seconds"] for row in run.summary["services"]] == [0] * len(HOOKLESS)
    releases = [body for write in audit.list_writes() if "pod-template-hash" in (body := json.dumps(write.body))]
    assert releases and all("Prune=false" in body and "IgnoreExtraneous" in body for body in releases)
    for app in HOOKLESS:
        spec = cluster.get(app.kind, app.name, namespace)["spec"]
        assert "minReadySeconds" not in spec
        assert (
            cluster.apply(app.build_manifests(cluster.provider.get_image(app.server))[0], namespace, manager="helm")[
                "spec"
            ]
            == spec
        )


@pytest.mark.slow
@pytest.mark.alone
def test_restarts_beyond_the_deployment_controller_rate_limit_lose_no_request(cluster, namespace, ansible):
    cluster.deploy(namespace, *(App(f"web-{number}", on="node-1") for number in range(40)))

    with cluster.send_traffic(namespace) as traffic:
        run = ansible.run_maintenance("node-1")

    assert (run.rc, {name: counts for name, counts in traffic.services.items() if counts.failed}) == (0, {})


def test_without_the_delay_the_same_servers_do_lose_requests(cluster, namespace, ansible):
    cluster.deploy(namespace, *HOOKLESS)
    audit = cluster.start_audit()
    with cluster.send_traffic(namespace, rate=RATE) as traffic:
        assert ansible.run_maintenance("node-1", {"deregistration_delay": 0}).rc == 0
    assert traffic.failed > 0
    assert "pods/status" not in {write.resource for write in audit.list_writes()}


@pytest.mark.parametrize("delay_seconds", [30, pytest.param(120, marks=pytest.mark.slow)])
def test_delay_spanning_several_kubelet_syncs_elapses_fully_with_any_method(cluster, namespace, ansible, delay_seconds):
    cluster.deploy(namespace, *HOOKLESS[:3])

    with cluster.send_traffic(namespace) as traffic:
        run = ansible.run_maintenance("node-1", {"deregistration_delay": f"{delay_seconds}s", "drain_timeout": "25s"})

    assert (run.rc, traffic.failed) == (0, 0), traffic.services
    events = json.loads((run.report / "report.json").read_text())["events"]
    for app in HOOKLESS[:3]:
        app_events = (event for event in reversed(events) if event.get("workload") == f"{namespace}/{app.name}")
        times = {event["type"]: datetime.fromisoformat(event["time"][:-1]) for event in app_events}
        assert (times["pod_stopping"] - times["withdrawn"]).total_seconds() >= delay_seconds


def test_pod_behind_a_peer_service_that_publishes_unready_addresses_is_evicted(cluster, namespace, ansible):
    cluster.deploy(namespace, App("db", kind="StatefulSet", on=["node-1", "node-2"], replicas=2))
    peer_spec = {"selector": {"app": "db"}, "clusterIP": "None", "publishNotReadyAddresses": True}
    cluster.create(App("db-peers", service=peer_spec).build_manifests("")[1], namespace)

    with cluster.send_traffic(namespace, "db", rate=RATE) as traffic:
        run = ansible.run_maintenance("node-1", {"drain_timeout": "60s"})

    assert (run.rc, traffic.failed) == (0, 0)
    assert is_node_drained(cluster, "node-1")


def test_slow_starting_pod_without_a_probe_gets_the_settle_time(cluster, namespace, ansible):
    cluster.deploy(namespace, App("web", on="node-1", startup=6, probe=False))

    with cluster.send_traffic(namespace) as traffic:
        run = ansible.run_maintenance("node-1")

    assert run.rc == 0 and "Ready before it listens" in run.output
    assert "Ready before it listens" in (run.report / "report.html").read_text()
    # It becomes an endpoint at startup and at each kubelet sync, before it can be deregistered.
    assert traffic.failed <= 25, traffic.services


def test_service_that_selects_only_the_leader_is_named_and_its_outage_reported(cluster, namespace, ansible):
    cluster.deploy(namespace, App("web", on=["node-1", "node-2"], replicas=2))
    (leader,) = cluster.list_pods(namespace, node="node-1")
    cluster.patch("pod", leader["metadata"]["name"], {"metadata": {"labels": {"role": "leader"}}}, namespace)
    cluster.create(
        App("leader", service={"selector": {"app": "web", "role": "leader"}}).build_manifests("")[1], namespace
    )
    wait_until(
        lambda: any(
            endpoint_slice["endpoints"]
            for endpoint_slice in cluster.list("endpointslices", namespace, labels="kubernetes.io/service-name=leader")
        )
    )

    run = ansible.run_maintenance("node-1")

    assert f"every ready endpoint of Service {namespace}/leader is being drained" in run.output
    assert {row["service"]: row["still_unready"] for row in run.summary["services"]} == {
        f"{namespace}/leader": True,
        f"{namespace}/web": False,
    }
    assert f"Service {namespace}/leader had no ready endpoint" in run.output


def test_reboot_of_a_services_only_daemon_set_pod_needs_consent_and_is_reported(cluster, namespace, ansible):
    cluster.deploy(
        namespace, App("edge", kind="DaemonSet", pod_spec={"nodeSelector": {"kubernetes.io/hostname": "node-1"}})
    )
    inventory, audit = cluster.write_inventory(), cluster.start_audit()

    refused = ansible.run_maintenance("node-1", {"reboot": "always"}, inventory=inventory)
    assert refused.rc != 0 and f"Service {namespace}/edge has no other ready endpoint" in refused.message
    assert audit.list_writes() == []

    run = ansible.run_maintenance(
        "node-1", {"reboot": "always", "allow_downtime": f"{namespace}/edge"}, inventory=inventory
    )
    (service,) = run.summary["services"]
    assert (run.rc, service["unready_seconds"] > 1, service["still_unready"]) == (0, True, False)


def test_broken_deploy_during_a_handoff_is_reported_as_an_outage(cluster, namespace, ansible):
    cluster.deploy(namespace, App("web", ready_on=["node-1"], **METHODS["handoff"]))
    run = ansible.run_maintenance("node-1", background=True)
    run.wait_for("handoff started")
    broken = {"spec": {"template": {"spec": {"containers": [{"name": "app", "image": "No Such Image"}]}}}}
    cluster.patch("deployment", "web", broken, namespace, strategic=True)

    assert run.wait().rc != 0 and "which was scaled to 0 and will delete it" in run.output
    assert [row["still_unready"] for row in (*run.summary["workloads"], *run.summary["services"])] == [True, True]


def test_account_that_may_not_deregister_and_stop_pods_is_refused_with_both_fixes(cluster, namespace, ansible):
    cluster.deploy(namespace, App("web", on="node-1"))
    roles = [
        obj
        for name in ("plan", "drain")
        for obj in yaml.safe_load_all((CHECKOUT / f"examples/rbac/{name}.yml").read_text())
    ]
    for obj in roles:
        if "rules" in obj:
            obj["rules"] = [rule for rule in obj["rules"] if rule["resources"] != ["pods/status"]]
            for rule in (rule for rule in obj["rules"] if rule["verbs"] == ["patch"]):
                rule["resources"] = [resource for resource in rule["resources"] if resource != "replicasets"]
        cluster.apply(obj)
    account, audit = cluster.create_kubeconfig("kube-system", "node-maintenance"), cluster.start_audit()
    try:
        refused = ansible.run_module("drain", {"nodes": "node-1"}, kubeconfig=account)
        assert refused["missing_permissions"] == [
            f"patch {resource} in {namespace}" for resource in ("replicasets.apps", "pods/status")
        ]
        assert "examples/rbac" in refused["msg"] and "deregistration_delay" in refused["msg"]
        assert audit.list_writes() == [] and is_node_unchanged(cluster, "node-1")
        assert not ansible.run_module("drain", {"nodes": "node-1", "deregistration_delay": 0}, kubeconfig=account)[
            "failed"
        ]
    finally:
        for obj in roles:
            cluster.delete(obj["kind"], obj["metadata"]["name"], obj["metadata"].get("namespace"))


LATENESS = [(3, {"load_balancer_delay": "7s"}), pytest.param(10, {}, marks=pytest.mark.slow)]


@pytest.mark.slow
@pytest.mark.parametrize(("late", "variables"), LATENESS)
def test_local_policy_balancer_adds_the_new_node_and_removes_the_old(cluster, namespace, ansible, late, variables):
    cluster.deploy(
        namespace, App("web", on="node-1", service={"type": "LoadBalancer", "externalTrafficPolicy": "Local"})
    )
    node_states = cluster.get_node_states()

    with send_balanced_traffic(cluster, namespace, "web", late, RATE) as traffic:
        run = ansible.run_maintenance("node-1", variables)

    assert (run.rc, traffic.failed) == (0, 0), traffic.services
    assert ansible.run_maintenance("node-1", {"state": "restored"}).rc == 0 and cluster.get_node_states() == node_states


@pytest.mark.parametrize(("late", "variables"), LATENESS)
def test_node_is_rebooted_only_after_the_load_balancer_delay(cluster, namespace, ansible, late, variables):
    cluster.deploy(namespace, App("web", on="node-2", service={"type": "LoadBalancer"}))

    with send_balanced_traffic(cluster, namespace, "web", late, RATE) as traffic:
        run = ansible.run_maintenance("node-1", {"reboot": "always", **variables}, inventory=cluster.write_inventory())

    assert (run.rc, traffic.failed) == (0, 0), traffic.services


@pytest.mark.parametrize(
    ("node", "policy", "reboot"),
    [("node-1", "Local", "never"), pytest.param("node-2", "Cluster", "always", marks=pytest.mark.slow)],
)
def test_without_the_delay_the_balancer_does_lose_requests(cluster, namespace, ansible, node, policy, reboot):
    cluster.deploy(namespace, App("web", on=node, service={"type": "LoadBalancer", "externalTrafficPolicy": policy}))
    with send_balanced_traffic(cluster, namespace, "web", 10, RATE) as traffic:
        ansible.run_maintenance(
            "node-1", {"reboot": reboot, "load_balancer_delay": 0}, inventory=cluster.write_inventory()
        )
    assert traffic.failed > 0
