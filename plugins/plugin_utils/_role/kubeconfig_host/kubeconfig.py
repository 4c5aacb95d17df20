"""Reads a kubeconfig on a host, and reduces it to values that refer to nothing on the controller."""

from __future__ import annotations

import base64
import posixpath
import re
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from ....module_utils._errors import MaintenanceError
from ....module_utils._objects import Obj
from ....module_utils._text import sanitize_line

DEFAULT_PATHS = (
    "/etc/kubernetes/admin.conf",
    "/etc/rancher/k3s/k3s.yaml",
    "/etc/rancher/rke2/rke2.yaml",
    "/var/snap/microk8s/current/credentials/client.config",
)
# Every other key is dropped, since it could make the controller read a file or run a program that the host names.
_CLUSTER_KEYS = ("server", "insecure-skip-tls-verify")
_USER_KEYS = ("token", "username", "password", "as", "as-uid", "as-groups", "as-user-extra")
_UNSUPPORTED_KEYS = ("exec", "auth-provider", "proxy-url")
_READ_SCRIPT = """\
index=0
for path in {paths}; do
  if [ -f "$path" ] && [ -r "$path" ]; then echo; echo "file $index: $(base64 <"$path" | tr -d '\\n')."; exit; fi
  index=$((index + 1))
done
echo; echo 'no file'"""

ScriptRunner = Callable[[str], Obj]  # Runs a shell script on the host, and returns its stdout and stderr.


@dataclass(frozen=True)
class ApiAddress:
    """Where an API server listens, as seen from a host, and the name that its certificate must have."""

    host: str
    port: int
    server_name: str

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@dataclass(frozen=True)
class RemoteKubeconfig:
    """One context of a host's kubeconfig. `content` lacks the key, which the kubernetes package would write to disk."""

    path: str
    address: ApiAddress
    ca_certificates: frozenset[str]
    content: Obj = field(repr=False)
    client_key: bytes = field(repr=False)


def read_kubeconfig(run_script: ScriptRunner, path: str | None, context_name: str | None) -> RemoteKubeconfig:
    """Read the kubeconfig at `path`, or else at the first of DEFAULT_PATHS that exists, and the files that it names."""
    import yaml
    from yaml.cyaml import CSafeLoader

    found_path, content = _read_first_file(run_script, [path] if path else DEFAULT_PATHS)
    try:
        config, *_other_documents = yaml.load_all(content, CSafeLoader)
        return _extract_context(run_script, found_path, config, context_name)
    except (yaml.YAMLError, AttributeError, KeyError, TypeError, ValueError):
        # These errors quote the file, credentials included.
        raise MaintenanceError(f"{found_path} is not a valid kubeconfig") from None


def _extract_context(run_script: ScriptRunner, path: str, config: Obj, context_name: str | None) -> RemoteKubeconfig:
    def find_entry(kind: str, name: object) -> Obj:
        entry = next((entry for entry in config.get(f"{kind}s") or () if entry["name"] == name), None)
        if entry is None:
            raise MaintenanceError(f"{path} has no {kind} {name!r}")
        return dict(entry[kind])

    def read_file(name: str) -> bytes:
        return _read_first_file(run_script, [posixpath.join(posixpath.dirname(path), name)])[1]

    def read_value(entry: Obj, key: str) -> bytes:
        if entry.get(f"{key}-data"):
            return base64.b64decode(entry[f"{key}-data"])
        return read_file(entry[key]) if entry.get(key) else b""

    name = context_name or config.get("current-context")
    context = find_entry("context", name)
    cluster, user = find_entry("cluster", context["cluster"]), find_entry("user", context["user"])
    if unsupported_keys := [key for key in _UNSUPPORTED_KEYS if cluster.get(key) or user.get(key)]:
        raise MaintenanceError(f"{path} uses {unsupported_keys[0]}, which kubeconfig_host does not support")
    url = urlsplit(cluster["server"])
    if url.scheme != "https" or not url.hostname or not re.fullmatch(r"[\w.:-]+", url.hostname):
        raise MaintenanceError(f"the server in {path} is not an https:// URL")
    ca_bundle = read_value(cluster, "certificate-authority")
    new_cluster = {key: cluster[key] for key in _CLUSTER_KEYS if key in cluster}
    new_user = {key: user[key] for key in _USER_KEYS if key in user}
    if ca_bundle:
        new_cluster["certificate-authority-data"] = base64.b64encode(ca_bundle).decode()
    if certificate := read_value(user, "client-certificate"):
        new_user["client-certificate-data"] = base64.b64encode(certificate).decode()
    if user.get("tokenFile"):
        new_user["token"] = read_file(user["tokenFile"]).decode().strip()
    return RemoteKubeconfig(
        path,
        ApiAddress(url.hostname, url.port or 443, str(cluster.get("tls-server-name") or url.hostname)),
        frozenset(re.findall(r"BEGINCERTIFICATE-+([^-]+)", "".join(ca_bundle.decode().split()))),
        {
            "current-context": name,
            "contexts": [{"name": name, "context": {"cluster": "cluster", "user": "user"}}],
            "clusters": [{"name": "cluster", "cluster": new_cluster}],
            "users": [{"name": "user", "user": new_user}],
        },
        read_value(user, "client-key"),
    )


def _read_first_file(run_script: ScriptRunner, paths: Sequence[str]) -> tuple[str, bytes]:
    """Return the first of `paths` that is readable on the host, and its content. The output may have a login banner."""
    words = (f'"$HOME"/{shlex.quote(path[2:])}' if path.startswith("~/") else shlex.quote(path) for path in paths)
    result = run_script(_READ_SCRIPT.format(paths=" ".join(words)))
    if match := re.search(r"^file (\d): ([A-Za-z0-9+/=]*)\.\s*$", result["stdout"], re.MULTILINE):
        return paths[int(match[1])], base64.b64decode(match[2])
    if re.search(r"^no file\s*$", result["stdout"], re.MULTILINE):
        raise MaintenanceError(f"there is no readable file {' or '.join(paths)}")
    # With a terminal, become prints its error to stdout. What follows the marker is part of the file.
    output = re.split(r"file \d: ", result["stdout"])[0]
    raise MaintenanceError(f"the command that reads it failed: {sanitize_line(output + result['stderr'])[-300:]}")
