"""Gives nodes a dpkg database of their own and a package repository on their disks, so that the real apt can run."""

from __future__ import annotations

import hashlib
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .cluster import Cluster

APT = "/var/lib/lab/apt"
SET_UP = f"""\
mkdir -p {APT}/cache/archives/partial {APT}/empty /var/lib/apt/lists/partial /var/lib/dpkg/updates /var/lib/dpkg/info
touch /var/lib/dpkg/status
echo 'deb [trusted=yes] copy:{APT}/repository ./' >{APT}/sources.list
cat >/etc/apt/apt.conf <<END
Dir::Cache "{APT}/cache"; Dir::Log "/var/log"; APT::Sandbox::User "root";
Dir::Etc::SourceList "{APT}/sources.list"; Dir::Etc::SourceParts "{APT}/empty";
#clear DPkg::Pre-Install-Pkgs; #clear DPkg::Post-Invoke; #clear APT::Update::Post-Invoke;
END
"""
TEAR_DOWN = f"""\
dpkg-query -W -f '${{Package}} ' | xargs -r dpkg --purge --force-hold
rm -rf {APT} /var/lib/apt /var/lib/dpkg /etc/apt/apt.conf /etc/kubernetes
"""


class Packages:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    def publish(
        self, node: str, name: str, version: str, script: str = "", after_install: str = "", depends: str = ""
    ) -> None:
        """Publish a package that contains the program /usr/bin/`name` to the repository of `node`."""
        apt = self._cluster.provider.get_node_directory(node) / "apt"
        control = f"Package: {name}\nVersion: {version}\nArchitecture: all\nMaintainer: lab\nDescription: test\n"
        control += f"Depends: {depends}\n" if depends else ""
        files = {"DEBIAN/control": control, "DEBIAN/postinst": f"#!/bin/sh\n{after_install}\n"}
        for path, text in {**files, f"usr/bin/{name}": f"#!/bin/sh\n{script}\n"}.items():
            (apt / "build" / path).parent.mkdir(mode=0o755, parents=True, exist_ok=True)
            (apt / "build" / path).write_text(text)
            (apt / "build" / path).chmod(0o755)
        package = apt / f"repository/{name}_{version}_all.deb"
        package.parent.mkdir(exist_ok=True)
        subprocess.run(["dpkg-deb", "--build", "-Znone", apt / "build", package], check=True, stdout=subprocess.DEVNULL)
        shutil.rmtree(apt / "build")
        with (package.parent / "Packages").open("a") as index:
            index.write(f"{control}{_format_index_entry(package)}\n")

    def install(self, node: str, *names: str) -> None:
        self._cluster.run_ssh(node, f"apt-get -qq update && apt-get -qq install {' '.join(names)}")

    def get_version(self, node: str, name: str) -> str:
        return self._cluster.run_ssh(node, f"dpkg-query -W -f '${{Version}}' {name}")

    def list_downloaded(self, node: str) -> list[str]:
        return sorted(
            file.name for file in (self._cluster.provider.get_node_directory(node) / "apt/cache/archives").glob("*.deb")
        )


def _format_index_entry(package: Path) -> str:
    content = package.read_bytes()
    return f"Filename: ./{package.name}\nSize: {len(content)}\nSHA256: {hashlib.sha256(content).hexdigest()}\n"


@contextmanager
def set_up_packages(cluster: Cluster) -> Iterator[Packages]:
    for node in cluster.nodes:
        cluster.run_ssh(node, SET_UP)
    try:
        yield Packages(cluster)
    finally:
        for node in cluster.nodes:
            cluster.run_ssh(node, TEAR_DOWN)
