"""PostgreSQL under Patroni, which elects its leader through the Kubernetes API and labels its own pods."""

import json
from collections.abc import Iterator
from contextlib import contextmanager

from .store import PROBE_TIMING, Store

USER_ID = 999
# PostgreSQL refuses to run as root, and initdb needs a name for its user.
PASSWD = f"postgres:x:{USER_ID}:{USER_ID}::/tmp:/bin/sh\n"
CONFIGURATION = {
    "scope": "postgres",
    "restapi": {"listen": "0.0.0.0:8008"},
    "bootstrap": {
        "dcs": {"postgresql": {"use_pg_rewind": True}},
        "initdb": ["data-checksums", "no-sync", {"locale": "C"}],
    },
    "postgresql": {
        "listen": "0.0.0.0:5432",
        "data_dir": "/data/postgres",
        "basebackup": {"checkpoint": "fast"},
        "authentication": {"superuser": {"username": "postgres"}, "replication": {"username": "replicator"}},
        "parameters": {"shared_buffers": "16MB", "fsync": "off", "unix_socket_directories": "/tmp"},
        "pg_hba": ["local all all trust", "host all,replication all all trust"],
    },
}


class Patroni(Store):
    name = protocol = "postgres"
    leader_selector = "app=postgres,role=primary"

    def create(self) -> None:
        self.address = self._create_service(self.name, [5432], {"role": "primary"})
        self._create_service(f"{self.name}-replicas", [5432], {"role": "replica"})
        files = {"patroni.yml": json.dumps(CONFIGURATION), "passwd": PASSWD}
        self._create_object("v1", "ConfigMap", "patroni", data=files)
        variables = {
            "PATRONI_NAME": "$(POD_NAME)",
            "PATRONI_KUBERNETES_NAMESPACE": "$(POD_NAMESPACE)",
            "PATRONI_KUBERNETES_LABELS": json.dumps({"app": self.name}),
            "PATRONI_RESTAPI_CONNECT_ADDRESS": "$(POD_IP):8008",
            "PATRONI_POSTGRESQL_CONNECT_ADDRESS": "$(POD_IP):5432",
            "PATRONICTL_CONFIG_FILE": "/config/patroni.yml",
            "PGHOST": "/tmp",
        }
        # Like pg_isready, /health also passes on a replica that does not replicate.
        probe = {"httpGet": {"path": "/health", "port": 8008}, **PROBE_TIMING}
        container = self._build_container(
            self.name, "exec patroni /config/patroni.yml", variables, readinessProbe=probe
        )
        container["volumeMounts"] += [
            {"name": "config", "mountPath": "/config"},
            {"name": "config", "mountPath": "/etc/passwd", "subPath": "passwd"},
        ]
        pod_spec = self._build_pod_spec(
            [container],
            {"name": "config", "configMap": {"name": "patroni"}},
            securityContext={"runAsUser": USER_ID, "runAsGroup": USER_ID},
            **self._grant_access("configmaps", "pods"),
        )
        self._create_stateful_set(pod_spec, {"maxUnavailable": 1}, labels={"cluster-name": self.name})

    def get_leader(self) -> str:
        """Return the name of the pod with the leader's label, or "" if there is none."""
        return "".join(self.list_pod_names(self.leader_selector))

    def run_sql(self, statement: str, pod: str = "") -> str:
        """Run `statement` in `pod`, by default in the leader."""
        return self.run_in_pod(pod or self.get_leader(), "psql", "--tuples-only", "--no-align", "--command", statement)

    def count_replicas(self) -> int:
        return int(self.run_sql("select count(*) from pg_stat_replication where state = 'streaming'"))

    def is_healthy(self) -> bool:
        return super().is_healthy() and self.count_replicas() == len(self.nodes) - 1

    def break_replication(self) -> None:
        """Disconnect the replicas until `repair_replication`. They stay Ready."""
        self.run_sql("alter role replicator nologin")
        self.run_sql("select pg_terminate_backend(pid, 10000) from pg_stat_replication")

    def repair_replication(self) -> None:
        self.run_sql("alter role replicator login")
        self.wait_until_healthy()

    @contextmanager
    def suspend_replay(self, pod: str) -> Iterator[None]:
        """Suspend the process that replays WAL in `pod`. Patroni would undo pg_wal_replay_pause()."""
        pid = self.run_sql("select pid from pg_stat_activity where backend_type = 'startup'", pod)
        self.run_in_pod(pod, "kill", "-STOP", pid)
        try:
            yield
        finally:
            self.run_in_pod(pod, "kill", "-CONT", pid)
