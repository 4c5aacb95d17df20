"""The kind provider, for machines with a Docker engine. It cannot stop, pause or reboot anything."""

import json
import os
import shutil
import subprocess
import sys
from functools import cached_property
from pathlib import Path

from . import binaries
from .provider import Provider, Unsupported

PYTHON_IMAGE = "python:3.13-alpine"
AUDIT = "/var/log/lab-audit"
# Deletes the cluster if the owner process is killed.
WATCHDOG = 'while kill -0 "$1" && [ -d "$2" ]; do sleep 1; done; [ -d "$2" ] && "${@:3}"; rm -rf "$2"'


def _run(*command: str | bytes | Path, check: bool = True) -> None:
    """Run `command` with stdout redirected to stderr, because users `eval` the stdout of `python -m tests.lab up`."""
    subprocess.run(command, stdout=sys.stderr, check=check)


class Kind(Provider):
    image = "nginx:1.27-alpine"

    @cached_property
    def bin(self) -> Path:
        return binaries.install_for_kind()

    @property
    def _name(self) -> str:
        return f"lab-{self.directory.stat().st_ino}"

    def launch(self, detach: bool) -> None:
        if not self.spec.nodes:
            raise Unsupported("a lab without nodes needs the local provider")
        if not detach:
            watchdog = [
                "bash",
                "-c",
                WATCHDOG,
                "watchdog",
                str(os.getpid()),
                self.directory,
                *self._build_kind_command("delete"),
            ]
            subprocess.Popen(watchdog, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, start_new_session=True)
        # Made here, or the API server would make it readable by root alone.
        (self.directory / "audit/audit.log").touch()
        config = self.directory / "kind.json"
        config.write_text(json.dumps(self._build_config()))
        image = f"kindest/node:v{binaries.get_kubernetes_version()}"
        _run(*self._build_kind_command("create"), "--config", config, "--image", image, "--wait", "5m")
        shutil.copy(self.directory / "kubeconfig", self.directory / "kubeconfig-lab")
        # Pull the images now, so that no test's timeout includes a download.
        _run("docker", "pull", "--quiet", PYTHON_IMAGE)
        for container in subprocess.check_output([self.bin / "kind", "get", "nodes", "--name", self._name]).split():
            for app_image in (self.image, PYTHON_IMAGE):
                _run("docker", "exec", container, "crictl", "pull", app_image)

    def get_image(self, server: str) -> str:
        return PYTHON_IMAGE if server == "python" else self.image

    def destroy(self) -> None:
        _run(*self._build_kind_command("delete"), check=False)
        shutil.rmtree(self.directory, ignore_errors=True)

    def build_python_command(self) -> list[str]:
        network = f"--network=container:{self._name}-control-plane"
        return ["docker", "run", "--rm", "--interactive", network, PYTHON_IMAGE, "python"]

    def _build_kind_command(self, verb: str) -> list[str]:
        kubeconfig = str(self.directory / "kubeconfig")
        return [str(self.bin / "kind"), verb, "cluster", "--name", self._name, "--kubeconfig", kubeconfig]

    def _build_config(self) -> dict[str, object]:
        apiserver = {
            "extraArgs": {"audit-log-path": f"{AUDIT}/audit.log", "audit-policy-file": f"{AUDIT}/policy.json"},
            "extraVolumes": [{"name": "audit", "hostPath": AUDIT, "mountPath": AUDIT}],
        }
        control_plane = {
            "role": "control-plane",
            "extraMounts": [{"hostPath": str(self.directory / "audit"), "containerPath": AUDIT}],
            "kubeadmConfigPatches": [json.dumps({"kind": "ClusterConfiguration", "apiServer": apiserver})],
        }
        workers = [
            {
                "role": "worker",
                "kubeadmConfigPatches": [json.dumps({"kind": "JoinConfiguration", "nodeRegistration": {"name": name}})],
            }
            for name in self.spec.node_names
        ]
        return {"kind": "Cluster", "apiVersion": "kind.x-k8s.io/v1alpha4", "nodes": [control_plane, *workers]}
