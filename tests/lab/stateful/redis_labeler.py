"""A sidecar that keeps its pod's label `role` equal to the role of the pod's Redis server."""

import json
import os
import signal
import socket
import ssl
import sys
import time
from contextlib import suppress
from pathlib import Path
from urllib.request import Request, urlopen

ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


def read_role() -> str:
    with socket.create_connection(("127.0.0.1", 6379), 10) as connection, connection.makefile() as replies:
        connection.sendall(f"AUTH {os.environ['REDIS_PASSWORD']}\r\nROLE\r\n".encode())
        connection.shutdown(socket.SHUT_WR)
        return "master" if "master" in replies.read().split() else "replica"


def set_label(role: str) -> None:
    url = "https://{KUBERNETES_SERVICE_HOST}/api/v1/namespaces/{POD_NAMESPACE}/pods/{POD_NAME}".format_map(os.environ)
    token = (ACCOUNT / "token").read_text()
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/merge-patch+json"}
    request = Request(url, json.dumps({"metadata": {"labels": {"role": role}}}).encode(), headers, method="PATCH")
    urlopen(request, timeout=10, context=ssl.create_default_context(cafile=ACCOUNT / "ca.crt")).close()


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    label = ""
    while True:
        with suppress(OSError):
            if (current_role := read_role()) != label:
                set_label(current_role)
                label = current_role
        time.sleep(0.25)
