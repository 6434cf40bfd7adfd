"""Each behaviour on each store, with a crash or an upload before each step that reaches the store."""

import itertools
import os
import re
import time
from pathlib import Path

import pytest

from airflow_provider_sensors.common.errors import ConfigurationError
from airflow_provider_sensors.common.storage.client import Storage
from airflow_provider_sensors.sources.files.listing import FileVersion
from airflow_provider_sensors.sources.files.stores.disks import Sftp
from airflow_provider_sensors.sources.files.stores.moves import FileResult, move, write_text
from tests.support.folders import SFTP_TRAITS, STEPS, Crash

STORES = ["disk", "s3", "sftp", "gcs", "azure"]
ROUTES = [*zip(STORES, STORES, strict=True), *zip(STORES, STORES[1:] + STORES[:1], strict=True), ("sftp", "disk")]


def delete(folder, files):
    return move(folder, files, None)


def crash():
    raise Crash


@pytest.fixture
def disturbed(monkeypatch):
    """Make a call with ``events[n]`` before its nth step. Return whether they all happened."""

    def run(call, events):
        steps, left = itertools.count(), dict(events)

        def counted(method):
            def step(*arguments, **options):
                left.pop(next(steps), lambda: None)()
                return method(*arguments, **options)

            return step

        with monkeypatch.context() as patch:
            for store, name in STEPS:
                patch.setattr(store, name, counted(getattr(store, name)))
            try:
                assert all(result.state != "failed" for result in call().values())
            except Crash:
                return True
        return not left

    return run


@pytest.mark.parametrize("kind", [*STORES, *SFTP_TRAITS])
def test_only_the_listed_version_is_deleted(folder, kind):
    inbox = folder(kind)
    for name in "a.json", "d/q?#%+ é[1].json", "newer.json", "empty":
        inbox.put(name, b"" if name == "empty" else b"one")
    files = inbox.listed()
    inbox.put("newer.json", b"two")
    for state in "done", "gone":
        assert delete(inbox.storage, files) == dict.fromkeys(files, FileResult(state)) | {
            "newer.json": FileResult("changed")
        }
        assert inbox.contents() == {"newer.json": b"two"}


@pytest.mark.parametrize("kind", STORES)
def test_the_same_bytes_sent_again_are_another_version(folder, kind):
    inbox, archive = folder(kind), folder(kind)
    first = inbox.upload("_SUCCESS", b"")
    time.sleep(1.05 if kind == "s3" else 0)
    second = inbox.upload("_SUCCESS", b"")
    assert (
        delete(inbox.storage, first)
        == move(inbox.storage, first, archive.storage)
        == {"_SUCCESS": FileResult("changed")}
    )
    move(inbox.storage, second, archive.storage)
    time.sleep(1.05 if kind == "s3" else 0)
    move(inbox.storage, inbox.upload("_SUCCESS", b""), archive.storage)
    assert (inbox.contents(), len(archive.contents())) == ({}, 2)


@pytest.mark.parametrize(("source", "target"), ROUTES)
def test_a_move_overwrites_nothing_and_can_be_repeated(folder, source, target):
    inbox, archive, kept = folder(source), folder(target), {}
    for body in b"one", b"two", b"":
        files = inbox.upload("d/q?# é[1]/a.csv.gz", body)
        [result] = move(inbox.storage, files, archive.storage).values()
        assert result.state == "done", result
        assert re.fullmatch(r"a\.\d{8}T\d{6}Z-\w{8}\.csv\.gz" if kept else "a.csv.gz", Path(result.name).name)
        kept[result.name] = body
        assert [*move(inbox.storage, files, archive.storage).values()] == [result]
        assert (inbox.contents(), archive.contents()) == ({}, kept)


@pytest.mark.parametrize("taken", [False, True])
@pytest.mark.parametrize(("source", "target"), ROUTES)
def test_a_move_is_finished_after_a_crash_at_any_step(folder, disturbed, source, target, taken):
    for step in itertools.count():
        inbox, archive = folder(source), folder(target)
        files, earlier = inbox.upload("a.json", b"new"), [b"old"] * taken
        for body in earlier:  # With the same size and, in a folder, the same time.
            archive.put("a.json", body)

        def call(inbox=inbox, files=files, archive=archive):
            return move(inbox.storage, files, archive.storage)

        crashed = disturbed(call, {step: crash})
        assert b"new" in [*inbox.contents().values(), *archive.contents().values()]
        assert set(inbox.listed()) <= {"a.json"}
        assert len(archive.listed()) <= 1 + taken
        result = call()["a.json"]
        assert (inbox.contents(), sorted(archive.contents().values())) == ({}, [b"new", *earlier])
        assert archive.contents()[result.name] == b"new"
        if not crashed:
            break
    assert step > 3


@pytest.mark.parametrize("target", ["sftp", "disk", None])
@pytest.mark.parametrize("source", ["sftp that copies", "sftp without rename"])
def test_without_an_atomic_rename_a_file_leaves_after_a_crash_at_any_step(folder, disturbed, source, target):
    for step in itertools.count():
        inbox, archive = folder(source), target and folder(target)
        files = inbox.upload("a.json", b"one")

        def call(inbox=inbox, files=files, archive=archive):
            return move(inbox.storage, files, archive.storage) if archive else delete(inbox.storage, files)

        crashed = disturbed(call, {step: crash})
        assert inbox.listed() in (files, {})
        assert call()["a.json"].state in ("done", "gone")
        assert inbox.contents() == {}
        assert not archive or archive.contents() == {"a.json": b"one"}
        if not crashed:
            break
    assert step > 3


def test_a_rename_that_stops_halfway_is_made_again(folder, sftp):
    inbox, archive = folder("sftp that copies"), folder("sftp")
    files, sftp.broken_renames = inbox.upload("a.json", b"one"), 1
    assert move(inbox.storage, files, archive.storage)["a.json"].state == "failed"
    assert move(inbox.storage, files, archive.storage)["a.json"].state == "done"
    assert (inbox.contents(), archive.contents()) == ({}, {"a.json": b"one"})


def test_a_copy_that_was_cut_short_does_not_pass_for_the_file(folder, monkeypatch):
    inbox, archive, write = folder("disk"), folder("sftp without rename"), Sftp.write
    files = inbox.upload("a.json", b"one")

    def cut_short(store, local, path, modified):
        if not path.endswith(".tmp"):
            Path(local).write_bytes(b"o")
        write(store, local, path, modified)
        if not path.endswith(".tmp"):
            raise OSError("The connection was lost")

    with monkeypatch.context() as patch:
        patch.setattr(Sftp, "write", cut_short)
        for _ in range(3):
            assert move(inbox.storage, files, archive.storage)["a.json"].state == "failed"
            assert list(inbox.contents().values()) == [b"one"]
    result = move(inbox.storage, files, archive.storage)["a.json"]
    assert (inbox.contents(), archive.contents()[result.name]) == ({}, b"one")


@pytest.mark.parametrize(("source", "target"), [*ROUTES, *((kind, None) for kind in STORES)])
def test_an_upload_at_any_step_survives_even_with_a_crash_after_it(folder, disturbed, source, target):
    for step in itertools.count():
        for later in (*range(1, 9), 100) if source in ("disk", "sftp") else (100,):
            inbox, archive = folder(source), target and folder(target)
            files, sent = inbox.upload("a.json", b"one"), []

            def call(inbox=inbox, files=files, archive=archive):
                return move(inbox.storage, files, archive.storage) if archive else delete(inbox.storage, files)

            def send(inbox=inbox, sent=sent):
                sent.append(inbox.put("a.json", b"two"))

            disturbed(call, {step: send, step + later: crash})
            if not sent:
                assert step > 1
                return
            result = call()["a.json"]
            assert inbox.contents() == {"a.json": b"two"}
            if archive:
                assert archive.contents() == ({"a.json": b"one"} if result.state == "done" else {})


@pytest.mark.parametrize("kind", STORES)
def test_text_is_written_whole_and_replaced(folder, disturbed, kind):
    place = folder(kind)
    for step in range(6):
        disturbed(lambda: write_text(place.storage, {"d/a.txt": "first"}), {step: crash})
        assert set(place.listed()) <= {"d/a.txt"}
        assert write_text(place.storage, {"d/a.txt": f"é {step}"}) == {"d/a.txt": FileResult("done")}
        assert place.contents() == {"d/a.txt": f"é {step}".encode()}


@pytest.mark.parametrize("source", ["disk", "s3", "sftp"])
def test_a_destination_that_cannot_be_used_leaves_the_file(folder, s3, tmp_path, source):
    inbox = folder(source)
    files = inbox.upload("a.json", b"one")
    (tmp_path / "file").touch()
    (tmp_path / "link").symlink_to("nowhere")
    for place in "s3://test_s3@absent/done", tmp_path / "file/done", tmp_path / "link/done":
        assert move(inbox.storage, files, Storage(place))["a.json"].state == "failed"
        assert inbox.listed() == files


def test_a_move_to_the_same_folder_loses_nothing(folder, sftp, tmp_path):
    inbox = folder("disk")
    files = inbox.upload("a.json", b"one")
    (tmp_path / "link").symlink_to(inbox.root)
    with pytest.raises(ConfigurationError, match="the same place"):
        move(inbox.storage, files, Storage(tmp_path / "link"))
    move(inbox.storage, files, Storage(f"sftp://test_sftp@/{inbox.root.name}"))
    assert inbox.contents() == {"a.json": b"one"}


def test_a_key_cannot_lead_out_of_the_archive(folder):
    inbox, archive = folder("s3"), folder("disk")
    result = move(inbox.storage, {"../a.json": FileVersion(1, 1)}, archive.storage)["../a.json"]
    assert (result.state, '".."' in result.problem) == ("failed", True)


def test_a_link_is_archived_as_its_content(folder, tmp_path):
    inbox, archive = folder("disk"), folder("disk")
    (tmp_path / "real").write_bytes(b"one")
    (inbox.root / "a.json").symlink_to("../real")
    move(inbox.storage, inbox.listed(), Storage(archive.root / "deep"))
    assert (inbox.contents(), archive.contents(), (tmp_path / "real").exists()) == ({}, {"deep/a.json": b"one"}, True)


def test_a_disk_without_links_or_another_disk(folder, monkeypatch):
    def refuse(path, target, **options):
        raise OSError("Invalid cross-device link")

    inbox, archive, rename = folder("disk"), folder("disk"), os.rename
    monkeypatch.setattr(os, "link", refuse)
    monkeypatch.setattr(os, "rename", lambda a, b: (rename if Path(a).parent == Path(b).parent else refuse)(a, b))
    for body in b"one", b"two":
        move(inbox.storage, inbox.upload("a.json", body), archive.storage)
    assert (inbox.contents(), sorted(archive.contents().values())) == ({}, [b"one", b"two"])


@pytest.mark.parametrize("kind", STORES)
def test_many_files_move_together_and_the_time_limit_leaves_the_rest(folder, kind):
    inbox, archive = folder(kind), folder(kind)
    sent = {f"{number % 3}/{number}.json": b"%d" % number for number in range(50)}
    for name, body in sent.items():
        inbox.put(name, body)
    files = inbox.listed()
    states = [result.state for result in move(inbox.storage, files, archive.storage, seconds=0).values()]
    assert 0 < states.count("done") == len(archive.contents()) == 50 - states.count("waiting") < 50
    assert move(inbox.storage, files, archive.storage) == {name: FileResult("done", name) for name in files}
    assert (inbox.contents(), archive.contents()) == ({}, sent)
