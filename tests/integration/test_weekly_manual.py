"""The commands of docs/weekly.md run as written, and the crontab line runs with cron's environment."""

import json
import os
import re
import shutil
from contextlib import contextmanager

import pytest

from tests.lab import CHECKOUT, App, Run, wait_until
from tests.lab.monitoring import Receiver
from tests.lab.packages import APT, set_up_packages
from tests.lab.runner import copy_checkout

EXAMPLE_URL = "slack://TokenA/TokenB/TokenC"
CRON_PATH = "/usr/bin:/bin"
# apt locks with fcntl, which flock(1) does not.
HOLD_LOCK = """\
import fcntl, os, sys, time
fcntl.lockf(lock := open(sys.argv[1], "w"), fcntl.LOCK_EX)
open(marker := sys.argv[2], "w").close()
while os.path.exists(marker): time.sleep(0.1)
"""


class Manual:
    """The page's code blocks, and a user whose home is the runner's directory."""

    def __init__(self, cluster, ansible, notify_url):
        self._cluster, self._ansible = cluster, ansible
        self.directory = ansible.directory / "maintenance"
        text = (CHECKOUT / "docs/weekly.md").read_text().replace(EXAMPLE_URL, notify_url)
        blocks = re.findall(r"```\w+\n(.*?)```", text, re.DOTALL)
        self.install_ansible, self.install_collection, self.playbook, self.check, self.crontab, self.status = blocks

    def set_up_job(self, *, installs_ansible):
        clone = copy_checkout(self._ansible.directory / "clone")
        if installs_ansible:
            # pip needs the machine's settings for its index, proxy and certificates.
            assert self._start(["bash", "-ec", self.install_ansible], clone, os.environ).wait(900).rc == 0
        else:
            self.directory.mkdir()
            (self.directory / "venv").symlink_to(self._ansible.bin.parent)
        assert self.run_in_shell(self.install_collection, clone).rc == 0
        shutil.rmtree(clone)
        inventory = self._cluster.write_inventory(ansible_python_interpreter="/usr/bin/python3")
        shutil.copy(inventory, self.directory / "inventory.yml")
        (self.directory / "weekly.yml").write_text(self.playbook)

    def run_in_shell(self, script, directory=None):
        variables = {"PATH": f"{self._cluster.provider.bin}:{CRON_PATH}", "KUBECONFIG": str(self._cluster.kubeconfig)}
        return self._start(["bash", "-ec", script], directory, {**variables, "LANG": "C.UTF-8"}).wait()

    def start_cron_job(self, **overrides):
        *assignments, entry = self.crontab.splitlines()
        command = entry.split(maxsplit=5)[5]
        assert "%" not in command, "cron would replace % with a line break"
        variables = {"PATH": CRON_PATH, "SHELL": "/bin/sh", "LOGNAME": "root"}
        variables |= dict(assignment.split("=", 1) for assignment in assignments)
        (self.directory / "weekly.log").write_text("")
        return self._start(["/bin/sh", "-c", command], None, variables | overrides)

    def read_log(self):
        return (self.directory / "weekly.log").read_text()

    def wait_for_lock_retry(self, run):
        offset = len(self.read_log())
        wait_until(lambda: "RETRYING" in self.read_log()[offset:] or run.rc is not None, 240, "a retry of apt-get")
        assert run.rc is None, self.read_log()

    def find_latest_report(self):
        return max((self.directory / "maintenance-reports").iterdir(), key=lambda path: path.stat().st_mtime)

    def _start(self, command, directory, variables):
        home = self._ansible.directory
        record = home / f"unused-{len(self._ansible.runs)}.jsonl"  # LAB_RECORD only marks the processes for cleanup.
        run = Run(command, directory or home, {**variables, "HOME": str(home), "LAB_RECORD": str(record)}, record)
        self._ansible.runs.append(run)
        return run


@contextmanager
def acquire_lock(cluster, node, path):
    directory = cluster.provider.get_node_directory(node)
    (directory / "apt/hold_lock.py").write_text(HOLD_LOCK)
    marker = directory / "apt" / (name := f"locked{path.replace('/', '-')}")
    cluster.run_ssh(node, f"/usr/bin/python3 {APT}/hold_lock.py {path} {APT}/{name} >/dev/null 2>&1 &")
    wait_until(marker.exists, what=f"the lock on {path}")
    try:
        yield
    finally:
        marker.unlink()


def get_versions(cluster, node):
    output = cluster.run_ssh(node, "dpkg-query -W -f '${Package} ${Version}\\n'")
    return dict(line.split() for line in output.splitlines())


def test_cron_job_patches_only_what_it_should_and_waits_for_locks(cluster, namespace, ansible):
    volume = {"volumes": [{"name": "data", "emptyDir": {}}]}
    mount = {"volumeMounts": [{"name": "data", "mountPath": "/data"}]}
    cluster.deploy(namespace, App("web", on="node-2", pod_spec=volume, container=mount))
    boot_ids = cluster.get_boot_ids()
    running_kernel = "linux-image-" + cluster.run_ssh("node-2", "uname -r").strip().lower().replace("_", "-")
    kernels = ["linux-image-1.0.0-1", running_kernel, "linux-image-999.0.0-1"]
    automatic_packages = [*kernels, "lab-orphan", "runc"]
    other_packages = ["lab-library", "lab-plugin", "kubelet", "kubectl", "containerd.io"]

    with set_up_packages(cluster) as apt, Receiver() as webhook:
        for name in automatic_packages + other_packages:
            apt.publish("node-2", name, f"1.{kernels.index(name)}" if name in kernels else "1")
        apt.install("node-2", *automatic_packages, *other_packages)
        cluster.run_ssh("node-2", f"apt-mark auto {' '.join(automatic_packages)} && apt-mark hold kubectl")
        for node in ("node-1", "node-3"):
            apt.publish(node, "kubelet", "1")
        apt.install("node-1", "kubelet")
        apt.publish("node-1", "kubelet", "2")
        for name in ("kubelet", "kubectl", "containerd.io", "runc", "lab-new"):
            apt.publish("node-2", name, "2")
        apt.publish("node-2", "lab-plugin", "2", depends="kubelet (>= 2)")
        apt.publish("node-2", "lab-library", "2", after_install="touch /run/reboot-required", depends="lab-new")
        old_versions = get_versions(cluster, "node-2")
        manual = Manual(cluster, ansible, webhook.url.replace("http", "json") + "/hunter2")
        manual.set_up_job(installs_ansible=False)

        unset = manual.start_cron_job(NOTIFY_URL="").wait()
        assert "NOTIFY_URL is not set" in unset.output, manual.read_log()
        assert "delete_emptydir_data" in manual.run_in_shell(manual.check).output
        shutil.copy(manual.find_latest_report() / "consent.yml", manual.directory)

        with cluster.send_traffic(namespace) as traffic:
            with acquire_lock(cluster, "node-2", f"{APT}/cache/archives/lock"):
                run = manual.start_cron_job()
                manual.wait_for_lock_retry(run)
            wait_until(lambda: "Set whether the node" in manual.read_log() or run.rc is not None, 240, "the download")
            with acquire_lock(cluster, "node-2", "/var/lib/dpkg/lock-frontend"):
                assert "lab-library_2_all.deb" in apt.list_downloaded("node-2")
                manual.wait_for_lock_retry(run)
                assert get_versions(cluster, "node-2") == old_versions
            run.wait()

        assert (run.output, traffic.failed) == ("", 0), manual.read_log()
        del old_versions[kernels[0]]
        assert get_versions(cluster, "node-2") == old_versions | {"lab-library": "2", "lab-new": "2"}
        assert cluster.run_ssh("node-2", "apt-mark showhold; apt-mark showauto runc").split() == ["kubectl", "runc"]
        assert cluster.list_rebooted_since(boot_ids) == ["node-2"]
        report = manual.find_latest_report()
        statuses = {node["name"]: node["status"] for node in json.loads((report / "report.json").read_text())["nodes"]}
        assert statuses == {"node-1": "not needed", "node-2": "done", "node-3": "not needed"}
        titles = [message["title"].partition(" (")[0] for message in webhook.posted]
        assert titles[:2] == ["Node maintenance began", "node-2 is done"] and titles[2].startswith("Maintained 1 node")
        assert "hunter2" not in manual.read_log() + "".join(file.read_text() for file in report.iterdir())

        audit = cluster.start_audit()
        assert manual.start_cron_job().wait().output == ""
        assert audit.list_writes() == []
        assert manual.run_in_shell(manual.status).rc == 0


@pytest.mark.slow
def test_installation_from_pypi_and_upgrades_on_request(cluster, ansible):
    with set_up_packages(cluster) as apt, Receiver() as webhook:
        for node in cluster.nodes:
            for name in ("kubelet", "containerd.io"):
                apt.publish(node, name, "1")
        apt.install("node-1", "kubelet", "containerd.io")
        manual = Manual(cluster, ansible, webhook.url.replace("http", "json"))
        manual.set_up_job(installs_ansible=True)

        for version, patch_kubernetes, expected_kubelet in [("2", '"false"', "1"), ("3", "true", "3")]:
            for name in ("kubelet", "containerd.io"):
                apt.publish("node-1", name, version)
            settings = f"patch_kubernetes: {patch_kubernetes}\npatch_container_runtime: true\n"
            (manual.directory / "consent.yml").write_text(settings)
            assert manual.start_cron_job().wait().output == ""
            assert get_versions(cluster, "node-1") == {"kubelet": expected_kubelet, "containerd.io": version}
