"""A better reading delivers no unchanged file again, and a mistaken one never looks idle."""

import json
import re
from pathlib import Path

import pytest

from airflow_provider_sensors import ChecksumDiffSensor, ConfigurationError
from tests.sources.checksums.test_sensor import ALL, A, B, C, Watch, sums
from tests.support.http import Server
from tests.support.upgrade import move_in

#: Manifests, each with the cursor that release 0.1.0 stored after it had delivered all that it read.
OLD = json.loads(Path(__file__).with_name("renames_format_1.json").read_text())
MISSED = {"dropped row": {"big.bin": "added"}, "passed over": {"c.tgz": "added"}}


@pytest.fixture
def server():
    with Server() as server:
        yield server


class Upgraded(Watch):
    def built(self, **arguments):
        return ChecksumDiffSensor(task_id="s", manifest="m", conn_id="web", changes=ALL)


@pytest.mark.parametrize("changed", [False, True])
@pytest.mark.parametrize("case", OLD)
def test_an_upgrade_delivers_only_what_changed_or_was_missed(server, monkeypatch, case, changed):
    monkeypatch.setenv("AIRFLOW_CONN_WEB", json.dumps({"conn_type": "http", "host": server.url}))
    watch, text = Upgraded(server), OLD[case]["manifest"]
    move_in(watch.store, OLD[case]["store"])
    if changed:
        at = text.rfind("\n", 0, text.index("b.tgz")) + 1
        end = text.index("\n", at)
        text = text[:at] + re.sub(r"\b[0-9a-fA-F]{8}", "00000000", text[at:end]) + text[end:]
    found = watch.after(text)
    assert [found.pop(key) for key in list(found) if key.endswith("b.tgz")] == (["modified"] if changed else [])
    assert found == MISSED.get(case, {})
    watch.advance(3600)
    assert (watch.after(text), watch.rejected) == ({}, {})


@pytest.mark.parametrize("partition_key", [None, r"(.+)\.txt"])
def test_adding_a_format_delivers_only_what_changed(server, partition_key):
    arguments, suffix = {"changes": ALL, "partition_key": partition_key}, "" if partition_key else ".txt"
    watch = Watch(server, **arguments)
    assert len(watch.after(f"{A}  a%25.txt\n{B}  b%25.txt\n{C}  c.txt\n")) == 3
    watch.sensor = watch.built(format="bagit", **arguments)
    text = f"{A}  a%25.txt\n{C}  b%25.txt\n{C}  c.txt\n{A}  copy.txt\n"
    assert watch.after(text) == {f"b%{suffix}": "modified", f"copy{suffix}": "added"}
    watch.advance(3600)
    assert watch.after(text) == {}
    assert watch.after(text.replace(A, B, 1)) == {f"a%{suffix}": "modified"}


def test_an_entry_that_had_no_key_under_its_old_name_is_delivered(server):
    text, key = f"file a.tgz {A}\nb.tgz {B}\n", r"^(\w)\.tgz"
    watch = Watch(server, partition_key=key)
    assert watch.after(text) == {"b": "added"}
    watch.sensor = watch.built(partition_key=key, line_pattern=r"(?P<name>\S+) (?P<checksum>\w+)$")
    assert watch.after(text) == {"a": "added"}


@pytest.mark.parametrize("more", ["", f"x/c.tgz {A}\n"])
def test_an_edited_pattern_delivers_only_what_is_new(server, more):
    text = f"x/a.tgz {A}\nx/b.tgz {A}\n"
    watch = Watch(server, text, line_pattern=r"(?P<name>\S+) (?P<checksum>\w+)", changes=ALL)
    watch.sensor = watch.built(line_pattern=r"x/(?P<name>\S+) (?P<checksum>\w+)", changes=ALL)
    assert watch.after(text + more) == ({"c.tgz": "added"} if more else {})
    watch.advance(3600)
    assert watch.after(text + more) == {}


@pytest.mark.parametrize("first_run", ["process", "baseline"])
@pytest.mark.parametrize(
    ("text", "key"), [(f"x.tgz {A} {B}\ny.tgz {B} {C}\n", None), (sums(x=A, y=B), lambda name: name[9])]
)
def test_the_task_fails_when_every_entry_is_rejected(server, text, key, first_run):
    watch = Watch(server)
    watch.sensor = watch.built(partition_key=key, first_run=first_run)
    with pytest.raises(ConfigurationError, match="every entry is rejected, such as 'x"):
        watch.after(text)


@pytest.mark.parametrize(
    "bad",
    [
        sums(x=A[:-1], y=B[:-1]),
        f"Error: request {C} failed, try later\n",
        {"error": "busy", "request": B, "trace": C},
        f"x,{A[:24]}",
        f"x sha256:{A * 2} htt",
    ],
)
def test_damage_an_error_page_or_a_cut_in_a_tracked_manifest_is_a_bad_read(server, bad):
    watch = Watch(server, sums(x=A, y=B), changes=ALL)
    assert watch.after(bad) == {}
    assert "cannot read" in watch.reason
    assert watch.after(sums(x=A, y=C)) == {"y": "modified"}


@pytest.mark.parametrize("count", [0, 2000])
@pytest.mark.parametrize(
    "edit", [lambda text: f"{text}z,{C}\n", lambda text: text.replace("  ", " 12 ")], ids=["a line", "a column"]
)
def test_a_tracked_manifest_that_fits_no_form_fails_at_once(server, count, edit):
    good = sums(**{f"t{n}": A for n in range(count)}, x=A, y=B)
    watch = Watch(server, good, changes=ALL)
    with pytest.raises(ConfigurationError, match="line_pattern"):
        watch.after(edit(good))
    assert watch.after(good.replace(B, C)) == {"y": "modified"}


def test_a_bare_digest_is_named_after_the_manifest(server):
    server.routes["/one%20b.tgz.sha256"] = server.routes["/one b.tgz.sha256"] = A
    watch = Watch(server)
    watch.sensor = ChecksumDiffSensor(task_id="s", manifest=f"{server.url}/one%20b.tgz.sha256")
    assert watch.after("") == {"one b.tgz": "added"}


def test_what_waits_under_an_old_name_is_still_delivered(server):
    text = f"{A}  a%25\n{B}  b%25\n{C}  c%25\n"
    watch = Watch(server, max_items=1)
    delivered = list(watch.after(text))
    watch.sensor = watch.built(format="bagit")
    delivered += [*watch.after(text), *watch.after(text)]
    assert sorted(key[0] for key in delivered) == ["a", "b", "c"]


@pytest.mark.parametrize("odd", [" a", "12  a", "a\t12"])
def test_the_form_stays_when_the_names_that_showed_it_have_gone(server, odd):
    names = {odd: A, odd + "0": B}
    watch = Watch(server, sums(**names, README=C), changes=ALL)
    assert watch.after(sums(**names)) == {"README": "removed"}
    assert watch.after(sums(**names | {odd: C})) == {odd: "modified"}


def test_a_publisher_may_move_to_another_form(server):
    watch = Watch(server, sums(x=A, y=B), changes=ALL)
    texts = [
        f"{A}     x\n{B}     y\n",
        f"{A}\t12\tx\n{B}\t13\ty\n",
        f"x {A}\ny {B}\n",
        {"x": A, "y": B},
        sums(x=A, y=C),
    ]
    assert [watch.after(text) for text in texts] == [{}, {}, {}, {}, {"y": "modified"}]


def test_a_rename_at_the_first_poll_after_an_upgrade_is_delivered(server, monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_WEB", json.dumps({"conn_type": "http", "host": server.url}))
    watch = Upgraded(server)
    move_in(watch.store, OLD["gnu"]["store"])
    assert watch.after(OLD["gnu"]["manifest"].replace("b.tgz", "old/b.tgz")) == {
        "b.tgz": "removed",
        "old/b.tgz": "added",
    }


def test_an_upgrade_keeps_what_is_known_of_the_last_line(server, monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_WEB", json.dumps({"conn_type": "http", "host": server.url}))
    watch, text = Upgraded(server), OLD["gnu"]["manifest"] + sums(young=B)
    move_in(watch.store, OLD["gnu"]["store"])
    assert (watch.after(text[:-3]), watch.after(text)) == ({}, {"young": "added"})


@pytest.mark.parametrize("heading", ["name", "file"])
def test_a_table_that_gains_a_column_of_paths_keeps_its_names(server, heading):
    watch = Watch(server, f"{heading},md5\nx,{A}\ny,{B}\n", changes=ALL)
    texts = [f"path,{heading},md5\nd/x,x,{A}\nd/y,y,{checksum}\n" for checksum in (B, C)]
    assert [watch.after(text) for text in texts] == [{}, {"y": "modified"}]


def test_a_record_with_a_path_does_not_rename_the_others(server):
    watch, new = Watch(server, [{"name": "x", "md5": A}], changes=ALL), {"name": "y", "md5": B, "path": "d/y"}
    assert watch.after([{"name": "x", "md5": A}, new]) == {"y": "added"}
    assert (watch.after([{"name": "x", "md5": C}, new]), watch.rejected) == ({"x": "modified"}, {})


@pytest.mark.parametrize(
    "moved", [f"name,path,md5\nA tile,x,{B}\n", [{"name": None, "path": "x", "md5": B}], [{"key": "x", "md5": B}]]
)
def test_the_names_may_move_to_another_column(server, moved):
    assert Watch(server, [{"name": "x", "md5": A}], changes=ALL).after(moved) == {"x": "modified"}
