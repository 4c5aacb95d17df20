"""Detects the Cilium releases that reset the open connections of an endpoint when it becomes NotReady."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .snapshot import Snapshot

# Earlier releases delete an unready backend from their BPF maps, but keep a terminating one that is still Ready.
FIXED_VERSION = (1, 18, 5)
AGENT_CONTAINER = "cilium-agent"
_FACT = "cilium-resets-connections"
_IMAGE_TAG = re.compile(r":v?(\d+)\.(\d+)\.(\d+)[^/]*$")


def has_affected_cilium(snapshot: Snapshot) -> bool:
    """Return True if a Cilium DaemonSet in `snapshot` is older than `FIXED_VERSION`."""
    if _FACT not in snapshot.facts:
        images = (daemon_set["derived"].get("cilium_image") or "" for daemon_set in snapshot.list_all("DaemonSet"))
        tags = filter(None, map(_IMAGE_TAG.search, images))
        snapshot.facts[_FACT] = any(tuple(map(int, tag.groups())) < FIXED_VERSION for tag in tags)
    return snapshot.facts[_FACT]
