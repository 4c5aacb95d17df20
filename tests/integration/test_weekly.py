"""A scheduled job: only the nodes that need it, hooks, gates, notifications, windows and the status."""

import json

import pytest
import urllib3

from tests.lab import CHECKOUT, App, credentials, wait_until
from tests.lab.local.network import find_free_port
from tests.lab.monitoring import Receiver, run_alertmanager, run_prometheus
from tests.lab.packages import set_up_packages

SILENCING = {
    "before_drain_tasks": "examples/tasks/alertmanager-silence.yml",
    "after_restore_tasks": "examples/tasks/alertmanager-lift.yml",
}
SYSTEM_PYTHON = {"ansible_python_interpreter": "/usr/bin/python3"}


def get_silences(url):
    silences = urllib3.request("GET", f"{url}/api/v2/silences").json()
    return {silence["matchers"][0]["value"]: silence["status"]["state"] for silence in silences}


def test_failure_keeps_the_alert_silence_runs_the_hook_notifies_and_shows_in_the_status(cluster, ansible):
    task_file, hook_output = cluster.create_task_file(delegated=True), ansible.directory / "told.json"
    hook = ansible.directory / "failed.yml"
    content = "{{ [node_maintenance_failure, node_maintenance_stages] | to_json }}"
    hook.write_text(
        json.dumps([{"ansible.builtin.copy": {"dest": str(hook_output), "content": content, "mode": "0600"}}])
    )
    task_file.block("node-2")
    task_file.inject_failure("node-2")

    with run_alertmanager(ansible.directory) as url, Receiver() as webhook:
        notify = [webhook.url.replace("http", "json"), "json://127.0.0.1:1/hunter2"]
        variables = {
            **SILENCING,
            "tasks": task_file.path,
            "on_failure_tasks": hook,
            "notify": notify,
            "reason": "CHG-7",
        }
        options = {"args": ["-e", f"alertmanager_url={url}"]}
        run = ansible.run_maintenance(cluster.nodes, variables, background=True, **options)
        task_file.wait_for_start("node-2")
        assert get_silences(url) == {"node-1": "expired", "node-2": "active"}
        running = ansible.run_module("maintenance_info")
        assert (running["state"], running["holder"]) == ("running", cluster.get_lease()["spec"]["holderIdentity"])
        assert [node["stage"] for node in running["nodes"]] == ["done", "patching", "waiting"]
        task_file.unblock("node-2")

        assert run.wait().rc != 0
        cause, stages = json.loads(hook_output.read_text())
        assert "the disk is full" in cause and stages == {
            "node-1": "done",
            "node-2": "patching",
            "node-3": "not started",
        }
        assert webhook.posted[-1]["type"] == "failure"
        assert all(
            fragment in webhook.posted[-1]["message"] for fragment in ("the disk is full", "Run the same command again")
        )
        assert "the notification to URL 2 of 2 failed" in run.output and "hunter2" not in run.output
        status = ansible.run_playbook({"node_maintenance_state": "status"})
        assert status.rc == 0 and "It stopped because: Maintenance of node-2 failed" in status.output
        assert "node_maintenance_state=restored -e node_maintenance_nodes=node-2" in status.output
        assert "for CHG-7: node-2 cordoned" in cluster.run_kubectl("describe", "node", "node-2")

        task_file.clear_failure("node-2")
        assert ansible.run_maintenance(["node-1", "node-2"], variables, **options).rc == 0
        assert set(get_silences(url).values()) == {"expired"}


@pytest.mark.slow
def test_silence_expiry_waits_for_an_alertmanager_that_is_starting(ansible):
    port = find_free_port()
    task = {"ansible.builtin.include_tasks": CHECKOUT / SILENCING["after_restore_tasks"]}
    variables = {"alertmanager_url": f"http://127.0.0.1:{port}", "node_maintenance_node": "node-1"}
    run = ansible.run_tasks([task], variables, env={"PYTHONUNBUFFERED": "1"}, background=True)
    run.wait_for("RETRYING", 120)
    with run_alertmanager(ansible.directory, port):
        assert run.wait().rc == 0


def test_first_hook_that_fails_leaves_the_node_in_service(cluster, ansible):
    hook, node_states, audit = (
        cluster.create_task_file(delegated=True),
        cluster.get_node_states(),
        cluster.start_audit(),
    )
    hook.inject_failure("node-1")
    run = ansible.run_maintenance(["node-1", "node-2"], {"before_drain_tasks": hook.path})
    assert run.rc != 0 and "before_drain_tasks failed on node-1, so it was not drained" in run.message
    assert hook.nodes == ["node-1"] and cluster.get_node_states() == node_states and cluster.get_lease() is None
    assert "nodes" not in {write.resource for write in audit.list_writes()}


def test_prometheus_gate_shows_its_series_and_fails_on_any_error(cluster, ansible):
    certificate = ansible.directory / "server.pem"
    credentials.load_or_create_ca(cluster.directory).issue_cert(
        "127.0.0.1"
    ).private_key_and_cert_chain_pem.write_to_path(certificate)

    def start(**changes):
        gates = [{"prometheus": url, "query": "degraded > 0", "ca_cert": str(cluster.directory / "ca.crt"), **changes}]
        return ansible.run_maintenance("node-1", {"state": "maintained", "gates": gates}, background=True)

    with Receiver() as app, run_prometheus(ansible.directory, app.url, certificate) as url:
        app.page = 'degraded{pool="fast"} 1\n'
        wait_until(lambda: len(app.headers) > 1, what="a scrape")
        errors = {
            "parse error": {"query": "degraded >"},
            "not trusted": {"ca_cert": None},
            "without a Prometheus result": {"prometheus": app.url, "bearer_token": "hunter2"},
        }
        for fragment, changes in errors.items():
            blocked_run = start(timeout=1, **changes).wait()
            assert blocked_run.rc != 0 and fragment in blocked_run.message
        assert "Bearer hunter2" in [headers.get("Authorization") for headers in app.headers]
        assert "hunter2" not in blocked_run.output + (blocked_run.report / "report.json").read_text()

        run = start()
        run.wait_for('waiting for the gate on degraded > 0: degraded{.*pool="fast"')
        assert not cluster.is_cordoned("node-1")
        app.page = 'degraded{pool="fast"} 0\n'
        assert run.wait().rc == 0


@pytest.mark.slow
def test_short_windows_pause_the_cycle_and_later_runs_maintain_the_other_nodes(cluster, ansible):
    slow_task = {"ansible.builtin.raw": "sleep 10", "delegate_to": "localhost"}
    task_file = cluster.create_task_file(slow_task, delegated=True)
    variables = {"selector": "kubernetes.io/hostname in (node-1,node-2)", "tasks": task_file.path, "max_duration": 10}
    variables |= {"on_max_duration": "pause", "resume_within": "1s"}

    weeks = [ansible.run_maintenance([], variables) for _ in range(2)]

    assert [(week.rc, week.summary["outcome"]) for week in weeks] == [(0, "paused")] * 2
    assert task_file.nodes == ["node-1", "node-2"]
    checked = ansible.run_maintenance([], {**variables, "resume_within": "1h"}, check=True)
    assert "already completed: node-2" in checked.output and "batches: 1. node-1\n" in checked.output


def test_batch_stays_in_one_zone(cluster, ansible):
    for node, zone in zip(cluster.nodes, "aba", strict=True):
        cluster.patch("node", node, {"metadata": {"labels": {"topology.kubernetes.io/zone": zone}}})
    run = ansible.run_maintenance(cluster.nodes, {"state": "maintained", "max_unavailable": 2})
    assert run.rc == 0 and run.output.index("node-3: done") < run.output.index("node-2 cordoned")


@pytest.mark.slow
def test_pods_move_once_to_completed_nodes(cluster, namespace, ansible):
    cluster.deploy(namespace, App("first", on="node-1", service=False), App("second", on="node-2", service=False))
    run = ansible.run_maintenance(
        cluster.nodes, {"tasks": cluster.create_task_file(delegated=True).path, "state": "maintained"}
    )
    moves = [row["workload"].partition("/")[2] for row in run.summary["workloads"]]
    assert run.rc == 0 and moves.count("second") == 1


KUBEADM = """\
[ $2 != plan ] || exec test ! -e /run/plan-fails
echo "$(hostname) $*" >>{log}
[ ! -e /run/kubeadm-fails ] || exit 1
[ $2 = node ] || kubectl --kubeconfig=/etc/kubernetes/admin.conf -n kube-system patch configmap kubeadm-config \\
  -p "{{\\"data\\": {{\\"ClusterConfiguration\\": \\"kubernetesVersion: $4\\"}}}}"
"""


@pytest.mark.slow
def test_kubeadm_example_applies_once_and_resumes(cluster, ansible):
    """apt, kubectl and the cycle are real. kubeadm, the kubelet's package and systemctl are stubs."""
    log, example = ansible.directory / "kubeadm.log", CHECKOUT / "examples/kubeadm/upgrade.yml"
    config = {"metadata": {"name": "kubeadm-config"}, "data": {"ClusterConfiguration": "kubernetesVersion: v1.0.0"}}
    cluster.apply({"apiVersion": "v1", "kind": "ConfigMap", **config}, "kube-system", force=True)
    with set_up_packages(cluster) as apt:
        for node in cluster.nodes:
            for version in ("1.0.0", "1.1.0"):
                apt.publish(node, "kubeadm", f"{version}-1", KUBEADM.format(log=log))
                apt.publish(node, "kubelet", f"{version}-1", f"echo Kubernetes v{version}")
                apt.publish(node, "kubectl", f"{version}-1", f'exec {cluster.provider.bin}/kubectl "$@"')
            apt.publish(node, "systemctl", "1", "echo LoadState=loaded; echo ActiveState=active")
            apt.install(node, "systemctl", *(f"{name}=1.0.0-1" for name in ("kubeadm", "kubelet", "kubectl")))
        for node in ("node-2", "node-3"):
            cluster.patch("node", node, {"metadata": {"labels": {"node-role.kubernetes.io/control-plane": ""}}})
            files = f"touch manifests/kube-apiserver.yaml; cp {cluster.directory}/kubeconfig-inside admin.conf"
            cluster.run_ssh(node, f"mkdir -p /etc/kubernetes/manifests; cd /etc/kubernetes; {files}")
        cluster.run_ssh("node-3", "touch /run/kubeadm-fails /run/plan-fails")
        options = {"path": example, "inventory": cluster.write_inventory(**SYSTEM_PYTHON)}
        variables = {"kubernetes_version": "1.1.0", "kubeadm_upgrade_arguments": "--patches=/etc/patches"}

        assert ansible.run_playbook(variables, **options).rc != 0
        assert not log.exists() and not any(map(cluster.is_cordoned, cluster.nodes))
        cluster.run_ssh("node-3", "rm /run/plan-fails")
        assert ansible.run_playbook(variables, **options).rc != 0
        cluster.run_ssh("node-3", "rm /run/kubeadm-fails")
        assert ansible.run_playbook(variables, **options).rc == 0

        commands = ["node-2 upgrade apply --yes v1.1.0", *(f"node-{number} upgrade node" for number in (3, 3, 1))]
        assert log.read_text().splitlines() == [f"{command} --patches=/etc/patches" for command in commands]
        assert cluster.run_ssh("node-1", "apt-mark showhold").split() == ["kubeadm", "kubectl", "kubelet"]
        assert {apt.get_version(node, "kubelet") for node in cluster.nodes} == {"1.1.0-1"}
