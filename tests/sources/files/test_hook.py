import contextlib
import errno
import itertools
import os
import random
import re
import time
from types import SimpleNamespace
from unittest import mock

import pytest
from pydantic import BaseModel

from airflow_provider_sensors.common.errors import ConfigurationError, PassingFault
from airflow_provider_sensors.runtime.poll.report import lacking
from airflow_provider_sensors.sources.files.folders import local as files_local
from airflow_provider_sensors.sources.files.folders.local import LocalFolder
from airflow_provider_sensors.sources.files.request import scan as files_scan
from tests.support.scans import Scans


@pytest.fixture
def write(tmp_path):
    def write(name, text="{}", modified=None):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
        if modified is not None:
            os.utime(tmp_path / name, (modified, modified))

    return write


@pytest.fixture
def reads(monkeypatch):
    names, read = [], LocalFolder._read
    monkeypatch.setattr(LocalFolder, "_read", lambda self, file: names.append(file.name) or read(self, file))
    return names


def refuse(monkeypatch, ending, code=errno.EACCES):
    """Make opening a path fail. Permission bits would not stop root."""
    real = os.open

    def failing(path, *arguments, **options):
        if str(path).endswith(ending):
            raise OSError(code, os.strerror(code))
        return real(path, *arguments, **options)

    monkeypatch.setattr(os, "open", failing)


def test_content_decides(tmp_path, write):
    scan = Scans(tmp_path)
    write("a.json", "[1]", modified=1e9)
    assert scan() == {"a.json": [1]}
    (tmp_path / "a.json").touch()
    assert scan() == {}
    write("a.json", "[ 1 ]\r\n")
    assert scan() == {}
    for number in range(2, 6):  # The same size and date, just after it was read.
        write("a.json", f"[{number}]", modified=1e9)
        assert scan() == {"a.json": [number]}
    write("new.json")
    write("old.json", modified=0)
    (tmp_path / "a.json").unlink()
    assert list(scan().items()) == [("a.json", "removed"), ("old.json", {}), ("new.json", {})]


def test_an_idle_scan_reads_neither_files_nor_memory(tmp_path, write, reads):
    scan = Scans(tmp_path, settle_time=0)
    write("good.json")
    write("bad.json", "{")
    scan()
    with mock.patch.object(scan.cursor, "query") as query:
        assert (scan(), scan.last, query.called) == ({}, None, False)
    write("new.json")
    scan()
    assert sorted(reads) == ["bad.json", "good.json", "new.json"]
    assert list(scan.rejected) == ["bad.json"]


def test_a_second_write_within_a_coarse_tick_is_found(tmp_path, write, monkeypatch):
    monkeypatch.setattr(files_local, "storable", lambda time: 10**18)
    scan = Scans(tmp_path)
    write("a.json", "[1]")
    assert scan() == {"a.json": [1]}
    write("a.json", "[2]")
    assert scan(after=scan.last.again_in) == {"a.json": [2]}
    assert scan.last.again_in is None


@pytest.mark.parametrize("modified", [None, 0, 4e9], ids=["now", "old", "future"])
def test_a_file_that_is_being_written_is_waited_for(tmp_path, write, modified):
    scan, started = Scans(tmp_path, pattern="*"), time.time()
    write("a.json", "", modified)
    write("b.yaml", "a: 1\n", modified)
    assert (scan(), scan.rejected) == ({}, {})
    assert scan.last.again_in == pytest.approx(10, abs=time.time() - started + 0.5)
    assert re.fullmatch(
        r"a.json has been waiting for time to settle since 20\S+ \S+, and 1 more wait", lacking(scan.source)
    )
    write("a.json", '{"a": 1}', modified)
    write("b.yaml", "a: 1\nb: 2\n", modified)
    assert scan(after=60) == {"a.json": {"a": 1}}
    assert scan(after=5) == {}
    assert scan(after=11) == {"b.yaml": {"a": 1, "b": 2}}
    assert scan.last.again_in is None


@pytest.mark.parametrize("own_disk", [True, False])
def test_only_this_machines_disks_vouch_for_a_files_age(tmp_path, write, monkeypatch, own_disk):
    write("a.yaml", "a: 1")
    write("b.json", "{")
    monkeypatch.setattr(time, "time", lambda now=time.time: now() + 3600)  # Or a share's clock is an hour behind.
    if not own_disk:
        monkeypatch.setattr(files_local, "_OWN_DISKS", ())
    scan = Scans(tmp_path, pattern="*")
    assert (scan(), list(scan.rejected)) == (({"a.yaml": {"a": 1}}, ["b.json"]) if own_disk else ({}, []))


def test_files_are_read_only_once_the_tick_of_their_last_write_is_over(tmp_path, write, monkeypatch, reads):
    write("a.json")
    write("b.json")
    monkeypatch.setattr(files_scan, "time", SimpleNamespace(monotonic=time.monotonic, sleep=reads.append))
    scan = Scans(tmp_path)
    assert (scan(), scan()) == ({"a.json": {}, "b.json": {}}, {})
    assert reads == [files_scan.FINE_TICK, "a.json", "b.json"]


def test_an_old_file_that_cannot_be_read_is_soon_tried_again(tmp_path, write, monkeypatch):
    write("a.yaml", "a: 1")
    monkeypatch.setattr(time, "time", lambda now=time.time: now() + 3600)
    refuse(monkeypatch, "a.yaml", errno.EIO)
    scan = Scans(tmp_path, pattern="*")
    assert (scan(), list(scan.rejected), scan.last.again_in) == ({}, ["a.yaml"], 5)


def test_a_worker_whose_clock_is_ahead_does_not_hold_a_file_up(tmp_path, write):
    scan = Scans(tmp_path, pattern="*")
    write("a.toml", "a = 1")
    assert scan(after=3600) == scan(after=-3600) == {}
    assert scan(after=11) == {"a.toml": {"a": 1}}


def test_a_file_that_changes_while_it_is_read_is_not_taken(tmp_path, write, monkeypatch):
    scan, read = Scans(tmp_path, pattern="*", settle_time=0), LocalFolder.read
    write("a.yaml", "a: 1")
    with monkeypatch.context() as patch:
        patch.setattr(LocalFolder, "read", lambda *arguments: write("a.yaml", "b: 2\nc: 3") or read(*arguments))
        assert scan() == {}
    assert scan() == {"a.yaml": {"b": 2, "c": 3}}


def test_a_file_that_never_reads_as_it_is_listed_is_reported(tmp_path, write, monkeypatch):
    scan = Scans(tmp_path)
    write("a.json")
    with monkeypatch.context() as patch:
        patch.setattr(LocalFolder, "_read", lambda self, file: None)
        assert (scan(), scan.rejected) == ({}, {})
        assert (scan(after=11), list(scan.rejected)) == ({}, ["a.json"])
    assert (scan(), scan.rejected) == ({"a.json": {}}, {})


def test_a_broken_file_is_rejected_once_it_is_still_and_keeps_its_last_good_content(tmp_path, write):
    scan = Scans(tmp_path)
    write("a.json", "[1]")
    scan()
    write("a.json", "[1")
    write("b.json")
    assert (scan(), scan.rejected) == ({"b.json": {}}, {})
    assert scan(after=11) == {}
    assert "not valid JSON" in scan.rejected["a.json"]
    write("a.json", "[1]")
    assert (scan(), scan.rejected) == ({}, {})


def test_a_rejected_file_is_read_again_when_the_schema_changes(tmp_path, write, reads):
    class Narrow(BaseModel):
        top: int

    class Wide(BaseModel):
        top: int = 10

    scan = Scans(tmp_path, schema=Narrow)
    write("a.json")
    write("b.json", '{"top": "3"}')
    assert (scan(), scan()) == ({"b.json": {"top": 3}}, {})
    assert scan.rejected == {"a.json": "it does not fit Narrow: top: Field required"}
    scan.arguments["schema"] = Wide
    assert (scan(), scan.rejected) == ({"a.json": {"top": 10}}, {})
    assert sorted(reads) == ["a.json", "a.json", "b.json"]


def test_a_read_error_does_not_stick(tmp_path, write, monkeypatch):
    scan = Scans(tmp_path)
    write("a.json")
    write("b.json")
    with monkeypatch.context() as patch:
        refuse(patch, "a.json", errno.EIO)
        assert (scan(), scan.last.again_in) == ({"b.json": {}}, 5)
        assert scan.rejected == {"a.json": "it cannot be read: Input/output error"}
        assert (scan(after=86400), scan.last.again_in) == ({}, 300)
    assert (scan(), scan.rejected) == ({"a.json": {}}, {})


def test_an_unreadable_subfolder_is_reported_and_is_no_removal(tmp_path, write, monkeypatch):
    scan = Scans(tmp_path, pattern="**/*.json")
    write("d/e/a.json")
    write("d/e/b.json")
    scan()
    with monkeypatch.context() as patch:
        refuse(patch, "/d/")
        write("c.json")
        assert scan() == {"c.json": {}}
        assert scan.rejected == {"d/": "it cannot be read: Permission denied"}
    (tmp_path / "d/e/b.json").unlink()
    assert (scan(), scan.rejected) == ({"d/e/b.json": "removed"}, {})


def test_what_is_wrong_with_the_folder_is_named(tmp_path, write, monkeypatch):
    with pytest.raises(PassingFault, match=f"the folder {tmp_path}/absent does not exist"):
        Scans(tmp_path / "absent")()
    write("a.json")
    with pytest.raises(ConfigurationError, match="Not a directory"):
        Scans(tmp_path / "a.json")()
    refuse(monkeypatch, f"{tmp_path}/")
    with pytest.raises(ConfigurationError, match="Permission denied"):
        Scans(tmp_path)()


def test_odd_entries_block_nothing(tmp_path, write):
    folder = tmp_path / "in [1]*"
    long = f"{'d' * 255}/{'n' * 250}.json"
    for name in ["good.json", long, "folder.json/inner.json", os.fsdecode(b"\xff.json"), os.fsdecode(b"\xfe/a.json")]:
        write(folder / name)
    os.mkfifo(folder / "pipe.json")
    for name, target in {"up": ".", "loop.json": "loop.json", "lost.json": "nil", "link.json": "good.json"}.items():
        (folder / name).symlink_to(target)
    with (folder / "huge.json").open("w") as huge:
        huge.truncate(1 << 33)
    scan = Scans(folder, pattern="**/*.json", settle_time=0)
    assert set(scan()) == {"good.json", long, "folder.json/inner.json", "link.json"}
    causes = {"\\udcff.json": "UTF-8", "\\udcfe/a.json": "UTF-8", "pipe.json": "regular", "loop.json": "symbolic"}
    causes |= {"lost.json": "link to nothing", "huge.json": "larger than"}
    assert set(scan.rejected) == set(causes)
    assert all(cause in scan.rejected[name] for name, cause in causes.items())
    assert (scan(), scan.last) == ({}, None)
    assert "up/good.json" in Scans(folder, pattern="*/*.json")()


def test_without_parsing_no_file_is_opened_and_any_write_counts(tmp_path, write, reads):
    scan = Scans(tmp_path, pattern="*.bin", parse=False)
    write("a.bin", "one", modified=1e9)
    assert (scan(), scan(after=11), scan()) == ({}, {"a.bin": None}, {})
    write("a.bin", "two", modified=1e9)
    assert (scan(), scan(after=11)) == ({}, {"a.bin": None})
    assert reads == []


def test_an_entry_that_vanishes_while_it_is_listed_hides_no_other(tmp_path, write):
    for name in "abc":
        write(f"{name}.json")
    hook = Scans(tmp_path).hook()
    hook.inbox.pattern.takes = lambda name: (tmp_path / "b.json").unlink(missing_ok=True) or True
    listing = hook.inbox.list_all()
    assert (sorted(listing.files), listing.unreadable) == (["a.json", "c.json"], {})


def test_an_edited_pattern_neither_removes_nor_repeats(tmp_path, write):
    scan = Scans(tmp_path, pattern="a*")
    for name in "a1.json", "a2.json", "b.json":
        write(name)
    scan()
    (tmp_path / "a2.json").unlink()
    scan.arguments["pattern"] = "b*"
    assert scan() == {"b.json": {}}
    assert set(scan.snapshot().tracked()) == {"b.json"}
    scan.arguments["pattern"] = "*"
    assert scan() == {}


def test_a_large_backlog_is_read_over_several_scans_oldest_first(tmp_path, write, monkeypatch):
    monkeypatch.setattr(files_scan, "READ_BYTES", 63)  # Each file has two bytes.
    for number in range(70):
        write(f"{number}.json", modified=number)
    scan = Scans(tmp_path)
    first = list(scan())
    assert (scan.last.again_in, scan.last.note) == (0, "38 still to be read")
    assert [*first, *scan(), *scan()] == [f"{number}.json" for number in range(70)]
    assert scan.last.again_in is None


def test_a_scan_stops_once_it_has_passed_16_mib(tmp_path, write, monkeypatch):
    monkeypatch.setattr(files_scan, "READ_SECONDS", 3600)
    for number in range(18):
        write(f"{number}.json", "{}".ljust(1 << 20))
    scan = Scans(tmp_path)
    assert (len(scan()), len(scan())) == (17, 1)


def test_slow_files_end_a_scan_early(tmp_path, write, monkeypatch):
    hourly_clock = SimpleNamespace(monotonic=itertools.count(step=3600).__next__, sleep=time.sleep)
    monkeypatch.setattr(files_scan, "time", hourly_clock)
    for name in "abc":
        write(f"{name}.json", "{}".ljust(800_000))
    scan = Scans(tmp_path)
    assert (list(scan()), list(scan())) == (["a.json"], ["b.json"])


def test_a_long_baseline_does_not_swallow_what_happens_meanwhile(tmp_path, write, monkeypatch):
    monkeypatch.setattr(files_scan, "READ_BYTES", 63)
    for number in range(70):
        write(f"{number}.json", modified=number)
    write("text.yaml", "a: 1")
    write("half.json", "[1")
    scan = Scans(tmp_path, pattern="*")
    assert scan(baseline=True) == {}
    assert len(scan.recall()) == 71
    write("new.json")
    write("69.json", "[69]")
    assert scan() | scan() | scan() == {"new.json": {}, "69.json": [69]}
    write("68.json")
    write("half.json", "[1]")
    assert (scan(), scan(after=11), scan.last) == ({"half.json": [1]}, {}, None)


def test_recall_gives_the_requests_of_known_files(tmp_path, write):
    scan = Scans(tmp_path)
    for name in "a.json", "b.json", "c.json":
        write(name, "[1]")
    scan()
    write("c.json", "[")
    assert scan.recall(lambda key: key != "b.json") == {"a.json": {"path": f"{tmp_path}/a.json", "request": [1]}}


def test_the_trigger_fires_for_news_and_not_for_a_growing_file(tmp_path, write, monkeypatch):
    scan = Scans(tmp_path, pattern="*")
    bell = scan.hook()
    assert not bell.changed(None)
    write("a.json", "[")
    write("b.yaml", "")
    assert bell.changed(None)
    scan()
    for size in range(3):
        write("a.json", "[" + "1," * size)
        write("b.yaml", "- 1\n" * size)
        assert not bell.changed(scan.version)
    write("a.json", "[1]")
    assert bell.changed(scan.version)
    scan()
    write("c.yaml")
    assert bell.changed(scan.version)
    scan()
    assert not bell.changed(scan.version)
    monkeypatch.setattr(time, "time", lambda now=time.time: now() + 11)
    assert bell.changed(scan.version)
    assert set(scan()) == {"b.yaml", "c.yaml"}
    assert not bell.changed(scan.version)


def test_a_long_upload_wakes_the_worker_ever_less_often(tmp_path, write):
    scan, pause, scans = Scans(tmp_path, pattern="*", parse=False), 0, 0
    while scan.ahead < 3600:
        write("big.bin", "x" * scans)
        assert scan(after=pause) == {}
        pause, scans = scan.last.again_in, scans + 1
    assert scans < 35


def test_the_order_of_a_listing_does_not_matter(tmp_path, write, monkeypatch):
    for number in range(5):
        write(f"{number}.json")
    inbox, scandir = Scans(tmp_path).hook().inbox, os.scandir
    first = inbox.list_all()
    monkeypatch.setattr(os, "scandir", lambda folder: contextlib.nullcontext(list(scandir(folder))[::-1]))
    second = inbox.list_all()
    assert (list(second.files), second.checksum) == (list(first.files)[::-1], first.checksum)


@pytest.mark.parametrize("seed", range(3))
def test_any_history_ends_with_the_last_good_content_delivered(tmp_path, write, monkeypatch, seed):
    chance, scan, delivered = random.Random(seed), Scans(tmp_path, pattern="**"), {}

    def look(after):
        for name, request in scan(after=after).items():
            assert delivered.get(name, "removed") != request
            delivered[name] = request

    for _ in range(30):
        for _ in range(3):
            name = chance.choice(["", "d/"]) + chance.choice("abc") + chance.choice([".json", ".yaml"])
            write(name, chance.choice(["[1]", "[2]", "[2", ""]), chance.choice([None, 1e9]))
            if chance.random() < 0.3:
                (tmp_path / name).unlink()
        with monkeypatch.context() as patch:
            refuse(patch, chance.choice(["/d/", "a.json", "nothing", "nothing"]))
            look(chance.choice([0, 6, 11]))
    look(0)
    look(11)
    texts = {str(path.relative_to(tmp_path)): path.read_text() for path in tmp_path.rglob("*.*")}
    assert set(scan.rejected) == {name for name, text in texts.items() if not text.endswith("]")}
    for name in (set(texts) | set(delivered)) - set(scan.rejected):
        assert delivered[name] == ([int(texts[name][1])] if name in texts else "removed")
    assert (scan(), scan.last) == ({}, None)
