"""Redis with a Sentinel in each pod, and a sidecar that copies the server's role to a label."""

from pathlib import Path

from .store import PROBE_TIMING, Store

PASSWORD = "lab-password"
# The first pod starts as the master. Later ones ask the other Sentinels, which do not include their own yet.
SERVER = """\
find_master() {
  master=$(timeout 5 redis-cli -h $SENTINELS -p 26379 SENTINEL GET-MASTER-ADDR-BY-NAME mymaster | head -n 1)
  [ -n "$master" ]
}
export REDISCLI_AUTH=$REDIS_PASSWORD
if [ $POD_NAME = redis-0 ] && mkdir /data/initialized; then
  master=$POD_IP
else
  until find_master; do sleep 0.5; done
  replication="--replicaof $master 6379"
fi
cat >/data/new.conf <<END
requirepass $REDIS_PASSWORD
sentinel monitor mymaster $master 6379 2
sentinel auth-pass mymaster $REDIS_PASSWORD
END
mv /data/new.conf /data/sentinel-$POD_IP.conf
exec redis-server --dir /data --requirepass $REDIS_PASSWORD --masterauth $REDIS_PASSWORD \\
  --repl-diskless-sync-delay 0 $replication
"""
SENTINEL = """\
until [ -e /data/sentinel-$POD_IP.conf ]; do sleep 0.1; done
mv /data/sentinel-$POD_IP.conf /tmp/sentinel.conf
exec redis-server /tmp/sentinel.conf --sentinel
"""


class RedisSentinel(Store):
    name = protocol = "redis"
    leader_selector = "app=redis,role=master"

    def create(self) -> None:
        self.address = self._create_service(self.name, [6379], {"role": "master"})
        variables = {"REDIS_PASSWORD": PASSWORD, "SENTINELS": self._create_service("sentinel", [26379], {})}
        scripts = {"redis": (SERVER, 6379), "sentinel": (SENTINEL, 26379)}
        containers = [
            self._build_container(name, script, variables, readinessProbe={"tcpSocket": {"port": port}, **PROBE_TIMING})
            for name, (script, port) in scripts.items()
        ]
        variables["SOURCE"] = Path(__file__).with_name("redis_labeler.py").read_text()
        containers.append(self._build_container("labeler", 'exec python -c "$SOURCE"', variables))
        self._create_stateful_set(self._build_pod_spec(containers, **self._grant_access("pods")), {"maxUnavailable": 1})

    def get_leader(self) -> str:
        """Return the name of the pod with the master's label, or "" if there is none."""
        return "".join(self.list_pod_names(self.leader_selector))

    def run_command(self, pod: str, *arguments: str) -> str:
        return self.run_in_pod(pod, "env", f"REDISCLI_AUTH={PASSWORD}", "redis-cli", *arguments)

    def is_healthy(self) -> bool:
        """Return whether the master's Sentinel has found all replicas in sync. It looks every 10 s."""
        if not super().is_healthy():
            return False
        lines = self.run_command(self.get_leader(), "-p", "26379", "SENTINEL", "REPLICAS", "mymaster").splitlines()
        return lines.count("ok") >= len(self.nodes) - 1  # The values of master-link-status.

    def break_replication(self) -> None:
        """Disconnect the replicas until `repair_replication`. They stay Ready."""
        self._set_replication_password("incorrect")
        self.run_command(self.get_leader(), "CLIENT", "KILL", "TYPE", "replica")

    def repair_replication(self) -> None:
        self._set_replication_password(PASSWORD)
        self.wait_until_healthy()

    def _set_replication_password(self, password: str) -> None:
        for pod in self.list_pod_names("app=redis,role=replica"):
            self.run_command(pod, "CONFIG", "SET", "masterauth", password)
