"""The database programs: Patroni from PyPI and the rest from conda-forge, installed once into the lab's cache."""

import fcntl
import subprocess
import sys
from pathlib import Path

from .. import binaries

CONDA_SPECS = [
    *("postgresql=17.10", "redis-server=7.4.7", f"etcd={binaries.ETCD}", "python=3.12"),
    *("click", "prettytable", "psutil", "psycopg2", "python-dateutil", "pyyaml", "urllib3"),  # For Patroni.
]
REQUIREMENTS = """\
patroni==4.1.5 --hash=sha256:7aad8c1539e6c51c269a8005169dd54ddc7668437b7900fa6099d7894e224c84
ydiff==1.4.2 --hash=sha256:369be623dcde7954d98973fb9db1780d64f0353982bf3ac85818f3d62ff452b0
"""
CACHE_NAME = "databases-1"  # Change it with any version above.


def install_databases() -> Path:
    """Return the directory of the programs."""
    directory = binaries.ensure_installed(CACHE_NAME, *CONDA_SPECS)
    requirements, marker = directory.parent / "requirements.txt", directory.parent / "patroni-complete"
    with requirements.open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not marker.exists():
            requirements.write_text(REQUIREMENTS)
            pip = [sys.executable, "-m", "pip", "--python", directory / "python"]
            subprocess.run([*pip, "install", "--quiet", "--no-deps", "--requirement", requirements], check=True)
            # Pods mount the directory read-only, so they could not cache the bytecode themselves.
            subprocess.run([directory / "python", "-c", "import patroni.__main__, patroni.ctl"], check=True)
            marker.touch()
    return directory
