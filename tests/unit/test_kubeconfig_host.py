"""Reading a host's kubeconfig, with a local shell as the host, and the options that accompany kubeconfig_host."""

import base64
import json
import os
import subprocess

import pytest
import trustme

from plugins.module_utils._errors import MaintenanceError
from plugins.module_utils._kube.connection import ApiConnection, Credentials
from plugins.module_utils._modules.module import CONNECTION_SPEC
from plugins.plugin_utils._role.kubeconfig_host.host_reader import KubeconfigHost
from plugins.plugin_utils._role.kubeconfig_host.kubeconfig import read_kubeconfig
from plugins.plugin_utils._role.kubeconfig_host.route import select_kubeconfig
from plugins.plugin_utils._role.kubeconfig_host.validation import validate_connection_options


@pytest.fixture
def read(tmp_path):
    """A function that writes a kubeconfig into the host's home directory, and reads it through a terminal."""

    def run_script(script):
        environment = {"HOME": str(tmp_path), "PATH": os.environ["PATH"]}
        output = subprocess.check_output(["sh", "-c", script], env=environment, text=True)
        return {"stdout": f"A login banner without a line break{output}".replace("\n", "\r\n"), "stderr": ""}

    def write_and_read(cluster=None, user=None, *, text=None, name="config", context=None):
        config = {
            "current-context": "a",
            "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
            "clusters": [{"name": "a", "cluster": {"server": "https://127.0.0.1:1", **(cluster or {})}}],
            "users": [{"name": "a", "user": user or {}}],
        }
        (tmp_path / name).write_text(json.dumps(config) if text is None else text)
        return read_kubeconfig(run_script, f"~/{name}", context)

    return write_and_read


def encode_certificates(*authorities):
    return base64.b64encode(b"".join(ca.cert_pem.bytes() for ca in authorities)).decode()


def test_referenced_files_are_read_on_the_host_and_the_key_is_loaded_without_a_file(read, tmp_path):
    ca = trustme.CA()
    client = ca.issue_cert("client.invalid")
    ca.cert_pem.write_to_path(tmp_path / "ca.crt")
    client.cert_chain_pems[0].write_to_path(tmp_path / "client.crt")
    client.private_key_pem.write_to_path(tmp_path / "client.key")
    (tmp_path / "token").write_text("s3cret\n")
    user = {"client-certificate": "client.crt", "client-key": str(tmp_path / "client.key"), "tokenFile": "token"}

    kubeconfig = read({"certificate-authority": "ca.crt"}, user)

    assert kubeconfig.client_key == client.private_key_pem.bytes() and "s3cret" not in repr(kubeconfig)
    assert kubeconfig.content["users"][0]["user"].keys() == {"client-certificate-data", "token"}
    options = {"kubeconfig": kubeconfig.content}
    connection = ApiConnection(Credentials(options, tmp_path, client_key=kubeconfig.client_key))
    assert connection.build_headers()["Authorization"] == "Bearer s3cret"
    with pytest.raises(MaintenanceError, match="Cannot use the client certificate with its key"):
        ApiConnection(Credentials(options, tmp_path, client_key=ca.private_key_pem.bytes()))


@pytest.mark.parametrize(
    ("cluster", "expected_address", "expected_name"),
    [
        ({"server": "https://[::1]:6443"}, "[::1]:6443", "::1"),
        ({"server": "https://api.invalid/prefix"}, "api.invalid:443", "api.invalid"),
        ({"tls-server-name": "kubernetes"}, "127.0.0.1:1", "kubernetes"),
    ],
)
def test_server_address_and_certificate_name(read, cluster, expected_address, expected_name):
    address = read(cluster).address
    assert (str(address), address.server_name) == (expected_address, expected_name)


def test_path_stays_text_in_the_shell(read):
    assert read(name="it's $(false) `a` *").path == "~/it's $(false) `a` *"


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ({"user": {"exec": {"command": "get-token"}}}, "uses exec"),
        ({"cluster": {"proxy-url": "http://proxy.invalid"}}, "uses proxy-url"),
        ({"cluster": {"server": "http://127.0.0.1:1"}}, "not an https:// URL"),
        ({"cluster": {"server": "https://127.0.0.1:s3cret"}}, "not a valid kubeconfig"),
        ({"user": {"client-key": "absent.key"}}, "no readable file ~/absent.key"),
        ({"context": "b"}, "has no context 'b'"),
        ({"text": "token: s3cret: ["}, "not a valid kubeconfig"),
        ({"text": ""}, "not a valid kubeconfig"),
    ],
)
def test_unusable_kubeconfig_is_refused_without_its_content(read, arguments, expected_message):
    with pytest.raises(MaintenanceError, match=expected_message) as raised:
        read(**arguments)
    assert "s3cret" not in str(raised.value)


def test_truncated_output_is_not_quoted():
    with pytest.raises(MaintenanceError, match=r"failed: Connection closed$"):
        read_kubeconfig(lambda _script: {"stdout": "\nfile 0: czNjcmV0", "stderr": "Connection closed"}, None, None)


def test_hosts_must_share_a_ca_certificate_as_they_do_during_a_rotation(read):
    old_ca, new_ca = trustme.CA(), trustme.CA()
    old, both, new = (
        KubeconfigHost(name, kubeconfig=read({"certificate-authority-data": encode_certificates(*authorities)}))
        for name, authorities in {"old": [old_ca], "both": [new_ca, old_ca], "new": [new_ca]}.items()
    )
    unreachable = KubeconfigHost("off", problem="Connection refused", is_unreachable=True)

    assert select_kubeconfig([unreachable, old, both]) is old.kubeconfig
    with pytest.raises(MaintenanceError, match=r"on old and .* on new have no CA certificate in common"):
        select_kubeconfig([old, new])
    with pytest.raises(MaintenanceError, match="off: Connection refused"):
        select_kubeconfig([unreachable])


@pytest.mark.parametrize(
    ("options", "hosts", "expected_message"),
    [
        ({}, [], "'servers' matches no host"),
        ({"kubeconfig": {"users": "s3cret"}}, ["a"], "must be one path"),
        ({"kubeconfig": "users:\n- token: s3cret"}, ["a"], "must be one path"),
        ({"api_key": "s3cret"}, ["a"], "node_maintenance_api_key would be ignored"),
    ],
)
def test_contradicting_options_are_refused(options, hosts, expected_message):
    params = dict.fromkeys(CONNECTION_SPEC) | {"kubeconfig_host": "servers", **options}
    with pytest.raises(MaintenanceError, match=expected_message) as raised:
        validate_connection_options(params, hosts)
    assert "s3cret" not in str(raised.value)
