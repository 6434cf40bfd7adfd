"""File sensors on a bucket whose events go to a queue."""

import json
import random
import time
from unittest import mock

import pytest
from airflow.sdk.exceptions import AirflowSkipException

from airflow_provider_sensors import FileRequestSensor, FileSetSensor
from airflow_provider_sensors.common.errors import ConfigurationError
from airflow_provider_sensors.common.storage.client import Storage
from airflow_provider_sensors.cursor.cursor import Cursor
from airflow_provider_sensors.runtime.poll.host import Host
from airflow_provider_sensors.runtime.poll.watcher import Watcher
from airflow_provider_sensors.runtime.waiting.wait import Wait
from airflow_provider_sensors.sources.files import listing
from airflow_provider_sensors.sources.files.events import notifications, sqs
from airflow_provider_sensors.sources.files.events.sqs import SqsQueue
from airflow_provider_sensors.sources.files.folders.s3 import S3Folder
from airflow_provider_sensors.testing import SensorHarness
from tests.support.modes import MODES, Driver
from tests.support.sources import keys
from tests.support.stored import retry_quarantined, source_in

HOUR = 3601
ALL_CHANGES = {"changes": ("added", "modified", "removed")}
BY_DAY = {"partition_key": r"_(\d+)\.", "marker": "batch_*.done", "pattern": "*.csv"}
KINDS = {
    "files": (FileRequestSensor, {"pattern": "**/*.csv", "marker": "{stem}.ok"}, ["d/a.csv"]),
    "sets": (FileSetSensor, {"marker": "*.ok"}, ["d"]),
}


class Inbox:
    """The folder ``in`` of a new bucket, with a queue."""

    def __init__(self, s3, route="direct"):
        self.s3, self.bucket = s3, s3.bucket()
        self.queue, self._seen = s3.queue_for(self.bucket, route), 0

    def sensor(self, kind=FileRequestSensor, **options):
        place = {"path": f"s3://{self.bucket}/in", "conn_id": self.s3.conn_id, "notifications": self.queue}
        return kind(task_id="s", **{**place, "settle_time": 0, "poke_interval": 0.02, **options})

    def started(self, kind=FileRequestSensor, **options):
        harness = SensorHarness(self.sensor(kind, **options))
        harness.poke()
        assert self.listings() == ["in/"]
        return harness

    def put(self, *names, body="{}"):
        for name in names:
            self.s3.put(self.bucket, f"in/{name}", body)

    def delete(self, *names):
        for name in names:
            self.s3.delete(self.bucket, f"in/{name}")

    def send(self, *bodies):
        for body in bodies:
            self.s3.sqs.send_message(QueueUrl=self.queue, MessageBody=body)

    def event(self, key, bucket=None):
        return json.dumps({"Records": [{"s3": {"bucket": {"name": bucket or self.bucket}, "object": {"key": key}}}]})

    def lose_events(self):
        while found := self.s3.sqs.receive_message(QueueUrl=self.queue, MaxNumberOfMessages=10).get("Messages"):
            for each in found:
                self.s3.sqs.delete_message(QueueUrl=self.queue, ReceiptHandle=each["ReceiptHandle"])

    @property
    def messages(self):
        return self.s3.messages(self.queue)

    def requests(self):
        """Return those for this bucket since the last call."""
        mine = [each for each in self.s3.requests() if f"/{self.bucket}" in each]
        new, self._seen = mine[self._seen :], len(mine)
        return new

    def listings(self):
        lists = [each.replace("%2F", "/") for each in self.requests() if "list-type" in each]
        return sorted(each.partition("prefix=")[2].partition("&")[0] for each in lists)


@pytest.fixture
def inbox(s3):
    return Inbox(s3)


def changes(harness, after=0):
    harness.advance(after)
    if found := {item["partition_key"]: item["change"] for item in harness.poke()}:
        harness.finish()
    return found


@pytest.mark.parametrize("route", ["direct", "sns", "eventbridge"])
def test_after_the_first_listing_a_look_checks_only_what_events_name(s3, route):
    inbox, odd = Inbox(s3, route), ["a b+c%41 é&?#.json", "100%.json"]
    inbox.put("1.json", "2.json", "3.json")
    harness = inbox.started(**ALL_CHANGES)
    harness.finish()
    assert (changes(harness), inbox.requests()) == ({}, [])
    inbox.put(*odd)
    inbox.put("1.json", body="[1]")
    assert changes(harness) == {**dict.fromkeys(odd, "added"), "1.json": "modified"}
    inbox.delete("2.json")
    inbox.send(inbox.event("in/2.json"))  # moto tells EventBridge of no delete.
    assert changes(harness) == {"2.json": "removed"}
    assert (inbox.listings(), inbox.messages) == ([], (0, 0))
    assert (changes(harness, HOUR), inbox.listings()) == ({}, ["in/"])


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("kind", KINDS)
def test_a_marker_releases_the_files_and_their_archiving_is_no_change(inbox, kind, mode):
    driver, (sensor, options, expected) = Driver(mode), KINDS[kind]
    options = {**options, **ALL_CHANGES, "archive_to": f"s3://{inbox.bucket}/in/done", "settle_time": 0.2}
    steps = {1: "d/a.csv", 3: "d/a.ok"}
    batch = driver.run(
        lambda **mode: inbox.sensor(sensor, timeout=120, **options, **mode),
        lambda n: n in steps and inbox.put(steps[n]),
    )
    assert keys(batch) == expected
    driver.finish()
    for _ in range(2):
        with pytest.raises(AirflowSkipException):
            driver.run(lambda **mode: inbox.sensor(sensor, timeout=0, soft_fail=True, **options, **mode))
    assert (inbox.listings().count("in/"), inbox.messages) == (1, (0, 0))
    left = inbox.s3.client.list_objects_v2(Bucket=inbox.bucket)["Contents"]
    assert [each["Key"] for each in left] == ["in/done/d/a.csv", "in/done/d/a.ok"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_watcher_counts_the_messages_and_wakes_for_a_listing_that_is_due(inbox, kind, monkeypatch):
    driver, (sensor, options, expected) = Driver("poke"), KINDS[kind]

    def make():
        made = inbox.sensor(sensor, **options)
        vars(made)["watch"] = True  # With no asset, as the test makes the watcher itself.
        return made

    def fires():
        with driver.airflow():
            hook, conn_id = make().hook, make().cursor_conn_id
            watcher = Watcher(hook=hook, dag_id="dag", task_id="s", baseline=False, asset="a", conn_id=conn_id)
            return Wait().attempt(watcher.poll, mock.Mock()).done

    assert fires()
    with pytest.raises(AirflowSkipException):
        driver.run(make)
    inbox.requests()
    assert not fires()
    inbox.put("d/a.csv", "d/a.ok")
    assert (fires(), inbox.messages, inbox.listings()) == (True, (2, 0), [])
    assert keys(driver.run(make)) == expected
    driver.finish()
    assert not fires()
    monkeypatch.setattr(notifications, "_CLOCK_MARGIN", -HOUR * 100)
    assert fires()


def test_messages_that_say_nothing_of_its_files_block_nothing_and_go(inbox):
    harness = inbox.started()
    strange = ["x", "[]", "null", '{"Records": 1}', '{"Records": [{}]}', '{"Message": "{"}', '{"a":' * 20_000]
    keys_ = ["out/a.json", "in/a.txt", "in/", "in/d/a.json", "in2/a.json", f"in/{'a' * 2000}.json"]
    inbox.send(*strange, *map(inbox.event, keys_), inbox.event("in/b.json", "another"))
    inbox.put("a.json")
    inbox.requests()
    assert changes(harness) == {"a.json": "added"}
    assert "14 of 15 messages named none of its files" in harness.reason
    assert inbox.requests() == [f"{method} /{inbox.bucket}/in/a.json" for method in ("HEAD", "GET")]
    assert inbox.messages == (0, 0)


def test_a_doubled_or_false_event_changes_nothing_and_a_lost_one_only_delays(inbox):
    inbox.put("a.bin")
    harness = inbox.started(pattern="*", **ALL_CHANGES)
    harness.finish()
    inbox.put("lost.bin")
    inbox.lose_events()
    inbox.send(inbox.event("in/a.bin"), inbox.event("in/never.bin"))
    assert changes(harness) == {}
    assert changes(harness, HOUR) == {"lost.bin": "added"}


def test_two_sensors_that_share_a_queue_lose_nothing(inbox):
    first, second = inbox.started(), inbox.started()
    inbox.put("a.json")
    assert changes(first) == changes(second, HOUR) == {"a.json": "added"}


def test_messages_are_deleted_only_once_their_scan_is_stored(inbox):
    hook = (harness := inbox.started()).sensor.hook
    inbox.put("a.json")
    with mock.patch.object(type(hook), "close"), mock.patch.object(harness, "_rendered", lambda: harness.sensor):
        with mock.patch.object(Cursor, "commit", side_effect=RuntimeError), pytest.raises(RuntimeError):
            harness.poke()
        inbox.put("b.json")
        assert (changes(harness), inbox.messages) == ({"b.json": "added"}, (0, 1))


def test_a_preview_takes_no_message(inbox, monkeypatch):
    harness = inbox.started()
    inbox.put("a.json")
    monkeypatch.setattr(Host, "moves_files", False)
    assert (changes(harness), inbox.messages) == ({"a.json": "added"}, (1, 0))


def test_a_long_queue_is_taken_in_parts(inbox, monkeypatch):
    harness = inbox.started()
    monkeypatch.setattr(sqs, "RECEIVE_MESSAGES", 10)
    monkeypatch.setattr(sqs, "_AT_ONCE", 1)
    inbox.put(*(f"{n}.json" for n in range(12)))
    assert len(changes(harness)) == 10
    assert source_in(harness.store).rescan_at
    assert (len(changes(harness)), inbox.listings()) == (2, [])


class TestFifoQueue:
    @pytest.fixture
    def inbox(self, s3):
        inbox = Inbox(s3)
        settings = {"FifoQueue": "true", "ContentBasedDeduplication": "true", "VisibilityTimeout": "3600"}
        inbox.queue = s3.sqs.create_queue(QueueName=f"{inbox.bucket}.fifo", Attributes=settings)["QueueUrl"]
        return inbox

    def upload(self, inbox):
        inbox.put(*(names := [f"{number:02}.json" for number in range(35)]))
        for name in names:
            inbox.s3.sqs.send_message(QueueUrl=inbox.queue, MessageBody=inbox.event(f"in/{name}"), MessageGroupId="all")
        return dict.fromkeys(names, "added")

    def test_one_poll_takes_all_events_of_one_group(self, inbox):
        harness = inbox.started()
        uploaded = self.upload(inbox)
        assert changes(harness) == uploaded
        assert (inbox.listings(), inbox.messages) == ([], (0, 0))

    def test_the_events_that_a_failed_poll_has_deleted_are_made_up_for_by_a_listing(self, inbox):
        harness = inbox.started()
        uploaded = self.upload(inbox)
        messages, _ = sqs.SqsQueue(inbox.queue, Storage(f"s3://{inbox.bucket}", inbox.s3.conn_id)).receive()
        assert inbox.messages == (0, 5)
        for receipt in filter(None, (message.receipt for message in messages)):
            inbox.s3.sqs.change_message_visibility(QueueUrl=inbox.queue, ReceiptHandle=receipt, VisibilityTimeout=0)
        assert changes(harness) == uploaded
        assert (inbox.listings(), inbox.messages) == (["in/"], (0, 0))


def test_without_its_queue_a_sensor_lists_and_says_why(inbox):
    harness = inbox.started()
    inbox.s3.sqs.delete_queue(QueueUrl=inbox.queue)
    inbox.put("a.json")
    version = source_in(harness.store).version
    assert inbox.sensor().hook.changed(version)
    assert changes(harness) == {"a.json": "added"}
    assert "listed everything, as the queue cannot be read" in harness.reason
    assert not inbox.sensor().hook.changed(source_in(harness.store).version)


@pytest.mark.parametrize(("error", "listed"), [(PermissionError, ["in/a.json"]), (OSError, ["in/"])])
def test_an_object_that_cannot_be_checked_is_listed(inbox, monkeypatch, error, listed):
    from s3fs import S3FileSystem

    harness, call = inbox.started(parse=False), S3FileSystem.call_s3

    def refusing(self, method, **request):
        if method == "head_object":
            raise error
        return call(self, method, **request)

    monkeypatch.setattr(S3FileSystem, "call_s3", refusing)
    inbox.put("a.json")
    assert (changes(harness), inbox.listings()) == ({"a.json": "added"}, listed)


def test_a_store_whose_listing_has_finer_times_is_always_listed(inbox, monkeypatch):
    monkeypatch.setattr(listing, "storable", lambda time: time + 1000)
    inbox.put("a.json")
    harness = inbox.started()
    assert (changes(harness), inbox.listings()) == ({}, ["in/"])


@pytest.mark.parametrize("kind", [FileRequestSensor, FileSetSensor])
def test_adding_or_removing_the_queue_is_no_new_source_and_an_edited_pattern_lists(inbox, kind):
    inbox.put("a/1.bin", "b/1.txt")
    harness = inbox.started(kind, pattern="*/*.bin", notifications=None)
    harness.finish()
    for folder, queue in ("c", inbox.queue), ("d", inbox.queue), ("e", None), ("f", inbox.queue.rpartition("/")[2]):
        harness.sensor = inbox.sensor(kind, pattern="*/*.bin", notifications=queue)
        inbox.put(f"{folder}/1.bin")
        assert [key[0] for key in changes(harness)] == [folder]
        assert ("in/" in inbox.listings(), "cannot" in harness.reason) == (folder != "d", False)
    harness.sensor = inbox.sensor(kind, pattern="*/*", notifications=queue)
    assert [key[0] for key in changes(harness)] == ["b"]


@pytest.mark.parametrize("marker", ["a.csv.done", "A.CSV.DONE"])
def test_a_file_that_waits_for_its_marker_costs_nothing_and_then_settles_with_no_event(inbox, marker):
    harness = inbox.started(pattern="*.csv", marker="{name}.done", settle_time=600)
    inbox.put("a.csv", "b.csv")
    assert changes(harness) == {}
    inbox.put(marker)
    inbox.requests()
    assert changes(harness) == {}
    assert changes(harness, 601) == {"a.csv": "added"}
    assert not [each for each in inbox.requests() if "b.csv" in each or "list-type" in each]


def test_a_set_lists_only_its_own_prefixes_and_its_marker_may_come_first(inbox):
    inbox.put("orders_1.csv", "orders_23.csv")
    harness = inbox.started(FileSetSensor, **BY_DAY, required=["orders_*", "lines_*"], settle_time=600)
    for name in "batch_2.done", "lines_2.csv", "orders_2.csv":
        inbox.put(name)
        assert changes(harness) == {}
    inbox.requests()
    harness.advance(601)
    [item] = harness.poke()
    assert [file["name"] for file in item["files"]] == ["lines_2.csv", "orders_2.csv"]
    assert inbox.listings() == ["in/batch_2", "in/lines_2", "in/orders_2"]


def test_new_code_gets_the_files_without_a_listing(inbox):
    inbox.put("a.json")
    harness = inbox.started(code_version="1")
    harness.finish()
    harness.sensor = inbox.sensor(code_version="2")
    assert (list(changes(harness)), inbox.listings()) == (["a.json"], [])


@pytest.mark.parametrize(
    ("kind", "options", "names"),
    [
        (FileRequestSensor, {"pattern": "**/*.csv", "marker": "{stem}.ok"}, ["a.csv", "a.ok", "d/a.csv", "d/a.ok"]),
        (FileSetSensor, {"marker": "_SUCCESS"}, ["a", "_SUCCESS", "d/a", "d/b", "d/_SUCCESS", "d/e/a"]),
        (FileSetSensor, BY_DAY, ["a_1.csv", "b_1.csv", "batch_1.done", "a_12.csv", "batch_12.done", "a.csv"]),
    ],
)
def test_events_deliver_what_listings_do(inbox, kind, options, names):
    options, pick, delivered = {**options, **ALL_CHANGES}, random.Random(4), 0
    by_events, by_listing = inbox.started(kind, **options), inbox.started(kind, **options, notifications=None)
    for step in range(16):
        for name in pick.sample(names, 2):
            inbox.put(name, body=str(step)) if pick.random() < 0.7 else inbox.delete(name)
        found = changes(by_events)
        assert found == changes(by_listing), step
        delivered += len(found)
    assert delivered > 4
    assert changes(by_events, HOUR) == changes(by_listing, HOUR)


@pytest.mark.parametrize(
    ("queue", "region"),
    [
        ("https://sqs.eu-west-1.amazonaws.com/123456789012/a.fifo", "eu-west-1"),
        ("https://vpce-1-a.sqs.us-gov-west-1.vpce.amazonaws.com/123456789012/a", "us-gov-west-1"),
        ("arn:aws-cn:sqs:cn-north-1:123456789012:a", "cn-north-1"),
        ("http://127.0.0.1:4566/000000000000/a", None),
        ("orders", None),
    ],
)
def test_a_queues_address_names_its_region(queue, region):
    assert sqs.parse_address(queue).get("region") == region


@pytest.mark.parametrize(
    ("path", "queue", "message"),
    [("/in", "orders", "needs a path in S3"), ("s3://b/in", "arn:aws:sns:eu-west-1:1:a", "URL, ARN or name")],
)
def test_a_queue_that_cannot_work_is_refused(path, queue, message):
    with pytest.raises(ConfigurationError, match=message):
        SensorHarness(FileRequestSensor(task_id="s", path=path, notifications=queue)).poke()


def test_a_failing_set_that_has_lost_a_member_comes_with_the_rest(inbox):
    harness = inbox.started(FileSetSensor)
    inbox.put("d/a", "d/bad")
    harness.poke()
    harness.finish(failed=["d"])
    inbox.delete("d/bad")
    assert harness.poke() == []
    harness.advance(60)
    assert [file["name"] for file in harness.poke()[0]["files"]] == ["d/a"]
    assert "in/" not in inbox.listings()


def test_only_a_listing_confirms_the_loss_of_most_files(inbox):
    inbox.put("a.json", "b.json")
    harness = inbox.started(**ALL_CHANGES)
    harness.finish()
    with mock.patch.object(S3Folder, "list_folder", return_value=[]):
        assert changes(harness, HOUR) == {}
    assert (changes(harness, 1), inbox.listings()) == ({}, ["in/"])


def test_a_source_that_moves_to_another_folder_is_listed(inbox):
    harness = inbox.started(source_id="orders")
    inbox.put("next/a.json")
    assert changes(harness) == {}
    harness.sensor = inbox.sensor(source_id="orders", path=f"s3://{inbox.bucket}/in/next")
    assert changes(harness) == {"a.json": "added"}


def test_a_set_is_not_archived_without_a_file_whose_event_is_lost(inbox):
    inbox.put("d/a.csv", "d/_SUCCESS")
    harness = inbox.started(FileSetSensor, marker="_SUCCESS", archive_to=f"s3://{inbox.bucket}/done")
    inbox.put("d/b.csv")
    inbox.lose_events()
    harness.finish()
    assert changes(harness) | changes(harness, HOUR) == {"d": "modified"}


@pytest.mark.parametrize("kind", KINDS)
def test_a_file_that_returns_from_quarantine_is_delivered_once_although_its_event_is_late(inbox, kind, monkeypatch):
    sensor, options, expected = KINDS[kind]
    inbox.put("d/a.csv", "d/a.ok")
    harness = SensorHarness(inbox.sensor(sensor, quarantine_to=f"s3://{inbox.bucket}/bad", max_attempts=1, **options))
    [first] = harness.poke()
    harness.finish(failed=expected)
    assert changes(harness) == {}
    time.sleep(1)  # The store's times are whole seconds, and the file is to return with another.
    retry_quarantined(harness.store)
    with monkeypatch.context() as patch:
        patch.setattr(SqsQueue, "receive", lambda _: ([], False))
        assert [item["run_key"] for item in harness.poke()] == [first["run_key"]]
    harness.finish()
    assert changes(harness) == changes(harness, HOUR) == {}
