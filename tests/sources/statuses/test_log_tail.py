import bz2
import gzip
import json
import logging.handlers
import lzma
import os
import random
import shutil
import subprocess
import time
import zipfile
import zlib

import pytest
import zstandard

from airflow_provider_sensors.sources.statuses import log_tail
from tests.support.statuses import append

PACKERS = {".gz": gzip.compress, ".xz": lzma.compress, ".bz2": bz2.compress, ".zst": zstandard.compress}


class Reader:
    """Polls once when it is made, and keeps nothing but the position."""

    def __init__(self, path, position=None, **options):
        self.path, self.position, self.options, self.notes = path, position, options, ""
        self.first = self()

    def __call__(self):
        tail = log_tail.LogTail(str(self.path), self.position, **self.options)
        words = [word for block in tail.blocks() for word in block.split()]
        self.position, self.notes = json.loads(json.dumps(tail.position)), "; ".join(tail.notes)
        return words


@pytest.fixture
def log(tmp_path):
    (folder := tmp_path / "var" / "log").mkdir(parents=True)
    append(folder / "app.log", "first\n")
    return folder / "app.log"


def pack(source, target):
    if target.suffix == ".zip":
        with zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.write(source, "log")
    else:
        target.write_bytes(PACKERS.get(target.suffix, bytes)(source.read_bytes()))


def rotate(log, name, copy=False):
    (target := log.parent / name).parent.mkdir(parents=True, exist_ok=True)
    if copy or target.suffix in (*PACKERS, ".zip"):
        pack(log, target)
        os.truncate(log, 0) if copy else log.unlink()
    else:
        log.rename(target)
    log.touch()
    time.sleep(0.012)  # A file's times move in steps of a few milliseconds.
    return target


@pytest.mark.parametrize("copy", [False, True])
@pytest.mark.parametrize(
    "name",
    [
        *(f"app.log.{{}}{suffix}" for suffix in [*PACKERS, ".zip"]),
        *["app_{}.log.gz", "app.{}.log", "2027-01-0{}-app.log", "old/app.log.{}", "../archive/2027/app_{}.log.xz"],
        *["2027-01-0{}/old.app.log", "../archive/2027010{}/app.log.gz"],
    ],
)
def test_two_rotations_between_polls_lose_nothing(log, name, copy):
    append(log, "noise\n" * 1000)
    read = Reader(log)
    for number in (1, 2):
        append(log, f"line{number}\n")
        rotate(log, name.format(number), copy)
    append(log, "last\n")
    assert (read(), read.notes, read()) == (["line1", "line2", "last"], "", [])


@pytest.mark.parametrize("name", ["app_{}.log.gz", "old/app.log.{}.gz"])
def test_rotations_of_a_log_that_was_empty_at_the_last_poll(log, name):
    os.truncate(log, 0)
    read = Reader(log)
    for number in (1, 2):
        append(log, f"line{number}\n")
        rotate(log, name.format(number), copy=True)
    assert read() == ["line1", "line2"]


def test_a_link_into_a_folder_where_the_log_is_rotated(log, tmp_path):
    (link := tmp_path / "current").symlink_to(log)
    read = Reader(link)
    for number in (1, 2):
        append(log, f"line{number}\n")
        rotate(log, f"app.log.{number}.gz")
    append(log, "last\n")
    assert read() == ["line1", "line2", "last"]


def test_a_link_that_is_pointed_at_one_dated_file_after_another(log, tmp_path):
    (link := tmp_path / "current").symlink_to(log.rename(log.with_name("app-20270101.log")))
    read = Reader(link)
    for day in (2, 3):
        append(link, f"before{day}\n")
        link.unlink()
        link.symlink_to(log.with_name(f"app-2027010{day}.log"))
    append(link, "last\n")
    assert read() == ["before2", "before3", "last"]


def test_a_second_writer_goes_on_in_the_rotated_file_until_it_is_packed(log):
    read = Reader(log)
    with log.open("ab", 0) as late:
        old = rotate(log, "app.log.1")
        append(log, "new\n")
        assert read() == ["new"]
        late.write(b"late\n")
        assert read() == ["late"]
        late.write(b"later\n")
    pack(old, log.with_name("app.log.2.gz"))
    old.unlink()
    assert (read(), read()) == (["later"], [])


@pytest.mark.parametrize(("name", "copy"), [("app.log.1", False), ("app.log.1", True), ("app.log.1.gz", False)])
def test_the_last_line_of_a_rotated_file_needs_no_end(log, name, copy):
    append(log, "unended")
    read = Reader(log)
    rotate(log, name, copy)
    append(log, "new\n")
    assert (read.first, read(), read(), read.notes) == (["first"], ["unended", "new"], [], "")


@pytest.mark.parametrize(("rest", "again"), [("\r\n", []), ("ly\n", ["badly"])])
def test_an_unended_line_waits_for_its_writer_and_comes_again_only_if_it_grows(log, monkeypatch, rest, again):
    read = Reader(log)
    append(log, "bad")
    old = rotate(log, "app.log.1")
    assert read() == []
    monkeypatch.setattr(log_tail, "_STILL", 0)
    assert (read(), read()) == (["bad"], [])
    append(old, rest)
    assert read() == again


def test_what_cannot_be_found_is_reported_and_can_be_named(log, tmp_path):
    read, told = Reader(log), Reader(log, rotated=str(tmp_path / "far" / "*.gz"))
    for name in "ab":
        append(log, f"{name}\n")
        rotate(log, tmp_path / "far" / f"{name}.gz", copy=True)
    assert (told(), told.notes) == (["a", "b"], "")
    assert read() == []
    assert "lost" in read.notes
    assert "rotated=" in read.notes
    assert (read(), read.notes) == ([], "")


@pytest.mark.parametrize(
    "names",
    [
        ("app.log.Mon", "app.log.Tue"),
        ("app.log.3fa9c", "app.log.b71de"),
        ("app-31Jan2027.log.gz", "app-01Feb2027.log.gz"),
        ("@400000001a.s", "@400000002b.s"),
        ("run1/app.log", "run2/app.log"),
    ],
)
def test_a_file_that_came_and_went_under_an_unsure_name_is_reported(log, names):
    read = Reader(log)
    for number, name in enumerate(names):
        append(log, f"line{number}\n")
        rotate(log, name)
    assert read() == ["line0"]
    assert f"{names[1]} was not read" in read.notes


def test_folders_of_other_dates_are_read_only_if_the_logs_own_path_has_no_date(log):
    (dated := log.parent / "2026-05-01" / "job.log").parent.mkdir()
    append(dated, "first\n")
    read, read_dated = Reader(log), Reader(dated)
    for day in (1, 2):
        append(log, f"line{day}\n")
        rotate(log, f"2026-05-0{day}/app.log")
    rotate(dated, "job.log.1")
    append(log.parent / "2026-05-02" / "job.log.1", "stranger\n")
    assert (read(), read_dated(), read.notes, read_dated.notes) == (["line1", "line2"], [], "", "")


def test_a_rotation_is_reported_for_a_log_that_did_not_exist_at_the_last_poll(log):
    log.unlink()
    read = Reader(log)
    append(log, "line\n")
    rotate(log, "app_1.log")
    assert (read(), "app_1.log was not read" in read.notes) == ([], True)


def test_another_logs_rotation_is_not_reported(log):
    read = Reader(log)
    for name in ("app-error.log", "app-error.log.1", "app.log.lck"):
        append(log.with_name(name), "stranger\n")
    rotate(log, "app.log.1")
    assert (read(), read.notes) == ([], "")


@pytest.mark.parametrize(("wildcard", "name"), [("*/job.log", "{}/job.log"), ("job-[0-9]*.log", "job-{}x.log")])
def test_a_match_of_a_wildcard_that_came_and_was_packed_is_read(log, wildcard, name):
    def write(number):
        (path := log.parent / name.format(number)).parent.mkdir(exist_ok=True)
        append(path, f"line{number}\n")
        return path

    write(1)
    read = Reader(log.parent / wildcard)
    for path in map(write, (1, 2)):
        pack(path, path.with_suffix(".log.gz"))
        path.unlink()
    write(3)
    assert (read(), read.notes, read()) == (["line1", "line2", "line3"], "", [])


def test_a_wildcard_may_be_rotated_to_names_that_it_does_not_match(log):
    read = Reader(log.with_name("app.log*"))
    for number in (1, 2):
        append(log, f"line{number}\n")
        rotate(log, f"app_{number}.log")
    assert (read(), read.notes) == (["line1", "line2"], "")


def test_any_match_of_a_wildcard_that_is_truncated_is_reported(log):
    append(log.with_name("web.log"), "newer\n")
    read = Reader(log.with_name("*.log"))
    log.write_text("again\n")
    assert (read(), "app.log was truncated" in read.notes) == (["again"], True)


def test_an_old_match_that_a_rotation_replaces_is_not_reported(log):
    rotate(log, "app.log.1")
    append(log, "second\n")
    read = Reader(log.with_name("app.log*"))
    rotate(log, "app.log.1")
    assert (read(), read.notes) == ([], "")


def test_a_damaged_archive_is_reported_once_and_blocks_nothing(log, monkeypatch):
    read = Reader(log)
    rotate(log, "app.log.2")
    log.with_name("app.log.1.gz").write_bytes(gzip.compress(b"line\n")[:-12])
    append(log, "new\n")
    with pytest.raises(log_tail.PassingFault):
        read()
    monkeypatch.setattr(log_tail, "_STILL", 0)
    assert (read(), "app.log.1.gz cannot be read" in read.notes) == (["new"], True)
    assert (read(), read.notes) == ([], "")


def test_other_logs_are_left_alone(log):
    read = Reader(log)
    (other := log.parent.with_name("other")).mkdir()
    for path in (other / "app.log", other / "app.log.1", log.with_name("app-2.log"), log.with_name("app2.log.1")):
        append(path, "first\nstranger\n" if path.parent == other else "stranger\n")
    os.truncate(log, 0)
    assert read() == []
    append(log.with_name("app-2.log"), "stranger\n")
    append(log, "own\n")
    assert read() == ["own"]
    assert "app-2.log was not read" in read.notes


def test_a_file_rotated_before_the_first_poll_is_not_read_when_it_is_packed(log):
    old = rotate(log, "app.log.1")
    time.sleep(0.03)
    read = Reader(log)
    pack(old, log.with_name("app.log.2.gz"))
    old.unlink()
    append(log, "new\n")
    rotate(log, "app.log.1")
    assert read() == ["new"]


def test_a_wildcard_makes_one_log_of_dated_files(log):
    def day(number):
        return log.with_name(f"app-2027-01-0{number}.log")

    append(day(1), "one\n")
    append(day(2), "two\n")
    read, fresh = (Reader(log.with_name("app-*.log"), from_end=from_end) for from_end in (False, True))
    assert (read.first, fresh.first) == (["one", "two"], [])
    day(1).unlink()
    append(day(2), "unended")
    append(day(3), "three\n")
    pack(day(3), day(3).with_suffix(".log.gz"))
    day(3).unlink()
    append(day(4), "four\n")
    assert (read(), read.notes) == (fresh(), "") == (["unended", "three", "four"], "")
    append(day(2), "\nlate\n")
    assert (read(), read()) == (["late"], [])


def test_a_wildcard_over_more_files_than_keep_a_mark(log, monkeypatch):
    monkeypatch.setattr(log_tail, "MAX_LIVE", 3)
    read = Reader(log.with_name("job-*.log"))
    assert "does not exist" in read.notes
    for number in range(12):
        append(log.with_name(f"job-2027010{number:02}.log"), f"line{number}\n")
        if number % 4 == 3:
            assert read() == [f"line{each}" for each in range(number - 3, number + 1)]
            assert read() == []
            time.sleep(0.012)


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le"])
@pytest.mark.parametrize("bom", ["", "\ufeff"])
def test_wide_text_cut_anywhere(log, monkeypatch, encoding, bom):
    monkeypatch.setattr(log_tail, "_CHUNK", 7)
    log.unlink()
    chance, read, found = random.Random(1), Reader(log), []
    words = [f"a{number}\u0a05\u0100\u0a05\u010a😀" for number in range(40)]  # Their bytes look like line ends.
    data = (bom + "".join(word + chance.choice(["\n", "\r\n"]) for word in words)).encode(encoding)
    while data:
        append(log, data[: (cut := chance.randint(1, 25))])
        found, data = found + read(), data[cut:]
    assert found == words


def test_utf_16_that_does_not_show_it_at_once_is_named(log):
    log.write_bytes("日本 done\nsecond line\n".encode("utf-16-le"))
    assert "utf-16-le" in Reader(log).notes
    assert Reader(log, encoding="utf-16").first == ["日本", "done", "second", "line"]


@pytest.mark.parametrize("name", [None, "app.log.1", "app.log.1.gz"])
@pytest.mark.parametrize("noise", [0, 250, 1000])
def test_a_position_of_the_first_release_goes_on(log, name, noise):
    append(log, "noise\n" * noise)
    data, status = log.read_bytes(), log.stat()
    position = [len(data), zlib.crc32(data[:1024] + data[-1024:]), status.st_ino, status.st_mtime_ns]
    append(log, "second\n")
    if name:
        rotate(log, name)
    append(log, "third\n")
    assert Reader(log, position).first == ["second", "third"]


@pytest.mark.parametrize("noise", [0, 250, 1000])
def test_a_position_of_the_second_release_goes_on(log, noise):
    def mark(path, live):
        data, status = path.read_bytes(), path.stat()
        checksum = zlib.crc32(data[:1024] + data[-1024:])
        return [len(data), checksum, status.st_ino, status.st_mtime_ns, len(data), 0, False, live, str(path)]

    old = rotate(log, "app.log.1")
    append(log, "second\n" + "noise\n" * noise)
    position = {"marks": [mark(old, False), mark(log, True)], "since": log.stat().st_mtime_ns, "forgotten": -1}
    append(old, "late\n")
    pack(old, log.with_name("app.log.2.gz"))
    old.unlink()
    append(log, "third\n")
    rotate(log, "app.log.1")
    append(log, "fourth\n")
    assert Reader(log, position).first == ["late", "third", "fourth"]


def test_an_idle_poll_lists_no_folder_and_keeps_the_position(log, monkeypatch):
    read = Reader(log)
    rotate(log, "app.log.1")
    for text in ("", "new\n"):
        if text:
            append(log, text)
        read()
        position = read.position
        with monkeypatch.context() as patch:
            patch.delattr(os, "scandir")
            assert (read(), read.position) == ([], position)


@pytest.mark.parametrize("seed", range(16))
def test_any_mix_of_writers_rotations_and_polls_gives_each_line_once(log, seed):
    chance = random.Random(seed)
    name = chance.choice(["app.log.{}", "app_{}.log", "old/app.log-2027{:04}", "../archive/app.{}.log"])
    copy, suffix = chance.random() < 0.4, chance.choice(["", *PACKERS])
    path = log
    if chance.random() < 0.3:
        (path := log.parent.with_name("current")).symlink_to(log)
    read, written, found, plain = Reader(path), [], [], []
    rotate(log, name.format(0), copy)
    writers = [log.open("ab", 0), log.open("ab", 0)]
    for step in range(1, 70):
        if (action := chance.random()) < 0.45:
            written.append(f"line{step}" + "x" * chance.choice([0, 700]))
            chance.choice(writers).write(f"{written[-1]}\n".encode())
        elif action < 0.6:
            writers.pop(0).close()  # The other goes on in the rotated file.
            plain.append(rotate(log, name.format(step), copy))
            writers.insert(1, log.open("ab", 0))
        elif action < 0.7 and suffix and len(plain) > 1:
            pack(old := plain.pop(0), old.with_name(old.name + suffix))
            old.unlink()
        else:
            found += read()
            assert "lost" not in read.notes
    for writer in writers:
        writer.close()
    assert sorted(found + read()) == sorted(written)


def test_pythons_rotating_handler(log):
    handler = logging.handlers.RotatingFileHandler(log, maxBytes=40, backupCount=20)
    chance, read, found = random.Random(3), Reader(log), []
    for number in range(300):
        handler.emit(logging.makeLogRecord({"msg": f"line{number}"}))
        if chance.random() < 0.1:
            found += read()
    handler.close()
    assert found + read() == [f"line{number}" for number in range(300)]


@pytest.mark.skipif(not shutil.which("logrotate"), reason="logrotate is not installed")
@pytest.mark.parametrize("how", ["create", "copytruncate"])
@pytest.mark.parametrize("options", ["", "compress\ndelaycompress", "compress\nolddir old", "compress\nextension .log"])
def test_logrotate(log, tmp_path, how, options):
    log.with_name("old").mkdir()
    (settings := tmp_path / "settings").write_text(f"{log} {{\nrotate 20\n{how}\n{options}\n}}\n")
    settings.chmod(0o644)
    chance, read, found = random.Random(4), Reader(log), []
    for number in range(12):
        append(log, f"line{number}\n")
        if chance.random() < 0.7:
            subprocess.run(["logrotate", "--force", "--state", tmp_path / "state", settings], check=True)
        if chance.random() < 0.4:
            found += read()
    assert found + read() == [f"line{number}" for number in range(12)]
