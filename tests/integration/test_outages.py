"""A cycle observes its Services from start to end, and does not continue while one is down without consent."""

import json

import pytest

from tests.lab import App, wait_until
from tests.lab.monitoring import Receiver


def set_role(cluster, namespace, role):
    [pod] = cluster.list_pods(namespace, "db")
    cluster.patch("pod", pod["metadata"]["name"], {"metadata": {"labels": {"role": role}}}, namespace)


def deploy_primary(cluster, namespace, *other_apps):
    """Run the pod of Service db on node-2. It is an endpoint only while it has the label role=primary."""
    service = {"selector": {"app": "db", "role": "primary"}}
    cluster.deploy(namespace, App("db", kind="Pod", on="node-2", labels={"role": "primary"}, service=service))
    cluster.deploy(namespace, *other_apps, wait=False)
    wait_until(lambda: all(cluster.list_pods(namespace, app.name, node="node-1") for app in other_apps))


def test_outage_after_the_drain_is_reported_and_stops_the_next_node(cluster, namespace, ansible):
    deploy_primary(cluster, namespace, App("broken", kind="DaemonSet", ready_on=["nowhere"]))
    task_file = cluster.create_task_file(delegated=True)
    task_file.block("node-1")

    with Receiver() as webhook:
        variables = {"tasks": task_file.path, "skip_pods": ["app=db"], "notify": webhook.url.replace("http", "json")}
        run = ansible.run_maintenance(["node-1", "node-2"], variables, background=True)
        task_file.wait_for_start("node-1")
        set_role(cluster, namespace, "replica")
        run.wait_for(f"Service {namespace}/db has no ready endpoint")
        set_role(cluster, namespace, "primary")
        run.wait_for(f"Service {namespace}/db has a ready endpoint again")
        set_role(cluster, namespace, "replica")
        wait_until(lambda: run.output.count(f"Service {namespace}/db has no ready endpoint") == 2)
        task_file.unblock("node-1")
        run.wait_for(f"waiting for Service {namespace}/db to have a ready endpoint again", 120)
        assert not cluster.is_cordoned("node-1") and not cluster.is_cordoned("node-2")
        set_role(cluster, namespace, "primary")
        assert run.wait().rc == 0

    [row] = run.summary["services"]
    assert (row["service"], row["outage_count"], row["still_unready"]) == (f"{namespace}/db", 2, False)
    events = json.loads((run.report / "report.json").read_text())["events"]
    order = [event["type"] for event in events if event["type"] in ("service_up", "cordoned")]
    assert order == ["cordoned", "service_up", "service_up", "cordoned"]
    assert (run.report / "report.html").read_text().count('<b class="service-outage"') == 2
    [sentence] = [line.text for line in run.lines if line.text.endswith("in 2 outages.")]
    assert webhook.posted[-1]["type"] == "warning" and sentence in webhook.posted[-1]["message"]


@pytest.mark.slow
def test_service_that_stays_down_fails_the_run_and_does_not_block_the_rerun(cluster, namespace, ansible):
    deploy_primary(cluster, namespace)
    task_file, nodes = cluster.create_task_file(delegated=True), ["node-1", "node-2"]
    task_file.block("node-1")
    variables = {"tasks": task_file.path, "skip_pods": ["app=db"], "recovery_timeout": 2}
    run = ansible.run_maintenance(nodes, variables, background=True)
    task_file.wait_for_start("node-1")
    set_role(cluster, namespace, "replica")
    run.wait_for(f"Service {namespace}/db has no ready endpoint")
    task_file.unblock("node-1")

    assert run.wait().rc != 0 and f"expired while waiting for Service {namespace}/db" in run.message
    assert run.statuses == {"node-1": "failed", "node-2": "not started"} and "and counting" in run.output
    assert ansible.run_maintenance(nodes, variables).rc == 0 and task_file.nodes == nodes
