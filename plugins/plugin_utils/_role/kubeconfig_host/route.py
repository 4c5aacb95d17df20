"""Sends a client's requests through one host of kubeconfig_host, and fails over to another."""

from __future__ import annotations

import re
import threading
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from ....module_utils._errors import PreconditionError
from ....module_utils._kube.client import Client
from ....module_utils._kube.connection import ApiConnection, Credentials
from ....module_utils._modules.module import apply_environment_defaults
from ....module_utils._text import sanitize_line
from .kubeconfig import ApiAddress
from .tunnel import Tunnel

if TYPE_CHECKING:
    import socket
    from collections.abc import Callable, Sequence
    from pathlib import Path

    from ....module_utils._objects import Obj
    from .host_reader import KubeconfigHost
    from .kubeconfig import RemoteKubeconfig

# A failover takes at most their sum, which leaves time to renew the Lease before it expires.
_MONITOR_INTERVAL_SECONDS = 1
_MONITOR_TIMEOUT_SECONDS = 2
_PROBE_TIMEOUT_SECONDS = 10
_MEMBER_SERVER_NAME = "kubernetes.default.svc"  # In the certificate of every member, unlike the kubeconfig's server.


@dataclass(frozen=True)
class _Readiness:
    """The result of a request for /readyz. `problem` is empty if the API server is ready."""

    problem: str = ""
    has_responded: bool = True


class _Endpoint:
    """An API server's address, reached through one host."""

    def __init__(self, host: KubeconfigHost, address: ApiAddress, credentials: Credentials) -> None:
        self.host, self.tunnel = host, Tunnel(host.ssh_command, address, credentials.temp_directory)
        self._connection = ApiConnection(replace(credentials, dialer=self.tunnel.open_socket))

    def check_readiness(self, timeout: float) -> _Readiness:
        from urllib3.exceptions import HTTPError

        connection, log_length = self._connection, len(self.tunnel.read_log())
        url, headers = f"{connection.server}/readyz", connection.build_headers()
        try:
            status = connection.pool.urlopen(
                "GET", url, headers=headers, timeout=timeout, retries=False, redirect=False
            ).status
        except HTTPError as error:
            # If the host cannot connect, the client sees only a closed socket.
            cause = "".join(re.findall(r"open failed: (.*)", self.tunnel.read_log()[log_length:])[-1:]) or str(error)
            hint = " (set AllowTcpForwarding in sshd_config)" if "administratively prohibited" in cause else ""
            return _Readiness(sanitize_line(cause) + hint, has_responded=False)
        return _Readiness("" if status == 200 else f"/readyz returned {status}")


def select_kubeconfig(hosts: Sequence[KubeconfigHost]) -> RemoteKubeconfig:
    """Return the first kubeconfig of `hosts`. Raise if there is none, or if they belong to different clusters."""
    kubeconfigs = {host.name: host.kubeconfig for host in hosts if host.kubeconfig}
    if not kubeconfigs:
        problems = "".join(f"\n- {host.name}: {host.problem}" for host in hosts)
        raise PreconditionError(f"Cannot read the kubeconfig on any host of kubeconfig_host:{problems}")
    first_name, first = next(iter(kubeconfigs.items()))
    for name, other in kubeconfigs.items():
        certificates, other_certificates = first.ca_certificates, other.ca_certificates
        if not (certificates & other_certificates if certificates else first.address == other.address):
            raise PreconditionError(
                f"kubeconfig_host must name hosts of one cluster, but {first.path} on {first_name} and "
                f"{other.path} on {name} have no CA certificate in common."
            )
    return first


class ApiRoute:
    """The tunnels of one run. All use the first host's credentials and CA, so none can lead to another cluster."""

    def __init__(
        self, hosts: Sequence[KubeconfigHost], params: Obj, directory: Path, report: Callable[[str], None]
    ) -> None:
        kubeconfig, self._report = select_kubeconfig(hosts), report
        content = kubeconfig.content
        options = apply_environment_defaults({**params, "kubeconfig": content, "context": content["current-context"]})
        self._credentials = Credentials(options, directory, self._open_socket, kubeconfig.client_key)
        self._endpoints = [
            _Endpoint(host, (host.kubeconfig or kubeconfig).address, self._credentials)
            for host in sorted(hosts, key=lambda host: host.is_unreachable)
            if host.kubeconfig or host.is_unreachable
        ]
        self._active = self._endpoints[0]
        self._member_endpoints: dict[tuple[str, ApiAddress], _Endpoint] = {}
        self._closed, self._lock = threading.Event(), threading.Lock()

    def connect(self, checkpoint: Callable[[], None]) -> Client:
        """Open a tunnel to every host, and return a client that uses the first one whose API server is ready."""
        for endpoint in self._endpoints:
            endpoint.tunnel.start()
        self._activate_endpoint(self._select_first_endpoint())
        threading.Thread(target=self._monitor_endpoints, daemon=True).start()
        client = Client(self._credentials, checkpoint)
        client.probe_api_server = self._probe_member
        return client

    def close(self) -> None:
        with self._lock:
            self._closed.set()
        for endpoint in (*self._endpoints, *self._member_endpoints.values()):
            endpoint.tunnel.close()

    def _open_socket(self, timeout: float) -> tuple[socket.socket, str]:
        return self._active.tunnel.open_socket(timeout)

    def _activate_endpoint(self, endpoint: _Endpoint, cause: str = "") -> None:
        self._active = endpoint
        self._report(f"reaching the API server through {endpoint.host.name}{cause}")

    def _select_first_endpoint(self) -> _Endpoint:
        """Prefer a ready API server, and then any that responds: the client explains an error such as 401 better."""
        results: dict[_Endpoint, _Readiness] = {}
        for endpoint in self._endpoints:
            endpoint.tunnel.wait_until_started()
            results[endpoint] = endpoint.check_readiness(_PROBE_TIMEOUT_SECONDS)
            if not results[endpoint].problem:
                return endpoint
        if responding := [endpoint for endpoint, result in results.items() if result.has_responded]:
            return responding[0]
        problems = "".join(
            f"\n- {endpoint.tunnel.address} from {endpoint.host.name}: {result.problem}"
            for endpoint, result in results.items()
        )
        raise PreconditionError(f"Cannot reach the API server through any host of kubeconfig_host:{problems}")

    def _monitor_endpoints(self) -> None:
        """Keep all tunnels open, so that a failover needs no login. With no ready host, the active one stays."""
        while not self._closed.wait(_MONITOR_INTERVAL_SECONDS):
            for endpoint in self._endpoints:
                endpoint.tunnel.start()
            active = self._active
            standbys = [endpoint for endpoint in self._endpoints if endpoint is not active]
            if not (standbys and (problem := active.check_readiness(_MONITOR_TIMEOUT_SECONDS).problem)):
                continue
            for standby in standbys:
                if not standby.check_readiness(_MONITOR_TIMEOUT_SECONDS).problem:
                    self._activate_endpoint(standby, f" instead of {active.host.name}: {problem}")
                    active.tunnel.stop()  # Otherwise pooled connections and hung requests would stay on it.
                    break

    def _probe_member(self, ip_address: str, port: int) -> str:
        """Return why the API server at `ip_address` is not ready, as seen from the active host, or "" if it is."""
        host, address = self._active.host, ApiAddress(ip_address, port, _MEMBER_SERVER_NAME)
        with self._lock:
            if self._closed.is_set():
                return "the run has ended"
            if (host.name, address) not in self._member_endpoints:
                self._member_endpoints[host.name, address] = _Endpoint(host, address, self._credentials)
            endpoint = self._member_endpoints[host.name, address]
        endpoint.tunnel.start()
        endpoint.tunnel.wait_until_started()
        problem = endpoint.check_readiness(_PROBE_TIMEOUT_SECONDS).problem
        return problem and f"{address} from {host.name}: {problem}"
