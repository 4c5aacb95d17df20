"""Pinned Kubernetes programs from conda-forge, installed once into the user's cache."""

import fcntl
import os
import subprocess
import sys
from pathlib import Path

RELEASES = {"1.29": "1.29.4", "1.34": "1.34.3"}
ETCD = "3.4.16"
KIND = "0.31.0"
HELM = "4.2.0"


def get_kubernetes_version() -> str:
    """Return the version in LAB_KUBERNETES, with a minor version resolved to its pinned release."""
    expected = os.environ.get("LAB_KUBERNETES") or "1.34"
    return RELEASES.get(expected, expected)


def install_for_local() -> Path:
    version = get_kubernetes_version()
    return ensure_installed(
        f"local-{version}", f"kubernetes-server={version}", f"kubernetes-client={version}", f"etcd={ETCD}"
    )


def install_for_kind() -> Path:
    version = get_kubernetes_version()
    return ensure_installed(f"kind-{version}", f"kubernetes-kind={KIND}", f"kubernetes-client={version}")


def install_helm() -> Path:
    return ensure_installed(f"helm-{HELM}", f"kubernetes-helm={HELM}") / "helm"


def get_cache_directory() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "graceful-k8s-lab"
    cache.mkdir(parents=True, exist_ok=True)
    return cache


def ensure_installed(name: str, *specs: str) -> Path:
    cache = get_cache_directory()
    prefix = cache / name
    with (cache / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / "complete").exists():
            # A subprocess keeps rattler's threads out of the test process.
            subprocess.run([sys.executable, "-I", __file__, prefix, *specs], check=True)
            (prefix / "complete").touch()
    return prefix / "bin"


if __name__ == "__main__":
    import asyncio

    import rattler

    async def install(prefix: str, *specs: str) -> None:
        records = await rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect())
        await rattler.install(records, prefix, show_progress=False)

    asyncio.run(install(*sys.argv[1:]))
