"""Connection options: the modules accept what kubectl accepts, use the given identity and leak no credential."""

import base64
import json
import subprocess
import sys
from pathlib import Path

import pytest
import trustme
import yaml

from tests.lab import ApiError, App, ConnectProxy, FaultProxy, credentials, wait_until
from tests.lab.api import Api
from tests.soak.invariants import is_node_unchanged

UNREACHABLE_URL = "https://127.0.0.1:1"
# Prints a file as an exec plugin's credential.
PLUGIN = f"""#!{sys.executable}
import json, os, sys
version = json.loads(os.environ["KUBERNETES_EXEC_INFO"])["apiVersion"]
status = json.load(open(os.path.join(os.environ["CREDENTIAL_DIRECTORY"], sys.argv[1])))
print(json.dumps({{"apiVersion": version, "kind": "ExecCredential", "status": status}}))
"""


def encode_base64(text):
    return base64.b64encode(text.encode()).decode()


class ConnectionHarness:
    """Creates credentials and kubeconfigs, and reads from the audit log which user a task authenticated as."""

    def __init__(self, cluster, namespace, ansible):
        self.cluster, self.namespace, self.ansible = cluster, namespace, ansible
        self.server, self.ca_data, _ = credentials.read_kubeconfig(cluster.kubeconfig)
        self.ca_file = self.write_file("ca.crt", base64.b64decode(self.ca_data).decode())
        self.admin = self.create_token("admin")
        role = {"kind": "ClusterRole", "name": "cluster-admin"}
        binding = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRoleBinding", "roleRef": role}
        groups = [{"kind": "Group", "name": "system:authenticated"}]
        cluster.create({**binding, "metadata": {"name": namespace}, "subjects": groups})

    def create_token(self, account):
        return self.cluster.create_token(self.namespace, account)

    def write_file(self, name, content, encoding="utf-8"):
        path = self.ansible.directory / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content), encoding=encoding)
        return str(path)

    def make_kubeconfig(self, user=None, name="lab", **cluster):
        cluster_entry = {"server": self.server, "certificate-authority-data": self.ca_data}
        cluster_entry.update({key.replace("_", "-"): value for key, value in cluster.items()})
        return {
            "clusters": [{"name": name, "cluster": {key: value for key, value in cluster_entry.items() if value}}],
            "users": [{"name": name, "user": user or {"token": self.admin}}],
            "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
            "current-context": name,
        }

    def make_exec_user(self, name, status, version="v1beta1"):
        Path(self.write_file("bin/plugin", PLUGIN)).chmod(0o700)
        self.write_file(name, status)
        environment = [{"name": "CREDENTIAL_DIRECTORY", "value": str(self.ansible.directory)}]
        command = {"command": str(self.ansible.directory / "bin/plugin"), "args": [name], "env": environment}
        return {"exec": {"apiVersion": f"client.authentication.k8s.io/{version}", **command}}

    def create_certificate(self, user):
        if self.cluster.provider.spec.provider != "local":
            pytest.skip("only the local provider's API server trusts the lab's authority")
        return credentials.create_client_certificate(self.cluster.directory, user)

    def run_cases(self, cases, **options):
        """Return each case's authenticated user, or its error message. Upper-case keys are environment variables."""
        tasks = []
        for name, settings in cases.items():
            self.cluster.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}}, self.namespace)
            arguments = {key: value for key, value in settings.items() if key.islower()}
            environment = {key: value for key, value in settings.items() if key.isupper()}
            subject = {"kind": "ConfigMap", "namespace": self.namespace, "name": name}
            call = {"graceful.k8s.blame_info": {**subject, **arguments}, "environment": environment}
            tasks.append({**call, "ignore_errors": True})
        audit = self.cluster.start_audit()
        run = self.ansible.run_tasks(tasks, env={"K8S_AUTH_KUBECONFIG": None}, **options)
        results = dict(zip(cases, run.get_results(), strict=True))
        served = {name for name, result in results.items() if not result["failed"]}
        wait_until(lambda: served <= {request.name for request in audit.list_requests()}, what="the audit log")
        users = {request.name: request.user.rpartition(":")[2] for request in audit.list_requests()}
        return {name: users[name] if name in served else result["msg"] for name, result in results.items()}


@pytest.fixture
def harness(cluster, namespace, ansible):
    return ConnectionHarness(cluster, namespace, ansible)


def find_files_containing(directory, *secrets):
    files = (path for path in directory.rglob("*") if path.is_file() and ".lab" not in path.parts)
    return [path for path in files if any(secret.encode() in path.read_bytes() for secret in secrets)]


def test_every_credential_type_authenticates_as_its_user(harness):
    def make_bearer_user(name):
        return {"token": harness.create_token(name)}

    def write_kubeconfig(name):
        return harness.write_file(f"{name}.conf", harness.make_kubeconfig(make_bearer_user(name), name))

    def make_certificate_parts(name):
        return zip(("certificate", "key"), harness.create_certificate(name), strict=True)

    harness.write_file(".kube/config", harness.make_kubeconfig(make_bearer_user("home")))
    harness.write_file("near/token", harness.create_token("relative") + "\n")
    harness.write_file("near/ca.crt", Path(harness.ca_file).read_text())
    relative = harness.make_kubeconfig(
        {"tokenFile": "token"}, certificate_authority="ca.crt", certificate_authority_data=None
    )
    direct = {"host": harness.server, "ca_cert": harness.ca_file}
    files = {part: harness.write_file(f"{part}.pem", pem) for part, pem in make_certificate_parts("cert-files")}
    issued = {f"client{part.title()}Data": pem for part, pem in make_certificate_parts("exec-cert")}
    expiring = {**make_bearer_user("exec-expiring"), "expirationTimestamp": "2000-01-01T00:00:00Z"}
    cases = {
        "home": {},
        "path": {"kubeconfig": write_kubeconfig("path")},
        "first": {
            "KUBECONFIG": ":".join(
                [harness.write_file("empty", ""), "/no/such", write_kubeconfig("first"), write_kubeconfig("b")]
            )
        },
        "context": {"kubeconfig": [write_kubeconfig("a"), write_kubeconfig("context")], "context": "context"},
        "dict": {"kubeconfig": harness.make_kubeconfig(make_bearer_user("dict"))},
        "relative": {"kubeconfig": harness.write_file("near/config", relative)},
        "token": {**direct, "api_key": harness.create_token("token") + "\n"},
        "variables": {
            "K8S_AUTH_HOST": harness.server,
            "K8S_AUTH_SSL_CA_CERT": harness.ca_file,
            "K8S_AUTH_API_KEY": harness.create_token("variables"),
        },
        "outright": {
            "kubeconfig": write_kubeconfig("outright"),
            "K8S_AUTH_HOST": UNREACHABLE_URL,
            "K8S_AUTH_API_KEY": harness.admin,
        },
        "unverified": {
            "host": harness.server,
            "api_key": harness.create_token("unverified"),
            "validate_certs": "false",
        },
        "cert-files": {**direct, "client_cert": files["certificate"], "client_key": files["key"]},
        "cert-data": {
            "kubeconfig": harness.make_kubeconfig(
                {f"client-{k}-data": encode_base64(pem) for k, pem in make_certificate_parts("cert-data")}
            )
        },
        "exec-token": {
            "kubeconfig": harness.make_kubeconfig(harness.make_exec_user("exec-token", make_bearer_user("exec-token")))
        },
        "exec-expiring": {
            "kubeconfig": harness.make_kubeconfig(harness.make_exec_user("exec-expiring", expiring, "v1"))
        },
        "exec-cert": {"kubeconfig": harness.make_kubeconfig(harness.make_exec_user("exec-cert", issued))},
        "named": {
            "kubeconfig": harness.make_kubeconfig(
                make_bearer_user("named"),
                server=harness.server.replace("127.0.0.1", "127.1"),
                tls_server_name="127.0.0.1",
            )
        },
        "acted": {"impersonate_user": "acted", "impersonate_groups": ["a", "b"]},
        "as": {
            "kubeconfig": harness.make_kubeconfig({"token": harness.admin, "as": "as", "as-user-extra": {"a/b": ["c"]}})
        },
    }
    assert harness.run_cases(cases) == {name: name for name in cases}


def test_kubeconfig_is_read_exactly_when_kubectl_reads_it(harness, cluster):
    config = harness.make_kubeconfig()
    text, second_document = yaml.safe_dump(config), yaml.safe_dump(harness.make_kubeconfig(server=UNREACHABLE_URL))
    accepted = {
        "utf-16": (text.replace("\n", "\r\n"), "utf-16"),
        "utf-16-be": ("\ufeff" + text, "utf-16-be"),
        "utf-16-json": (json.dumps(config), "utf-16"),
        "utf-8-mark": (text, "utf-8-sig"),
        "tab-indented-json": (json.dumps(config, indent="\t"),),
        "last-separator": (text + "---\n",),
        "second-document": (f"---\n{text}---\n{second_document}",),
        "last-tab": (text.rstrip() + "\t",),
        "tabs-at-line-ends": (text.replace("\n", "\t\n"),),
    }
    refused = {
        "tab-indented-yaml": (text.replace("\n    ", "\n\t"),),
        "utf-16-unmarked": (text, "utf-16-le"),
    }
    files = {name: harness.write_file(name, *form) for name, form in {**accepted, **refused}.items()}

    def can_kubectl_read(file):
        command = [cluster.provider.bin / "kubectl", "--kubeconfig", file, "get", "--raw", "/api"]
        return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False).returncode == 0

    outcomes = harness.run_cases({name: {"kubeconfig": file} for name, file in files.items()})
    assert {name for name, file in files.items() if can_kubectl_read(file)} == set(accepted)
    assert {name for name, outcome in outcomes.items() if outcome == "admin"} == set(accepted)
    assert all("not a valid kubeconfig" in outcomes[name] for name in refused)


def test_invalid_connection_option_is_named_and_has_no_fallback(harness):
    harness.write_file(".kube/config", harness.make_kubeconfig())
    secret = "s3cr3t-do-not-print"
    unrelated_file = harness.write_file("stranger.crt", trustme.CA().cert_pem.bytes().decode())
    direct = {"host": harness.server, "ca_cert": harness.ca_file}
    invalid_certificate = {f"client-{part}-data": encode_base64(secret) for part in ("certificate", "key")}
    cases = {
        "missing": ({"kubeconfig": "/no/such"}, "no such file"),
        "missing-variable": ({"KUBECONFIG": "/no/such"}, "no such file"),
        "empty": ({"kubeconfig": {}}, "kubeconfig is empty"),
        "context": ({"context": "elsewhere"}, "elsewhere"),
        "no-server": ({"kubeconfig": harness.make_kubeconfig(server=None)}, "has no server URL"),
        "broken": (
            {"kubeconfig": harness.write_file("broken", f"users: [token: {secret}: {{")},
            "not a valid kubeconfig",
        ),
        "text": ({"kubeconfig": f"users:\n- token: {secret}\n"}, "a file's content"),
        "host-alone": (direct, "system:anonymous"),
        "rejected": ({**direct, "api_key": secret}, "401"),
        "unknown-authority": ({"host": harness.server, "api_key": secret}, "CERTIFICATE_VERIFY_FAILED"),
        "other-authority": ({"ca_cert": unrelated_file}, "CERTIFICATE_VERIFY_FAILED"),
        "no-authority": ({"ca_cert": harness.write_file("junk", "junk")}, "Cannot use the CA certificate"),
        "other-name": ({"kubeconfig": harness.make_kubeconfig(tls_server_name="other.invalid")}, "other.invalid"),
        "key-as-text": ({"client_key": f"-----BEGIN {secret}"}, "client_key must be the path"),
        "bad-key": ({"kubeconfig": harness.make_kubeconfig(invalid_certificate)}, "Cannot use the client certificate"),
        "plugin": (
            {"kubeconfig": harness.make_kubeconfig(harness.make_exec_user("odd", {"tokn": secret}))},
            "returned no credential",
        ),
        "proxy": ({"proxy": f"http://me:{secret}@127.0.0.1:port"}, "not a valid"),
        "headers": ({"proxy_headers": {"basic_auth": secret, "typo": 1}}, "typo"),
        "flag": ({"K8S_AUTH_VERIFY_SSL": "maybe"}, "must be true or false"),
        "closed": ({"host": UNREACHABLE_URL.replace("//", f"//me:{secret}@")}, f"Cannot reach {UNREACHABLE_URL}"),
    }
    outcomes = harness.run_cases({name: settings for name, (settings, _) in cases.items()}, args=["-vvvv"])
    assert {name: message for name, message in outcomes.items() if cases[name][1] not in message} == {}
    # Ansible quotes the playbook's source around a failed task, and the test wrote the secret there.
    printed = [line.text for line in harness.ansible.runs[0].lines if "gather_facts" not in line.text]
    assert [line for line in printed if secret in line or harness.admin in line] == []


def test_proxies_and_their_exemptions(harness):
    # As in kubectl, loopback bypasses the environment's proxy. The spelling 127.1 is not recognized as loopback.
    non_loopback = {
        "kubeconfig": harness.make_kubeconfig(
            server=harness.server.replace("127.0.0.1", "127.1"), tls_server_name="127.0.0.1"
        )
    }
    loopback = {"kubeconfig": harness.make_kubeconfig()}
    with ConnectProxy() as variable, ConnectProxy() as option, ConnectProxy() as file, ConnectProxy() as unused:
        cases = {
            "variable": {**non_loopback, "HTTPS_PROXY": variable.url, "NO_PROXY": "other.invalid"},
            "option": {**loopback, "proxy": option.url.replace("//", "//me:p%40ss@"), "HTTPS_PROXY": unused.url},
            "file": {"kubeconfig": harness.make_kubeconfig(proxy_url=file.url), "HTTPS_PROXY": unused.url},
            "exempt": {**non_loopback, "HTTPS_PROXY": unused.url, "NO_PROXY": "other.invalid, 127.1"},
            "all-exempt": {**non_loopback, "HTTPS_PROXY": unused.url, "NO_PROXY": "*"},
            "network": {**loopback, "proxy": unused.url, "no_proxy": "127.0.0.0/8"},
            "loopback": {**loopback, "HTTPS_PROXY": unused.url},
        }
        assert harness.run_cases(cases) == dict.fromkeys(cases, "admin")
    assert [bool(proxy.connections) for proxy in (variable, option, file, unused)] == [True, True, True, False]
    assert set(option.logins) == {f"Basic {encode_base64('me:p@ss')}"}


def test_exec_plugins_token_is_renewed_during_the_drain_and_the_rollback(harness, cluster, namespace, ansible):
    cluster.deploy(namespace, App("web", on="node-1", ready_on=["node-1"], service=False))
    accounts = ["first", "second", "third"]
    tokens = {account: harness.create_token(account) for account in accounts}

    def is_rejected(token):
        try:
            Api(credentials.write_kubeconfig(ansible.directory / "old", harness.server, harness.ca_data, token)).list(
                "node"
            )
        except ApiError as error:
            return error.status == 401

    def expire_token():
        old = accounts.pop(0)
        Path(harness.write_file("next", {"token": tokens[accounts[0]]})).rename(ansible.directory / "credential")
        cluster.delete("sa", old, namespace)
        wait_until(lambda: is_rejected({"token": tokens[old]}), what="the API server to forget the token")

    audit = cluster.start_audit()
    with FaultProxy(cluster) as proxy:
        proxy.call_before("PATCH /api/v1/nodes/", expire_token)
        proxy.call_before("PATCH .*/deployments/", expire_token, skip=1)
        user = harness.make_exec_user("credential", {"token": tokens["first"]})
        config = harness.make_kubeconfig(user, server=proxy.server, certificate_authority_data=cluster.ca_bundle)
        result = ansible.run_module("drain", {"nodes": "node-1", "rollout_timeout": 2, "kubeconfig": config})
    assert (result["failed"], result["undone"]) == (True, True)
    assert is_node_unchanged(cluster, "node-1")
    patches = [r for r in audit.list_writes() if r.resource == "deployments" and r.code == 200]
    assert [request.user.rpartition(":")[2] for request in (patches[0], patches[-1])] == ["second", "third"]


def test_no_credential_is_printed_logged_reported_or_left_on_disk(harness, cluster, namespace, ansible):
    cluster.deploy(namespace, App("web", on="node-1", service=False))
    certificate, key = harness.create_certificate("operator")
    user = {
        "client-certificate-data": encode_base64(certificate),
        "client-key-data": encode_base64(key),
        "token": harness.admin,
    }
    secrets = [harness.admin, encode_base64(key)[60:120], key.splitlines()[1], "pr0xy-password"]
    temporary = ansible.directory / "tmp"
    temporary.mkdir()
    leaks_during_run = []
    with (
        ConnectProxy() as tunnel,
        cluster.install_webhook(lambda _: leaks_during_run.append(find_secret_files()), "nodes", "UPDATE"),
    ):

        def find_secret_files():
            return find_files_containing(ansible.directory, *secrets)

        connection = {
            "kubeconfig": harness.make_kubeconfig(user),
            "proxy": tunnel.url.replace("//", "//me:pr0xy-password@"),
        }
        variables = ansible.directory / ".lab/variables.json"
        variables.parent.mkdir()
        variables.write_text(json.dumps({f"node_maintenance_{name}": value for name, value in connection.items()}))
        options = {"args": ["-vvvv", "-e", f"@{variables}"], "env": {"TMPDIR": temporary}}
        run = ansible.run_maintenance("node-1", {"log_file": "events.log"}, **options)
    assert run.rc == 0
    assert f"using the cluster at {harness.server}" in run.wait_for(r"^\d\d:\d\d:\d\d ").text
    assert leaks_during_run
    assert not any(leaks_during_run)

    arguments = {"nodes": "node-1", "kubeconfig": "{{ node_maintenance_kubeconfig }}"}
    as_module = [
        {"graceful.k8s.drain": {**arguments, **extra_arguments}, "async": 120, "poll": 1, "ignore_errors": True}
        for extra_arguments in (
            {"state": "restored"},
            {"state": "typo"},
            {"proxy": "{{ node_maintenance_proxy }}:port"},
        )
    ]
    modules = ansible.run_tasks(as_module, **options)
    assert [result["failed"] for result in modules.get_results()] == [False, True, True]
    assert [secret for secret in secrets if secret in run.output + modules.output + json.dumps(run.stats)] == []
    assert find_files_containing(
        ansible.directory, harness.server
    )  # The log and the report are among what is searched.
    assert find_files_containing(ansible.directory, *secrets) == []
