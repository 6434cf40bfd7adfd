import random

import pytest

from airflow_provider_sensors import ConfigurationError, LogStatusHook, PassingFault, StatusChangeSensor
from airflow_provider_sensors.sources.statuses import table
from airflow_provider_sensors.sources.statuses.hook import NOT_YET
from tests.support.statuses import Source, append, delivered, following, waiting

ALL = ("added", "modified", "removed")


def steps(reads, **options):
    harness = following(Source(*reads).hook(), **options)
    return [delivered(harness) for _ in reads]


def rings(harness, hook=None):
    with harness.store.open() as cursor:
        return (hook or harness.sensor.source_hook).changed(cursor.source.version)


def test_a_key_is_delivered_each_time_it_enters_the_target_with_a_new_run_key():
    harness = following(
        Source(*({"a": s} for s in ["open", "done", "done", "open", "done"])).hook(), target_status="done"
    )
    items = []
    for expected in (0, 1, 0, 0, 1):
        items += (batch := harness.poke())
        assert len(batch) == expected
        if batch:
            harness.finish()
    assert [(i["change"], i["previous"], i["status"]) for i in items] == [("modified", "open", "done")] * 2
    assert items[0]["run_key"] != items[1]["run_key"]


def test_without_a_target_any_change_is_delivered_type_and_null_included():
    found = steps([1, 1, "1", None, True])
    assert found == [{"status": (None, 1)}, {}, {"status": (1, "1")}, {"status": ("1", None)}, {"status": (None, True)}]


def test_from_status_leaves_out_other_ways_in():
    reads = [{"a": "open", "b": "held", "c": "done"}, dict.fromkeys("abcd", "done")]
    assert steps(reads, target_status="done", from_status="open") == [{}, {"a": ("open", "done")}]


def test_a_key_that_came_another_way_is_pointed_out():
    harness = following(
        Source({"a": "open"}, {"a": "held"}, {"a": "done"}).hook(), target_status="done", from_status="open"
    )
    assert [harness.poke() for _ in range(3)] == [[]] * 3
    assert "such as 'a' from \"held\"" in harness.reason


def test_a_move_between_two_targets_is_delivered():
    assert steps(["failed", "done"], target_status=["done", "failed"])[1] == {"status": ("failed", "done")}


def test_a_baseline_records_what_is_there():
    reads = [{"a": "done", "b": "open"}, {"a": "done", "b": "done"}]
    assert steps(reads, target_status="done", first_run="baseline") == [{}, {"b": ("open", "done")}]


def test_failed_work_comes_back_even_after_the_key_has_moved_on():
    harness = following(Source({"a": "done"}, {"a": "open"}).hook(), target_status="done", redelivery_delay=0)
    (first,) = harness.poke()
    harness.finish(failed=["a"])
    assert harness.poke() == [first | {"attempt": 2}]


@pytest.mark.parametrize("options", [{}, {"target_status": "done"}, {"target_status": "done", "from_status": "open"}])
@pytest.mark.parametrize("bad", [{}, PassingFault("down")])
def test_a_bad_read_neither_repeats_nor_hides_a_change(options, bad):
    before, after = {"a": "done", "b": "open", "c": "open"}, {"a": "done", "b": "done", "c": "open"}
    assert steps([before, bad, after, after], changes=ALL, **options)[1:] == [{}, {"b": ("open", "done")}, {}]


def test_a_key_that_returns_outside_the_target_can_enter_it_again():
    reads = [{"a": "done"}, {}, {"a": "open"}, {}, {"a": "done"}]
    assert steps(reads, target_status="done", changes=ALL)[1:] == [{}, {}, {}, {"a": ("open", "done")}]


def test_only_removals_from_the_target_are_delivered_and_a_return_is_then_new():
    rest = dict.fromkeys("cdef", "open")
    both = {"a": "done", "b": "open", **rest}
    assert steps([both, rest, both], target_status="done", changes=ALL)[1:] == [
        {"a": ("done", None)},
        {"a": (None, "done")},
    ]


def paid(keys):
    return dict.fromkeys(keys, "paid")


def test_a_key_that_drops_out_of_a_query_for_the_target_has_left_it():
    found = steps([paid("abc"), paid("bc"), paid("abc"), paid("abc")], target_status="paid")
    assert found[1:] == [{}, {"a": (None, "paid")}, {}]


def test_failed_work_comes_back_after_its_key_has_dropped_out():
    harness = following(Source(paid("ab"), paid("b")).hook(), target_status="paid", redelivery_delay=0)
    harness.poke()
    harness.finish(failed=["a"])
    assert list(delivered(harness)) == ["a"]


@pytest.mark.parametrize("cut", ["", "a"])
def test_an_answer_that_lacks_most_keys_is_no_sign_that_they_left(cut):
    assert steps([paid("abc"), paid(cut), paid(cut), paid("abc")], target_status="paid")[1:] == [{}] * 3


@pytest.mark.parametrize("target", [None, "paid"])
def test_absence_says_nothing_in_a_source_that_has_listed_other_statuses(target):
    reads = [paid("ab") | {"c": "open"}, paid("abc"), paid("bc"), paid("abc")]
    assert steps(reads, target_status=target)[2:] == [{}, {}]


def test_a_vanished_key_is_forgotten():
    harness = following(Source({"a": "done"}, {}, {"a": "done"}).hook(), target_status="done", forget_after=60)
    assert [len(delivered(harness)) for _ in range(2)] == [1, 0]
    harness.advance(61)
    assert delivered(harness) == {"a": (None, "done")}


def test_editing_the_target_delivers_only_what_it_adds():
    source = Source({"a": "done", "b": "failed", "c": "open"})
    harness = following(source.hook(), target_status="done")
    assert list(delivered(harness)) == ["a"]
    harness.sensor = StatusChangeSensor(task_id="s", hook=source.hook(), target_status=["failed", "done"])
    assert rings(harness)
    assert [delivered(harness), delivered(harness)] == [{"b": (None, "failed")}, {}]


@pytest.mark.parametrize("mended", ["source", "sensor"])
def test_a_status_in_the_wrong_case_is_reported_and_delivered_once_mended(mended):
    source = Source({"a": "open", "b": "open"}, {"a": "Done", "b": "done"})
    harness = following(source.hook(), target_status="done", from_status="open")
    assert [list(delivered(harness)) for _ in range(3)] == [[], ["b"], []]
    assert "letter case" in harness.rejected["a"]
    assert "1 rejected" in harness.reason
    if mended == "source":
        source.set({"a": "done", "b": "done"})
    else:
        harness.sensor = StatusChangeSensor(
            task_id="s", hook=source.hook(), target_status=["done", "Done"], from_status="open"
        )
    assert delivered(harness)["a"][0] == "open"
    assert harness.rejected == {}


def test_unusable_keys_and_statuses_block_nothing():
    harness = following(Source({None: "done", "a\0": "done", "b": [1], "{{ c }}": "done"}).hook(), target_status="done")
    assert list(delivered(harness)) == ["{{ c }}"]
    assert set(harness.rejected) == {"null", "a\\x00", "b"}


def test_keys_that_change_type_are_the_same_keys():
    assert steps([{1: "done"}, {"1": "done"}, {1: "done"}], changes=ALL)[1:] == [{}, {}]


def test_random_tables_deliver_what_a_plain_model_does():
    rng = random.Random(7)
    for _ in range(15):
        source, table, last = Source({}), {}, {}
        origin = rng.choice([None, "open"])
        harness = following(source.hook(), target_status="done", from_status=origin)
        harness.poke()
        for _ in range(25):
            before = dict(table)
            for key in rng.sample(range(6), rng.randint(0, 2)):
                table[key] = rng.choice(["open", "held", "done", "DONE", None])
            table = {key: status for key, status in rng.sample(list(table.items()), len(table)) if status}
            source.set(table)
            assert rings(harness) == (table != before)
            entered = {k for k, s in table.items() if s == "done" != last.get(k) and origin in (None, last.get(k))}
            assert set(delivered(harness)) == set(map(str, entered))
            last |= {key: status for key, status in table.items() if status != "DONE"}


@pytest.fixture
def log(tmp_path):
    return tmp_path / "app.log"


def following_log(log, new_lines_only=False, **options):
    hook = LogStatusHook(path=log, pattern=r"job (?P<key>\w+) (?P<status>\w+)", new_lines_only=new_lines_only)
    return following(hook, **{"target_status": "ready", **options})


def test_a_key_that_passes_through_the_target_between_two_polls_counts_but_the_past_does_not(log):
    append(log, "job old ready\njob old taken\njob now queued\njob now ready\n")
    harness = following_log(log)
    assert delivered(harness) == {"now": (None, "ready")}
    append(log, "job a queued\njob a ready\njob a taken\njob now taken\njob now ready\n")
    assert delivered(harness) == {"a": ("queued", "ready"), "now": ("taken", "ready")}
    append(log, "job now ready\n")
    assert delivered(harness) == {}


@pytest.mark.parametrize("sensor", [following, waiting])
def test_the_keys_of_a_log_or_a_mapping_are_limited(log, sensor, monkeypatch):
    monkeypatch.setattr(table, "MAX_KEYS", 2)
    append(log, "a open\nb open\na held\n")
    source = Source(dict.fromkeys("ab", "open"), dict.fromkeys("abc", "open"))
    hooks = [source.hook(), LogStatusHook(path=log, pattern=r"(?P<key>\w) (?P<status>\w+)")]
    harnesses = [sensor(hook, target_status="done") for hook in hooks]
    assert [harness.poke() for harness in harnesses] == [[], []]
    append(log, "c open\n")
    for harness in harnesses:
        with pytest.raises(ConfigurationError, match="more than 2 keys"):
            harness.poke()


def test_a_log_is_followed_through_rotation(log):
    append(log, "job old ready\n")
    harness = following_log(log, new_lines_only=True)
    assert delivered(harness) == {}
    append(log, "job a ready\n")
    log.rename(f"{log}.1")
    append(log, "job b ready\n")
    assert [list(delivered(harness)), delivered(harness)] == [["a", "b"], {}]


def test_only_news_in_a_log_fires_the_trigger(log):
    append(log, "job a queued\n")
    harness = following_log(log)
    harness.poke()
    for line, expected in (("noise\n", False), ("job a queued\n", False), ("job a rea", False), ("dy\n", True)):
        append(log, line)
        assert rings(harness) is expected
    assert list(delivered(harness)) == ["a"]
    assert not rings(harness)
    append(log, "job a queued\n")
    assert rings(harness)


def test_the_line_names_what_the_source_has_in_the_place_of_the_target():
    harness = following(Source({"a": "finished", "b": "running"}, {"a": "done"}).hook(), target_status="done")
    assert delivered(harness) == {}
    assert 'waiting for "done", and saw "finished", "running"' in harness.reason
    assert delivered(harness)
    assert "waiting for" not in harness.reason


@pytest.mark.parametrize("word", ["job", "batch"])
def test_a_pattern_that_matches_nothing_in_a_log_is_pointed_out(tmp_path, word):
    (log := tmp_path / "app.log").write_text("batch FINISHED\n")
    harness = following(LogStatusHook(path=log, pattern=rf"{word} (?P<status>\w+)"))
    delivered(harness)
    assert ("pattern matches no line" in harness.reason) == (word == "job")


def test_a_baseline_of_a_source_with_no_status_yet_is_empty():
    reads = [NOT_YET, {"a": "done"}]
    assert steps(reads, target_status="done", first_run="baseline") == [{}, {"a": (None, "done")}]
