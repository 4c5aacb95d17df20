"""Debian's Prometheus and Alertmanager, and a webhook that takes notifications, each on a loopback port."""

from __future__ import annotations

import json
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import urllib3

from . import debian
from .api import Json
from .local.network import find_free_port
from .waiting import wait_until


@contextmanager
def _run_server(command: list[str], directory: Path, port: int) -> Iterator[None]:
    listen = f"--web.listen-address=127.0.0.1:{port}"
    program = debian.MONITORING.get_program(command[0])
    # Alertmanager reads its templates from /usr/share.
    prefix = [*debian.MONITORING.build_shared_data_prefix(), "setpriv", "--pdeathsig", "KILL"]
    with subprocess.Popen([*prefix, program, *command[1:], listen], cwd=directory, stderr=subprocess.DEVNULL) as server:
        try:
            yield
        finally:
            server.kill()


@contextmanager
def run_alertmanager(directory: Path, port: int = 0) -> Iterator[str]:
    port = port or find_free_port()
    (directory / "alertmanager.yml").write_text(
        json.dumps({"route": {"receiver": "none"}, "receivers": [{"name": "none"}]})
    )
    command = [
        "prometheus-alertmanager",
        "--config.file=alertmanager.yml",
        "--storage.path=alerts",
        "--cluster.listen-address=",
    ]
    with _run_server(command, directory, port):
        url = f"http://127.0.0.1:{port}"
        wait_until(
            lambda: urllib3.request("GET", f"{url}/-/ready").status == 200,
            60,
            url,
            ignore=(urllib3.exceptions.HTTPError,),
        )
        yield url


@contextmanager
def run_prometheus(directory: Path, target: str, certificate: Path) -> Iterator[str]:
    """Run Prometheus, scraping `target` every second and serving HTTPS with the key and chain in `certificate`."""
    port, job = find_free_port(), {"job_name": "app", "static_configs": [{"targets": [target.removeprefix("http://")]}]}
    (directory / "prometheus.yml").write_text(
        json.dumps({"global": {"scrape_interval": "1s"}, "scrape_configs": [job]})
    )
    tls = {"cert_file": str(certificate), "key_file": str(certificate)}
    (directory / "web.yml").write_text(json.dumps({"tls_server_config": tls}))
    command = ["prometheus", "--config.file=prometheus.yml", "--web.config.file=web.yml", "--storage.tsdb.path=series"]
    with _run_server(command, directory, port):
        yield f"https://127.0.0.1:{port}"


class Receiver(ThreadingHTTPServer):
    """Records posted JSON bodies and request headers, and responds with `page`."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.posted: list[Json] = []
        self.headers: list[dict[str, str]] = []
        self.page = ""
        threading.Thread(target=self.serve_forever, args=(0.1,), daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    server: Receiver

    def do_GET(self) -> None:
        self.server.headers.append(dict(self.headers))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(self.server.page.encode())

    def do_POST(self) -> None:
        self.server.posted.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.do_GET()

    def log_message(self, *_: object) -> None:
        pass
