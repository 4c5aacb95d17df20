"""Provides an earlier release of the collection, to compare with."""

import io
import subprocess
import tarfile
from functools import cache

from tests.lab import CHECKOUT


@cache
def check_out_release(commit):
    """Return the runner's options that select the playbook of `commit`."""
    directory = CHECKOUT / ".cache" / commit
    with tarfile.open(fileobj=io.BytesIO(subprocess.check_output(["git", "archive", commit], cwd=CHECKOUT))) as files:
        files.extractall(directory, filter="tar")
    return {
        "path": directory / "playbooks/node-maintenance.yml",
        "env": {"ANSIBLE_COLLECTIONS_PATH": directory / "playbooks/collections"},
    }
