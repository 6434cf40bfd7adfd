"""A poll of a bucket at 30 ms a request, by listing and with ``notifications``. A case is a number of objects."""

import itertools
import json
import os
import subprocess
import sys
from functools import partial
from unittest import mock

import requests

from airflow_provider_sensors import FileRequestSensor
from airflow_provider_sensors.testing import SensorHarness
from tests.benchmarks import bucket_server
from tests.benchmarks.measure import duration, going_on, header, interleaved, line


def measure(url: str, count: int) -> None:
    bucket, numbers, new = f"orders-{count}", itertools.count(), []
    shared = {"task_id": "s", "path": f"s3://bench@{bucket}/in", "parse": False, "first_run": "baseline"}
    sides = [SensorHarness(FileRequestSensor(notifications=queue, **shared)) for queue in (None, f"{url}/1/{bucket}")]

    def upload(files: int) -> None:
        new[:] = [f"order-{next(numbers) * 7919 % count:07}-b.json" for _ in range(files)]
        for name in new:
            requests.put(f"{url}/{bucket}/in/{name}", timeout=60)

    def by_notifications() -> list[dict]:
        requests.get(f"{url}/asked", timeout=60)
        items = sides[1].poke()
        assert "LIST" not in requests.get(f"{url}/asked", timeout=60).json()
        return items

    def check(*batches: list[dict]) -> None:
        for harness, items in zip(sides, batches, strict=True):
            assert sorted(item["partition_key"] for item in items) == sorted(new), harness.reason
            if items:
                harness.finish()

    for harness in sides:
        while harness.poke() or "still to be read" in harness.reason:
            pass
    for work, files in {"unchanged": 0, "10 new": 10}.items():
        times = interleaved(sides[0].poke, by_notifications, rounds=3, before=partial(upload, files), check=check)
        line(f"{count:,} objects, {work}", *map(duration, times))


def run(*cases: str) -> None:
    header("Poll", "By listing", "With `notifications`")
    with subprocess.Popen([sys.executable, bucket_server.__file__], stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().strip()
            assert url.startswith("http://127.0.0.1:")
            extra = {"endpoint_url": url, "region_name": "us-east-1"}
            connection = {"conn_type": "aws", "login": "id", "password": "secret", "extra": extra}
            with mock.patch.dict(os.environ, AIRFLOW_CONN_BENCH=json.dumps(connection), AWS_ENDPOINT_URL=url):
                for count in map(int, cases):
                    with going_on(f"{count:,} objects"):
                        measure(url, count)
        finally:
            server.kill()
