"""Edits to a sensor's arguments, and what becomes of what it has seen."""

import json
import re

import duckdb
import pytest
from airflow.sdk import DAG
from msgspec.structs import replace

from airflow_provider_sensors import (
    ChangeSensor,
    ChecksumDiffSensor,
    FileRequestSensor,
    HttpStatusHook,
    PassingFault,
    SqlStatusHook,
    StatusChangeSensor,
)
from airflow_provider_sensors.common.errors import CursorError
from airflow_provider_sensors.testing import SensorHarness
from tests.support.http import Server
from tests.support.model import stored
from tests.support.sources import DictHook, keys

MANY = {f"k{n}": "1" for n in range(500)}


@pytest.fixture(params=["process", "baseline"])
def first_run(request):
    return request.param


class Edited(SensorHarness):
    """Has seen and finished all that its first source holds."""

    def __init__(self, build, first_run, context=None, **arguments):
        self.build = lambda **arguments: build(task_id="s", first_run=first_run, **arguments)
        super().__init__(self.build(**arguments), context)
        self.after()

    def after(self, **arguments):
        self.sensor = self.build(**arguments) if arguments else self.sensor
        if batch := self.poke():
            self.finish()
        return keys(batch)

    def ways_on(self, **arguments):
        """Return the two values of source_id that it offers when it stops: to go on, and to start anew."""
        before = stored(self.store, lambda cursor: cursor.state)
        with pytest.raises(CursorError, match="nothing was delivered") as stop:
            self.after(**arguments)
        assert (
            replace(stored(self.store, lambda cursor: cursor.state), alerts=before.alerts, version=before.version)
            == before
        )
        return re.findall(r"source_id='(.*?)'", str(stop.value))


@pytest.fixture
def server():
    with Server() as server:
        yield server


@pytest.fixture
def database(tmp_path, monkeypatch):
    def execute(*statement):
        with duckdb.connect(tmp_path / "store.db") as database:
            database.execute(*statement)

    monkeypatch.setenv("AIRFLOW_CONN_DB", json.dumps({"conn_type": "duckdb", "host": str(tmp_path / "store.db")}))
    execute("CREATE TABLE jobs AS SELECT unnest(?) AS id, 'done' AS state", [list(MANY)])
    return execute


@pytest.mark.parametrize("sql", ["SELECT id, state\n  FROM jobs", "SELECT id, state FROM jobs ORDER BY id DESC"])
def test_a_line_break_or_an_order_in_sql_goes_on(database, first_run, sql):
    harness = Edited(StatusChangeSensor, first_run, hook=SqlStatusHook(conn_id="db", sql="SELECT id, state FROM jobs"))
    database("INSERT INTO jobs VALUES ('new', 'done')")
    assert [harness.after(hook=SqlStatusHook(conn_id="db", sql=sql)), harness.after()] == [["new"], []]
    assert stored(harness.store, lambda cursor: cursor.value("SELECT COUNT(*) FROM entries")) == 501


def test_an_edit_to_a_sql_file_is_an_edit_and_its_templates_are_templates(database, first_run, tmp_path):
    def build(**arguments):
        with DAG("d", template_searchpath=str(tmp_path)):
            return StatusChangeSensor(**arguments)

    (file := tmp_path / "jobs.sql").write_text("SELECT id, state FROM jobs WHERE id <> '{{ day }}'")
    hook = SqlStatusHook(conn_id="db", sql="jobs.sql")
    harness = Edited(build, first_run, {"day": "monday"}, hook=hook)
    file.write_text(file.read_text() + " ORDER BY id")
    assert harness.after(hook=hook) == []
    harness.context["day"] = "tuesday"
    assert len(harness.after()) == 500


def test_a_default_that_is_written_out_goes_on(server, first_run):
    server.routes["/job"], same = {"state": "done"}, {"endpoint": f"{server.url}/job", "status": "state"}
    harness = Edited(StatusChangeSensor, first_run, hook=HttpStatusHook(**same))
    assert harness.after(hook=HttpStatusHook(method="GET", **same)) == []


@pytest.mark.parametrize("manifest", ["/m?key={}", "/m?key={{{{ '{}' }}}}"])
def test_a_rotated_key_in_a_manifests_url_goes_on(server, first_run, manifest):
    server.routes["/m"] = "".join(f"{n:032x}  {name}\n" for n, name in enumerate(MANY))
    harness = Edited(ChecksumDiffSensor, first_run, manifest=server.url + manifest.format("one"))
    server.routes["/m"] += f"{1:032x}  new\n"
    assert [harness.after(manifest=server.url + manifest.format("two")), harness.after()] == [["new"], []]


def test_a_token_that_selects_other_data_stops_and_asks(server, first_run):
    def hook(token):
        return HttpStatusHook(endpoint=f"{server.url}/coin", params={"token": token}, status="state")

    server.routes["/coin"] = {"state": "listed"}
    harness = Edited(StatusChangeSensor, first_run, hook=hook("BTC"))
    _, anew = harness.ways_on(hook=hook("ETH"))
    assert harness.after(hook=hook("ETH"), source_id=anew) == ["status"]


def test_with_no_entry_in_common_it_is_another_source_and_the_first_is_kept(first_run):
    harness = Edited(ChangeSensor, first_run, hook=(first := DictHook.of({"a": "1"})))
    assert [harness.after(hook=DictHook.of({"b": "1"})), harness.after(hook=first)] == [["b"], []]


@pytest.mark.parametrize("way", ["go on", "anew"])
@pytest.mark.parametrize("second", [{"k1": "1", "k2": "1"}, MANY | {"k1": "2"}], ids=["few", "one differs"])
def test_in_between_it_stops_and_each_way_on_works(first_run, second, way):
    harness, hook = Edited(ChangeSensor, first_run, hook=DictHook.of(MANY)), DictHook.of(second)
    source_id = harness.ways_on(hook=hook)[way == "anew"]
    expected = [key for key, value in second.items() if way == "anew" or value != "1"]
    assert harness.after(hook=hook, source_id=source_id) == expected
    assert [harness.after(), harness.after(hook=hook)] == [[], []]


def test_going_on_keeps_the_queue_and_its_run_keys(first_run):
    harness = Edited(ChangeSensor, first_run, hook=DictHook.of(source := dict(MANY)))
    source["bad"] = "1"
    (item,) = harness.poke()
    harness.finish(failed=["bad"])
    harness.advance(60)
    harness.sensor = harness.build(hook=DictHook.of(source))
    assert harness.poke() == [item | {"attempt": 2}]


@pytest.mark.parametrize("at_first", [{}, {"raise": PassingFault("down")}], ids=["empty", "down"])
def test_the_question_stays_open_until_there_are_entries(first_run, at_first):
    harness, second = Edited(ChangeSensor, first_run, hook=DictHook.of(MANY)), dict(at_first)
    assert harness.after(hook=DictHook.of({})) == harness.after(hook=DictHook.of(second)) == []
    second.clear()
    second.update(MANY, new="1")
    assert harness.after() == ["new"]


@pytest.mark.parametrize("path", ["{folder}/{{{{ day }}}}", "{{{{ '{folder}/' ~ day }}}}"])
def test_a_template_that_renders_to_another_place_is_another_source(tmp_path, first_run, path):
    for day in "monday", "tuesday":
        (tmp_path / day).mkdir()
        for n in range(12):
            (tmp_path / day / f"{n}.json").write_text("{}")
    harness = Edited(FileRequestSensor, first_run, {"day": "monday"}, path=path.format(folder=tmp_path))
    harness.context["day"] = "tuesday"
    assert len(harness.after(path=path.format(folder=tmp_path), settle_time=1)) == 12
    (tmp_path / "tuesday").rename(tmp_path / "tuesday-moved")
    assert harness.after(path=path.format(folder=tmp_path) + "-moved") == []  # An edit, beside the same template.


@pytest.mark.parametrize("way", ["go on", "anew"])
@pytest.mark.parametrize("answered_on", ["mon", "tue"])
def test_the_source_id_that_is_offered_answers_for_that_edit_alone(first_run, way, answered_on):
    for name in "mon", "mon_v2", "tue_v2", "wed_v2", "wed_v3":
        DictHook.sources[name] = {"a": "1"}
    harness = Edited(ChangeSensor, first_run, {"day": "mon"}, hook=DictHook("{{ day }}"))
    hook = DictHook("{{ day }}_v2")
    answer = harness.ways_on(hook=hook)[way == "anew"]
    harness.context["day"] = answered_on
    assert harness.after(hook=hook, source_id=answer) == (["a"] if way == "anew" else [])
    harness.context["day"] = "wed"
    assert harness.after() == ["a"]
    assert answer not in harness.ways_on(hook=DictHook("{{ day }}_v3"), source_id=answer)


def test_source_id_overrides_the_arguments_and_the_entries(first_run):
    harness = Edited(ChangeSensor, first_run, hook=DictHook.of({"a": "1"}))
    assert harness.after(hook=DictHook.of({"a": "1", "b": "1"}), source_id="orders") == ["b"]
    assert harness.after(hook=(hook := DictHook.of(MANY | {"b": "1"})), source_id="orders") == list(MANY)
    assert harness.after(hook=hook, source_id="refunds") == [*MANY, "b"]
    assert harness.after(hook=hook, source_id="orders") == []
