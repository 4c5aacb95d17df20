"""An etcd cluster. A member that receives SIGTERM hands over its leadership by itself."""

from .store import PROBE_TIMING, Store

# The election timeout is long enough for a loaded machine.
SCRIPT = """\
eval peer_url=\\$PEER_${POD_NAME##*-}
exec etcd --name $POD_NAME --data-dir /data/etcd --logger zap --unsafe-no-fsync --initial-cluster $MEMBERS \\
  --pre-vote --heartbeat-interval 200 --election-timeout 2000 \\
  --listen-peer-urls http://0.0.0.0:2380 --initial-advertise-peer-urls $peer_url \\
  --listen-client-urls http://0.0.0.0:2379 --advertise-client-urls http://$POD_IP:2379
"""


class Etcd(Store):
    name = protocol = "etcd"

    def create(self) -> None:
        self.address = self._create_service(self.name, [2379], {})
        peers = {}
        for ordinal in range(len(self.nodes)):
            pod = f"{self.name}-{ordinal}"
            labels = {"statefulset.kubernetes.io/pod-name": pod}
            peers[pod] = f"http://{self._create_service(pod, [2380], labels, publishNotReadyAddresses=True)}:2380"
        variables = {f"PEER_{ordinal}": url for ordinal, url in enumerate(peers.values())}
        variables["MEMBERS"] = ",".join(f"{pod}={url}" for pod, url in peers.items())
        probe = {"httpGet": {"path": "/health", "port": 2379}, **PROBE_TIMING}
        container = self._build_container(self.name, SCRIPT, variables, readinessProbe=probe)
        self._create_stateful_set(self._build_pod_spec([container]), {"maxUnavailable": 1}, "Parallel")
