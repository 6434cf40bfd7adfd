import contextlib
import gzip
import itertools
import os
import random
import re
import shutil
import sys
import time

import pytest

from airflow_provider_sensors import ConfigurationError, LogStatusHook, PassingFault
from airflow_provider_sensors.sources.statuses import log_tail
from tests.support.statuses import Source, append, delivered, following, waiting

PATTERN = r"job (?P<key>\S+): (?P<status>\S+)$"


class Log:
    """Reads with a new hook each time, as a rescheduled task does."""

    def __init__(self, path):
        self.path, self.position = path, None

    def news(self, **options):
        journal = LogStatusHook(path=self.path, pattern=PATTERN, **options).journal(self.position)
        found = [f"{key}={status}" for key, status in journal]
        self.position = journal.position
        return found

    def write(self, *keys):
        append(self.path, "".join(f"job {key}: up\n" for key in keys))

    def rotate(self, how):
        time.sleep(0.012)  # A file's times move in steps of a few milliseconds.
        for old in sorted(self.path.parent.glob("app.log.*"), key=lambda p: -int(p.name.split(".")[2])):
            old.rename(old.with_name(re.sub(r"\d+", lambda n: str(int(n[0]) + 1), old.name)))
        first = self.path.with_name("app.log.1")
        if how == "copytruncate":
            shutil.copy(self.path, first)
            os.truncate(self.path, 0)
        elif how == "compress":
            packed = first.with_name("app.log.1.gz")
            packed.write_bytes(gzip.compress(self.path.read_bytes()))
            shutil.copystat(self.path, packed)
            self.path.unlink()
        else:
            self.path.rename(first)
        self.path.touch()
        time.sleep(0.012)


@pytest.fixture
def log(tmp_path):
    return Log(tmp_path / "app.log")


def test_the_status_is_the_latest_complete_line_for_each_key(log):
    hook = LogStatusHook(path=log.path, pattern=PATTERN)
    assert hook.get_status() == {}
    append(log.path, "job a: failed\njob b: running\nnoise\njob a: done\njob b: done")
    assert hook.get_status() == {"a": "done", "b": "running"}
    append(log.path, "_badly\n")
    assert hook.get_status() == {"a": "done", "b": "done_badly"}


def test_a_pattern_without_a_key_gives_one_status_and_a_compiled_one_keeps_its_flags(log):
    append(log.path, "STATE up\n")
    hook = LogStatusHook(path=log.path, pattern=re.compile(r"state (?P<status>\w+)", re.IGNORECASE))
    assert waiting(hook, "up", deferrable=True).poke() == [{"partition_key": None, "status": "up"}]


def test_a_subclass_has_the_last_word(log):
    class Lower(LogStatusHook):
        def get_status(self):
            return {key: status.lower() for key, status in super().get_status().items()}

    append(log.path, "job a: DONE\n")
    assert waiting(Lower(path=log.path, pattern=PATTERN)).poke() == [{"partition_key": "a", "status": "done"}]
    with pytest.raises(ValueError, match="would skip the log anew"):
        Lower(path=log.path, pattern=PATTERN, new_lines_only=True)


@pytest.mark.parametrize("ending", [b"\n", b"\r\n", b"\r", b" \t\n"])
def test_line_ends_a_byte_order_mark_and_undecodable_bytes(log, ending):
    append(log.path, b"\xef\xbb\xbf" + ending.join([b"job a: up", b"\xff\xfe", b"job \xe9: up", b"job \xe8: up", b""]))
    assert log.news() == ["a=up", "\\xe9=up", "\\xe8=up"]
    assert Log(log.path).news(encoding="cp1252") == ["a=up", "é=up", "è=up"]


def test_a_match_never_spans_two_lines(log):
    append(log.path, "state\ndone\n")
    assert LogStatusHook(path=log.path, pattern=r"state\s+(?P<status>\w+)").get_status() == {}


def test_any_cutting_of_the_writes_gives_each_line_once(log, monkeypatch):
    monkeypatch.setattr(log_tail, "_CHUNK", 16)
    rng = random.Random(1)
    data = "".join(f"job é{n}: up" + rng.choice(["\n", "\r\n", "\nnoise\n"]) for n in range(300)).encode()
    found = []
    while data:
        append(log.path, data[: (cut := rng.randint(1, 60))])
        found, data = found + log.news(), data[cut:]
    assert found == [f"é{n}=up" for n in range(300)]


@pytest.mark.parametrize("how", ["rename", "copytruncate", "compress"])
def test_any_mix_of_writes_rotations_and_polls_gives_each_line_once(log, how):
    rng, written, found = random.Random(2), [], log.news()
    log.path.touch()
    for step in range(60):
        if (action := rng.random()) < 0.5:
            written.append(f"{step}=up")
            log.write(step)
        elif action < 0.75:
            log.rotate(how)
        else:
            found += log.news()
    assert found + log.news() == written


def test_the_writer_may_go_on_in_the_moved_file_for_a_while(log):
    log.write("a")
    log.news()
    log.rotate("rename")
    assert log.news() == []
    append(log.path.with_name("app.log.1"), "job b: up\n")
    log.write("c")
    assert log.news() == ["b=up", "c=up"]


def test_a_new_file_that_repeats_the_rotated_one_is_new(log):
    log.write("a")
    log.news()
    log.rotate("rename")
    log.write("a")
    assert log.news() == ["a=up"]


@pytest.mark.parametrize("keys", ["c", "cd", "cdefg"])
def test_truncation_is_noticed_however_far_the_file_has_grown_again(log, keys):
    log.write("a", "b")
    log.news()
    os.truncate(log.path, 0)
    log.write(*keys)
    assert log.news() == [f"{key}=up" for key in keys]


def test_a_writer_that_keeps_its_offset_through_a_truncation(log):
    with log.path.open("wb", buffering=0) as writer:
        writer.write(b"noise\n" * 300_000)
        log.news()
        os.truncate(log.path, 0)
        writer.write(b"job a: up\n")
    assert log.news() == ["a=up"]


def test_a_log_that_is_away_for_a_while_or_replaced_by_a_longer_copy_is_not_read_again(log, tmp_path):
    log.write("a")
    log.news()
    shutil.copy(log.path, tmp_path / "copy")
    log.path.unlink()
    assert log.news() == []
    (tmp_path / "copy").rename(log.path)
    log.write("b")
    assert log.news() == ["b=up"]


def test_new_lines_only_skips_what_is_there_but_nothing_of_a_log_that_comes_later(log):
    late = Log(log.path)
    assert late.news(new_lines_only=True) == []
    append(log.path, "job a: up\nhalf of ")
    assert log.news(new_lines_only=True) == []
    append(log.path, "job b: up\njob c: up\n")
    assert log.news(new_lines_only=True) == ["c=up"]
    assert late.news(new_lines_only=True) == ["a=up", "b=up", "c=up"]


def test_an_idle_poll_reads_next_to_nothing(log):
    append(log.path, "noise\n" * 500_000)
    log.news()
    tail = log_tail.LogTail(str(log.path), log.position)
    assert list(tail.blocks()) == []


@pytest.mark.parametrize(("extra", "expected"), [(0, ["a=up", "b=up"]), (1, ["b=up"]), (3_000_000, ["b=up"])])
def test_the_end_of_a_line_over_the_limit_is_passed_over(log, extra, expected):
    append(log.path, " job a: up".rjust(log_tail.MAX_LINE + extra, "x"))
    assert log.news() == []
    append(log.path, "\njob b: up\n")
    assert log.news() == expected


@pytest.mark.parametrize("at_once", [True, False])
def test_a_status_at_the_start_of_a_line_over_the_limit_counts_once(log, at_once):
    append(log.path, "job a: up " + "x" * 3 * log_tail.MAX_LINE)
    early = [] if at_once else log.news()
    append(log.path, " job a: down\njob b: up\n")
    assert early + log.news() == ["a=up", "b=up"]


def test_each_line_can_be_an_item_of_its_own(log):
    harness = following(LogStatusHook(path=log.path, pattern=PATTERN), target_status="up", each_line=True)
    append(log.path, "job a: up\njob a: up\njob b: down\n")
    found = [(item["partition_key"], item["key"], item["previous"], item["status"]) for item in harness.poke()]
    assert found == [("a#1", "a", None, "up"), ("a#2", "a", "up", "up")]
    harness.finish(failed=["a#2"])
    harness.advance(3600)
    assert list(delivered(harness)) == ["a#2"]
    log.rotate("compress")
    log.write("b", "a")
    assert (delivered(harness), delivered(harness)) == ({"b#3": ("down", "up"), "a#4": ("up", "up")}, {})
    with pytest.raises(ValueError, match="reads lines"):
        following(Source("up").hook(), each_line=True)


def test_each_line_is_refused_for_a_log_hook_that_gives_only_the_latest_status(log):
    class Shouting(LogStatusHook):
        def get_status(self):
            return {key: status.upper() for key, status in super().get_status().items()}

    with pytest.raises(ValueError, match="no get_status"):
        following(Shouting(path=log.path, pattern=PATTERN), each_line=True)


def test_a_transition_within_one_poll_is_seen(log):
    harness = waiting(LogStatusHook(path=log.path, pattern=PATTERN), from_status="running")
    append(log.path, "job a: done\n")
    assert harness.poke() == []
    append(log.path, "job a: running\njob a: done\n")
    assert harness.poke() == [{"partition_key": "a", "status": "done"}]


@pytest.mark.parametrize("how", ["rename", "copytruncate", "compress"])
@pytest.mark.parametrize("before", ["read", "empty", "rotated"])
def test_a_rotation_at_any_step_of_a_poll_gives_each_line_once(tmp_path, monkeypatch, how, before):
    monkeypatch.setattr(log_tail, "_CHUNK", 24)
    for step in itertools.count():
        (tmp_path / str(step) / "logs").mkdir(parents=True)
        log = Log(tmp_path / str(step) / "logs" / "app.log")
        log.write(*"" if before == "empty" else "a")
        log.news()
        time.sleep(0.012)
        log.write("b")
        if before == "rotated":
            log.rotate(how)
        log.write("c", "d", "e")
        steps, found = itertools.count(), []

        def rotate(frame, event, arg, log=log, steps=steps, step=step):
            if event == "call" and "statuses/log_" in frame.f_code.co_filename and next(steps) == 7 * step:
                log.rotate(how)
                log.write("f", "g", "h", "i", "j", "k")

        sys.setprofile(rotate)
        try:
            with contextlib.suppress(PassingFault):
                found = log.news()
        finally:
            sys.setprofile(None)
        if next(steps) <= 7 * step:
            break
        assert "".join(line[0] for line in found + log.news() + log.news()) == "bcdefghijk", step
    assert step > 2


def test_a_poll_between_the_copy_and_the_truncation_reads_nothing_twice(log):
    log.write()
    log.news()
    time.sleep(0.012)
    log.write("a", "b")
    shutil.copy(log.path, f"{log.path}.1")
    assert log.news() == ["a=up", "b=up"]
    os.truncate(log.path, 0)
    log.write("c")
    assert log.news() == ["c=up"]


def test_a_copy_with_its_date_before_the_suffix_is_finished_and_another_log_is_left_alone(log):
    log.write("a")
    log.news()
    log.write("b")
    log.path.with_name("app-2027-01-02.1.log.gz").write_bytes(gzip.compress(log.path.read_bytes()))
    append(log.path.with_name("app-2.log"), "job other: up\n")
    os.truncate(log.path, 0)
    log.write("c")
    assert log.news() == ["b=up", "c=up"]


@pytest.mark.parametrize("sensor", [waiting, following])
def test_each_poll_says_that_the_log_is_missing_or_ends_within_a_line(log, sensor):
    harness = sensor(LogStatusHook(path=log.path, pattern=PATTERN))
    for _ in range(2):
        assert harness.poke() == []
        assert "app.log does not exist" in harness.reason
    log.write()
    assert harness.poke() == []
    assert "does not exist" not in harness.reason
    append(log.path, "job a: done")
    assert harness.poke() == []
    assert "no line end yet" in harness.reason


def test_what_is_no_text_log_is_explained(log, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path in (tmp_path, tmp_path / "pipe"):
        with pytest.raises(ConfigurationError, match="not a file"):
            Log(path).news()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pattern": "done"}, "group called status"),
        ({"pattern": "(?P<status>"}, "not a regular expression"),
        ({"path": "s3://logs/app.log"}, "local file"),
        ({"encoding": "cp037"}, "line by line"),
    ],
)
def test_mistakes_are_refused_when_the_dag_is_parsed(options, message):
    with pytest.raises(ValueError, match=message):
        LogStatusHook(**{"path": "app.log", "pattern": PATTERN, **options})
