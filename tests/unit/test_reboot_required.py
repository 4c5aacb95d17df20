"""The probe that reboot=if_required runs on a host, tested with stubs of each distribution's programs."""

import shutil
import subprocess
import time

import pytest

from plugins.plugin_utils._role import host_probe

BOOT_ID = "11111111-2222-3333-4444-555555555555"


@pytest.fixture
def run_probe(tmp_path):
    """Return a function that runs the probe with its absolute paths and PATH inside a temporary directory."""

    def run_probe(files=(), programs=None, custom_command=None, installed_after_boot=()):
        contents = {
            "proc/sys/kernel/random/boot_id": BOOT_ID,
            "proc/stat": f"btime {int(time.time()) - 1000}",
            **dict.fromkeys([*files, *installed_after_boot], ""),
        }
        # A ctime cannot be set, so the stub reports 0 for the files that precede the boot.
        old_paths = "|".join(str(tmp_path / name) for name in ["none", *files])
        stat = f'case $3 in {old_paths}) echo 0 ;; *) exec {shutil.which("stat")} "$@" ;; esac'
        scripts = {"uname": "echo 6.1.0-9-amd64", "stat": stat, **(programs or {})}
        contents |= {f"bin/{name}": f"#!/bin/sh\n{script}" for name, script in scripts.items()}
        for name, text in contents.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text + "\n")
            (tmp_path / name).chmod(0o755)
        for program in ("cat", "sed", "sh", "sort", "tail"):
            (tmp_path / "bin" / program).symlink_to(shutil.which(program))
        script = host_probe.build_script(asks_for_reboot=True, own_command=custom_command)
        for directory in ("/proc/", "/run/", "/boot/", "/etc/", "/usr/sbin:/sbin"):
            script = script.replace(directory, f"{tmp_path}{directory}".removesuffix(":/sbin"))
        done = subprocess.run(
            ["sh", "-c", script], env={"PATH": f"{tmp_path}/bin"}, capture_output=True, text=True, check=False
        )
        return host_probe.parse_probe_output(f"Welcome\r\n{done.stdout}", done.stderr)

    return run_probe


DEBIAN = ["etc/debian_version", "boot/vmlinuz-6.1.0-9-amd64"]


@pytest.mark.parametrize(
    ("host", "needs_reboot"),
    [
        ({"files": DEBIAN}, False),
        ({"files": [*DEBIAN, "run/reboot-required"]}, True),
        ({"files": DEBIAN, "installed_after_boot": ["boot/vmlinuz-6.1.0-10-amd64"]}, True),
        ({"files": ["etc/debian_version"], "installed_after_boot": ["boot/vmlinuz-6.1.0-9-amd64"]}, True),
        ({"files": DEBIAN, "installed_after_boot": ["boot/vmlinuz-6.1.0-8-amd64"]}, False),
        ({"files": [*DEBIAN, "boot/vmlinuz-6.1.0-10-amd64"]}, False),
        ({"programs": {"needs-restarting": "exit 0"}}, False),
        ({"programs": {"needs-restarting": "echo Reboot is required to fully utilize these updates.; exit 1"}}, True),
        ({"programs": {"dnf": "echo Reboot is required to fully utilize these updates.; exit 1"}}, True),
        ({"programs": {"zypper": "exit 0"}}, False),
        ({"programs": {"zypper": "exit 102"}}, True),
        ({"custom_command": "test 'a b' = \"a b\""}, True),
        ({"custom_command": "exit 1"}, False),
    ],
)
def test_probe_results(run_probe, host, needs_reboot):
    assert run_probe(**host) == host_probe.ProbeResult(BOOT_ID, needs_reboot)


@pytest.mark.parametrize(
    ("host", "expected_text"),
    [
        ({"programs": {"dnf": "echo No such command: needs-restarting >&2; exit 1"}}, "No such command"),
        ({"programs": {"zypper": "echo System management is locked; exit 7"}}, "is locked"),
        ({"custom_command": "no-such-program"}, "exited with 127"),
        ({}, "not Debian, Red Hat or SUSE"),
    ],
)
def test_probe_error_is_not_a_result(run_probe, host, expected_text):
    probe_result = run_probe(**host)
    assert (probe_result.needs_reboot, expected_text in probe_result.problem) == (None, True)
