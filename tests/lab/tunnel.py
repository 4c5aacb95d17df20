"""An HTTP CONNECT proxy on loopback that records its connections and forwards only to loopback."""

from __future__ import annotations

import select
import socket
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class _Tunnel(BaseHTTPRequestHandler):
    server: ConnectProxy

    def do_CONNECT(self) -> None:
        self.server.connections.append(self.path)
        self.server.logins.append(self.headers.get("Proxy-Authorization"))
        host, _, port = self.path.rpartition(":")
        if host not in ("127.0.0.1", "localhost", "127.1"):
            self.send_error(403)
            return
        with suppress(OSError), socket.create_connection(("127.0.0.1", int(port))) as upstream:
            self.send_response(200)
            self.end_headers()
            peers = {self.connection: upstream, upstream: self.connection}
            while True:
                for source in select.select(list(peers), [], [])[0]:
                    if not (data := source.recv(65536)):
                        return
                    peers[source].sendall(data)

    def log_message(self, *_: object) -> None:
        pass


class ConnectProxy(ThreadingHTTPServer):
    """`with ConnectProxy() as proxy:` gives `proxy.url`, and in `proxy.connections` each "host:port" asked for."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Tunnel)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.connections: list[str] = []
        self.logins: list[str | None] = []
        threading.Thread(target=self.serve_forever, args=(0.1,), daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()
