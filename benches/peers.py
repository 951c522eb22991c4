#!/usr/bin/env python3
"""Runs quotabench, oha, k6 and wrk in turn against nginx, and prints what each costs.

Needs Linux, two idle cores, Python 3.11, and nginx, oha, k6 and wrk on PATH.
Generators are pinned to core 0 and servers to core 1. All traffic stays on loopback.
"""

import argparse
import contextlib
import json
import os
import re
import selectors
import shutil
import socket
import statistics
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

PROJECT = Path(__file__).resolve().parent.parent
GENERATOR, SERVER = ["taskset", "-c", "0"], ["taskset", "-c", "1"]
CONNECTIONS = 64
SO_TIMESTAMPNS = 35


@dataclass
class Cost:
    cpu_us: float
    peak_mib: float
    requests: int


class Child:
    """A process whose CPU time and peak memory are measured."""

    def __init__(self, command: list[str], folder: Path) -> None:
        self.output = tempfile.TemporaryFile("w+")  # noqa: SIM115 - closed by finish
        environment = {**os.environ, "KEYS": "key-{n}", "K6_NO_USAGE_REPORT": "true"}
        self.process = subprocess.Popen(
            command, cwd=folder, env=environment, stdout=self.output, stderr=subprocess.DEVNULL
        )
        self.peak_mib = 0.0

    def is_running(self) -> bool:
        # getrusage's peak would include this interpreter, which the child was forked from.
        with contextlib.suppress(OSError, IndexError):
            status = Path(f"/proc/{self.process.pid}/status").read_text()
            self.peak_mib = int(status.split("VmHWM:")[1].split()[0]) / 1024
        return os.waitid(os.P_PID, self.process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is None

    def finish(self, count: Callable[[str], int]) -> Cost:
        while self.is_running():
            time.sleep(0.02)
        _, self.process.returncode, usage = os.wait4(self.process.pid, 0)
        with self.output:
            self.output.seek(0)
            requests = count(self.output.read())
        return Cost((usage.ru_utime + usage.ru_stime) * 1e6 / requests, self.peak_mib, requests)


def found(pattern: str) -> Callable[[str], int]:
    return lambda output: int(re.findall(pattern, output)[0])


def attempts_sent(output: str) -> int:
    return int(json.loads(output)["attempts"]["sent"])


COUNTS = {
    "quotabench": attempts_sent,
    "oha": found(r"\[200\] (\d+)"),
    "k6": found(r"http_reqs\.*: (\d+)"),
    "wrk": found(r"(\d+) requests in"),
}


class Bench:
    def __init__(self, binary: str, folder: Path, rounds: int) -> None:
        self.binary, self.folder, self.rounds = binary, folder, rounds

    def write(self, name: str, text: str) -> str:
        (self.folder / name).write_text(text)
        return name

    def start(self, tool: str, url: str, rate: int, seconds: int, keys: int = 1) -> Child:
        """Sends POSTs with a two-byte body and a bearer token. wrk cannot be paced, so it runs flat out."""
        shutil.rmtree(self.folder / "reports", ignore_errors=True)
        scenario = f"""duration = "{seconds}s"
            api.operations.op = {{ kind = "read", body = "{{}}" }}
            keys.main = {{ env = "KEYS", count = {keys} }}
            jobs.load = {{ key = "main", rate = "{rate}/s", mix.op = 1, client = "single-shot", concurrency = {CONNECTIONS} }}"""
        script = f"""import http from "k6/http";
            export const options = {{ discardResponseBodies: true, scenarios: {{ load: {{ executor: "constant-arrival-rate",
                rate: {rate}, duration: "{seconds}s", preAllocatedVUs: {CONNECTIONS} }} }} }};
            export default () => http.post("{url}/op", "{{}}", {{ headers: {{ Authorization: "Bearer key-0" }} }});"""
        lua = 'wrk.method = "POST"; wrk.body = "{}"; wrk.headers["Authorization"] = "Bearer key-0"'
        oha = f"oha --no-tui -z {seconds}s -c {CONNECTIONS} -q {rate} --latency-correction -m POST -d {{}} {url}/op -H"
        commands = {
            "quotabench": [self.binary, "run", self.write("load.toml", scenario), "--json", "--target", url],
            "oha": [*oha.split(), "Authorization: Bearer key-0"],
            "k6": ["k6", "run", "--quiet", "--address=", self.write("load.js", script)],
            "wrk": [
                "wrk",
                "-t1",
                f"-c{CONNECTIONS}",
                f"-d{seconds}s",
                "-s",
                self.write("post.lua", lua),
                f"{url}/contacts.list",
            ],
        }
        return Child(GENERATOR + commands[tool], self.folder)

    def cost(self, tool: str, url: str, rate: int, seconds: int, keys: int = 1) -> Cost:
        return self.start(tool, url, rate, seconds, keys).finish(COUNTS[tool])

    @contextlib.contextmanager
    def server(self, kind: str) -> Iterator[tuple[Child, str]]:
        """`open` is nginx answering 200; `limited` is nginx with limit_req and a log; `mock` is ours."""
        with socket.create_server(("127.0.0.1", 0)) as probe:
            address = probe.getsockname()
        paths = "".join(f"{name}_temp_path {name};" for name in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
        log, answer = "off", "return 200 '{}';"
        if kind == "limited":
            log, answer = "access.log combined buffer=64k", "limit_req zone=z burst=9 nodelay; try_files /none @ok;"
        config = f"""daemon off; master_process off; pid pid; error_log stderr crit; events {{ worker_connections 4096; }}
            http {{ {paths} access_log {log}; keepalive_requests 1000000000;
            limit_req_zone $http_authorization zone=z:1m rate=10r/s; limit_req_status 429;
            server {{ listen 127.0.0.1:{address[1]}; location / {{ {answer} }} location @ok {{ return 200 '{{}}'; }} }} }}"""
        command = ["nginx", "-p", "./", "-c", self.write("nginx.conf", config), "-e", "stderr"]
        if kind == "mock":
            command = [
                self.binary,
                "mock",
                "partner",
                "--listen",
                str(address[1]),
                "--out",
                tempfile.mkdtemp(dir=self.folder),
            ]
        child = Child(SERVER + command, self.folder)
        try:
            while child.is_running():
                with contextlib.suppress(OSError), socket.create_connection(address):
                    break
                time.sleep(0.02)
            yield child, f"http://127.0.0.1:{address[1]}"
        finally:
            child.process.terminate()

    def serving_cost(self, kind: str) -> float:
        with self.server(kind) as (server, url):
            requests = self.cost("wrk", url, 0, 4).requests
        return server.finish(lambda _: requests).cpu_us

    def distance_us(self, tool: str, rate: int = 1000) -> float:
        """The median distance of arrivals from the best-fitting even schedule.

        nginx logs only milliseconds, so a small server takes the kernel's time for each request.
        """
        arrivals: list[int] = []
        with socket.create_server(("127.0.0.1", 0), backlog=256) as listener, selectors.DefaultSelector() as ready:
            listener.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMPNS, 1)
            ready.register(listener, selectors.EVENT_READ)
            child = self.start(tool, f"http://127.0.0.1:{listener.getsockname()[1]}", rate, 5)
            while (events := ready.select(0.2)) or child.is_running():
                for key, _ in events:
                    if key.fileobj is listener:
                        connection = listener.accept()[0]
                        ready.register(connection, selectors.EVENT_READ, connection)
                    elif not answer(key.data, arrivals):
                        ready.unregister(key.data).data.close()
        child.finish(COUNTS[tool])
        offsets = [arrival - index * 1e9 / rate for index, arrival in enumerate(sorted(arrivals))][rate:]
        middle = statistics.median(offsets)
        return statistics.median(abs(offset - middle) for offset in offsets) / 1000

    def in_turn(self, measures: dict[str, Callable[[], float]]) -> dict[str, list[float]]:
        """Takes the measures in turn, round after round, so that noise falls on all alike."""
        rounds = [{name: measure() for name, measure in measures.items()} for _ in range(self.rounds)]
        return {name: [one[name] for one in rounds] for name in measures}


def answer(connection: socket.socket, arrivals: list[int]) -> bool:
    """Whether the connection is still open."""
    try:
        data, stamps, _, _ = connection.recvmsg(4096, 64)
        if data.startswith(b"POST"):
            seconds, nanos = struct.unpack("qq", stamps[0][2])
            arrivals.append(seconds * 10**9 + nanos)
        if data.endswith(b"{}"):
            connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}")
    except ConnectionError:
        return False
    return bool(data)


def row(figure: str, unit: str, ours: list[float], peers: dict[str, list[float]]) -> None:
    """Each list has a value a round. Ratios are taken within a round, since a shared machine's speed drifts."""

    def beside(name: str, theirs: list[float]) -> str:
        ratio = statistics.median(own / other for own, other in zip(ours, theirs, strict=True))
        return f"{ratio:.2f} x {name} ({statistics.median(theirs):.1f} {unit})"

    others = "; ".join(beside(name, theirs) for name, theirs in peers.items())
    print(f"| {figure} | {statistics.median(ours):.1f} {unit} | {others} |", flush=True)


def generators(bench: Bench) -> None:
    with bench.server("open") as (_, url):
        # k6 cannot reach 30,000/s on one core.
        cases = {
            "quotabench": ("quotabench", 30_000, 1),
            "oha": ("oha", 30_000, 1),
            "wrk unpaced": ("wrk", 0, 1),
            "k6 at 5,000/s": ("k6", 5_000, 1),
            "fleet": ("quotabench", 30_000, 10_000),
        }
        rounds = [
            {name: bench.cost(tool, url, rate, 5, keys) for name, (tool, rate, keys) in cases.items()}
            for _ in range(bench.rounds)
        ]
        longer = bench.cost("quotabench", url, 30_000, 50)
    cpu = {name: [one[name].cpu_us for one in rounds] for name in cases}
    memory = {name: [one[name].peak_mib for one in rounds] for name in cases}
    ours, fleet = cpu.pop("quotabench"), cpu.pop("fleet")
    row("`run`, CPU per request at 30,000/s", "µs", ours, cpu)
    row("`run` with 10,000 keys, CPU per request", "µs", fleet, {"one key": ours})
    ours, _ = memory.pop("quotabench"), memory.pop("fleet")
    row("`run`, peak memory for 150,000 requests", "MiB", ours, memory)
    row(
        "`run`, peak memory for ten times as many",
        "MiB",
        [longer.peak_mib],
        {"the short run": [statistics.median(ours)]},
    )


def punctuality(bench: Bench) -> None:
    distances = bench.in_turn(
        {
            "ours": lambda: bench.distance_us("quotabench"),
            "oha": lambda: bench.distance_us("oha"),
            "k6": lambda: bench.distance_us("k6"),
        }
    )
    row("`run`, median distance from the schedule at 1,000/s", "µs", distances.pop("ours"), distances)


def mock(bench: Bench) -> None:
    costs = bench.in_turn(
        {"ours": lambda: bench.serving_cost("mock"), "nginx `limit_req`": lambda: bench.serving_cost("limited")}
    )
    row("`mock`, CPU per request", "µs", costs.pop("ours"), costs)


def main() -> None:
    parts = {"generators": generators, "punctuality": punctuality, "mock": mock}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", help="a quotabench to measure, in place of a fresh release build")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", choices=parts)
    options = parser.parse_args()
    if missing := [tool for tool in ("nginx", "oha", "k6", "wrk", "taskset") if not shutil.which(tool)]:
        sys.exit(f"not on PATH: {', '.join(missing)}; docs/performance.md says how to install them")
    if not options.binary:
        subprocess.run(["cargo", "build", "--release", "--locked"], cwd=PROJECT, check=True)
    os.sched_setaffinity(0, {1})
    print("| Figure | quotabench | Beside |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(
            str(Path(options.binary or PROJECT / "target/release/quotabench").resolve()), Path(folder), options.rounds
        )
        for name, part in parts.items():
            if options.only in (None, name):
                part(bench)


if __name__ == "__main__":
    main()
