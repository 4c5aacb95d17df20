"""Reads client requests from the API server's audit log."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

PRODUCT = "graceful.k8s"
LAB_USER = "lab-system"
WRITE_VERBS = ["create", "update", "patch", "delete", "deletecollection"]
POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [
        {
            "level": "None",
            "users": [LAB_USER, "system:apiserver", "system:kube-controller-manager", "system:kube-scheduler"],
        },
        {"level": "None", "userGroups": ["system:nodes"]},
        {"level": "Request", "verbs": WRITE_VERBS},
        {"level": "Metadata"},
    ],
}


@dataclass(frozen=True)
class Request:
    verb: str
    resource: str  # With its subresource: "pods/eviction".
    namespace: str
    name: str
    code: int
    uri: str
    user: str = field(repr=False)
    agent: str = field(repr=False)
    time: str = field(repr=False)
    body: Any = field(repr=False)

    @property
    def is_write(self) -> bool:
        """Whether the request can change an object. Dry runs and access reviews cannot."""
        options = self.body.get("deleteOptions", self.body) if isinstance(self.body, dict) else {}
        dry_run = "dryRun=" in self.uri or options.get("dryRun")
        return self.verb in WRITE_VERBS and not dry_run and not self.resource.endswith("reviews")


class Audit:
    """The requests logged since this object was created."""

    def __init__(self, log: Path) -> None:
        self._log = log
        self._start_offset = log.stat().st_size if log.exists() else 0

    def list_requests(self, agent: str = PRODUCT) -> list[Request]:
        """Return the requests whose User-Agent starts with `agent`, oldest first."""
        if not self._log.exists():
            return []
        with self._log.open("rb") as log:
            log.seek(self._start_offset)
            events = [json.loads(line) for line in log if line.startswith(b'{"kind":"Event"') and line.endswith(b"\n")]
        # A watch is logged when it starts and again when it ends.
        unique = {event["auditID"]: event for event in events if event.get("userAgent", "").startswith(agent)}
        return sorted(map(_parse_request, unique.values()), key=lambda request: request.time)

    def list_writes(self, agent: str = PRODUCT) -> list[Request]:
        return [request for request in self.list_requests(agent) if request.is_write]


def _parse_request(event: dict[str, Any]) -> Request:
    target = event.get("objectRef", {})
    return Request(
        verb=event["verb"],
        resource="/".join(filter(None, [target.get("resource"), target.get("subresource")])),
        namespace=target.get("namespace", ""),
        name=target.get("name", ""),
        code=event.get("responseStatus", {}).get("code", 0),
        uri=event["requestURI"],
        user=event.get("impersonatedUser", event["user"]).get("username", ""),
        agent=event.get("userAgent", ""),
        time=event["requestReceivedTimestamp"],
        body=event.get("requestObject"),
    )
