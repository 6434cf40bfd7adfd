"""To record ``labels_format_1.json``, run this file with release 0.1.0 (commit e836139) on PYTHONPATH."""

import json
import re
from datetime import date
from pathlib import Path

import pytest

from airflow_provider_sensors import (
    ChangeHook,
    ChecksumDiffSensor,
    FileRequestSensor,
    HttpStatusHook,
    LogStatusHook,
    SqlStatusHook,
)
from airflow_provider_sensors.sources.statuses.change_hook import StatusChangeHook
from tests.support.sources import hook_of

RECORD = Path(__file__).with_name("labels_format_1.json")
URL = "https://example.org/jobs"


class Own(ChangeHook):
    tuning, worker_only = ("timeout",), ("choose",)

    def __init__(self, first=None, day="{{ ds }}", **options):
        pass


class Named(Own):
    source = "the Named place"


class Extended(HttpStatusHook):
    def __init__(self, job):
        super().__init__(endpoint=f"{URL}/{job}")

    @property
    def source(self):
        return f"job at {super().source}"


HOOKS = {
    "folder": hook_of(FileRequestSensor, path="/data/in/", pattern="*.csv"),
    "bucket": hook_of(FileRequestSensor, path="s3://bucket/in/", conn_id="aws"),
    "sftp": hook_of(FileRequestSensor, path="sftp://host/in", conn_id="sftp"),
    "local manifest": hook_of(ChecksumDiffSensor, manifest="/data/MD5SUMS"),
    "manifest": hook_of(ChecksumDiffSensor, manifest=f"{URL}#top"),
    "manifest with a query": hook_of(
        ChecksumDiffSensor, manifest="https://me:pw@example.org/m?v=1&key=a%20b&token=t&empty="
    ),
    "manifest with a token": hook_of(ChecksumDiffSensor, manifest=f"{URL}?token=t"),
    "signed manifest": hook_of(ChecksumDiffSensor, manifest=f"{URL}?v=1&X-Amz-Date=2&X-Amz-Signature=s"),
    "manifest under a connection": hook_of(ChecksumDiffSensor, manifest="sums?v=1", conn_id="api"),
    "http": HttpStatusHook(endpoint=URL, method="GET", timeout=3),
    "http with an @ in its password": HttpStatusHook(endpoint="https://me:p@w@example.org/jobs"),
    "http with all": HttpStatusHook(
        endpoint="jobs?id=1&access_token=t",
        conn_id="api",
        status="state",
        key="id",
        records="jobs",
        next_page="next",
        page_param="page",
        params={"token": "BTC", "token_table": "é", "n": 1.5},
        headers={"Authorization": "Bearer b", "Ocp-Apim-Subscription-Key": "k"},
        data='{"client_secret": "s", "a": "b"}',
    ),
    "sql": SqlStatusHook(conn_id="db", sql="SELECT a,\n b FROM t", parameters=(1, date(2027, 1, 2)), timeout=5),
    "log": LogStatusHook(path=Path("/logs/a.log"), pattern=re.compile("(?P<status>x)", re.I), new_lines_only=True),
    "status change": StatusChangeHook(hook=HttpStatusHook(endpoint=URL), target_status="done", from_status=None),
    "own": Own({"b", "a"}, api_token="t", timeout=1, choose=len, sort=sorted, dsn="host=db password=p", o=object()),
    "own, nested": Own(Own(timeout=2, password="p")),
    "fragment": HttpStatusHook(endpoint="https://example.org/job#part?a=1"),
    "own name": Named(1),
    "extended name": Extended(7),
}


@pytest.mark.parametrize("name", HOOKS)
def test_the_label_is_the_one_that_format_1_stored(name):
    from airflow_provider_sensors.runtime.old_labels import is_old_label

    hook, labels = HOOKS[name], json.loads(RECORD.read_text())
    assert {label for label in labels.values() if label == hook.source or is_old_label(hook, label)} == {labels[name]}


if __name__ == "__main__":
    RECORD.write_text(json.dumps({name: hook.source for name, hook in HOOKS.items()}, indent=1) + "\n")
