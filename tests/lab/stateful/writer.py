"""Writes unique keys to stores, each on a new connection. Runs in the lab's network, on the databases' Python.

Arguments: a mode, and a JSON object with the protocol and the address of each store.
`count` prints a line at startup, writes until its input closes, reads the keys back, then prints the counts.
`wait` exits when every store has accepted a write.
"""

import json
import secrets
import select
import socket
import sys
import time
from base64 import b64decode, b64encode
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection, HTTPException
from itertools import pairwise

import psycopg2

RATE = 5
TIMEOUT = 5
RETRY_TIMEOUT = 120
MIN_SECONDS_BETWEEN_OUTAGES = 3
ERRORS = (OSError, HTTPException, psycopg2.Error)


class HttpClient:
    """In every client, `write_key` returns the epoch of the leader, or None if the program has none."""

    port = 8080

    def __init__(self, address):
        self.address = address

    def write_key(self, key):
        self._send_request("POST", f"/{key}")

    def read_keys(self):
        return self._send_request("GET", "/").split()

    def _send_request(self, method, path, body=None):
        with closing(HTTPConnection(self.address, self.port, timeout=TIMEOUT)) as connection:
            connection.request(method, path, body and json.dumps(body))
            response = connection.getresponse()
            if response.status != 200:
                raise OSError(f"status {response.status}, expected 200")
            return response.read().decode()


class EtcdClient(HttpClient):
    port = 2379

    def write_key(self, key):
        response = self._send_request("POST", "/v3/kv/put", {"key": b64encode(key.encode()).decode()})
        return int(json.loads(response)["header"]["raft_term"])

    def read_keys(self):
        all_keys = dict.fromkeys(("key", "range_end"), b64encode(b"\0").decode())
        response = json.loads(self._send_request("POST", "/v3/kv/range", all_keys))
        return [b64decode(entry["key"]).decode() for entry in response["kvs"]]


class PostgresClient:
    def __init__(self, address):
        self.address = address

    def write_key(self, key):
        [(wal_file,)] = self._run_sql(
            "create table if not exists writes (key text);"
            "insert into writes values (%s) returning pg_walfile_name(pg_current_wal_lsn())",
            key,
        )
        return int(wal_file[:8], 16)  # The timeline.

    def read_keys(self):
        return [key for (key,) in self._run_sql("select key from writes")]

    def _run_sql(self, statement, *parameters):
        timeouts = {"connect_timeout": TIMEOUT, "tcp_user_timeout": TIMEOUT * 1000, "keepalives_idle": TIMEOUT}
        options = {"user": "postgres", "sslmode": "disable", "gssencmode": "disable", **timeouts}
        with closing(psycopg2.connect(host=self.address, **options)) as connection:
            connection.autocommit = True
            cursor = connection.cursor()
            cursor.execute(statement, parameters)
            return cursor.fetchall()


class RedisClient:
    def __init__(self, address):
        self.address = address

    def write_key(self, key):
        self._send_command(f"APPEND writes {key},", expected_type=":")

    def read_keys(self):
        return self._send_command("GET writes", expected_type="$").split(",")

    def _send_command(self, command, expected_type):
        with socket.create_connection((self.address, 6379), TIMEOUT) as connection, connection.makefile() as replies:
            connection.sendall(f"AUTH lab-password\r\n{command}\r\n".encode())
            replies.readline()
            if not (reply := replies.readline()).startswith(expected_type):
                raise OSError(f"reply {reply!r}, expected the type {expected_type}")
            return replies.readline() if expected_type == "$" else reply


CLIENTS = {"http": HttpClient, "etcd": EtcdClient, "postgres": PostgresClient, "redis": RedisClient}


def call_with_retries(function, *arguments):
    deadline = time.monotonic() + RETRY_TIMEOUT
    while True:
        try:
            return function(*arguments)
        except ERRORS:
            if time.monotonic() > deadline:
                raise
            time.sleep(1 / RATE)


def summarize_writes(client, writes):
    """Return the counts for `writes`: the key, the start time and the finished future of each."""
    failure_times, acknowledged_keys, epochs = [], set(), set()
    for key, start_time, future in writes:
        try:
            epochs.add(future.result())
            acknowledged_keys.add(key)
        except ERRORS:
            failure_times.append(start_time)
    intervals = (later - earlier for earlier, later in pairwise([-float("inf"), *failure_times]))
    return {
        "sent": len(writes),
        "failed": len(failure_times),
        "lost": len(acknowledged_keys.difference(call_with_retries(client.read_keys))),
        "outages": sum(seconds >= MIN_SECONDS_BETWEEN_OUTAGES for seconds in intervals),
        "leader_changes": max(len(epochs) - 1, 0),
    }


def count_writes(clients):
    writes = {name: [] for name in clients}
    print("writing", flush=True)
    # A write that hangs must not delay the next, or an outage would count fewer failures.
    with ThreadPoolExecutor(2 * RATE * TIMEOUT * len(clients)) as executor:
        while not select.select([sys.stdin], [], [], 1 / RATE)[0]:
            for name, client in clients.items():
                key = secrets.token_hex(8)
                writes[name].append((key, time.monotonic(), executor.submit(client.write_key, key)))
    print(json.dumps({name: summarize_writes(client, writes[name]) for name, client in clients.items()}))


def wait_for_writes(clients):
    for client in clients.values():
        call_with_retries(client.write_key, "first")


if __name__ == "__main__":
    targets = json.loads(sys.argv[2])
    {"count": count_writes, "wait": wait_for_writes}[sys.argv[1]](
        {name: CLIENTS[protocol](address) for name, (protocol, address) in targets.items()}
    )
