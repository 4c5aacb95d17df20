"""The repository as an AWX project: under ansible-runner, with a bearer token that has only the shipped RBAC."""

import base64
import json
import os

import ansible_runner
import pytest
import yaml

from tests.integration.shapes import build_volume_options
from tests.lab import CHECKOUT, App, credentials, wait_until
from tests.lab.runner import copy_checkout, find_processes_by_env
from tests.soak.invariants import is_node_drained, is_node_unchanged

SURVEY = json.loads((CHECKOUT / "examples/awx/survey.json").read_text())["spec"]
TRAP = "{{ 7*7 }}"


class Awx:
    def __init__(self, cluster, ansible):
        self.cluster, self.ansible = cluster, ansible
        self.project = copy_checkout(ansible.directory / "project")
        self.granted = []
        self.events = []

    def apply_rbac(self, *names):
        for name in names:
            for obj in yaml.safe_load_all((CHECKOUT / f"examples/rbac/{name}.yml").read_text()):
                self.granted.append(self.cluster.apply(obj))

    def launch(self, answers, *, check=False, cancel=lambda: False):
        """Run the job template. Like AWX, it passes the survey's answers as text, empty ones too."""
        server, ca_data, _ = credentials.read_kubeconfig(self.cluster.kubeconfig)
        authority = self.ansible.directory / "ca.crt"
        authority.write_bytes(base64.b64decode(ca_data))
        credential = {
            "K8S_AUTH_HOST": server,
            "K8S_AUTH_API_KEY": self.cluster.create_token("kube-system", "node-maintenance"),
            "K8S_AUTH_VERIFY_SSL": "True",
            "K8S_AUTH_SSL_CA_CERT": str(authority),
        }
        machine = {name: self.ansible.build_environment()[name] for name in ("PATH", "HOME", "LC_ALL")}
        variables = {question["variable"]: "" for question in SURVEY if question["type"] != "multiplechoice"}
        variables.update({f"node_maintenance_{name}": value for name, value in answers.items()})
        self.events = []
        return ansible_runner.run(
            private_data_dir=str(self.ansible.directory),
            playbook="playbooks/node-maintenance.yml",
            envvars={**machine, **credential, "JOB_ID": "7"},
            extravars=variables,
            cmdline="--check" if check else None,
            event_handler=self.events.append,
            cancel_callback=cancel,
            settings={"pexpect_timeout": 0.2},
            suppress_env_files=True,
            timeout=300,
        )

    @property
    def output(self):
        return "\n".join(event.get("stdout", "") for event in list(self.events))

    @property
    def artifacts(self):
        (stats,) = (event for event in self.events if event["event"] == "playbook_on_stats")
        return stats["event_data"]["artifact_data"]["node_maintenance"]


@pytest.fixture
def awx(cluster, ansible, monkeypatch):
    for name in list(os.environ):  # ansible-runner passes its environment to the job.
        if name.startswith(("ANSIBLE_", "K8S_AUTH_", "KUBECONFIG")):
            monkeypatch.delenv(name)
    job = Awx(cluster, ansible)
    yield job
    for obj in job.granted:
        cluster.delete(obj["kind"], obj["metadata"]["name"], obj["metadata"].get("namespace"))


def list_forbidden_requests(audit):
    return [request for request in audit.list_requests() if request.code == 403]


def test_shipped_rbac_allows_a_drain_and_a_cycle(cluster, namespace, awx):
    cluster.deploy(
        namespace,
        App("restarted", on="node-1", pdb={"minAvailable": 1}),
        App("handed", on="node-1", strategy={"maxSurge": 1, "maxUnavailable": 1}),
        App("evicted", kind="StatefulSet", on=["node-1", "node-2"], replicas=2),
        App("agent", kind="DaemonSet", service=False),
    )
    awx.apply_rbac("plan", "drain")
    audit = cluster.start_audit()
    answers = {"nodes": " node-1 ,\r\n", "max_concurrent_surges": " 2 ", "force": "false", "rollout_timeout": ""}
    assert awx.launch(answers).status == "successful"
    assert is_node_drained(cluster, "node-1")
    assert {row["method"] for row in awx.artifacts["summary"]["workloads"]} == {"restart", "handoff", "evict"}
    assert all(awx.artifacts[part] for part in ("plan", "blame", "graph"))

    (awx.project / "patch.yml").write_text(json.dumps([{"ansible.builtin.debug": {"msg": "patching"}}]))
    assert awx.launch({"nodes": "node-1", "state": "restored"}).status == "successful"
    assert awx.launch({"selector": " kubernetes.io/hostname=node-2", "tasks": "../patch.yml"}).status == "successful"
    assert awx.artifacts["summary"]["outcome"] == "maintained"
    assert is_node_unchanged(cluster, "node-2")
    assert list_forbidden_requests(audit) == []
    assert "secrets" not in {request.resource for request in audit.list_requests()}


def test_planning_rbac_allows_a_plan_and_missing_drain_permissions_are_listed(cluster, namespace, awx):
    cluster.deploy(namespace, App("web", on="node-1"))
    awx.apply_rbac("plan")
    audit = cluster.start_audit()
    assert awx.launch({"nodes": "node-1"}, check=True).status == "successful"
    assert [row["verdict"] for row in awx.artifacts["plan"]] == ["restart"]
    assert list_forbidden_requests(audit) == []

    assert awx.launch({"state": "status"}).status == "successful"
    assert awx.launch({"nodes": "node-1"}).status == "failed"
    listed = {line.removesuffix(f" in {namespace}") for line in awx.artifacts["summary"]["message"].splitlines()}
    missing = ["patch nodes", "watch pods", "patch deployments.apps", "patch pods/status"]
    missing += ["create pods/eviction", "create leases.coordination.k8s.io in kube-system"]
    assert {f"- {permission}" for permission in missing} <= listed
    assert "- list pods" not in listed
    assert audit.list_writes() == []


def test_refusal_artifacts_do_not_template_cluster_text(cluster, namespace, awx):
    notes = {"note": TRAP, "graceful-drain/strategy": TRAP}
    cluster.deploy(
        namespace,
        App("cache", on="node-1", manager=TRAP, **build_volume_options({"emptyDir": {}})),
        App("odd", on="node-1", annotations=notes),
    )
    awx.apply_rbac("plan", "drain")
    audit = cluster.start_audit()
    assert awx.launch({"nodes": "node-1", "delete_emptydir_data": "false"}).status == "failed"
    assert awx.artifacts["summary"]["outcome"] == "refused"
    assert "delete_emptydir_data" in awx.artifacts["summary"]["message"]
    for part in ("summary", "plan", "blame"):
        assert TRAP in json.dumps(awx.artifacts[part])
    assert yaml.safe_load(awx.artifacts["consent"]) == {"node_maintenance_delete_emptydir_data": [f"{namespace}/cache"]}
    assert (audit.list_writes(), list_forbidden_requests(audit)) == ([], [])


def test_progress_is_streamed_and_cancel_stops_evictions(cluster, namespace, awx):
    cluster.deploy(namespace, App("pair", kind="StatefulSet", on=["node-1", "node-2"], replicas=2))
    awx.apply_rbac("plan", "drain")
    job_processes = set()

    # The drain cannot finish, so a line that arrives before the cancel proves that output is streamed.
    def cancel():
        if "not yet" in awx.output:
            job_processes.update(find_processes_by_env(f"HOME={awx.ansible.directory}"))
        return bool(job_processes)

    with cluster.install_webhook(lambda _: "not yet"):
        assert awx.launch({"nodes": "node-1"}, cancel=cancel).status == "canceled"
        wait_until(
            lambda: not find_processes_by_env(f"HOME={awx.ansible.directory}"), what="the job's processes to end"
        )
    assert len(job_processes) > 1  # The playbook and its task.
    assert cluster.list_ready_pod_nodes(namespace, "pair") == ["node-1", "node-2"]
