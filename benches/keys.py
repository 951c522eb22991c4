#!/usr/bin/env python3
"""Prints the resident memory of `pace` as requests pass through it to nginx, each with a new key.

Needs Linux, Python 3.11 and nginx on PATH. All traffic stays on loopback.
"""

import argparse
import re
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from peers import PROJECT, Bench

CONNECTIONS, PIPELINED = 10, 50


def send(connections: list[socket.socket], first: int) -> None:
    for place, connection in enumerate(connections):
        keys = range(first + place * PIPELINED, first + (place + 1) * PIPELINED)
        connection.sendall(
            b"".join(b"GET /op HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer k%d\r\n\r\n" % key for key in keys)
        )
    for connection in connections:
        answers = b""
        while answers.count(b"HTTP/1.1 ") < PIPELINED or not answers.endswith(b"}"):
            if not (piece := connection.recv(1 << 16)):
                raise SystemExit("pace closed a connection")
            answers += piece
        if answers.count(b"HTTP/1.1 200") < PIPELINED:
            raise SystemExit("a request did not succeed")


def measure(bench: Bench, upstream: str, rate: str, marks: list[int]) -> None:
    scenario = bench.write("keys.toml", f'[api.limits.all]\nrate = "{rate}"\n[api.operations.op]\nkind = "read"\n')
    command = [bench.binary, "pace", scenario, "--upstream", upstream, "--out", tempfile.mkdtemp(dir=bench.folder)]
    with subprocess.Popen(command, cwd=bench.folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as proxy:
        try:
            said = proxy.stderr.readline() if proxy.stderr else b""
            address = ("127.0.0.1", int(re.findall(rb"127.0.0.1:(\d+)", said)[0]))
            connections = [socket.create_connection(address) for _ in range(CONNECTIONS)]
            began, sent = time.monotonic(), 0
            for mark in marks:
                while sent < mark:
                    send(connections, sent)
                    sent += CONNECTIONS * PIPELINED
                status = Path(f"/proc/{proxy.pid}/status").read_text()
                whole, data = (int(kib) / 1024 for kib in re.findall(r"(?:VmRSS|RssAnon):\s+(\d+)", status))
                print(f"| {rate} | {sent:,} | {time.monotonic() - began:.0f} | {whole:.1f} | {data:.1f} |", flush=True)
        finally:
            proxy.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, default=PROJECT / "target/release/quotabench")
    parser.add_argument("--rates", nargs="+", default=["10/s", "300/min", "1000/h"])
    parser.add_argument("--keys", nargs="+", type=int, default=[10_000, 100_000, 300_000])
    options = parser.parse_args()
    print("| Limit | Keys | Seconds | Resident MiB | Without the code |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(str(options.binary.resolve()), Path(folder), 1)
        with bench.server("open") as (_, upstream):
            for rate in options.rates:
                measure(bench, upstream, rate, options.keys)


if __name__ == "__main__":
    main()
