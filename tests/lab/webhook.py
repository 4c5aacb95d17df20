"""A validating admission webhook that runs in the test's process and is called by the real API server."""

from __future__ import annotations

import json
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import TYPE_CHECKING

from . import credentials
from .api import ApiError, Json
from .waiting import wait_until

if TYPE_CHECKING:
    from .cluster import Cluster

# Takes the AdmissionRequest. None allows it; a message, or a status code and a message, denies it.
Validator = Callable[[Json], str | tuple[int, str] | None]
PROBE = "lab-webhook-probe"


@contextmanager
def serve(cluster: Cluster, handler: type[BaseHTTPRequestHandler]) -> Iterator[str]:
    """Serve HTTPS where the API server can reach it, and yield the URL. The lab's CA signs the certificate."""
    listener = cluster.provider.listen()
    host, port = listener.getsockname()
    with ThreadingHTTPServer((host, port), handler, bind_and_activate=False) as server:
        server.socket.close()
        server.socket = credentials.create_server_context(cluster.directory, host).wrap_socket(
            listener, server_side=True
        )
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        try:
            yield f"https://{host}:{port}"
        finally:
            server.shutdown()


@contextmanager
def install_webhook(cluster: Cluster, validator: Validator, resource: str, operation: str, name: str) -> Iterator[None]:
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            body = json.dumps({**review, "response": _build_response(review.pop("request"), validator)}).encode()
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: object) -> None:
            pass

    with serve(cluster, Handler) as url:
        rules = [
            {"apiGroups": ["*"], "apiVersions": ["*"], "resources": [target], "operations": [verb]}
            for target, verb in [(resource, operation), ("podtemplates", "CREATE")]
        ]
        hook = {
            "name": name,
            "rules": rules,
            "clientConfig": {"url": url, "caBundle": cluster.ca_bundle},
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
        }
        kind = "ValidatingWebhookConfiguration"
        header = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": name}}
        cluster.create({**header, "webhooks": [hook]})
        try:
            wait_until(lambda: _is_active(cluster), 30, "the webhook to take effect")
            yield
        finally:
            cluster.delete(kind, name)
            wait_until(lambda: not _is_active(cluster), 30, "the webhook to end")


def _build_response(request: Json, validator: Validator) -> Json:
    verdict = PROBE if request.get("name") == PROBE else validator(request)
    if verdict is None:
        return {"uid": request["uid"], "allowed": True}
    code, message = (403, verdict) if isinstance(verdict, str) else verdict
    return {"uid": request["uid"], "allowed": False, "status": {"code": code, "message": message}}


def _is_active(cluster: Cluster) -> bool:
    """Return whether the webhook denies a dry-run probe request."""
    probe = {"metadata": {"name": PROBE}, "template": {"spec": {"containers": [{"name": "app", "image": "none"}]}}}
    try:
        cluster.request("POST", cluster.build_path("podtemplates", "", "default"), probe, dryRun="All")
    except ApiError as error:
        return "denied the request" in str(error)
    return False
