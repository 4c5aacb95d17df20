"""Sends requests to Services. Runs inside the lab's network, on the standard library alone.

Arguments: a mode, a JSON object of names and addresses, and the requests a second to each.
`count` prints a line at startup, sends until its input closes, then prints the counts.
`wait` exits when every address has responded.
"""

import asyncio
import json
import socket
import sys
import time

# Long, so that a loaded machine is not mistaken for an outage. Without a pod, a request is refused or times out.
TIMEOUT = 8
LIFETIME = 3600


async def fetch(address: str) -> None:
    loop = asyncio.get_running_loop()
    with socket.socket() as connection:
        connection.setblocking(False)
        await loop.sock_connect(connection, (address, 80))
        await loop.sock_sendall(connection, b"GET / HTTP/1.0\r\n\r\n")
        response = b""
        while chunk := await loop.sock_recv(connection, 4096):
            response += chunk
    if response[8:13] != b" 200 ":
        raise OSError(f"unexpected response {response[:20]!r}")


async def probe_address(address: str, timeout: float) -> str | None:
    try:
        await asyncio.wait_for(fetch(address), timeout)
    except (OSError, asyncio.TimeoutError) as error:
        return repr(error)
    return None


async def count_requests(targets: dict[str, str], rate: int) -> None:
    counts = {name: {"sent": 0, "failures": []} for name in targets}
    pending = set()
    start_time = time.monotonic()
    stopped = asyncio.Event()
    asyncio.get_running_loop().add_reader(sys.stdin, stopped.set)

    async def send(name: str) -> None:
        counts[name]["sent"] += 1
        elapsed = time.monotonic() - start_time
        if reason := await probe_address(targets[name], TIMEOUT):
            counts[name]["failures"].append(f"{elapsed:.1f} s: {reason}")

    print("sending", flush=True)
    for number in range(1, LIFETIME * rate):
        for name in targets:
            pending.add(task := asyncio.create_task(send(name)))
            task.add_done_callback(pending.discard)
        await asyncio.sleep(start_time + number / rate - time.monotonic())
        if stopped.is_set():
            break
    asyncio.get_running_loop().remove_reader(sys.stdin)
    await asyncio.gather(*pending)
    print(json.dumps(counts))


async def wait_for_responses(targets: dict[str, str], rate: int) -> None:
    deadline = time.monotonic() + 60
    for name, address in targets.items():
        while reason := await probe_address(address, 0.5):
            if time.monotonic() > deadline:
                sys.exit(f"{name} does not respond: {reason}")
            await asyncio.sleep(1 / rate)


if __name__ == "__main__":
    asyncio.run(
        {"count": count_requests, "wait": wait_for_responses}[sys.argv[1]](json.loads(sys.argv[2]), int(sys.argv[3]))
    )
