"""Counts the writes that fail, and those that are acknowledged and then lost."""

from __future__ import annotations

import json
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .store import Store

WRITER = Path(__file__).with_name("writer.py")


@dataclass(frozen=True)
class WriteCounts:
    sent: int
    failed: int
    lost: int  # Acknowledged, but missing at the end.
    outages: int  # Series of failures with less than 3 s between them.
    leader_changes: int  # PostgreSQL's timelines and etcd's terms after the first. 0 for the other programs.


@contextmanager
def send_writes(*stores: Store) -> Iterator[dict[str, WriteCounts]]:
    """Write to each store five times a second. The counts, by store name, are available after the `with` block."""
    counts: dict[str, WriteCounts] = {}
    command = _build_command("count", stores)
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as writer:
        writer.stdout.readline()
        try:
            yield counts
        finally:
            output = writer.communicate()[0]
    if writer.returncode:
        raise RuntimeError(f"the writer exited with status {writer.returncode}")
    counts.update({name: WriteCounts(**fields) for name, fields in json.loads(output).items()})


def wait_for_writes(*stores: Store) -> None:
    subprocess.run(_build_command("wait", stores), stdin=subprocess.DEVNULL, check=True)


def _build_command(mode: str, stores: Sequence[Store]) -> list[str]:
    targets = {store.name: [store.protocol, store.address] for store in stores}
    python = [*stores[0].cluster.provider.build_network_prefix(), str(stores[0].programs / "python")]
    return [*python, "-I", str(WRITER), mode, json.dumps(targets)]
