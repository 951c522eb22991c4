"""A read, a write and a read, retried by the library that the first argument names."""

import os
import sys
import uuid

import httpx
import httpx_retries
import requests
import tenacity
import urllib3


def with_urllib3():
    retry = urllib3.Retry(total=4, status_forcelist=[429], allowed_methods=["POST"], backoff_factor=1, backoff_jitter=1)
    session = requests.Session()
    for scheme in ("http://", "https://"):
        session.mount(scheme, requests.adapters.HTTPAdapter(max_retries=retry))
    return session.post


def with_httpx_retries():
    retry = httpx_retries.Retry(total=4, allowed_methods=["POST"], backoff_factor=1)
    return httpx.Client(transport=httpx_retries.RetryTransport(retry=retry)).post


def is_refusal(response):
    return response.status_code == 429


def with_tenacity():
    wait, stop = tenacity.wait_exponential_jitter(), tenacity.stop_after_attempt(5)
    return tenacity.retry(retry=tenacity.retry_if_result(is_refusal), wait=wait, stop=stop)(requests.post)


LIBRARIES = {
    "urllib3": with_urllib3,
    "httpx-retries": with_httpx_retries,
    "tenacity": with_tenacity,
}
post = LIBRARIES[sys.argv[1]]()
url = sys.argv[2] if len(sys.argv) > 2 else os.environ["API_URL"]
for path, body, extra in [
    ("/contacts.list", {"page": 1}, {}),
    ("/contacts.create", {"name": "Ada"}, {"Idempotency-Key": str(uuid.uuid4())}),
    ("/contacts.list", {"page": 2}, {}),
]:
    headers = {"Authorization": "Bearer " + os.environ["API_KEY"], **extra}
    post(url + path, json=body, headers=headers).raise_for_status()
