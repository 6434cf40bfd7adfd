"""What becomes of files after their work: the archive, deletion and the quarantine."""

import time

import pytest

from airflow_provider_sensors import ConfigurationError, FileRequestSensor, FileSetSensor, testing
from airflow_provider_sensors.admin import commands
from airflow_provider_sensors.admin.overview import overview
from airflow_provider_sensors.cursor import copying
from airflow_provider_sensors.cursor.model import HANDED_OVER
from airflow_provider_sensors.delivery import outcomes
from airflow_provider_sensors.delivery.commands import restore
from airflow_provider_sensors.delivery.delivering import Run
from airflow_provider_sensors.delivery.evidence import Outcome
from airflow_provider_sensors.sources.files.cleanup import turns
from airflow_provider_sensors.sources.files.folders import local
from airflow_provider_sensors.sources.files.inbox import Inbox as SourceInbox
from airflow_provider_sensors.sources.files.stores.disks import Disk
from tests.support.operated import Inbox, names
from tests.support.sources import keys
from tests.support.stored import editing, source_in, summary_in

pytestmark = pytest.mark.both_homes

ALL = ("added", "modified", "removed")


@pytest.fixture
def short_turns(monkeypatch):
    """Each turn moves one file."""
    monkeypatch.setattr(turns, "TURN_SECONDS", 0)
    monkeypatch.setattr(SourceInbox, "listing_seconds", property(lambda _: 0, lambda _, seconds: None), raising=False)


@pytest.fixture
def make(tmp_path):
    def make(kind=FileRequestSensor, **options):
        (tmp_path / "in").mkdir(exist_ok=True)
        places = {name: tmp_path / place for name, place in options.items() if name.endswith("_to")}
        path = options.pop("path", tmp_path / "in")
        return Inbox(kind, path, **{"pattern": "**/*", "changes": ALL, **options, **places})

    return make


def test_only_what_is_done_is_archived_and_that_is_no_removal(make, tmp_path):
    inbox = make(archive_to="in/done", first_run="baseline", marker="{name}.ok")
    inbox.put("old.csv", "old.csv.ok")
    inbox.poke()
    inbox.put("d/a.csv", "d/a.csv.ok", "bad.csv", "bad.csv.ok")
    assert inbox.poke()[0].keys() == {"partition_key", "change", "attempt", "run_key", "path", "request"}
    assert (inbox.poke(), names(tmp_path / "in/done")) == ([], [])
    inbox.finish(failed=["bad.csv"])
    assert inbox.poke() == inbox.poke() == []
    assert names(inbox.path) == ["bad.csv", "bad.csv.ok", "done/d/a.csv", "done/d/a.csv.ok", "old.csv", "old.csv.ok"]


def test_the_same_file_dropped_again_is_new_and_is_kept_beside_the_first(make, tmp_path):
    inbox = make(archive_to="done")
    for _ in range(3):
        inbox.put("a.json", text="{}")
        assert inbox.taken() == {"a.json": "added"}
        inbox.poke()
    assert (names(inbox.path), len(names(tmp_path / "done"))) == ([], 3)


@pytest.mark.parametrize("seen", [False, True])
def test_an_upload_during_the_work_is_processed_before_it_is_deleted(make, seen):
    inbox = make(delete_when_done=True)
    inbox.put("a.json", text='{"v": 1}')
    inbox.poke()
    inbox.put("a.json", text='{"v": 2}')
    assert not (seen and inbox.poke())
    inbox.finish()
    assert [item["request"] for item in inbox.poke()] == [{"v": 2}]
    assert names(inbox.path) == ["a.json"]
    inbox.finish()
    assert (inbox.poke(), names(inbox.path)) == ([], [])


@pytest.mark.parametrize(
    ("kind", "name"), [(FileRequestSensor, "a.json"), (FileRequestSensor, "a.csv"), (FileSetSensor, "a")]
)
def test_a_chmod_neither_repeats_the_work_nor_strands_the_file(make, kind, name):
    inbox = make(kind, delete_when_done=True)
    inbox.put(name, text="{}")
    inbox.taken()
    (inbox.path / name).chmod(0o600)
    assert inbox.poke() == []
    inbox.advance(20)
    assert (inbox.poke(), names(inbox.path)) == ([], [])


def test_a_marker_that_two_files_share_leaves_with_the_last(make):
    inbox = make(delete_when_done=True, marker="{stem}.ok", redelivery_delay=0)
    inbox.put("a.csv", "a.txt", "a.ok")
    inbox.poke()
    inbox.finish(failed=["a.txt"])
    assert (inbox.taken(), names(inbox.path)) == ({"a.txt": "added"}, ["a.ok", "a.txt"])
    assert (inbox.poke(), names(inbox.path)) == ([], [])


def test_a_set_with_a_late_member_comes_again_whole_before_it_is_archived(make, tmp_path):
    inbox = make(FileSetSensor, archive_to="done", marker="_SUCCESS")
    inbox.put("d/a", "d/_SUCCESS")
    inbox.sets()
    inbox.put("d/late")
    assert inbox.sets() == {"d": ["d/a", "d/late"]}
    assert (inbox.poke(), names(inbox.path), names(tmp_path / "done")) == ([], [], ["d/_SUCCESS", "d/a", "d/late"])


def test_the_files_of_an_earlier_path_are_archived_too(tmp_path):
    inbox = Inbox(FileRequestSensor, tmp_path / "{{ day }}", archive_to=tmp_path / "done")
    for day in "12":
        (tmp_path / day).mkdir()
        (tmp_path / day / f"{day}.json").write_text("{}")
        inbox.context = {"day": day}
        assert inbox.taken()
    assert names(tmp_path) == ["2/2.json", "done/1.json"]


def test_a_clean_up_that_fails_is_shown_and_tried_again_and_holds_nothing_back(make, tmp_path):
    inbox = make(archive_to="done")
    (tmp_path / "done").write_text("a file, where the folder should be")
    inbox.put("a.csv")
    inbox.taken()
    inbox.put("b.csv")
    assert inbox.taken() == {"b.csv": "added"}
    assert "a clean-up failed, and will be tried again: 'a.csv'" in inbox.reason
    assert "a clean-up failed" in overview(inbox.seen()).reason
    (tmp_path / "done").unlink()
    inbox.advance(20)
    assert (inbox.poke(), names(tmp_path)) == ([], ["done/a.csv", "done/b.csv"])
    assert "clean-up" not in inbox.reason


def test_a_long_clean_up_lets_a_delivery_pass_and_goes_on_where_it_was(make, short_turns):
    inbox = make(FileSetSensor, archive_to="done")
    inbox.put("d/a", "d/b", "d/c")
    inbox.taken()
    inbox.put("e/new")
    assert (keys(inbox.poke()), names(inbox.path)) == (["e"], ["d/b", "d/c", "e/new"])
    assert (inbox.poke(), names(inbox.path)) == ([], ["e/new"])


def test_a_preview_moves_nothing(make):
    inbox = make(delete_when_done=True)
    inbox.put("a")
    inbox.taken()
    inbox.previewed()
    assert names(inbox.path) == ["a"]


def test_an_archive_that_is_the_inbox_is_refused(make):
    with pytest.raises(ConfigurationError, match="the folder that is watched"):
        make(archive_to="in").poke()


@pytest.mark.parametrize(("kind", "key"), [(FileRequestSensor, "d/bad.csv"), (FileSetSensor, "d")])
def test_a_quarantined_file_is_moved_with_its_reason_and_a_retry_brings_it_back(make, tmp_path, kind, key):
    marker = "{stem}.ok" if kind is FileRequestSensor else "*.ok"
    inbox = make(kind, quarantine_to="aside", archive_to="done", max_attempts=1, marker=marker)
    inbox.put("d/bad.csv", "d/bad.ok")
    inbox.poke()
    inbox.finish(failed=[key])
    assert inbox.poke() == inbox.poke() == []
    assert names(tmp_path) == ["aside/d/bad.csv", "aside/d/bad.csv.reason.txt", "aside/d/bad.ok"]
    assert (tmp_path / "aside/d/bad.csv.reason.txt").read_text() == f"{key}: task work failed with an error\n"
    assert inbox.quarantined == [key]
    (tmp_path / "aside/d/bad.csv").write_text("mended")
    commands.act(inbox.seen(), "retry", [key])
    assert inbox.taken() == {key: "added"}
    assert (inbox.poke(), inbox.quarantined, names(tmp_path)) == ([], [], ["done/d/bad.csv", "done/d/bad.ok"])
    assert (tmp_path / "done/d/bad.csv").read_text() == "mended"


def test_a_rejected_file_is_moved_only_once_it_is_still(make, tmp_path):
    inbox = make(quarantine_to="aside", settle_time=10)
    inbox.put("a.json", text="not JSON")
    assert (inbox.poke(), names(tmp_path)) == ([], ["in/a.json"])
    inbox.advance(11)
    assert (inbox.poke(), names(tmp_path)) == ([], ["aside/a.json", "aside/a.json.reason.txt"])
    assert "JSON" in inbox.told("a.json").states[0].why
    (tmp_path / "aside/a.json").write_text("{}")
    commands.act(inbox.seen(), "retry", quarantined=True)
    assert (inbox.taken("request"), names(tmp_path)) == ({"a.json": {}}, ["in/a.json"])


def test_an_outage_moves_nothing_and_brings_back_what_its_start_moved(make, tmp_path):
    inbox = make(quarantine_to="aside", max_attempts=2)
    for name in "ab":
        inbox.put(name)
        for _ in range(6):
            if batch := keys(inbox.poke()):
                inbox.finish(failed=batch)
            inbox.advance(3_600)
        assert names(tmp_path) == (["aside/a", "aside/a.reason.txt"] if name == "a" else ["in/a", "in/b"])
    trial, after_its_success = inbox.taken(), inbox.taken()
    assert sorted([*trial, *after_its_success]) == ["a", "b"]


@pytest.mark.parametrize("place", ["archive_to", "quarantine_to"])
def test_taking_away_a_place_that_has_failed_deletes_nothing(make, tmp_path, place):
    inbox = make(**{place: "broken"}, max_attempts=1)
    (tmp_path / "broken").touch()
    inbox.put("a")
    inbox.poke()
    inbox.finish(failed=["a"] if place == "quarantine_to" else [])
    inbox.poke()
    inbox.sensor = make(max_attempts=1).sensor
    inbox.advance(20)
    assert (inbox.poke(), names(inbox.path)) == ([], ["a"])
    assert "clean-up" not in inbox.reason


def test_taking_away_the_archive_of_a_half_moved_set_asks_for_it_back(make, short_turns, tmp_path):
    inbox = make(FileSetSensor, archive_to="done")
    inbox.put("d/a", "d/b")
    inbox.taken()
    inbox.put("e/new")
    inbox.poke()
    with_archive, inbox.sensor = inbox.sensor, make(FileSetSensor).sensor
    assert (inbox.poke(), names(inbox.path)) == ([], ["d/b", "e/new"])
    assert "archive_to was taken away" in inbox.reason
    inbox.sensor = with_archive
    inbox.advance(20)
    assert (inbox.poke(), names(tmp_path)) == ([], ["done/d/a", "done/d/b", "in/e/new"])


def test_a_failed_clean_up_takes_no_file_from_a_set_that_has_come_again(make, tmp_path):
    inbox = make(FileSetSensor, archive_to="done", marker="_SUCCESS")
    (tmp_path / "done").touch()
    inbox.put("d/a", "d/_SUCCESS")
    inbox.taken()
    inbox.poke()
    inbox.put("d/late")
    assert keys(inbox.poke()) == ["d"]
    (tmp_path / "done").unlink()
    inbox.advance(20)
    assert (inbox.poke(), names(tmp_path)) == ([], ["in/d/_SUCCESS", "in/d/a", "in/d/late"])
    inbox.finish()
    assert (inbox.poke(), names(tmp_path)) == ([], ["done/d/_SUCCESS", "done/d/a", "done/d/late"])


def test_a_file_that_is_retried_is_not_moved_by_a_clean_up_that_had_failed(make, tmp_path):
    inbox = make(quarantine_to="aside", max_attempts=1)
    (tmp_path / "aside").touch()
    inbox.put("a")
    inbox.poke()
    inbox.finish(failed=["a"])
    inbox.poke()
    commands.act(inbox.seen(), "retry", ["a"])
    assert inbox.taken() == {"a": "added"}
    (tmp_path / "aside").unlink()
    inbox.advance(20)
    assert (inbox.poke(), inbox.quarantined, names(tmp_path)) == ([], [], ["in/a"])


def test_a_file_that_a_failed_move_has_left_under_a_hidden_name_is_no_removal(make, tmp_path, monkeypatch):
    def refuse(disk, path, target, replace):
        if "/done/" in target:
            raise PermissionError("read-only")
        rename(disk, path, target, replace)

    inbox, rename = make(archive_to="done", first_run="baseline"), Disk.rename
    inbox.put("old", "older")
    inbox.poke()
    inbox.put("a")
    inbox.taken()
    with monkeypatch.context() as patch:
        patch.setattr(Disk, "rename", refuse)
        assert inbox.poke() == inbox.poke() == []
    inbox.advance(20)
    assert (inbox.poke(), names(tmp_path)) == ([], ["done/a", "in/old", "in/older"])


def test_a_member_that_comes_while_its_set_leaves_waits_for_a_marker_of_its_own(make, short_turns, tmp_path):
    inbox = make(FileSetSensor, archive_to="done", marker="_SUCCESS")
    inbox.put("d/a", "d/b", "d/c", "d/_SUCCESS")
    inbox.taken()
    inbox.put("e/a", "e/_SUCCESS")
    inbox.poke()
    inbox.put("d/late")
    assert (inbox.poke(), names(tmp_path / "in/d")) == ([], ["late"])
    inbox.put("d/_SUCCESS")
    assert [file["name"] for file in inbox.poke()[0]["files"]] == ["d/late"]


def test_a_clean_up_that_waits_for_a_marker_calls_for_no_look(make):
    inbox = make(delete_when_done=True, marker="{name}.ok")
    inbox.put("a.json", "a.json.ok", text="{}")
    inbox.taken()
    inbox.put("a.json", text="[]")
    inbox.poke()
    inbox.advance(5)
    assert (inbox.poke(), summary_in(inbox.store).clean_up_due) == ([], None)
    inbox.put("a.json", text="{}")  # It says what was processed, but it is another upload.
    inbox.poke()
    inbox.advance(20)
    assert (inbox.poke(), names(inbox.path)) == ([], ["a.json", "a.json.ok"])
    inbox.put("a.json.ok", text="again")
    assert (inbox.taken(), inbox.poke(), names(inbox.path)) == ({"a.json": "modified"}, [], [])


def test_a_chmod_that_mends_a_failed_clean_up_leaves_no_marker_behind(make, tmp_path):
    inbox = make(FileSetSensor, archive_to="done", marker="_SUCCESS", required=["a", "b"])
    (tmp_path / "done").touch()
    inbox.put("a", "b", "_SUCCESS")
    inbox.taken()
    inbox.poke()
    (tmp_path / "done").unlink()
    for name in "a", "_SUCCESS":
        (inbox.path / name).chmod(0o600)
    for _ in range(2):
        inbox.advance(60)
        assert inbox.poke() == []
    assert names(tmp_path) == ["done/_SUCCESS", "done/a", "done/b"]


@pytest.mark.parametrize("kind", [FileRequestSensor, FileSetSensor])
def test_yesterdays_archive_under_the_path_is_not_new_today(make, kind):
    inbox = make(kind, archive_to="in/done/{{ day }}")
    for day in "123":
        inbox.context = {"day": day}
        inbox.put(f"{day}/a")
        assert len(inbox.taken()) == 1
        assert inbox.taken() == {}
    assert names(inbox.path) == ["done/1/1/a", "done/2/2/a", "done/3/3/a"]


def test_an_archive_under_the_path_is_known_through_a_link(make, tmp_path):
    inbox = make(archive_to="link/done")
    (tmp_path / "link").symlink_to("in")
    inbox.put("a")
    assert (inbox.taken(), inbox.taken(), names(inbox.path)) == ({"a": "added"}, {}, ["done/a"])


def test_the_watched_path_under_another_connection_is_refused():
    sensor = FileRequestSensor(task_id="s", path="sftp://one@/data", archive_to="sftp://other@/data")
    with pytest.raises(ConfigurationError, match="the folder that is watched"):
        _ = sensor.hook.inbox


def test_files_are_archived_from_a_folder_that_has_moved(make, tmp_path):
    inbox = make(archive_to="done", source_id="inbox")
    inbox.put("a")
    inbox.taken()
    inbox.path.rename(tmp_path / "moved")
    inbox.sensor = make(archive_to="done", source_id="inbox", path=tmp_path / "moved").sensor
    assert (inbox.poke(), names(tmp_path)) == ([], ["done/a"])


def test_a_file_that_is_rejected_again_is_moved_again(make):
    inbox = make(quarantine_to="aside")
    for text in "bad", "worse":
        inbox.put("a.json", text=text)
        assert (inbox.poke(), names(inbox.path), inbox.quarantined) == ([], [], ["a.json"])


def test_a_retry_brings_a_set_back_under_its_own_names(make):
    inbox = make(FileSetSensor, quarantine_to="aside", max_attempts=1, marker="_SUCCESS", required="a.csv")
    for text in "bad", "worse":
        inbox.put("d/a.csv", "d/_SUCCESS", text=text)
        inbox.poke()
        inbox.finish(failed=["d"])
        assert (inbox.poke(), names(inbox.path)) == ([], [])
    commands.act(inbox.seen(), "retry", ["d"])
    assert inbox.sets() == {"d": ["d/a.csv"]}
    assert (inbox.path / "d/a.csv").read_text() == "worse"


def test_a_retry_brings_a_file_back_to_the_path_that_is_watched_now(make, tmp_path):
    inbox = make(quarantine_to="aside", max_attempts=1)
    inbox.put("a")
    inbox.poke()
    inbox.finish(failed=["a"])
    inbox.poke()
    (tmp_path / "new").mkdir()
    inbox.sensor = make(quarantine_to="aside", max_attempts=1, path=tmp_path / "new").sensor
    inbox.poke()
    commands.act(inbox.seen(), "retry", ["a"])
    assert inbox.taken("path") == {"a": f"{tmp_path}/new/a"}


def test_a_retry_while_a_set_is_on_its_way_to_quarantine_delivers_it_whole(make, short_turns):
    inbox = make(FileSetSensor, quarantine_to="aside", max_attempts=1, marker="_SUCCESS")
    inbox.put("d/a", "d/b", "d/c", "d/d", "d/_SUCCESS")
    inbox.poke()
    inbox.finish(failed=["d"])
    inbox.put("e/a", "e/_SUCCESS")
    assert inbox.taken() == {"e": "added"}
    commands.act(inbox.seen(), "retry", ["d"])
    [item] = inbox.poke()
    assert [file["name"] for file in item["files"]] == ["d/a", "d/b", "d/c", "d/d"]
    assert names(inbox.path / "d") == ["_SUCCESS", "a", "b", "c", "d"]


def test_files_that_were_only_handed_over_stay(make, monkeypatch):
    inbox = make(delete_when_done=True)
    inbox.put("a")
    inbox.taken()
    judge = outcomes.judge
    monkeypatch.setattr(outcomes, "judge", lambda *given: judge(*given)._replace(outcomes=[Outcome(HANDED_OVER)]))
    assert (inbox.poke(), inbox.outcome("a"), names(inbox.path)) == ([], "handed_over", ["a"])


def test_a_retry_brings_back_no_file_of_which_there_is_a_newer_upload(make, tmp_path):
    inbox = make(quarantine_to="aside", archive_to="done", max_attempts=1, marker="{name}.ok")
    inbox.put("a", "a.ok")
    inbox.poke()
    inbox.finish(failed=["a"])
    inbox.poke()
    inbox.put("a", text="half of the next")
    commands.act(inbox.seen(), "retry", ["a"])
    assert (inbox.poke(), names(tmp_path)) == ([], ["aside/a", "aside/a.ok", "aside/a.reason.txt", "in/a"])


@pytest.mark.parametrize("command", ["import", "reprocess"])
def test_a_clean_up_that_has_failed_outlasts_an_import_and_gives_way_to_a_reset(make, tmp_path, command):
    inbox = make(archive_to="done")
    (tmp_path / "done").touch()
    inbox.put("a")
    inbox.taken()
    inbox.poke()
    if command == "import":
        with editing(inbox.store) as cursor, copying.open_export(copying.export(cursor)) as backup:
            restore(cursor, backup)
    else:
        commands.reset(inbox.seen(), "reprocess")
    (tmp_path / "done").unlink()
    inbox.advance(20)
    if command == "reprocess":
        assert (inbox.taken(), names(tmp_path)) == ({"a": "added"}, ["in/a"])
    assert (inbox.poke(), names(tmp_path)) == ([], ["done/a"])


@pytest.mark.parametrize("failed", [[], ["a"]], ids=["without its file", "for lack of its file"])
def test_an_archived_version_comes_again_only_if_an_older_one_has_worked(make, tmp_path, monkeypatch, failed):
    inbox = make(archive_to="done")
    for text in "old", "newer":
        inbox.put("a", text=text)
        assert list(inbox.taken()) == ["a"]
        inbox.poke()
    archived, inbox._runs.ended = names(tmp_path), {}
    with monkeypatch.context() as patch:
        patch.setattr(testing, "Run", lambda dag, task, run, work: Run(dag, task, "run_1", work, again=True))
        assert keys(inbox.poke()) == ["a"]
    inbox._runs.open = {"run_1": [["a"]]}
    inbox.finish(failed)
    assert list(inbox.taken()) == ([] if failed else ["a"])
    assert (inbox.poke(), names(tmp_path), summary_in(inbox.store).clean_ups) == ([], archived, 0)


def test_a_clean_up_waits_for_a_run_that_was_cleared(make, tmp_path, monkeypatch):
    inbox = make(archive_to="done")
    (tmp_path / "done").touch()
    inbox.put("a")
    inbox.taken()
    inbox.poke()
    (tmp_path / "done").unlink()
    inbox.advance(20)
    with monkeypatch.context() as patch:
        patch.setattr(testing, "Run", lambda dag, task, run, work: Run(dag, task, "run_1", work, again=True))
        assert keys(inbox.poke()) == ["a"]
    inbox._runs.open, inbox._runs.ended = {"run_1": [["a"]]}, {}
    assert (inbox.poke(), names(tmp_path)) == ([], ["in/a"])
    inbox.finish()
    assert (inbox.poke(), names(tmp_path)) == ([], ["done/a"])


class TestWithoutAScan:
    """A new hook works off the clean-ups, with no scan before it or after it."""

    @staticmethod
    def clean_up(inbox):
        with editing(inbox.store) as cursor:
            outcomes.Recorder(cursor, inbox._runs, time.time()).record_all()
            list(inbox.sensor.hook.with_arguments().clean_up(cursor, cursor.state.rules, time.time))

    @pytest.mark.parametrize(("kind", "marker"), [(FileRequestSensor, "{stem}.ok"), (FileSetSensor, "*.ok")])
    def test_the_files_leave_and_wake_no_trigger(self, make, tmp_path, kind, marker):
        inbox = make(kind, archive_to="done", marker=marker)
        inbox.put("d/a.csv", "d/a.ok", "e/unmarked.csv")
        inbox.taken()
        self.clean_up(inbox)
        assert names(tmp_path) == ["done/d/a.csv", "done/d/a.ok", "in/e/unmarked.csv"]
        assert not inbox.sensor.hook.changed(source_in(inbox.store).version)
        assert inbox.poke() == []

    def test_a_set_that_has_gained_a_member_stays_and_is_delivered_again(self, make):
        inbox = make(FileSetSensor, delete_when_done=True, marker="_SUCCESS")
        inbox.put("d/a", "d/_SUCCESS")
        inbox.taken()
        inbox.put("d/late")
        self.clean_up(inbox)
        assert names(inbox.path) == ["d/_SUCCESS", "d/a", "d/late"]
        assert (inbox.sets(), inbox.poke(), names(inbox.path)) == ({"d": ["d/a", "d/late"]}, [], [])

    def test_a_newer_upload_stays_and_is_delivered(self, make):
        inbox = make(delete_when_done=True)
        inbox.put("a.json", text="{}")
        inbox.taken()
        inbox.put("a.json", text="{}")
        self.clean_up(inbox)
        assert (names(inbox.path), inbox.taken()) == (["a.json"], {"a.json": "modified"})

    def test_a_later_upload_with_the_same_size_and_time_is_delivered(self, make, monkeypatch):
        monkeypatch.setattr(local, "storable", lambda time: 1)
        inbox = make(delete_when_done=True)
        for _ in range(2):
            inbox.put("a.csv")
            assert inbox.taken() == {"a.csv": "added"}
            self.clean_up(inbox)
            assert names(inbox.path) == []


@pytest.mark.parametrize("kind", [FileRequestSensor, FileSetSensor])
def test_unfinished_items_follow_a_folder_that_has_moved(make, tmp_path, kind):
    options = {"source_id": "inbox", "max_items": 1, "changes": ["added", "modified"]}
    inbox = make(kind, **options)
    inbox.put("a/1", "b/1", "c/1")
    [running] = keys(inbox.poke())
    (tmp_path / "in").rename(tmp_path / "new")
    (tmp_path / "in").mkdir()
    (tmp_path / "new/c").rename(tmp_path / "in/c")
    inbox.sensor = make(kind, path=tmp_path / "new", **options).sensor
    inbox.finish(failed=[running])
    paths = []
    for _ in range(3):
        inbox.advance(3_600)
        [item] = inbox.poke()
        paths.append(item.get("files", [item])[0]["path"])
        inbox.finish()
    assert sorted(paths) == [f"{tmp_path}/{name}" for name in ("in/c/1", "new/a/1", "new/b/1")]
