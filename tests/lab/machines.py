"""Test operations on nodes and on control-plane processes."""

import json
import shlex
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from .api import UNAVAILABLE, Api, ApiError, Json, is_ready, merge_recursively
from .provider import Component, Provider
from .waiting import wait_until

FAKE = "lab.invalid/fake"

LOCK = "graceful-node-maintenance"
RECORD = "graceful-drain/record"
OWN_CONDITIONS = ("DrainInProgress", "Drained", "MaintenanceInProgress")


def is_last_maintained_record(key: str, value: str) -> bool:
    """Return whether an annotation is a Node record with only the times of its last maintenance or restore."""
    if key != RECORD:
        return False
    record = json.loads(value)
    stage = (record.pop("progress", None) or {"stage": "done"})["stage"]
    fields = {name for name, field_value in record.items() if field_value} - {"version"}
    return stage == "done" and bool(fields) and fields <= {"maintained_at", "included_at", "duration_seconds"}


class TaskFile:
    """A task file that logs where it ran, waits while its node is blocked, and fails on an injected failure."""

    def __init__(self, directory: Path, extra_tasks: Sequence[Json], delegated: bool) -> None:
        self._directory = directory
        self.path = directory / "tasks.yml"
        script = (
            f"cd {directory}; node={{{{ node_maintenance_node }}}}; echo $node $(hostname) >>log; "
            "for _ in $(seq 1800); do test -e blocked-$node || break; sleep 0.1; done; "
            "if test -e broken-$node; then echo the disk is full; false; fi"
        )
        patch_task = {
            "name": "Patch",
            "ansible.builtin.raw": script,
            **({"delegate_to": "localhost"} if delegated else {}),
        }
        self.path.write_text(json.dumps([patch_task, *extra_tasks]))
        (directory / "log").touch()

    @property
    def nodes(self) -> list[str]:
        """The value of node_maintenance_node each time the tasks began."""
        return (self._directory / "log").read_text().split()[::2]

    @property
    def machines(self) -> list[str]:
        return (self._directory / "log").read_text().split()[1::2]

    def block(self, *nodes: str) -> None:
        for node in nodes:
            (self._directory / f"blocked-{node}").touch()

    def inject_failure(self, node: str) -> None:
        (self._directory / f"broken-{node}").touch()

    def clear_failure(self, node: str) -> None:
        (self._directory / f"broken-{node}").unlink()

    def unblock(self, *nodes: str) -> None:
        for node in nodes:
            (self._directory / f"blocked-{node}").unlink()

    def wait_for_start(self, *nodes: str) -> None:
        wait_until(lambda: set(nodes) <= set(self.nodes), 120, f"the tasks to begin on {nodes}", interval=0.05)


class Machines(Api):
    def __init__(self, provider: Provider) -> None:
        super().__init__(provider.directory / "kubeconfig-lab")
        self.provider = provider
        self.directory = provider.directory
        self.nodes = provider.spec.node_names

    def get_node(self, name: str) -> Json:
        return self.get("node", name)

    def get_boot_id(self, node: str) -> str:
        return self.get_node(node)["status"]["nodeInfo"]["bootID"]

    def get_boot_ids(self) -> dict[str, str]:
        return {node: self.get_boot_id(node) for node in self.nodes}

    def list_rebooted_since(self, boot_ids: dict[str, str]) -> list[str]:
        return [node for node, boot_id in boot_ids.items() if self.get_boot_id(node) != boot_id]

    def get_node_states(self) -> Json:
        """Return the state of each node that a run must restore, without the record of its last maintenance."""
        return {
            node["metadata"]["name"]: {
                "labels": node["metadata"].get("labels", {}),
                "annotations": {
                    key: value
                    for key, value in node["metadata"].get("annotations", {}).items()
                    if not is_last_maintained_record(key, value)
                },
                "taints": [
                    taint
                    for taint in node["spec"].get("taints", ())
                    if not taint["key"].startswith("node.kubernetes.io/")
                ],
                "cordoned": node["spec"].get("unschedulable", False),
                "conditions": sorted(c["type"] for c in node["status"]["conditions"] if c["type"] in OWN_CONDITIONS),
            }
            for node in self.list("node")
            if node["metadata"]["name"] in self.nodes
        }

    def get_stage(self, node: str) -> str | None:
        """Return the cycle stage in the record of `node`."""
        record = json.loads(self.get_node(node)["metadata"].get("annotations", {}).get(RECORD, "{}"))
        return (record.get("progress") or {}).get("stage")

    def get_lease(self) -> Json | None:
        """Return the collection's Lease, or None."""
        return self.find("lease", LOCK, "kube-system")

    def create_task_file(self, *extra_tasks: Json, delegated: bool = False) -> TaskFile:
        """Create a task file. `extra_tasks` run last; `delegated` runs the first task on localhost."""
        return TaskFile(Path(tempfile.mkdtemp(prefix="work-", dir=self.directory)), extra_tasks, delegated)

    def cordon(self, node: str, cordoned: bool = True) -> None:
        self.patch("node", node, {"spec": {"unschedulable": cordoned or None}})

    def is_cordoned(self, node: str) -> bool:
        return self.get_node(node)["spec"].get("unschedulable", False)

    def list_taint_keys(self, node: str) -> list[str]:
        """Return the taint keys of `node`, except node.kubernetes.io/unschedulable."""
        keys = [taint["key"] for taint in self.get_node(node)["spec"].get("taints", ())]
        return [key for key in keys if key != "node.kubernetes.io/unschedulable"]

    def taint(self, node: str, key: str, effect: str = "NoSchedule", value: str = "") -> None:
        self._replace_taint(node, key, {"key": key, "effect": effect, "value": value})

    def remove_taint(self, node: str, key: str) -> None:
        self._replace_taint(node, key)

    def add_fake_node(self, name: str, *, ready: bool = True, labels: Json | None = None, **overrides: Json) -> Json:
        """Create a Node without a kubelet. Beside real nodes it is tainted, and becomes NotReady within a minute."""
        resources = {"cpu": "8", "memory": "32Gi", "pods": "110"}
        node = {
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name, **(labels or {})}},
            "spec": {"taints": [{"key": FAKE, "effect": "NoSchedule"}] if self.nodes else []},
            "status": {
                "capacity": resources,
                "allocatable": resources,
                "conditions": [{"type": "Ready", "status": str(ready)}],
            },
        }
        created = self.create(merge_recursively(node, overrides))
        if ready:  # Admission adds this taint, and only the node controller would remove it.
            self.remove_taint(name, "node.kubernetes.io/not-ready")
        return created

    def power_off(self, node: str, *, mark_unready: bool = False) -> None:
        """Power off `node`. Detection takes almost a minute; `mark_unready` writes the conditions immediately."""
        self.provider.stop(node)
        if mark_unready:
            self.set_ready("node", node, None, "Unknown")
            for pod in self.list("pod", fields=f"spec.nodeName={node}"):
                self.set_ready("pod", pod["metadata"]["name"], pod["metadata"]["namespace"], "False")

    def power_on(self, node: str) -> None:
        """Boot a node that is off, and wait until it is Ready with a new boot ID."""
        old_boot_id = self.get_boot_id(node)
        self.provider.start(node)
        self.wait_for_boot(node, old_boot_id)

    def wait_for_boot(self, node: str, old_boot_id: str) -> None:
        def has_booted() -> bool:
            return self.get_boot_id(node) != old_boot_id and is_ready(self.get_node(node))

        wait_until(has_booted, 120, f"{node} to boot", ignore=UNAVAILABLE)

    def set_reboot(self, node: str, seconds: float = 1, *, with_apiserver: bool = False) -> None:
        """Set the reboot duration of `node`, and whether the API server is down during the reboot."""
        self.provider.set_reboot(node, seconds, ["apiserver"] if with_apiserver else [])

    def write_inventory(
        self, names: dict[str, str] | None = None, aliases: Sequence[str] = (), **variables: object
    ) -> Path:
        """Write an inventory with the group `nodes`. `names` maps host names to nodes; by default they are equal.

        Only SSH knows the address of a host in `aliases`.
        """
        names = names or {node: node for node in self.nodes}
        hosts = {host: self.provider.get_ssh_variables(node) | variables for host, node in names.items()}
        for host in aliases:
            hosts[host]["ansible_ssh_extra_args"] = f"-oHostName={hosts[host].pop('ansible_host')}"
        path = self.directory / f"inventory-{len([*self.directory.glob('inventory-*')])}.json"
        path.write_text(json.dumps({"nodes": {"hosts": hosts}}, indent=2))
        return path

    def run_ssh(self, node: str, command: str) -> str:
        """Run a shell command on a node and return its output."""
        host = self.provider.get_ssh_variables(node)
        options = [*shlex.split(host["ansible_ssh_common_args"]), "-i", host["ansible_ssh_private_key_file"]]
        return subprocess.check_output(["ssh", "-n", *options, f"root@{host['ansible_host']}", command], text=True)

    def pause(self, component: Component) -> None:
        self.provider.send_signal(component, signal.SIGSTOP)

    def resume(self, component: Component) -> None:
        self.provider.send_signal(component, signal.SIGCONT)

    @contextmanager
    def pause_temporarily(self, component: Component) -> Iterator[None]:
        self.pause(component)
        try:
            yield
        finally:
            self.resume(component)

    def stop(self, component: Component) -> None:
        self.provider.stop(component)

    def start(self, component: Component) -> None:
        self.provider.start(component)

    def restart(self, component: Component) -> None:
        self.stop(component)
        self.start(component)

    def set_ready(self, kind: str, name: str, namespace: str | None, status: str) -> None:
        patch = {"status": {"conditions": [{"type": "Ready", "status": status, "reason": "NodeStatusUnknown"}]}}
        self.patch(kind, name, patch, namespace, subresource="status", strategic=True)

    def _replace_taint(self, name: str, key: str, *replacement: Json) -> None:
        def patch_taints() -> Json:
            node = self.get_node(name)
            taints = [*(taint for taint in node["spec"].get("taints", ()) if taint["key"] != key), *replacement]
            version = {"resourceVersion": node["metadata"]["resourceVersion"]}
            return self.patch("node", name, {"metadata": version, "spec": {"taints": taints or None}})

        wait_until(patch_taints, 10, f"a write to the taints of {name}", interval=0.02, ignore=(ApiError,))
