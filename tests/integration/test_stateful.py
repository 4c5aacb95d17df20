"""Leaders, groups of workloads, and the order that disrupts each pod once."""

from tests.integration.shapes import (
    HOSTNAME,
    REQUIRED,
    build_anti_affinity,
    build_manifest,
    build_node_selector,
    wait_for_pdb_count,
)
from tests.lab import App
from tests.lab.apps import PORT
from tests.lab.traffic import get_cluster_ips, wait_for_responses

DB_NODES = ("node-1", "node-3")


def create_service(cluster, namespace, name, selector):
    spec = {"selector": selector, "ports": [{"port": 80, "targetPort": PORT}]}
    cluster.create(build_manifest("v1", "Service", name, spec), namespace)
    wait_for_responses(cluster, get_cluster_ips(cluster, namespace, [name]))


def list_evicted_pods(audit):
    """Return the name of the pod of each accepted eviction, in order."""
    return [write.name for write in audit.list_writes() if write.resource == "pods/eviction" and write.code == 201]


def test_joined_singletons_need_no_consent_and_a_pinned_singleton_stops_last(cluster, namespace, ansible):
    group = {"tier": "store"}
    members = [
        App(f"zone-{zone}", on=node, kind="StatefulSet", service=False, labels=group)
        for zone, node in zip("abc", ("node-1", "node-1", "node-2"), strict=True)
    ]
    pinned = App("notes", kind="StatefulSet", service=False, pod_spec={"nodeSelector": {HOSTNAME: "node-1"}})
    cluster.deploy(namespace, *members, pinned)
    create_service(cluster, namespace, "store", group)
    pdb_spec = {"selector": {"matchLabels": group}, "maxUnavailable": 1}
    cluster.create(build_manifest("policy/v1", "PodDisruptionBudget", "store", pdb_spec), namespace)
    wait_for_pdb_count(cluster, namespace, "store", 3)
    audit = cluster.start_audit()

    with cluster.send_traffic(namespace, "store") as traffic:
        run = ansible.run_maintenance("node-1", {"allow_downtime": f"{namespace}/notes"})

    assert run.rc == 0 and traffic.failed == 0
    *member_names, last_name = list_evicted_pods(audit)
    assert (sorted(member_names), last_name) == (["zone-a-0", "zone-b-0"], "notes-0")
    assert {write.name for write in audit.list_writes() if write.resource == "pods/status"} == set(member_names)
    assert [row["workload"] for row in run.summary["workloads"] if row["unready_seconds"]] in (
        [],
        [f"{namespace}/notes"],
    )


def test_cycle_takes_the_leader_last_and_interrupts_a_movable_singleton_once(cluster, namespace, ansible):
    options = {"kind": "StatefulSet", "service": False}
    pinned_spec = build_anti_affinity("db", HOSTNAME)
    pinned_spec["affinity"]["nodeAffinity"] = {REQUIRED: build_node_selector(HOSTNAME, *DB_NODES)}
    # Without the soft taints, the scheduler would put the replacement of wiki-0 on node-1.
    preference = {"weight": 100, "preference": build_node_selector(HOSTNAME, "node-1")["nodeSelectorTerms"][0]}
    movable_spec = {"affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [preference]}}}
    cluster.deploy(
        namespace,
        App("db", on=DB_NODES, replicas=2, pod_spec=pinned_spec, **options),
        App("wiki", on="node-2", pod_spec=movable_spec, **options),
    )
    leader, follower = (cluster.list_pods(namespace, "db", node=node)[0]["metadata"]["name"] for node in DB_NODES)
    for name, role in ((leader, "primary"), (follower, "replica")):
        cluster.patch("pod", name, {"metadata": {"labels": {"role": role}}}, namespace)
    create_service(cluster, namespace, "db-primary", {"app": "db", "role": "primary"})
    node_states, audit = cluster.get_node_states(), cluster.start_audit()
    variables = {"state": "maintained", "selector": HOSTNAME, "allow_downtime": f"{namespace}/wiki"}

    refused = ansible.run_maintenance([], variables)

    assert refused.rc != 0 and audit.list_writes() == []
    assert f"Service {namespace}/db-primary selects only this pod" in refused.message
    assert refused.message.index("node_maintenance_switchovers") < refused.message.index("to accept the outage")

    variables["allow_downtime"] = f"{namespace}/*"
    checked = ansible.run_maintenance([], variables, check=True)

    assert "expected: 1 outage, 1 failover" in checked.output and "1. node-3  2. node-2  3. node-1" in checked.output

    run = ansible.run_maintenance([], variables)

    assert run.rc == 0 and list_evicted_pods(audit) == [follower, "wiki-0", leader]
    assert cluster.list_ready_pod_nodes(namespace, "wiki") == ["node-3"]
    assert cluster.get_node_states() == node_states
