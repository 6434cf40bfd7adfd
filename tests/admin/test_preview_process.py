"""The limits of a preview in the triggerer, and where its answer is kept."""

import asyncio
import os
from types import SimpleNamespace
from unittest import mock

import msgspec
import pytest

from airflow_provider_sensors.admin import preview_trigger as preview
from airflow_provider_sensors.admin.models import Preview
from airflow_provider_sensors.admin.preview import Facts
from airflow_provider_sensors.common.errors import CursorUnavailable
from airflow_provider_sensors.compat import relay
from airflow_provider_sensors.cursor.sensor_store import SensorId
from tests.support.variables import Stores

FACTS = Facts(SensorId("dag", "sensor", "asset"), "bundle", "file", {}, "preview")


class Asked:
    """A sensor whose preview has been asked for."""

    def __init__(self, conn_id, variables):
        facts = msgspec.structs.replace(FACTS, sensor=SensorId("dag", "sensor", "asset", conn_id))
        self.sensor, self.variables = msgspec.json.encode(facts.sensor).decode(), variables
        self.stored = preview._preview_of(self.sensor)
        self.stored.write({"state": "pending", "asked_at": 1, "facts": msgspec.to_builtins(facts)})

    def answer(self, meanwhile=lambda: None):
        """Run the triggerer's callback to its end. Return what was stored while it waited to delete that."""
        sleep, seen = asyncio.sleep, []

        async def skip_the_wait(seconds):
            if seconds == preview._RETRY_SECONDS:
                return await sleep(0)
            seen.append(self.stored.read())
            return meanwhile()

        # Other threads, such as the servers of earlier tests, must keep the real sleep.
        with mock.patch.object(preview, "asyncio", SimpleNamespace(**vars(asyncio) | {"sleep": skip_the_wait})):
            asyncio.run(preview.answer(self.sensor, 1))
        return seen[0] if seen else None


@pytest.fixture
def asked(home):
    with (stores := Stores()).installed():
        yield Asked("cursors" if home == "postgres" else None, stores.variables)


@pytest.fixture
def found(monkeypatch):
    answer = {"state": "done", "items": [{"request": "a customer"}]}
    monkeypatch.setattr(relay, "run", mock.AsyncMock(return_value=answer))
    return answer | {"asked_at": 1}


@pytest.mark.home("variables", "postgres")
def test_an_answer_is_kept_in_the_home_of_the_cursor_and_then_deleted(asked, found, home):
    in_variables = []
    assert asked.answer(lambda: in_variables.append("a customer" in str(asked.variables.values))) == found
    assert (in_variables, asked.stored.read()) == ([home == "variables"], None)


def test_a_later_preview_is_not_deleted_with_an_earlier_one(asked, found):
    asked.answer(lambda: asked.stored.write({"state": "pending", "asked_at": 2}))
    assert asked.stored.read() == {"state": "pending", "asked_at": 2}


def test_a_later_question_is_left_to_its_own_callback(asked, found):
    asked.stored.write(later := asked.stored.read() | {"asked_at": 2})
    assert (asked.answer(), asked.stored.read(), relay.run.call_count) == (None, later, 0)


def test_an_answer_is_deleted_once_its_home_is_back(asked, found, monkeypatch):
    delete, outages = preview.StoredPreview.delete_unless_replaced, [CursorUnavailable("down")] * 2

    def delete_after_outages(stored, asked_at):
        if outages:
            raise outages.pop()
        delete(stored, asked_at)

    monkeypatch.setattr(preview.StoredPreview, "delete_unless_replaced", delete_after_outages)
    assert (asked.answer(), asked.stored.read(), outages) == (found, None, [])


def test_a_triggerer_that_restarts_deletes_an_answer_and_makes_no_other(asked, found):
    asked.stored.write(found)
    assert (asked.answer(), asked.stored.read(), relay.run.call_count) == (found, None, 0)


@pytest.mark.parametrize(
    ("code", "seconds", "reason"), [("import time; time.sleep(300)", 0.5, "took more than"), ("", 300, "ended early")]
)
def test_a_process_that_hangs_or_dies_leaves_only_an_answer(asked, tmp_path, monkeypatch, code, seconds, reason):
    (tmp_path / "child.py").write_text(code)
    run, start, children = relay.run, asyncio.create_subprocess_exec, []

    async def started(*command, **options):
        children.append(await start(*command, **options))
        return children[-1]

    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setattr(asyncio, "create_subprocess_exec", started)
    monkeypatch.setattr(relay, "run", lambda module, argument: run("child", argument))
    monkeypatch.setattr(preview, "MOST_SECONDS", seconds)
    answer = asked.answer()
    assert answer.keys() == {"state", "asked_at", "reason"}
    assert (answer["state"], reason in answer["reason"]) == ("failed", True)
    for child in children:
        with pytest.raises(ProcessLookupError):
            os.kill(child.pid, 0)


@pytest.mark.parametrize(("size", "kept"), [(1, 1000), (1000, 489), (600_000, 0)])
def test_an_answer_is_cut_to_size_and_keeps_its_count(asked, monkeypatch, size, kept):
    count = 2 if kept == 0 else 1024
    found = Preview(state="done", count=count, items=[{"partition_key": "k" * size}] * count)
    monkeypatch.setattr(preview, "from_file", lambda facts, store: found)
    answer = preview._poll(asked.sensor)
    assert (answer["count"], len(answer["items"])) == (count, kept)


def test_one_large_item_does_not_hide_the_others(asked, monkeypatch):
    items = [{"partition_key": "k" * 600_000}, {"partition_key": "small"}]
    monkeypatch.setattr(preview, "from_file", lambda facts, store: Preview(state="done", count=2, items=items))
    assert preview._poll(asked.sensor)["items"] == items[1:]


def test_any_error_is_an_answer_with_no_secret(asked, monkeypatch):
    def fails(facts, store):
        raise OSError("cannot open https://me:hunter2@host/")

    monkeypatch.setattr(preview, "from_file", fails)
    answer = preview._poll(asked.sensor)
    assert answer["reason"].startswith("OSError: cannot open") and "hunter2" not in answer["reason"]
