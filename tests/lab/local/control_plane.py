"""The files and command lines of etcd, the API server, the controller manager, the scheduler and kube-proxy."""

import json
import secrets
from dataclasses import dataclass
from pathlib import Path

from .. import audit, credentials
from . import network

# Long enough that a frozen or restarted API server doesn't end the leader leases.
LEADERSHIP = ["--leader-elect-lease-duration=90s", "--leader-elect-renew-deadline=60s"]


@dataclass(frozen=True)
class ControlPlane:
    """Paths in its commands are relative to `directory`, where the supervisor runs them."""

    directory: Path
    address: str
    api_port: int
    manager_port: int

    def write_files(self) -> None:
        ca = credentials.load_or_create_ca(self.directory)
        names = ["localhost", "127.0.0.1", network.HUB, network.API_SERVICE, "kubernetes", "kubernetes.default.svc"]
        ca.issue_cert(*names).private_key_and_cert_chain_pem.write_to_path(self.directory / "server.pem")
        ca.issue_cert("accounts.invalid").private_key_pem.write_to_path(self.directory / "accounts.key")
        tokens = {user: secrets.token_hex(16) for user in ("admin", audit.LAB_USER)}
        rows = [f"{token},{user},{user},system:masters\n" for user, token in tokens.items()]
        (self.directory / "tokens.csv").write_text("".join(rows))
        for name, host, user in [
            ("kubeconfig", "127.0.0.1", "admin"),
            ("kubeconfig-lab", "127.0.0.1", audit.LAB_USER),
            ("kubeconfig-inside", self.address, audit.LAB_USER),
        ]:
            server, bundle = f"https://{host}:{self.api_port}", credentials.encode_ca_bundle(self.directory)
            credentials.write_kubeconfig(self.directory / name, server, bundle, {"token": tokens[user]})

    def build_storage_commands(self) -> dict[str, list[str]]:
        clients, peers = (f"http://127.0.0.1:{network.find_free_port()}" for _ in range(2))
        etcd = [
            "etcd",
            "--data-dir=etcd",
            "--unsafe-no-fsync",
            "--experimental-watch-progress-notify-interval=2s",
            "--logger=zap",
            "--log-level=error",
            f"--quota-backend-bytes={8 << 30}",
            f"--listen-client-urls={clients}",
            f"--advertise-client-urls={clients}",
            f"--listen-peer-urls={peers}",
        ]
        apiserver = [
            "kube-apiserver",
            *self._build_serving_flags(self.api_port),
            f"--etcd-servers={clients}",
            f"--advertise-address={network.HUB}",
            f"--service-cluster-ip-range={network.SERVICES}",
            # It needs a newer etcd: with this one, a watch that names no resourceVersion would stall.
            "--feature-gates=WatchList=false",
            "--authorization-mode=RBAC",
            "--token-auth-file=tokens.csv",
            "--client-ca-file=ca.crt",
            "--service-account-issuer=https://lab.invalid",
            "--service-account-key-file=accounts.key",
            "--service-account-signing-key-file=accounts.key",
            "--allow-privileged",
            # Without nodes there may be no controller to make each namespace's ServiceAccount.
            *([] if self.address == network.HUB else ["--disable-admission-plugins=ServiceAccount"]),
            "--kubelet-preferred-address-types=InternalIP",
            "--audit-policy-file=audit/policy.json",
            "--audit-log-path=audit/audit.log",
            "--audit-log-maxsize=10000",
        ]
        return {"etcd": etcd, "apiserver": apiserver}

    def build_controller_manager_command(self) -> list[str]:
        return [
            "kube-controller-manager",
            *self._build_serving_flags(self.manager_port),
            *LEADERSHIP,
            *(f"--{use}kubeconfig=kubeconfig-inside" for use in ("", "authentication-", "authorization-")),
            "--authentication-skip-lookup",
            "--service-account-private-key-file=accounts.key",
            "--root-ca-file=ca.crt",
            "--flex-volume-plugin-dir=flex",
            # With no kubelets it would declare every Node dead and evict their pods.
            "--controllers=*" if self.address == network.HUB else "--controllers=*,-nodelifecycle",
        ]

    def build_scheduler_command(self) -> list[str]:
        return ["kube-scheduler", "--kubeconfig=kubeconfig-inside", "--secure-port=0", *LEADERSHIP]

    def build_proxy_command(self, version: str) -> list[str]:
        # Before 1.31 the nftables mode is alpha, and newer kernels reject one of its rules.
        mode = "iptables" if version.startswith(("1.29", "1.30")) else "nftables"
        config = {
            "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
            "kind": "KubeProxyConfiguration",
            "clientConnection": {"kubeconfig": str(self.directory / "kubeconfig-inside")},
            "hostnameOverride": "node-1",
            "mode": mode,
            # Zero values keep kube-proxy from changing the host's sysctls.
            "conntrack": {"maxPerCore": 0, "tcpEstablishedTimeout": "0s", "tcpCloseWaitTimeout": "0s"},
            "oomScoreAdj": 0,
        }
        (self.directory / "proxy.json").write_text(json.dumps(config))
        return ["kube-proxy", "--config=proxy.json"]

    def _build_serving_flags(self, port: int) -> list[str]:
        return [
            f"--bind-address={self.address}",
            f"--secure-port={port}",
            "--tls-cert-file=server.pem",
            "--tls-private-key-file=server.pem",
        ]
