"""A client that passes every rule and every opt-in drill. Threads can share one `Api`."""

import email.utils
import os
import random
import threading
import time
import uuid

import requests


def announced_wait(response: requests.Response) -> float:
    """Retry-After in seconds, from a number or a date; 0 if it is missing or unreadable."""
    value = response.headers.get("Retry-After", "").strip()
    if value.replace(".", "", 1).isdecimal():
        return float(value)
    date = email.utils.parsedate_tz(value)
    return email.utils.mktime_tz(date) - time.time() if date else 0.0


class Api:
    ATTEMPTS = 5
    PATIENCE = 3600  # the longest wait, in seconds, that is worth sitting out

    def __init__(self, url: str, key: str) -> None:
        self.url, self.key = url, key
        self.lock = threading.Lock()
        self.paused_until = 0.0  # one pause for every call on the key

    def call(self, path: str, body: dict, *, write: bool = False) -> dict:
        headers = {"Authorization": f"Bearer {self.key}"}
        if write:
            headers["Idempotency-Key"] = str(uuid.uuid4())  # made once, outside the loop
        for attempt in range(self.ATTEMPTS):
            self.sit_out_pause()
            try:
                response = requests.post(self.url + path, json=body, headers=headers, timeout=30)
            except (requests.ConnectionError, requests.Timeout):
                wait = 0.0
            else:
                if response.status_code != 429:
                    response.raise_for_status()  # a 402 ends the call here
                    return response.json()
                wait = announced_wait(response)
            with self.lock:
                self.paused_until = max(self.paused_until, time.monotonic() + max(wait, 2**attempt))
        raise RuntimeError(f"{path}: gave up after {self.ATTEMPTS} attempts")

    def sit_out_pause(self) -> None:
        while (left := self.paused_until - time.monotonic()) > 0:
            if left > self.PATIENCE:
                raise RuntimeError(f"told to wait {left:.0f} s")
            time.sleep(left + random.random())


if __name__ == "__main__":
    api = Api(os.environ["API_URL"], os.environ["API_KEY"])
    api.call("/contacts.list", {"page": 1})
    api.call("/contacts.create", {"name": "Ada"}, write=True)
    api.call("/contacts.list", {"page": 2})
