"""The HTTP layer of the fault proxy: forwards requests and watches, unless a hook handles them."""

from __future__ import annotations

import json
import math
import re
import socket
import ssl
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from http import HTTPStatus
from http.client import HTTPException, HTTPResponse, HTTPSConnection
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from queue import SimpleQueue

from . import credentials
from .api import Json

REASONS = {410: "Expired", 500: "InternalError", 504: "Timeout"}
FRAMING_HEADERS = {"connection", "content-length", "transfer-encoding"}


def build_status(code: int, message: str) -> Json:
    reason = REASONS.get(code) or HTTPStatus(code).phrase.replace(" ", "")
    return {
        "kind": "Status",
        "apiVersion": "v1",
        "status": "Failure",
        "code": code,
        "reason": reason,
        "message": message,
    }


def abort_connection(connection: socket.socket) -> None:
    """Shut down a connection that another thread may be blocked on, without touching its TLS state."""
    with suppress(OSError):
        socket.socket.shutdown(connection, socket.SHUT_RDWR)


class Call(BaseHTTPRequestHandler):
    """One client connection and its current request."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Relay

    @property
    def line(self) -> str:
        return f"{self.command} {self.path}"

    @property
    def is_dry_run(self) -> bool:
        return bool(re.search(r"dryRun=|reviews(\?|$)", self.path) or re.search(rb'"dryRun":\s*\[\s*"', self._body))

    def send_error_status(self, code: int, retry_after: int | None) -> None:
        headers = [("Content-Type", "application/json")]
        headers += [] if retry_after is None else [("Retry-After", str(retry_after))]
        self._send_response(code, headers, json.dumps(build_status(code, "injected by the lab")).encode())

    def drop(self) -> None:
        self.is_handled = self.close_connection = True

    def block_events(self) -> None:
        self._is_blocked = True

    def end_with(self, event: Json) -> None:
        self._is_blocked = False
        self._events.put(json.dumps(event).encode() + b"\n")
        self._events.put(b"")

    def log_message(self, *_: object) -> None:
        pass

    def _forward_request(self) -> None:
        self.is_handled = False
        self._body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.on_request(self)
        self.server.wait_until_unfrozen()
        if self.is_handled or self.connection not in self.server.clients:
            return
        with closing(self.server.connect()) as upstream:
            upstream.request(self.command, self.path, self._body or None, dict(self.headers))
            response = upstream.getresponse()
            is_watch = response.status == 200 and re.search(r"[?&]watch=(1|true)", self.path, re.IGNORECASE)
            body = None if is_watch else response.read()
            self.server.on_response(self)
            if self.is_handled:
                return
            self._send_response(response.status, response.getheaders(), body)
            if is_watch:
                self._stream(response, upstream.sock)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = _forward_request

    def _send_response(self, code: int, headers: list[tuple[str, str]], body: bytes | None) -> None:
        self.is_handled = True
        self.server.wait_until_unfrozen()
        self.send_response_only(code)
        framing = ("Transfer-Encoding", "chunked") if body is None else ("Content-Length", str(len(body)))
        for name, value in [*(header for header in headers if header[0].lower() not in FRAMING_HEADERS), framing]:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body or b"")

    def _stream(self, response: HTTPResponse, upstream: socket.socket) -> None:
        events = self._events = SimpleQueue()
        self._is_blocked = False

        def read() -> None:
            with suppress(OSError, HTTPException, ValueError):
                while (line := response.readline()).endswith(b"\n"):
                    events.put(line)
            events.put(b"")

        reader = threading.Thread(target=read, daemon=True)
        reader.start()
        self.server.watches.add(self)
        try:
            while True:
                event = events.get()
                self.server.wait_until_unfrozen()
                if not self._is_blocked:
                    self.wfile.write(b"%x\r\n%s\r\n" % (len(event), event))
                    if not event:
                        return
        finally:
            self.server.watches.discard(self)
            abort_connection(upstream)
            reader.join()


class Relay:
    def __init__(
        self,
        kubeconfig: Path,
        tls: ssl.SSLContext,
        on_request: Callable[[Call], None],
        on_response: Callable[[Call], None],
    ) -> None:
        self.on_request, self.on_response = on_request, on_response
        self.port = 0
        self.frozen_until = 0.0
        self.clients: set[socket.socket] = set()
        self.watches: set[Call] = set()
        self._upstream = credentials.read_kubeconfig(kubeconfig)[0].removeprefix("https://")
        self._upstream_tls = credentials.create_client_context(kubeconfig)
        self._tls = tls
        self._listener: socket.socket | None = None
        self._timer = threading.Timer(0, self.listen)
        self.listen()

    def connect(self) -> HTTPSConnection:
        return HTTPSConnection(self._upstream, context=self._upstream_tls)

    def wait_until_unfrozen(self) -> None:
        while time.monotonic() < self.frozen_until:
            time.sleep(0.05)

    def apply_to_watches(self, pattern: str, action: Callable[[Call], None]) -> int:
        matching = [call for call in self.watches.copy() if re.search(pattern, call.line)]
        for call in matching:
            action(call)
        return len(matching)

    def listen(self) -> None:
        if not self._listener:
            self._listener = socket.create_server(("127.0.0.1", self.port), backlog=256)
            self.port = self._listener.getsockname()[1]
            threading.Thread(target=self._accept, args=(self._listener,), daemon=True).start()

    def reject_connections(self, seconds: float) -> None:
        self._timer.cancel()
        if self._listener:
            abort_connection(self._listener)
            self._listener.close()
            self._listener = None
        clients, self.clients = self.clients, set()
        for client in clients.copy():
            abort_connection(client)
        self.apply_to_watches("", lambda call: call.end_with({}))  # Wakes their threads, whose writes now fail.
        if seconds != math.inf:
            self._timer = threading.Timer(seconds, self.listen)
            self._timer.start()

    def close(self) -> None:
        self.reject_connections(math.inf)
        self.frozen_until = 0

    def _accept(self, listener: socket.socket) -> None:
        with suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=listener.accept(), daemon=True).start()

    def _serve(self, connection: socket.socket, address: tuple[str, int]) -> None:
        # An error on either side closes the client's connection, as it would without a proxy.
        with suppress(OSError, HTTPException), self._tls.wrap_socket(connection, server_side=True) as client:
            self.clients.add(client)
            try:
                Call(client, address, self)
            finally:
                self.clients.discard(client)
