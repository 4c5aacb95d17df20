"""scripts/build, which makes the package for Galaxy."""

import os
import subprocess

import pytest

from tests.lab import CHECKOUT


@pytest.mark.parametrize("address", [None, "", "git@lab.invalid:k8s.git", "https://", 'https://lab.invalid"\nname: "x'])
def test_build_requires_the_repository_url(tmp_path, address):
    environment = {"PATH": os.environ["PATH"], **({} if address is None else {"COLLECTION_REPOSITORY": address})}
    done = subprocess.run([CHECKOUT / "scripts/build", tmp_path], env=environment, capture_output=True, check=False)
    assert (done.returncode, list(tmp_path.iterdir())) == (2, [])
    assert b"Set COLLECTION_REPOSITORY" in done.stderr
