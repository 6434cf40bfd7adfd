"""The first request for each view of a sensor's page, from a real API server. A case is a number of keys."""

import re
from functools import partial

import requests

from tests.benchmarks.manifest import Published
from tests.benchmarks.measure import HOMES, IN_HOMES, deployed, duration, going_on, header, interleaved, line
from tests.benchmarks.polling import Sensors
from tests.support.http import Server

#: The page of a sensor with this many keys is opened first, so that the API server has loaded the page's code.
FEW = 10
KEY = "C_0000007.LAZ"


def views(count: int) -> dict[str, tuple[dict[str, str], str]]:
    """Return the query of each view, and a pattern that its answer must have."""
    return {
        "the sensor's page": ({}, f"{count:,}"),
        "all keys, with their total": ({"state": "all"}, f" of {count:,}<"),
        "a search for one key": ({"state": "all", "search": KEY[2:]}, "1.1 of 1<"),
        "a search that all keys match": ({"state": "all", "search": "laz"}, f" of {count:,}<"),
        "the grid": ({"view": "grid"}, 'id="cells"'),
        "a key's history": ({"key": KEY}, "[Bb]aseline"),
    }


def shows(pattern: str, *answers: requests.Response) -> None:
    for answer in answers:
        assert answer.ok and re.search(pattern, answer.text), answer.text


def run(*cases: str) -> None:
    header("View", *IN_HOMES)
    with Server() as server, deployed() as deployment:
        counts, airflow = [FEW, *map(int, cases)], deployment.client
        arguments = {str(count): {"manifest": f"{server.url}/{count}"} for count in counts}
        sensors = Sensors(deployment, "page", "ChecksumDiffSensor", arguments)
        get = partial(requests.get, cookies={"_token": airflow.token()}, timeout=120)
        for count in counts:
            Published(server, count)
            sensors.baseline(str(count))
            for view, (query, pattern) in views(count).items():
                sides = [partial(get, f"{airflow.url}/sensors/dags/page/tasks/{count}_{home}", query) for home in HOMES]
                with going_on(work := f"{count:,} keys, {view}"):
                    times = interleaved(*sides, rounds=1, check=partial(shows, pattern))
                    if count != FEW:
                        line(work, *map(duration, times))
