"""Cursors and exports that releases 0.1.0 and 0.2.0 wrote, against what those releases did with them next."""

import base64
import json
import re

import msgspec
import pytest

from airflow_provider_sensors.common.errors import CursorError, CursorUnavailable
from airflow_provider_sensors.cursor import batches
from airflow_provider_sensors.cursor.copying import MAX_EXPORT_BYTES
from airflow_provider_sensors.cursor.database import packed
from airflow_provider_sensors.cursor.migration.exports import open_old_export
from airflow_provider_sensors.cursor.model import Delivery, Item
from airflow_provider_sensors.cursor.snapshot import Snapshot
from airflow_provider_sensors.delivery import commands
from airflow_provider_sensors.testing import SensorHarness
from tests.cursor.migration import examples, scenarios
from tests.support.stored import editing
from tests.support.upgrade import move_in, old_home, resume

EVERY = [f"format_{number}/{kind}" for number, kinds in scenarios.OF_FORMAT.items() for kind in kinds]


def written(name):
    return json.loads((scenarios.FOLDER / f"{name}.json").read_text())


@pytest.fixture(params=EVERY)
def name(request):
    return request.param


@pytest.fixture
def saved(name):
    return written(name)


@pytest.fixture
def source(name):
    with scenarios.world(name.partition("/")[2]) as source:
        scenarios.publish_history(source)
        yield source


@pytest.fixture
def harness(source, saved):
    return resume(SensorHarness(scenarios.sensor_of(source)), saved)


def comparable(items, saved):
    """A change that is found after the cursor was saved draws a new run_key."""
    known = {run_key for pool in saved["queued"] for _, run_key, _ in pool}
    items = json.loads(re.sub(r'"/[^"]*/(here|before)/', r'"\1/', json.dumps(items)))  # Each test has its own folder.
    return [item | {"run_key": item["run_key"] in known and item["run_key"]} for item in items]


@pytest.mark.both_homes
@pytest.mark.parametrize("way", ["cursor", "export"])
def test_it_goes_on_as_that_release_did(source, harness, saved, way):
    if way == "export":
        move_in(harness.store, {})
        document = json.dumps(saved["export"]).encode()
        with editing(harness.store) as cursor, open_old_export(document, MAX_EXPORT_BYTES) as backup:
            commands.restore(cursor, backup)
    assert comparable(scenarios.go_on(source, harness), saved) == comparable(saved["afterwards"], saved)
    assert [key.split(".")[0] for key in harness.quarantined] == ["doomed"]


def test_readers_open_it_and_leave_it_as_it_is(saved):
    home, owner = old_home(saved["store"], "0123456789ab")
    before = dict(home.variables.values)
    with home.open(owner.cursor) as cursor:
        state, items = cursor.state, cursor.select(Item, "state <> 'in_flight'")
        assert cursor.exists and (state.dag_id, state.task_id, state.is_new) == ("dag", "s", False)
        waiting, retrying, following, quarantined = saved["queued"]
        queued = {"waiting": waiting + retrying, "following": following, "quarantined": quarantined}
        assert sorted([each.state, each.key, each.run_key, each.failures] for each in items) == sorted(
            [item_state, *each] for item_state, some in queued.items() for each in some
        )
        assert (state.summary.waiting, state.summary.quarantined) == (len(items) - 1, 1)
        assert Snapshot.of(cursor).rejected == saved["rejected"]
        with pytest.raises(CursorUnavailable):
            cursor.commit()
    assert home.variables.values == before


@pytest.mark.parametrize("name", ["format_2/rows"])
def test_finished_rows_lose_their_data(harness):
    with harness.store.open() as cursor:
        items = [item for each in cursor.select(Delivery) for item in batches.items_of(cursor, each)]
    assert len(items) > 20 and not [item for item in items if b"customer" in item.data]


@pytest.mark.parametrize("name", ["format_1/tiles"])
def test_a_command_that_was_waiting_is_taken_up_and_partitions_are_learned(harness, saved):
    move_in(harness.store, saved["store"] | {"inbox": [{"action": "retry", "names": ["done.tif"], "id": 1}]})
    batch = {item["partition_key"]: item for item in harness.poke()}
    assert [entry["name"] for entry in batch["done"]["entries"]] == ["done.laz", "done.tif"]


@pytest.mark.parametrize("name", ["format_1/plain"])
@pytest.mark.parametrize(
    ("selection", "retried"), [({"quarantined": True}, {"doomed"}), ({"pattern": "do*"}, {"doomed", "done"})]
)
def test_a_command_of_format_1_selects_its_keys(harness, saved, selection, retried):
    move_in(harness.store, saved["store"] | {"inbox": [{"action": "retry", "id": 1, **selection}]})
    assert {item["partition_key"] for item in harness.poke()} & {"doomed", "done"} == retried


@pytest.mark.parametrize("dag_id", examples.SENSORS)
def test_the_example_dags_of_that_release_go_on_unchanged(dag_id):
    record = json.loads(examples.RECORD.read_text())
    with examples.world(dag_id, record["files"]) as (harness, publish_step):
        left, new = examples.go_on(resume(harness, record[dag_id]), publish_step)
    assert [left, new] == record[dag_id]["afterwards"]
    assert (sorted(item["attempt"] for item in left), len(new)) == ([1, 2], 3)


def test_an_export_of_format_1_opens_whole():
    with open_old_export(json.dumps(written("format_1/export")).encode("utf-16"), MAX_EXPORT_BYTES) as cursor:
        items = cursor.query("SELECT key, state FROM items ORDER BY key, state")
        assert items == [
            ("a", "quarantined"),
            ("b", "waiting"),
            ("d", "following"),
            ("d", "in_flight"),
            ("e", "waiting"),
        ]
        closed = cursor.select(Delivery, "state = 'closed' ORDER BY at")
        outcomes = [(each.run_id, batches.outcomes_of(cursor, each)) for each in closed]
        assert outcomes == [("run_1", ["failed", "failed", "succeeded"]), ("run_2", ["failed"])]
        snapshot = Snapshot.of(cursor)
        assert (snapshot.tracked(), snapshot.rejected) == ({"a": "1", "b": "1", "d": "2", "e": "1"}, {"x": "broken"})
        assert snapshot.get_vanished("c") and cursor.value("SELECT COUNT(*) FROM sources") == 2


def inline(value):
    return ["", 0, 0, packed(value if isinstance(value, bytes) else msgspec.msgpack.encode(value))]


def export_of(root):
    return msgspec.json.encode({"head": {"format": 2, "commit": "", "root": inline(root)}})


def delivery(**fields):
    ids = {"id": 1, "dag_id": "d", "task_id": "t", "run_id": "r", "at": 0, "settled_at": 0}
    return {**ids, "work": [], "items": inline([]), "count": 0, "outcomes": "", "replay": False, **fields}


MEGABYTE = inline(bytes(1 << 20))
BAD_EXPORTS = {
    "no JSON": (b"\xff\xfe\xfd", "not an exported cursor"),
    "no head": (b'{"a": 1}', "not an exported cursor"),
    "deep": (b'{"a": ' + b"[" * 100_000, "not an exported cursor"),
    "a later format": (b'{"head": {"format": 9, "root": ["", 0, 0, ""]}}', "format '9'"),
    "a missing part": (b'{"head": {"format": 2, "root": ["c", 0, 1000000000000, ""]}}', "part/c/0 is missing"),
    "no compression": (b'{"head": {"format": 2, "root": ["", 0, 0, "%b"]}}' % base64.b64encode(b"text"), "damaged"),
    "another shape": (export_of({"waiting": [[inline([[1, 2]])]]}), "damaged"),
    "one large blob": (export_of(bytes(64 << 20)), "unpacks to"),
    "many blobs": (
        export_of(
            {"source": {"id": 1, "label": "", "kind": "", "blobs": dict.fromkeys(map(str, range(99)), MEGABYTE)}}
        ),
        "unpacks to",
    ),
    "endless chunks": (export_of({"open": [delivery(chunks=[10**12, -(10**12)])]}), "miscounted"),
    "a delivery twice": (export_of({"open": [delivery(), delivery()]}), "damaged"),
}


@pytest.mark.parametrize("case", BAD_EXPORTS)
def test_a_bad_export_is_refused(case):
    document, message = BAD_EXPORTS[case]
    with pytest.raises(CursorError, match=message):
        open_old_export(document, MAX_EXPORT_BYTES)
