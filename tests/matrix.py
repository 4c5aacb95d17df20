"""Runs a selection of tests with the oldest and the newest of everything that is supported.

Arguments that name a combination choose it; the extra_arguments go to pytest.
"""

import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from tests.lab import CHECKOUT


class Combination(NamedTuple):
    python: str  # The version specifier for uv, unless MATRIX_PYTHON_<NAME> names an interpreter.
    packages: list[str]
    kubernetes: str


COMBINATIONS = {
    "oldest": Combination(">=3.10,<3.13", ["ansible-core==2.16.*", "kubernetes==31.0.0", "urllib3<2"], "1.29"),
    "newest": Combination(">=3.12", ["ansible-core"], "1.34"),
}
SUBJECTS = (
    "connection",
    "kubeconfig_host",
    "calling_playbooks",
    "execution",
    "awx",
    "drain",
    "consent",
    "cycle",
    "cycle_input",
    "cycle_plays",
    "weekly",
    "weekly_manual",
)
SELECTION = [f"tests/integration/test_{name}.py" for name in SUBJECTS]


def run_combination(name: str, pytest_arguments: list[str]) -> bool:
    python, packages, kubernetes = COMBINATIONS[name]
    setting = f"MATRIX_PYTHON_{name.upper()}"
    uv, venv = Path(sys.executable).with_name("uv"), CHECKOUT / ".cache/matrix" / name
    create = [uv, "venv", "--quiet", "--clear", "--no-python-downloads", "--python", os.environ.get(setting, python)]
    if subprocess.run([*create, venv], check=False).returncode:
        sys.exit(f"Put a Python {python} on PATH, or name one in {setting}.")
    install = [uv, "pip", "install", "--quiet", "--compile-bytecode", "--python", venv]
    subprocess.run([*install, "--requirement", CHECKOUT / "requirements.txt", "apprise", *packages], check=True)
    installed = subprocess.check_output([uv, "pip", "freeze", "--python", venv], text=True).split()
    versions = [line for line in installed if line.startswith(("ansible-core", "kubernetes", "urllib3"))]
    print(f"{name}: Kubernetes {kubernetes},", *versions, flush=True)
    environment = {**os.environ, "LAB_KUBERNETES": kubernetes, "LAB_ANSIBLE_BIN": str(venv / "bin")}
    environment.pop("LAB_DIR", None)
    command = [sys.executable, "-m", "pytest", *SELECTION, *pytest_arguments]
    return subprocess.run(command, cwd=CHECKOUT, env=environment, check=False).returncode == 0


if __name__ == "__main__":
    selected_names = [name for name in COMBINATIONS if name in sys.argv] or list(COMBINATIONS)
    extra_arguments = [argument for argument in sys.argv[1:] if argument not in COMBINATIONS]
    failed = [name for name in selected_names if not run_combination(name, extra_arguments)]
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
