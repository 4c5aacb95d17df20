"""Debian packages, unpacked into the lab's cache. Nothing is installed, so no maintainer script runs."""

import fcntl
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from .binaries import get_cache_directory

# apt reads the machine's sources and dpkg database, and writes only to the cache. Its hooks could start services.
APT_CONFIG = """\
#clear APT::Update;
Dir::State::Lists "{directory}/lists"; Dir::Cache "{directory}"; Dir::Log "{directory}";
Dir::Cache::pkgcache "pkgcache.bin"; Dir::Cache::srcpkgcache "srcpkgcache.bin";
Debug::NoLocking "true"; APT::Sandbox::User "root"; Acquire::Languages "none"; Acquire::Retries "3";
"""
WRAPPER = """\
#!/bin/sh
LD_LIBRARY_PATH={libraries} XTABLES_LIBDIR={libraries}/xtables exec {program} "$@"
"""
# Links that the maintainer scripts would create with update-alternatives.
ALTERNATIVES = {
    f"usr/sbin/{family}{suffix}": f"{family}-nft{suffix}"
    for family in ("iptables", "ip6tables")
    for suffix in ("", "-restore", "-save")
}


@dataclass(frozen=True)
class PackageSet:
    """`packages`, and those of their dependencies that the machine lacks. They are unpacked on first use."""

    name: str
    packages: tuple[str, ...]

    @cached_property
    def root(self) -> Path:
        """The directory that contains the packages' `usr` and `etc`."""
        digest = hashlib.sha256(" ".join(self.packages).encode()).hexdigest()[:8]
        root = _get_apt_directory().with_name(f"debian-{self.name}-{digest}")
        with (_get_apt_directory() / "unpack.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            marker, installed_packages = root / "machine-packages", _list_installed_packages()
            # A package that was removed from the machine since may be a dependency.
            if not marker.exists() or not set(marker.read_text().split()) <= installed_packages:
                shutil.rmtree(root, ignore_errors=True)
                _unpack_packages(self.packages, root)
                _write_wrappers(root)
                marker.write_text("\n".join(sorted(installed_packages)))
        return root

    @property
    def wrapper_directory(self) -> Path:
        """The directory with a script for each program, which runs it with the unpacked libraries."""
        return self.root / "wrappers"

    @property
    def library_directory(self) -> Path:
        return _get_library_directory(self.root)

    def get_program(self, name: str) -> str:
        return str(self.wrapper_directory / name)

    def build_shared_data_prefix(self) -> list[str]:
        """Return the command prefix for a program that has a path in /usr/share compiled in."""
        namespaces = ["--mount", "--propagation=private", *(["--map-root-user"] if os.geteuid() else [])]
        script = 'mount -t overlay -o "lowerdir=$0:/usr/share" overlay /usr/share && exec "$@"'
        return ["unshare", *namespaces, "sh", "-c", script, str(self.root / "usr/share")]


NETWORK = PackageSet("network", ("busybox-static", "conntrack", "iproute2", "iptables", "nftables", "socat"))
RUNTIME = PackageSet("runtime", ("containerd", "containernetworking-plugins", "nginx", "runc"))
SSH = PackageSet("ssh", ("openssh-server", "python3-apt"))
HAPROXY = PackageSet("haproxy", ("haproxy",))
MONITORING = PackageSet("monitoring", ("prometheus", "prometheus-alertmanager"))
PACKAGE_SETS = (NETWORK, RUNTIME, SSH, HAPROXY, MONITORING)


def _get_apt_directory() -> Path:
    if not shutil.which("apt-get"):
        raise RuntimeError("apt-get is not on PATH: the lab's programs need Debian or Ubuntu")
    directory = get_cache_directory() / "apt"
    (directory / "lists/partial").mkdir(parents=True, exist_ok=True)
    return directory


def _get_library_directory(root: Path) -> Path:
    return root / f"usr/lib/{platform.machine()}-linux-gnu"


def _list_installed_packages() -> set[str]:
    lines = subprocess.check_output(["dpkg-query", "--show", "-f", "${db:Status-Status} ${Package}\n"], text=True)
    return {line.split()[1] for line in lines.splitlines() if line.startswith("installed ")}


def _run_apt_get(*arguments: str) -> None:
    config = _get_apt_directory() / "apt.conf"
    config.write_text(APT_CONFIG.format(directory=config.parent))
    # Users `eval` the stdout of `python -m tests.lab up`. Errors go to stderr.
    subprocess.run(["apt-get", "-qq", "--config-file", config, *arguments], stdout=subprocess.DEVNULL, check=True)


@cache
def _update_package_lists() -> None:
    _run_apt_get("update")


def _unpack_packages(packages: tuple[str, ...], root: Path) -> None:
    _update_package_lists()
    (root / "etc").mkdir(parents=True)
    for name in ("bin", "sbin", "lib"):  # As on the machine, these are links into /usr.
        (root / "usr" / name).mkdir(parents=True)
        (root / name).symlink_to(f"usr/{name}")
    with tempfile.TemporaryDirectory(dir=_get_apt_directory()) as archives:
        Path(archives, "partial").mkdir()
        options = ["--download-only", "--reinstall", "--no-install-recommends", "--allow-change-held-packages"]
        _run_apt_get("install", *options, f"--option=Dir::Cache::Archives={archives}", *packages)
        for archive in sorted(Path(archives).glob("*.deb")):
            content = subprocess.check_output(["dpkg-deb", "--fsys-tarfile", archive])
            subprocess.run(["tar", "--extract", "--keep-directory-symlink"], input=content, cwd=root, check=True)
    for link, target in ALTERNATIVES.items():
        if (root / link).with_name(target).exists():
            (root / link).symlink_to(target)


def _write_wrappers(root: Path) -> None:
    (root / "wrappers").mkdir()
    libraries = shlex.quote(str(_get_library_directory(root)))
    for program in [*(root / "usr/sbin").iterdir(), *(root / "usr/bin").iterdir()]:
        wrapper = root / "wrappers" / program.name
        wrapper.write_text(WRAPPER.format(libraries=libraries, program=shlex.quote(str(program))))
        wrapper.chmod(0o755)
