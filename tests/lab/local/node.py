"""A node's disk and the command that boots it."""

import json
import subprocess
from pathlib import Path

from . import image, network

BOOT = Path(__file__).with_name("boot.sh")
# These only talk to the node's first process, so they are harmless anywhere else.
POWER_COMMANDS = {
    "shutdown": 'case " $* " in *" -r "*) echo reboot ;; *) echo off ;; esac >/run/lab/power',
    "reboot": "echo reboot >/run/lab/power",
    "poweroff": "echo off >/run/lab/power",
    "halt": "echo off >/run/lab/power",
}
KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "cgroupDriver": "cgroupfs",
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": [],
    "failSwapOn": False,
    "oomScoreAdj": 0,
    "resolvConf": "",
    "staticPodPath": "/var/lib/lab/static-pods",
    "makeIPTablesUtilChains": False,
    "imageGCHighThresholdPercent": 100,
    "evictionHard": {"nodefs.available": "0%", "imagefs.available": "0%"},
    # Lets it start on a machine that is itself a user namespace.
    "featureGates": {"KubeletInUserNamespace": True},
}
CONTAINERD = f"""\
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{image.SANDBOX}"
restrict_oom_score_adj = true
disable_apparmor = true
disable_cgroup = true
cni = {{ bin_dir = "/usr/lib/cni", conf_dir = "/etc/lab/cni" }}
"""


def write_ssh_keys(directory: Path) -> None:
    """Create the host key and the user key. A node starts sshd only if the host key exists."""
    for key in ("ssh-host", "ssh-user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", directory / key], check=True)
    (directory / "known_hosts").write_text("* " + (directory / "ssh-host.pub").read_text())


def write_disk(directory: Path, node: str) -> None:
    """Create the node's disk. Its etc and usr are overlays, so a task's changes stay on the node."""
    disk = directory / node
    for subdirectory in ("etc/lab/cni", "usr/sbin", "work/etc", "work/usr", "var/lib/root", "var/log"):
        (disk / subdirectory).mkdir(parents=True)
    for subdirectory in ("static-pods", "services"):
        (disk / "var/lib/lab" / subdirectory).mkdir(parents=True)
    ipam = {
        "type": "host-local",
        "dataDir": "/run/ipam",
        "subnet": network.get_pod_subnet(node),
        "routes": [{"dst": network.LAB_SUBNET}],
    }
    sshd = [
        f"HostKey {directory}/ssh-host",
        f"AuthorizedKeysFile {directory}/ssh-user.pub",
        "AuthenticationMethods publickey",
        "StrictModes no",
        "Subsystem sftp internal-sftp",
    ]
    files = {
        "lab/cni/lab.conflist": json.dumps(
            {"cniVersion": "0.4.0", "name": "lab", "plugins": [{"type": "ptp", "ipam": ipam}]}
        ),
        "lab/kubelet.json": json.dumps(KUBELET),
        "lab/containerd.toml": CONTAINERD,
        "lab/sshd_config": "\n".join(sshd),
        "hostname": node,
        "hosts": f"127.0.0.1 localhost\n{network.get_node_address(node)} {node}",
        "resolv.conf": "",
        "nsswitch.conf": "hosts: files",
        "passwd": "root:*:0:0::/var/lib/root:/bin/sh\nsshd:*:100:65534::/run/sshd:/bin/false",
        "shadow": "root:*:::::::",
    }
    for name, text in files.items():
        (disk / "etc" / name).write_text(text + "\n")
    for name, script in POWER_COMMANDS.items():
        (disk / "usr/sbin" / name).write_text(f"#!/bin/sh\n{script}\n")
        (disk / "usr/sbin" / name).chmod(0o755)


def build_boot_command(directory: Path, node: str, programs: Path, package_roots: list[Path]) -> list[str]:
    namespaces = [
        "--pid",
        "--fork",
        "--kill-child",
        "--mount",
        "--propagation=private",
        "--mount-proc",
        "--uts",
        "--ipc",
    ]
    arguments = [str(directory), node, network.get_node_address(node), str(programs), *map(str, package_roots)]
    # From a copy, because bash reads a script as it goes and the checkout may change meanwhile.
    (directory / node / "boot.sh").write_text(BOOT.read_text())
    return ["unshare", *namespaces, "bash", str(directory / node / "boot.sh"), *arguments]
