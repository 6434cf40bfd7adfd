"""Files as vendors and Spark drop them: plain files, markers, sets and dated folders."""

import os
import shutil

import pytest

from airflow_provider_sensors import ConfigurationError, FileRequestSensor, FileSetSensor
from airflow_provider_sensors.admin import commands
from tests.support.operated import Inbox
from tests.support.stored import source_in

ALL = ("added", "modified", "removed")


@pytest.fixture
def files(tmp_path):
    return lambda **options: Inbox(FileRequestSensor, tmp_path, **options)


@pytest.fixture
def sets(tmp_path):
    return lambda **options: Inbox(FileSetSensor, tmp_path, **options)


@pytest.mark.parametrize(
    ("parse", "requests", "rejected"),
    [
        (None, {"a.csv": None, "b.JSON": {"n": 1}}, []),
        (False, {"a.csv": None, "b.JSON": None}, []),
        (True, {"b.JSON": {"n": 1}}, ["a.csv"]),
    ],
)
def test_files_are_parsed_by_their_suffix_unless_parse_decides(files, parse, requests, rejected):
    inbox = files(pattern="*", parse=parse)
    inbox.put("a.csv", "b.JSON", text='{"n": 1}')
    assert (inbox.taken("request"), list(inbox.rejected)) == (requests, rejected)


def test_a_request_that_is_deleted_and_dropped_again_is_new_each_week(files):
    inbox, run_keys = files(), set()
    for _ in range(10):
        inbox.put("a.json", text="{}")
        run_keys.add(inbox.taken("run_key")["a.json"])
        (inbox.path / "a.json").unlink()
        assert inbox.taken() == {}
        inbox.advance(7 * 86_400)
    assert len(run_keys) == 10


@pytest.mark.parametrize("kind", [FileRequestSensor, FileSetSensor])
def test_a_lost_mount_delivers_nothing_when_it_is_back(tmp_path, kind):
    inbox = Inbox(kind, tmp_path / "in", pattern="**/*")
    inbox.put("d/a.json", "d/b.csv", text="{}")
    assert inbox.taken()
    inbox.path.rename(tmp_path / "away")
    inbox.path.mkdir()
    assert inbox.taken() == {}
    (tmp_path / "away").rename(inbox.path)
    assert inbox.taken() == {}
    assert set(inbox.states().values()) == {"done"}


@pytest.mark.parametrize(("redeliver_on", "again"), [("content", {}), ("write", {"a.json": "modified"})])
def test_redeliver_on_write_counts_every_write_and_no_chmod(files, redeliver_on, again):
    inbox = files(redeliver_on=redeliver_on)
    inbox.put("a.json", text="{}")
    inbox.taken()
    inbox.put("a.json", text="{}")
    assert inbox.taken() == again
    (inbox.path / "a.json").chmod(0o600)
    assert inbox.taken() == {}


@pytest.mark.parametrize(
    ("exclude", "left_out"),
    [
        ("*.BAK", ["a.bak", "old/b.bak"]),
        ("old", ["old/b.bak", "old/c.csv", "x/old/d.csv"]),
        (["old/*.csv"], ["old/c.csv"]),
    ],
)
def test_exclude(files, exclude, left_out):
    inbox, names = files(pattern="**/*", exclude=exclude), {"a.bak", "old/b.bak", "old/c.csv", "x/old/d.csv", "e.csv"}
    inbox.put(*names)
    assert inbox.taken().keys() == names - set(left_out)


def test_the_bookkeeping_of_spark_hadoop_and_delta_is_not_data(files):
    inbox, data = files(pattern="**/*"), ["t/part-0.parquet", "t/_day=1/part-0.parquet", "_mine.csv"]
    inbox.put(*data, "t/_SUCCESS", "t/.part-0.parquet.crc", "t/_delta_log/0.json", "t/_temporary/0/part-1.parquet")
    inbox.put("t/_committed_123", "t/_started_123", "t/_spark_metadata/0", "t/_common_metadata", "t_$folder$")
    assert inbox.taken().keys() == set(data)


@pytest.mark.parametrize("folder", ["{}", "day={}"])
def test_dated_folders_take_yesterdays_late_file_and_leave_the_years_unlisted(files, folder, monkeypatch):
    inbox = files(pattern=[f"{folder.format(day)}/*.csv" for day in ("{{ ds }}", "{{ before }}")], changes=ALL)
    name = lambda day, file: f"{folder.format(f'2027-01-0{day}')}/{file}.csv"  # noqa: E731
    inbox.put(name(1, "old"), name(3, "a"))
    inbox.context = {"ds": "2027-01-03", "before": "2027-01-02"}
    assert inbox.taken() == {name(3, "a"): "added"}
    inbox.put(name(3, "late"), name(4, "b"))
    inbox.context, listed, scandir = {"ds": "2027-01-04", "before": "2027-01-03"}, [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda folder: listed.append(folder) or scandir(folder))
    assert inbox.taken() == {name(3, "late"): "added", name(4, "b"): "added"}
    assert len(listed) == (2 if folder == "{}" else 3)
    for day in 5, 4:  # An earlier day is cleared.
        inbox.context = {"ds": f"2027-01-0{day}", "before": f"2027-01-0{day - 1}"}
        assert inbox.taken() == {}


@pytest.mark.parametrize(
    ("marker", "name"), [("{name}.done", "a.csv.DONE"), ("{stem}.ok", "a.ok"), (".{name}", ".a.csv")]
)
@pytest.mark.parametrize("pattern", ["*", "*.csv"])
def test_one_marker_releases_one_version(files, marker, name, pattern):
    inbox = files(pattern=pattern, marker=marker)
    inbox.put("a.csv")
    assert inbox.taken() == {}
    assert f"a.csv has been waiting for its marker {name} since".lower() in inbox.reason.lower()
    assert inbox.states() == {"a.csv": "settling"}
    inbox.put(name)
    assert inbox.taken() == {"a.csv": "added"}
    inbox.put("a.csv", text="newer")
    assert inbox.taken() == {}
    assert "has been waiting for a new marker" in inbox.reason
    inbox.put(name)
    assert inbox.taken() == {"a.csv": "modified"}
    inbox.put(name)
    assert inbox.taken() == {}


def test_a_marker_that_is_left_behind_releases_no_later_file(files):
    inbox = files(marker="{name}.done")
    inbox.put("a.json", "a.json.done", text="{}")
    assert inbox.taken()
    (inbox.path / "a.json").unlink()
    inbox.taken()
    inbox.put("a.json", text="{}")
    assert inbox.taken() == {}


def test_a_marker_that_comes_first_releases_nothing_half_written(files):
    inbox = files(pattern="*.csv", marker="{name}.done", settle_time=10)
    inbox.put("a.csv.done")
    for rows in range(1, 4):
        inbox.put("a.csv", text="row\n" * rows)
        assert inbox.taken() == {}
        inbox.advance(6)
    inbox.advance(6)
    assert inbox.taken() == {"a.csv": "added"}


def test_a_file_that_waits_for_its_marker_is_not_rejected_and_not_in_the_baseline(files):
    inbox = files(marker="{name}.done", first_run="baseline")
    inbox.put("old.json", "old.json.done", text="{}")
    inbox.put("new.json", text='{"half": ')
    assert (inbox.taken(), inbox.rejected) == ({}, {})
    inbox.put("old.json", "new.json", "new.json.done", text='{"n": 1}')
    assert inbox.taken() == {"new.json": "added"}


@pytest.mark.parametrize("marker", ["_SUCCESS", "{name}", "done/{name}", "{name}.{stem}", "{file}.done"])
def test_a_marker_that_cannot_work_is_refused(marker):
    with pytest.raises(ValueError, match="FileSetSensor"):
        FileRequestSensor(task_id="s", path="/in", marker=marker)


def test_a_set_waits_for_its_marker_and_comes_again_whole(sets):
    inbox = sets(marker="_SUCCESS", changes=ALL)
    inbox.put("d1/b.csv", "d1/a.csv", "d1/.a.csv.crc", "d2/a.csv", "d3/_SUCCESS")
    assert inbox.sets() == {}
    assert "d1 has been waiting for its marker _SUCCESS since" in inbox.reason
    inbox.put("d1/_SUCCESS")
    [item] = inbox.poke()
    inbox.finish()
    assert item.keys() == {"partition_key", "change", "attempt", "run_key", "files"}
    assert item["files"][0] | {"modified": 0} == {
        "name": "d1/a.csv",
        "path": f"{inbox.path}/d1/a.csv",
        "size": 1,
        "modified": 0,
    }
    assert inbox.states() == {"d1": "done", "d2": "settling"}
    for name in "d1/c.csv", "d1/a.csv":
        inbox.put(name)
        [item] = inbox.poke()
        inbox.finish()
        assert (item["change"], len(item["files"])) == ("modified", 3)
    inbox.put("d1/_SUCCESS")
    (inbox.path / "d1/a.csv").chmod(0o600)
    assert inbox.sets() == {}
    (inbox.path / "d1/b.csv").unlink()
    assert inbox.sets() == {}


def test_a_set_is_whole_by_its_required_names_in_any_letter_case(sets):
    inbox = sets(partition_key=r"_(\d{8})\.", required=["orders_*.csv", "lines_*.csv"])
    inbox.put("ORDERS_20270103.CSV", "readme.txt")
    assert inbox.sets() == {}
    assert inbox.told("20270103").states[0].why == "it is waiting for lines_*.csv"
    inbox.put("Lines_20270103.csv")
    assert inbox.sets() == {"20270103": ["Lines_20270103.csv", "ORDERS_20270103.CSV"]}


@pytest.mark.parametrize("marker", [None, "_SUCCESS"])
def test_a_set_must_be_still_even_if_a_copy_tool_wrote_its_marker_first(sets, marker):
    inbox = sets(settle_time=10, marker=marker)
    inbox.put("_SUCCESS")
    for name in "abc":
        inbox.put(name)
        assert inbox.sets() == {}
        inbox.advance(6)
    inbox.advance(6)
    assert inbox.sets() == {".": ["a", "b", "c"]}


def test_spark_overwrites_a_set(sets):
    inbox = sets(marker="_SUCCESS")
    for version in "12":
        shutil.rmtree(inbox.path / "d", ignore_errors=True)
        inbox.put(f"d/part-{version}")
        assert inbox.sets() == {}
        inbox.put("d/_SUCCESS")
        assert inbox.sets() == {"d": [f"d/part-{version}"]}


@pytest.mark.parametrize("deleted", [["d/a"], ["d/a", "d/b"]])
def test_a_marker_that_is_left_behind_releases_no_other_set(sets, deleted):
    inbox = sets(marker="_SUCCESS")
    inbox.put("d/a", "d/b", "d/_SUCCESS")
    inbox.sets()
    for name in deleted:
        (inbox.path / name).unlink()
    inbox.sets()
    inbox.put("d/c")
    assert inbox.sets() == {}
    assert "d has been waiting for a new marker _SUCCESS" in inbox.reason
    inbox.put("d/_SUCCESS")
    assert "d/c" in inbox.sets()["d"]


def test_a_retry_delivers_no_set_that_has_lost_a_required_member(sets):
    inbox = sets(required=["a", "b"])
    inbox.put("d/a", "d/b", "e/a", "e/b")
    inbox.sets()
    (inbox.path / "d/b").unlink()
    commands.act(inbox.seen(), "retry", ["d", "e"])
    assert inbox.sets() == {"e": ["e/a", "e/b"]}


@pytest.mark.parametrize("lost", ["in flight", "failing", "quarantined"])
def test_a_failing_set_that_loses_a_member_comes_with_the_rest(sets, lost):
    inbox = sets(max_attempts=1 if lost == "quarantined" else 5)
    inbox.put("d/a", "d/bad")
    inbox.poke()
    if lost != "in flight":
        inbox.finish(failed=["d"])
    (inbox.path / "d/bad").unlink()
    assert inbox.poke() == []
    if lost == "in flight":
        inbox.finish(failed=["d"])
    if lost == "quarantined":
        commands.act(inbox.seen(), "retry", ["d"])
    inbox.advance(60)
    assert [inbox.sets(), inbox.sets()] == [{"d": ["d/a"]}, {}]
    inbox.put("d/bad")
    assert inbox.sets() == {"d": ["d/a", "d/bad"]}


@pytest.mark.parametrize("whole_by", [{"marker": "_SUCCESS"}, {"required": "b"}])
def test_the_rest_of_a_failing_set_is_not_passed_off_as_whole(sets, whole_by):
    inbox = sets(redelivery_delay=0, **whole_by)
    inbox.put("d/a", "d/b", "d/_SUCCESS")
    (first,) = inbox.poke()
    inbox.finish(failed=["d"])
    (inbox.path / "d/b").unlink()
    assert inbox.poke() == [first | {"attempt": 2}]
    inbox.finish(failed=["d"])
    inbox.put("d/_SUCCESS", text="again")
    assert inbox.sets() == {"d": ["d/a"] if "marker" in whole_by else ["d/a", "d/b"]}


def test_a_set_that_is_not_whole_is_not_in_the_baseline(sets):
    inbox = sets(marker="_SUCCESS", first_run="baseline", settle_time=10)
    inbox.put("old/a", "old/_SUCCESS", "new/a")
    assert inbox.sets() == {}
    inbox.put("new/_SUCCESS")
    inbox.sets()
    inbox.advance(11)
    assert (inbox.sets(), inbox.outcome("old")) == ({"new": ["new/a"]}, "baseline")


def test_an_edit_of_partition_key_delivers_no_file_again(sets):
    inbox = sets()
    inbox.put("2027/01/a", "2027/02/b")
    assert len(inbox.sets()) == 2
    inbox.sensor = FileSetSensor(task_id="sensor", path=inbox.path, settle_time=0, partition_key=r"^(\d+)/")
    assert inbox.sets() == {}
    inbox.put("2027/03/c")
    assert inbox.sets() == {"2027": ["2027/01/a", "2027/02/b", "2027/03/c"]}


def test_a_set_with_a_member_that_cannot_be_read_is_rejected_alone(sets):
    inbox = sets()
    inbox.put("good/a", "torn/a")
    (inbox.path / "torn/b").symlink_to("nowhere")
    assert (inbox.sets(), inbox.rejected) == ({"good": ["good/a"]}, {"torn": "torn/b: it is a link to nothing"})
    (inbox.path / "torn/b").unlink()
    assert (inbox.sets(), inbox.rejected) == ({"torn": ["torn/a"]}, {})


def test_required_folders_join_two_vendors_by_key(sets):
    inbox = sets(required=["a/*", "b/**/*.csv"], partition_key=r"(\d+)\.")
    inbox.put("a/1.csv", "a/2.csv", "b/3.csv", "c/a/3.csv", "b/2.txt")
    assert inbox.sets() == {}
    assert [inbox.told(key).states[0].why.split()[-1] for key in "23"] == ["b/**/*.csv", "a/*"]
    inbox.put("B/late/1.csv")
    assert (inbox.sets(), inbox.sets()) == ({"1": ["B/late/1.csv", "a/1.csv"]}, {})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"required": ["a/*", "b/*"]}, "without partition_key"), ({"marker": "a/_SUCCESS"}, "without its folder")],
)
def test_names_that_no_set_could_have_are_refused_when_parsed_or_rendered(sets, arguments, message):
    with pytest.raises(ConfigurationError, match=message):
        sets(**arguments)
    inbox = sets(**dict.fromkeys(arguments, "{{ 'a/b' }}"))
    with pytest.raises(ConfigurationError, match=message):
        inbox.poke()


@pytest.mark.parametrize("kind", [FileRequestSensor, FileSetSensor])
@pytest.mark.parametrize("path", [None, ["/a", "/b"], ("s3://a",)])
def test_a_path_that_is_not_one_folder_is_refused_when_the_dag_is_parsed(kind, path):
    with pytest.raises(TypeError, match="path must be one folder or URL"):
        kind(task_id="s", path=path)


@pytest.mark.parametrize("ending", ["its marker comes", "it is deleted"])
def test_a_file_that_grows_without_its_marker_wakes_no_worker(tmp_path, ending):
    inbox = Inbox(FileRequestSensor, tmp_path, pattern="*.csv", marker="{name}.ok")
    hook = inbox.sensor.source_hook
    inbox.put("a.csv")
    assert inbox.poke() == []
    version = source_in(inbox.store).version
    for text in "more", "more", "still more":
        inbox.put("a.csv", text=text)
        assert (hook.changed(version), hook.changed(version)) == (False, False)
    if ending == "it is deleted":
        (tmp_path / "a.csv").unlink()
    else:
        inbox.put("a.csv.ok")
    assert hook.changed(version)
    assert inbox.taken() == ({} if ending == "it is deleted" else {"a.csv": "added"})
    assert "waiting for" not in inbox.reason
    assert not hook.changed(source_in(inbox.store).version)
