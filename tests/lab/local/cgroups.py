"""A cgroup subtree for each node, which isolates its containers and allows removing them together."""

import os
from pathlib import Path

ROOT = Path("/sys/fs/cgroup")


def _list_directories(name: str) -> list[Path]:
    if (ROOT / "cgroup.controllers").exists():  # Version 2 delegates no controllers below a group with processes.
        return [ROOT / name]
    memberships = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    mounts = {
        ROOT / (controllers.removeprefix("name=") or "unified"): cgroup_path
        for _, controllers, cgroup_path in memberships
    }
    return [mount / cgroup_path.lstrip("/") / name for mount, cgroup_path in mounts.items() if mount.is_dir()]


def create(name: str) -> list[Path]:
    directories = _list_directories(name)
    for directory in directories:
        directory.mkdir(exist_ok=True)
        for setting in ("cpuset.cpus", "cpuset.mems"):
            if (directory.parent / setting).exists():
                (directory / setting).write_text((directory.parent / setting).read_text())
        if (directory / "cpu.shares").exists():  # A whole node should outweigh one busy process.
            (directory / "cpu.shares").write_text("4096")
    return directories


def remove(name: str) -> bool:
    """Remove the cgroup `name`. Raise OSError if it still contains a process."""
    for directory in _list_directories(name):
        for path, _, _ in os.walk(directory, topdown=False):
            os.rmdir(path)
    return True
