#!/usr/bin/env python3
"""Prints how fast `audit` reads each format, with its memory and, for JSON lines, its CPU beside jq's."""

import argparse
import json
import os
import re
import subprocess
import tempfile
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

PROJECT = Path(__file__).resolve().parent.parent


def iso(t: float) -> str:
    return datetime.fromtimestamp(t, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def clf(t: float) -> str:
    return datetime.fromtimestamp(t, UTC).strftime("%d/%b/%Y:%H:%M:%S +0000")


def dump(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def plain(t: float, ip: str, s: int) -> str:
    return dump(
        {
            "msec": round(t + 0.02, 3),
            "request_method": "POST",
            "request_uri": PATH,
            "status": s,
            "request_time": 0.02,
            "http_authorization": ip,
        }
    )


def attribute(key: str, value: object) -> dict[str, object]:
    return {"key": key, "value": {"stringValue": str(value)}}


PATH = "/contacts.list"
# Name: text before, one request, separator, text after.
FORMATS: dict[str, tuple[str, Callable[[float, str, int], str], str, str]] = {
    "JSON Lines": ("", plain, "\n", ""),
    "CSV": (
        "start,key,method,path,status,latency_ms\n",
        lambda t, ip, s: f"{iso(t)},{ip},POST,{PATH},{s},20",
        "\n",
        "",
    ),
    "nginx": ("", lambda t, ip, s: f'{ip} - - [{clf(t)}] "POST {PATH} HTTP/1.1" {s} 11 "-" "sync/1.0" 0.020', "\n", ""),
    "Caddy": (
        "",
        lambda t, ip, s: dump(
            {
                "level": "info",
                "ts": t + 0.02,
                "msg": "handled request",
                "request": {"remote_ip": ip, "method": "POST", "uri": PATH, "headers": {"User-Agent": ["sync/1.0"]}},
                "duration": 0.02,
                "status": s,
                "resp_headers": {},
            }
        ),
        "\n",
        "",
    ),
    "Kong": (
        "",
        lambda t, ip, s: dump(
            {
                "response": {"status": s},
                "request": {"uri": PATH, "method": "POST"},
                "latencies": {"request": 20},
                "consumer": {"id": ip},
                "started_at": int(t * 1000),
            }
        ),
        "\n",
        "",
    ),
    "Envoy": (
        "",
        lambda t, ip, s: (
            f'[{iso(t)}] "POST {PATH} HTTP/1.1" {s} - 2 11 20 19 "{ip}" "sync/1.0" "id" "api.example.test" "-"'
        ),
        "\n",
        "",
    ),
    "Traefik": (
        "",
        lambda t, ip, s: dump(
            {
                "ClientHost": ip,
                "DownstreamStatus": s,
                "Duration": 20_000_000,
                "RequestMethod": "POST",
                "RequestPath": PATH,
                "StartUTC": iso(t),
            }
        ),
        "\n",
        "",
    ),
    "API Gateway": (
        "",
        lambda t, ip, s: dump(
            {
                "ip": ip,
                "requestTimeEpoch": int(t * 1000),
                "httpMethod": "POST",
                "routeKey": f"POST {PATH}",
                "status": str(s),
            }
        ),
        "\n",
        "",
    ),
    "ALB": (
        "",
        lambda t, ip, s: (
            f'https {iso(t + 0.02)} app/a/1 {ip}:1 - 0.000 0.020 0.000 {s} {s} 34 366 "POST https://api.example.test:443{PATH} HTTP/1.1" "sync/1.0" - - - "-" "-" "-" 0 {iso(t)} "forward"'
        ),
        "\n",
        "",
    ),
    "CloudFront": (
        "#Fields: date time x-edge-location c-ip cs-method cs-uri-stem sc-status time-taken\n",
        lambda t, ip, s: re.sub(" ", "\t", f"{iso(t)[:10]} {iso(t)[11:19]} FRA2 {ip} POST {PATH} {s} 0.020"),
        "\n",
        "",
    ),
    "Cloudflare": (
        "",
        lambda t, ip, s: dump(
            {
                "ClientIP": ip,
                "ClientRequestMethod": "POST",
                "ClientRequestURI": PATH,
                "EdgeStartTimestamp": iso(t),
                "EdgeEndTimestamp": iso(t + 0.02),
                "EdgeResponseStatus": s,
            }
        ),
        "\n",
        "",
    ),
    "OpenTelemetry": (
        '{"resourceSpans":[{"scopeSpans":[{"spans":[',
        lambda t, ip, s: dump(
            {
                "kind": 3,
                "spanId": str(t),
                "startTimeUnixNano": f"{int(t * 1000)}000000",
                "endTimeUnixNano": f"{int(t * 1000) + 20}000000",
                "attributes": [
                    attribute("url.path", PATH),
                    attribute("client.address", ip),
                    attribute("http.response.status_code", s),
                ],
            }
        ),
        ",",
        "]}]}]}",
    ),
    "Datadog": (
        '{"data":[',
        lambda t, ip, s: dump(
            {
                "attributes": {
                    "timestamp": iso(t + 0.02),
                    "status": "info",
                    "attributes": {
                        "duration": 20_000_000,
                        "http": {"status_code": s, "url": PATH},
                        "network": {"client": {"ip": ip}},
                    },
                }
            }
        ),
        ",",
        "]}",
    ),
    "CloudWatch CSV": (
        "@timestamp,@message\n",
        lambda t, ip, s: iso(t) + ',"' + plain(t, ip, s).replace('"', '""') + '"',
        "\n",
        "",
    ),
    "Splunk": (
        "",
        lambda t, ip, s: dump({"preview": False, "result": {"_raw": plain(t, ip, s), "_time": iso(t)}}),
        "\n",
        "",
    ),
    "Docker": (
        "",
        lambda t, ip, s: dump({"log": plain(t, ip, s) + "\n", "stream": "stdout", "time": iso(t)}),
        "\n",
        "",
    ),
    "HAR": (
        '{"log":{"entries":[',
        lambda t, ip, s: dump(
            {
                "startedDateTime": iso(t),
                "time": 20,
                "request": {
                    "method": "POST",
                    "url": f"https://api.example.test{PATH}",
                    "headers": [{"name": "Authorization", "value": ip}],
                },
                "response": {"status": s, "headers": []},
            }
        ),
        ",",
        "]}}",
    ),
}


def cost(*command: str | Path) -> tuple[float, float]:
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    usage = os.wait4(child.pid, 0)[2]
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, default=PROJECT / "target/release/quotabench")
    parser.add_argument("--requests", type=int, default=300_000)
    arguments = parser.parse_args()
    for name, (before, request, separator, after) in FORMATS.items():
        with tempfile.TemporaryDirectory() as folder:
            log, out = Path(folder, "log"), Path(folder, "out")
            with log.open("w") as text:
                text.write(before)
                for n in range(arguments.requests):
                    text.write(
                        (separator if n else "")
                        + request(1.8e9 + n / 509, f"192.0.2.{n % 100}", 429 if n // 100 % 306 >= 300 else 200)
                    )
                text.write(after + "\n")
            cpu, mib = cost(arguments.binary, "audit", log, "--api", "partner", "--out", out)
            read = json.loads((out / "summary.json").read_text())["attempts"]["sent"]
            is_lines = not before and request(1.8e9, "a", 200).startswith("{")
            ratio = f"{cpu / cost('jq', '-c', 'select(.status == 429)', log)[0]:.2f} x jq" if is_lines else ""
            print(
                f"{name:15} {read:9,} read {read / cpu:10,.0f}/s {log.stat().st_size / cpu / 1e6:6.0f} MB/s {mib:4.0f} MiB  {ratio}",
                flush=True,
            )


if __name__ == "__main__":
    main()
