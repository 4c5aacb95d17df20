"""A one-replica Deployment with an SQLite database on a ReadWriteOnce volume, so that each move is an outage."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from ..apps import App
from .store import CLAIM_SPEC, PROBE_TIMING, Store

if TYPE_CHECKING:
    from ..cluster import Cluster


class SqliteApp(Store):
    """It starts on `node`. Unless `is_pinned`, its volume is available on every node."""

    protocol = "http"

    def __init__(self, cluster: Cluster, namespace: str, name: str, node: str, *, is_pinned: bool) -> None:
        super().__init__(cluster, namespace, [node])
        self.name, self._is_pinned = name, is_pinned

    def create(self) -> None:
        self.address = self._create_service(self.name, [8080], {})
        self._create_volume(self.name, self.nodes if self._is_pinned else self.cluster.nodes)
        self._create_object("v1", "PersistentVolumeClaim", self.name, spec=CLAIM_SPEC)
        variables = {"SOURCE": Path(__file__).with_name("sqlite_server.py").read_text()}
        probe = {"tcpSocket": {"port": 8080}, **PROBE_TIMING}
        container = self._build_container(self.name, 'exec python -c "$SOURCE"', variables, readinessProbe=probe)
        pod_spec = self._build_pod_spec(
            [container], {"name": "data", "persistentVolumeClaim": {"claimName": self.name}}
        )
        app = App(self.name, on=self.nodes, strategy="Recreate", service=False, pod_spec=pod_spec)
        self.cluster.deploy(self.namespace, app, wait=False)
