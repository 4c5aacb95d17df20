"""Probes a node's host for its boot ID and for whether it requires a reboot."""

from __future__ import annotations

import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from ...module_utils._text import sanitize_line

_BOOT_ID = 'echo "boot: $(cat /proc/sys/kernel/random/boot_id)"\n'
_CUSTOM_COMMAND = """\
sh -c {command} >/dev/null 2>&1
case $? in
  0) echo "answer: yes" ;;
  1) echo "answer: no" ;;
  *) echo "answer: reboot_required_command exited with $?" ;;
esac
"""


@dataclass(frozen=True)
class ProbeResult:
    """The result of a probe. If the host was unreachable, `boot_id` is empty and `problem` has the error."""

    boot_id: str = ""
    needs_reboot: bool | None = None  # None if the check was not requested or failed.
    problem: str = ""


def build_script(*, asks_for_reboot: bool, own_command: str | None) -> str:
    """Return the probe script. It needs only a POSIX shell, because a node may have no Python."""
    if not asks_for_reboot:
        return _BOOT_ID
    if own_command:
        return _BOOT_ID + _CUSTOM_COMMAND.format(command=shlex.quote(own_command))
    return _BOOT_ID + Path(__file__).with_name("reboot_required.sh").read_text(encoding="utf-8")


def parse_probe_output(output: str, errors: str) -> ProbeResult:
    """Parse the probe script's `output`, ignoring any login banner."""
    boot_id = re.search(r"^boot: ([0-9a-f-]{36})\s*$", output, re.MULTILINE)
    if not boot_id:
        return ProbeResult(problem=sanitize_line(errors or output)[-300:] or "the probe printed nothing")
    reboot_status = "".join(re.findall(r"^answer: (.*?)\s*$", output, re.MULTILINE)[-1:])
    if reboot_status in ("yes", "no"):
        return ProbeResult(boot_id[1], needs_reboot=reboot_status == "yes")
    return ProbeResult(boot_id[1], problem=sanitize_line(reboot_status)[:300])
