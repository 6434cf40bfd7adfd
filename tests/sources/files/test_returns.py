"""A file that comes back from ``quarantine_to``, and an item whose file is being written again."""

import pytest

from airflow_provider_sensors import FileRequestSensor, FileSetSensor
from airflow_provider_sensors.admin import commands
from airflow_provider_sensors.delivery.due import next_due
from airflow_provider_sensors.testing import SensorHarness
from tests.support.operated import Inbox, names
from tests.support.sources import keys
from tests.support.stored import retry_quarantined

pytestmark = pytest.mark.both_homes

DATED = {
    "pattern": lambda folder: {"path": folder, "pattern": "{{ ds }}/*.json"},
    "path": lambda folder: {"path": f"{folder}/{{{{ ds }}}}"},
}


@pytest.fixture
def make(tmp_path):
    def make(kind=FileRequestSensor, **options):
        (folder := tmp_path / "in").mkdir()
        options = {"path": folder, "quarantine_to": tmp_path / "aside", "max_attempts": 1, **options}
        inbox = Inbox(kind, **options)
        inbox.path, inbox.context = folder, {"ds": "day1", "code": "1"}
        return inbox

    return make


def quarantine(inbox, name, text="{}"):
    """Have a file fail and move to the quarantine folder. Return its item."""
    inbox.put(name, text=text)
    [item] = inbox.poke()
    inbox.finish(failed=[item["partition_key"]])
    assert (inbox.poke(), names(inbox.path)) == ([], [])
    return item


def retry(inbox):
    commands.act(inbox.seen(), "retry", quarantined=True)


@pytest.mark.parametrize("kind", ["disk", "s3", "sftp"])
@pytest.mark.parametrize("is_edited", [False, True])
def test_a_file_keeps_its_run_key_unless_it_was_edited(folder, kind, is_edited):
    inbox, aside = folder(kind), folder(kind)
    options = {"quarantine_to": aside.storage.url, "max_attempts": 1, "settle_time": 0}
    harness = SensorHarness(FileRequestSensor(task_id="s", path=inbox.storage.url, **options))
    inbox.put("a.json", b"{}")
    [first] = harness.poke()
    harness.finish(failed=["a.json"])
    harness.advance(60)
    assert (harness.poke(), inbox.contents()) == ([], {})
    if is_edited:
        aside.put("a.json", b'{"v": 2}')
    retry_quarantined(harness.store)
    [second] = harness.poke()
    assert (second["attempt"], second["request"]) == (1, {"v": 2} if is_edited else {})
    assert (second["run_key"] != first["run_key"]) == is_edited


@pytest.mark.parametrize("is_deleted", [False, True])
def test_a_new_upload_does_not_get_the_run_key_and_attempts_of_a_quarantined_file(make, tmp_path, is_deleted):
    old = quarantine(inbox := make(archive_to=tmp_path / "done"), "a.json")
    inbox.put("b.json", text="{}")
    assert inbox.taken() == {"b.json": "added"}
    if is_deleted:
        (tmp_path / "aside/a.json").unlink()
        assert inbox.poke() == []
        assert inbox.told("a.json").why.startswith("task work failed")
    inbox.put("a.json", text='{"v": 2}')
    [new] = inbox.poke()
    assert (new["request"], new["attempt"], new["run_key"] == old["run_key"]) == ({"v": 2}, 1, False)


@pytest.mark.parametrize("dated", DATED)
@pytest.mark.parametrize("cause", ["retry", "success"])
def test_a_file_of_an_earlier_date_returns_to_its_own_folder_and_is_delivered(make, tmp_path, dated, cause):
    first = quarantine(inbox := make(**DATED[dated](tmp_path / "in"), delete_when_done=True), "day1/a.json")
    inbox.context["ds"] = "day2"
    if cause == "success":
        inbox.put("day2/b.json", text="{}")
        assert len(inbox.taken()) == 1
    else:
        (inbox.path / "day2").mkdir()
        retry(inbox)
    [second] = inbox.poke()
    assert second == first | {"attempt": 1 if cause == "retry" else 2}
    inbox.finish()
    assert (inbox.poke(), inbox.quarantined, names(tmp_path)) == ([], [], ["in/day1/a.json"])


def test_an_edited_file_of_an_earlier_date_is_not_delivered_with_its_old_request(make, tmp_path):
    quarantine(inbox := make(pattern="{{ ds }}/*.json"), "day1/a.json")
    inbox.context["ds"] = "day2"
    (tmp_path / "aside/day1/a.json").write_text('{"v": 2}')
    retry(inbox)
    assert (inbox.poke(), inbox.quarantined) == ([], ["day1/a.json"])
    assert "no longer reads" in inbox.told("day1/a.json").why
    inbox.context["ds"] = "day1"
    assert inbox.taken("request") == {"day1/a.json": {"v": 2}}


def test_a_retry_of_a_file_that_is_gone_keeps_it_quarantined_and_keeps_later_keys_waiting(make, tmp_path):
    quarantine(inbox := make(ordered=True, max_items=1), "1.json")
    inbox.put("2.json", text="{}")
    (tmp_path / "aside/1.json").rename(tmp_path / "1.json")
    retry(inbox)
    assert "once its files are back" in inbox.told("1.json").why
    assert (inbox.poke(), inbox.quarantined) == ([], ["1.json"])
    assert inbox.told("1.json").why.startswith("it is no longer in quarantine_to")
    (tmp_path / "1.json").rename(tmp_path / "aside/1.json")
    retry_quarantined(inbox.store)
    assert (inbox.taken(), inbox.taken()) == ({"1.json": "added"}, {"2.json": "added"})


@pytest.mark.parametrize("then", ["the date moves on", "it is overwritten", "nothing happens"])
def test_a_returned_file_is_delivered_whatever_happens_while_it_settles(make, then):
    inbox = make(pattern="{{ ds }}/*.csv", settle_time=10)
    inbox.put("day1/a.csv")
    inbox.poke()
    inbox.advance(11)
    [first] = inbox.poke()
    inbox.finish(failed=["day1/a.csv"])
    assert (inbox.poke(), names(inbox.path)) == ([], [])
    retry(inbox)
    assert inbox.poke() == []
    if then == "the date moves on":
        inbox.context["ds"] = "day2"
    elif then == "it is overwritten":
        inbox.put("day1/a.csv", text="newer")
        assert inbox.poke() == []
    inbox.advance(11)
    [second] = inbox.poke()
    assert (second["run_key"] == first["run_key"]) == (then != "it is overwritten")


@pytest.mark.parametrize("resent", ["d/b.csv", "d/c.csv"])
def test_a_retry_completes_a_set_of_which_the_vendor_has_sent_one_member(make, tmp_path, resent):
    inbox = make(FileSetSensor, required=["a.csv", "b.csv"], marker="_SUCCESS")
    inbox.put("d/a.csv", "d/b.csv", "d/_SUCCESS")
    [first] = inbox.poke()
    inbox.finish(failed=["d"])
    inbox.poke()
    inbox.put(resent, text="fixed")
    assert inbox.poke() == []
    retry(inbox)
    if resent == "d/b.csv":  # The old marker stays in quarantine, as it does not cover the newer upload.
        assert inbox.poke() == []
        inbox.put("d/_SUCCESS")
    [second] = inbox.poke()
    assert [file["name"] for file in second["files"]] == sorted({"d/a.csv", "d/b.csv", resent})
    assert (second["run_key"] != first["run_key"], (inbox.path / resent).read_text()) == (True, "fixed")


def test_a_marker_does_not_return_without_its_file(make, tmp_path):
    inbox = make(pattern="*.csv", marker="{name}.ok")
    inbox.put("a.csv.ok")
    quarantine(inbox, "a.csv")
    (tmp_path / "aside/a.csv").unlink()
    retry(inbox)
    assert (inbox.poke(), names(inbox.path)) == ([], [])
    inbox.put("a.csv", text="the first half")
    assert inbox.poke() == []


def test_a_key_says_which_file_in_quarantine_is_its_own(make, tmp_path):
    quarantine(inbox := make(), "a.json")
    quarantine(inbox, "a.json", text='{"v": 2}')
    [newer] = (tmp_path / "aside").glob("a.2*.json")
    assert f"it was moved to {newer};" in inbox.told("a.json").why


def test_an_unedited_set_keeps_its_run_key(make):
    inbox = make(FileSetSensor, marker="_SUCCESS")
    inbox.put("d/a.csv", "d/b.csv", "d/_SUCCESS")
    [first] = inbox.poke()
    inbox.finish(failed=["d"])
    assert (inbox.poke(), names(inbox.path)) == ([], [])
    retry(inbox)
    assert (inbox.taken("run_key"), inbox.poke()) == ({"d": first["run_key"]}, [])


def test_a_return_is_no_change_for_expect_every(make):
    quarantine(inbox := make(expect_every=3_600), "a.json")
    inbox.advance(4_000)
    inbox.poke()
    retry(inbox)
    assert inbox.taken() == {"a.json": "added"}
    inbox.poke()
    assert "overdue" in inbox.reason


def test_a_retry_and_new_code_bring_a_file_of_an_earlier_date_back_once(make):
    quarantine(inbox := make(pattern="{{ ds }}/*.json", code_version="{{ code }}"), "day1/a.json")
    retry(inbox)
    inbox.context |= {"ds": "day2", "code": "2"}
    assert (inbox.taken(), inbox.taken(), inbox.quarantined) == ({"day1/a.json": "added"}, {}, [])


def test_another_dates_unfinished_upload_holds_no_item(make, tmp_path):
    inbox = make(**DATED["path"](tmp_path / "in"), marker="{name}.ok", max_attempts=5)
    inbox.put("day1/a.json", "day1/a.json.ok", "day2/a.json", text="{}")
    inbox.poke()
    inbox.finish(failed=["a.json"])
    inbox.context["ds"] = "day2"
    inbox.advance(3_600)
    assert inbox.taken("path") == {"a.json": f"{inbox.path}/day1/a.json"}


def test_two_retries_bring_a_file_back_once(make):
    quarantine(inbox := make(), "a.json")
    retry_quarantined(inbox.store)
    retry_quarantined(inbox.store)
    assert (inbox.taken(), inbox.poke(), inbox.quarantined) == ({"a.json": "added"}, [], [])


def test_a_returned_file_is_delivered_although_added_files_are_not(make):
    inbox = make(changes="modified")
    inbox.put("a.json", text="{}")
    assert inbox.poke() == []
    quarantine(inbox, "a.json", text='{"v": 2}')
    retry(inbox)
    assert inbox.taken() == {"a.json": "modified"}


def test_a_retry_does_not_wait_for_the_batch_window(make):
    inbox = make(batch_window=600)
    inbox.put("a.json", text="{}")
    assert inbox.poke() == []
    inbox.advance(601)
    inbox.poke()
    inbox.finish(failed=["a.json"])
    assert (inbox.poke(), names(inbox.path)) == ([], [])
    retry(inbox)
    assert inbox.taken() == {"a.json": "added"}


@pytest.mark.parametrize(
    ("kind", "marker", "key"), [(FileRequestSensor, "{stem}.ok", "d/a.csv"), (FileSetSensor, "a.ok", "d")]
)
@pytest.mark.parametrize("ending", ["completed", "deleted"])
def test_a_failed_item_is_not_delivered_while_its_file_is_written_again(make, kind, marker, key, ending):
    inbox = make(kind, pattern="**/*.csv", marker=marker, quarantine_to=None, max_attempts=5)
    inbox.put("d/a.csv", "d/a.ok")
    inbox.poke()
    inbox.finish(failed=[key])
    (inbox.path / "d/a.ok").unlink()
    inbox.put("d/a.csv", text="the first half")
    inbox.advance(3_600)
    assert inbox.poke() == []
    assert "until its newer version is complete" in inbox.told(key).why
    with inbox.store.open() as cursor:
        assert next_due(cursor) is None  # A trigger does not wake a worker for the item.
    if ending == "completed":
        inbox.put("d/a.csv", "d/a.ok", text="the first half and the second")
    else:
        (inbox.path / "d/a.csv").unlink()
    batch = inbox.poke()
    assert (keys(batch), batch[0]["attempt"]) == ([key], 1 if ending == "completed" else 2)


def test_a_file_in_the_backlog_is_not_delivered_while_it_is_written_again(make):
    inbox = make(pattern="*.csv", marker="{name}.ok", max_items=1)
    inbox.put("a.csv", "a.csv.ok", "b.csv", "b.csv.ok", "c.csv", "c.csv.ok")
    assert inbox.taken() == {"a.csv": "added"}
    inbox.put("b.csv", text="the first half")
    assert (inbox.taken(), inbox.taken()) == ({"c.csv": "added"}, {})
    inbox.put("b.csv.ok", text="again")
    assert (inbox.taken(), inbox.taken()) == ({"b.csv": "added"}, {})


@pytest.mark.parametrize("removal", [{"archive_to": "/done"}, {"delete_when_done": True}])
@pytest.mark.parametrize("changes", ["added", ["modified", "removed"]])
def test_a_sensor_that_removes_files_must_take_every_upload(removal, changes):
    with pytest.raises(ValueError, match='both "added" and "modified"'):
        FileRequestSensor(task_id="s", path="/in", changes=changes, **removal)
