"""An HTTPS proxy on loopback that forwards requests to the real API server and injects faults.

    with FaultProxy(cluster) as proxy:
        proxy.fail("PATCH .*/deployments/", 429, times=3, retry_after=1)
        proxy.drop_response("POST .*/eviction")
        proxy.call_before("PATCH /api/v1/nodes/", lambda: proxy.freeze(15))
        ansible.run_maintenance("node-1", kubeconfig=proxy.kubeconfig)

A pattern is a regular expression searched for in "METHOD /path?query". Dry runs and access reviews match only
rules made with `dry_runs=True`. Rules can be added at any time, from any thread.
"""

from __future__ import annotations

import math
import re
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from . import credentials
from .relay import Call, Relay, build_status

if TYPE_CHECKING:
    from .cluster import Cluster

WRITE = "^(POST|PUT|PATCH|DELETE) "


@dataclass
class Rule:
    """Ignores the first `skip` matching requests, then acts on the next `times`. `hits` counts those."""

    pattern: str
    action: Callable[[Call], object]
    times: float = 1
    skip: int = 0
    dry_runs: bool = False
    hits: int = 0

    def try_match(self, call: Call) -> bool:
        if self.hits >= self.times or (call.is_dry_run and not self.dry_runs) or not re.search(self.pattern, call.line):
            return False
        if self.skip:
            self.skip -= 1
            return False
        self.hits += 1
        return True


class FaultProxy:
    """`options` below are those of Rule: `times` (math.inf for always), `skip` and `dry_runs`."""

    def __init__(self, cluster: Cluster, kubeconfig: Path | None = None) -> None:
        """Start the proxy. It authenticates as the user of `kubeconfig`, by default the cluster's."""
        upstream = kubeconfig or cluster.kubeconfig
        self.requests: list[str] = []
        self.writes: list[str] = []  # Those that reached the API server.
        self._before: list[Rule] = []
        self._after: list[Rule] = []
        self._lock = threading.Lock()
        tls = credentials.create_server_context(cluster.directory, "127.0.0.1", "localhost")
        self._relay = Relay(upstream, tls, self._on_request, self._on_response)
        self.server = f"https://127.0.0.1:{self._relay.port}"
        path = cluster.directory / f"kubeconfig-proxy-{self._relay.port}"
        user = credentials.read_kubeconfig(upstream)[2]
        self.kubeconfig = credentials.write_kubeconfig(path, self.server, cluster.ca_bundle, user)

    def __enter__(self) -> FaultProxy:
        return self

    def __exit__(self, *_: object) -> None:
        self._relay.close()

    def fail(self, pattern: str, code: int = 500, *, retry_after: int | None = None, **options: float) -> Rule:
        """Respond with the status `code` instead of forwarding the request."""
        return self._add(self._before, pattern, lambda call: call.send_error_status(code, retry_after), options)

    def fail_permanently(self, pattern: str) -> Rule:
        """Respond with 503 to every matching request from now on."""
        return self.fail(pattern, 503, times=math.inf, dry_runs=True)

    def drop_response(self, pattern: str = WRITE, **options: float) -> Rule:
        """Forward the request, then close the connection without a response."""
        return self._add(self._after, pattern, Call.drop, options)

    def call_before(self, pattern: str, callback: Callable[[], object], **options: float) -> Rule:
        """Call `callback` before the request is forwarded."""
        return self._add(self._before, pattern, lambda _: callback(), options)

    def call_after(self, pattern: str, callback: Callable[[], object], **options: float) -> Rule:
        """Call `callback` after the API server responds and before the client receives the response."""
        return self._add(self._after, pattern, lambda _: callback(), options)

    def call_after_write(self, number: int, callback: Callable[[], object]) -> Rule:
        """Call `callback` after the write with the 1-based index `number`."""
        return self.call_after(WRITE, callback, skip=number - 1)

    def block_watches(self, pattern: str = "") -> int:
        """Keep the open watches connected but discard their events. Return the number of watches."""
        return self._relay.apply_to_watches(pattern, Call.block_events)

    def expire_watches(self, pattern: str = "") -> int:
        """End the open watches with a 410 event. Return the number of watches."""
        event = {"type": "ERROR", "object": build_status(410, "too old resource version")}
        return self._relay.apply_to_watches(pattern, lambda call: call.end_with(event))

    def freeze(self, seconds: float) -> None:
        """Delay all requests and responses for `seconds`. Do not block the caller."""
        self._relay.frozen_until = time.monotonic() + seconds

    def reject_connections(self, seconds: float = math.inf) -> None:
        """Close open connections and refuse new ones for `seconds`. Do not block the caller."""
        self._relay.reject_connections(seconds)

    def clear_faults(self) -> None:
        """Remove all rules, end a freeze, and accept connections again."""
        with self._lock:
            self._before.clear()
            self._after.clear()
        self.freeze(0)
        self._relay.listen()

    def _add(self, rules: list[Rule], pattern: str, action: Callable[[Call], object], options: dict) -> Rule:
        rule = Rule(pattern, action, **options)
        with self._lock:
            rules.append(rule)
        return rule

    def _on_request(self, call: Call) -> None:
        self.requests.append(call.line)
        self._apply(self._before, call)

    def _on_response(self, call: Call) -> None:
        if re.match(WRITE, call.line) and not call.is_dry_run:
            self.writes.append(call.line)
        self._apply(self._after, call)

    def _apply(self, rules: list[Rule], call: Call) -> None:
        for rule in list(rules):
            with self._lock:
                is_match = not call.is_handled and rule.try_match(call)
            if is_match:
                rule.action(call)
