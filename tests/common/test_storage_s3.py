"""A listing in parallel finds exactly what a sequential one does."""

import bisect
import random

import pytest

from airflow_provider_sensors.common.storage import s3 as storage_s3
from airflow_provider_sensors.common.storage.client import Storage
from airflow_provider_sensors.sources.files.folders.s3 import S3Folder
from airflow_provider_sensors.sources.files.listing import FileVersion
from airflow_provider_sensors.sources.files.patterns import Pattern

PIECES = ["a", "b", "Z", "0", "1", "9", "/", "/", " ", "+", "%", "%2F", "~", "\x7f", "é", "日", "\uffff", "\U0010ffff"]


class Bucket:
    """Answers ``ListObjectsV2`` as S3 does, or with one quirk."""

    def __init__(self, keys, page, quirk=None):
        self.keys, self.page, self.quirk, self.requests = sorted(keys), page, quirk, []

    def call_s3(self, method, Prefix, Delimiter="", StartAfter="", ContinuationToken="0", **_):
        self.requests.append(Prefix)
        assert len(StartAfter.encode()) <= 1024
        if self.quirk == "only the exact prefix" and Prefix != "in/":
            raise PermissionError
        after = "" if self.quirk == "no StartAfter" else StartAfter
        start = max(bisect.bisect_left(self.keys, Prefix), bisect.bisect_right(self.keys, after))
        found = {}
        for key in self.keys[start:]:
            if not key.startswith(Prefix):
                break
            end = key.find("/", len(Prefix)) + 1 if Delimiter else 0
            found[key[: end or None]] = bool(end)
        names, at = list(found)[:: -1 if self.quirk == "no order" else 1], int(ContinuationToken)
        return {
            "Contents": [{"Key": name} for name in names[at : at + self.page] if not found[name]],
            "CommonPrefixes": [{"Prefix": name} for name in names[at : at + self.page] if found[name]],
            "IsTruncated": at + self.page < len(names),
            "NextContinuationToken": str(at + self.page),
        }


def listed(bucket, **request):
    pages = list(storage_s3.pages(bucket, [{"Bucket": "lake", "Prefix": "in/", **request}], 60))
    return [{each[name] for page in pages for each in page[part]} for part, name in PARTS]


PARTS = [("Contents", "Key"), ("CommonPrefixes", "Prefix")]


@pytest.mark.parametrize("quirk", [None, "only the exact prefix", "no StartAfter", "no order"])
@pytest.mark.parametrize("request_", [{}, {"Delimiter": "/"}])
def test_odd_keys_are_all_found(quirk, request_):
    divided = 0
    for seed in range(60):
        pick = random.Random(seed)
        pieces, keys = pick.sample(PIECES, pick.randint(2, 6)), ["in/", "in", "in0", "im/a", "in/" + "1" * 1018]
        for _ in range(200):
            key = pick.choice(keys) + "".join(pick.choices(pieces, k=pick.randint(1, 3)))
            keys += [key] if len(key.encode()) <= 1024 else []
        bucket = Bucket(set(keys), pick.randint(2, 12), quirk)
        assert listed(bucket, **request_) == listed(Bucket(set(keys), 1000), **request_), seed
        divided += len(set(bucket.requests)) > 1
    assert divided == 0 if quirk == "no order" else divided > 30


@pytest.mark.parametrize(("count", "most"), [(0, 1), (100, 1), (150, 4), (10_000, 300)])
def test_one_page_costs_one_request_and_no_page_more_than_three(count, most):
    bucket = Bucket([f"in/orders-2027-01-04-{n:06}.json" for n in range(count)], 100)
    assert len(listed(bucket)[0]) == count
    assert len(bucket.requests) <= most


def test_a_directory_bucket_is_listed_in_sequence():
    class Directory(Bucket):
        def call_s3(self, method, **request):
            assert "StartAfter" not in request
            return super().call_s3(method, **request)

    bucket = Directory([f"in/{n:04}" for n in range(100)], 5)  # A page may happen to be in order.
    assert len(listed(bucket, Bucket="lake--use1-az4--x-s3")[0]) == 100
    assert bucket.requests == ["in/"] * 20


def test_a_part_that_fails_fails_the_listing():
    class Failing(Bucket):
        def call_s3(self, method, **request):
            if request["Prefix"] != "in/":
                raise TimeoutError
            return super().call_s3(method, **request)

    with pytest.raises(TimeoutError):
        listed(Failing([f"in/{n:04}" for n in range(100)], 5))


@pytest.mark.parametrize("pattern", ["*", "**/*"])
def test_a_real_server_gives_the_files_that_botocore_and_a_head_give(s3, monkeypatch, pattern):
    names = [f"{start}{n}{end}" for start in ("d/a 1", "é+%41", "x1") for n in range(4) for end in ("", "&<\U0010ffff")]
    bucket = s3.bucket({f"in/{name}": name for name in names})
    objects = s3.client.list_objects_v2(Bucket=bucket)["Contents"]
    expected = {each["Key"][3:]: FileVersion.of(each) for each in objects}
    expected = {name: version for name, version in expected.items() if pattern != "*" or "/" not in name}
    folder, request = S3Folder(Storage(f"s3://{bucket}/in", s3.conn_id)), S3Folder._request
    before = len(s3.requests())
    files = folder.listing(Pattern.parse(pattern)).files
    assert len(s3.requests()) == before + 1
    assert {name: file.version for name, file in files.items()} == expected
    assert folder.part(Pattern.parse(pattern), [*names, "absent"]).files == files
    monkeypatch.setattr(S3Folder, "_request", lambda *given, **named: request(*given, **named) | {"MaxKeys": 3})
    assert folder.listing(Pattern.parse(pattern)).files == files
    assert any("start-after" in each for each in s3.requests()[before:])


@pytest.mark.parametrize(
    "body", [b"", b"<a>", b"<Error><Code>SlowDown</Code></Error>", b"<a><Contents><Key>k</Key></Contents></a>"]
)
def test_an_unusual_page_is_left_to_botocore(body):
    response, added = {"body": body}, {}
    storage_s3.parse_objects(response, added)
    assert (response, added) == ({"body": body}, {})
