"""A lab's certificate authority, and kubeconfig files."""

import base64
import json
import ssl
from pathlib import Path
from typing import Any

import trustme
import yaml


def load_or_create_ca(directory: Path) -> trustme.CA:
    """Load the CA from ca.crt and ca.key in `directory`, creating both on first use."""
    cert, key = directory / "ca.crt", directory / "ca.key"
    if not cert.exists():
        ca = trustme.CA()
        ca.private_key_pem.write_to_path(key)
        ca.cert_pem.write_to_path(cert)
    return trustme.CA.from_pem(cert.read_bytes(), key.read_bytes())


def create_server_context(directory: Path, *names: str) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    load_or_create_ca(directory).issue_cert(*names).configure_cert(context)
    return context


def create_client_certificate(directory: Path, user: str) -> tuple[str, str]:
    """Return a client certificate for `user` and its key, in PEM format."""
    issued = load_or_create_ca(directory).issue_cert("client.lab.invalid", common_name=user)
    return issued.cert_chain_pems[0].bytes().decode(), issued.private_key_pem.bytes().decode()


def encode_ca_bundle(directory: Path) -> str:
    return base64.b64encode(load_or_create_ca(directory).cert_pem.bytes()).decode()


def write_kubeconfig(path: Path, server: str, ca_data: str, user: dict[str, Any]) -> Path:
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "lab", "cluster": {"server": server, "certificate-authority-data": ca_data}}],
        "users": [{"name": "lab", "user": user}],
        "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
        "current-context": "lab",
    }
    path.write_text(json.dumps(config, indent=2))
    return path


def read_kubeconfig(path: Path) -> tuple[str, str, dict[str, Any]]:
    """Return the server, CA data and user of a kubeconfig that has one of each."""
    config = yaml.safe_load(path.read_text())
    cluster = config["clusters"][0]["cluster"]
    return cluster["server"], cluster["certificate-authority-data"], config["users"][0]["user"]


def create_client_context(kubeconfig: Path) -> ssl.SSLContext:
    """Create a TLS context that trusts the kubeconfig's CA and presents its client certificate, if any."""
    _, ca_data, user = read_kubeconfig(kubeconfig)
    context = ssl.create_default_context(cadata=base64.b64decode(ca_data).decode())
    if "client-key-data" in user:
        pem = b"".join(base64.b64decode(user[f"client-{part}-data"]) for part in ("key", "certificate"))
        with trustme.Blob(pem).tempfile() as path:
            context.load_cert_chain(path)
    return context
