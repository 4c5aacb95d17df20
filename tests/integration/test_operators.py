"""Pods that an operator moves, and pods that the API server itself depends on."""

import threading

import pytest

from tests.integration.read_only import create_read_only_kubeconfig
from tests.integration.shapes import APART, HOSTNAME, NODE, build_manifest, wait_for_pdb_count
from tests.lab import ApiError, App, credentials, is_ready, wait_until
from tests.soak.invariants import is_node_drained

ALLOW_EVERY_REQUEST = """\
import http.server, os, ssl

class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()

    def do_POST(self):
        review = self.rfile.read(int(self.headers["Content-Length"])).decode()
        uid = review.partition('"uid":"')[2].partition('"')[0]
        self.do_GET()
        header = '"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"'
        self.wfile.write(('{%s, "response": {"uid": "%s", "allowed": true}}' % (header, uid)).encode())

with open("/tmp/tls.pem", "w") as pem:
    pem.write(os.environ["TLS_PEM"])
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain("/tmp/tls.pem")
server = http.server.ThreadingHTTPServer(("", 8080), Handler)
server.socket = context.wrap_socket(server.socket, server_side=True)
server.serve_forever()
"""


def deploy_node_webhook(cluster, namespace):
    """Create a webhook on Node updates, with one backend pod that can run only on NODE."""
    certificate = credentials.load_or_create_ca(cluster.directory).issue_cert(f"policy.{namespace}.svc")
    container = {
        "command": ["python3", "-c", ALLOW_EVERY_REQUEST],
        "env": [{"name": "TLS_PEM", "value": certificate.private_key_and_cert_chain_pem.bytes().decode()}],
        "readinessProbe": {"httpGet": {"scheme": "HTTPS"}},
    }
    pod_spec = {"nodeSelector": {HOSTNAME: NODE}, "terminationGracePeriodSeconds": 1}
    cluster.deploy(namespace, App("policy", service=False, server="python", container=container, pod_spec=pod_spec))
    spec = {"selector": {"app": "policy"}, "ports": [{"port": 443, "targetPort": 8080}]}
    cluster.create(build_manifest("v1", "Service", "policy", spec), namespace)
    webhook = {
        "name": "nodes.lab.invalid",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": {"caBundle": cluster.ca_bundle, "service": {"name": "policy", "namespace": namespace}},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["nodes"]}],
    }
    header = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration"}
    cluster.create({**header, "metadata": {"name": "nodes"}, "webhooks": [webhook]})


def test_last_backend_of_a_webhook_on_nodes_is_refused_and_skip_pods_drains_around_it(cluster, namespace, ansible):
    reader = create_read_only_kubeconfig(cluster, namespace)
    deploy_node_webhook(cluster, namespace)
    consent, audit = {"allow_downtime": f"{namespace}/policy"}, cluster.start_audit()

    refused = ansible.run_maintenance(NODE, consent)

    assert refused.rc != 0 and audit.list_writes() == []
    assert "webhook nodes.lab.invalid" in refused.message and f"{NODE} could never be uncordoned" in refused.message
    assert "fix: -e node_maintenance_skip_pods=app=policy" in refused.message
    (row,) = ansible.run_module("drain_plan_info", {"nodes": NODE, "kubeconfig": reader, **consent})["plan"]
    assert not row["refuses"] and "grant list on validatingwebhookconfigurations" in str(row["warnings"])
    for state in ("drained", "restored"):
        assert not ansible.run_module("drain", {"nodes": NODE, "state": state, "skip_pods": ["app=policy"]})["failed"]
        assert cluster.is_cordoned(NODE) == (state == "drained")


def create_vm_instance(cluster, namespace):
    """Create a migratable VirtualMachineInstance, under a schemaless CRD, and return its owner reference."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": "kubevirt.io",
        "scope": "Namespaced",
        "names": {"kind": "VirtualMachineInstance", "plural": "virtualmachineinstances"},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }
    name = "virtualmachineinstances.kubevirt.io"
    cluster.create(build_manifest("apiextensions.k8s.io/v1", "CustomResourceDefinition", name, spec))
    instance = build_manifest("kubevirt.io/v1", "VirtualMachineInstance", "guest", {"evictionStrategy": "LiveMigrate"})
    instance["status"] = {"conditions": [{"type": "LiveMigratable", "status": "True"}]}
    uid = wait_until(lambda: cluster.create(instance, namespace), ignore=(KeyError, ApiError))["metadata"]["uid"]
    return {"apiVersion": "kubevirt.io/v1", "kind": instance["kind"], "name": "guest", "uid": uid, "controller": True}


def create_launcher_pod(cluster, namespace, owner, name, node):
    app = App(name, node, kind="Pod", labels={"vm": "guest"}, pod_spec={"restartPolicy": "Never"}, linger=0.1)
    launcher = app.build_manifests(cluster.image)[0]
    launcher["metadata"]["ownerReferences"] = [owner]
    cluster.create(launcher, namespace)
    wait_until(lambda: is_ready(cluster.get("pod", name, namespace)))


@pytest.mark.parametrize("protection", ["webhook", pytest.param("pdb", marks=pytest.mark.slow)])
def test_denied_eviction_starts_the_live_migration_of_a_vm(cluster, namespace, ansible, protection):
    """KubeVirt's webhook refuses every eviction of a running VM. Older releases leave the refusal to a PDB."""
    owner = create_vm_instance(cluster, namespace)
    create_launcher_pod(cluster, namespace, owner, "source", NODE)
    if protection == "pdb":
        spec = {"selector": {"matchLabels": {"app": "source"}}, "minAvailable": 1}
        pdb = build_manifest("policy/v1", "PodDisruptionBudget", "guest", spec)
        pdb["metadata"]["ownerReferences"] = [owner]
        cluster.create(pdb, namespace)
        wait_for_pdb_count(cluster, namespace, "guest", 1)
    eviction_requested, migrated = threading.Event(), threading.Event()

    def validate_eviction(request):
        if not request.get("dryRun"):
            eviction_requested.set()
        return None if migrated.is_set() or protection == "pdb" else (429, "Eviction triggered evacuation of VMI")

    with cluster.install_webhook(validate_eviction):
        run = ansible.start_module("drain", {"nodes": NODE})
        assert eviction_requested.wait(60)
        create_launcher_pod(cluster, namespace, owner, "target", "node-2")
        assert is_ready(cluster.get("pod", "source", namespace))
        cluster.run_kubectl("-n", namespace, "exec", "source", "--", "sh", "-c", "kill 1", check=False)
        migrated.set()
        result = run.wait().result

    assert not result["failed"] and is_node_drained(cluster, NODE)
    assert "goes down" not in run.output


def test_zalando_primary_is_evicted_after_the_switchover_that_the_cordon_starts(cluster, namespace, ansible):
    cluster.deploy(namespace, App("pg", APART, 2, kind="StatefulSet", service=False))
    pod_names = {pod["spec"]["nodeName"]: pod["metadata"]["name"] for pod in cluster.list_pods(namespace)}

    def set_role(node, role):
        cluster.patch("pod", pod_names[node], {"metadata": {"labels": {"spilo-role": role}}}, namespace)

    set_role(NODE, "master")
    spec = {"selector": {"matchLabels": {"spilo-role": "master"}}, "minAvailable": 1}
    pdb = build_manifest("policy/v1", "PodDisruptionBudget", "postgres-pg-pdb", spec)
    pdb["metadata"]["labels"] = {"application": "spilo", "cluster-name": "pg"}
    cluster.create(pdb, namespace)
    wait_for_pdb_count(cluster, namespace, "postgres-pg-pdb", 1)

    run = ansible.start_module("drain", {"nodes": NODE})
    run.wait_for("waits for PDB")
    assert cluster.is_cordoned(NODE)
    set_role(NODE, "replica")
    set_role("node-2", "master")
    result = run.wait().result

    assert (result["failed"], result["plan"][0]["verdict"]) == (False, "wait")
    assert is_node_drained(cluster, NODE)
