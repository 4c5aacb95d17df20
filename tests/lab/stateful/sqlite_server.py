"""An HTTP server on SQLite. `POST /KEY` stores the key, and `GET /` lists all keys."""

import signal
import sqlite3
import sys
import time
from http.server import BaseHTTPRequestHandler
from socketserver import TCPServer

STARTUP_SECONDS = 3


class Handler(BaseHTTPRequestHandler):
    timeout = 5

    def do_POST(self) -> None:
        database.execute("insert into writes values (?)", [self.path[1:]])
        self.send_response(200)
        self.end_headers()

    def do_GET(self) -> None:
        self.send_response(200)
        self.end_headers()
        self.wfile.write(" ".join(key for (key,) in database.execute("select key from writes")).encode())


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    time.sleep(STARTUP_SECONDS)
    database = sqlite3.connect("/data/writes.db", isolation_level=None)
    database.executescript("pragma synchronous = off; create table if not exists writes (key text)")
    TCPServer(("", 8080), Handler).serve_forever()
